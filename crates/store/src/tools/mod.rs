//! Other tools' results, mapped onto our keys by what they mean. One file for each tool.

mod aiperf;
mod guidellm;
mod inference_benchmarker;
mod inference_perf;
mod lookalikes;
mod mapping;
mod requests;
mod sglang;
mod vllm;

pub use aiperf::is_request_record as is_aiperf_request_record;
pub use lookalikes::unsupported_tool;
use mapping::ReadResult;
pub use requests::{result_beside, single_requests, timed_loads};
use serde_json::Value;

use crate::collected::{Collected, PREDICTED_TAG, SIMULATED_TAG};

/// Tried in order. Each gives `None` for a document that is not its tool's.
const READERS: [fn(&Value) -> Option<ReadResult>; 6] = [
    inference_benchmarker::read,
    guidellm::read,
    aiperf::read,
    inference_perf::read,
    sglang::read,
    vllm::read,
];

/// The run in `document`, or `None` if no tool's reader recognises it.
pub fn read(document: &Value) -> Option<ReadResult> {
    let mut result = READERS.iter().find_map(|read| read(document))?;
    if let Ok(Collected { summary, .. }) = &mut result {
        let mut is_marked = |tag| summary.tags.remove(tag).is_some_and(|value| value == "true");
        (summary.simulated, summary.predicted) = (is_marked(SIMULATED_TAG), is_marked(PREDICTED_TAG));
    }
    Some(result)
}
