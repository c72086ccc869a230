//! One run, from finding the server to saving the results.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use analysis::Analysis;
use inspect::discovery::{SelectError, select_models};
use inspect::engines::profile;
use record::{ClientInfo, Nanos, RunInfo, Search, Stop, Target};
use serde_json::{Map, Value};
use store::{RunFolder, SavedRun};

use crate::arm::Arm;
use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::saved::write_results;
use crate::server::Server;
use crate::sink::Status;
use crate::stage::StageRunner;
use crate::strategy::LoadPlan;

/// How a front end would ask for the same run again. It is saved in `run.json`.
#[derive(Debug, Clone, Default)]
pub struct Invocation {
    /// The settings, with the keys of a scenario file.
    pub settings: Map<String, Value>,
    /// A shell command.
    pub command: String,
}

/// A run that has figures to show.
pub struct Outcome {
    pub info: RunInfo,
    pub analysis: Analysis,
    pub verdict: Verdict,
    /// Where its `report.html` is. An error says where the records are, and how to complete the folder.
    pub report: Result<PathBuf>,
    /// What the user should know of how the records were saved and read.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Every gate held.
    Passed,
    /// A gate failed, or records were lost.
    Failed,
    /// None of several models could be measured.
    NoModelMeasured,
    Interrupted,
}

pub(crate) fn run(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    mut folder: RunFolder,
    invocation: Invocation,
) -> Result<Outcome> {
    if folder.local() != folder.location() {
        run.recorder
            .note(format_args!("until they are uploaded, the records are in {}", folder.local().display()));
    }
    let server = Server::discover(run.checked, run.clock, &run.interrupted, &run.recorder)?;
    let info = describe(run, &server.target, plan.search(), invocation)?;
    run.recorder.status(Status::ServerFound { info: Arc::new(info.clone()), clock: run.clock });

    let mut stages = StageRunner::new(run, &folder, info);
    let any_measured = measure_each_model(run, plan, server, &mut stages)?;
    run.recorder.status(Status::Finished);
    let StageRunner { info, halted, .. } = stages;
    if info.stages.is_empty() && run.is_interrupted() {
        return Err(Error::Interrupted);
    }

    let mut saved = SavedRun::from(folder.records(&info).map_err(Error::storage)?).sealing();
    let (info, analysis) = saved.analyse().map_err(Error::storage)?;
    let loss = run.recorder.loss_notice();
    let is_whole = loss.is_none() && halted != Some(Stop::StorageFailed);
    let notices = saved.notices().into_iter().chain(loss).collect();
    let report = save(saved, folder, &analysis, &info);
    let verdict = match analysis.summary.passed() && is_whole {
        _ if run.is_interrupted() => Verdict::Interrupted,
        true => Verdict::Passed,
        false if any_measured => Verdict::Failed,
        false => Verdict::NoModelMeasured,
    };
    Ok(Outcome { info, analysis, verdict, report, notices })
}

/// The run's description before its first stage, with keys hidden.
fn describe(
    run: &RunContext<'_>,
    target: &Target,
    search: Option<Search>,
    invocation: Invocation,
) -> Result<RunInfo> {
    let (checked, spec) = (run.checked, &run.checked.spec);
    let proxy =
        checked.access.proxy(&checked.access.first().endpoint)?.map(|proxy| proxy.endpoint.to_string());
    if let Some(proxy) = &proxy {
        run.recorder
            .note(format_args!("requests go through the proxy {proxy}, whose delay is in the figures"));
    }
    let origin = Nanos::from(run.clock.origin_unix());
    let start_at =
        spec.load.start_at.map(|start| Nanos::from(start.duration_since(UNIX_EPOCH).unwrap_or_default()));
    let mut info = RunInfo {
        format: record::FORMAT,
        id: checked.run_id.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        origin_unix_ns: origin.0,
        urls: checked.urls(),
        seed: spec.workload.seed,
        salt: checked.salt.clone(),
        shard: spec.load.shard,
        start_at: start_at.map(|start| start - origin),
        tags: spec.output.tags.clone(),
        settings: invocation.settings,
        command: invocation.command,
        workload: checked.workload.description(),
        tokenizer: spec.workload.tokenizer.clone(),
        target: target.clone(),
        client: ClientInfo {
            os: std::env::consts::OS.into(),
            cores: checked.cores as u32,
            open_files_limit: checked.open_files,
            proxy,
        },
        slo: spec.gates.slo.as_ref().map(ToString::to_string),
        max_error_rate: spec.gates.max_error_rate,
        prices: spec.arms.prices,
        gpus: spec.arms.gpus.filter(|&gpus| gpus > 0),
        search,
        ..RunInfo::default()
    };
    checked.redactor.redact_info(&mut info);
    Ok(info)
}

/// Returns whether any model ran all of its stages.
///
/// A lone model that cannot be measured is an error. Among several it gets a failed stage, and the others go on.
fn measure_each_model(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    mut server: Server,
    stages: &mut StageRunner<'_>,
) -> Result<bool> {
    let (models, unmatched) = choose_models(run, plan, &server.target)?;
    let is_alone = models.len() + unmatched.len() == 1;
    let api = run.checked.api.unwrap_or(profile(server.target.engine).api);
    let first_level =
        if let LoadPlan::Fixed(levels) = plan { levels[0].clone() } else { Level::one_stream() };
    let mut any_measured = false;
    for (index, model) in models.iter().enumerate() {
        if stages.is_over() {
            break;
        }
        // A model is prepared just before its stages, as a server may hold only one in memory.
        let measured = prepare_arm(run, &mut server, model)
            .and_then(|arm| measure_arm(run, plan, &arm, models.len() - index, stages));
        match measured {
            Ok(()) => any_measured = true,
            Err(_) if run.is_interrupted() => {}
            Err(error) if is_alone && stages.info.stages.is_empty() => return Err(error),
            Err(error) => stages.add_failed_stage(model, api, &first_level, error.to_string()),
        }
    }
    for pattern in unmatched {
        stages.add_failed_stage(&pattern, api, &first_level, "the server has no such model".into());
    }
    Ok(any_measured)
}

/// Also brings `server` up to date with what the preflight requests showed.
fn prepare_arm(run: &RunContext<'_>, server: &mut Server, model: &str) -> Result<Arm> {
    loop {
        let released_keys = run.checked.access.released_keys();
        match Arm::prepare(run, server, model) {
            // With its key, the server may also say more about itself.
            Err(_) if run.checked.access.released_keys() > released_keys => {
                *server = Server::discover(run.checked, run.clock, &run.interrupted, &run.recorder)?;
            }
            prepared => return prepared.inspect(|arm| *server = arm.server.clone()),
        }
    }
}

/// The models to measure, and the patterns that matched none.
fn choose_models(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    target: &Target,
) -> Result<(Vec<String>, Vec<String>)> {
    let patterns = &run.checked.spec.arms.models;
    let (models, unmatched) = match select_models(target, patterns) {
        Err(SelectError::NoMatch { patterns, matched, .. }) if !matched.is_empty() => (matched, patterns),
        other => (other.map_err(Error::input)?, Vec::new()),
    };
    require!(
        models.len() == 1 || !matches!(plan, LoadPlan::Capacity { .. }),
        "`capacity` takes one model, but --model means {}",
        models.join(", ")
    );
    if !patterns.is_empty() && models.iter().any(|model| !patterns.contains(model)) {
        run.recorder.status(Status::Progress(format!(
            "--model {} means {}",
            patterns.join(","),
            models.join(", ")
        )));
    }
    Ok((models, unmatched))
}

/// `arms_left` counts this arm too.
fn measure_arm(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    arm: &Arm,
    arms_left: usize,
    stages: &mut StageRunner<'_>,
) -> Result<()> {
    let (info, redactor) = (&mut stages.info, &run.checked.redactor);
    info.preflight.insert(redactor.redacted(&arm.stage.model), arm.findings.clone());
    info.target = arm.server.target.clone();
    redactor.redact_target(&mut info.target);

    let mut strategy = plan.strategy(run.checked, arm);
    strategy.levels_to_check().iter().try_for_each(|level| arm.check_fit(run, info, level))?;
    if let Some(count) = strategy.stage_count() {
        run.recorder.status(Status::ExpectStages((info.stages.len() + count * arms_left) as u32));
    }
    stages.run_strategy(arm, &mut *strategy)
}

/// Completes the folder, uploads it if need be, and returns where its report is.
fn save(mut saved: SavedRun, folder: RunFolder, analysis: &Analysis, info: &RunInfo) -> Result<PathBuf> {
    let (report, local) = (folder.location().join(store::REPORT), folder.local().to_owned());
    saved.seal(|| write_results(&local, analysis, info)).map_err(|error| {
        let local = local.to_string_lossy();
        let quoted = shlex::try_quote(&local).unwrap_or_default();
        Error::Storage(format!(
            "{error}\nOnce that is mended, this completes the run from its journal: tokometer report {quoted}"
        ))
    })?;
    folder.close().map_err(Error::storage)?;
    Ok(report)
}
