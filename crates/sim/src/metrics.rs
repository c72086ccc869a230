//! The engine's figures as a Prometheus page, under vLLM's names.

use std::fmt::Display;

use crate::engine::{BUCKET_BOUNDS, Engine, Histogram};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The text of `/metrics`.
pub fn page(engine: &dyn Engine, model: &str) -> String {
    let model = model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let mut page = Page { text: String::new(), labels: format!(r#"engine="0",model_name="{model}""#) };
    let stats = engine.stats();
    for (name, help, value) in [
        ("num_requests_running", "Requests that hold a slot.", engine.running() as f64),
        ("num_requests_waiting", "Requests in the queue.", engine.waiting() as f64),
        ("kv_cache_usage_perc", "Share of the KV cache in use, from 0 to 1.", engine.kv_use()),
    ] {
        page.family(name, "gauge", help);
        page.sample(name, "", value);
    }
    for (name, help, value) in [
        ("prompt_tokens_total", "Prompt tokens, cached or not.", stats.prompt_tokens),
        ("generation_tokens_total", "Output tokens.", stats.output_tokens),
        ("prefix_cache_queries_total", "Tokens looked up in the prefix cache.", stats.cache_queries),
        ("prefix_cache_hits_total", "Tokens found in the prefix cache.", stats.cache_hits),
        ("num_preemptions_total", "Requests sent back to the queue for lack of KV room.", stats.preemptions),
    ] {
        page.family(name, "counter", help);
        page.sample(name, "", value);
    }
    page.family("request_success_total", "counter", "Requests that have ended, by reason.");
    for (reason, value) in [("stop", stats.stopped), ("length", stats.capped), ("abort", stats.aborted)] {
        page.sample("request_success_total", &format!(r#",finished_reason="{reason}""#), value);
    }
    for (name, help, histogram) in [
        ("time_to_first_token_seconds", "Arrival to first token.", &stats.ttft),
        ("inter_token_latency_seconds", "Gaps between chunks.", &stats.itl),
        ("request_time_per_output_token_seconds", "Each request's mean time for a token.", &stats.tpot),
        ("e2e_request_latency_seconds", "Arrival to last token.", &stats.e2e),
        ("request_queue_time_seconds", "Arrival to a slot.", &stats.queue),
        ("request_prefill_time_seconds", "A slot to the first token.", &stats.prefill),
        ("request_decode_time_seconds", "First to last token.", &stats.decode),
    ] {
        page.family(name, "histogram", help);
        page.histogram(name, histogram);
    }
    page.text
}

/// Builds a page in the Prometheus text format.
struct Page {
    text: String,
    /// The labels that every sample has.
    labels: String,
}

impl Page {
    /// Writes a metric's `HELP` and `TYPE` lines.
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.text += &format!("# HELP vllm:{name} {help}\n# TYPE vllm:{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, more_labels: &str, value: impl Display) {
        self.text += &format!("vllm:{name}{{{}{more_labels}}} {value}\n", self.labels);
    }

    fn histogram(&mut self, name: &str, histogram: &Histogram) {
        let mut count = 0;
        for (bound, added) in BUCKET_BOUNDS.iter().zip(histogram.buckets) {
            count += added;
            let bound = if bound.is_finite() { format!("{bound:?}") } else { "+Inf".into() };
            self.sample(&format!("{name}_bucket"), &format!(r#",le="{bound}""#), count);
        }
        self.sample(&format!("{name}_sum"), "", histogram.sum);
        self.sample(&format!("{name}_count"), "", count);
    }
}
