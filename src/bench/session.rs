//! One run, from finding the server to saving and showing the results.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use inspect::discovery::{SelectError, examine_within, select_models};
use inspect::engines::profile;
use inspect::watch::{self, Watcher};
use net::{Clock, Remote};
use record::{ClientInfo, Engine, Entry, Nanos, RunInfo, Search, StageRecord, Stop, Target};
use report::live::{Live, Mode, Options};
use store::RunFolder;
use workload::{Sizing, Tokenizer};

use super::recorder::{LazyTokenizer, Recorder};
use super::{Config, Level, Subject, signals};
use crate::exit::{Exit, Fault, OrExit, Result};
use crate::flags::bench::Progress;
use crate::{output, results};

pub struct Session<'a> {
    pub config: &'a Config,
    pub info: RunInfo,
    /// The server as it describes itself, which requests are made from. The copy in `info` has keys hidden.
    pub(super) target: Target,
    pub(super) clock: Clock,
    pub(super) interrupted: Arc<AtomicBool>,
    pub(super) folder: RunFolder,
    pub(super) tokenizer: Arc<LazyTokenizer>,
    pub(super) exact_sizing: Option<Sizing>,
    pub(super) watchers: Vec<Watcher>,
    /// Made for the first stage, as its display takes over the terminal.
    recorder: OnceLock<Arc<Recorder>>,
    /// Why no further stage may run.
    pub(super) halted: Option<Stop>,
    /// The model being measured, and those after it.
    models_left: usize,
}

impl<'a> Session<'a> {
    /// Claims the run folder, and asks the server what it is.
    pub fn open(config: &'a Config, search: Option<Search>) -> Result<Self> {
        let (flags, access) = (&config.flags, &config.access);
        let name = flags.prompts.tokenizer.clone();
        let tokenizer = LazyTokenizer { name, client: access.remote.client.clone(), loaded: OnceLock::new() };
        let loaded =
            tokenizer.name.as_deref().map(|name| Tokenizer::load(name, &tokenizer.client)).transpose()?;
        let exact_sizing = loaded.as_ref().map(Sizing::exact);
        if config.workload.has_text() || config.workload.has_ids() {
            tokenizer.loaded.get_or_init(|| loaded.map(Arc::new));
        } else {
            drop(loaded);
        }

        let interrupted = signals::watch().or_exit(Exit::Failed)?;
        let folder = RunFolder::create(&config.out)?;
        if folder.local() != folder.location() {
            output::note(format_args!(
                "note: until they are uploaded, the records are in {}",
                folder.local().display()
            ));
        }
        let clock = Clock::start();
        let target = discover(config, &interrupted)?;
        let watchers =
            if flags.server.no_server_metrics { Vec::new() } else { watchers(config, &target, clock) };
        let proxy =
            access.proxies.before(&access.remote.endpoint.origin()).map_err(|message| anyhow!(message))?;
        if let Some(proxy) = &proxy {
            output::note(format_args!(
                "note: requests go through the proxy {}, whose delay is in the figures",
                proxy.endpoint
            ));
        }
        let origin_unix_ns = Nanos::from(clock.origin_unix()).0;
        let info = RunInfo {
            format: record::FORMAT,
            id: config.run_id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            origin_unix_ns,
            urls: config.urls(),
            seed: flags.prompts.seed.unwrap_or(0),
            salt: config.salt.clone(),
            shard: config.shard,
            start_at: config
                .start_at
                .map(|at| Nanos(at.as_nanosecond().try_into().unwrap_or(i64::MAX)) - Nanos(origin_unix_ns)),
            tags: flags
                .output
                .tag
                .iter()
                .map(|(key, value)| (key.clone(), access.secrets.hidden(value)))
                .collect(),
            settings: config.settings.0.clone(),
            command: config.settings.command(config.command),
            workload: config.workload.description(),
            tokenizer: tokenizer.name.clone(),
            target: access.secrets.hidden_target(&target),
            client: ClientInfo {
                os: std::env::consts::OS.into(),
                cores: config.cores as u32,
                open_files_limit: config.open_files,
                proxy: proxy.map(|proxy| proxy.endpoint.to_string()),
            },
            slo: flags.gates.slo.as_ref().map(ToString::to_string),
            max_error_rate: flags.gates.max_error_rate,
            prices: config.prices(),
            search,
            ..RunInfo::default()
        };
        let (tokenizer, recorder) = (Arc::new(tokenizer), OnceLock::new());
        Ok(Self {
            config,
            info,
            target,
            clock,
            interrupted,
            folder,
            tokenizer,
            exact_sizing,
            watchers,
            recorder,
            halted: None,
            models_left: 0,
        })
    }

    /// Calls `stages` for each chosen model, then saves and shows the results.
    ///
    /// A lone model that cannot be measured is an error. Among several, it gets a row at the `example` level,
    /// and the others go on.
    pub fn each_model(
        mut self,
        example: &Level,
        mut stages: impl FnMut(&mut Self, &mut Subject) -> Result<()>,
    ) -> Result {
        let patterns = &self.config.flags.request.model;
        let (models, unmatched) = match select_models(&self.target, patterns) {
            Err(SelectError::NoMatch { patterns, matched, .. }) if !matched.is_empty() => (matched, patterns),
            other => (other.map_err(|error| anyhow!(self.shown(error)))?, Vec::new()),
        };
        if !patterns.is_empty() && models.iter().any(|model| !patterns.contains(model)) {
            self.notice(format_args!("--model {} means {}", patterns.join(","), models.join(", ")));
        }
        let (several, mut measured) = (models.len() + unmatched.len() > 1, false);
        for (place, model) in models.iter().enumerate() {
            self.models_left = models.len() - place;
            if self.is_over() {
                break;
            }
            let before = self.info.stages.len();
            match self.prepare(model).and_then(|mut subject| stages(&mut self, &mut subject)) {
                Ok(()) => measured = true,
                Err(_) if self.interrupted.load(Ordering::SeqCst) => {}
                Err(Fault { exit, error }) if !several && self.info.stages.len() == before => {
                    return Err(Fault { exit, error: anyhow!(self.shown(format!("{error:#}"))) });
                }
                Err(fault) => self.failed_stage(model, example, format!("{:#}", fault.error)),
            }
        }
        for pattern in unmatched {
            self.failed_stage(&pattern, example, "the server has no such model".into());
        }
        let exit = self.finish()?;
        Ok(if exit == Exit::Failed && !measured { Exit::Unreachable } else { exit })
    }

    fn failed_stage(&mut self, model: &str, level: &Level, error: String) {
        let api = self.config.api.unwrap_or(profile(self.info.target.engine).api);
        let plan =
            level.plan(self.info.stages.len(), &self.shown(model), api, !self.config.flags.request.no_stream);
        let stage = StageRecord { plan, started: self.now(), end: None, error: Some(self.shown(error)) };
        self.recorder().record(&Entry::Stage(stage.clone()));
        self.info.stages.push(stage);
    }

    fn finish(self) -> Result {
        let Self { info, folder, interrupted, recorder, watchers, halted, .. } = self;
        drop((watchers, recorder));
        if info.stages.is_empty() && interrupted.load(Ordering::SeqCst) {
            return Ok(Exit::Interrupted);
        }
        let results::Finished { analysis, report, saved } = results::finish(folder, &info)?;
        results::print(&analysis, &info)?;
        saved?;
        output::note(format_args!("\nReport: {}", report.display()));
        Ok(match interrupted.load(Ordering::SeqCst) {
            true => Exit::Interrupted,
            false if analysis.summary.passed() && halted != Some(Stop::StorageFailed) => Exit::Success,
            false => Exit::Failed,
        })
    }

    /// No further stage will run: the user interrupted, the token budget is spent, or the disk is full.
    pub fn is_over(&self) -> bool {
        self.halted.is_some() || self.interrupted.load(Ordering::SeqCst)
    }

    /// The time on the run's clock.
    pub fn now(&self) -> Nanos {
        self.clock.now().into()
    }

    /// `text` as it may be shown and saved.
    pub(super) fn shown(&self, text: impl ToString) -> String {
        self.config.access.secrets.hidden(text)
    }

    pub(super) fn set_target(&mut self, target: Target) {
        self.info.target = self.config.access.secrets.hidden_target(&target);
        self.target = target;
    }

    /// Prints a line that the display leaves standing.
    pub fn notice(&self, text: impl Display) {
        let text = self.shown(text);
        match self.recorder.get() {
            Some(recorder) => recorder.live.notice(text),
            None => output::note(text),
        }
    }

    /// Tells the display that each remaining model gets this many stages.
    pub fn expect_stages(&self, stages: usize) {
        self.recorder().live.expect_stages((self.info.stages.len() + stages * self.models_left) as u32);
    }

    pub(super) fn recorder(&self) -> &Arc<Recorder> {
        self.recorder.get_or_init(|| {
            let (flags, clock, target) = (&self.config.flags, self.clock, &self.info.target);
            let drawable =
                stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
            let mode = match flags.output.progress {
                Some(Progress::None) => Mode::Quiet,
                Some(Progress::Lines) => Mode::Lines,
                _ if !drawable => Mode::Lines,
                Some(Progress::Bar) => Mode::Bar,
                None if flags.workload.prompt.is_some() => Mode::Bar,
                Some(Progress::Live) | None => Mode::Full,
            };
            let engine = match target.engine {
                _ if target.simulated => "SIMULATED server",
                Engine::Unknown => "server",
                engine => engine.as_str(),
            };
            let title = format!("{engine} at {}", self.info.urls.join(", "));
            let now = Box::new(move || clock.now().into());
            Arc::new(Recorder {
                journal: self.folder.journal(),
                live: Live::start(Options { mode, colour: output::colour(&stderr()), title, now }),
                secrets: self.config.access.secrets.clone(),
                tokenizer: Arc::clone(&self.tokenizer),
                spent: 0.into(),
            })
        })
    }
}

fn discover(config: &Config, interrupted: &AtomicBool) -> Result<Target> {
    let (access, wait) = (&config.access, config.flags.server.wait.unwrap_or_default());
    let named = !config.flags.request.model.is_empty();
    let findings = examine_within(wait, interrupted, &access.remote, access.management.as_ref())
        .or_else(|error| if named { error.set_aside() } else { Err(error) })
        .map_err(|error| {
            let exit = if interrupted.load(Ordering::SeqCst) { Exit::Interrupted } else { Exit::Unreachable };
            Fault { exit, error: anyhow!(access.secrets.hidden(error)) }
        })?;
    for note in findings.notes {
        output::note(format_args!("note: {}", access.secrets.hidden(note)));
    }
    Ok(findings.target)
}

/// One for each replica. The first also reads the pages that the user named.
fn watchers(config: &Config, target: &Target, clock: Clock) -> Vec<Watcher> {
    let (server, usual) = (&config.flags.server, watch::Options::default());
    let options = watch::Options {
        interval: server.scrape_interval.unwrap_or(usual.interval),
        clock_tolerance: server.clock_tolerance.unwrap_or(usual.clock_tolerance),
    };
    let (mut management, mut pages) = (config.access.management.clone(), config.metrics_urls.clone());
    let watcher = |replica: &Remote| {
        Watcher::new(replica.clone(), management.take(), target, std::mem::take(&mut pages), clock, options)
    };
    // Every shard would read the same counters, and drain the same timings.
    let reads = config.shard.is_none_or(|shard| shard.index == 0);
    config.replicas.iter().filter(|_| reads).map(watcher).collect()
}
