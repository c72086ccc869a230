//! The metric names under which each engine and exporter publishes each [`Quantity`].

use record::Quantity::{self, *};

use super::duplicates::Duplication;

const BYTES_PER_MIB: f64 = 1024.0 * 1024.0;

/// The part of a deployment that publishes a metric. Several layers may describe the same requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// Sees each request once, however many workers serve it.
    FrontEnd,
    Engine,
    /// An engine whose names have no prefix, so that another program might use the same ones.
    Unprefixed,
    /// A gateway or router that republishes or estimates an engine's figures.
    SecondHand,
}

/// How one engine or exporter names its metrics.
pub struct NamingScheme {
    /// A metric's full name is any of these, followed by one of `names`.
    pub prefixes: &'static [&'static str],
    pub layer: Layer,
    /// The names of each quantity. The first that a page holds is used. A histogram is named without `_bucket`,
    /// `_sum` or `_count`.
    pub names: &'static [(Quantity, &'static [&'static str])],
    /// Converts a value to its quantity's unit; `None` if the value means that nothing was measured.
    pub convert: fn(Quantity, f64) -> Option<f64>,
    pub duplication: Duplication,
}

const ENGINE_DEFAULTS: NamingScheme = NamingScheme {
    prefixes: &[],
    layer: Layer::Engine,
    names: &[],
    convert: non_negative,
    duplication: Duplication::Never,
};

/// vLLM's names, and the variants of them that other engines use.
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

/// Where two schemes give one name different meanings, the later one wins.
pub const NAMING_SCHEMES: &[NamingScheme] = &[
    NamingScheme {
        prefixes: &["vllm:", "vllm_", "ray_vllm:", "ray_vllm_"],
        names: VLLM_STYLE,
        ..ENGINE_DEFAULTS
    },
    NamingScheme { prefixes: &["lmdeploy:", "lmdeploy_"], names: VLLM_STYLE, ..ENGINE_DEFAULTS },
    // LMDeploy has a second queue in its API server, before the engine's own.
    NamingScheme {
        prefixes: &["lmdeploy:", "lmdeploy_"],
        names: &[(Queued, &["num_api_requests_waiting"])],
        ..ENGINE_DEFAULTS
    },
    NamingScheme { prefixes: &["trtllm_", "trtllm:"], names: VLLM_STYLE, ..ENGINE_DEFAULTS },
    NamingScheme {
        prefixes: &["trtllm_", "trtllm:"],
        names: &[(TpotSeconds, &["time_per_output_token_seconds"])],
        ..ENGINE_DEFAULTS
    },
    // MindIE, and older versions of TensorRT-LLM.
    NamingScheme { prefixes: &[""], layer: Layer::Unprefixed, names: VLLM_STYLE, ..ENGINE_DEFAULTS },
    NamingScheme { prefixes: &["gpustack:"], layer: Layer::SecondHand, names: VLLM_STYLE, ..ENGINE_DEFAULTS },
    NamingScheme {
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
        duplication: Duplication::PerRank,
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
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
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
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
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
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
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
        prefixes: &["dynamo_component_"],
        layer: Layer::SecondHand,
        names: &[(KvCacheUse, &["gpu_cache_usage_percent"])],
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
        prefixes: &["dynamo_component_router_"],
        layer: Layer::SecondHand,
        names: &[(KvTransferSeconds, &["kv_transfer_estimated_latency_seconds"])],
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
        prefixes: &["litellm_"],
        layer: Layer::SecondHand,
        names: &[
            (Requests, &["deployment_success_responses_total"]),
            (InputTokens, &["input_tokens_metric_total", "input_tokens_total"]),
            (OutputTokens, &["output_tokens_metric_total", "output_tokens_total"]),
            (TtftSeconds, &["llm_api_time_to_first_token_metric"]),
        ],
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
        prefixes: &[""],
        names: &[(StartTime, &["process_start_time_seconds"])],
        ..ENGINE_DEFAULTS
    },
    // The front end of a disaggregated TensorRT-LLM.
    NamingScheme {
        prefixes: &[""],
        layer: Layer::FrontEnd,
        names: &[(Requests, &["total_requests_total"])],
        ..ENGINE_DEFAULTS
    },
    NamingScheme {
        prefixes: &["DCGM_FI_DEV_"],
        names: &[
            (PowerWatts, &["POWER_USAGE"]),
            (EnergyJoules, &["TOTAL_ENERGY_CONSUMPTION", "TOTAL_ENERGY_CONSUMPTION_total"]),
            (GpuUse, &["GPU_UTIL"]),
            (GpuMemoryBytes, &["FB_USED"]),
        ],
        convert: dcgm_value,
        duplication: Duplication::PerNvidiaInstance,
        ..ENGINE_DEFAULTS
    },
    // AMD's device metrics exporter.
    NamingScheme {
        prefixes: &["amd_gpu_", "gpu_"],
        names: &[
            (PowerWatts, &["power_usage", "package_power", "average_package_power"]),
            (EnergyJoules, &["energy_consumed"]),
            (GpuUse, &["gfx_activity"]),
            (GpuMemoryBytes, &["used_vram"]),
        ],
        convert: amd_value,
        duplication: Duplication::PerAmdPartition,
        ..ENGINE_DEFAULTS
    },
];

/// No quantity can be negative. Older vLLM gives a hit rate of -1 when its cache is off.
fn non_negative(_: Quantity, value: f64) -> Option<f64> {
    (value >= 0.0).then_some(value)
}

/// SGLang gives the KV transfer time in milliseconds.
fn sglang_value(quantity: Quantity, value: f64) -> Option<f64> {
    non_negative(quantity, if quantity == KvTransferSeconds { value / 1e3 } else { value })
}

/// An AMD reading in the quantity's own unit, from microjoules, percent and mebibytes.
///
/// A field that a GPU lacks reads as the largest unsigned integer of 16 bits or more.
fn amd_value(quantity: Quantity, value: f64) -> Option<f64> {
    let (limit, factor) = match quantity {
        EnergyJoules => (2f64.powi(63), 1e-6),
        GpuMemoryBytes => (f64::from(u32::MAX), BYTES_PER_MIB),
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
        GpuMemoryBytes => value * BYTES_PER_MIB,
        _ => value,
    })
}
