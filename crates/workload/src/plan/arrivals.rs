//! The due times of an open loop, computed from a seeded random stream.

use record::{ArrivalProcess, Nanos};

use crate::random::{Purpose, Random};

/// Generates due times by time rescaling: it draws a process with one arrival a second, and maps that
/// process's time through the inverse of the cumulative rate. A ramp thus keeps the distribution of the gaps.
pub struct Arrivals {
    random: Random,
    arrival: ArrivalProcess,
    start_rate: f64,
    end_rate: f64,
    ramp_seconds: f64,
    /// The time of the next arrival in the process with a rate of one.
    unit_time: f64,
}

impl Arrivals {
    /// The rate moves from `start_rate` to `end_rate` over `duration` or over `count` arrivals, whichever ends first.
    pub fn new(
        seed: u64,
        arrival: ArrivalProcess,
        (start_rate, end_rate): (f64, f64),
        duration: Option<Nanos>,
        count: Option<f64>,
    ) -> Self {
        let ends = [duration.map(Nanos::secs), count.map(|count| 2.0 * count / (start_rate + end_rate))];
        let (end_rate, ramp_seconds) = match ends.into_iter().flatten().reduce(f64::min) {
            Some(seconds) if start_rate != end_rate => (end_rate, seconds),
            _ => (start_rate, 0.0),
        };
        Self {
            random: Random::new(seed, Purpose::Arrival, 0),
            arrival,
            start_rate,
            end_rate,
            ramp_seconds,
            unit_time: 0.0,
        }
    }

    /// The next due time. The first is zero.
    pub fn next_due(&mut self) -> Nanos {
        let Self { start_rate, end_rate, ramp_seconds, unit_time, .. } = *self;
        let arrivals_in_ramp = (start_rate + end_rate) / 2.0 * ramp_seconds;
        let seconds = if unit_time == 0.0 {
            0.0
        } else if unit_time < arrivals_in_ramp {
            // Solves `start_rate * t + slope * t² / 2 = unit_time` for t, in a form that stays accurate for small
            // slopes.
            2.0 * unit_time
                / (start_rate
                    + libm::sqrt(
                        start_rate * start_rate + 2.0 * (end_rate - start_rate) / ramp_seconds * unit_time,
                    ))
        } else {
            ramp_seconds + (unit_time - arrivals_in_ramp) / end_rate
        };
        self.unit_time += match self.arrival {
            ArrivalProcess::Constant => 1.0,
            ArrivalProcess::Poisson => self.random.exponential(),
            ArrivalProcess::Gamma(shape) => self.random.gamma(shape) / shape,
        };
        if seconds.is_finite() { Nanos::from_secs_f64(seconds) } else { Nanos::MAX }
    }
}
