//! Continuous batching, step by step. Its caller decides how far time has come.

use std::collections::VecDeque;

use crate::cache::{Block, KvCache, PAGE_TOKENS};
use crate::model::{Batch, Model, Prefill};
use crate::peaks::Peaks;

/// Steps in which the batch stays the same are worked out together, up to this many.
const MAX_STEPS_AT_ONCE: u64 = 64;
/// A request wastes half a page on average.
const WASTED_TOKENS: u64 = PAGE_TOKENS as u64 / 2;

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub id: u64,
    /// Both count as at least 1.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// The start of its prompt, as far as another request may share it.
    pub blocks: Vec<Block>,
    /// The key under which its reply stays in the cache, for a request that continues it.
    pub reply_key: Option<u64>,
    /// How many leading tokens it shares with an earlier request. Blocks are coarse, so a hit near this is taken for it.
    pub shared_tokens: Option<u32>,
    /// How many tokens were cached, where that is known and need not be looked up.
    pub cached_tokens: Option<u32>,
}

/// Hears what becomes of each request.
pub trait Listener {
    fn admitted(&mut self, _id: u64, _at_ms: f64, _cached_tokens: u32) {}
    /// It has one more token for each of `times_ms`, which is not empty.
    fn tokens(&mut self, id: u64, times_ms: &[f64]);
    fn finished(&mut self, id: u64);
}

struct Sequence {
    request: Request,
    /// When it reaches the engine.
    ready_ms: f64,
    /// Its tokens that are in the cache, and those of its reply so far.
    computed: u32,
    generated: u32,
    /// What was cached when it was first admitted.
    cached: Option<u32>,
    /// The room that it holds beside its blocks.
    own_tokens: u64,
    /// Its tokens in the step that is under way.
    scheduled: u32,
    /// When another machine will have computed its prompt.
    prefilled_ms: Option<f64>,
}

impl Sequence {
    fn context(&self) -> u32 {
        self.request.prompt_tokens.saturating_add(self.generated)
    }

    fn is_decoding(&self) -> bool {
        self.generated > 0 && self.computed + 1 == self.context()
    }

    fn schedule_prefill(&mut self, batch: &mut Batch, budget: u64) {
        self.scheduled =
            budget.saturating_sub(batch.tokens).min((self.context() - self.computed).into()) as u32;
        batch.add_prefill(self.computed, self.scheduled);
    }
}

pub struct Engine {
    model: Model,
    now_ms: f64,
    waiting: VecDeque<Sequence>,
    /// The oldest first.
    running: Vec<Sequence>,
    cache: KvCache,
    /// When each of the steps that are under way ends. Empty while the engine is idle.
    step_ends_ms: Vec<f64>,
    max_steps_at_once: u64,
    last_ready_ms: f64,
    /// When a request last gave up its slot, and when the other machine of a disaggregated server is next free.
    released_ms: f64,
    prefill_free_ms: f64,
    peaks: Peaks,
    pub preemptions: u64,
}

impl Engine {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            now_ms: 0.0,
            waiting: VecDeque::new(),
            running: Vec::new(),
            cache: KvCache::new(model.limits.kv_tokens),
            step_ends_ms: Vec::new(),
            max_steps_at_once: MAX_STEPS_AT_ONCE,
            last_ready_ms: f64::MIN,
            released_ms: 0.0,
            prefill_free_ms: 0.0,
            peaks: Peaks::default(),
            preemptions: 0,
        }
    }

    /// Makes each step an event, for a caller that must pass tokens on as they come.
    pub fn step_by_step(self) -> Self {
        Self { max_steps_at_once: 1, ..self }
    }

    /// Takes a request that was sent at `sent_ms`, which must not be before an event that has been handled.
    pub fn submit(&mut self, mut request: Request, sent_ms: f64) {
        (request.prompt_tokens, request.output_tokens) =
            (request.prompt_tokens.max(1), request.output_tokens.max(1));
        let tokens = u64::from(request.prompt_tokens) + u64::from(request.output_tokens);
        self.peaks.request_tokens = self.peaks.request_tokens.max(tokens);
        self.peaks.shared_tokens = self.peaks.shared_tokens.max(request.shared_tokens.unwrap_or(0).into());
        if !self.model.prefix_cache {
            (request.blocks, request.reply_key, request.shared_tokens) = Default::default();
        }
        let ready_ms =
            (sent_ms + self.model.step.overhead_ms).max(self.last_ready_ms + self.model.step.intake_ms);
        self.last_ready_ms = ready_ms;
        if self.waiting.is_empty() {
            self.end_steps_by(ready_ms);
        }
        let (computed, generated, cached, own_tokens, scheduled, prefilled_ms) = Default::default();
        self.waiting.push_back(Sequence {
            request,
            ready_ms,
            computed,
            generated,
            cached,
            own_tokens,
            scheduled,
            prefilled_ms,
        });
    }

    /// Drops a request, and returns whether it was still there. `listener` hears of the tokens that it had by then.
    pub fn cancel(&mut self, id: u64, at_ms: f64, listener: &mut impl Listener) -> bool {
        self.end_steps_by(at_ms);
        let Some(position) = self.running.iter().position(|sequence| sequence.request.id == id) else {
            let position = self.waiting.iter().position(|sequence| sequence.request.id == id);
            return position.and_then(|position| self.waiting.remove(position)).is_some();
        };
        let sequence = self.running.remove(position);
        let past = &self.step_ends_ms[..self.step_ends_ms.partition_point(|&end| end <= at_ms)];
        if sequence.scheduled > 0 && sequence.is_decoding() && !past.is_empty() {
            listener.tokens(id, past);
        }
        self.cache.release(&sequence.request.blocks, sequence.own_tokens);
        self.released_ms = at_ms;
        true
    }

    /// Puts a prefix into the cache, as a request that has ended would have.
    pub fn store(&mut self, blocks: &[Block]) {
        if self.model.prefix_cache {
            self.cache.acquire(blocks);
            self.cache.release(blocks, 0);
            self.cache.grow(0);
        }
    }

    /// When to call [`advance`](Self::advance) next; `None` if it has nothing to do.
    pub fn next_event_ms(&self) -> Option<f64> {
        self.step_ends_ms.last().copied().or_else(|| {
            let stuck = self
                .waiting
                .front()
                .filter(|_| self.running.is_empty())
                .map(|_| self.now_ms.max(self.released_ms));
            self.next_change_ms().or(stuck)
        })
    }

    /// Handles the next event.
    pub fn advance(&mut self, listener: &mut impl Listener) {
        let Some(now_ms) = self.next_event_ms() else { return };
        self.now_ms = now_ms;
        self.end_steps(listener);
        self.begin_steps(listener);
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The tokens of the KV cache that running requests hold.
    pub fn kv_tokens(&self) -> u64 {
        self.cache.used
    }

    /// The peaks since the last call.
    pub fn take_peaks(&mut self) -> Peaks {
        let kv_tokens = self.peaks.kv_tokens.max(std::mem::take(&mut self.cache.peak_reuse_tokens));
        Peaks { kv_tokens, ..std::mem::take(&mut self.peaks) }
    }

    /// Cuts the steps that are under way after the one in which `time_ms` lies.
    fn end_steps_by(&mut self, time_ms: f64) {
        self.step_ends_ms.truncate(self.step_ends_ms.partition_point(|&end| end < time_ms) + 1);
    }

    /// When a request next arrives at the head of the queue, or comes back from its prefill.
    fn next_change_ms(&self) -> Option<f64> {
        let arrival = self.waiting.front().map(|head| head.ready_ms).filter(|&ready| ready > self.now_ms);
        let away = self.running.iter().filter(|_| self.model.prefill == Prefill::Disaggregated);
        away.filter_map(|sequence| sequence.prefilled_ms).chain(arrival).reduce(f64::min)
    }

    fn end_steps(&mut self, listener: &mut impl Listener) {
        let (steps, mut grown) = (self.step_ends_ms.len() as u32, 0);
        for sequence in &mut self.running {
            let scheduled = std::mem::take(&mut sequence.scheduled);
            if let Some(at_ms) = sequence.prefilled_ms.take_if(|at_ms| *at_ms <= self.now_ms) {
                (sequence.computed, sequence.generated) = (sequence.context(), sequence.generated + 1);
                listener.tokens(sequence.request.id, &[at_ms]);
            } else if scheduled > 0 {
                // Only steps that do nothing but decode come several at once.
                sequence.computed += scheduled * steps;
                sequence.own_tokens += u64::from(steps - 1);
                grown += u64::from(steps - 1);
                if sequence.computed >= sequence.context() {
                    sequence.generated += steps;
                    listener.tokens(sequence.request.id, &self.step_ends_ms);
                }
            }
        }
        self.step_ends_ms.clear();
        self.cache.grow(grown);
        self.peaks.kv_tokens = self.peaks.kv_tokens.max(self.cache.used);

        let is_done = |sequence: &mut Sequence| sequence.generated >= sequence.request.output_tokens;
        for Sequence { mut request, own_tokens, generated, .. } in self.running.extract_if(.., is_done) {
            let reply = request.reply_key.map(|key| Block { key, tokens: generated });
            self.cache.acquire(reply.as_slice());
            request.blocks.extend(reply);
            self.cache.release(&request.blocks, own_tokens);
            self.released_ms = self.now_ms;
            listener.finished(request.id);
        }
    }

    fn begin_steps(&mut self, listener: &mut impl Listener) {
        let (Model { prefill, limits, .. }, mut batch) = (self.model, Batch::default());
        let halts_decoding = prefill == Prefill::First
            && (self.can_admit() || !self.running.iter().all(Sequence::is_decoding));
        let (has_preempted, min_tokens_left) =
            if halts_decoding { (false, 1) } else { self.schedule_decoding(&mut batch) };
        if prefill == Prefill::Disaggregated {
            while !has_preempted && self.admit(listener) {
                self.prefill_newest_elsewhere();
            }
        } else if prefill == Prefill::Chunked || halts_decoding {
            let prefilling = self.running.iter_mut().filter(|sequence| !sequence.is_decoding());
            prefilling.for_each(|sequence| sequence.schedule_prefill(&mut batch, limits.step_tokens));
            while !has_preempted && batch.tokens < limits.step_tokens && self.admit(listener) {
                self.running
                    .last_mut()
                    .into_iter()
                    .for_each(|new| new.schedule_prefill(&mut batch, limits.step_tokens));
            }
        }
        self.peaks.batch = self.peaks.batch.max(self.running.len() as u64);
        self.peaks.step_tokens = self.peaks.step_tokens.max(batch.tokens);
        if batch.tokens == 0 {
            return;
        }

        let steps = match batch.tokens == batch.decoders && !has_preempted {
            true => min_tokens_left.min(self.max_steps_at_once).min(1 + self.cache.room() / batch.decoders),
            false => 1,
        };
        let (until_ms, mut end_ms) = (self.next_change_ms().unwrap_or(f64::INFINITY), self.now_ms);
        let (mut step_ms, growth_ms) =
            (self.model.step.of(&batch), self.model.step.context_token_ms * batch.decoders as f64);
        for _ in 0..steps {
            (end_ms, step_ms) = (end_ms + step_ms, step_ms + growth_ms);
            self.step_ends_ms.push(end_ms);
            if end_ms >= until_ms {
                break;
            }
        }
    }

    /// Gives each request that decodes its next token, and preempts the newest requests if the cache has no room for
    /// those. Returns whether it did, and how many tokens are left of the reply that ends first.
    fn schedule_decoding(&mut self, batch: &mut Batch) -> (bool, u64) {
        let before = self.running.len();
        while self.running.len() > 1
            && self.cache.room() < self.running.len() as u64
            && self.cache.room()
                < self.running.iter().filter(|sequence| sequence.is_decoding()).count() as u64
            && let Some(newest) = self.running.pop()
        {
            self.cache.release(&newest.request.blocks, newest.own_tokens);
            self.waiting.push_front(Sequence { prefilled_ms: None, ..newest });
            self.preemptions += 1;
        }
        let mut min_tokens_left = u32::MAX;
        for sequence in self.running.iter_mut().filter(|sequence| sequence.is_decoding()) {
            (sequence.scheduled, sequence.own_tokens) = (1, sequence.own_tokens + 1);
            batch.decoders += 1;
            batch.context_tokens += u64::from(sequence.computed);
            min_tokens_left = min_tokens_left.min(sequence.request.output_tokens - sequence.generated);
        }
        batch.tokens = batch.decoders;
        self.cache.grow(batch.decoders);
        (self.running.len() < before, min_tokens_left.into())
    }

    /// A request alone is always admitted, so that one which is larger than the cache cannot block the queue.
    fn can_admit(&self) -> bool {
        let Some(head) = self.waiting.front().filter(|head| head.ready_ms <= self.now_ms) else {
            return false;
        };
        let needed = || {
            (u64::from(head.context()) + WASTED_TOKENS).saturating_sub(self.cache.held(&head.request.blocks))
        };
        self.running.is_empty()
            || (self.running.len() as u64) < self.model.limits.slots && needed() <= self.cache.room()
    }

    /// Starts the request at the head of the queue, if it can.
    fn admit(&mut self, listener: &mut impl Listener) -> bool {
        let Some(mut sequence) = self.can_admit().then(|| self.waiting.pop_front()).flatten() else {
            return false;
        };
        let request = &sequence.request;
        let in_blocks: u64 = request.blocks.iter().map(|block| u64::from(block.tokens)).sum();
        let found = self.cache.acquire(&request.blocks);
        sequence.own_tokens = u64::from(sequence.context()).saturating_sub(in_blocks) + WASTED_TOKENS;
        self.cache.grow(sequence.own_tokens);

        let near_found =
            request.shared_tokens.filter(|&shared| found > 0 && found.abs_diff(shared) <= shared / 8 + 32);
        // The last token is always computed, as it yields the next. A preempted request has lost what it computed itself.
        let cached = request.cached_tokens.or(near_found).unwrap_or(found).min(request.prompt_tokens - 1);
        sequence.computed = cached.min(sequence.cached.unwrap_or(u32::MAX));
        if sequence.cached.is_none() {
            sequence.cached = Some(cached);
            listener.admitted(request.id, self.now_ms, cached);
        }
        self.running.push(sequence);
        true
    }

    /// The other machine does not wait for this one's step to end.
    fn prefill_newest_elsewhere(&mut self) {
        let Some(newest) = self.running.last_mut() else { return };
        let start_ms = self.prefill_free_ms.max(newest.ready_ms).max(self.released_ms);
        self.prefill_free_ms = start_ms + self.model.prefill_alone_ms(newest.computed, newest.context());
        newest.prefilled_ms = Some(self.prefill_free_ms.max(self.now_ms));
        let tokens = self.model.limits.step_tokens.min((newest.context() - newest.computed).into());
        self.peaks.step_tokens = self.peaks.step_tokens.max(tokens);
    }
}
