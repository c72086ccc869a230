//! The records of TensorRT-LLM's `/perf_metrics`, as time stamps that may each be missing or wrong.

use std::time::Duration;

use record::ServerTiming;
use serde_json::Value;

use super::{rules, segments};

pub const FRONT_ARRIVAL: &str = "disagg_server_arrival_time";
pub const FRONT_FIRST_TOKEN: &str = "disagg_server_first_token_time";
pub const SERVER_ARRIVAL: &str = "server_arrival_time";
pub const ARRIVAL: &str = "arrival_time";
pub const SCHEDULED: &str = "first_scheduled_time";
pub const FIRST_TOKEN: &str = "first_token_time";
pub const SERVER_FIRST_TOKEN: &str = "server_first_token_time";
pub const LAST_TOKEN: &str = "last_token_time";
pub const TRANSFER_START: &str = "kv_cache_transfer_start";
pub const TRANSFER_END: &str = "kv_cache_transfer_end";
pub const TRANSFER_SIZE: &str = "kv_cache_size";

/// A JSON object of stamps, taken on one machine.
#[derive(Clone, Copy)]
pub struct Stamps<'a> {
    /// What messages put before a key.
    owner: &'static str,
    object: &'a Value,
}

impl<'a> Stamps<'a> {
    fn of_worker(owner: &'static str, item: &'a Value) -> Self {
        Self { owner, object: &item["perf_metrics"]["timing_metrics"] }
    }

    pub fn get(self, key: &'static str) -> Stamp<'a> {
        Stamp { owner: self.owner, key, value: &self.object[key] }
    }

    pub fn exist(self) -> bool {
        self.object.is_object()
    }

    /// Stamps that are both zero are the engine's way of saying that nothing was transferred.
    pub fn has_transfer(self) -> bool {
        let is_set = |key| !self.object[key].is_null() && self.object[key].as_f64() != Some(0.0);
        is_set(TRANSFER_START) || is_set(TRANSFER_END)
    }

    fn transfer_bytes(self) -> Option<u64> {
        self.get(TRANSFER_SIZE).positive().filter(|_| self.has_transfer()).map(|bytes| bytes as u64)
    }
}

#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub owner: &'static str,
    pub key: &'static str,
    pub value: &'a Value,
}

impl Stamp<'_> {
    pub fn positive(self) -> Option<f64> {
        self.value.as_f64().filter(|number| *number > 0.0)
    }

    /// Milliseconds to `later`, to the microsecond: finer digits are the rounding of large float seconds.
    pub fn until(self, later: Self) -> Option<f64> {
        Some(((later.positive()? - self.positive()?) * 1e6).round() / 1e3).filter(|ms| ms.is_finite())
    }
}

/// One request's way through a front end, a context worker and a generation worker.
pub struct Disaggregated<'a> {
    pub record: &'a Value,
    pub front: Stamps<'a>,
    pub context: Stamps<'a>,
    pub generation: Stamps<'a>,
}

/// Checks and breaks down one record; `None` if it is not TensorRT-LLM's.
pub fn timing(record: &Value, tolerance: Duration) -> Option<ServerTiming> {
    let has_any = |keys: &[&str]| keys.iter().any(|key| record.get(key).is_some());
    if has_any(&["ctx_perf_metrics", "gen_perf_metrics", "ctx_server", "gen_server", FRONT_ARRIVAL]) {
        let parts = Disaggregated {
            record,
            front: Stamps { owner: "", object: record },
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

pub fn server_name(name: &Value) -> Option<&str> {
    name.as_str().filter(|name| !name.trim().is_empty())
}

fn request_id(item: &Value) -> Option<String> {
    match &item["request_id"] {
        Value::Number(id) => Some(id.to_string()),
        id => id.as_str().map(str::to_owned),
    }
}
