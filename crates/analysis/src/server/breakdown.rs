//! Collects per-request timings into a distribution for each phase, and counts the consistency rules that they break.

use std::collections::BTreeMap;

use record::{Phase, ServerTiming};

use super::summary::{Breakdown, Phases, RuleCount, ServerShare};
use crate::Stat;

/// Workers beyond this many still count in the totals, but get no row of their own.
const MAX_SERVERS: usize = 1024;

/// Builds a [`Breakdown`] one record at a time.
#[derive(Debug, Default)]
pub struct BreakdownBuilder {
    all: PhaseTimes,
    inconsistent: u64,
    rules: Vec<RuleCount>,
    transfer_bytes: Vec<f64>,
    transfer_gb_per_s: Vec<f64>,
    by_context: BTreeMap<String, PhaseTimes>,
    by_generation: BTreeMap<String, PhaseTimes>,
}

impl BreakdownBuilder {
    /// Adds the timings of one request.
    pub fn push(&mut self, timing: &ServerTiming) {
        self.all.push(timing);
        self.inconsistent += u64::from(!timing.broken.is_empty());
        for broken in &timing.broken {
            match self.rules.iter_mut().find(|known| known.rule == broken.rule) {
                Some(known) => known.count += 1,
                None => {
                    let (rule, example) = (broken.rule.clone(), broken.example.clone());
                    self.rules.push(RuleCount { rule, count: 1, example });
                }
            }
        }
        if let Some(bytes) = timing.kv_transfer_bytes {
            self.transfer_bytes.push(bytes as f64);
            let took_ms = timing.phases_ms.get(&Phase::KvTransfer).filter(|ms| **ms > 0.0);
            self.transfer_gb_per_s.extend(took_ms.map(|ms| bytes as f64 / ms / 1e6));
        }
        for (name, servers) in [
            (&timing.context_server, &mut self.by_context),
            (&timing.generation_server, &mut self.by_generation),
        ] {
            let has_row = |name: &&String| servers.len() < MAX_SERVERS || servers.contains_key(*name);
            if let Some(name) = name.as_ref().filter(has_row) {
                servers.entry(name.clone()).or_default().push(timing);
            }
        }
    }

    /// Adds the part of one request's latency that the server's phases do not account for.
    pub(super) fn push_unexplained(&mut self, ms: f64) {
        self.all.phases.entry(Phase::Unexplained).or_default().push(ms as f32);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.requests == 0
    }

    pub fn finish(mut self) -> Breakdown {
        let shares = |servers: BTreeMap<String, PhaseTimes>| {
            let share = |of: PhaseTimes| ServerShare { requests: of.requests, phases_ms: of.stats() };
            servers.into_iter().map(|(name, times)| (name, share(times))).collect()
        };
        self.rules.sort_by_key(|rule| std::cmp::Reverse(rule.count));
        Breakdown {
            phases_ms: self.all.stats(),
            timings_checked: self.all.requests,
            timings_inconsistent: self.inconsistent,
            broken_rules: self.rules,
            kv_transfer_bytes: Stat::of(self.transfer_bytes),
            kv_transfer_gb_per_s: Stat::of(self.transfer_gb_per_s),
            by_context_server: shares(self.by_context),
            by_generation_server: shares(self.by_generation),
        }
    }
}

/// Each phase's times in milliseconds. `f32` halves the memory of a long run, and still holds seven digits.
#[derive(Debug, Default)]
struct PhaseTimes {
    requests: u64,
    phases: BTreeMap<Phase, Vec<f32>>,
}

impl PhaseTimes {
    fn push(&mut self, timing: &ServerTiming) {
        self.requests += 1;
        for (phase, ms) in &timing.phases_ms {
            self.phases.entry(*phase).or_default().push(*ms as f32);
        }
    }

    fn stats(&self) -> Phases {
        let to_microsecond = |ms: &f32| (f64::from(*ms) * 1e3).round() / 1e3;
        let stat = |phase| Stat::of(self.phases.get(phase)?.iter().map(to_microsecond));
        Phase::ALL.iter().map(|phase| (*phase, stat(phase))).collect()
    }
}
