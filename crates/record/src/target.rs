//! What is being measured: an engine and its models.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::words;

words! {
    /// The software behind a URL.
    #[derive(Default)]
    Engine {
        Vllm = "vllm",
        Sglang = "sglang",
        Tgi = "tgi",
        TensorrtLlm = "tensorrt-llm",
        Dynamo = "dynamo",
        Ollama = "ollama",
        LlamaCpp = "llama.cpp",
        Mindie = "mindie",
        Gpustack = "gpustack",
        Openai = "openai",
        Anthropic = "anthropic",
        #[default]
        Unknown = "unknown",
        Lmdeploy = "lmdeploy",
        Litellm = "litellm",
        VllmRouter = "vllm-router",
        SglangRouter = "sglang-router",
        Tei = "tei",
        Azure = "azure",
        Bedrock = "bedrock",
        Cohere = "cohere",
        Deepseek = "deepseek",
        Gemini = "gemini",
        Openrouter = "openrouter",
        Xai = "xai",
    }
}

impl Engine {
    /// Whether it passes requests on to other servers, which adds a delay of its own.
    pub fn is_gateway(self) -> bool {
        matches!(self, Self::Litellm | Self::VllmRouter | Self::SglangRouter | Self::Gpustack)
    }
}

/// A server as discovery found it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub engine: Engine,
    pub version: Option<String>,
    /// The server is Tokometer's simulator or a twin, so no figure was measured on real hardware.
    pub simulated: bool,
    pub models: Vec<Model>,
    /// The URLs of a router's workers, as the router knows them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<String>,
}

/// A model that a server offers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Model {
    pub id: String,
    /// The context length as served, which may be less than the trained one.
    pub context_tokens: Option<u64>,
    /// How many requests the server works on at once, over all the workers that it is known to have.
    pub max_concurrency: Option<u64>,
    /// What else the server says of it.
    pub meta: Map<String, Value>,
}
