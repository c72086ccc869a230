//! Percentiles from the change of cumulative buckets, by the method of Prometheus's `histogram_quantile`.

use super::summary::BucketStat;

/// A latency histogram in seconds, summed over its label sets.
#[derive(Debug, Default)]
pub(super) struct Histogram {
    count: f64,
    sum: Option<f64>,
    /// Upper bounds, ascending, each with the observations at or below it.
    buckets: Vec<(f64, f64)>,
}

impl Histogram {
    /// Adds the change of the series `name`.
    pub fn add(&mut self, name: &str, le: Option<f64>, change: f64) {
        match le {
            Some(bound) => match self.buckets.binary_search_by(|(known, _)| known.total_cmp(&bound)) {
                Ok(at) => self.buckets[at].1 += change,
                Err(at) => self.buckets.insert(at, (bound, change)),
            },
            None if name.ends_with("_count") => self.count += change,
            None if name.ends_with("_sum") => *self.sum.get_or_insert(0.0) += change,
            None => {}
        }
    }

    pub fn stat_ms(&self) -> Option<BucketStat> {
        let count = if self.count > 0.0 { self.count } else { self.buckets.last()?.1 };
        let ms = |seconds: Option<f64>| seconds.map(|seconds| seconds * 1e3).filter(|ms| ms.is_finite());
        let [p50, p90, p95, p99] = [0.5, 0.9, 0.95, 0.99].map(|share| ms(self.quantile(share)));
        let mean = ms(self.sum.map(|sum| sum / count));
        (count > 0.0).then_some(BucketStat { count: count.round() as u64, mean, p50, p90, p95, p99 })
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        let [finite @ .., (f64::INFINITY, total)] = self.buckets.as_slice() else { return None };
        let rank = Some(share * total).filter(|rank| *rank > 0.0)?;
        let (mut lower, mut below) = (0.0, 0.0);
        for &(upper, within) in finite {
            if within >= rank {
                return Some(lower + (upper - lower) * (rank - below) / (within - below));
            }
            (lower, below) = (upper, within.max(below));
        }
        // Beyond the last bound nothing is known but that bound.
        finite.last().map(|(bound, _)| *bound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(buckets: &[(f64, f64)]) -> Option<BucketStat> {
        let mut histogram = Histogram::default();
        for &(bound, count) in buckets {
            histogram.add("x_bucket", Some(bound), count);
        }
        histogram.stat_ms()
    }

    #[test]
    fn a_percentile_lies_in_its_bucket_by_its_rank() {
        let stat = stat(&[(f64::INFINITY, 100.0), (0.5, 25.0), (1.0, 75.0), (2.0, 95.0)]).unwrap();
        assert_eq!((stat.count, stat.mean), (100, None));
        assert_eq!([stat.p50, stat.p90, stat.p95], [Some(750.0), Some(1750.0), Some(2000.0)]);
        assert_eq!(stat.p99, Some(2000.0), "a rank past the last bound gives that bound");
    }

    #[test]
    fn an_unchanged_or_unbounded_histogram_gives_no_percentiles() {
        assert_eq!(stat(&[(1.0, 0.0), (f64::INFINITY, 0.0)]), None);
        assert_eq!(stat(&[(f64::INFINITY, 4.0)]).unwrap().p50, None);
        assert_eq!(stat(&[(1.0, 2.0), (2.0, 4.0)]).unwrap().p50, None);
    }
}
