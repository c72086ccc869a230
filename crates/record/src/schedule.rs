//! A load that changes in steps and ramps within one stage.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Nanos;

/// A level that moves linearly from `from` to `to`. It is a rate or a number of streams, as its stage's load is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LoadStep {
    pub from: f64,
    pub to: f64,
    pub duration: Nanos,
}

impl LoadStep {
    /// Such as `5` or `5..40`.
    pub fn level(&self) -> String {
        if self.from == self.to { self.from.to_string() } else { format!("{}..{}", self.from, self.to) }
    }
}

/// Steps that follow one another, with no drain between them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadSchedule {
    pub steps: Vec<LoadStep>,
}

impl LoadSchedule {
    pub fn duration(&self) -> Nanos {
        self.steps.iter().fold(Nanos::ZERO, |sum, step| sum + step.duration)
    }

    pub fn peak(&self) -> f64 {
        self.steps.iter().map(|step| step.from.max(step.to)).fold(0.0, f64::max)
    }

    /// Each step with its start, from the stage's.
    pub fn timed_steps(&self) -> impl Iterator<Item = (Nanos, LoadStep)> {
        self.steps
            .iter()
            .scan(Nanos::ZERO, |start, &step| Some((std::mem::replace(start, *start + step.duration), step)))
    }

    /// The first time, from `earliest` on, at which the level is at least `level`.
    pub fn next_reaching(&self, level: f64, earliest: Nanos) -> Option<Nanos> {
        self.timed_steps().find_map(|(start, LoadStep { from, to, duration })| {
            let (begin, end) = (start.max(earliest), start + duration);
            let slope = (to - from) / duration.secs();
            let lacking = level - (from + slope * (begin - start).secs());
            let wait = if lacking > 0.0 { Some(lacking / slope).filter(|_| to > from)? } else { 0.0 };
            Some(begin + Nanos::from_secs_f64(wait)).filter(|&time| time < end)
        })
    }
}

/// As `--rate` spells it.
impl fmt::Display for LoadSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().map(|step| format!("{}:{}s", step.level(), step.duration.secs()));
        f.write_str(&steps.collect::<Vec<_>>().join("+"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_next_reached_in_a_ramp_a_later_step_or_never() {
        let seconds = |count: i64| Nanos::from_millis(1000 * count);
        let steps = [(2.0, 2.0), (2.0, 12.0), (12.0, 2.0), (6.0, 6.0)];
        let schedule = LoadSchedule {
            steps: steps.map(|(from, to)| LoadStep { from, to, duration: seconds(10) }).into(),
        };
        let asked = [(2.0, 3), (5.0, 3), (5.0, 22), (5.0, 28), (7.0, 28), (2.0, 40)];
        let found = asked.map(|(level, at)| schedule.next_reaching(level, seconds(at)));
        assert_eq!(found, [Some(3), Some(13), Some(22), Some(30), None, None].map(|at| at.map(seconds)));
        assert_eq!(schedule.to_string(), "2:10s+2..12:10s+12..2:10s+6:10s");
    }
}
