//! Formats the numbers in warnings and other messages.

/// Three significant digits, or more if the whole part needs them.
pub(crate) fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// A time in milliseconds, or in seconds from 10 s on.
pub(crate) fn ms(ms: f64) -> String {
    if ms.abs() < 10_000.0 { format!("{} ms", number(ms)) } else { format!("{} s", number(ms / 1e3)) }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", number(share * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!([0.0, 0.012345, 1.5, 100.0, 1234.56].map(number), ["0", "0.0123", "1.5", "100", "1235"]);
        assert_eq!([ms(12_340.0), percent(0.05)], ["12.3 s", "5%"]);
    }
}
