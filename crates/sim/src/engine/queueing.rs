//! An engine in which each request has its own times, so that they can be set one by one.
//!
//! Each token is planned from the due time of the one before, so the simulator's own lateness does not accumulate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::cache::PrefixCache;
use super::disaggregation;
use super::interface::Engine;
use super::request::{EngineOutput, EngineRequest, Timeline};
use super::stats::Stats;
use crate::{Config, Costs, ServiceTime};

/// A request that is waiting or running.
struct Sequence {
    request: EngineRequest,
    /// `None` until the request is first admitted.
    timeline: Option<Timeline>,
    /// The output tokens so far.
    generated: u32,
    /// When its next tokens are due.
    due: Duration,
}

impl Sequence {
    /// The tokens that it holds in the KV cache while it runs.
    fn kv_tokens(&self) -> u64 {
        u64::from(self.request.prompt_tokens) + u64::from(self.generated)
    }

    /// How many tokens its next chunk holds. The first chunk always holds one.
    fn next_chunk_len(&self, chunk_tokens: u32) -> u32 {
        (self.request.output_tokens - self.generated).min(if self.generated == 0 { 1 } else { chunk_tokens })
    }
}

/// A continuous-batching engine with a first-come queue, a KV cache and a prefix cache.
pub struct QueueingEngine {
    config: Config,
    random: ChaCha8Rng,
    cache: PrefixCache,
    waiting: BTreeMap<u64, Sequence>,
    running: BTreeMap<u64, Sequence>,
    /// The running sequences' due times and ids, earliest first. Entries of sequences that were since preempted or
    /// cancelled are skipped when they come up.
    due_times: BinaryHeap<Reverse<(Duration, u64)>>,
    kv_used: u64,
    /// When a slot or KV cache space was last freed.
    last_release_at: Duration,
    /// When the prefill of all the prompts admitted so far will have ended.
    prefill_free_at: Duration,
    /// When each model finishes loading; `None` before its first request.
    model_ready_at: Vec<Option<Duration>>,
    stats: Stats,
}

impl QueueingEngine {
    pub fn new(config: &Config) -> Self {
        let blocks = config.cache_tokens.map(|tokens| (tokens / config.block_tokens as u64) as usize);
        Self {
            config: config.clone(),
            random: ChaCha8Rng::seed_from_u64(config.seed),
            cache: PrefixCache::new(blocks),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            due_times: BinaryHeap::new(),
            kv_used: 0,
            last_release_at: Duration::ZERO,
            prefill_free_at: Duration::ZERO,
            model_ready_at: vec![None; config.models.len()],
            stats: Stats::default(),
        }
    }

    /// Produces a sequence's next tokens, and plans the ones after. `None` if the entry in `due_times` was stale.
    fn generate(&mut self, id: u64, due: Duration) -> Option<EngineOutput> {
        let others = self.running.len().saturating_sub(1) as u32;
        let sequence = self.running.get_mut(&id).filter(|sequence| sequence.due == due)?;
        let count = sequence.next_chunk_len(self.config.chunk_tokens);
        let tokens = sequence.generated..sequence.generated + count;
        sequence.generated = tokens.end;
        self.kv_used += u64::from(count);
        let output = self.stats.count_tokens(&sequence.request, sequence.timeline.as_mut()?, tokens, due);
        if output.done {
            self.release(id, due);
            self.admit();
        } else {
            let Costs { decode, batch, jitter, .. } = self.config.costs;
            let cost =
                (decode + batch * others).saturating_mul(sequence.next_chunk_len(self.config.chunk_tokens));
            sequence.due = due + with_jitter(cost, jitter, &mut self.random);
            self.due_times.push(Reverse((sequence.due, id)));
            self.preempt(due);
        }
        Some(output)
    }

    /// Frees a running sequence's slot and KV cache space.
    fn release(&mut self, id: u64, now: Duration) -> Option<Sequence> {
        let sequence = self.running.remove(&id)?;
        self.kv_used -= sequence.kv_tokens();
        self.last_release_at = self.last_release_at.max(now);
        Some(sequence)
    }

    /// Whether the KV cache has space for `tokens` more.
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

    /// Starts waiting requests in order, while there is a slot and KV cache space for the next one.
    fn admit(&mut self) {
        while self.running.len() < self.config.slots
            && self.waiting.values().next().is_some_and(|head| self.fits(head.kv_tokens()))
            && let Some((id, mut sequence)) = self.waiting.pop_first()
        {
            self.plan_prefill(&mut sequence);
            self.kv_used += sequence.kv_tokens();
            self.due_times.push(Reverse((sequence.due, id)));
            self.running.insert(id, sequence);
        }
    }

    /// Sets when a newly admitted sequence yields its next token. A preempted one computes all its tokens again.
    fn plan_prefill(&mut self, sequence: &mut Sequence) {
        let costs = self.config.costs;
        let cached_tokens =
            if sequence.timeline.is_none() { self.look_up_prefix(&mut sequence.request) } else { 0 };
        let request = &sequence.request;
        let (intake, handover) = if self.config.disaggregated {
            (disaggregation::INTAKE, disaggregation::HANDOVER + costs.kv_transfer * request.prompt_tokens)
        } else {
            Default::default()
        };
        let scheduled = self.last_release_at.max(request.arrival + intake);
        let loaded = scheduled.max(*self.model_ready_at[request.model].get_or_insert(scheduled + costs.load));

        let work = costs.prefill * (request.prompt_tokens - cached_tokens + sequence.generated);
        let mut prefilled = loaded;
        if !work.is_zero() {
            prefilled = loaded.max(self.prefill_free_at) + with_jitter(work, costs.jitter, &mut self.random);
            self.prefill_free_at = prefilled;
        }
        prefilled += with_jitter(costs.first_token, costs.jitter, &mut self.random);
        prefilled += match costs.service {
            Some(ServiceTime::Constant(time)) => time,
            Some(ServiceTime::Exponential(mean)) => mean.mul_f64(-(-self.random.random::<f64>()).ln_1p()),
            None => Duration::ZERO,
        };

        sequence.due = prefilled + handover;
        let new_timeline =
            Timeline { arrival: request.arrival, scheduled, loaded, cached_tokens, ..Timeline::default() };
        let timeline = sequence.timeline.get_or_insert(new_timeline);
        if sequence.generated == 0 {
            timeline.prefilled = prefilled;
        }
    }

    /// How many of the prompt's tokens are cached. The last is always computed, as it yields the first output token.
    fn look_up_prefix(&mut self, request: &mut EngineRequest) -> u32 {
        let block = self.config.block_tokens;
        let usable = request.prompt_tokens.saturating_sub(1) as usize / block;
        let cached =
            (self.cache.look_up_and_store(&std::mem::take(&mut request.blocks)).min(usable) * block) as u32;
        self.stats.cache_queries += u64::from(request.prompt_tokens);
        self.stats.cache_hits += u64::from(cached);
        cached
    }
}

impl Engine for QueueingEngine {
    fn submit(&mut self, request: EngineRequest) -> bool {
        let id = request.id;
        self.waiting.insert(id, Sequence { request, timeline: None, generated: 0, due: Duration::ZERO });
        self.admit();
        let full = self.config.max_queue.is_some_and(|max_queue| self.waiting.len() > max_queue);
        !(full && self.waiting.remove(&id).is_some())
    }

    fn cancel(&mut self, id: u64, now: Duration) {
        if self.release(id, now).or_else(|| self.waiting.remove(&id)).is_some() {
            self.stats.aborted += 1;
            self.last_release_at = self.last_release_at.max(now);
            self.admit();
        }
    }

    fn cache_finished(&mut self, blocks: &[u64]) {
        self.cache.look_up_and_store(blocks);
    }

    fn next_due(&self) -> Option<Duration> {
        self.due_times.peek().map(|Reverse((due, _))| *due)
    }

    fn next_output(&mut self, now: Duration) -> Option<EngineOutput> {
        while self.next_due()? <= now {
            let Reverse((due, id)) = self.due_times.pop()?;
            if let Some(output) = self.generate(id, due) {
                return Some(output);
            }
        }
        None
    }

    fn running(&self) -> usize {
        self.running.len()
    }

    fn waiting(&self) -> usize {
        self.waiting.len()
    }

    fn kv_use(&self) -> f64 {
        self.config.kv_tokens.map_or(0.0, |tokens| self.kv_used as f64 / tokens as f64)
    }

    fn is_loaded(&self, model: usize) -> bool {
        self.model_ready_at[model].is_some()
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}

/// A cost with its jitter. The cap keeps sums of absurd settings from overflowing.
fn with_jitter(cost: Duration, jitter: f64, random: &mut ChaCha8Rng) -> Duration {
    const MAX_COST: Duration = Duration::from_secs(365 * 24 * 3600);
    let cost = cost.min(MAX_COST);
    if jitter == 0.0 { cost } else { cost.mul_f64(1.0 + jitter * (2.0 * random.random::<f64>() - 1.0)) }
}
