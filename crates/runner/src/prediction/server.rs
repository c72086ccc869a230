//! A fleet of twins as the driver sees it: requests in, and replies with their token times out.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use driver::VirtualServer;
use protocol::{Reply, Usage};
use record::{Chunk, ChunkKind, ErrorKind, Failure, Nanos, Planned};
use session::Session;
use twin::{Block, Fleet, Listener, Peaks, Request, Routing, Twin, shared_template};

use super::prompts::Prompts;

pub(super) struct TwinServer {
    fleet: Fleet,
    prompts: Prompts,
    template_tokens: u32,
    /// The most tokens that a prompt and its reply can have together.
    max_tokens: u64,
    replies: Replies,
    last_event: Nanos,
}

#[derive(Default)]
struct Replies {
    /// Each with its replica.
    open: HashMap<u64, (u32, Reply)>,
    whole: VecDeque<u64>,
}

fn nanos(ms: f64) -> Nanos {
    Nanos::from_secs_f64(ms / 1e3)
}

impl Listener for Replies {
    fn admitted(&mut self, id: u64, _: f64, cached_tokens: u32) {
        self.open.entry(id).and_modify(|(_, reply)| reply.usage.cached = Some(cached_tokens));
    }

    fn tokens(&mut self, id: u64, times_ms: &[f64]) {
        let chunk = |&ms| Chunk {
            at: nanos(ms),
            read_lag_us: None,
            tokens: None,
            kind: ChunkKind::Answer,
            shared_read: false,
        };
        self.open.entry(id).and_modify(|(_, reply)| reply.chunks.extend(times_ms.iter().map(chunk)));
    }

    fn finished(&mut self, id: u64) {
        self.open.entry(id).and_modify(|(_, reply)| reply.finish_reason = Some("length".into()));
        self.whole.push_back(id);
    }
}

impl TwinServer {
    pub fn new(twin: &Twin, replicas: u32, routing: Routing) -> Self {
        let model = twin.as_model();
        Self {
            fleet: Fleet::new(model, replicas, routing),
            prompts: Prompts::default(),
            template_tokens: twin.template_tokens,
            max_tokens: twin.context_tokens.map_or(u64::MAX, u64::from).min(model.limits.kv_tokens),
            replies: Replies::default(),
            last_event: Nanos::ZERO,
        }
    }

    /// Forgets the sessions that never started, and returns the load's peaks. The caches stay as they are.
    pub fn end_load(&mut self) -> Peaks {
        (self.prompts, self.replies) = Default::default();
        self.fleet.take_peaks()
    }
}

impl VirtualServer for TwinServer {
    fn expect(&mut self, session: &Session) {
        self.prompts.add(session);
    }

    fn submit(&mut self, plan: &Planned, max_tokens: Option<u32>, at: Nanos) -> Result<u32, Failure> {
        let prompt = self.prompts.take(plan.conversation, plan.turn as usize);
        let prompt_tokens = plan.input_tokens.unwrap_or(prompt.tokens).saturating_add(self.template_tokens);
        let output_tokens = max_tokens.unwrap_or(1);
        let (tokens, limit) = (u64::from(prompt_tokens) + u64::from(output_tokens), self.max_tokens);
        if tokens > limit {
            let message = format!(
                "a request of {tokens} tokens does not fit the twin's context or KV cache of {limit}"
            );
            return Err(Failure::new(ErrorKind::Http(400), message));
        }
        let template = Block { key: 0, tokens: shared_template(self.template_tokens) };
        let request = Request {
            id: plan.index,
            prompt_tokens,
            output_tokens,
            blocks: Some(template)
                .filter(|block| block.tokens > 0)
                .into_iter()
                .chain(prompt.blocks)
                .collect(),
            reply_key: prompt.reply_key,
            shared_tokens: plan
                .shared_tokens
                .filter(|&shared| shared > 0)
                .map(|it| it.saturating_add(template.tokens)),
            cached_tokens: None,
        };
        let session_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(prompt.session);
        let replica = self.fleet.submit(request, session_hash, at.ms());
        let usage = Usage { input: Some(prompt_tokens), ..Usage::default() };
        self.replies.open.insert(plan.index, (replica, Reply { usage, ..Reply::default() }));
        Ok(replica)
    }

    fn run_until(&mut self, until: Nanos) -> Option<(u64, Nanos)> {
        while self.replies.whole.is_empty() {
            self.last_event = nanos(self.fleet.advance(until.ms(), &mut self.replies)?);
        }
        Some((self.replies.whole.pop_front()?, self.last_event))
    }

    fn take_reply(&mut self, index: u64, at: Nanos) -> Reply {
        if let Some(&(replica, Reply { finish_reason: None, .. })) = self.replies.open.get(&index) {
            self.fleet.cancel(replica, index, at.ms(), &mut self.replies);
        }
        let (_, mut reply) = self.replies.open.remove(&index).unwrap_or_default();
        reply.usage.output = Some(reply.chunks.len() as u32).filter(|&tokens| tokens > 0);
        reply
    }
}
