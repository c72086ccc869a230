//! The rules that a TensorRT-LLM record must keep. One fault breaks one rule: a bad stamp is not also compared.

use record::{BrokenRule, excerpt};
use serde_json::Value;

use super::stamps::*;

/// A context worker makes one token, so its last is the one that it sent first.
const CONTEXT_TAIL_MS: f64 = 1.0;

#[derive(Default)]
struct Verdict(Vec<BrokenRule>);

impl Verdict {
    fn breaks(&mut self, rule: &str, example: String) {
        if self.0.iter().all(|broken| broken.rule != rule) {
            self.0.push(BrokenRule { rule: rule.to_owned(), example });
        }
    }

    fn positive(&mut self, rule: &str, stamp: Stamp) {
        if stamp.positive().is_none() {
            self.breaks(rule, format!("{}{} is {}", stamp.owner, stamp.key, shown(stamp.value)));
        }
    }

    /// A time need not be there unless it is `required`.
    fn time(&mut self, stamp: Stamp, required: bool) {
        if !stamp.value.is_null() {
            self.positive("times_positive", stamp);
        } else if required {
            self.positive("times_present", stamp);
        }
    }

    fn order(&mut self, rule: &str, first: Stamp, then: Stamp, tolerance_ms: f64) {
        if let Some(late_ms) = then.until(first).filter(|ms| *ms > tolerance_ms) {
            self.breaks(rule, is_after(first, late_ms, then));
        }
    }

    fn worker(&mut self, worker: Stamps) {
        for key in [SERVER_ARRIVAL, ARRIVAL, SCHEDULED, FIRST_TOKEN, SERVER_FIRST_TOKEN, LAST_TOKEN] {
            self.time(worker.get(key), [ARRIVAL, FIRST_TOKEN].contains(&key));
        }
        self.order("server_order", worker.get(SERVER_ARRIVAL), worker.get(SERVER_FIRST_TOKEN), 0.0);
        self.order("engine_order", worker.get(ARRIVAL), worker.get(FIRST_TOKEN), 0.0);
    }

    fn transfer(&mut self, worker: Stamps) {
        if !worker.has_transfer() {
            return;
        }
        self.positive("kv_transfer_size", worker.get(TRANSFER_SIZE));
        let stamps = [ARRIVAL, TRANSFER_START, TRANSFER_END, SCHEDULED].map(|key| worker.get(key));
        for pair in stamps.windows(2) {
            self.time(pair[1], true);
            self.order("kv_transfer_order", pair[0], pair[1], 0.0);
        }
    }
}

pub fn aggregated(worker: Stamps) -> Vec<BrokenRule> {
    let mut verdict = Verdict::default();
    verdict.worker(worker);
    verdict.transfer(worker);
    verdict.0
}

pub fn disaggregated(parts: &Disaggregated, tolerance_ms: f64) -> Vec<BrokenRule> {
    let Disaggregated { record, front, context, generation } = *parts;
    let mut verdict = Verdict::default();
    for key in ["ctx_server", "gen_server"] {
        if server_name(&record[key]).is_none() {
            verdict.breaks("server_names", format!("{key} is {}", shown(&record[key])));
        }
    }
    for (key, half) in [("ctx_perf_metrics", context), ("gen_perf_metrics", generation)] {
        if half.exist() {
            verdict.worker(half);
        } else {
            verdict.breaks("both_halves", format!("{key} holds no timing_metrics"));
        }
    }
    let [context_id, generation_id] =
        ["ctx_perf_metrics", "gen_perf_metrics"].map(|half| &record[half]["ctx_request_id"]);
    if context.exist() && generation.exist() && (context_id.is_null() || context_id != generation_id) {
        let ids = format!("{} for context and {} for generation", shown(context_id), shown(generation_id));
        verdict.breaks("shared_ctx_request_id", format!("ctx_request_id is {ids}"));
    }

    let (arrival, first_token) = (front.get(FRONT_ARRIVAL), front.get(FRONT_FIRST_TOKEN));
    verdict.time(arrival, true);
    verdict.time(first_token, true);
    verdict.order("front_end_order", arrival, first_token, 0.0);

    let (relayed, last_token) = (context.get(SERVER_FIRST_TOKEN), context.get(LAST_TOKEN));
    if let Some(late_ms) = relayed.until(last_token).filter(|ms| *ms >= CONTEXT_TAIL_MS) {
        verdict.breaks("context_last_token", is_after(last_token, late_ms, relayed));
    }
    verdict.order("front_end_before_context", arrival, context.get(SERVER_ARRIVAL), tolerance_ms);
    verdict.order("front_end_before_generation", arrival, generation.get(SERVER_ARRIVAL), tolerance_ms);
    verdict.order("context_before_generation", relayed, generation.get(SERVER_ARRIVAL), tolerance_ms);
    verdict.transfer(generation);
    verdict.0
}

fn is_after(late: Stamp, ms: f64, other: Stamp) -> String {
    format!("{}{} is {ms} ms after {}{}", late.owner, late.key, other.owner, other.key)
}

fn shown(value: &Value) -> String {
    if value.is_null() { "missing".to_owned() } else { excerpt(&value.to_string(), 40) }
}
