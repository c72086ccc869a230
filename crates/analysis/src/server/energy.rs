//! Energy over a stage, from an exporter's energy counter or its power gauge.

use record::Nanos;

use super::summary::Energy;

/// With fewer changes than this, one stale reading at either end can be a tenth of the whole.
const MIN_UPDATES: u64 = 10;

/// One exporter's readings.
#[derive(Debug, Default)]
pub(super) struct Meter {
    last: Option<Reading>,
    seconds: f64,
    intervals: u64,
    /// The energy in joules, from integrating the power gauge.
    integral: Option<f64>,
    /// How often the power gauge and the energy counter changed between readings.
    power_updates: u64,
    counter_updates: u64,
}

#[derive(Debug, Clone, Copy)]
struct Reading {
    at: Nanos,
    watts: Option<f64>,
    joules: Option<f64>,
}

impl Meter {
    /// `joules` counts from the first reading.
    pub fn read(&mut self, at: Nanos, watts: Option<f64>, joules: Option<f64>) {
        let Some(last) = self.last.replace(Reading { at, watts, joules }) else { return };
        let seconds = (at - last.at).secs();
        self.seconds += seconds;
        self.intervals += 1;
        self.power_updates += u64::from(watts != last.watts);
        self.counter_updates += u64::from(joules != last.joules);
        if let Some((from, to)) = last.watts.or(watts).zip(watts.or(last.watts)) {
            *self.integral.get_or_insert(0.0) += from.midpoint(to) * seconds;
        }
    }

    /// Leaves out the time until the next reading.
    pub fn pause(&mut self) {
        self.last = None;
    }

    /// Whether it has an energy counter that never moved, and nothing else.
    pub fn is_frozen(&self) -> bool {
        self.intervals > 0
            && self.integral.is_none()
            && self.last.is_some_and(|last| last.joules == Some(0.0))
    }

    fn energy(&self) -> Option<Energy> {
        let counted = self.last?.joules.filter(|joules| *joules > 0.0);
        let updates = self.counter_updates.max(self.power_updates);
        // A counter that moved between every two readings is exact, however few they are.
        let is_exact = self.counter_updates == self.intervals || self.counter_updates >= MIN_UPDATES;
        // A stale counter jumps by a whole refresh period, which may be far longer than the stage.
        let joules = if is_exact { counted.or(self.integral) } else { self.integral.or(counted) }?;
        let watts = Some(joules / self.seconds).filter(|watts| watts.is_finite())?;
        let coarse = !is_exact && updates < MIN_UPDATES;
        Some(Energy { watts, joules, joules_per_output_token: None, updates, coarse })
    }
}

/// The sum of all exporters, each with whether it was read at both ends of the stage.
pub(super) fn total<'a>(meters: impl Iterator<Item = (&'a Meter, bool)>, tokens: u64) -> Option<Energy> {
    let add = |a: Energy, b: Energy| Energy {
        watts: a.watts + b.watts,
        joules: a.joules + b.joules,
        joules_per_output_token: None,
        updates: a.updates.min(b.updates),
        coarse: a.coarse || b.coarse,
    };
    let parts =
        meters.filter_map(|(meter, spans_stage)| meter.energy().map(|energy| spans_stage.then_some(energy)));
    let sum = parts.reduce(|a, b| Some(add(a?, b?)))??;
    Some(Energy { joules_per_output_token: (tokens > 0).then(|| sum.joules / tokens as f64), ..sum })
}
