//! TensorRT-LLM's `/perf_metrics` route, for a front end with one context and one generation server.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Config;
use crate::api::Reply;
use crate::engine::Timeline;
use crate::engine::disaggregation::{HOP, INTAKE};

/// As in an 8B Llama: keys and values, 32 layers, 8 heads of 128 dimensions, 2 bytes each.
const KV_BYTES_PER_TOKEN: u64 = 2 * 32 * 8 * 128 * 2;
/// Added to every timestamp, because the real server's monotonic clock starts long before the server does.
const UPTIME: Duration = Duration::from_secs(100_000);
const MAX_RECORDS: usize = 100_000;

struct Record {
    id: u64,
    prompt_tokens: u32,
    output_tokens: u32,
    times: Timeline,
}

/// The records that have not been fetched yet. Beyond `MAX_RECORDS`, the oldest are dropped.
#[derive(Default)]
pub struct PerfMetrics(VecDeque<Record>);

impl PerfMetrics {
    pub fn push(&mut self, reply: &Reply) {
        if self.0.len() == MAX_RECORDS {
            self.0.pop_front();
        }
        let Reply { id, prompt_tokens, output_tokens, timeline: times, .. } = *reply;
        self.0.push_back(Record { id, prompt_tokens, output_tokens, times });
    }

    /// The body of `/perf_metrics`. Reading it removes the records, as on the real server.
    pub fn drain(&mut self, config: &Config) -> String {
        let items: Vec<_> = self.0.drain(..).map(|record| record.to_json(config).to_string()).collect();
        format!("[{}]", items.join(","))
    }
}

impl Record {
    fn to_json(&self, config: &Config) -> Value {
        let Timeline { arrival, scheduled, prefilled, first_token, last_token, .. } = self.times;
        let at = |time: Duration| (UPTIME + time).as_secs_f64();
        let context = json!({
            "server_arrival_time": at(arrival + HOP),
            "arrival_time": at(arrival + INTAKE),
            "first_scheduled_time": at(scheduled),
            "first_token_time": at(prefilled),
            "server_first_token_time": at(prefilled + HOP),
            "last_token_time": at(prefilled),
        });
        let generation = json!({
            "server_arrival_time": at(prefilled + 2 * HOP),
            "arrival_time": at(prefilled + 3 * HOP),
            "kv_cache_size": u64::from(self.prompt_tokens.max(1)) * KV_BYTES_PER_TOKEN,
            "kv_cache_transfer_start": at(prefilled + 4 * HOP),
            "kv_cache_transfer_end": at(first_token - 3 * HOP),
            "first_scheduled_time": at(first_token - 2 * HOP),
            "first_token_time": at(first_token - HOP),
            "server_first_token_time": at(first_token - HOP),
            "last_token_time": at(last_token - HOP),
        });
        json!({
            "ctx_server": "sim-context:8001",
            "gen_server": "sim-generation:8002",
            "disagg_server_arrival_time": at(arrival),
            "disagg_server_first_token_time": at(first_token),
            "ctx_perf_metrics": self.worker_json(context, 0, self.times.cached_tokens, config),
            "gen_perf_metrics": self.worker_json(generation, self.output_tokens, 0, config),
        })
    }

    /// The context or the generation server's part of the record.
    fn worker_json(&self, timing: Value, iterations: u32, cached_tokens: u32, config: &Config) -> Value {
        let blocks = |tokens: u32| (tokens as usize).div_ceil(config.block_tokens);
        let missed = blocks(self.prompt_tokens) - blocks(cached_tokens);
        json!({
            "request_id": self.id,
            "ctx_request_id": self.id,
            "perf_metrics": {
                "first_iter": 0,
                "last_iter": iterations,
                "timing_metrics": timing,
                "kv_cache_metrics": {
                    "num_total_allocated_blocks": missed,
                    "num_new_allocated_blocks": missed,
                    "num_reused_blocks": blocks(cached_tokens),
                    "num_missed_blocks": missed,
                },
            },
        })
    }
}
