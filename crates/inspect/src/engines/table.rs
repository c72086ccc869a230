//! The table of engines. A server is identified as the first row whose signatures match, so the order matters.

use record::{Api, Engine};

use super::page::Page::*;
use super::profile::Support::{No, Unknown, Yes};
use super::profile::{Profile, Tokenize};
use super::signature::Signature::{CreatedAt, Domain, FieldEquals, HasField, Header, NotHtml, OwnedBy};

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
    caveats: &[],
    hosted: false,
    metrics_routes: &["/metrics"],
    signatures: &[],
    follow_up_pages: &[],
    loading_pages: &[],
    starts_empty: false,
    version: &[],
    context_tokens: &[],
    max_concurrency: &[],
    context_gauge: None,
    concurrency_gauge: None,
    kv_blocks_gauge: None,
    block_tokens_gauge: None,
    meta: &[],
};

/// The base of an engine that accepts `ignore_eos`, `continuous_usage_stats` and prompts of token ids.
const ALL_EXTENSIONS: Profile =
    Profile { ignore_eos: Yes, continuous_usage_stats: Yes, token_id_prompts: Yes, ..UNKNOWN };

/// The base of an engine that accepts none of those.
const NO_EXTENSIONS: Profile =
    Profile { ignore_eos: No, continuous_usage_stats: No, token_id_prompts: No, ..UNKNOWN };

const VLLM_TOKENIZE: Tokenize = Tokenize {
    route: "/tokenize",
    text_field: "prompt",
    takes_model: true,
    special_tokens_field: Some("add_special_tokens"),
    count_pointer: "/count",
};

/// A tokenize route whose request holds nothing but the text.
const TEXT_ONLY_TOKENIZE: Tokenize =
    Tokenize { takes_model: false, special_tokens_field: None, ..VLLM_TOKENIZE };

/// The `created` time that LiteLLM gives every model.
const LITELLM_CREATED: u64 = 1_677_610_602;

/// The launch arguments that are saved as a model's metadata.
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
        signatures: &[&[Domain("api.openai.com")], &[Header("openai-version", "")]],
        ..NO_EXTENSIONS
    },
    Profile {
        engine: Engine::Anthropic,
        hosted: true,
        metrics_routes: &[],
        api: Api::Messages,
        thinks_by_template: false,
        signatures: &[
            &[Domain("api.anthropic.com")],
            &[
                FieldEquals(Models, "/data/0/type", "model"),
                HasField(Models, "/data/0/display_name"),
                HasField(Models, "/has_more"),
            ],
        ],
        follow_up_pages: &[ModelsUnpaged],
        ..NO_EXTENSIONS
    },
    // What it honours depends on the engine behind each model.
    Profile {
        engine: Engine::Gpustack,
        signatures: &[
            &[OwnedBy("gpustack")],
            &[HasField(Version, "/version"), HasField(Version, "/git_commit")],
        ],
        follow_up_pages: &[ModelsWithMeta],
        starts_empty: true,
        version: &[(Version, "/version")],
        ..UNKNOWN
    },
    // The routers pass most routes on to a worker, so they come before the engines.
    Profile {
        engine: Engine::VllmRouter,
        tokenize: Some(VLLM_TOKENIZE),
        signatures: &[
            &[HasField(Workers, "/stats"), OwnedBy("vllm")],
            &[HasField(Workers, "/stats"), OwnedBy("vllm-frontend-rs")],
        ],
        ..ALL_EXTENSIONS
    },
    Profile {
        engine: Engine::SglangRouter,
        signatures: &[
            &[HasField(Workers, "/stats/regular_count")],
            &[OwnedBy("local"), Header("x-request-id", "req-")],
        ],
        ..UNKNOWN
    },
    // LiteLLM lists every model as owned by `openai`, with one fixed creation time.
    Profile {
        engine: Engine::Litellm,
        signatures: &[
            &[
                OwnedBy("openai"),
                CreatedAt(LITELLM_CREATED),
                Header("content-security-policy", "frame-ancestors"),
            ],
            &[OwnedBy("openai"), CreatedAt(LITELLM_CREATED), Header("server", "uvicorn")],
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
            count_pointer: "/length",
            ..TEXT_ONLY_TOKENIZE
        }),
        signatures: &[&[OwnedBy("lmdeploy")]],
        ..NO_EXTENSIONS
    },
    Profile {
        engine: Engine::Vllm,
        tokenize: Some(VLLM_TOKENIZE),
        signatures: &[
            &[OwnedBy("vllm")],
            &[OwnedBy("vllm-frontend-rs")],
            &[HasField(Version, "/rust_frontend_version")],
        ],
        version: &[(Version, "/version")],
        ..ALL_EXTENSIONS
    },
    Profile {
        engine: Engine::Sglang,
        tokenize: Some(VLLM_TOKENIZE),
        signatures: &[
            &[OwnedBy("sglang")],
            &[HasField(ServerInfo, "/model_path"), HasField(ServerInfo, "/version")],
        ],
        follow_up_pages: &[OldServerInfo],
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
        ..ALL_EXTENSIONS
    },
    Profile {
        engine: Engine::TensorrtLlm,
        request_headers: &[("x-trtllm-return-metrics", "1")],
        tokenize: Some(Tokenize { route: "/_internal/tokenize", ..TEXT_ONLY_TOKENIZE }),
        // Its /metrics is no Prometheus page, and a GET empties it.
        metrics_routes: &["/prometheus/metrics", "/perf_metrics"],
        // A disaggregated front end may have no model list.
        signatures: &[
            &[OwnedBy("tensorrt_llm")],
            &[HasField(ClusterInfo, ""), HasField(Version, "/version")],
        ],
        version: &[(Version, "/version")],
        max_concurrency: &[(ServerInfo, "/max_batch_size")],
        meta: &[(ServerInfo, &["max_batch_size"])],
        ..ALL_EXTENSIONS
    },
    Profile {
        engine: Engine::LlamaCpp,
        ignore_eos: Yes,
        token_id_prompts: Yes,
        tokenize: Some(Tokenize {
            text_field: "content",
            special_tokens_field: Some("add_special"),
            count_pointer: "/tokens",
            ..VLLM_TOKENIZE
        }),
        signatures: &[
            &[OwnedBy("llamacpp")],
            &[Header("server", "llama.cpp")],
            &[HasField(Props, "/default_generation_settings")],
        ],
        loading_pages: &[Props],
        version: &[(Props, "/build_info")],
        context_tokens: &[(Props, "/default_generation_settings/n_ctx")],
        max_concurrency: &[(Props, "/total_slots")],
        meta: &[(Props, &["total_slots", "model_path", "modalities", "role"])],
        ..NO_EXTENSIONS
    },
    Profile {
        engine: Engine::Tgi,
        tokenize: Some(Tokenize { text_field: "inputs", count_pointer: "", ..TEXT_ONLY_TOKENIZE }),
        signatures: &[
            &[HasField(Info, "/model_id"), HasField(Info, "/router")],
            &[HasField(Info, "/model_id"), HasField(Info, "/max_best_of")],
        ],
        version: &[(Info, "/version")],
        ..NO_EXTENSIONS
    },
    Profile {
        engine: Engine::Mindie,
        ignore_eos: Yes,
        token_id_prompts: Yes,
        tokenize: Some(Tokenize {
            route: "/v1/tokenizer",
            text_field: "inputs",
            count_pointer: "/token_number",
            ..TEXT_ONLY_TOKENIZE
        }),
        caveats: &[
            "MindIE keeps its version and limits on its management port, 1026 by default: see --management-url.",
        ],
        signatures: &[&[OwnedBy("MindIE Server")], &[HasField(Info, "/models/0/model_id")]],
        version: &[(Info, "/version")],
        ..NO_EXTENSIONS
    },
    // Dynamo's `owned_by` is `nvidia`, which cannot identify it because other servers use it too.
    Profile {
        engine: Engine::Dynamo,
        token_id_prompts: Unknown,
        signatures: &[&[FieldEquals(Live, "/status", "live")]],
        dynamo_timing: true,
        follow_up_pages: &[Metrics, Instances],
        starts_empty: true,
        context_gauge: Some("dynamo_frontend_model_context_length"),
        concurrency_gauge: Some("dynamo_frontend_model_max_num_seqs"),
        kv_blocks_gauge: Some("dynamo_frontend_model_total_kv_blocks"),
        block_tokens_gauge: Some("dynamo_frontend_model_kv_cache_block_size"),
        ..ALL_EXTENSIONS
    },
    // Last, as other engines copy parts of its API.
    Profile {
        engine: Engine::Ollama,
        metrics_routes: &[],
        api: Api::OllamaChat,
        thinks_by_template: false,
        caveats: &[
            "Ollama states a model's served context only once it is loaded, and cuts a longer prompt silently.",
            "Ollama works on one request at a time unless OLLAMA_NUM_PARALLEL says more; the rest queue.",
        ],
        signatures: &[&[Domain("ollama.com")], &[HasField(OllamaVersion, "/version"), NotHtml(OllamaTags)]],
        follow_up_pages: &[OllamaVersion, OllamaTags, OllamaLoaded],
        version: &[(OllamaVersion, "/version")],
        ..NO_EXTENSIONS
    },
];
