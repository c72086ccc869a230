//! Open-loop due times, as arithmetic on a seeded stream.

use record::{Arrival, Nanos};

use crate::random::{Purpose, Random};

/// Draws arrivals at one a second, and stretches that time to follow the rate, so ramps keep the gaps' shape.
pub struct Arrivals {
    random: Random,
    arrival: Arrival,
    from: f64,
    to: f64,
    ramp_seconds: f64,
    unit_time: f64,
}

impl Arrivals {
    /// The rate moves from `from` to `to` over `duration` or over `count` arrivals, whichever ends first.
    pub fn new(
        seed: u64,
        arrival: Arrival,
        (from, to): (f64, f64),
        duration: Option<Nanos>,
        count: Option<f64>,
    ) -> Self {
        let ends = [duration.map(Nanos::secs), count.map(|count| 2.0 * count / (from + to))];
        let (to, ramp_seconds) = match ends.into_iter().flatten().reduce(f64::min) {
            Some(seconds) if from != to => (to, seconds),
            _ => (from, 0.0),
        };
        Self {
            random: Random::new(seed, Purpose::Arrival, 0),
            arrival,
            from,
            to,
            ramp_seconds,
            unit_time: 0.0,
        }
    }

    /// The first is due at once.
    pub fn next_due(&mut self) -> Nanos {
        let Self { from, to, ramp_seconds, unit_time, .. } = *self;
        let in_ramp = (from + to) / 2.0 * ramp_seconds;
        let seconds = if unit_time == 0.0 {
            0.0
        } else if unit_time < in_ramp {
            2.0 * unit_time / (from + libm::sqrt(from * from + 2.0 * (to - from) / ramp_seconds * unit_time))
        } else {
            ramp_seconds + (unit_time - in_ramp) / to
        };
        self.unit_time += match self.arrival {
            Arrival::Constant => 1.0,
            Arrival::Poisson => self.random.exponential(),
            Arrival::Gamma(shape) => self.random.gamma(shape) / shape,
        };
        if seconds.is_finite() { Nanos::from_secs_f64(seconds) } else { Nanos::MAX }
    }
}
