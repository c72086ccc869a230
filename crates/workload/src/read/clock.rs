//! A file's column of times. A value such as `1,500` or `01/02/2024` has two readings, and the other rows decide.

use record::Nanos;
use serde_json::Value;

use super::fields::Entry;
use super::{Fault, Format, date, number};

/// The readings of each row's time: with a decimal point or the month first, and with a comma or the day first.
#[derive(Default)]
pub struct Clock {
    times: Vec<[i64; 2]>,
    ruled_out: [bool; 2],
    dated: Option<bool>,
    /// The first value that a person could read either way.
    doubt: Option<Fault>,
}

impl Clock {
    pub fn push(&mut self, line: u32, entry: Entry, format: Format) -> Result<(), String> {
        let text = entry.value.as_str().unwrap_or_default();
        let numbers = match entry.value {
            Value::String(text) if !text.contains(':') => number::readings(text),
            other => [other.as_f64(); 2],
        };
        let dated = numbers == [None; 2];
        let readings = match numbers[0].or(numbers[1]) {
            None => date::readings(text),
            Some(number) => {
                let unit = unit_nanos(entry, format, number)?;
                numbers.map(|number| nanos(number?, unit))
            }
        };
        if readings == [None; 2] {
            let cut = text.matches(':').count() == 1 && text.len() <= 8;
            let hint = if cut { "; a spreadsheet may have dropped the date and the hour" } else { "" };
            return Err(entry.expected("a number, or a date and time such as 2024-05-17 09:30:00.25") + hint);
        }
        self.ruled_out = [0, 1].map(|style| self.ruled_out[style] || readings[style].is_none());
        if self.ruled_out == [true; 2] || *self.dated.get_or_insert(dated) != dated {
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

    /// The times in the order pushed, from the earliest.
    pub fn finish(self) -> Result<Vec<Nanos>, Fault> {
        let read = |style: usize| {
            let times = self.times.iter().map(move |readings| Nanos(readings[style]));
            let earliest = times.clone().min().unwrap_or_default();
            times.map(move |time| time - earliest)
        };
        match self.doubt {
            Some(doubt) if self.ruled_out == [false; 2] && !read(0).eq(read(1)) => Err(doubt),
            _ => Ok(read(usize::from(self.ruled_out[0])).collect()),
        }
    }
}

/// The unit of a numeric time: from its name, else from the format, else from the size of a Unix time.
fn unit_nanos(entry: Entry, format: Format, number: f64) -> Result<f64, String> {
    match (entry.key.word, format) {
        ("atms" | "timestampms" | "timems", _) => Ok(1e6),
        ("ats" | "timestamps" | "times" | "arrivedat", _) | (_, Format::BurstGpt) => Ok(1e9),
        (_, Format::Mooncake) => Ok(1e6),
        _ => [1e9, 1e6, 1e3, 1.0]
            .into_iter()
            .find(|unit| (1e18..4e18).contains(&(number * unit)))
            .ok_or_else(|| {
                format!(
                    "{}: {number} has no known unit; name the column at_ms or at_s, or write dates",
                    entry.name
                )
            }),
    }
}

/// Scales the whole part as an integer, since a Unix time in nanoseconds has more digits than a float.
fn nanos(number: f64, unit: f64) -> Option<i64> {
    let whole = Some(number).filter(|number| (number * unit).abs() < 9e18)? as i64;
    Some(whole * unit as i64 + (number.fract() * unit).round() as i64)
}
