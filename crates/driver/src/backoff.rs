//! How long a stream of a closed loop waits after a failure, so that it does not spin on a server that refuses it.

use std::time::SystemTime;

use record::{ErrorKind, Nanos, Outcome};

/// After a connection failed.
const RECONNECT_WAIT: Nanos = Nanos::from_millis(20);
/// After a refusal that names no time. It doubles with each refusal in a row.
const FIRST_WAIT: Nanos = Nanos::from_millis(250);
const MAX_DOUBLINGS: u32 = 5;

/// The headers of a refusal that say when to come back.
#[derive(Debug, Default)]
pub(crate) struct RetryHeaders {
    milliseconds: Option<f64>,
    seconds: Option<f64>,
    until: Option<SystemTime>,
    date: Option<SystemTime>,
}

impl RetryHeaders {
    /// `name` is in lower case.
    pub fn read(&mut self, name: &str, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        let date = || httpdate::parse_http_date(text.trim()).ok();
        match name {
            "retry-after-ms" => self.milliseconds = text.trim().parse().ok(),
            "retry-after" => (self.seconds, self.until) = (text.trim().parse().ok(), date()),
            "date" => self.date = date(),
            _ => {}
        }
    }

    /// A date counts from the reply's own, as the server's clock may differ from ours.
    pub fn wait(&self) -> Option<Nanos> {
        let until_date = || self.until?.duration_since(self.date.unwrap_or_else(SystemTime::now)).ok();
        let seconds = self.milliseconds.map(|ms| ms / 1e3).or(self.seconds);
        let wait = seconds.map(Nanos::from_secs_f64).or_else(|| until_date().map(Nanos::from));
        wait.filter(|&wait| wait > Nanos::ZERO)
    }
}

/// One stream's refusals in a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Backoff {
    refusals: u32,
}

impl Backoff {
    /// The wait after `outcome`. `request` is the request's index, which spreads the waits of streams that were
    /// refused together.
    pub fn after(&mut self, outcome: &Outcome, retry_after: Option<Nanos>, request: u64) -> Nanos {
        let earlier = std::mem::take(&mut self.refusals);
        let Outcome::Failed(failure) = outcome else { return Nanos::ZERO };
        if retry_after.is_none() && !failure.kind.is_overload() {
            let unreachable = matches!(failure.kind, ErrorKind::Connect | ErrorKind::Client);
            return if unreachable { RECONNECT_WAIT } else { Nanos::ZERO };
        }
        self.refusals = earlier.saturating_add(1);
        let wait = FIRST_WAIT.0 << earlier.min(MAX_DOUBLINGS);
        retry_after.unwrap_or(Nanos(wait + wait / 32 * (request % 8) as i64))
    }
}

#[cfg(test)]
mod tests {
    use record::Failure;

    use super::*;

    fn wait_ms(headers: &[(&str, &str)]) -> Option<f64> {
        let mut retry = RetryHeaders::default();
        headers.iter().for_each(|(name, value)| retry.read(name, value.as_bytes()));
        retry.wait().map(Nanos::ms)
    }

    #[test]
    fn retry_after_is_seconds_milliseconds_or_a_date() {
        assert_eq!(wait_ms(&[("retry-after", " 2")]), Some(2000.0));
        assert_eq!(wait_ms(&[("retry-after", "0.5")]), Some(500.0));
        assert_eq!(wait_ms(&[("retry-after-ms", "120"), ("retry-after", "1")]), Some(120.0));
        let dated =
            [("retry-after", "Wed, 21 Oct 2015 07:28:03 GMT"), ("date", "Wed, 21 Oct 2015 07:28:00 GMT")];
        assert_eq!(wait_ms(&dated), Some(3000.0));
        for no_wait in ["0", "-1", "soon", "NaN", "Wed, 21 Oct 2015 07:28:03 GMT"] {
            assert_eq!(wait_ms(&[("retry-after", no_wait)]), None, "{no_wait}");
        }
    }

    #[test]
    fn refusals_in_a_row_double_the_wait_and_a_success_ends_that() {
        let failed = |status| Outcome::Failed(Failure::new(ErrorKind::Http(status), ""));
        let mut backoff = Backoff::default();
        let waits =
            [429, 503, 529, 429, 429, 429, 429].map(|status| backoff.after(&failed(status), None, 0).ms());
        assert_eq!(waits, [250.0, 500.0, 1000.0, 2000.0, 4000.0, 8000.0, 8000.0]);
        assert_eq!(backoff.after(&Outcome::Ok, None, 0), Nanos::ZERO);
        assert_eq!(backoff.after(&failed(429), None, 4).ms(), 281.25);
        assert_eq!(backoff.after(&failed(429), Some(Nanos(7)), 0), Nanos(7));
        assert_eq!(backoff.after(&failed(400), None, 0), Nanos::ZERO);
    }
}
