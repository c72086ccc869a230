//! The due times of an open loop, computed from a seeded random stream.

use record::{ArrivalProcess, LoadSchedule, LoadStep, Nanos};

use crate::random::{Purpose, Random};

/// A time over which the rate moves linearly, or stays the same.
#[derive(Clone, Copy)]
struct Ramp {
    start_rate: f64,
    end_rate: f64,
    seconds: f64,
}

impl Ramp {
    fn arrivals(self) -> f64 {
        (self.start_rate + self.end_rate) / 2.0 * self.seconds
    }

    /// Solves `start_rate * t + slope * t² / 2 = arrivals` for t, in a form that stays accurate for small slopes.
    fn seconds_until(self, arrivals: f64) -> f64 {
        let Self { start_rate, end_rate, seconds } = self;
        let rate_squared = start_rate * start_rate + 2.0 * (end_rate - start_rate) / seconds * arrivals;
        if arrivals > 0.0 { 2.0 * arrivals / (start_rate + libm::sqrt(rate_squared.max(0.0))) } else { 0.0 }
    }
}

/// Generates due times by time rescaling: it draws a process with one arrival a second, and maps that
/// process's time through the inverse of the cumulative rate. A ramp thus keeps the distribution of the gaps.
pub struct Arrivals {
    random: Random,
    arrival: ArrivalProcess,
    /// The ramps that have not ended, the last one first.
    ramps: Vec<Ramp>,
    /// The seconds and the expected arrivals of those that have.
    passed: (f64, f64),
    /// The rate after the last ramp.
    final_rate: f64,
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
        let seconds = ends.into_iter().flatten().reduce(f64::min).filter(|_| start_rate != end_rate);
        let ramp = seconds.map(|seconds| Ramp { start_rate, end_rate, seconds });
        Self::of_ramps(seed, arrival, Vec::from_iter(ramp), ramp.map_or(start_rate, |ramp| ramp.end_rate))
    }

    /// Nothing arrives after the last step.
    pub fn scheduled(seed: u64, arrival: ArrivalProcess, schedule: &LoadSchedule) -> Self {
        let ramp = |step: &LoadStep| Ramp {
            start_rate: step.from,
            end_rate: step.to,
            seconds: step.duration.secs(),
        };
        Self::of_ramps(seed, arrival, schedule.steps.iter().rev().map(ramp).collect(), 0.0)
    }

    fn of_ramps(seed: u64, arrival: ArrivalProcess, ramps: Vec<Ramp>, final_rate: f64) -> Self {
        let random = Random::new(seed, Purpose::Arrival, 0);
        Self { random, arrival, ramps, passed: (0.0, 0.0), final_rate, unit_time: 0.0 }
    }

    /// The next due time. The first is as soon as the rate is above zero.
    pub fn next_due(&mut self) -> Nanos {
        while let Some(ramp) = self.ramps.pop_if(|ramp| self.passed.1 + ramp.arrivals() <= self.unit_time) {
            self.passed = (self.passed.0 + ramp.seconds, self.passed.1 + ramp.arrivals());
        }
        let arrivals = self.unit_time - self.passed.1;
        let seconds = self.passed.0
            + self.ramps.last().map_or(arrivals / self.final_rate, |ramp| ramp.seconds_until(arrivals));
        self.unit_time += match self.arrival {
            ArrivalProcess::Constant => 1.0,
            ArrivalProcess::Poisson => self.random.exponential(),
            ArrivalProcess::Gamma(shape) => self.random.gamma(shape) / shape,
        };
        if seconds.is_finite() { Nanos::from_secs_f64(seconds) } else { Nanos::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_has_each_steps_arrivals_and_none_in_a_gap_or_after_its_end() {
        let steps = [(2.0, 2.0), (0.0, 0.0), (0.0, 8.0), (4.0, 4.0)];
        let steps = steps.map(|(from, to)| LoadStep { from, to, duration: Nanos::from_millis(1000) }).into();
        let mut arrivals = Arrivals::scheduled(0, ArrivalProcess::Constant, &LoadSchedule { steps });
        // In the ramp, 4t² have arrived after t seconds.
        let wanted = [0, 500, 2000, 2500, 2707, 2866, 3000, 3250, 3500, 3750];
        assert_eq!(wanted.map(|_| arrivals.next_due().ms() as i32), wanted);
        assert_eq!(arrivals.next_due(), Nanos::MAX);
    }
}
