//! A twin for the length of one run: its clock, its replicas, and where it was asked for more than its fit had seen.

use std::sync::{Mutex, PoisonError};

use driver::{Control, Event, StageConfig, VirtualClock, simulate};
use record::{Model, Prediction, StageEnd, Target};
use session::Session;
use twin::Twin;

use super::server::TwinServer;
use crate::checked::CheckedSpec;
use crate::error::{Error, Result, require};
use crate::spec::TwinSpec;

const MAX_REPLICAS: u32 = 1024;

pub(crate) struct Predictor {
    pub twin: Twin,
    pub clock: VirtualClock,
    state: Mutex<(TwinServer, Prediction)>,
}

/// Refuses what a twin cannot model, which would otherwise be left out in silence.
pub(crate) fn check(checked: &CheckedSpec, spec: &TwinSpec) -> Result<()> {
    spec.twin.check().map_err(Error::Input)?;
    require!((1..=MAX_REPLICAS).contains(&spec.replicas), "--replicas is from 1 to {MAX_REPLICAS}");
    let (load, workload) = (&checked.spec.load, &checked.workload);
    let unknown = [
        (!checked.classes.is_empty(), "a class with a model or an API of its own"),
        (workload.has_batches() || workload.has_documents(), "embeddings or rerank"),
        (workload.has_images(), "images"),
        (workload.has_audio(), "transcription"),
        (!workload.adapters().is_empty(), "adapters"),
        (checked.answers_freely(), "the length of an answer; give --output-tokens"),
        (checked.spec.output.save_text, "text, for --save-text"),
        (load.idle_timeout.is_some() || load.drain.is_some(), "--idle-timeout or --drain"),
    ];
    match unknown.into_iter().find(|(is_asked, _)| *is_asked) {
        Some((_, what)) => Err(Error::Input(format!("a twin cannot predict {what}"))),
        None => Ok(()),
    }
}

impl Predictor {
    pub fn new(TwinSpec { twin, replicas, routing }: TwinSpec) -> Self {
        let prediction = Prediction {
            replicas,
            routing: routing.to_string(),
            ttft_error: twin
                .largest_error(|it| Some(it.error.ttft_p50.abs().max(it.error.ttft_p90.abs())))
                .unwrap_or(0.0),
            tpot_error: twin.largest_error(|it| it.error.tpot_mean).unwrap_or(0.0),
            e2e_error: twin.largest_error(|it| Some(it.error.e2e_mean)).unwrap_or(0.0),
            ..Prediction::default()
        };
        let state = Mutex::new((TwinServer::new(&twin, replicas, routing), prediction));
        Self { twin, clock: VirtualClock::default(), state }
    }

    /// The server that it stands for. Whatever knows only of `simulated` then also knows that nothing was measured.
    pub fn target(&self) -> Target {
        let context_tokens = self.twin.context_tokens.map(u64::from);
        let model = Model { id: self.twin.model.clone(), context_tokens, ..Model::default() };
        Target { engine: self.twin.engine, simulated: true, models: vec![model], ..Target::default() }
    }

    pub fn drive(
        &self,
        stage: &StageConfig,
        sessions: impl Iterator<Item = Session>,
        control: &Control,
        on_event: impl FnMut(Event),
    ) -> StageEnd {
        let (server, prediction) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let end = simulate(stage, sessions, (server, &self.clock), control, on_event);
        let beyond = server.end_load().beyond(&self.twin.seen);
        if !stage.warmup && !beyond.is_empty() {
            prediction.beyond_evidence.insert(stage.index, beyond);
        }
        end
    }

    /// What `run.json` says of the stages so far.
    pub fn prediction(&self) -> Prediction {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }
}
