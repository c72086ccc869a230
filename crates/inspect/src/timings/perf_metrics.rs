//! Reads one record of TensorRT-LLM's `/perf_metrics`.

use std::time::Duration;

use record::ServerTiming;
use serde_json::Value;

use super::stamps::{Disaggregated, FRONT_ARRIVAL, Stamps, server_name};
use super::{rules, segments};

/// A record's phases, and the consistency rules that it breaks; `None` if it is not TensorRT-LLM's. `tolerance` is
/// how far the clocks of two machines may disagree.
pub fn timing(record: &Value, tolerance: Duration) -> Option<ServerTiming> {
    let has_any = |keys: &[&str]| keys.iter().any(|key| record.get(key).is_some());
    if has_any(&["ctx_perf_metrics", "gen_perf_metrics", "ctx_server", "gen_server", FRONT_ARRIVAL]) {
        let parts = Disaggregated {
            record,
            front: Stamps::of_front_end(record),
            context: Stamps::of_worker("context ", &record["ctx_perf_metrics"]),
            generation: Stamps::of_worker("generation ", &record["gen_perf_metrics"]),
        };
        let tolerance_ms = tolerance.as_secs_f64() * 1e3;
        return Some(ServerTiming {
            id: request_id(&record["gen_perf_metrics"]),
            phases_ms: segments::disaggregated(&parts, tolerance_ms),
            kv_transfer_bytes: parts.generation.transfer_bytes(),
            context_server: server_name(&record["ctx_server"]).map(str::to_owned),
            generation_server: server_name(&record["gen_server"]).map(str::to_owned),
            broken: rules::disaggregated(&parts, tolerance_ms),
        });
    }
    has_any(&["perf_metrics"]).then(|| {
        let worker = Stamps::of_worker("", record);
        ServerTiming {
            id: request_id(record),
            phases_ms: segments::aggregated(worker),
            kv_transfer_bytes: worker.transfer_bytes(),
            broken: rules::aggregated(worker),
            ..ServerTiming::default()
        }
    })
}

fn request_id(item: &Value) -> Option<String> {
    match &item["request_id"] {
        Value::Number(id) => Some(id.to_string()),
        id => id.as_str().map(str::to_owned),
    }
}
