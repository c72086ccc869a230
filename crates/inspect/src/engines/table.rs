//! One row for each engine. The first row whose marks hold names a server.

use record::{Api, Engine};

use super::Mark::{Created, Domain, Has, Header, Is, NoWebPage, Owner};
use super::Page::*;
use super::Support::{No, Unknown, Yes};
use super::{Profile, Tokenize};

/// A server that speaks OpenAI's API and says nothing else of itself. The other rows state how they differ.
pub(super) const UNKNOWN: Profile = Profile {
    engine: Engine::Unknown,
    api: Api::Chat,
    chat_cap_field: "max_tokens",
    ignore_eos: Unknown,
    continuous_usage_stats: Unknown,
    dynamo_timing: false,
    token_id_prompts: Unknown,
    thinks_by_template: true,
    request_headers: &[],
    tokenize: None,
    habits: &[],
    hosted: false,
    metrics_routes: &["/metrics"],
    marks: &[],
    follow_ups: &[],
    loading: &[],
    starts_empty: false,
    version: &[],
    context_tokens: &[],
    max_concurrency: &[],
    context_gauge: None,
    concurrency_gauge: None,
    kv_cache_gauges: [None; 2],
    meta: &[],
};

const EVERY_EXTRA: Profile =
    Profile { ignore_eos: Yes, continuous_usage_stats: Yes, token_id_prompts: Yes, ..UNKNOWN };

const NO_EXTRAS: Profile =
    Profile { ignore_eos: No, continuous_usage_stats: No, token_id_prompts: No, ..UNKNOWN };

const VLLM_TOKENIZE: Tokenize = Tokenize {
    route: "/tokenize",
    text_field: "prompt",
    takes_model: true,
    special_tokens_field: Some("add_special_tokens"),
    answer: "/count",
};

const BARE_TOKENIZE: Tokenize = Tokenize { takes_model: false, special_tokens_field: None, ..VLLM_TOKENIZE };

const SGLANG_ARGUMENTS: &[&str] = &[
    "max_req_input_len",
    "max_total_num_tokens",
    "max_running_requests",
    "max_queued_requests",
    "chunked_prefill_size",
    "dtype",
    "kv_cache_dtype",
    "quantization",
    "tp_size",
    "pp_size",
    "dp_size",
    "disable_radix_cache",
    "disaggregation_mode",
    "speculative_algorithm",
    "reasoning_parser",
    "is_embedding",
];

pub(crate) static PROFILES: &[Profile] = &[
    Profile {
        engine: Engine::Openai,
        hosted: true,
        metrics_routes: &[],
        chat_cap_field: "max_completion_tokens",
        token_id_prompts: Yes,
        thinks_by_template: false,
        marks: &[&[Domain("api.openai.com")], &[Header("openai-version", "")]],
        ..NO_EXTRAS
    },
    Profile {
        engine: Engine::Anthropic,
        hosted: true,
        metrics_routes: &[],
        api: Api::Messages,
        thinks_by_template: false,
        marks: &[
            &[Domain("api.anthropic.com")],
            &[
                Is(Models, "/data/0/type", "model"),
                Has(Models, "/data/0/display_name"),
                Has(Models, "/has_more"),
            ],
        ],
        follow_ups: &[ModelsUnpaged],
        ..NO_EXTRAS
    },
    // What it honours depends on the engine behind each model.
    Profile {
        engine: Engine::Gpustack,
        marks: &[&[Owner("gpustack")], &[Has(Version, "/version"), Has(Version, "/git_commit")]],
        follow_ups: &[ModelsWithMeta],
        starts_empty: true,
        version: &[(Version, "/version")],
        ..UNKNOWN
    },
    // The routers pass most routes on to a worker, so they come before the engines.
    Profile {
        engine: Engine::VllmRouter,
        tokenize: Some(VLLM_TOKENIZE),
        marks: &[
            &[Has(Workers, "/stats"), Owner("vllm")],
            &[Has(Workers, "/stats"), Owner("vllm-frontend-rs")],
        ],
        ..EVERY_EXTRA
    },
    Profile {
        engine: Engine::SglangRouter,
        marks: &[&[Has(Workers, "/stats/regular_count")], &[Owner("local"), Header("x-request-id", "req-")]],
        ..UNKNOWN
    },
    // Its model list borrows the owner and the date of one of OpenAI's models.
    Profile {
        engine: Engine::Litellm,
        marks: &[
            &[Owner("openai"), Created(1_677_610_602), Header("content-security-policy", "frame-ancestors")],
            &[Owner("openai"), Created(1_677_610_602), Header("server", "uvicorn")],
            &[Header("x-litellm-version", "")],
        ],
        ..UNKNOWN
    },
    Profile {
        engine: Engine::Lmdeploy,
        ignore_eos: Yes,
        tokenize: Some(Tokenize {
            route: "/v1/encode",
            text_field: "input",
            special_tokens_field: Some("add_bos"),
            answer: "/length",
            ..BARE_TOKENIZE
        }),
        marks: &[&[Owner("lmdeploy")]],
        ..NO_EXTRAS
    },
    Profile {
        engine: Engine::Vllm,
        tokenize: Some(VLLM_TOKENIZE),
        marks: &[&[Owner("vllm")], &[Owner("vllm-frontend-rs")], &[Has(Version, "/rust_frontend_version")]],
        version: &[(Version, "/version")],
        ..EVERY_EXTRA
    },
    Profile {
        engine: Engine::Sglang,
        tokenize: Some(VLLM_TOKENIZE),
        marks: &[&[Owner("sglang")], &[Has(ServerInfo, "/model_path"), Has(ServerInfo, "/version")]],
        follow_ups: &[OldServerInfo],
        version: &[(ServerInfo, "/version"), (OldServerInfo, "/version")],
        context_tokens: &[(ServerInfo, "/context_length"), (OldServerInfo, "/context_length")],
        // The launch argument is the limit of one data-parallel replica.
        max_concurrency: &[
            (ServerInfo, "/internal_states/*/effective_max_running_requests_per_dp"),
            (OldServerInfo, "/internal_states/*/effective_max_running_requests_per_dp"),
            (ServerInfo, "/max_running_requests"),
            (OldServerInfo, "/max_running_requests"),
        ],
        meta: &[(ServerInfo, SGLANG_ARGUMENTS), (OldServerInfo, SGLANG_ARGUMENTS)],
        ..EVERY_EXTRA
    },
    Profile {
        engine: Engine::TensorrtLlm,
        request_headers: &[("x-trtllm-return-metrics", "1")],
        tokenize: Some(Tokenize { route: "/_internal/tokenize", ..BARE_TOKENIZE }),
        // Its /metrics is no Prometheus page, and a GET empties it.
        metrics_routes: &["/prometheus/metrics", "/perf_metrics"],
        // A disaggregated front end may have no model list.
        marks: &[&[Owner("tensorrt_llm")], &[Has(ClusterInfo, ""), Has(Version, "/version")]],
        version: &[(Version, "/version")],
        max_concurrency: &[(ServerInfo, "/max_batch_size")],
        meta: &[(ServerInfo, &["max_batch_size"])],
        ..EVERY_EXTRA
    },
    Profile {
        engine: Engine::LlamaCpp,
        ignore_eos: Yes,
        token_id_prompts: Yes,
        tokenize: Some(Tokenize {
            text_field: "content",
            special_tokens_field: Some("add_special"),
            answer: "/tokens",
            ..VLLM_TOKENIZE
        }),
        marks: &[
            &[Owner("llamacpp")],
            &[Header("server", "llama.cpp")],
            &[Has(Props, "/default_generation_settings")],
        ],
        loading: &[Props],
        version: &[(Props, "/build_info")],
        context_tokens: &[(Props, "/default_generation_settings/n_ctx")],
        max_concurrency: &[(Props, "/total_slots")],
        meta: &[(Props, &["total_slots", "model_path", "modalities", "role"])],
        ..NO_EXTRAS
    },
    Profile {
        engine: Engine::Tgi,
        tokenize: Some(Tokenize { text_field: "inputs", answer: "", ..BARE_TOKENIZE }),
        marks: &[
            &[Has(Info, "/model_id"), Has(Info, "/router")],
            &[Has(Info, "/model_id"), Has(Info, "/max_best_of")],
        ],
        version: &[(Info, "/version")],
        ..NO_EXTRAS
    },
    Profile {
        engine: Engine::Mindie,
        ignore_eos: Yes,
        token_id_prompts: Yes,
        tokenize: Some(Tokenize {
            route: "/v1/tokenizer",
            text_field: "inputs",
            answer: "/token_number",
            ..BARE_TOKENIZE
        }),
        habits: &[
            "MindIE keeps its version and limits on its management port, 1026 by default: see --management-url.",
        ],
        marks: &[&[Owner("MindIE Server")], &[Has(Info, "/models/0/model_id")]],
        version: &[(Info, "/version")],
        ..NO_EXTRAS
    },
    // Its `owned_by` is `nvidia`, which other servers use too.
    Profile {
        engine: Engine::Dynamo,
        token_id_prompts: Unknown,
        marks: &[&[Is(Live, "/status", "live")]],
        dynamo_timing: true,
        follow_ups: &[Metrics, Instances],
        starts_empty: true,
        context_gauge: Some("dynamo_frontend_model_context_length"),
        concurrency_gauge: Some("dynamo_frontend_model_max_num_seqs"),
        kv_cache_gauges: [
            Some("dynamo_frontend_model_total_kv_blocks"),
            Some("dynamo_frontend_model_kv_cache_block_size"),
        ],
        ..EVERY_EXTRA
    },
    // Last, as other engines copy parts of its API.
    Profile {
        engine: Engine::Ollama,
        metrics_routes: &[],
        api: Api::OllamaChat,
        thinks_by_template: false,
        habits: &[
            "Ollama states a model's served context only once it is loaded, and cuts a longer prompt silently.",
            "Ollama works on one request at a time unless OLLAMA_NUM_PARALLEL says more; the rest queue.",
        ],
        marks: &[&[Domain("ollama.com")], &[Has(OllamaVersion, "/version"), NoWebPage(OllamaTags)]],
        follow_ups: &[OllamaVersion, OllamaTags, OllamaLoaded],
        version: &[(OllamaVersion, "/version")],
        ..NO_EXTRAS
    },
];
