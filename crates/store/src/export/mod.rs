//! Writes our runs in other tools' formats and under their formulas, for the dashboards that read those.

pub(crate) mod benchmarker;
mod metadata;
mod vllm;

use analysis::definitions::{Restatement, Tool};
pub use benchmarker::restated_results as benchmarker_results;
use record::RunInfo;
use serde_json::Value;

use crate::collected::Collected;

/// The result files of the restatement's tool: vLLM has one for each stage, and inference-benchmarker one for
/// each model. The other tools have none.
pub fn documents(run: &Collected, info: &RunInfo, restated: &Restatement) -> Vec<Value> {
    match restated.tool {
        Tool::Vllm => restated.stages.iter().map(|stage| vllm::document(run, info, stage)).collect(),
        Tool::InferenceBenchmarker => {
            let mut models: Vec<&str> = Vec::new();
            for stage in &restated.stages {
                if !models.contains(&stage.model.as_str()) {
                    models.push(&stage.model);
                }
            }
            models.into_iter().map(|model| benchmarker::document(run, info, restated, model)).collect()
        }
        Tool::Aiperf | Tool::Guidellm => Vec::new(),
    }
}
