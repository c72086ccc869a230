//! An engine whose times are those of a twin.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use twin::{Block, Limits, Listener, Model, Request};

use super::interface::Engine;
use super::request::{EngineOutput, EngineRequest, Timeline};
use super::stats::Stats;
use crate::Config;

/// A cache whose limit was never reached still needs one, or the simulator's memory would grow for as long as it runs.
const UNSEEN_KV_TOKENS: u64 = 20_000_000;

pub struct TwinEngine {
    twin: twin::Engine,
    config: Config,
    progress: Progress,
}

/// What has become of the requests.
#[derive(Default)]
struct Progress {
    /// Each with its timeline and the number of its tokens so far.
    open: HashMap<u64, (EngineRequest, Timeline, u32)>,
    outputs: VecDeque<EngineOutput>,
    stats: Stats,
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn duration(ms: f64) -> Duration {
    Duration::try_from_secs_f64(ms / 1e3).unwrap_or(Duration::MAX)
}

impl Listener for Progress {
    fn admitted(&mut self, id: u64, at_ms: f64, cached_tokens: u32) {
        let Some((request, timeline, _)) = self.open.get_mut(&id) else { return };
        let scheduled = duration(at_ms).max(request.arrival);
        *timeline =
            Timeline { arrival: request.arrival, scheduled, loaded: scheduled, cached_tokens, ..*timeline };
        self.stats.cache_queries += u64::from(request.prompt_tokens);
        self.stats.cache_hits += u64::from(cached_tokens);
    }

    fn tokens(&mut self, id: u64, times_ms: &[f64]) {
        let Some((request, timeline, generated)) = self.open.get_mut(&id) else { return };
        for at in times_ms.iter().map(|&ms| duration(ms)) {
            let (at, tokens) =
                (at.max(timeline.scheduled), *generated..request.output_tokens.min(*generated + 1));
            if tokens.start == 0 {
                timeline.prefilled = at;
            }
            *generated = tokens.end;
            self.outputs.push_back(self.stats.count_tokens(request, timeline, tokens, at));
        }
    }

    fn finished(&mut self, id: u64) {
        self.open.remove(&id);
    }
}

impl TwinEngine {
    pub fn new(model: Model, config: &Config) -> Self {
        let limits = Limits { kv_tokens: config.kv_tokens.unwrap_or(UNSEEN_KV_TOKENS), ..model.limits };
        Self {
            twin: twin::Engine::new(Model { limits, ..model }).step_by_step(),
            config: config.clone(),
            progress: Progress::default(),
        }
    }

    fn blocks(&self, hashes: &[u64]) -> Vec<Block> {
        hashes.iter().map(|&key| Block { key, tokens: self.config.block_tokens as u32 }).collect()
    }
}

impl Engine for TwinEngine {
    fn submit(&mut self, request: EngineRequest) -> bool {
        let has_room = self.config.max_queue.is_none_or(|max_queue| self.waiting() < max_queue.max(1));
        if has_room {
            let EngineRequest { id, prompt_tokens, output_tokens, arrival, .. } = request;
            let blocks = self.blocks(&request.blocks);
            self.twin.submit(
                Request { id, prompt_tokens, output_tokens, blocks, ..Request::default() },
                ms(arrival),
            );
            self.progress.open.insert(id, (request, Timeline::default(), 0));
        }
        has_room
    }

    fn cancel(&mut self, id: u64, now: Duration) {
        self.progress.open.remove(&id);
        self.progress.outputs.retain(|output| output.id != id);
        self.progress.stats.aborted += u64::from(self.twin.cancel(id, ms(now), &mut self.progress));
    }

    fn cache_finished(&mut self, blocks: &[u64]) {
        self.twin.store(&self.blocks(blocks));
    }

    fn next_due(&self) -> Option<Duration> {
        let ready = self.progress.outputs.front().map(|output| output.timeline.last_token);
        ready.or_else(|| self.twin.next_event_ms().map(duration))
    }

    fn next_output(&mut self, now: Duration) -> Option<EngineOutput> {
        while self.progress.outputs.is_empty() && self.next_due()? <= now {
            self.twin.advance(&mut self.progress);
            self.progress.stats.preemptions = self.twin.preemptions;
        }
        self.progress.outputs.pop_front()
    }

    fn running(&self) -> usize {
        self.twin.running()
    }

    fn waiting(&self) -> usize {
        self.twin.waiting()
    }

    fn kv_use(&self) -> f64 {
        self.config.kv_tokens.map_or(0.0, |tokens| (self.twin.kv_tokens() as f64 / tokens as f64).min(1.0))
    }

    fn is_loaded(&self, _model: usize) -> bool {
        true
    }

    fn stats(&self) -> &Stats {
        &self.progress.stats
    }
}
