//! The flags that `run`, `capacity` and `versus` share.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use analysis::Slo;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use protocol::Think;
use record::{Api, ArrivalProcess};
use runner::Warmup;
use serde_json::{Map, Value};

use super::access::AccessFlags;
use super::values;
use super::workload::WorkloadFlags;

#[derive(Debug, Clone, clap::Args)]
pub struct BenchFlags {
    /// The server, or several replicas of it [default: OLLAMA_HOST, or localhost:11434]. A scenario file or
    /// a saved run.json may stand here too
    #[arg(value_name = "URL")]
    pub url: Vec<String>,

    #[arg(long = "url", short = 'u', aliases = ["base-url", "target", "api-base"], hide = true)]
    pub url_flag: Vec<String>,

    /// A TOML file of these flags, or a saved run to repeat. Flags override it
    #[arg(long, value_name = "FILE", alias = "config")]
    pub scenario: Option<PathBuf>,

    /// Show the plan, its tokens and its cost, and send nothing
    #[arg(long, conflicts_with = "json")]
    pub dry_run: bool,

    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub pacing: PacingFlags,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub prompts: PromptFlags,
    #[command(flatten)]
    pub gates: GateFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub access: AccessFlags,
    #[command(flatten)]
    pub server: ServerFlags,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestFlags {
    /// A model's name, a part of one, or a glob. A comma list compares several, and =NAME is sent as typed
    /// [default: the only one]
    #[arg(long, short, value_name = "NAME", value_delimiter = ',', aliases = ["served-model-name", "model-name"])]
    pub model: Vec<String>,

    /// Which API to call [default: the URL's route, else what suits the server]
    #[arg(long, value_name = "API", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Api::WORDS).try_map(|word| word.parse::<Api>()))]
    pub api: Option<Api>,

    /// Ask for whole replies. There is then no time to the first token
    #[arg(long)]
    pub no_stream: bool,

    /// How hard a reasoning model thinks: on, off, low, medium or high. A comma list compares them, as `versus`
    /// does [default: the server's]
    #[arg(long, value_name = "EFFORT", num_args = 0..=1, default_missing_value = "on", value_delimiter = ',')]
    pub think: Vec<Think>,

    /// Sampling temperature; left out if the server refuses it [default: 0]
    #[arg(long, value_name = "T", value_parser = temperature)]
    pub temperature: Option<f64>,

    /// Sample from the likeliest tokens that add up to this share [default: the server's]
    #[arg(long, value_name = "P", value_parser = values::share)]
    pub top_p: Option<f64>,

    /// The voice for speech [default: the first that the server lists]
    #[arg(long, value_name = "NAME")]
    pub voice: Option<String>,

    /// Ask for speech as plain 16-bit mono samples, and take them to have this rate [default: what the server states]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(1000..=768_000))]
    pub sample_rate: Option<u32>,

    /// Do not send ignore_eos, so that replies may end before their length
    #[arg(long, alias = "disable-ignore-eos")]
    pub no_ignore_eos: bool,

    /// A JSON object, or @FILE with one, to merge into every request body; null removes a field
    #[arg(long, value_name = "JSON", value_parser = extra_body, alias = "extra-request-body")]
    pub extra_body: Option<Map<String, Value>>,

    /// The header that tells a router which session a request belongs to, or none [default: X-Session-ID]
    #[arg(long, value_name = "NAME")]
    pub session_header: Option<String>,

    /// Accepted and ignored: other tools' flags for what is the default here.
    #[arg(long, aliases = ["streaming", "save-result"], hide = true, overrides_with = "ignore_eos")]
    pub ignore_eos: bool,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct PacingFlags {
    /// The gaps in an open loop: poisson, constant, or gamma:SHAPE [default: poisson]
    #[arg(long, value_name = "KIND", alias = "arrival-pattern")]
    pub arrival: Option<ArrivalProcess>,

    /// Unmeasured load before each stage, as a count or a duration [default: none]
    #[arg(long, value_name = "N|DURATION", value_parser = warmup)]
    #[arg(aliases = ["num-warmups", "warmup-requests", "warmup-request-count"])]
    pub warmup: Option<Warmup>,

    /// Start each of the first sessions at a drawn step, after an unmeasured request that warms its context
    #[arg(long)]
    pub mid_session: bool,

    /// Start a closed loop's streams one by one over this time, so that they do not all queue at once
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    pub ramp_up: Option<Duration>,

    /// Space the requests so that they stay within a quota of this many a minute
    #[arg(long, value_name = "N", value_parser = tokens)]
    pub limit_rpm: Option<u64>,

    /// The same for tokens a minute, such as 200k. A request counts with its prompt and the cap on its reply
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    pub limit_tpm: Option<u64>,

    /// The longest that a request may take [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    pub timeout: Option<Duration>,

    /// The longest wait for the first or the next token [default: none]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    pub idle_timeout: Option<Duration>,

    /// How long a stage waits for its requests after the last one came due [default: --timeout and 1s; 30s
    /// between the stages of a sharded run]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub drain: Option<Duration>,

    /// Client threads that send and time requests; fewer if open files are scarce [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct PromptFlags {
    /// Makes prompt lengths exact: a tokenizer.json, its folder, or a Hugging Face name
    #[arg(long, value_name = "NAME", aliases = ["tokenizer-name", "processor"])]
    pub tokenizer: Option<String>,

    /// Fixes lengths, arrivals and sharing [default: 0]
    #[arg(long, value_name = "N", alias = "random-seed")]
    pub seed: Option<u64>,

    /// Fixes the text too, so that a second run meets a warm cache [default: new each run]
    #[arg(long, value_name = "TEXT")]
    pub salt: Option<String>,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Targets and cost")]
pub struct GateFlags {
    /// Targets such as 'ttft.p99<500ms,tpot.p50<30ms'; a miss gives exit 1
    #[arg(long, value_name = "TARGETS")]
    pub slo: Option<Slo>,

    /// Exit with 1 if a larger share of a stage's requests fails, such as 1%
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub max_error_rate: Option<f64>,

    /// Stop before input and output tokens together pass this, such as 500k or 2M
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    pub token_budget: Option<u64>,

    /// What the server costs for an hour
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub price_per_hour: Option<f64>,

    /// What a million input tokens cost
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub price_input: Option<f64>,

    /// What a million input tokens cost that the server had cached [default: --price-input]
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub price_cached: Option<f64>,

    /// What a million output tokens cost
    #[arg(long, value_name = "PRICE", value_parser = price)]
    pub price_output: Option<f64>,

    /// How many GPUs serve all of the URLs together, so that throughput and capacity are also given for each GPU
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub gpus: Option<u32>,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The run folder, which must be new or empty, or s3://BUCKET/PATH [default: runs/TIME]
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Other tools' name for a folder that may hold earlier results. The run then gets a folder inside it.
    #[arg(long, value_name = "DIR", aliases = ["artifact-dir", "output-dir"], conflicts_with = "out", hide = true)]
    pub result_dir: Option<PathBuf>,

    /// Print the contents of summary.json in place of the tables
    #[arg(long)]
    pub json: bool,

    /// A label to save with the run, such as engine=vllm; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag, alias = "metadata")]
    pub tag: Vec<(String, String)>,

    /// Also save each prompt and reply, in texts.parquet
    #[arg(long)]
    pub save_text: bool,

    /// What to show meanwhile [default: live on a terminal, else lines]
    #[arg(long, value_name = "KIND")]
    pub progress: Option<Progress>,

    /// Serve a live Prometheus page on this port of the loopback address, or on ADDRESS:PORT
    #[arg(long, value_name = "PORT", value_parser = values::listen_address, help_heading = "Dashboards")]
    pub metrics_port: Option<SocketAddr>,

    /// Log the run and its report to this MLflow server
    #[arg(long, value_name = "URL", help_heading = "Dashboards")]
    pub mlflow: Option<String>,

    /// The experiment for that [default: MLFLOW_EXPERIMENT_NAME, or tokometer]
    #[arg(long, value_name = "NAME", requires = "mlflow", help_heading = "Dashboards")]
    pub mlflow_experiment: Option<String>,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ServerFlags {
    /// Stay with HTTP/1.1 where the server offers HTTP/2
    #[arg(long)]
    pub http1: bool,

    /// Wait this long for a server that is still starting
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub wait: Option<Duration>,

    /// A further Prometheus page to read, such as an inference worker's or DCGM's; may be repeated
    #[arg(long, value_name = "URL", help_heading = "Server metrics")]
    pub metrics_url: Vec<String>,

    /// How often to read the server's metrics [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration, help_heading = "Server metrics")]
    pub scrape_interval: Option<Duration>,

    /// How far the clocks of a disaggregated server's machines may differ [default: 5ms]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = "Server metrics")]
    pub clock_tolerance: Option<Duration>,

    /// Read none of the server's metrics
    #[arg(long, conflicts_with = "metrics_url", help_heading = "Server metrics")]
    pub no_server_metrics: bool,

    /// Empty the prefix cache of vLLM or SGLang before each stage. Their other users lose it too
    #[arg(long, help_heading = "Changing the server")]
    pub reset_cache: bool,

    /// Run the profiler of vLLM or SGLang during one stage, counted from 1 [default: the first]
    #[arg(long, value_name = "STAGE", num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = value_parser!(u32).range(1..), help_heading = "Changing the server")]
    pub engine_profiler: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Progress {
    Live,
    Bar,
    Lines,
    None,
}

fn warmup(text: &str) -> Result<Warmup, String> {
    text.trim().parse().map(Warmup::Requests).or_else(|_| values::duration(text).map(Warmup::Duration))
}

fn at_least_zero(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    at_least_zero(text).ok_or("expected a number of 0 or more")
}

fn price(text: &str) -> Result<f64, &'static str> {
    at_least_zero(text.trim_start_matches('$')).ok_or("expected a price such as 2.50")
}

pub fn tokens(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let scaled = [("k", 1e3), ("m", 1e6), ("b", 1e9), ("", 1.0)]
        .into_iter()
        .find_map(|(unit, scale)| Some(at_least_zero(text.strip_suffix(unit)?)? * scale));
    scaled
        .filter(|&count| count >= 1.0)
        .map(|count| count as u64)
        .ok_or("expected a count such as 50000, 500k or 2M")
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// `text` itself, or for `@FILE` what that file in `folder` holds.
pub fn inline_or_file(text: &str, folder: &Path) -> Result<String, String> {
    let Some(name) = text.strip_prefix('@') else { return Ok(text.to_owned()) };
    super::text_file::read(&folder.join(name)).map_err(|error| format!("{error:#}"))
}

fn extra_body(text: &str) -> Result<Map<String, Value>, String> {
    let text = &inline_or_file(text, Path::new(""))?;
    // serde's own message for JSON that is not an object would repeat it, and it may be a key.
    let parsed = serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))?;
    let Value::Object(fields) = parsed else { return Err("expected a JSON object".into()) };
    match fields.get("stream") {
        Some(Value::Bool(true)) | None => Ok(fields),
        Some(_) => Err("to turn streaming off, use --no-stream".into()),
    }
}
