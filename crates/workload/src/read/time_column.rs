//! Reads a file's column of times.
//!
//! A value such as `1,500` or `01/02/2024` can be read in two styles. Style 0 has a decimal point and the
//! month first, and style 1 a decimal comma and the day first. Both readings are kept until other rows rule
//! one out.

use record::Nanos;
use serde_json::Value;

use super::error::ReadError;
use super::raw_row::NamedValue;
use super::unit::{BILLION, Unit, UnitHint};
use super::{date, number};
use crate::row::Origin;

const YEAR_NANOS: i128 = 365 * 86_400 * BILLION;
/// Times that span more than this must be mixing units or origins.
const MAX_YEARS: i128 = 20;
const UNIT_ADVICE: &str = "name the column at_s, at_ms, at_us or at_ns";

/// One time in both styles: in nanoseconds if the unit is stated, and otherwise in billionths of the unknown unit.
pub type Readings = [i128; 2];

/// The style and the unit that a whole column turned out to have.
#[derive(Clone, Copy)]
pub struct TimeScale {
    style: usize,
    unit: Unit,
    earliest: i128,
}

impl TimeScale {
    /// The time from the column's earliest one.
    pub fn elapsed(self, readings: Readings) -> Nanos {
        Nanos(self.unit.nanos(readings[self.style] - self.earliest) as i64)
    }
}

/// What is known of the times of the rows read so far.
#[derive(Default)]
pub struct TimeColumn {
    /// For each style, the earliest and the latest time, with their rows.
    ranges: [Option<[(i128, Origin); 2]>; 2],
    /// The two styles give different gaps between rows.
    styles_differ: bool,
    /// For each style, whether some row cannot be read in it.
    ruled_out: [bool; 2],
    first_time: Option<FirstTime>,
    /// The error for the first ambiguous value, to be returned if no other row resolves it.
    ambiguity: Option<ReadError>,
    /// The notice for a column whose name states one unit, and whose numbers look like Unix times in another.
    unit_mismatch: Option<String>,
}

/// How the first row gave its time.
struct FirstTime {
    origin: Origin,
    readings: Readings,
    name: String,
    is_date: bool,
    hint: UnitHint,
}

impl TimeColumn {
    /// The column's name, once it has a time.
    pub fn name(&self) -> Option<&str> {
        self.first_time.as_ref().map(|first| first.name.as_str())
    }

    /// Adds the next row's time.
    pub fn push(&mut self, origin: Origin, entry: NamedValue, hint: UnitHint) -> Result<Readings, String> {
        let text = entry.value.as_str().unwrap_or_default();
        let numbers = numbers(entry.value);
        let is_date = numbers == [None; 2];
        if let (None, UnitHint::Stated(stated), Some(number)) =
            (&self.first_time, hint, numbers[0].or(numbers[1]))
        {
            self.unit_mismatch = Unit::of_unix_time(number).filter(|&unit| unit != stated).map(|unit| {
                let (name, stated, unit) = (entry.name, stated.name(), unit.name());
                format!("numbers under {name} are read as {stated}, but look like Unix times in {unit}.")
            });
        }
        // Times with a stated unit are converted to nanoseconds now, so that rows may state different units.
        // From here on they count as billionths of a second.
        let (readings, hint) = match hint {
            _ if is_date => {
                (date::readings(text).map(|it| it.map(i128::from)), UnitHint::Stated(Unit::Seconds))
            }
            UnitHint::Stated(unit) => {
                (numbers.map(|it| Some(unit.nanos(it?))), UnitHint::Stated(Unit::Seconds))
            }
            _ => (numbers, hint),
        };
        if readings == [None; 2] {
            let looks_truncated = text.matches(':').count() == 1 && text.len() <= 8;
            let advice =
                if looks_truncated { "; a spreadsheet may have dropped the date and the hour" } else { "" };
            return Err(
                entry.expected("a number, or a date and time such as 2024-05-17 09:30:00.25") + advice
            );
        }
        let times = readings.map(Option::unwrap_or_default);
        let first = self.first_time.get_or_insert_with(|| FirstTime {
            origin,
            readings: times,
            name: entry.name.into(),
            is_date,
            hint,
        });
        self.styles_differ |= times[0] - first.readings[0] != times[1] - first.readings[1];
        let is_stated = |hint| matches!(hint, UnitHint::Stated(_));
        self.ruled_out = [0, 1].map(|style| self.ruled_out[style] || readings[style].is_none());
        if self.ruled_out == [true; 2] || first.is_date != is_date || is_stated(first.hint) != is_stated(hint)
        {
            return Err(entry.expected("a time written like those on the lines before"));
        }
        // `1.500` is not ambiguous: a file that meant 1500 by it would show a decimal comma somewhere.
        if readings[0] != readings[1] && (is_date || text.contains(',')) && self.ambiguity.is_none() {
            let (cause, remedy) = match is_date {
                true => ("the day or the month first", "write dates as 2024-05-17"),
                false => ("a decimal comma or a thousands separator", "write numbers as 1234.5"),
            };
            self.ambiguity =
                Some(ReadError::at(origin, format!("{}: {text:?} may have {cause}; {remedy}", entry.name)));
        }
        for (range, time) in self.ranges.iter_mut().zip(times) {
            let [earliest, latest] = range.get_or_insert([(time, origin); 2]);
            if time < earliest.0 {
                *earliest = (time, origin);
            } else if time > latest.0 {
                *latest = (time, origin);
            }
        }
        Ok(times)
    }

    /// Decides the style and the unit for the whole column; `None` if it has no times.
    pub fn finish(self, notices: &mut Vec<String>) -> Result<Option<TimeScale>, ReadError> {
        let style = usize::from(self.ruled_out[0]);
        let (Some(first), Some([(earliest, earliest_row), (latest, latest_row)])) =
            (self.first_time, self.ranges[style])
        else {
            return Ok(None);
        };
        let FirstTime { origin, readings, name, hint, .. } = first;
        if let Some(ambiguity) = self.ambiguity.filter(|_| self.ruled_out == [false; 2] && self.styles_differ)
        {
            return Err(ambiguity);
        }
        let mixed_units = || {
            let what = format!(
                "{name}: this time and the one on line {} are too far apart to have the same unit and origin",
                earliest_row.line
            );
            ReadError::at(latest_row, what)
        };
        let unix = Unit::of_unix_time(earliest).is_some();
        let Some((unit, guessed)) = hint.resolve(earliest..=latest) else {
            let first = readings[style] as f64 / BILLION as f64;
            return Err(match unix || Unit::of_unix_time(latest).is_some() {
                true => mixed_units(),
                false => ReadError::at(
                    origin,
                    format!("{name}: {first} has no known unit; {UNIT_ADVICE}, or write dates"),
                ),
            });
        };
        let span = unit.nanos(latest - earliest);
        if span > MAX_YEARS * YEAR_NANOS {
            return Err(mixed_units());
        }
        notices.extend(self.unit_mismatch);
        if guessed && span > 0 {
            let (kind, unit, span) =
                (if unix { "Unix times in " } else { "" }, unit.name(), Nanos(span as i64));
            notices.push(format!(
                "numbers under {name} are read as {kind}{unit}, so they span {}s; for another unit, {UNIT_ADVICE}.",
                span.secs()
            ));
        }
        Ok(Some(TimeScale { style, unit, earliest }))
    }
}

/// A moment in a log whose format fixes the unit: a date, or a number of `unit`.
pub fn moment(entry: NamedValue, unit: Unit) -> Result<Nanos, String> {
    let number = numbers(entry.value)[0].and_then(|number| i64::try_from(unit.nanos(number)).ok());
    let moment = number.or_else(|| date::readings(entry.value.as_str()?)[0]);
    // The bound keeps differences and sums of moments in range.
    let moment = moment.filter(|moment| (0..=i64::MAX / 2).contains(moment));
    moment
        .map(Nanos)
        .ok_or_else(|| entry.expected(format!("a date and time, or a number of {}", unit.name())))
}

/// Both readings of a number, in billionths.
fn numbers(value: &Value) -> [Option<i128>; 2] {
    if let Some(whole) = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()) {
        return [Some(i128::from(whole) * BILLION); 2];
    }
    match value {
        Value::String(text) if !text.contains(':') => number::readings(text).map(|it| billionths(it?)),
        other => [other.as_f64().and_then(billionths); 2],
    }
}

/// Goes by the float's shortest decimal form, which is what the file held: 1767225600.1 has no exact float.
fn billionths(number: f64) -> Option<i128> {
    let digits = Some(number).filter(|number| number.abs() < 1e19)?.to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    format!("{whole}{fraction:0<9.9}").parse().ok()
}
