//! TensorRT-LLM's per-request records, for a front end with one context and one generation server.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Config;
use crate::api::Reply;
use crate::engine::Timeline;

/// What each handing-on of a request takes, within a server or between two.
const HOP: Duration = Duration::from_micros(100);
/// From the front end to the context server's queue.
pub const INTAKE: Duration = HOP.saturating_mul(2);
/// From the end of the prefill to the front end's first token, without the KV transfer itself.
pub const HANDOVER: Duration = HOP.saturating_mul(7);

/// That of an 8B Llama at 16 bits: keys and values, 32 layers, 8 heads of 128.
const KV_BYTES_PER_TOKEN: u64 = 2 * 32 * 8 * 128 * 2;
/// Stamps are on a steady clock that started long before the server did.
const UPTIME: Duration = Duration::from_secs(100_000);
const MAX_RECORDS: usize = 100_000;

struct Record {
    id: u64,
    prompt_tokens: u32,
    output_tokens: u32,
    times: Timeline,
}

/// The records that no one has fetched yet. The oldest make way for new ones.
#[derive(Default)]
pub struct Records(VecDeque<Record>);

impl Records {
    pub fn push(&mut self, reply: &Reply) {
        if self.0.len() == MAX_RECORDS {
            self.0.pop_front();
        }
        let Reply { id, prompt_tokens, output_tokens, timeline: times, .. } = *reply;
        self.0.push_back(Record { id, prompt_tokens, output_tokens, times });
    }

    /// The body of `/perf_metrics`.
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
            "ctx_perf_metrics": self.half(context, 0, self.times.cached_tokens, config),
            "gen_perf_metrics": self.half(generation, self.output_tokens, 0, config),
        })
    }

    fn half(&self, timing: Value, steps: u32, cached_tokens: u32, config: &Config) -> Value {
        let blocks = |tokens: u32| (tokens as usize).div_ceil(config.block_tokens);
        let missed = blocks(self.prompt_tokens) - blocks(cached_tokens);
        json!({
            "request_id": self.id,
            "ctx_request_id": self.id,
            "perf_metrics": {
                "first_iter": 0,
                "last_iter": steps,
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
