//! Formats numbers for people: three significant digits, with their unit.

use analysis::Metric;

/// Stands for what was not measured.
pub const ABSENT: &str = "–";

/// Formats a value that may not have been measured.
pub fn or_absent(value: Option<f64>, format: fn(f64) -> String) -> String {
    value.map_or_else(|| ABSENT.into(), format)
}

/// A whole number with its thousands marked.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 request`, `2 requests`.
pub fn plural(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// Three significant digits, or two below 1, and every digit of a larger whole number.
pub fn number(value: f64) -> String {
    // Each bound is the least value that rounds up into the next range.
    match value.abs() {
        size if !size.is_finite() => ABSENT.into(),
        0.0 => "0".into(),
        1e15.. | ..1e-5 => format!("{value:.1e}"),
        size @ 99.95.. => format!("{}{}", if value < 0.0 { "-" } else { "" }, count(size.round() as u64)),
        9.995.. => format!("{value:.1}"),
        0.09995.. => format!("{value:.2}"),
        size => format!("{value:.*}", (1.0 - size.log10().floor()) as usize),
    }
}

/// A token count or a mean of such counts: whole where it is whole.
pub fn amount(value: f64) -> String {
    if value.fract() == 0.0 && (0.0..100.0).contains(&value) { format!("{value}") } else { number(value) }
}

/// A duration given in milliseconds, shown in seconds from 1 s on.
pub fn ms(value: f64) -> String {
    match value.abs() {
        _ if !value.is_finite() => ABSENT.into(),
        999.5.. => format!("{} s", number(value / 1000.0)),
        ..0.1 if value != 0.0 => format!("{value:.3} ms"),
        _ => format!("{} ms", number(value)),
    }
}

/// A duration given in seconds, shown in minutes from 2 minutes on, and in hours from 2 hours on.
pub fn long_time(seconds: f64) -> String {
    match seconds {
        7200.0.. => format!("{} h", number(seconds / 3600.0)),
        120.0.. => format!("{} min", number(seconds / 60.0)),
        _ => ms(seconds * 1000.0),
    }
}

/// A share given from 0 to 1. It never rounds to 0% or to 100%.
pub fn percent(share: f64) -> String {
    let value = share * 100.0;
    match value {
        _ if !value.is_finite() => ABSENT.into(),
        _ if value > 0.0 && value < 0.1 => "<0.1%".into(),
        _ if value > 99.9 && value < 100.0 => ">99.9%".into(),
        _ => format!("{}%", format!("{value:.1}").trim_end_matches(".0")),
    }
}

/// A relative change with its sign, such as `+12.5%`.
pub fn signed_percent(change: f64) -> String {
    match change * 100.0 {
        by if by.is_infinite() => format!("{}∞%", if by < 0.0 { "-" } else { "+" }),
        by if by.abs() < 0.05 => "0.0%".into(),
        by if by.abs() < 100.0 => format!("{by:+.1}%"),
        by => format!("{by:+.0}%"),
    }
}

/// Money, which may be a small part of a cent.
pub fn money(value: f64) -> String {
    if (1.0..1000.0).contains(&value) { format!("{value:.2}") } else { number(value) }
}

/// A size in MB, GB or TB.
pub fn bytes(value: u64) -> String {
    let (unit, name) = [(1e12, "TB"), (1e9, "GB")]
        .into_iter()
        .find(|&(unit, _)| value as f64 >= unit)
        .unwrap_or((1e6, "MB"));
    format!("{:.1} {name}", value as f64 / unit)
}

/// Two formatted figures as a range, which names a unit that they share only once.
pub fn range(low: &str, high: &str) -> String {
    let unit = high.rfind(' ').map_or("", |space| &high[space..]);
    format!("{} to {high}", low.strip_suffix(unit).unwrap_or(low))
}

/// Seconds as a stopwatch shows them.
pub fn clock(seconds: f64) -> String {
    let whole = seconds as u64;
    match (whole / 3600, whole / 60 % 60, whole % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// The formatter for a metric's unit.
pub fn format_of(metric: Metric) -> fn(f64) -> String {
    match metric.unit() {
        "ms" => ms,
        "tokens" => amount,
        _ => number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_adds_a_digit() {
        let shown = [0.0123, 0.5, 9.994, 9.996, 99.96, 1234567.0, -1234.0].map(number);
        assert_eq!(shown, ["0.012", "0.50", "9.99", "10.0", "100", "1,234,567", "-1,234"]);
        assert_eq!([999.4, 999.6, 0.0123, 0.0].map(ms), ["999 ms", "1.00 s", "0.012 ms", "0 ms"]);
    }

    #[test]
    fn a_range_keeps_units_that_differ() {
        assert_eq!([range("1 ms", "2 ms"), range("900 ms", "1.10 s")], ["1 to 2 ms", "900 ms to 1.10 s"]);
    }

    #[test]
    fn a_rare_event_is_not_rounded_away() {
        assert_eq!([0.0, 1e-6, 0.25, 0.99999, 1.0].map(percent), ["0%", "<0.1%", "25%", ">99.9%", "100%"]);
    }

    #[test]
    fn what_is_no_number_is_absent() {
        assert_eq!(
            [or_absent(None, ms), ms(f64::NAN), percent(f64::NAN), number(f64::INFINITY)],
            [ABSENT; 4]
        );
    }

    #[test]
    fn a_clock_shows_hours_only_when_there_are_any() {
        assert_eq!([-1.0, 65.9, 3725.0].map(clock), ["0:00", "1:05", "1:02:05"]);
    }
}
