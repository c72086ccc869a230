//! Keeps the saved scrapes of a long stage small, by leaving out unchanged series and most histogram buckets.

use std::collections::HashMap;
use std::sync::Arc;

use record::{MetricKind, Quantity, Sample};

/// One scrape in this many saves every series that has changed, including histogram buckets.
const FULL_SCRAPE_PERIOD: u64 = 10;
/// How many changed series without a known quantity the other scrapes may save.
const MAX_UNKNOWN_SERIES: usize = 200;

/// A series: its name, its labels and the bits of its bucket's bound.
type SeriesKey = (Arc<str>, Arc<str>, Option<u64>);

/// Decides which samples of one page's scrapes are saved.
#[derive(Default)]
pub(super) struct Thinner {
    /// The last saved value of each series.
    saved: HashMap<SeriesKey, f64>,
    scrapes: u64,
}

impl Thinner {
    /// Removes the samples that need not be saved. Known gauges always stay.
    ///
    /// The first scrape stays whole. So does one in which a counter fell: the server has restarted, and the analysis
    /// takes that scrape as its new baseline.
    pub fn thin(&mut self, samples: &mut Vec<Sample>) {
        let key = |sample: &Sample| (sample.name.clone(), sample.labels.clone(), sample.le.map(f64::to_bits));
        let kind = |sample: &Sample| sample.quantity.map(Quantity::kind);
        let fell = |sample: &Sample| {
            matches!(kind(sample), Some(MetricKind::Counter | MetricKind::Histogram))
                && self.saved.get(&key(sample)).is_some_and(|saved| sample.value < *saved)
        };
        if samples.iter().any(fell) {
            self.saved.clear();
        }
        let is_full = self.saved.is_empty() || self.scrapes.is_multiple_of(FULL_SCRAPE_PERIOD);
        self.scrapes += 1;
        let mut unknown_series = 0;
        samples.retain(|sample| {
            let has_changed =
                self.saved.get(&key(sample)).is_none_or(|saved| saved.to_bits() != sample.value.to_bits());
            let keep = match kind(sample) {
                Some(MetricKind::Gauge) => true,
                _ if is_full || !has_changed => has_changed,
                _ if sample.le.is_some() => false,
                Some(_) => true,
                None => {
                    unknown_series += 1;
                    unknown_series <= MAX_UNKNOWN_SERIES
                }
            };
            if keep {
                self.saved.insert(key(sample), sample.value);
            }
            keep
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{Normalizer, parse};

    fn kept(thinner: &mut Thinner, count: u32) -> usize {
        let page = format!(
            "vllm:num_requests_running 1\nconstant NaN\nraw {count}\n\
             vllm:e2e_request_latency_seconds_count {count}\n\
             vllm:e2e_request_latency_seconds_bucket{{le=\"+Inf\"}} {count}"
        );
        let mut samples = parse(page.as_bytes()).unwrap();
        Normalizer::default().translate(&mut samples);
        thinner.thin(&mut samples);
        samples.len()
    }

    #[test]
    fn gauges_are_always_kept_changes_when_they_happen_and_buckets_every_tenth_time() {
        let mut thinner = Thinner::default();
        let sizes = [1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3].map(|count| kept(&mut thinner, count));
        assert_eq!(sizes, [5, 1, 3, 3, 1, 1, 1, 1, 1, 1, 2]);
    }

    #[test]
    fn a_page_is_whole_after_a_restart() {
        let mut thinner = Thinner::default();
        assert_eq!([5, 6, 2].map(|count| kept(&mut thinner, count)), [5, 3, 5]);
    }
}
