//! Consistency rules for a TensorRT-LLM record.
//!
//! Each defect breaks only one rule: a timestamp that is missing or invalid is not also compared with others.

use record::{BrokenRule, excerpt};
use serde_json::Value;

use super::stamps::*;

/// A context worker generates only one token, so its last token may come no later than this after it sent its first.
const MAX_CONTEXT_TAIL_MS: f64 = 1.0;
/// How much of a bad value a message quotes.
const MAX_VALUE_CHARS: usize = 40;

/// Collects the rules that one record breaks.
#[derive(Default)]
struct RuleChecker(Vec<BrokenRule>);

impl RuleChecker {
    /// Records that `rule` is broken. Only its first example is kept.
    fn report(&mut self, rule: &str, example: String) {
        if self.0.iter().all(|broken| broken.rule != rule) {
            self.0.push(BrokenRule { rule: rule.to_owned(), example });
        }
    }

    fn check_positive(&mut self, rule: &str, stamp: Stamp) {
        if stamp.positive().is_none() {
            self.report(rule, format!("{}{} is {}", stamp.prefix, stamp.key, describe_value(stamp.value)));
        }
    }

    /// A timestamp must be positive if it is present, and present if it is `required`.
    fn check_time(&mut self, stamp: Stamp, required: bool) {
        if !stamp.value.is_null() {
            self.check_positive("times_positive", stamp);
        } else if required {
            self.check_positive("times_present", stamp);
        }
    }

    /// `first` must not be more than `tolerance_ms` after `then`.
    fn check_order(&mut self, rule: &str, first: Stamp, then: Stamp, tolerance_ms: f64) {
        if let Some(late_ms) = then.ms_until(first).filter(|ms| *ms > tolerance_ms) {
            self.report(rule, describe_order(first, late_ms, then));
        }
    }

    fn check_worker(&mut self, worker: Stamps) {
        for key in [SERVER_ARRIVAL, ARRIVAL, SCHEDULED, FIRST_TOKEN, SERVER_FIRST_TOKEN, LAST_TOKEN] {
            self.check_time(worker.get(key), [ARRIVAL, FIRST_TOKEN].contains(&key));
        }
        self.check_order("server_order", worker.get(SERVER_ARRIVAL), worker.get(SERVER_FIRST_TOKEN), 0.0);
        self.check_order("engine_order", worker.get(ARRIVAL), worker.get(FIRST_TOKEN), 0.0);
    }

    fn check_transfer(&mut self, worker: Stamps) {
        if !worker.has_transfer() {
            return;
        }
        self.check_positive("kv_transfer_size", worker.get(TRANSFER_SIZE));
        let stamps = [ARRIVAL, TRANSFER_START, TRANSFER_END, SCHEDULED].map(|key| worker.get(key));
        for pair in stamps.windows(2) {
            self.check_time(pair[1], true);
            self.check_order("kv_transfer_order", pair[0], pair[1], 0.0);
        }
    }
}

/// The rules that a single worker's record breaks.
pub fn aggregated(worker: Stamps) -> Vec<BrokenRule> {
    let mut checker = RuleChecker::default();
    checker.check_worker(worker);
    checker.check_transfer(worker);
    checker.0
}

/// The rules that a disaggregated record breaks. `tolerance_ms` applies between timestamps of different machines.
pub fn disaggregated(parts: &Disaggregated, tolerance_ms: f64) -> Vec<BrokenRule> {
    let Disaggregated { record, front, context, generation } = *parts;
    let mut checker = RuleChecker::default();
    for key in ["ctx_server", "gen_server"] {
        if server_name(&record[key]).is_none() {
            checker.report("server_names", format!("{key} is {}", describe_value(&record[key])));
        }
    }
    for (key, worker) in [("ctx_perf_metrics", context), ("gen_perf_metrics", generation)] {
        if worker.exist() {
            checker.check_worker(worker);
        } else {
            checker.report("both_halves", format!("{key} holds no timing_metrics"));
        }
    }
    let [context_id, generation_id] =
        ["ctx_perf_metrics", "gen_perf_metrics"].map(|worker| &record[worker]["ctx_request_id"]);
    if context.exist() && generation.exist() && (context_id.is_null() || context_id != generation_id) {
        let ids = format!(
            "{} for context and {} for generation",
            describe_value(context_id),
            describe_value(generation_id)
        );
        checker.report("shared_ctx_request_id", format!("ctx_request_id is {ids}"));
    }

    let (arrival, first_token) = (front.get(FRONT_ARRIVAL), front.get(FRONT_FIRST_TOKEN));
    checker.check_time(arrival, true);
    checker.check_time(first_token, true);
    checker.check_order("front_end_order", arrival, first_token, 0.0);

    let (relayed, last_token) = (context.get(SERVER_FIRST_TOKEN), context.get(LAST_TOKEN));
    if let Some(late_ms) = relayed.ms_until(last_token).filter(|ms| *ms >= MAX_CONTEXT_TAIL_MS) {
        checker.report("context_last_token", describe_order(last_token, late_ms, relayed));
    }
    checker.check_order("front_end_before_context", arrival, context.get(SERVER_ARRIVAL), tolerance_ms);
    checker.check_order("front_end_before_generation", arrival, generation.get(SERVER_ARRIVAL), tolerance_ms);
    checker.check_order("context_before_generation", relayed, generation.get(SERVER_ARRIVAL), tolerance_ms);
    checker.check_transfer(generation);
    checker.0
}

fn describe_order(late: Stamp, ms: f64, other: Stamp) -> String {
    format!("{}{} is {ms} ms after {}{}", late.prefix, late.key, other.prefix, other.key)
}

fn describe_value(value: &Value) -> String {
    if value.is_null() { "missing".to_owned() } else { excerpt(&value.to_string(), MAX_VALUE_CHARS) }
}
