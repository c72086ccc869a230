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

const YEAR_NANOS: i128 = 365 * 86_400 * BILLION;
/// Times that span more than this must be mixing units or origins.
const MAX_YEARS: i128 = 20;
const UNIT_ADVICE: &str = "name the column at_s, at_ms, at_us or at_ns";

/// The times of the rows read so far.
#[derive(Default)]
pub struct TimeColumn {
    /// Each row's time in both styles: in nanoseconds if the unit is stated, and otherwise in billionths of
    /// the unknown unit.
    times: Vec<[i128; 2]>,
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
    line: u32,
    name: String,
    is_date: bool,
    hint: UnitHint,
}

impl TimeColumn {
    /// Adds the next row's time.
    pub fn push(&mut self, line: u32, entry: NamedValue, hint: UnitHint) -> Result<(), String> {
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
        let first =
            self.first_time.get_or_insert_with(|| FirstTime { line, name: entry.name.into(), is_date, hint });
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
            self.ambiguity = Some(ReadError::at_line(
                line,
                format!("{}: {text:?} may have {cause}; {remedy}", entry.name),
            ));
        }
        self.times.push(readings.map(Option::unwrap_or_default));
        Ok(())
    }

    /// Decides the style and the unit for the whole column. Returns the times in the order pushed, counted
    /// from the earliest. `lines` gives the line of each.
    pub fn finish(self, lines: &[u32], notices: &mut Vec<String>) -> Result<Vec<Nanos>, ReadError> {
        let Some(FirstTime { line, name, hint, .. }) = &self.first_time else { return Ok(Vec::new()) };
        let read = |style: usize| self.times.iter().map(move |readings| readings[style]);
        let elapsed = |style| {
            let earliest = read(style).min().unwrap_or_default();
            read(style).map(move |time| time - earliest)
        };
        if self.ruled_out == [false; 2]
            && let Some(ambiguity) = self.ambiguity.filter(|_| !elapsed(0).eq(elapsed(1)))
        {
            return Err(ambiguity);
        }
        let style = usize::from(self.ruled_out[0]);
        let (earliest, latest) =
            (read(style).min().unwrap_or_default(), read(style).max().unwrap_or_default());
        let line_of = |wanted| read(style).zip(lines).find(|it| it.0 == wanted).map_or(*line, |it| *it.1);
        let mixed_units = || {
            let what = format!(
                "{name}: this time and the one on line {} are too far apart to have the same unit and origin",
                line_of(earliest)
            );
            ReadError::at_line(line_of(latest), what)
        };
        let unix = Unit::of_unix_time(earliest).is_some();
        let Some((unit, guessed)) = hint.resolve(earliest..=latest) else {
            let first = read(style).next().unwrap_or_default() as f64 / BILLION as f64;
            return Err(match unix || Unit::of_unix_time(latest).is_some() {
                true => mixed_units(),
                false => ReadError::at_line(
                    *line,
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
        Ok(elapsed(style).map(|time| Nanos(unit.nanos(time) as i64)).collect())
    }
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
