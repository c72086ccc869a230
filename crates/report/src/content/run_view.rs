//! What a report says of a run as a whole: its title, its server and its workload.

use analysis::{StageDetail, StageSummary};
use record::{Engine, Target};

use super::distinct;
use crate::RunView;
use crate::numbers::plural;

pub(super) const SIMULATED: &str = "SIMULATED: these figures describe no real hardware.";
const PREDICTED: &str = "PREDICTED: these figures come from a twin of the server, and were not measured.";

/// The engine and its version; `None` for an unknown engine.
pub fn server_name(target: &Target) -> Option<String> {
    let version = target.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    match target.engine {
        _ if target.simulated => Some("simulator".into()),
        Engine::Unknown => None,
        engine => Some(format!("{engine}{version}")),
    }
}

impl<'a> RunView<'a> {
    /// The engine and its version, as far as they are known.
    pub(crate) fn server(&self) -> Option<String> {
        let fleet =
            self.info.and_then(|info| info.prediction.as_ref()).filter(|prediction| prediction.replicas > 1);
        match fleet {
            Some(fleet) => Some(format!("{} twins, {} routing", fleet.replicas, fleet.routing)),
            None if self.summary.predicted => Some("twin".into()),
            None if self.simulated() => Some("simulator".into()),
            None => server_name(&self.summary.target),
        }
    }

    /// A sentence for figures that were not measured on real hardware.
    pub(super) fn provenance(&self) -> Option<&'static str> {
        if self.summary.predicted { Some(PREDICTED) } else { self.simulated().then_some(SIMULATED) }
    }

    pub(crate) fn simulated(&self) -> bool {
        (self.summary.simulated || self.summary.target.simulated) && !self.summary.predicted
    }

    /// The models, the load where there is only one, and the server.
    pub(crate) fn title(&self) -> String {
        let stages = &self.summary.stages;
        let models =
            distinct(stages.iter().map(|stage| stage.model.as_str()).filter(|model| !model.is_empty()));
        let arms = distinct(stages.iter().filter_map(|stage| stage.arm.as_ref())).len();
        let loads = distinct(stages.iter().map(|stage| stage.load.in_words()));
        let parts = [
            (arms > 0).then(|| plural(arms as u64, "arm")),
            Some(if models.len() > 1 { plural(models.len() as u64, "model") } else { models.concat() }),
            (loads.len() == 1).then(|| loads.concat()),
            self.server().filter(|_| arms == 0),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() { self.name.into() } else { parts.join(" · ") }
    }

    /// The workload in one line, with the default lengths where the user gave none.
    pub(crate) fn workload(&self) -> String {
        let mut line = self.summary.workload.clone();
        let loads = || self.summary.stages.iter().map(|stage| &stage.load);
        let inputs = distinct(loads().filter_map(|load| load.input_tokens.as_deref()));
        let outputs = distinct(loads().filter_map(|load| load.output_tokens.as_deref()));
        for (side, lengths) in [(", input ", inputs), (", output ", outputs)] {
            if let [only] = lengths[..]
                && !line.is_empty()
                && !line.contains(side)
            {
                line += &format!("{side}{only} tokens");
            }
        }
        line
    }

    pub(crate) fn detail_of(&self, stage: &StageSummary) -> Option<&'a StageDetail> {
        // The analysis lists stages in the order of their indices.
        let details = &self.detail?.stages;
        details.get(details.binary_search_by_key(&stage.index, |detail| detail.index).ok()?)
    }

    /// Whether it sent one prompt a few times, so that single requests say more than percentiles.
    pub(super) fn is_small_prompt_run(&self) -> bool {
        let listed = |stage: &StageSummary| {
            stage.requests.planned == 0
                || self.detail_of(stage).is_some_and(|detail| !detail.requests.is_empty())
        };
        let prompt = self.info.and_then(|info| info.settings.get("prompt"));
        // Embeddings, rerank and speech write nothing, which is all that such a table is about.
        let writes = |stage: &StageSummary| {
            stage.requests.ok == 0
                || stage.output_tokens.is_some()
                || (stage.streamed && stage.audio_ms.is_none())
        };
        prompt.is_some_and(|prompt| !prompt.is_null())
            && self.summary.stages.iter().all(writes)
            && self.summary.stages.iter().all(|stage| listed(stage) && stage.slo.is_none())
    }
}
