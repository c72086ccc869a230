//! Spaces requests evenly, so that they stay within a provider's limits on requests and tokens a minute.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use record::Nanos;

/// The gaps are this much longer than the limits need, as the network may bring two requests closer together.
const HEADROOM: f64 = 1.02;

/// All loads that share it, one after another, stay within it together.
#[derive(Debug, Default)]
pub struct Quota {
    requests_per_minute: Option<f64>,
    tokens_per_minute: Option<f64>,
    /// From the run's origin.
    free_at: AtomicI64,
}

impl Quota {
    /// `None` without a limit.
    pub fn new(requests_per_minute: Option<f64>, tokens_per_minute: Option<f64>) -> Option<Self> {
        let quota = Self { requests_per_minute, tokens_per_minute, ..Self::default() };
        requests_per_minute.or(tokens_per_minute).map(|_| quota)
    }

    /// When the next request may be sent.
    pub(crate) fn free_at(&self) -> Nanos {
        Nanos(self.free_at.load(SeqCst))
    }

    /// Takes note of a request of `tokens` that is sent at `at`.
    pub(crate) fn spend(&self, tokens: u64, at: Nanos) {
        // Only whole requests fit into a minute.
        let whole = |fitting: f64| if fitting >= 1.0 { fitting.floor() } else { fitting };
        let limits = [self.requests_per_minute, self.tokens_per_minute.map(|limit| limit / tokens as f64)];
        let per_minute = limits.into_iter().flatten().map(whole).fold(f64::INFINITY, f64::min);
        let next = self.free_at().max(at) + Nanos::from_secs_f64(60.0 * HEADROOM / per_minute);
        self.free_at.store(next.0, SeqCst);
    }
}
