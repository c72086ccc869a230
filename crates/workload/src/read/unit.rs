//! The unit of a column of numeric times: from its name, the size of its numbers, or the file's format.

use std::ops::{Range, RangeInclusive};

use super::format::Format;
use super::raw_row::NamedValue;

/// Times are held as whole billionths of their unit, because a Unix time in nanoseconds has more digits than
/// a float holds.
pub const BILLION: i128 = 1_000_000_000;
/// Plausible Unix times, from 2001 to 2096. No number is in this range in more than one unit.
const UNIX_NANOS: Range<i128> = BILLION * BILLION..4 * BILLION * BILLION;

/// A unit in which a file may count time.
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

    /// Converts billionths of this unit to nanoseconds.
    pub fn nanos(self, number: i128) -> i128 {
        match self {
            Self::Seconds => number,
            Self::Millis => number / 1000,
            Self::Micros => number / 1_000_000,
            Self::Nanos => number / BILLION,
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
pub enum UnitHint {
    /// Its name states it, or it is a date.
    Stated(Unit),
    /// The format fixes it.
    Format(Unit),
    /// Tools that use these names disagree, and this is the commonest choice.
    Likely(Unit),
    /// Neither the name nor the format suggests a unit.
    Unknown,
}

impl UnitHint {
    pub fn of(time: NamedValue, format: Format) -> Self {
        // Without punctuation, `time_s` and the plural `times` are the same name, but only the first states a
        // unit.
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
    pub fn resolve(self, range: RangeInclusive<i128>) -> Option<(Unit, bool)> {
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
