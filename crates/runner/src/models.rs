//! Measures the chosen models of one server, each after the other.

use std::sync::Arc;

use inspect::discovery::{SelectError, select_models, unlisted_error};
use inspect::engines::profile;
use record::Target;

use crate::arm::Arm;
use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::prediction::Predictor;
use crate::server::Server;
use crate::sink::Status;
use crate::stage::StageRunner;
use crate::strategy::LoadPlan;

/// Returns whether any model ran all of its stages.
///
/// A lone model that cannot be measured is an error. Among several it gets a failed stage, and the others go on.
pub(crate) fn measure_each_model(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    stages: &mut StageRunner<'_>,
) -> Result<bool> {
    let mut server = Server::discover(run.checked, run.clock, &run.interrupted, &run.recorder)?;
    stages.info.target = server.target.clone();
    run.checked.redactor.redact_target(&mut stages.info.target);
    run.recorder.status(Status::ServerFound { info: Arc::new(stages.info.clone()), clock: run.clock });
    let (models, unmatched) = choose_models(run, plan, &server.target)?;
    let is_alone = models.len() + unmatched.len() == 1;
    let api = run.checked.api.unwrap_or(profile(server.target.engine).api);
    let first_level =
        if let LoadPlan::Fixed(levels) = plan { levels[0].clone() } else { Level::one_stream() };
    let mut any_measured = false;
    for (index, model) in models.iter().enumerate() {
        if stages.is_over(run) {
            break;
        }
        // A model is prepared just before its stages, as a server may hold only one in memory.
        let measured = Arm::prepare(run, &mut server, model)
            .and_then(|arm| measure_arm(run, plan, &arm, models.len() - index, stages));
        match measured {
            Ok(()) => any_measured = true,
            Err(_) if run.is_interrupted() => {}
            Err(error) if is_alone && stages.info.stages.is_empty() => return Err(error),
            Err(error) => stages.add_failed_stage(run, model, api, &first_level, error.to_string()),
        }
    }
    for pattern in unmatched {
        stages.add_failed_stage(run, &pattern, api, &first_level, "the server has no such model".into());
    }
    Ok(any_measured)
}

/// Runs the stages on the twin that stands in for the server.
pub(crate) fn predict(
    run: &RunContext<'_>,
    plan: &LoadPlan,
    predictor: &Predictor,
    stages: &mut StageRunner<'_>,
) -> Result<bool> {
    (stages.info.urls, stages.info.client.proxy) = Default::default();
    stages.info.prediction = Some(predictor.prediction());
    let measured = measure_arm(run, plan, &Arm::of_twin(run, predictor)?, 1, stages);
    stages.info.prediction = Some(predictor.prediction());
    measured.map(|()| true)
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
        models.len() == 1 || !matches!(plan, LoadPlan::Capacity { .. } | LoadPlan::Fit { .. }),
        "this command takes one model, but --model means {}",
        models.join(", ")
    );
    for model in models.iter().filter(|model| unlisted_error(target, model).is_some()) {
        run.recorder.note(format_args!("the server does not list {model}, so that name is sent as typed"));
    }
    let is_typed = |model: &String| patterns.iter().any(|pattern| pattern.trim_start_matches('=') == model);
    if !patterns.is_empty() && !models.iter().all(is_typed) {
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

    plan.check_arm(arm)?;
    let mut strategy = plan.strategy(run.checked, arm);
    strategy.levels_to_check().iter().try_for_each(|level| arm.check_fit(run, info, level))?;
    if let Some(count) = strategy.stage_count() {
        run.recorder.status(Status::ExpectStages((info.stages.len() + count * arms_left) as u32));
    }
    stages.run_strategy(run, arm, &mut *strategy)
}
