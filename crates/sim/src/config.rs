//! The simulator's settings.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::Faults;

/// The simulator's settings. The default resembles an 8B model on one GPU, and listens on a free loopback port.
#[derive(Clone)]
pub struct Config {
    pub address: SocketAddr,
    pub tls: Option<TlsConfig>,
    /// The names that requests may ask for. All share one engine.
    pub models: Vec<String>,
    /// Required by every route under `/v1` and `/api`.
    pub api_key: Option<String>,
    /// Behave as Ollama does: its metadata routes in place of vLLM's, and long prompts cut silently.
    pub ollama: bool,
    /// Hand each request from a context server to a generation server, and serve `/perf_metrics`.
    pub disaggregated: bool,

    pub costs: Costs,
    /// Its times and limits replace `costs`, `slots`, `cache_tokens` and `chunk_tokens`.
    pub twin: Option<twin::Model>,
    /// How many requests run at once.
    pub slots: usize,
    /// How many requests may wait before the next is refused with `overload_status`.
    pub max_queue: Option<usize>,
    pub overload_status: u16,
    /// The size of the KV cache, which holds the prompts and outputs of the running requests. `None` is unlimited.
    pub kv_tokens: Option<u64>,
    /// The size of the prefix cache; `None` never evicts.
    pub cache_tokens: Option<u64>,
    /// The tokens in one block of the prefix cache. Only whole blocks are cached.
    pub block_tokens: usize,
    /// The model's context length.
    pub context_tokens: u32,

    /// After how many tokens the model stops by itself, unless `ignore_eos` is set. With `None` it runs to the
    /// request's cap.
    pub stop_after: Option<u32>,
    /// How many of the output tokens are reasoning.
    pub reasoning_tokens: u32,
    /// Reasoning comes as `<think>` text and not in a field of its own.
    pub inline_think: bool,
    /// Tokens in each chunk after the first, which holds one.
    pub chunk_tokens: u32,
    pub tools: ToolConfig,

    pub faults: Faults,
    /// Seeds the jitter, the service times, and the choice of faults and tool calls.
    pub seed: u64,
    /// The file to which each request's ground truth is appended, as JSON Lines.
    pub log: Option<PathBuf>,
    /// Keep each request's ground truth in memory, for `Server::truth`.
    pub keep_truth: bool,
}

/// How long each part of the engine's work takes. The default is zero for all of them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Costs {
    /// Before each request's first token, whatever its length and the load.
    pub first_token: Duration,
    /// For each prompt token that is not cached. Prompts are prefilled one at a time.
    pub prefill: Duration,
    /// For each output token after the first.
    pub decode: Duration,
    /// Added to `decode` for each other running request.
    pub batch: Duration,
    /// For each prompt token, when disaggregated.
    pub kv_transfer: Duration,
    /// Once for each model, at its first request.
    pub load: Duration,
    /// Added before the first token, to model a textbook queue such as M/M/1.
    pub service: Option<ServiceTime>,
    /// Each prefill and decoding time varies uniformly by up to this share, from 0 to 1.
    pub jitter: f64,
}

/// The distribution of a request's service time.
#[derive(Debug, Clone, Copy)]
pub enum ServiceTime {
    Constant(Duration),
    /// With this mean.
    Exponential(Duration),
}

/// How requests with tools are answered. By default, each gets one whole call, streamed token by token.
#[derive(Debug, Clone, Copy)]
pub struct ToolConfig {
    /// The share of replies that call a tool when `tool_choice` leaves that to the model.
    pub call_share: f64,
    /// The calls in one reply, where the request allows several.
    pub parallel_calls: u32,
    /// A stream holds each call back until its last token.
    pub hold_calls: bool,
    /// The share of replies with calls whose last call is cut short.
    pub cut_share: f64,
    /// The definitions are left out of the prompt when `tool_choice` is `none`.
    pub exclude_when_none: bool,
    /// A request that leaves the choice to the model is refused.
    pub refuse_auto: bool,
}

impl Default for ToolConfig {
    fn default() -> Self {
        Self {
            call_share: 1.0,
            parallel_calls: 1,
            hold_calls: false,
            cut_share: 0.0,
            exclude_when_none: false,
            refuse_auto: false,
        }
    }
}

/// The settings for serving HTTPS.
#[derive(Debug, Clone)]
pub struct TlsConfig {
    /// A PEM certificate chain.
    pub certificate: PathBuf,
    /// Its PEM private key.
    pub key: PathBuf,
    /// The limit on streams in one HTTP/2 connection.
    pub max_streams: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            costs: Costs {
                first_token: Duration::from_millis(15),
                prefill: Duration::from_micros(50),
                decode: Duration::from_millis(8),
                batch: Duration::from_micros(150),
                kv_transfer: Duration::from_micros(5),
                jitter: 0.1,
                ..Costs::default()
            },
            slots: 64,
            kv_tokens: Some(400_000),
            ..Self::instant()
        }
    }
}

impl Config {
    /// An engine with no costs, and no limit on slots or the KV cache.
    pub fn instant() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            models: vec!["sim-8b".into()],
            api_key: None,
            ollama: false,
            disaggregated: false,
            costs: Costs::default(),
            twin: None,
            slots: usize::MAX,
            max_queue: None,
            overload_status: 429,
            kv_tokens: None,
            cache_tokens: Some(400_000),
            block_tokens: 16,
            context_tokens: 131_072,
            stop_after: None,
            reasoning_tokens: 0,
            inline_think: false,
            chunk_tokens: 1,
            tools: ToolConfig::default(),
            faults: Faults::default(),
            seed: 0,
            log: None,
            keep_truth: false,
        }
    }

    /// The server that `twin` stands for.
    pub fn of_twin(twin: &twin::Twin) -> Self {
        let (model, usual) = (twin.as_model(), Self::instant());
        Self {
            twin: Some(model),
            models: Some(twin.model.clone())
                .filter(|name| !name.is_empty())
                .map_or(usual.models.clone(), |name| vec![name]),
            kv_tokens: Some(model.limits.kv_tokens).filter(|&tokens| tokens != twin::UNLIMITED),
            context_tokens: twin.context_tokens.unwrap_or(usual.context_tokens),
            ..usual
        }
    }

    /// Behaves as Ollama, with Ollama's default limits.
    pub fn as_ollama(self) -> Self {
        Self {
            ollama: true,
            slots: 1,
            max_queue: Some(512),
            overload_status: 503,
            context_tokens: 4096,
            ..self
        }
    }

    /// Fails with the first rule that the settings break.
    pub(crate) fn validate(&self) -> io::Result<()> {
        let shares: f64 = self.faults.shares.iter().map(|(_, share)| share).sum();
        let sizes =
            [self.slots, self.block_tokens, self.chunk_tokens as usize, self.served_context() as usize];
        let rules = [
            (!self.models.is_empty() && !self.models.contains(&String::new()), "each model needs a name"),
            (
                !sizes.contains(&0),
                "slots and the sizes of blocks, chunks, context and KV cache must be above zero",
            ),
            ((0.0..=1.0).contains(&self.costs.jitter), "jitter must be from 0 to 1"),
            (shares <= 1.0 + 1e-9, "the shares of the faults add up to more than 1"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(io::Error::new(io::ErrorKind::InvalidInput, rule)))
    }

    /// The most tokens that one request can hold in the KV cache.
    pub(crate) fn max_request_tokens(&self) -> u32 {
        self.kv_tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// The served context length. As in vLLM, one request must fit in the KV cache.
    pub(crate) fn served_context(&self) -> u32 {
        self.context_tokens.min(self.max_request_tokens())
    }

    /// The index of the model that `name` asks for. A request may leave the name out.
    pub(crate) fn model_index(&self, name: Option<&str>) -> Option<usize> {
        let without_tag = |name| if self.ollama { str::trim_end_matches(name, ":latest") } else { name };
        self.models.iter().position(|model| name.is_none_or(|name| without_tag(name) == without_tag(model)))
    }
}
