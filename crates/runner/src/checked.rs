//! A specification after every check that needs no server, with its files read and its defaults chosen.

use std::path::PathBuf;
use std::time::Duration;

use analysis::{Figure, Metric, Slo};
use driver::{Quota, Timeouts};
use net::{Endpoint, HeaderName};
use protocol::{Descriptor, ExtraCap, ExtraLimits, Feature, Unit, api_at, descriptor};
use record::{Api, By, Load, Shard};
use workload::{Class, Lengths, Spec, StageLengths, Workload};

use crate::access::{Access, server_endpoint};
use crate::classes;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::redactor::Redactor;
use crate::spec::{ControlSpec, LoadSpec, RequestSpec, RunSpec, StrategySpec};

/// The cap on an answer that is left to end by itself.
pub(crate) const FREE_ANSWER_CAP: u32 = 4096;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_SESSION_HEADER: &str = "X-Session-ID";
/// A player that buffers a tenth of a second then plays without a gap. A server that queues whole requests never runs
/// dry, so the wait has a limit too.
const SPEECH_TARGETS: &str = "underrun.p95<100ms,first_audio.p95<2s";
const MAX_SHARDS: u32 = 100_000;
/// Open files that are kept for results, scrapes and the runtime, beside three for each worker.
const RESERVED_FILES: u64 = 24;

pub(crate) struct CheckedSpec {
    pub spec: RunSpec,
    /// Its name among the arms of a `versus` run.
    pub arm_name: Option<String>,
    pub access: Access,
    pub metrics_urls: Vec<Endpoint>,
    pub redactor: Redactor,
    /// The API that the specification, the URL's route or the workload demands.
    pub api: Option<Api>,
    pub workload: Workload,
    /// What the extra body fields say of the replies' length.
    pub limits: ExtraLimits,
    pub session_header: Option<HeaderName>,
    pub timeouts: Timeouts,
    pub run_id: String,
    pub salt: String,
    pub folder: PathBuf,
    pub cores: usize,
    pub open_files: Option<u64>,
    /// What the user should know of how the specification was read.
    pub notices: Vec<String>,
    /// Each class that has a model or an API of its own, by name, as a run of that class alone would be.
    pub classes: Vec<(String, Self)>,
    /// The other classes, if there are any.
    pub plain_workload: Option<Workload>,
}

impl CheckedSpec {
    /// Workload files that one of the `earlier` arms has read are not read again.
    pub fn new(mut spec: RunSpec, earlier: &[Self]) -> Result<Self> {
        if spec.workload.classes.is_empty() {
            spec.workload.classes.push(Spec::default().into());
        }
        let workload = match earlier.iter().find(|arm| arm.spec.workload.classes == spec.workload.classes) {
            Some(arm) => arm.workload.clone(),
            None => Workload::open(spec.workload.classes.clone()).map_err(Error::input)?,
        };
        classes::fill_in_defaults(&mut spec)?;
        let own_specs = classes::own_specs(&spec);
        let plain = workload.only(|name| own_specs.iter().all(|(own, _)| Some(own.as_str()) != name));
        let mut checked = Self::of_workload(spec, workload.clone(), plain)?;
        for (name, spec) in own_specs {
            let Some(alone) = workload.only(|class| class == Some(&name)) else { continue };
            let own = Self::of_workload(spec, alone.clone(), Some(alone));
            let own = own.map_err(|error| Error::Input(format!("[[mix]] {name}: {error}")))?;
            checked.redactor.merge(&own.redactor);
            checked.classes.push((name, own));
        }
        require!(
            !checked.spec.load.mid_session || checked.workload.has_turns(),
            "--mid-session needs sessions of several steps"
        );
        Ok(checked)
    }

    fn of_workload(spec: RunSpec, workload: Workload, plain_workload: Option<Workload>) -> Result<Self> {
        let (arms, request) = (&spec.arms, &spec.arms.request);
        let first_url = server_endpoint(arms.server.urls.first().map(String::as_str))?;
        let metrics_urls =
            arms.metrics.urls.iter().map(|url| Endpoint::parse(url)).collect::<Result<Vec<_>, _>>();
        let metrics_urls = metrics_urls.map_err(|error| Error::Input(format!("--metrics-url: {error}")))?;
        require!(
            arms.metrics.scrape_interval != Some(Duration::ZERO),
            "--scrape-interval must be above zero"
        );
        check_shard(spec.load.shard)?;
        require!(
            spec.load.shard.is_none() || arms.control == ControlSpec::default(),
            "--reset-cache and --engine-profiler do not go with --shard, as no shard waits for another"
        );
        let quotas = [spec.load.requests_per_minute, spec.load.tokens_per_minute];
        require!(!quotas.contains(&Some(0)), "--limit-rpm and --limit-tpm are at least 1");

        let api = request.api.or(first_url.route().and_then(api_at));
        let api = api.or_else(|| api_for(plain_workload.as_ref()?, request));
        let mut redactor = Redactor::default();
        let access = Access::new(&arms.server, api, &mut redactor)?;
        metrics_urls.iter().for_each(|endpoint| redactor.add_url(endpoint));
        redactor.add_fields(&request.extra_body);

        let run_id = format!("{:012x}", rand::random::<u64>() >> 16);
        let mut checked = Self {
            arm_name: None,
            access,
            metrics_urls,
            redactor,
            api,
            notices: workload.notices(),
            workload,
            classes: Vec::new(),
            plain_workload,
            limits: ExtraLimits::of(&request.extra_body),
            session_header: session_header(request.session_header.as_deref())?,
            timeouts: timeouts(&spec.load),
            salt: salt(&spec)?,
            folder: folder(&spec, &run_id)?,
            run_id,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            open_files: net::raise_open_files(),
            spec,
        };
        checked.add_default_speech_targets();
        api.map_or_else(|| checked.check_targets(None), |api| checked.check_api(api))?;
        checked.check_extra_cap()?;
        Ok(checked)
    }

    /// Refuses what `api` has no way to send, which would otherwise be left out in silence.
    pub fn check_api(&self, api: Api) -> Result<()> {
        let Some(workload) = &self.plain_workload else { return Ok(()) };
        let has = |feature| descriptor(api).has(feature);
        for (is_needed, feature, flag) in needed_features(workload, &self.spec.arms.request) {
            let other = api_with(feature).unwrap_or(api);
            require!(!is_needed || has(feature), "{flag} needs --api {other}");
        }
        require!(
            !has(Feature::Audio) || workload.has_only_audio(),
            "the {api} API needs recordings of speech: give a file or a folder with --audio. Noise is no workload, as \
             the work follows the words"
        );
        require!(
            descriptor(api).model_field.is_some() || workload.adapters().is_empty(),
            "the {api} API names no adapter; use --api completions"
        );
        require!(!workload.has_turns() || has(Feature::Conversations), "the {api} API has no conversations");
        require!(
            !workload.has_images() || has(Feature::Images),
            "the {api} API takes no images; use --api chat"
        );
        workload
            .specs()
            .try_for_each(|class| class.check_size(has(Feature::Documents)))
            .map_err(Error::input)?;
        let samples = descriptor(api).unit == Unit::Tokens;
        require!(
            samples || self.spec.arms.request.top_p.is_none(),
            "the {api} API has no setting for --top-p"
        );
        let thinks = self.spec.arms.request.think.is_some();
        require!(!thinks || has(Feature::Thinking), "the {api} API has no setting for --think");
        self.check_targets(Some(api))
    }

    /// A search for the capacity of a speech server needs no targets, as listeners all have the same.
    fn add_default_speech_targets(&mut self) {
        let is_speech = self.api.is_some_and(|api| descriptor(api).unit == Unit::Audio);
        if let (true, None, StrategySpec::Capacity(search)) =
            (is_speech, self.targets(), &mut self.spec.load.strategy)
        {
            if search.arrival.is_none() && !search.demand_in_requests {
                search.by.get_or_insert(By::Concurrency);
            }
            self.spec.gates.slo = SPEECH_TARGETS.parse().ok();
        }
    }

    /// Refuses a target on a figure that replies will not have. `api` is `None` until known.
    fn check_targets(&self, api: Option<Api>) -> Result<()> {
        let unit = api.map(|api| descriptor(api).unit);
        let is_streamed = !self.spec.arms.request.no_stream && unit.is_none_or(Unit::is_text);
        let is_plain = |name: &str| {
            self.plain_workload.as_ref().is_some_and(|plain| plain.only(|it| it == Some(name)).is_some())
        };
        let of_classes =
            classes::own_targets(&self.spec).filter(|(name, _)| is_plain(name)).map(|(_, slo)| slo);
        for target in self.spec.gates.slo.clone().into_iter().chain(of_classes).flat_map(|slo| slo.targets) {
            match target.figure {
                Figure::Latency(metric, _) if metric.is_of_speech() => {
                    require!(
                        unit.is_none_or(|unit| unit == Unit::Audio),
                        "--slo {target}: only speech has that figure"
                    );
                }
                Figure::Latency(metric, _)
                    if !is_streamed && !matches!(metric, Metric::E2e | Metric::E2eFromDue) =>
                {
                    require!(
                        unit != Some(Unit::Audio),
                        "--slo {target}: speech has first_audio, underrun and e2e"
                    );
                    return Err(Error::Input(format!(
                        "--slo {target}: a reply that is not streamed has only e2e"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_extra_cap(&mut self) -> Result<()> {
        require!(
            self.limits.cap != ExtraCap::Removed || self.spec.gates.token_budget.is_none(),
            "--token-budget cannot hold, as --extra-body takes away the cap on each reply"
        );
        if let Some(tokens) = self.extra_cap()
            && self.workload.specs().any(|class| !class.output_tokens.is_empty())
        {
            self.notices.push(format!(
                "--extra-body caps each reply at {tokens} tokens, which replaces --output-tokens"
            ));
        }
        Ok(())
    }

    /// The run's targets, with those of its classes; `None` without any.
    pub fn targets(&self) -> Option<Slo> {
        Slo::with_classes(self.spec.gates.slo.clone(), classes::own_targets(&self.spec))
    }

    /// This process's share of the provider's quota.
    pub fn quota(&self) -> Option<Quota> {
        let share = |limit: Option<u64>| limit.map(|limit| limit as f64 / f64::from(self.shard().count));
        Quota::new(share(self.spec.load.requests_per_minute), share(self.spec.load.tokens_per_minute))
    }

    /// The replicas' URLs, as they may be shown and saved.
    pub fn urls(&self) -> Vec<String> {
        self.access.replicas().map(|replica| self.redactor.redacted(&replica.endpoint)).collect()
    }

    pub fn workers(&self) -> usize {
        let affordable = self.open_files.map_or(usize::MAX, |files| (files / 32) as usize);
        self.spec.load.workers.unwrap_or(self.cores).min(affordable).max(1)
    }

    /// How many connections the limit on open files leaves room for.
    pub fn max_connections(&self) -> usize {
        let reserved = RESERVED_FILES + 3 * self.workers() as u64;
        self.open_files.map_or(usize::MAX, |files| files.saturating_sub(reserved).max(1) as usize)
    }

    pub fn shard(&self) -> Shard {
        self.spec.load.shard.unwrap_or(Shard::WHOLE)
    }

    /// This process's part of a number that all shards share.
    pub fn share(&self, total: u32) -> usize {
        self.shard().share(total.into()) as usize
    }

    pub fn answers_freely(&self) -> bool {
        self.spec.workload.answers_freely
    }

    /// Whether a speed is given that can only apply to the replay of a file's times. In a mix, and in a file with
    /// pauses between its turns, it scales those under any load.
    pub fn has_replay_speed(&self) -> bool {
        matches!(&self.spec.workload.classes[..], [Class { name: None, spec, .. }] if spec.speed.is_some())
            && !self.workload.has_pauses()
    }

    /// The cap that the extra body fields put in place of ours.
    pub fn extra_cap(&self) -> Option<u32> {
        if let ExtraCap::Tokens(tokens) = self.limits.cap { Some(tokens) } else { None }
    }

    /// The workload's settings for `level`, as far as they do not depend on the server. `api` is `None` until known.
    pub fn workload_settings(&self, level: &Level, api: Option<&Descriptor>) -> workload::StageSettings {
        // The plan takes on a cap from the body, so that budgets and checks go by what is really sent.
        let capped = self.extra_cap().filter(|_| !self.answers_freely()).map(Lengths::exact);
        let of_class = |(name, own): &(String, Self)| {
            (name.clone(), own.workload_settings(level, own.api.map(descriptor)))
        };
        let usual = workload::StageSettings::new(level.load);
        workload::StageSettings {
            seed: self.spec.workload.seed.wrapping_add(level.trial),
            salt: self.salt.clone(),
            schedule: level.schedule.clone(),
            requests: level.requests,
            duration: level.duration,
            mid_sessions: match level.load {
                Load::Concurrency(streams) if self.spec.load.mid_session => streams.into(),
                _ => 0,
            },
            shard: self.shard(),
            lengths: StageLengths {
                output_tokens: capped.or(level.lengths.output_tokens.clone()),
                ..level.lengths.clone()
            },
            has_output_length: api.is_none_or(|api| api.unit == Unit::Tokens),
            documents: api.is_some_and(|api| api.has(Feature::Documents)),
            classes: self.classes.iter().map(of_class).collect(),
            default_input: api
                .and_then(|api| api.default_input_tokens)
                .map_or(usual.default_input, Lengths::exact),
            ..usual
        }
    }

    /// Replies have tokens and end by themselves.
    pub fn has_free_output(&self) -> bool {
        self.answers_freely() && self.api.is_none_or(|api| descriptor(api).unit == Unit::Tokens)
    }

    /// What a stage asks for, with the most output tokens that its replies may have.
    pub fn totals(&self, level: &Level) -> Option<workload::Totals> {
        let totals = self.workload.totals(&self.workload_settings(level, self.api.map(descriptor)))?;
        let free_output = totals.requests.saturating_mul(self.extra_cap().unwrap_or(FREE_ANSWER_CAP).into());
        let output = if self.has_free_output() { free_output } else { totals.output_tokens };
        Some(workload::Totals { output_tokens: output.saturating_mul(self.limits.choices.into()), ..totals })
    }
}

/// The features that only one API has, each with whether `workload` needs it and the flag that asks for it.
fn needed_features(workload: &Workload, request: &RequestSpec) -> [(bool, Feature, &'static str); 5] {
    [
        (workload.has_audio(), Feature::Audio, "--audio"),
        (request.voice.is_some(), Feature::Voices, "--voice"),
        (request.sample_rate.is_some(), Feature::Voices, "--sample-rate"),
        (workload.has_batches(), Feature::Batches, "--batch-size"),
        (workload.has_documents(), Feature::Documents, "--documents"),
    ]
}

fn api_with(feature: Feature) -> Option<Api> {
    Api::ALL.iter().copied().find(|&api| descriptor(api).has(feature))
}

/// The API that a workload leaves no choice about, or that its file names.
fn api_for(workload: &Workload, request: &RequestSpec) -> Option<Api> {
    needed_features(workload, request)
        .into_iter()
        .find(|(is_needed, ..)| *is_needed)
        .and_then(|(_, feature, _)| api_with(feature))
        // Chat is the usual choice anyway, and a server without it should still get the rows.
        .or(workload.api().filter(|&api| api != Api::Chat))
}

fn check_shard(shard: Option<Shard>) -> Result<()> {
    let Shard { index, count } = shard.unwrap_or(Shard::WHOLE);
    require!((1..=MAX_SHARDS).contains(&count), "--shard: the count is from 1 to {MAX_SHARDS}");
    require!(index < count, "--shard {index}/{count}: shards are numbered from 0 to {}", count - 1);
    Ok(())
}

fn session_header(name: Option<&str>) -> Result<Option<HeaderName>> {
    let name = name.unwrap_or(DEFAULT_SESSION_HEADER);
    if name.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let header = driver::session_header(name);
    require!(
        header.is_some(),
        "--session-header takes `none`, or the name of a header that has no other use"
    );
    Ok(header)
}

fn timeouts(load: &LoadSpec) -> Timeouts {
    let request = load.timeout.unwrap_or(DEFAULT_TIMEOUT);
    Timeouts {
        request: request.into(),
        idle: load.idle_timeout.map(Into::into),
        // A little more, so that a request that runs out of time names the limit that the user set.
        drain: load.drain.unwrap_or(request.saturating_add(Duration::from_secs(1))).into(),
    }
}

fn salt(spec: &RunSpec) -> Result<String> {
    match (&spec.workload.salt, spec.load.shard, spec.load.start_at) {
        (Some(salt), ..) => Ok(salt.clone()),
        (None, None, _) => Ok(format!("{:016x}", rand::random::<u64>())),
        // Shards do not talk to each other. Their start time is new for each run, and the same for all of them.
        (None, Some(_), Some(start)) => {
            Ok(format!("{:x}", start.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos()))
        }
        (None, Some(_), None) => {
            Err(Error::input("--shard needs --start-at, the same for every shard, or at least --salt"))
        }
    }
}

fn folder(spec: &RunSpec, run_id: &str) -> Result<PathBuf> {
    let own_name = || format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &run_id[..4]);
    let is_in_use = |folder: &PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    match (&spec.output.folder, spec.load.shard) {
        (Some(folder), None) if spec.output.may_hold_runs && is_in_use(folder) => Ok(folder.join(own_name())),
        (Some(folder), None) => Ok(folder.clone()),
        (Some(folder), Some(Shard { index, count })) => Ok(folder.join(format!("shard-{index}-of-{count}"))),
        (None, Some(_)) => {
            Err(Error::input("--shard needs --out, a folder or s3:// prefix that all shards share"))
        }
        (None, None) => Ok(PathBuf::from("runs").join(own_name())),
    }
}
