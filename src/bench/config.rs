//! A benchmark's flags, checked once and before any network use.

use std::path::{Path, PathBuf};
use std::time::Duration;

use analysis::{Figure, Metric};
use anyhow::{Context, bail, ensure};
use driver::Timeouts;
use net::{Endpoint, Remote};
use protocol::{ExtraCap, ExtraLimits};
use record::{Api, Load, Prices, Shard};
use workload::{Cell, Lengths, Workload};

use super::Level;
use crate::flags::access::{self, Access};
use crate::flags::bench::BenchFlags;
use crate::flags::scenario;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::output;

/// The cap on an answer that is left to end by itself.
pub(super) const FREE_ANSWER_CAP: u32 = 4096;
const TIMEOUT: Duration = Duration::from_secs(600);
/// Files that are kept free for results, scrapes and the runtime, beside three for each worker.
const OWN_FILES: u64 = 24;

pub struct Config {
    pub flags: BenchFlags,
    /// What `run.json` saves of the flags, and the command that they belong to.
    pub settings: Settings,
    pub command: &'static str,
    /// Each with its own credentials; the first is the one that `access` leads to.
    pub replicas: Vec<Remote>,
    pub metrics_urls: Vec<Endpoint>,
    pub access: Access,
    /// The API that a flag, the URL's route or the workload demands.
    pub api: Option<Api>,
    pub workload: Workload,
    /// What `--extra-body` says of the replies' length.
    pub limits: ExtraLimits,
    pub timeouts: Timeouts,
    pub shard: Option<Shard>,
    pub start_at: Option<jiff::Timestamp>,
    pub run_id: String,
    pub salt: String,
    pub out: PathBuf,
    pub cores: usize,
    pub open_files: Option<u64>,
}

impl Config {
    pub fn new(
        command: &'static str,
        flags: BenchFlags,
        shards: &ShardFlags,
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        let urls = flags.url.iter().chain(&flags.url_flag);
        let mut endpoints =
            urls.enumerate().map(|(place, url)| server(url, place > 0)).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            endpoints.push(access::endpoint(None)?);
        }
        let metrics_urls = flags.server.metrics_url.iter().map(|url| Endpoint::parse(url));
        let metrics_urls = metrics_urls.collect::<Result<Vec<_>, _>>().context("--metrics-url")?;

        let classes =
            scenario::mix(settings)?.map_or_else(|| anyhow::Ok(vec![flags.workload.spec()?.into()]), Ok)?;
        let workload = Workload::open(classes)?;
        for notice in flags.workload.preset_notice().into_iter().chain(workload.notices()) {
            output::note(format_args!("note: {notice}"));
        }
        let named = flags.request.api.or(endpoints[0].route().and_then(protocol::api_at));
        let api = named.or(workload.has_batches().then_some(Api::Embeddings));
        api.map_or(Ok(()), |api| check_api(api, &workload, &flags))?;
        ensure_measurable(&flags, !flags.request.no_stream && api != Some(Api::Embeddings))?;

        let limits = extra_limits(&flags)?;

        let mut access = flags.access.check(endpoints[0].clone(), api)?;
        let replica = |endpoint| {
            let (headers, _) = flags.access.headers(&endpoint, api, &mut access.secrets)?;
            anyhow::Ok(Remote { endpoint, headers, client: access.remote.client.clone() })
        };
        let replicas = endpoints.into_iter().map(replica).collect::<Result<_, _>>()?;
        metrics_urls.iter().for_each(|endpoint| access.secrets.add_from(endpoint));
        flags.request.extra_body.iter().for_each(|fields| access.secrets.add_fields(fields));

        let shard = shards.shard(|name| std::env::var(name).ok())?;
        let run_id = format!("{:012x}", rand::random::<u64>() >> 16);
        // Shards cannot talk, so what is new for each run and common to all of them is the start.
        let salt = match (&flags.prompts.salt, shard, shards.start_at) {
            (Some(salt), ..) => salt.clone(),
            (None, None, _) => format!("{:016x}", rand::random::<u64>()),
            (None, Some(_), Some(start)) => format!("{:x}", start.as_nanosecond()),
            (None, Some(_), None) => {
                bail!("--shard needs --start-at, the same for every shard, or at least --salt")
            }
        };
        let out = match (&flags.output.out, shard) {
            (Some(out), None) => out.clone(),
            (Some(out), Some(Shard { index, count })) => out.join(format!("shard-{index}-of-{count}")),
            (None, Some(_)) => bail!("--shard needs --out, a folder or s3:// prefix that all shards share"),
            (None, None) => {
                format!("runs/{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &run_id[..4]).into()
            }
        };

        let request = flags.pacing.timeout.unwrap_or(TIMEOUT);
        let timeouts = Timeouts {
            request: request.into(),
            idle: flags.pacing.idle_timeout.map(Into::into),
            // A little more, so that a request that runs out of time names the limit that the user set.
            drain: flags.pacing.drain.unwrap_or(request + Duration::from_secs(1)).into(),
        };
        Ok(Self {
            settings: settings.for_saving(&access.secrets),
            command,
            replicas,
            metrics_urls,
            access,
            api,
            workload,
            limits,
            timeouts,
            shard,
            start_at: shards.start_at,
            run_id,
            salt,
            out,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            open_files: net::raise_open_files(),
            flags,
        })
    }

    /// The replicas' URLs, as they may be shown and saved.
    pub fn urls(&self) -> Vec<String> {
        self.replicas.iter().map(|replica| self.access.secrets.hidden(&replica.endpoint)).collect()
    }

    pub fn workers(&self) -> usize {
        let affordable = self.open_files.map_or(usize::MAX, |files| (files / 32).max(1) as usize);
        self.flags.pacing.workers.map_or(self.cores, usize::from).min(affordable)
    }

    /// How many connections the limit on open files leaves room for.
    pub fn max_connections(&self) -> usize {
        let own = OWN_FILES + 3 * self.workers() as u64;
        self.open_files.map_or(usize::MAX, |files| files.saturating_sub(own).max(1) as usize)
    }

    /// This process's part of a number that all shards share.
    pub fn share(&self, total: u32) -> usize {
        self.shard.unwrap_or(Shard::WHOLE).share(total.into()) as usize
    }

    /// Refuses a level that this machine cannot send.
    pub fn check_level(&self, level: &Level) -> anyhow::Result<()> {
        let streams =
            if let Load::Concurrency(streams) = level.load { Some(streams) } else { level.max_in_flight };
        let Some(streams) = streams else { return Ok(()) };
        let shards = self.shard.map_or(1, |shard| shard.count);
        ensure!(streams >= shards, "{streams} requests in flight cannot be spread over {shards} shards");
        ensure!(
            self.share(streams) <= self.max_connections() || level.max_in_flight.is_some(),
            "{} streams need more open files than this process's hard limit of {}; raise it (ulimit -Hn, or \
             --ulimit nofile in Docker) or lower --concurrency",
            self.share(streams),
            self.open_files.unwrap_or_default(),
        );
        Ok(())
    }

    pub fn prices(&self) -> Prices {
        let gates = &self.flags.gates;
        Prices {
            per_hour: gates.price_per_hour,
            per_million_input_tokens: gates.price_input,
            per_million_output_tokens: gates.price_output,
        }
    }

    /// The user's own prompt with no length: the model answers as it would in use.
    pub fn answers_freely(&self) -> bool {
        let flags = &self.flags.workload;
        flags.prompt.is_some() && flags.output_tokens.is_empty() && flags.preset.is_none()
    }

    /// The cap that `--extra-body` puts in place of ours.
    pub fn extra_cap(&self) -> Option<u32> {
        if let ExtraCap::Tokens(tokens) = self.limits.cap { Some(tokens) } else { None }
    }

    /// The workload's settings for `level`, as far as they do not depend on the server.
    pub fn settings_for(&self, level: &Level) -> workload::Settings {
        // The plan takes on a cap from the body, so that budgets and checks go by what is really sent.
        let capped = self.extra_cap().filter(|_| !self.answers_freely()).map(Lengths::exact);
        workload::Settings {
            seed: self.flags.prompts.seed.unwrap_or(0).wrapping_add(level.trial),
            salt: self.salt.clone(),
            requests: level.requests,
            duration: level.duration,
            shard: self.shard.unwrap_or(Shard::WHOLE),
            cell: Cell { output_tokens: capped.or(level.cell.output_tokens.clone()), ..level.cell.clone() },
            replies: self.api != Some(Api::Embeddings),
            ..workload::Settings::new(level.load)
        }
    }
}

fn extra_limits(flags: &BenchFlags) -> anyhow::Result<ExtraLimits> {
    let limits = ExtraLimits::of(&flags.request.extra_body.clone().unwrap_or_default());
    match limits.cap {
        ExtraCap::Tokens(tokens) if !flags.workload.output_tokens.is_empty() => output::note(format_args!(
            "note: --extra-body caps each reply at {tokens} tokens, which replaces --output-tokens"
        )),
        ExtraCap::Removed if flags.gates.token_budget.is_some() => {
            bail!("--token-budget cannot hold, as --extra-body takes away the cap on each reply")
        }
        _ => {}
    }
    Ok(limits)
}

/// A word that strayed from its flag would pass for a host, and get load and a key.
fn server(text: &str, is_replica: bool) -> anyhow::Result<Endpoint> {
    let word = !text.contains(':');
    ensure!(
        !(word && Path::new(text).is_file()),
        "{text} is a file, not a URL; give it with --workload or --scenario"
    );
    ensure!(
        !(word && is_replica),
        "{text:?} stands where a URL should. Join a flag's values with commas, and quote a text with spaces; \
         a further replica needs a port or a scheme"
    );
    Ok(Endpoint::parse(text)?)
}

fn ensure_measurable(flags: &BenchFlags, streamed: bool) -> anyhow::Result<()> {
    for target in flags.gates.slo.iter().flat_map(|slo| &slo.targets) {
        if let Figure::Latency(metric, _) = target.figure {
            ensure!(
                streamed || matches!(metric, Metric::E2e | Metric::E2eFromDue),
                "--slo {target}: a reply that is not streamed has only e2e"
            );
        }
    }
    Ok(())
}

/// Refuses what the API has no way to send, which would otherwise be left out in silence.
pub(super) fn check_api(api: Api, workload: &Workload, flags: &BenchFlags) -> anyhow::Result<()> {
    let text_only = matches!(api, Api::Completions | Api::Embeddings);
    ensure!(api == Api::Embeddings || !workload.has_batches(), "--batch-size needs --api embeddings");
    ensure!(api != Api::Embeddings || !workload.has_turns(), "the embeddings API has no conversations");
    ensure!(!(text_only && workload.has_images()), "the {api} API takes no images; use --api chat");
    ensure!(!(text_only && flags.request.think.is_some()), "the {api} API has no setting for --think");
    Ok(())
}
