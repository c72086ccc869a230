//! Gets the arms of a comparison ready for load, and keeps track of those that drop out.

use inspect::discovery::{select_models, thinks};
use protocol::Think;
use record::{Api, ArmInfo, RunInfo};

use super::plan::ArmPlan;
use super::serve::ServerProcess;
use crate::arm::Arm;
use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::server::Server;
use crate::sink::Status;
use crate::stage::StageRunner;

/// Two arms whose tokens for each word are this close have the same tokenizer, and differ only by the noise of the
/// calibration.
const SAME_TOKENIZER_TOLERANCE: f64 = 0.02;

pub(super) enum ArmState {
    Unprepared,
    Ready(Box<Arm>),
    Skipped,
    Failed(Error),
}

pub(super) struct Arms<'a> {
    pub runs: &'a [RunContext<'a>],
    pub plans: &'a [ArmPlan],
    pub states: Vec<ArmState>,
}

impl<'a> Arms<'a> {
    pub fn new(runs: &'a [RunContext<'a>], plans: &'a [ArmPlan]) -> Self {
        Self { runs, plans, states: runs.iter().map(|_| ArmState::Unprepared).collect() }
    }

    pub fn name(&self, position: usize) -> &'a str {
        self.runs[position].checked.arm_name.as_deref().unwrap_or_default()
    }

    pub fn ready(&self, position: usize) -> Option<&Arm> {
        if let ArmState::Ready(arm) = &self.states[position] { Some(arm) } else { None }
    }

    /// The positions of those that have been neither skipped nor failed.
    pub fn remaining(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len())
            .filter(|&at| matches!(self.states[at], ArmState::Unprepared | ArmState::Ready(_)))
    }

    pub fn error(&self, position: usize) -> Option<&Error> {
        if let ArmState::Failed(error) = &self.states[position] { Some(error) } else { None }
    }

    /// Sends an arm its preflight requests, after starting its server if that is ours to start. The server runs until
    /// the result is dropped. An arm that cannot be prepared drops out; an error means that no arm could be.
    pub fn prepare(&mut self, position: usize, stages: &mut StageRunner) -> Result<Option<ServerProcess>> {
        let (run, command) = (&self.runs[position], &self.plans[position].serve);
        let mut process = None;
        let server = if command.is_empty() {
            Server::discover(run.checked, run.clock, &run.interrupted, &run.recorder)
        } else {
            run.recorder.status(Status::Progress(format!("Starting the server for {}", self.name(position))));
            match ServerProcess::start(
                run,
                command,
                stages.folder.server_log(position).map_err(Error::storage)?,
            ) {
                Ok(started) => process.insert(started).wait_until_ready(run),
                Err(error @ Error::Input(_)) if stages.info.stages.is_empty() => return Err(error),
                Err(error) => Err(error),
            }
        };
        let prepared = server.and_then(|server| {
            let prepared = self.prepare_on(position, server, &mut stages.info);
            prepared.map_err(
                |error| if let Some(process) = &mut process { process.explain(error) } else { error },
            )
        });
        self.states[position] = match prepared {
            _ if run.is_interrupted() => return Ok(process),
            Ok(state) => state,
            Err(error) => ArmState::Failed(error),
        };
        Ok(process)
    }

    fn prepare_on(&self, position: usize, mut server: Server, info: &mut RunInfo) -> Result<ArmState> {
        let (run, name) = (&self.runs[position], self.name(position));
        let models = select_models(&server.target, &run.checked.spec.arms.models).map_err(Error::input)?;
        require!(models.len() == 1, "an arm has one model, but --model means {}", models.join(", "));
        let (model, redactor) = (&models[0], &run.checked.redactor);

        let is_asked_to_think = run.checked.spec.arms.request.think.is_some_and(|think| think != Think::Off);
        let listed = server.target.models.iter().find(|listed| listed.id == *model);
        let prepared = match is_asked_to_think && listed.and_then(thinks) == Some(false) {
            true => None,
            false => match Arm::prepare(run, &mut server, model) {
                Err(error) if is_asked_to_think && error.to_string().contains("support thinking") => None,
                other => Some(other?),
            },
        };
        let Some(mut arm) = prepared else {
            run.recorder.note(format_args!("{name} is skipped, as {model} cannot think"));
            let reason = redactor.redacted(format_args!("{model} cannot think"));
            arm_info(info, position).into_iter().for_each(|arm| arm.skipped = Some(reason.clone()));
            return Ok(ArmState::Skipped);
        };
        self.plans[position].levels.iter().try_for_each(|level| arm.check_fit(run, info, level))?;

        // The same words must go to both arms, if their replies are to be compared.
        let twin = (0..self.states.len()).find(|&other| self.has_same_prompts(position, &arm, other));
        if let Some(twin) = twin.and_then(|twin| self.ready(twin)) {
            arm.calibration.sizer = twin.calibration.sizer.clone();
        }
        let mut target = server.target;
        redactor.redact_target(&mut target);
        if info.stages.is_empty() && self.states.iter().all(|state| !matches!(state, ArmState::Ready(_))) {
            info.target = target.clone();
        }
        if let Some(saved) = arm_info(info, position) {
            saved.target = target;
            saved.preflight.insert(redactor.redacted(model), arm.findings.clone());
            saved.prompt_set = is_greedy(run, &arm).then_some(twin.unwrap_or(position) as u32);
        }
        Ok(ArmState::Ready(Box::new(arm)))
    }

    /// Whether `arm`, at `position`, would be sent what the prepared arm at `other` is.
    fn has_same_prompts(&self, position: usize, arm: &Arm, other: usize) -> bool {
        let Some(other_arm) = self.ready(other) else { return false };
        let [own, others] = [position, other].map(|at| self.runs[at].checked);
        let [own_ratio, other_ratio] =
            [arm, other_arm].map(|arm| arm.calibration.sizer.tokens_per_word().unwrap_or(1.0));
        let has_same_words = self.plans[position].text_set == self.plans[other].text_set
            && (own_ratio / other_ratio - 1.0).abs() < SAME_TOKENIZER_TOLERANCE;
        own.spec.workload == others.spec.workload && (has_same_words || own.workload.has_text())
    }

    /// Gives an arm that failed before its first stage a row in the results.
    pub fn add_failed_stage(&self, position: usize, load: usize, stages: &mut StageRunner) {
        let (run, Some(error)) = (&self.runs[position], self.error(position)) else { return };
        let (model, api) = (run.checked.spec.arms.models.concat(), run.checked.api.unwrap_or(Api::Chat));
        stages.add_failed_stage(run, &model, api, &self.plans[position].levels[load], error.to_string());
    }
}

fn arm_info(info: &mut RunInfo, position: usize) -> Option<&mut ArmInfo> {
    info.versus.as_mut()?.arms.get_mut(position)
}

/// Whether its requests ask for temperature 0.
fn is_greedy(run: &RunContext, arm: &Arm) -> bool {
    let request = &run.checked.spec.arms.request;
    let temperature = match request.extra_body.get("temperature") {
        Some(value) => value.as_f64(),
        None => arm
            .findings
            .fields
            .iter()
            .any(|field| field == "temperature")
            .then(|| request.temperature.unwrap_or(0.0)),
    };
    temperature == Some(0.0)
}
