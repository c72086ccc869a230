//! Parses numbers as programs and spreadsheets of any country write them.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::raw_row::NamedValue;

/// Units for [`NumberParser::pause`], in seconds.
pub const SECONDS: f64 = 1.0;
pub const MILLISECONDS: f64 = 1e-3;
/// The longest pause that a file may state: a year.
pub const MAX_PAUSE: record::Nanos = record::Nanos::from_millis(365 * 86_400_000);

/// The value of `text` read with a decimal point, and with a decimal comma.
pub fn readings(text: &str) -> [Option<f64>; 2] {
    // Spreadsheets keep a number as text by writing ="12" or '12.
    let text = text.trim_matches(|c: char| c.is_whitespace() || "=\"'".contains(c));
    [('.', ','), (',', '.')].map(|(decimal, grouping)| {
        let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
        let groups: Vec<_> = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’', '_']).collect();
        let lead = groups[0].trim_start_matches(['+', '-']);
        let grouped = (1..=3).contains(&lead.len()) && !lead.starts_with('0');
        if groups.len() > 1 && !(grouped && groups[1..].iter().all(|group| group.len() == 3)) {
            return None;
        }
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{}{point}{fraction}", groups.concat()).parse().ok().filter(|number: &f64| number.is_finite())
    })
}

/// Reads the numbers of one file.
#[derive(Clone, Copy)]
pub struct NumberParser {
    /// Which of the two [`readings`] the file uses, where that is known.
    style: Option<usize>,
}

impl NumberParser {
    /// For JSON and comma-separated files, where the decimal mark is a point.
    pub const DECIMAL_POINT: Self = Self { style: Some(0) };

    /// Infers the decimal mark from values that must be whole numbers: `4.808` then has a thousands
    /// separator.
    pub fn infer(whole_numbers: impl Iterator<Item = String>) -> Self {
        let mut wholes =
            whole_numbers.map(|text| readings(&text).map(|it| it.is_some_and(|it| it.fract() == 0.0)));
        Self { style: wholes.find(|[point, comma]| point != comma).map(|[_, comma]| comma.into()) }
    }

    /// The reading of `entry` that `fits`. It is an error if none fits, or if two different ones do. `what`
    /// describes a valid value.
    fn unambiguous(
        self,
        entry: NamedValue,
        what: &dyn Fn() -> String,
        fits: impl Fn(&f64) -> bool,
    ) -> Result<f64, String> {
        let both = match entry.value {
            Value::String(text) => readings(text),
            other => [other.as_f64(); 2],
        };
        let both = self.style.and_then(|style| both[style]).map_or(both, |known| [Some(known); 2]);
        match both.map(|reading| reading.filter(&fits)) {
            [Some(number), None] | [None, Some(number)] => Ok(number),
            [Some(point), Some(comma)] if point == comma => Ok(point),
            [Some(point), Some(comma)] => Err(format!(
                "{}: {} may mean {point} or {comma}; save the file without thousands separators",
                entry.name, entry.value
            )),
            [None, None] => Err(entry.expected(what())),
        }
    }

    /// A whole number within `range`.
    pub fn whole(self, entry: NamedValue, range: RangeInclusive<i64>) -> Result<i64, String> {
        let plain = entry.value.as_i64().or_else(|| entry.value.as_str()?.parse().ok());
        if let Some(number) = plain.filter(|number| range.contains(number)) {
            return Ok(number);
        }
        let what = || format!("a whole number from {} to {}", range.start(), range.end());
        let fits = |number: &f64| number.fract() == 0.0 && range.contains(&(*number as i64));
        self.unambiguous(entry, &what, fits).map(|number| number as i64)
    }

    /// Like [`whole`](Self::whole), for counts.
    pub fn count(self, entry: NamedValue, range: RangeInclusive<u32>) -> Result<u32, String> {
        self.whole(entry, (*range.start()).into()..=(*range.end()).into()).map(|number| number as u32)
    }

    /// A pause of up to a year, from a number of units that are each `unit_seconds` long.
    pub fn pause(self, entry: NamedValue, unit_seconds: f64) -> Result<record::Nanos, String> {
        let fits = |number: &f64| (0.0..=MAX_PAUSE.secs()).contains(&(number * unit_seconds));
        let number = self.unambiguous(entry, &|| "a pause from zero to a year".into(), fits)?;
        Ok(record::Nanos::from_secs_f64(number * unit_seconds))
    }
}
