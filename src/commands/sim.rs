//! The `sim` command: serves the simulator until it is told to stop.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use sim::{Config, Costs, Fault, Faults, ServiceTime, TlsConfig, ToolConfig};

use crate::exit::{Exit, OrExit, Result};
use crate::flags::values::{duration, share};
use crate::output;

const EXAMPLES: &str = "\
Examples:
  tokometer sim                                   an 8B model on one GPU, on port 8000
  tokometer sim --instant --ttft 50ms --itl 10ms  fixed times, whatever the load
  tokometer sim --slots 1 --service-time 20ms     an M/M/1 queue
  tokometer sim --fault reset=1%,http_500=2% --log truth.jsonl";

/// Serve a simulated inference server
///
/// It prints its URL as the first line of standard output, and runs until Ctrl-C. A token is a word.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    speed: Speed,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    replies: Replies,
    #[command(flatten)]
    tools: Tools,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
struct Serving {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The names of the models [default: sim-8b]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    model: Option<Vec<String>>,
    /// Demand this key on the routes under /v1 and /api
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Pose as Ollama: its routes, one request at a time, and prompts cut silently at 4,096 tokens
    #[arg(long, conflicts_with = "disaggregated")]
    ollama: bool,
    /// Pose as a disaggregated TensorRT-LLM, with /perf_metrics
    #[arg(long)]
    disaggregated: bool,
    /// Serve HTTPS, with HTTP/2, using this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The limit on streams in one HTTP/2 connection
    #[arg(long, value_name = "N", default_value_t = 100, requires = "tls_cert", value_parser = value_parser!(u32).range(1..))]
    max_streams: u32,
    /// Append each request's true times to this JSONL file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Fixes the jitter, the service times, and which requests meet a fault or call a tool
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speed")]
struct Speed {
    /// Take all times and limits from a twin that `tokometer fit` wrote
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["instant", "ttft", "prefill", "itl", "batch_cost", "load_time", "jitter", "service_time"])]
    #[arg(conflicts_with_all = ["slots", "kv_tokens", "cache_tokens", "chunk_tokens", "ollama", "disaggregated"])]
    twin: Option<PathBuf>,
    /// Start from no costs, no jitter, and unlimited slots and KV room; other flags add to that
    #[arg(long)]
    instant: bool,
    /// The fixed time before a first token [default: 15ms]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ttft: Option<Duration>,
    /// The time for each uncached prompt token; prompts take turns [default: 50us]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    prefill: Option<Duration>,
    /// The time for each further output token [default: 8ms]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    itl: Option<Duration>,
    /// What each other running request adds to --itl [default: 150us]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    batch_cost: Option<Duration>,
    /// The time to transfer each prompt token's KV cache [default: 5us]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "disaggregated")]
    kv_transfer: Option<Duration>,
    /// The time to load each model, at its first request [default: 0]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    load_time: Option<Duration>,
    /// How much each prefill and decoding step may vary [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    jitter: Option<f64>,
    /// Be a plain queue whose slots each take this long on average before the first token; implies --instant
    #[arg(long, value_name = "TIME", value_parser = duration)]
    service_time: Option<Duration>,
    /// How service times are spread
    #[arg(long, value_name = "SHAPE", default_value = "exponential", requires = "service_time")]
    service: Shape,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    Exponential,
    Constant,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// How many requests run at once [default: 64; 1 with --service-time or --ollama]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// Refuse a request when so many are waiting [default: unlimited]
    #[arg(long, value_name = "N")]
    max_queue: Option<usize>,
    /// The status of such a refusal [default: 429]
    #[arg(long, value_name = "STATUS", value_parser = value_parser!(u16).range(400..600))]
    overload_status: Option<u16>,
    /// KV room for the running requests, or `unlimited` [default: 400000]
    #[arg(long, value_name = "TOKENS", value_parser = size)]
    kv_tokens: Option<Size>,
    /// The size of the prefix cache, 0 for none, or `unlimited` [default: 400000]
    #[arg(long, value_name = "TOKENS", value_parser = size)]
    cache_tokens: Option<Size>,
    /// The size of a block in the prefix cache [default: 16]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u32).range(1..))]
    block_tokens: Option<u32>,
    /// The context length [default: 131072]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u32).range(1..=1 << 24))]
    context: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replies")]
struct Replies {
    /// Stop after so many tokens unless the request sets ignore_eos [default: run to the request's cap]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u32).range(1..))]
    stop_after: Option<u32>,
    /// Begin each reply with so many tokens of reasoning
    #[arg(long, value_name = "TOKENS", default_value_t = 0)]
    reasoning_tokens: u32,
    /// Send the reasoning as <think> text, not in its own field
    #[arg(long, requires = "reasoning_tokens")]
    inline_think: bool,
    /// Tokens in each chunk after the first
    #[arg(long, value_name = "TOKENS", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    chunk_tokens: u32,
    /// Fail a share of the requests: reset, stall, garbage, stream_error, incomplete, empty or http_NNN
    #[arg(long, value_name = "KIND=SHARE,…", value_delimiter = ',', value_parser = fault)]
    fault: Vec<(Fault, f64)>,
    /// Spare the first N requests, such as a client's preflight requests
    #[arg(long, value_name = "N", default_value_t = 0, requires = "fault")]
    fault_after: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tool calls")]
struct Tools {
    /// The share of replies that call a tool when tool_choice is auto [default: 100%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    call_share: Option<f64>,
    /// The calls in one reply, where the request allows several
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=128))]
    parallel_calls: u32,
    /// Hold each streamed call back until its last token, as some tool parsers do
    #[arg(long)]
    hold_calls: bool,
    /// The share of replies with calls that end in broken JSON, as at an output cap [default: 0]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    cut_calls: Option<f64>,
    /// Leave the tool definitions out of the prompt when tool_choice is none, as SGLang does
    #[arg(long)]
    exclude_tools_when_none: bool,
    /// Refuse tools when tool_choice is auto or absent, as vLLM does without a tool parser
    #[arg(long, conflicts_with = "call_share")]
    no_tool_parser: bool,
}

/// A number of tokens, or no limit.
#[derive(Clone, Copy)]
struct Size(Option<u64>);

fn size(text: &str) -> std::result::Result<Size, &'static str> {
    match text {
        "unlimited" | "unbounded" => Ok(Size(None)),
        _ => text
            .parse()
            .map(|tokens| Size(Some(tokens)))
            .or(Err("expected a number of tokens, or `unlimited`")),
    }
}

fn fault(text: &str) -> std::result::Result<(Fault, f64), String> {
    let (kind, part) = text.split_once('=').ok_or("expected KIND=SHARE, such as reset=0.01")?;
    Ok((kind.trim().parse()?, share(part)?))
}

impl Speed {
    /// The engine that the other flags adjust.
    fn engine(self) -> Config {
        let base = match self.service_time {
            Some(_) => Config { slots: 1, ..Config::instant() },
            None if self.instant => Config::instant(),
            None => Config::default(),
        };
        let costs = Costs {
            first_token: self.ttft.unwrap_or(base.costs.first_token),
            prefill: self.prefill.unwrap_or(base.costs.prefill),
            decode: self.itl.unwrap_or(base.costs.decode),
            batch: self.batch_cost.unwrap_or(base.costs.batch),
            kv_transfer: self.kv_transfer.unwrap_or(base.costs.kv_transfer),
            load: self.load_time.unwrap_or(base.costs.load),
            jitter: self.jitter.unwrap_or(base.costs.jitter),
            service: self.service_time.map(match self.service {
                Shape::Exponential => ServiceTime::Exponential,
                Shape::Constant => ServiceTime::Constant,
            }),
        };
        Config { costs, ..base }
    }
}

impl Args {
    fn config(self) -> anyhow::Result<Config> {
        let Self { serving, speed, limits, replies, tools } = self;
        let base = match &speed.twin {
            Some(file) => Config::of_twin(&store::read_twin(file)?),
            None if serving.ollama => speed.engine().as_ollama(),
            None => speed.engine(),
        };
        let addresses = (serving.host.trim_matches(['[', ']']), serving.port).to_socket_addrs();
        let address = addresses.ok().and_then(|mut addresses| addresses.next());
        let max_streams = serving.max_streams;
        Ok(Config {
            address: address
                .with_context(|| format!("--host {} is no address; try 127.0.0.1", serving.host))?,
            tls: serving.tls_cert.zip(serving.tls_key).map(|(certificate, key)| TlsConfig {
                certificate,
                key,
                max_streams,
            }),
            models: serving.model.unwrap_or(base.models),
            api_key: serving.api_key,
            disaggregated: serving.disaggregated,
            slots: limits.slots.map_or(base.slots, |slots| slots as usize),
            max_queue: limits.max_queue.or(base.max_queue),
            overload_status: limits.overload_status.unwrap_or(base.overload_status),
            kv_tokens: limits.kv_tokens.map_or(base.kv_tokens, |size| size.0),
            cache_tokens: limits.cache_tokens.map_or(base.cache_tokens, |size| size.0),
            block_tokens: limits.block_tokens.map_or(base.block_tokens, |tokens| tokens as usize),
            context_tokens: limits.context.unwrap_or(base.context_tokens),
            stop_after: replies.stop_after,
            reasoning_tokens: replies.reasoning_tokens,
            inline_think: replies.inline_think,
            chunk_tokens: replies.chunk_tokens,
            tools: ToolConfig {
                call_share: tools.call_share.unwrap_or(base.tools.call_share),
                parallel_calls: tools.parallel_calls,
                hold_calls: tools.hold_calls,
                cut_share: tools.cut_calls.unwrap_or(base.tools.cut_share),
                exclude_when_none: tools.exclude_tools_when_none,
                refuse_auto: tools.no_tool_parser,
            },
            faults: Faults { shares: replies.fault, after: replies.fault_after },
            seed: serving.seed,
            log: serving.log,
            ..base
        })
    }
}

pub fn run(args: Args) -> Result {
    let config = args.config()?;
    let models = config.models.join(", ");
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop)).or_exit(Exit::Failed)?;
    }
    let mut server = sim::start(config).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow::anyhow!("{error}; choose another --port, or 0 for any free one")
        }
        _ => error.into(),
    })?;
    output::result(server.url())?;
    output::note(format_args!("Simulating {models}. Try `tokometer run {}`; Ctrl-C stops it.", server.url()));
    while server.is_running() && !stop.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(50));
    }
    server.stop().or_exit(Exit::Failed)?;
    Ok(Exit::Success)
}
