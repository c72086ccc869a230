//! Collects per-request timings into a distribution for each phase, and counts the consistency rules that they break.

use std::collections::BTreeMap;

use itertools::Itertools;
use record::{Phase, ServerTiming};

use super::summary::{Breakdown, Phases, RuleCount, ServerShare};
use crate::Stat;
use crate::spool::{Scratch, Sorted, Spool};

/// Workers beyond this many still count in the totals, but get no row of their own.
const MAX_SERVERS: usize = 1024;

/// Builds a [`Breakdown`] one record at a time.
#[derive(Debug, Default)]
pub struct BreakdownBuilder {
    scratch: Scratch,
    requests: u64,
    /// Each phase's times in milliseconds. `f32` halves the room that they take, and still holds seven digits.
    phases: BTreeMap<Phase, Spool<f32>>,
    inconsistent: u64,
    rules: Vec<RuleCount>,
    transfer_bytes: Spool<f64>,
    transfer_gb_per_s: Spool<f64>,
    by_context: TimesByServer,
    by_generation: TimesByServer,
}

impl BreakdownBuilder {
    pub fn new(scratch: &Scratch) -> Self {
        let by_server = || TimesByServer { servers: BTreeMap::new(), times: Spool::new(scratch) };
        Self {
            scratch: scratch.clone(),
            transfer_bytes: Spool::new(scratch),
            transfer_gb_per_s: Spool::new(scratch),
            by_context: by_server(),
            by_generation: by_server(),
            ..Self::default()
        }
    }

    /// Adds the timings of one request.
    pub fn push(&mut self, timing: &ServerTiming) {
        self.requests += 1;
        timing.phases_ms.iter().for_each(|(&phase, &ms)| self.push_phase(phase, ms));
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
        timing.context_server.iter().for_each(|name| self.by_context.push(name, timing));
        timing.generation_server.iter().for_each(|name| self.by_generation.push(name, timing));
    }

    fn push_phase(&mut self, phase: Phase, ms: f64) {
        self.phases.entry(phase).or_insert_with(|| Spool::new(&self.scratch)).push(ms as f32);
    }

    /// Adds the part of one request's latency that the server's phases do not account for.
    pub(super) fn push_unexplained(&mut self, ms: f64) {
        self.push_phase(Phase::Unexplained, ms);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests == 0
    }

    pub fn finish(mut self) -> Breakdown {
        let scratch = &self.scratch;
        self.rules.sort_by_key(|rule| std::cmp::Reverse(rule.count));
        Breakdown {
            phases_ms: all_phases(|phase| phase_stat(self.phases.get(&phase)?.iter(), scratch)),
            timings_checked: self.requests,
            timings_inconsistent: self.inconsistent,
            broken_rules: self.rules,
            kv_transfer_bytes: Sorted::of(scratch, self.transfer_bytes.iter()).stat(),
            kv_transfer_gb_per_s: Sorted::of(scratch, self.transfer_gb_per_s.iter()).stat(),
            by_context_server: self.by_context.shares(),
            by_generation_server: self.by_generation.shares(),
        }
    }
}

/// The phases' times for each server of one role. They share one list, as each list keeps a block in memory.
#[derive(Debug, Default)]
struct TimesByServer {
    /// Each server's index in `times`, and its number of requests.
    servers: BTreeMap<String, (u16, u64)>,
    times: Spool<((u16, Phase), f32)>,
}

impl TimesByServer {
    fn push(&mut self, name: &str, timing: &ServerTiming) {
        let known = self.servers.len();
        if known < MAX_SERVERS || self.servers.contains_key(name) {
            let (index, requests) = self.servers.entry(name.to_owned()).or_insert((known as u16, 0));
            *requests += 1;
            self.times.extend(timing.phases_ms.iter().map(|(&phase, &ms)| ((*index, phase), ms as f32)));
        }
    }

    fn shares(mut self) -> BTreeMap<String, ServerShare> {
        self.times.sort_by(|a, b| a.0.cmp(&b.0));
        let mut stats = BTreeMap::new();
        for (key, times) in &self.times.iter().chunk_by(|(key, _)| *key) {
            stats.insert(key, phase_stat(times.map(|(_, ms)| ms), self.times.scratch()));
        }
        let share = |(index, requests)| ServerShare {
            requests,
            phases_ms: all_phases(|phase| *stats.get(&(index, phase))?),
        };
        self.servers.into_iter().map(|(name, server)| (name, share(server))).collect()
    }
}

fn all_phases(stat: impl Fn(Phase) -> Option<Stat>) -> Phases {
    Phase::ALL.iter().map(|&phase| (phase, stat(phase))).collect()
}

fn phase_stat(times_ms: impl Iterator<Item = f32>, scratch: &Scratch) -> Option<Stat> {
    let to_microsecond = |ms: f32| (f64::from(ms) * 1e3).round() / 1e3;
    Sorted::of(scratch, times_ms.map(to_microsecond)).stat()
}
