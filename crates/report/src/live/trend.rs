//! Values over a stage's time in fixed memory: bins that double in width as the stage grows.

const MAX_BINS: usize = 128;
const FIRST_WIDTH_S: f64 = 0.5;

#[derive(Debug, Clone, Copy, Default)]
struct Bin {
    sum: f64,
    count: f64,
}

/// A time series, summed in at most `MAX_BINS` bins.
#[derive(Debug, Clone)]
pub struct Trend {
    width_s: f64,
    bins: Vec<Bin>,
}

impl Default for Trend {
    fn default() -> Self {
        Self { width_s: FIRST_WIDTH_S, bins: Vec::new() }
    }
}

/// Seconds into the stage, and a value.
pub type Points = Vec<(f64, f64)>;

impl Trend {
    pub fn add(&mut self, at_s: f64, value: f64) {
        if !value.is_finite() {
            return;
        }
        while at_s >= self.width_s * MAX_BINS as f64 {
            let merge = |pair: &[Bin]| Bin {
                sum: pair.iter().map(|bin| bin.sum).sum(),
                count: pair.iter().map(|bin| bin.count).sum(),
            };
            self.bins = self.bins.chunks(2).map(merge).collect();
            self.width_s *= 2.0;
        }
        let index = (at_s / self.width_s) as usize;
        if index >= self.bins.len() {
            self.bins.resize(index + 1, Bin::default());
        }
        self.bins[index].sum += value;
        self.bins[index].count += 1.0;
    }

    fn middle(&self, index: usize) -> f64 {
        (index as f64 + 0.5) * self.width_s
    }

    /// The mean of each bin that has a value.
    pub fn means(&self) -> Points {
        let filled = self.bins.iter().enumerate().filter(|(_, bin)| bin.count > 0.0);
        filled.map(|(index, bin)| (self.middle(index), bin.sum / bin.count)).collect()
    }

    /// The sum for each second, in each bin that ends by `until_s`.
    pub fn rates(&self, until_s: f64) -> Points {
        let whole = ((until_s / self.width_s) as usize).min(2 * MAX_BINS);
        let sum = |index: usize| self.bins.get(index).map_or(0.0, |bin| bin.sum);
        (0..whole).map(|index| (self.middle(index), sum(index) / self.width_s)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_values_fits_in_the_same_bins_and_keeps_its_rate() {
        let mut trend = Trend::default();
        (0..86_400).for_each(|second| trend.add(f64::from(second), 3.0));
        assert!(trend.bins.len() <= MAX_BINS);
        assert_eq!(trend.rates(86_400.0).len(), 86_400 / 1024);
        assert!(trend.rates(86_400.0).iter().chain(&trend.means()).all(|&(_, value)| value == 3.0));
    }
}
