//! The timestamps in a record of TensorRT-LLM's `/perf_metrics`. Any of them may be missing or wrong.

use serde_json::Value;

// The record's keys. `FRONT_` times are taken by the front end of a disaggregated server, `SERVER_` times by a
// worker's HTTP server, and the others by its engine. All are in seconds.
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

/// A JSON object of timestamps that were taken on one machine.
#[derive(Clone, Copy)]
pub struct Stamps<'a> {
    /// Names the machine in messages, such as `"context "`.
    prefix: &'static str,
    object: &'a Value,
}

impl<'a> Stamps<'a> {
    /// The front end's timestamps, which are at the top level of a disaggregated record.
    pub fn of_front_end(record: &'a Value) -> Self {
        Self { prefix: "", object: record }
    }

    pub fn of_worker(prefix: &'static str, item: &'a Value) -> Self {
        Self { prefix, object: &item["perf_metrics"]["timing_metrics"] }
    }

    pub fn get(self, key: &'static str) -> Stamp<'a> {
        Stamp { prefix: self.prefix, key, value: &self.object[key] }
    }

    /// Whether the record has this object at all.
    pub fn exist(self) -> bool {
        self.object.is_object()
    }

    /// Whether a KV cache was transferred. If not, the engine leaves both timestamps out or sets them to zero.
    pub fn has_transfer(self) -> bool {
        let is_set = |key| !self.object[key].is_null() && self.object[key].as_f64() != Some(0.0);
        is_set(TRANSFER_START) || is_set(TRANSFER_END)
    }

    pub fn transfer_bytes(self) -> Option<u64> {
        self.get(TRANSFER_SIZE).positive().filter(|_| self.has_transfer()).map(|bytes| bytes as u64)
    }
}

/// One value of a record, with its name for messages.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub prefix: &'static str,
    pub key: &'static str,
    pub value: &'a Value,
}

impl Stamp<'_> {
    /// The value, if it is a number above zero.
    pub fn positive(self) -> Option<f64> {
        self.value.as_f64().filter(|number| *number > 0.0)
    }

    /// Milliseconds to `later`. It is rounded to the microsecond, because finer digits are floating-point error.
    pub fn ms_until(self, later: Self) -> Option<f64> {
        Some(((later.positive()? - self.positive()?) * 1e6).round() / 1e3).filter(|ms| ms.is_finite())
    }
}

/// The timestamps of one request at the front end, the context (prefill) worker and the generation worker.
pub struct Disaggregated<'a> {
    pub record: &'a Value,
    pub front: Stamps<'a>,
    pub context: Stamps<'a>,
    pub generation: Stamps<'a>,
}

/// A server's name, unless it is missing or blank.
pub fn server_name(name: &Value) -> Option<&str> {
    name.as_str().filter(|name| !name.trim().is_empty())
}
