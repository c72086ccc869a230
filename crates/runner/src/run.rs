//! What every run does around its stages: it describes itself before them, and saves its results after.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use analysis::Analysis;
use record::{ClientInfo, Nanos, RunInfo, Search, Stop};
use serde_json::{Map, Value};
use store::{RunFolder, SavedRun};

use crate::classes;
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::saved::write_results;
use crate::sender::Sender;
use crate::sink::Status;
use crate::stage::StageRunner;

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
    /// None of several models or arms could be measured.
    NoModelMeasured,
    Interrupted,
}

/// `measure` runs the stages, and returns whether any model or arm ran all of its own.
pub(crate) fn run(
    run: &RunContext<'_>,
    mut folder: RunFolder,
    info: RunInfo,
    sender: Sender,
    measure: impl FnOnce(&mut StageRunner) -> Result<bool>,
) -> Result<Outcome> {
    if folder.local() != folder.location() {
        run.recorder
            .note(format_args!("until they are uploaded, the records are in {}", folder.local().display()));
    }
    if run.checked.spec.output.save_text {
        run.recorder.save_texts_to(folder.texts().map_err(Error::storage)?);
    }
    let mut stages = StageRunner { folder: &folder, info, sender };
    let measured = measure(&mut stages);
    // A run that sent nothing leaves no file behind.
    let lost_texts = run.recorder.finish_texts(!stages.info.stages.is_empty()).err();
    let any_measured = measured?;
    let is_unreached = |stage: &u32| *stage as usize >= stages.info.stages.len();
    if let Some(stage) = run.checked.spec.arms.control.profiled_stage.filter(is_unreached) {
        run.recorder.note(format_args!("nothing was profiled, as there was no stage {}", stage + 1));
    }
    run.recorder.status(Status::Finished);
    let (info, halted) = (stages.info, stages.sender.halted());
    if info.stages.is_empty() && run.is_interrupted() {
        return Err(Error::Interrupted);
    }

    let mut saved = SavedRun::from(folder.records(&info).map_err(Error::storage)?).sealing();
    let (info, analysis) = saved.analyse().map_err(Error::storage)?;
    let lost_texts =
        lost_texts.map(|error| format!("error: the prompts and replies could not be saved: {error}"));
    let loss = run.recorder.loss_notice().or(lost_texts);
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

/// The run's description before its server is known, with keys hidden.
pub(crate) fn describe(
    run: &RunContext<'_>,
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
        client: ClientInfo {
            os: std::env::consts::OS.into(),
            cores: checked.cores as u32,
            open_files_limit: checked.open_files,
            proxy,
        },
        slo: spec.gates.slo.as_ref().map(ToString::to_string),
        class_slos: classes::own_targets(spec)
            .map(|(name, slo)| (checked.redactor.redacted(name), slo.to_string()))
            .collect(),
        max_error_rate: spec.gates.max_error_rate,
        prices: spec.arms.prices,
        gpus: spec.arms.gpus.filter(|&gpus| gpus > 0),
        search,
        ..RunInfo::default()
    };
    checked.redactor.redact_info(&mut info);
    Ok(info)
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
