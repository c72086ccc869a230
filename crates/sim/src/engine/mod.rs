//! The engine model: which requests run, and when each token is due. It has no clock and does no I/O.
//!
//! Each step is planned from the due time of the one before, so running late never slows the model down.

mod cache;
mod stats;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::cache::PrefixCache;
pub use self::cache::block_hashes;
pub use self::stats::{BOUNDS, Histogram, Stats};
use crate::{Config, Costs, ServiceTime, disaggregated};

#[derive(Default)]
pub struct Job {
    /// Rises with each job, which makes it the order of service.
    pub id: u64,
    /// The caller's own note of where the tokens go.
    pub owner: usize,
    pub model: usize,
    pub arrival: Duration,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// Whether the output ends at a limit rather than by itself.
    pub capped: bool,
    pub blocks: Vec<u64>,
}

/// A request's way through the engine so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Timeline {
    pub arrival: Duration,
    pub scheduled: Duration,
    /// When its model was ready; no earlier than `scheduled`.
    pub loaded: Duration,
    pub prefilled: Duration,
    pub first_token: Duration,
    pub last_token: Duration,
    pub cached_tokens: u32,
}

/// Tokens that have come due, at `timeline.last_token`.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub id: u64,
    pub owner: usize,
    /// Their places in the output. Empty only for a job with no output.
    pub tokens: std::ops::Range<u32>,
    pub done: bool,
    pub timeline: Timeline,
}

struct Sequence {
    job: Job,
    timeline: Option<Timeline>,
    generated: u32,
    due: Duration,
}

impl Sequence {
    fn held(&self) -> u64 {
        u64::from(self.job.prompt_tokens) + u64::from(self.generated)
    }

    fn next_chunk(&self, chunk_tokens: u32) -> u32 {
        (self.job.output_tokens - self.generated).min(if self.generated == 0 { 1 } else { chunk_tokens })
    }
}

pub struct Engine {
    config: Config,
    random: ChaCha8Rng,
    cache: PrefixCache,
    waiting: BTreeMap<u64, Sequence>,
    running: BTreeMap<u64, Sequence>,
    /// May hold entries for sequences that have since been preempted or cancelled.
    agenda: BinaryHeap<Reverse<(Duration, u64)>>,
    kv_used: u64,
    /// When the last slot or KV room was given back.
    freed_at: Duration,
    /// When the prompts admitted so far will have been worked through.
    prefill_free_at: Duration,
    ready_at: Vec<Option<Duration>>,
    pub stats: Stats,
}

impl Engine {
    pub fn new(config: &Config) -> Self {
        let blocks = config.cache_tokens.map(|tokens| (tokens / config.block_tokens as u64) as usize);
        Self {
            config: config.clone(),
            random: ChaCha8Rng::seed_from_u64(config.seed),
            cache: PrefixCache::new(blocks),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            agenda: BinaryHeap::new(),
            kv_used: 0,
            freed_at: Duration::ZERO,
            prefill_free_at: Duration::ZERO,
            ready_at: vec![None; config.models.len()],
            stats: Stats::default(),
        }
    }

    /// Takes a job, unless it would overfill the queue. Its prompt and output must fit in the KV cache.
    #[must_use]
    pub fn submit(&mut self, job: Job) -> bool {
        let id = job.id;
        self.waiting.insert(id, Sequence { job, timeline: None, generated: 0, due: Duration::ZERO });
        self.admit();
        let full = self.config.max_queue.is_some_and(|most| self.waiting.len() > most);
        !(full && self.waiting.remove(&id).is_some())
    }

    /// Drops a job, if it is still there.
    pub fn cancel(&mut self, id: u64, now: Duration) {
        if self.release(id, now).or_else(|| self.waiting.remove(&id)).is_some() {
            self.stats.aborted += 1;
            self.freed_at = self.freed_at.max(now);
            self.admit();
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.agenda.peek().map(|Reverse((due, _))| *due)
    }

    /// The earliest step that is due by `now`.
    pub fn step(&mut self, now: Duration) -> Option<Step> {
        while self.next_due()? <= now {
            let Reverse((due, id)) = self.agenda.pop()?;
            if let Some(step) = self.generate(id, due) {
                return Some(step);
            }
        }
        None
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The share of the KV cache that running requests hold.
    pub fn kv_use(&self) -> f64 {
        self.config.kv_tokens.map_or(0.0, |tokens| self.kv_used as f64 / tokens as f64)
    }

    pub fn is_loaded(&self, model: usize) -> bool {
        self.ready_at[model].is_some()
    }

    fn generate(&mut self, id: u64, due: Duration) -> Option<Step> {
        let others = self.running.len().saturating_sub(1) as u32;
        let sequence = self.running.get_mut(&id).filter(|sequence| sequence.due == due)?;
        let count = sequence.next_chunk(self.config.chunk_tokens);
        let timeline = sequence.timeline.as_mut()?;
        if sequence.generated == 0 {
            timeline.first_token = due;
            self.stats.prompt_tokens += u64::from(sequence.job.prompt_tokens);
            self.stats.ttft.observe(due - timeline.arrival);
        } else {
            self.stats.itl.observe(due.saturating_sub(timeline.last_token));
        }
        timeline.last_token = due;
        let tokens = sequence.generated..sequence.generated + count;
        sequence.generated = tokens.end;
        self.kv_used += u64::from(count);
        self.stats.output_tokens += u64::from(count);

        let done = tokens.end == sequence.job.output_tokens;
        let step = Step { id, owner: sequence.job.owner, tokens, done, timeline: *timeline };
        if done {
            let job = self.release(id, due)?.job;
            self.count_finished(&job, &step.timeline);
            self.admit();
        } else {
            let Costs { decode, batch, jitter, .. } = self.config.costs;
            let cost =
                (decode + batch * others).saturating_mul(sequence.next_chunk(self.config.chunk_tokens));
            sequence.due = due + vary(cost, jitter, &mut self.random);
            self.agenda.push(Reverse((sequence.due, id)));
            self.preempt(due);
        }
        Some(step)
    }

    fn count_finished(&mut self, job: &Job, timeline: &Timeline) {
        let stats = &mut self.stats;
        *(if job.capped { &mut stats.capped } else { &mut stats.stopped }) += 1;
        let decode = timeline.last_token - timeline.first_token;
        stats.e2e.observe(timeline.last_token - timeline.arrival);
        stats.queue.observe(timeline.scheduled - timeline.arrival);
        stats.prefill.observe(timeline.first_token - timeline.scheduled);
        stats.decode.observe(decode);
        if job.output_tokens > 1 {
            stats.tpot.observe(decode / (job.output_tokens - 1));
        }
    }

    fn release(&mut self, id: u64, now: Duration) -> Option<Sequence> {
        let sequence = self.running.remove(&id)?;
        self.kv_used -= sequence.held();
        self.freed_at = self.freed_at.max(now);
        Some(sequence)
    }

    fn fits(&self, tokens: u64) -> bool {
        self.config.kv_tokens.is_none_or(|room| self.kv_used + tokens <= room)
    }

    /// Sends the newest requests back to the head of the queue until the rest fit.
    fn preempt(&mut self, now: Duration) {
        while !self.fits(0)
            && let Some(&id) = self.running.keys().next_back()
            && let Some(sequence) = self.release(id, now)
        {
            self.stats.preemptions += 1;
            self.waiting.insert(id, sequence);
        }
    }

    fn admit(&mut self) {
        while self.running.len() < self.config.slots
            && self.waiting.values().next().is_some_and(|head| self.fits(head.held()))
            && let Some((id, mut sequence)) = self.waiting.pop_first()
        {
            self.plan_prefill(&mut sequence);
            self.kv_used += sequence.held();
            self.agenda.push(Reverse((sequence.due, id)));
            self.running.insert(id, sequence);
        }
    }

    /// Sets when a newly admitted sequence yields its next token. A preempted one computes all its tokens again.
    fn plan_prefill(&mut self, sequence: &mut Sequence) {
        let costs = self.config.costs;
        let cached_tokens = if sequence.timeline.is_none() { self.look_up(&mut sequence.job) } else { 0 };
        let job = &sequence.job;
        let (intake, handover) = if self.config.disaggregated {
            (disaggregated::INTAKE, disaggregated::HANDOVER + costs.kv_transfer * job.prompt_tokens)
        } else {
            Default::default()
        };
        let scheduled = self.freed_at.max(job.arrival + intake);
        let loaded = scheduled.max(*self.ready_at[job.model].get_or_insert(scheduled + costs.load));

        let work = costs.prefill * (job.prompt_tokens - cached_tokens + sequence.generated);
        let mut prefilled = loaded;
        if !work.is_zero() {
            prefilled = loaded.max(self.prefill_free_at) + vary(work, costs.jitter, &mut self.random);
            self.prefill_free_at = prefilled;
        }
        prefilled += vary(costs.first_token, costs.jitter, &mut self.random);
        prefilled += match costs.service {
            Some(ServiceTime::Constant(time)) => time,
            Some(ServiceTime::Exponential(mean)) => mean.mul_f64(-(-self.random.random::<f64>()).ln_1p()),
            None => Duration::ZERO,
        };

        sequence.due = prefilled + handover;
        let fresh =
            Timeline { arrival: job.arrival, scheduled, loaded, cached_tokens, ..Timeline::default() };
        let timeline = sequence.timeline.get_or_insert(fresh);
        if sequence.generated == 0 {
            timeline.prefilled = prefilled;
        }
    }

    /// How many of the job's prompt tokens are cached. The last is always computed, as it yields the first output.
    fn look_up(&mut self, job: &mut Job) -> u32 {
        let block = self.config.block_tokens;
        let usable = job.prompt_tokens.saturating_sub(1) as usize / block;
        let cached = (self.cache.visit(&std::mem::take(&mut job.blocks)).min(usable) * block) as u32;
        self.stats.cache_queries += u64::from(job.prompt_tokens);
        self.stats.cache_hits += u64::from(cached);
        cached
    }
}

/// A cost with its jitter. The cap keeps sums of absurd settings from overflowing.
fn vary(cost: Duration, jitter: f64, random: &mut ChaCha8Rng) -> Duration {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let cost = cost.min(YEAR);
    if jitter == 0.0 { cost } else { cost.mul_f64(1.0 + jitter * (2.0 * random.random::<f64>() - 1.0)) }
}
