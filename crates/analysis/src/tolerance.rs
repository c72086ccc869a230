//! Thresholds on time that have both an absolute and a relative part.

/// Allows `ms` milliseconds, or `share` of a reference latency if that is more.
#[derive(Clone, Copy)]
pub(crate) struct Tolerance {
    pub ms: f64,
    pub share: f64,
}

impl Tolerance {
    pub fn limit_ms(self, reference_ms: f64) -> f64 {
        self.ms.max(self.share * reference_ms)
    }

    pub fn is_exceeded(self, difference_ms: f64, reference_ms: f64) -> bool {
        difference_ms > self.limit_ms(reference_ms)
    }
}
