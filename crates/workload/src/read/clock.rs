//! A file's column of times. A value such as `1,500` or `01/02/2024` has two readings, and the other rows decide.

use record::Nanos;
use serde_json::Value;

use super::fields::Entry;
use super::unit::{Hint, ONE, Unit};
use super::{Fault, date, number};

const YEAR_NANOS: i128 = 365 * 86_400 * ONE;
const MAX_YEARS: i128 = 20;
const NAME_THE_UNIT: &str = "name the column at_s, at_ms, at_us or at_ns";

#[derive(Default)]
pub struct Clock {
    /// The readings of each row's time: with a decimal point or the month first, and with a comma or the day
    /// first. They are nanoseconds where the unit is stated, and otherwise billionths of the unknown unit.
    times: Vec<[i128; 2]>,
    ruled_out: [bool; 2],
    column: Option<Column>,
    /// The first value that a person could read either way.
    doubt: Option<Fault>,
    /// The notice for a column whose name states one unit, and whose numbers look like Unix times in another.
    misnamed: Option<String>,
}

/// How the first row gave its time.
struct Column {
    line: u32,
    name: String,
    dated: bool,
    hint: Hint,
}

impl Clock {
    pub fn push(&mut self, line: u32, entry: Entry, hint: Hint) -> Result<(), String> {
        let text = entry.value.as_str().unwrap_or_default();
        let numbers = numbers(entry.value);
        let dated = numbers == [None; 2];
        if let (None, Hint::Stated(stated), Some(number)) = (&self.column, hint, numbers[0].or(numbers[1])) {
            self.misnamed = Unit::of_unix_time(number).filter(|&unit| unit != stated).map(|unit| {
                let (name, stated, unit) = (entry.name, stated.name(), unit.name());
                format!("numbers under {name} are read as {stated}, but look like Unix times in {unit}.")
            });
        }
        // A billionth of a second is a nanosecond, so rows may state different units.
        let (readings, hint) = match hint {
            _ if dated => (date::readings(text).map(|it| it.map(i128::from)), Hint::Stated(Unit::Seconds)),
            Hint::Stated(unit) => (numbers.map(|it| Some(unit.nanos(it?))), Hint::Stated(Unit::Seconds)),
            _ => (numbers, hint),
        };
        if readings == [None; 2] {
            let cut = text.matches(':').count() == 1 && text.len() <= 8;
            let hint = if cut { "; a spreadsheet may have dropped the date and the hour" } else { "" };
            return Err(entry.expected("a number, or a date and time such as 2024-05-17 09:30:00.25") + hint);
        }
        let first = self.column.get_or_insert_with(|| Column { line, name: entry.name.into(), dated, hint });
        let is_stated = |hint| matches!(hint, Hint::Stated(_));
        self.ruled_out = [0, 1].map(|style| self.ruled_out[style] || readings[style].is_none());
        if self.ruled_out == [true; 2] || first.dated != dated || is_stated(first.hint) != is_stated(hint) {
            return Err(entry.expected("a time written like those on the lines before"));
        }
        // Nobody writes 1.500 for 1500 without showing a decimal comma somewhere.
        if readings[0] != readings[1] && (dated || text.contains(',')) && self.doubt.is_none() {
            let (doubt, remedy) = match dated {
                true => ("the day or the month first", "write dates as 2024-05-17"),
                false => ("a decimal comma or a thousands separator", "write numbers as 1234.5"),
            };
            self.doubt = Some(Fault(line, format!("{}: {text:?} may have {doubt}; {remedy}", entry.name)));
        }
        self.times.push(readings.map(Option::unwrap_or_default));
        Ok(())
    }

    /// The times in the order pushed, from the earliest. The unit is settled here, for the column as a whole.
    /// `lines` gives the line of each time.
    pub fn finish(self, lines: &[u32], notices: &mut Vec<String>) -> Result<Vec<Nanos>, Fault> {
        let Some(Column { line, name, hint, .. }) = &self.column else { return Ok(Vec::new()) };
        let read = |style: usize| self.times.iter().map(move |readings| readings[style]);
        let elapsed = |style| {
            let earliest = read(style).min().unwrap_or_default();
            read(style).map(move |time| time - earliest)
        };
        if self.ruled_out == [false; 2]
            && let Some(doubt) = self.doubt.filter(|_| !elapsed(0).eq(elapsed(1)))
        {
            return Err(doubt);
        }
        let style = usize::from(self.ruled_out[0]);
        let (least, most) = (read(style).min().unwrap_or_default(), read(style).max().unwrap_or_default());
        let line_of = |wanted| read(style).zip(lines).find(|it| it.0 == wanted).map_or(*line, |it| *it.1);
        let mixed = || {
            let what = format!(
                "{name}: this time and the one on line {} are too far apart to have the same unit and origin",
                line_of(least)
            );
            Fault(line_of(most), what)
        };
        let unix = Unit::of_unix_time(least).is_some();
        let Some((unit, guessed)) = hint.settle(least..=most) else {
            let first = read(style).next().unwrap_or_default() as f64 / ONE as f64;
            return Err(match unix || Unit::of_unix_time(most).is_some() {
                true => mixed(),
                false => Fault(
                    *line,
                    format!("{name}: {first} has no known unit; {NAME_THE_UNIT}, or write dates"),
                ),
            });
        };
        let span = unit.nanos(most - least);
        if span > MAX_YEARS * YEAR_NANOS {
            return Err(mixed());
        }
        notices.extend(self.misnamed);
        if guessed && span > 0 {
            let (kind, unit, span) =
                (if unix { "Unix times in " } else { "" }, unit.name(), Nanos(span as i64));
            notices.push(format!(
                "numbers under {name} are read as {kind}{unit}, so they span {}s; for another unit, {NAME_THE_UNIT}.",
                span.secs()
            ));
        }
        Ok(elapsed(style).map(|time| Nanos(unit.nanos(time) as i64)).collect())
    }
}

/// Both readings of a number, in billionths.
fn numbers(value: &Value) -> [Option<i128>; 2] {
    if let Some(whole) = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()) {
        return [Some(i128::from(whole) * ONE); 2];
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
