//! The routes that discovery reads.

/// A value on a page: the page, and a JSON pointer into it.
pub(crate) type JsonField = (Page, &'static str);

/// Every route that discovery may ask for. None of them may change the server or make it generate. That rules out
/// `/perf_metrics`, which TensorRT-LLM empties when it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Page {
    Models,
    /// GPUStack's model list with each model's metadata.
    ModelsWithMeta,
    /// Anthropic's model list, with a page size that holds all of it.
    ModelsUnpaged,
    Version,
    /// TGI's and MindIE's description of the server.
    Info,
    /// llama.cpp's settings.
    Props,
    /// SGLang's and TensorRT-LLM's launch arguments.
    ServerInfo,
    /// The same in older versions of SGLang.
    OldServerInfo,
    /// Served by the front end of a disaggregated TensorRT-LLM.
    ClusterInfo,
    /// Dynamo's liveness check.
    Live,
    /// Read only once the engine is known, because TensorRT-LLM empties its `/metrics` when it is read.
    Metrics,
    /// A router's list of its workers.
    Workers,
    /// Dynamo's list of its workers. Read only once the engine is known, because SGLang generates a token on this
    /// route.
    Instances,
    OllamaVersion,
    /// Ollama's installed models.
    OllamaTags,
    /// Ollama's models that are in memory.
    OllamaLoaded,
    /// The voices of vLLM-Omni and Kokoro-FastAPI, and those of vox-box.
    AudioVoices,
    Voices,
    /// llama.cpp's answers to empty requests, which show whether it was started to serve these routes.
    EmptyRerank,
    EmptyEmbeddings,
}

impl Page {
    pub(crate) fn route(self) -> &'static str {
        match self {
            Self::Models => "/models",
            Self::ModelsWithMeta => "/models?with_meta=true",
            Self::ModelsUnpaged => "/models?limit=1000",
            Self::Version => "/version",
            Self::Info => "/info",
            Self::Props => "/props",
            Self::ServerInfo => "/server_info",
            Self::OldServerInfo => "/get_server_info",
            Self::ClusterInfo => "/cluster_info",
            Self::Live => "/live",
            Self::Metrics => "/metrics",
            Self::Workers => "/workers",
            Self::Instances => "/health",
            Self::OllamaVersion => "/api/version",
            Self::OllamaTags => "/api/tags",
            Self::OllamaLoaded => "/api/ps",
            Self::AudioVoices => "/audio/voices",
            Self::Voices => "/voices",
            Self::EmptyRerank => "/rerank",
            Self::EmptyEmbeddings => "/embeddings",
        }
    }

    /// Whether it is asked for by posting an empty object.
    pub(crate) fn is_empty_request(self) -> bool {
        matches!(self, Self::EmptyRerank | Self::EmptyEmbeddings)
    }

    pub(crate) const VOICE_LISTS: [Self; 2] = [Self::AudioVoices, Self::Voices];

    /// The forms of the OpenAI-style model list, which lie under the API's base path. The most detailed comes first.
    pub(crate) const MODEL_LISTS: [Self; 3] = [Self::ModelsWithMeta, Self::ModelsUnpaged, Self::Models];
}
