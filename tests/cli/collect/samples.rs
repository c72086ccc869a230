//! One measurement as each tool would write it: 8 requests succeeded and 2 failed at concurrency 4 in 2 s,
//! with 64 tokens in and 20 out, a TTFT of 80 ms, 10 ms for each token, and 270 ms end to end.

use serde_json::{Value, json};

pub fn vllm() -> Value {
    json!({
        "date": "20250301-120000", "backend": "vllm", "model_id": "m", "tokenizer_id": "m", "tp": "2",
        "num_prompts": 10, "request_rate": "inf", "max_concurrency": 4, "duration": 2.0, "completed": 8,
        "total_input_tokens": 512, "total_output_tokens": 160, "request_throughput": 4.0,
        "request_goodput:": 3.5, "output_throughput": 80.0,
        "median_ttft_ms": 80.0, "median_tpot_ms": 10.0, "median_itl_ms": 9.0, "median_e2el_ms": 270.0,
    })
}

pub fn benchmarker() -> Value {
    let latency = |ms: f64| json!({"p50": ms, "p60": ms + 1.0, "avg": ms});
    json!({
        "config": {
            "benchmark_kind": "Throughput", "model_name": "m", "run_id": "nightly", "meta": {"engine": "tgi"},
            "prompt_options": {"max_tokens": u64::MAX},
        },
        "results": [{
            "id": "throughput", "executor_type": "ConstantVUs",
            "config": {"max_vus": 4, "duration_secs": 2, "rate": null},
            "total_requests": 10, "successful_requests": 8, "failed_requests": 2, "duration_ms": 2000,
            "total_tokens": 160, "total_tokens_sent": 512, "token_throughput_secs": 80.0, "request_rate": 4.0,
            "time_to_first_token_ms": latency(80.0),
            "inter_token_latency_ms": latency(10.0),
            "e2e_latency_ms": latency(270.0),
        }],
    })
}

pub fn aiperf() -> Value {
    let figure = |unit: &str, value: f64| json!({"unit": unit, "avg": value, "p50": value});
    json!({
        "benchmark_id": "abc",
        "input_config": {"endpoint": {"model_names": ["m"]}, "loadgen": {"concurrency": 4}},
        "request_count": figure("requests", 8.0), "error_request_count": figure("requests", 2.0),
        "benchmark_duration": figure("sec", 2.0), "request_throughput": figure("requests/sec", 4.0),
        "output_token_throughput": figure("tokens/sec", 80.0),
        "input_sequence_length": figure("tokens", 64.0), "output_sequence_length": figure("tokens", 20.0),
        "time_to_first_token": figure("ms", 80.0), "inter_token_latency": figure("us", 10_000.0),
        "inter_chunk_latency": figure("ms", 9.0), "request_latency": figure("sec", 0.27),
    })
}

pub fn guidellm() -> Value {
    let spread = |value: f64| json!({"successful": {"mean": value, "percentiles": {"p50": value}}, "total": {"mean": 1}});
    json!({
        "metadata": {"version": 2, "guidellm_version": "0.7.3"},
        "benchmarks": [{
            "config": {"run_id": "xyz", "strategy": {"type_": "concurrent", "streams": 4}, "backend": {"model": "m"}},
            "duration": 2.0,
            "metrics": {
                "request_totals": {"successful": 8, "errored": 2, "incomplete": 0, "total": 10},
                "requests_per_second": spread(4.0), "output_tokens_per_second": spread(80.0),
                "prompt_token_count": spread(64.0), "output_token_count": spread(20.0),
                "time_to_first_token_ms": spread(80.0), "time_per_output_token_ms": spread(13.5),
                "inter_token_latency_ms": spread(10.0), "request_latency": spread(0.27),
            },
        }],
    })
}
