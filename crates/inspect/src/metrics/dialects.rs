//! Each engine's names for the quantities of the vocabulary.

use record::Quantity::{self, *};

use super::repeats::Repeats;

/// Who publishes a set of names. Several layers may describe the same requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// Sees each request once, however many workers serve it.
    FrontEnd,
    Engine,
    /// An engine's names without a prefix, which any other program might also use.
    Bare,
    /// Republishes or estimates an engine's figures.
    Mirror,
}

pub struct Dialect {
    pub prefixes: &'static [&'static str],
    pub layer: Layer,
    /// Of the names for one quantity, the first that a page holds is used. A histogram's has no suffix.
    pub names: &'static [(Quantity, &'static [&'static str])],
    /// A value in its quantity's unit; `None` if it stands for no measurement.
    pub convert: fn(Quantity, f64) -> Option<f64>,
    pub repeats: Repeats,
}

const ENGINE: Dialect =
    Dialect { prefixes: &[], layer: Layer::Engine, names: &[], convert: as_it_is, repeats: Repeats::Never };

/// vLLM's names, which several other engines follow, with their own departures.
const VLLM_STYLE: &[(Quantity, &[&str])] = &[
    (Running, &["num_requests_running"]),
    (Queued, &["num_requests_waiting"]),
    (
        KvCacheUse,
        &[
            "kv_cache_usage_perc",
            "gpu_cache_usage_perc",
            "kv_cache_utilization",
            "npu_cache_usage_perc",
            "kv_cache_usage_ratio",
        ],
    ),
    (PrefixHits, &["prefix_cache_hits_total", "gpu_prefix_cache_hits_total", "kv_cache_reused_blocks_total"]),
    (PrefixQueries, &["prefix_cache_queries_total", "gpu_prefix_cache_queries_total"]),
    (PrefixMisses, &["kv_cache_missed_blocks_total"]),
    (CachedTokens, &["prompt_tokens_cached_total", "prompt_cached_tokens_total", "cached_tokens_total"]),
    (
        PrefixHitRate,
        &[
            "gpu_prefix_cache_hit_rate",
            "npu_prefix_cache_hit_rate",
            "prefix_cache_hit_rate",
            "kv_cache_hit_rate",
        ],
    ),
    (Preemptions, &["num_preemptions_total", "request_preemptions_total", "request_preemptions"]),
    (DraftTokens, &["spec_decode_num_draft_tokens_total"]),
    (AcceptedTokens, &["spec_decode_num_accepted_tokens_total"]),
    (SpeculativeAcceptance, &["spec_decode_accept_rate", "spec_decode_draft_acceptance_rate"]),
    (InputTokens, &["prompt_tokens_total", "prompt_tokens"]),
    (OutputTokens, &["generation_tokens_total", "generation_tokens"]),
    (Requests, &["request_success_total", "request_success"]),
    (TtftSeconds, &["time_to_first_token_seconds"]),
    (TpotSeconds, &["request_time_per_output_token_seconds"]),
    (ItlSeconds, &["inter_token_latency_seconds", "iter_token_latency", "time_per_output_token_seconds"]),
    (E2eSeconds, &["e2e_request_latency_seconds"]),
    (QueueSeconds, &["request_queue_time_seconds"]),
    (PrefillSeconds, &["request_prefill_time_seconds"]),
    (DecodeSeconds, &["request_decode_time_seconds"]),
    (KvTransferSeconds, &["nixl_xfer_time_seconds"]),
];

/// Where two dialects give one name different meanings, the later holds.
pub const DIALECTS: &[Dialect] = &[
    Dialect { prefixes: &["vllm:", "vllm_", "ray_vllm:", "ray_vllm_"], names: VLLM_STYLE, ..ENGINE },
    Dialect { prefixes: &["lmdeploy:", "lmdeploy_"], names: VLLM_STYLE, ..ENGINE },
    // Requests also wait before LMDeploy's engine, for one of its sessions.
    Dialect {
        prefixes: &["lmdeploy:", "lmdeploy_"],
        names: &[(Queued, &["num_api_requests_waiting"])],
        ..ENGINE
    },
    Dialect { prefixes: &["trtllm_", "trtllm:"], names: VLLM_STYLE, ..ENGINE },
    Dialect {
        prefixes: &["trtllm_", "trtllm:"],
        names: &[(TpotSeconds, &["time_per_output_token_seconds"])],
        ..ENGINE
    },
    // MindIE, and TensorRT-LLM before it took a prefix.
    Dialect { prefixes: &[""], layer: Layer::Bare, names: VLLM_STYLE, ..ENGINE },
    Dialect { prefixes: &["gpustack:"], layer: Layer::Mirror, names: VLLM_STYLE, ..ENGINE },
    Dialect {
        prefixes: &["sglang:", "sglang_"],
        names: &[
            (Running, &["num_running_reqs"]),
            (Queued, &["num_queue_reqs"]),
            (KvCacheUse, &["token_usage"]),
            (KvCapacityTokens, &["max_total_num_tokens"]),
            (CachedTokens, &["cached_tokens_total"]),
            (PrefixHitRate, &["cache_hit_rate"]),
            (Preemptions, &["num_retracted_requests_total"]),
            (SpeculativeAcceptance, &["spec_accept_rate"]),
            (InputTokens, &["prompt_tokens_total"]),
            (OutputTokens, &["generation_tokens_total"]),
            (Requests, &["num_requests_total"]),
            (TtftSeconds, &["time_to_first_token_seconds"]),
            (ItlSeconds, &["inter_token_latency_seconds", "time_per_output_token_seconds"]),
            (E2eSeconds, &["e2e_request_latency_seconds"]),
            (QueueSeconds, &["queue_time_seconds"]),
            (TpotSeconds, &["request_time_per_output_token_seconds"]),
            (KvTransferSeconds, &["kv_transfer_latency_ms"]),
        ],
        convert: sglang_value,
        repeats: Repeats::PerRank,
        ..ENGINE
    },
    Dialect {
        prefixes: &["tgi_"],
        names: &[
            (Running, &["batch_current_size"]),
            (Queued, &["queue_size"]),
            (InputTokens, &["request_input_length_sum"]),
            (OutputTokens, &["request_generated_tokens_sum"]),
            (Requests, &["request_success"]),
            (TpotSeconds, &["request_mean_time_per_token_duration"]),
            (E2eSeconds, &["request_duration"]),
            (QueueSeconds, &["request_queue_duration"]),
        ],
        ..ENGINE
    },
    Dialect {
        prefixes: &["llamacpp:"],
        names: &[
            (Running, &["requests_processing"]),
            (Queued, &["requests_deferred"]),
            (KvCacheUse, &["kv_cache_usage_ratio"]),
            (DraftTokens, &["spec_decode_num_draft_tokens_total"]),
            (AcceptedTokens, &["spec_decode_num_accepted_tokens_total"]),
            (InputTokens, &["prompt_tokens_total"]),
            (UncountedCachedTokens, &["prompt_tokens_cached_total"]),
            (OutputTokens, &["tokens_predicted_total"]),
        ],
        ..ENGINE
    },
    Dialect {
        prefixes: &["dynamo_frontend_"],
        layer: Layer::FrontEnd,
        names: &[
            (InFlight, &["active_requests", "inflight_requests"]),
            (QueuedOrPrefilling, &["queued_requests"]),
            (CachedTokens, &["cached_tokens_sum"]),
            (InputTokens, &["input_sequence_tokens_sum"]),
            (OutputTokens, &["output_tokens_total", "output_sequence_tokens_sum"]),
            (Requests, &["requests_total"]),
            (TtftSeconds, &["time_to_first_token_seconds"]),
            (ItlSeconds, &["inter_token_latency_seconds"]),
            (E2eSeconds, &["request_duration_seconds"]),
        ],
        ..ENGINE
    },
    Dialect {
        prefixes: &["dynamo_component_"],
        layer: Layer::Mirror,
        names: &[(KvCacheUse, &["gpu_cache_usage_percent"])],
        ..ENGINE
    },
    Dialect {
        prefixes: &["dynamo_component_router_"],
        layer: Layer::Mirror,
        names: &[(KvTransferSeconds, &["kv_transfer_estimated_latency_seconds"])],
        ..ENGINE
    },
    Dialect {
        prefixes: &["litellm_"],
        layer: Layer::Mirror,
        names: &[
            (Requests, &["deployment_success_responses_total"]),
            (InputTokens, &["input_tokens_metric_total", "input_tokens_total"]),
            (OutputTokens, &["output_tokens_metric_total", "output_tokens_total"]),
            (TtftSeconds, &["llm_api_time_to_first_token_metric"]),
        ],
        ..ENGINE
    },
    Dialect { prefixes: &[""], names: &[(StartTime, &["process_start_time_seconds"])], ..ENGINE },
    // The front end of a disaggregated TensorRT-LLM.
    Dialect {
        prefixes: &[""],
        layer: Layer::FrontEnd,
        names: &[(Requests, &["total_requests_total"])],
        ..ENGINE
    },
    Dialect {
        prefixes: &["DCGM_FI_DEV_"],
        names: &[
            (PowerWatts, &["POWER_USAGE"]),
            (EnergyJoules, &["TOTAL_ENERGY_CONSUMPTION", "TOTAL_ENERGY_CONSUMPTION_total"]),
            (GpuUse, &["GPU_UTIL"]),
            (GpuMemoryBytes, &["FB_USED"]),
        ],
        convert: dcgm_value,
        repeats: Repeats::PerNvidiaInstance,
        ..ENGINE
    },
    // AMD's device metrics exporter.
    Dialect {
        prefixes: &["amd_gpu_", "gpu_"],
        names: &[
            (PowerWatts, &["power_usage", "package_power", "average_package_power"]),
            (EnergyJoules, &["energy_consumed"]),
            (GpuUse, &["gfx_activity"]),
            (GpuMemoryBytes, &["used_vram"]),
        ],
        convert: amd_value,
        repeats: Repeats::PerAmdPartition,
        ..ENGINE
    },
];

/// No quantity can be negative. Older vLLM gives a hit rate of -1 when its cache is off.
fn as_it_is(_: Quantity, value: f64) -> Option<f64> {
    (value >= 0.0).then_some(value)
}

fn sglang_value(quantity: Quantity, value: f64) -> Option<f64> {
    as_it_is(quantity, if quantity == KvTransferSeconds { value / 1e3 } else { value })
}

/// From microjoules, percent and mebibytes. A field that a GPU lacks reads as all ones, in 16 bits or more.
fn amd_value(quantity: Quantity, value: f64) -> Option<f64> {
    let (limit, factor) = match quantity {
        EnergyJoules => (2f64.powi(63), 1e-6),
        GpuMemoryBytes => (f64::from(u32::MAX), f64::from(1 << 20)),
        GpuUse => (101.0, 0.01),
        _ => (f64::from(u16::MAX), 1.0),
    };
    (0.0..limit).contains(&value).then_some(value * factor)
}

/// A DCGM reading in the quantity's own unit, from millijoules, percent and mebibytes.
///
/// DCGM marks a missing value with a number at the top of its type's range: 2⁴⁷ for floats, and just under
/// 2³¹ and 2⁶³ for integers. Only a count of millijoules can pass the lowest of these.
fn dcgm_value(quantity: Quantity, value: f64) -> Option<f64> {
    let limit = if quantity == EnergyJoules { 2f64.powi(47) } else { f64::from(0x7fff_fff0) };
    (0.0..limit).contains(&value).then(|| match quantity {
        EnergyJoules => value / 1e3,
        GpuUse => value / 100.0,
        GpuMemoryBytes => value * f64::from(1 << 20),
        _ => value,
    })
}
