//! What is known of each engine: how to recognise it, where it states its limits, and what it accepts.

mod table;

use record::{Api, Engine};

pub(crate) use table::PROFILES;

/// What is known of `engine`.
pub fn profile(engine: Engine) -> &'static Profile {
    PROFILES.iter().find(|profile| profile.engine == engine).unwrap_or(&table::UNKNOWN)
}

/// Whether an engine honours a part of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Yes,
    /// It refuses it, or takes it and does nothing.
    No,
    /// Only a trial request can tell.
    Unknown,
}

impl Support {
    pub fn worth_trying(self) -> bool {
        self != Self::No
    }
}

/// One engine's row in the table.
#[derive(Debug)]
pub struct Profile {
    pub engine: Engine,
    /// The API to use where the user names none.
    pub api: Api,
    /// The field that caps the output of a chat request.
    pub chat_cap_field: &'static str,
    pub ignore_eos: Support,
    pub continuous_usage_stats: Support,
    /// It gives its timings of a request if asked in the field `nvext`.
    pub dynamo_timing: bool,
    /// Whether the completions API takes token ids as its prompt.
    pub token_id_prompts: Support,
    /// Thinking is switched on and off through the chat template's arguments.
    pub thinks_by_template: bool,
    /// Headers to add to every inference request, with names in lower case.
    pub request_headers: &'static [(&'static str, &'static str)],
    pub tokenize: Option<Tokenize>,
    /// What a person should know before measuring it.
    pub habits: &'static [&'static str],
    /// Every token is paid for.
    pub hosted: bool,

    /// Where it publishes metrics and per-request timings.
    pub(crate) metrics_routes: &'static [&'static str],
    /// It is this engine if all the marks of any one set hold.
    pub(crate) marks: &'static [&'static [Mark]],
    /// Pages that are safe or useful to ask for only once the engine is known.
    pub(crate) follow_ups: &'static [Page],
    /// Pages that answer 503 until the model is loaded, beside the model list.
    pub(crate) loading: &'static [Page],
    /// It answers with an empty model list until a worker has joined.
    pub(crate) starts_empty: bool,
    /// In these three, the first field that is there counts.
    pub(crate) version: &'static [Field],
    pub(crate) context_tokens: &'static [Field],
    pub(crate) max_concurrency: &'static [Field],
    /// Gauges on [`Page::Metrics`] with a `model` label.
    pub(crate) context_gauge: Option<&'static str>,
    pub(crate) concurrency_gauge: Option<&'static str>,
    /// The number of KV cache blocks and the tokens in each.
    pub(crate) kv_cache_gauges: [Option<&'static str>; 2],
    /// The top-level fields that go into each model's `meta`. They are named one by one, as a page of launch
    /// arguments also holds keys.
    pub(crate) meta: &'static [(Page, &'static [&'static str])],
}

/// A route that counts the tokens of plain text.
#[derive(Debug, Clone, Copy)]
pub struct Tokenize {
    /// Beside the API, not under it.
    pub route: &'static str,
    pub(crate) text_field: &'static str,
    /// The request also names the model.
    pub(crate) takes_model: bool,
    /// The field that, set to false, leaves out tokens such as the one that begins a sequence.
    pub(crate) special_tokens_field: Option<&'static str>,
    /// A JSON pointer to the count or to the list of tokens.
    pub(crate) answer: &'static str,
}

/// A JSON pointer into a page.
pub(crate) type Field = (Page, &'static str);

/// A sign of an engine.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Mark {
    /// The server lies in this domain.
    Domain(&'static str),
    /// Every listed model has this `owned_by`.
    Owner(&'static str),
    /// Every listed model has this time of creation.
    Created(u64),
    /// A reply has this header, with a value that starts so.
    Header(&'static str, &'static str),
    Has(Page, &'static str),
    Is(Page, &'static str, &'static str),
    /// The page is not HTML, which a web application gives for any route.
    NoWebPage(Page),
}

/// Every route that discovery may GET. None changes, drains or generates anything, which rules out
/// `/perf_metrics` (TensorRT-LLM empties it).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Page {
    Models,
    ModelsWithMeta,
    ModelsUnpaged,
    Version,
    Info,
    Props,
    ServerInfo,
    OldServerInfo,
    ClusterInfo,
    Live,
    /// Only ever a follow-up, as TensorRT-LLM empties its own.
    Metrics,
    Workers,
    /// Dynamo's list of its workers. Only ever a follow-up, as SGLang generates a token for this route.
    Instances,
    OllamaVersion,
    OllamaTags,
    OllamaLoaded,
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
        }
    }

    /// The forms of the OpenAI-style model list, which lie under the API's path. The fullest comes first.
    pub(crate) const MODEL_LISTS: [Self; 3] = [Self::ModelsWithMeta, Self::ModelsUnpaged, Self::Models];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engine_has_its_own_row() {
        for &engine in Engine::ALL {
            assert_eq!(profile(engine).engine, engine);
        }
    }
}
