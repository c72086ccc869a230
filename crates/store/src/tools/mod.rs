//! Other tools' results, mapped onto our keys by what they mean. One file for each tool.

mod aiperf;
mod guidellm;
mod inference_benchmarker;
mod lookalikes;
mod mapping;
mod vllm;

pub use aiperf::is_request_record as is_aiperf_request_record;
pub use lookalikes::unsupported_tool;
use mapping::ReadResult;
use serde_json::Value;

use crate::collected::{Collected, SIMULATED_TAG};

/// Tried in order. Each gives `None` for a document that is not its tool's.
const READERS: [fn(&Value) -> Option<ReadResult>; 4] =
    [inference_benchmarker::read, guidellm::read, aiperf::read, vllm::read];

/// The run in `document`, or `None` if no tool's reader recognises it.
pub fn read(document: &Value) -> Option<ReadResult> {
    let mut result = READERS.iter().find_map(|read| read(document))?;
    if let Ok(Collected { summary, .. }) = &mut result {
        summary.simulated = summary.tags.remove(SIMULATED_TAG).is_some_and(|value| value == "true");
    }
    Some(result)
}
