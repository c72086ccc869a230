//! Parsers for flag values that recur.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A duration with a unit, such as `500ms` or `1m30s`. Zero needs none.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        return Err(format!("a duration needs a unit, such as {text}s or {text}ms"));
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration is at most a year".into()),
        Err(_) => Err("expected a duration such as 500ms, 30s or 2m".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "must be above zero".into())
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| "expected a number above zero".into())
}

/// A share from 0 to 1, or a percentage.
pub fn share(text: &str) -> Result<f64, String> {
    let (digits, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let share = digits.trim().parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "expected a share such as 0.05 or 5%".into())
}

/// A port on the loopback address, or an address with its port.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.trim().parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.trim().parse()).map_err(|_| "expected a port such as 9464, or 0.0.0.0:9464")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(duration("30").unwrap_err().contains("30s"));
        assert!(positive_duration("0s").is_err());
    }

    #[test]
    fn a_share_is_a_fraction_or_a_percentage() {
        assert_eq!([share("0.25"), share("25%")], [Ok(0.25), Ok(0.25)]);
        assert!(share("25").is_err() && share("nan").is_err());
    }
}
