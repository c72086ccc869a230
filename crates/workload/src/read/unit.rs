//! The unit of a column of numeric times: from its name, the size of its numbers, or the file's format.

use std::ops::{Range, RangeInclusive};

use super::Format;
use super::fields::Entry;

/// Numbers are held as whole billionths, since a Unix time in nanoseconds has more digits than a float.
pub const ONE: i128 = 1_000_000_000;
/// From 2001 to 2096. The ranges of the four units do not overlap.
const UNIX_NANOS: Range<i128> = ONE * ONE..4 * ONE * ONE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    const ALL: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    /// The unit in which `number` is a Unix time.
    pub fn of_unix_time(number: i128) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| UNIX_NANOS.contains(&unit.nanos(number)))
    }

    pub fn nanos(self, number: i128) -> i128 {
        match self {
            Self::Seconds => number,
            Self::Millis => number / 1000,
            Self::Micros => number / 1_000_000,
            Self::Nanos => number / ONE,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Millis => "milliseconds",
            Self::Micros => "microseconds",
            Self::Nanos => "nanoseconds",
        }
    }
}

/// What is known of a time's unit before its size is looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// Its name states it, or it is a date.
    Stated(Unit),
    /// The format fixes it.
    Format(Unit),
    /// Tools that use these names disagree, and this is the commonest choice.
    Likely(Unit),
    Unknown,
}

impl Hint {
    pub fn of(time: Entry, format: Format) -> Self {
        // Without their marks, `time_s` and the plural `times` are one word.
        let plural = ["times", "timestamps"].iter().any(|word| time.name.eq_ignore_ascii_case(word));
        match (time.key.word, format) {
            _ if plural => Self::Likely(Unit::Seconds),
            ("ats" | "timestamps" | "times" | "arrivedat" | "relativetimestamp", _) => {
                Self::Stated(Unit::Seconds)
            }
            ("atms" | "timestampms" | "timems", _) => Self::Stated(Unit::Millis),
            ("atus" | "timestampus" | "timeus", _) => Self::Stated(Unit::Micros),
            ("atns" | "timestampns" | "timens", _) => Self::Stated(Unit::Nanos),
            (_, Format::BurstGpt | Format::Bailian) => Self::Format(Unit::Seconds),
            // GuideLLM's traces have Mooncake's columns too, but count seconds.
            (_, Format::Mooncake | Format::Aiperf) => Self::Likely(Unit::Millis),
            _ => Self::Unknown,
        }
    }

    /// The unit of a column whose numbers lie in `range`, and whether it is a guess.
    pub fn settle(self, range: RangeInclusive<i128>) -> Option<(Unit, bool)> {
        let [first, last] = [*range.start(), *range.end()].map(Unit::of_unix_time);
        match (self, first) {
            (Self::Stated(unit), _) => Some((unit, false)),
            (_, Some(unit)) => (first == last).then_some((unit, self != Self::Format(unit))),
            (Self::Format(unit), None) => Some((unit, last.is_some())),
            (Self::Likely(unit), None) => Some((unit, true)),
            (Self::Unknown, None) => None,
        }
    }
}
