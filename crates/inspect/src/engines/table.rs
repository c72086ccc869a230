//! The table of engines. A server is identified as the first row whose signatures match, so the order matters.

use protocol::ThinkingSwitch;
use record::{Api, Engine};

use super::page::Page::{self, *};
use super::profile::Support::{No, Unknown, Yes};
use super::profile::{ControlRoute, Controls, Profile, Tokenize};
use super::signature::Signature::{CreatedAt, FieldEquals, HasField, Header, NotHtml, OwnedBy};

/// A server that speaks OpenAI's API and says nothing else of itself.
pub(super) const UNKNOWN: Profile =
    Profile { has_unlisted_models: true, follow_up_pages: &Page::VOICE_LISTS, ..GENERIC };

/// The base of every row. Each states how it differs from this.
const GENERIC: Profile = Profile {
    engine: Engine::Unknown,
    api: Api::Chat,
    chat_cap_field: "max_tokens",
    ignore_eos: Unknown,
    continuous_usage_stats: Unknown,
    dynamo_timing: false,
    token_id_prompts: Unknown,
    thinking_switch: ThinkingSwitch::Template,
    default_voice: None,
    request_headers: &[],
    tokenize: None,
    caveats: &[],
    hosted: false,
    key_variables: &[],
    key_header: None,
    has_unlisted_models: false,
    sites: &[],
    controls: None,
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
    Profile { ignore_eos: Yes, continuous_usage_stats: Yes, token_id_prompts: Yes, ..GENERIC };

/// The base of an engine that accepts none of those.
const NO_EXTENSIONS: Profile =
    Profile { ignore_eos: No, continuous_usage_stats: No, token_id_prompts: No, ..GENERIC };

/// The base of a provider's API.
const HOSTED: Profile = Profile {
    hosted: true,
    has_unlisted_models: true,
    metrics_routes: &[],
    thinking_switch: ThinkingSwitch::Usual,
    ..NO_EXTENSIONS
};

/// The base of a provider of OpenAI's own models.
const OPENAI_MODELS: Profile = Profile {
    chat_cap_field: "max_completion_tokens",
    token_id_prompts: Yes,
    default_voice: Some("alloy"),
    ..HOSTED
};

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

const VLLM_CONTROLS: Controls = Controls {
    reset_cache: ControlRoute { route: "/reset_prefix_cache", needs: Some("VLLM_SERVER_DEV_MODE=1") },
    start_profiler: ControlRoute { route: "/start_profile", needs: Some("--profiler-config") },
    stop_profiler: ControlRoute { route: "/stop_profile", needs: None },
};

const SGLANG_CONTROLS: Controls = Controls {
    reset_cache: ControlRoute { route: "/flush_cache", needs: None },
    start_profiler: ControlRoute { route: "/start_profile", needs: None },
    stop_profiler: ControlRoute { route: "/stop_profile", needs: None },
};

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
        sites: &[("openai.com", "/v1")],
        key_variables: &["OPENAI_API_KEY"],
        signatures: &[&[Header("openai-version", "")]],
        ..OPENAI_MODELS
    },
    Profile {
        engine: Engine::Azure,
        sites: &[
            ("openai.azure.com", "/openai/v1"),
            ("cognitiveservices.azure.com", "/openai/v1"),
            ("services.ai.azure.com", "/openai/v1"),
        ],
        key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"],
        key_header: Some("api-key"),
        caveats: &[
            "Azure lists the models that could be deployed. --model takes the name of your deployment.",
            "Azure's default content filter releases text in blocks, so a stream may look buffered.",
        ],
        ..OPENAI_MODELS
    },
    Profile {
        engine: Engine::Bedrock,
        sites: &[("bedrock-runtime.*.amazonaws.com", "/openai/v1"), ("bedrock-mantle.*.api.aws", "/v1")],
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        chat_cap_field: "max_completion_tokens",
        ..HOSTED
    },
    Profile {
        engine: Engine::Cohere,
        sites: &[("api.cohere.com", "/v1"), ("api.cohere.ai", "/v1")],
        key_variables: &["CO_API_KEY", "COHERE_API_KEY"],
        ..HOSTED
    },
    Profile {
        engine: Engine::Deepseek,
        sites: &[("api.deepseek.com", "/v1")],
        key_variables: &["DEEPSEEK_API_KEY"],
        thinking_switch: ThinkingSwitch::ThinkingObject,
        ..HOSTED
    },
    Profile {
        engine: Engine::Gemini,
        sites: &[("generativelanguage.googleapis.com", "/v1beta/openai")],
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        ..HOSTED
    },
    Profile {
        engine: Engine::Openrouter,
        sites: &[("openrouter.ai", "/api/v1")],
        key_variables: &["OPENROUTER_API_KEY"],
        thinking_switch: ThinkingSwitch::ReasoningObject,
        caveats: &[
            "OpenRouter may send each request to another provider. Its `provider` field in --extra-body picks one.",
        ],
        ..HOSTED
    },
    Profile {
        engine: Engine::Xai,
        sites: &[("api.x.ai", "/v1")],
        key_variables: &["XAI_API_KEY"],
        thinking_switch: ThinkingSwitch::LowOrHighEffort,
        ..HOSTED
    },
    Profile {
        engine: Engine::Anthropic,
        sites: &[("anthropic.com", "/v1")],
        key_variables: &["ANTHROPIC_API_KEY"],
        key_header: Some("x-api-key"),
        api: Api::Messages,
        signatures: &[&[
            FieldEquals(Models, "/data/0/type", "model"),
            HasField(Models, "/data/0/display_name"),
            HasField(Models, "/has_more"),
        ]],
        follow_up_pages: &[ModelsUnpaged],
        ..HOSTED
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
        ..GENERIC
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
        ..GENERIC
    },
    // LiteLLM lists every model as owned by `openai`, with one fixed creation time.
    Profile {
        engine: Engine::Litellm,
        has_unlisted_models: true,
        signatures: &[
            &[
                OwnedBy("openai"),
                CreatedAt(LITELLM_CREATED),
                Header("content-security-policy", "frame-ancestors"),
            ],
            &[OwnedBy("openai"), CreatedAt(LITELLM_CREATED), Header("server", "uvicorn")],
            &[Header("x-litellm-version", "")],
        ],
        ..GENERIC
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
        controls: Some(&VLLM_CONTROLS),
        tokenize: Some(VLLM_TOKENIZE),
        signatures: &[
            &[OwnedBy("vllm")],
            &[OwnedBy("vllm-frontend-rs")],
            &[HasField(Version, "/rust_frontend_version")],
        ],
        follow_up_pages: &[AudioVoices],
        version: &[(Version, "/version")],
        ..ALL_EXTENSIONS
    },
    Profile {
        engine: Engine::Sglang,
        controls: Some(&SGLANG_CONTROLS),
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
        follow_up_pages: &[EmptyRerank, EmptyEmbeddings],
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
        engine: Engine::Tei,
        api: Api::Embeddings,
        token_id_prompts: Yes,
        signatures: &[&[HasField(Info, "/model_type"), HasField(Info, "/max_client_batch_size")]],
        version: &[(Info, "/version")],
        context_tokens: &[(Info, "/max_input_length")],
        meta: &[(Info, &["max_client_batch_size"])],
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
        thinking_switch: ThinkingSwitch::Usual,
        sites: &[("ollama.com", "/v1")],
        key_variables: &["OLLAMA_API_KEY"],
        caveats: &[
            "Ollama states a model's served context only once it is loaded, and cuts a longer prompt silently.",
            "Ollama works on one request at a time unless OLLAMA_NUM_PARALLEL says more; the rest queue.",
        ],
        signatures: &[&[HasField(OllamaVersion, "/version"), NotHtml(OllamaTags)]],
        follow_up_pages: &[OllamaVersion, OllamaTags, OllamaLoaded],
        version: &[(OllamaVersion, "/version")],
        ..NO_EXTENSIONS
    },
];
