//! The facts that are recorded about each engine.

use protocol::ThinkingSwitch;
use record::{Api, Engine};

use super::page::{JsonField, Page};
use super::signature::Signature;

/// Whether an engine honours a part of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Yes,
    /// The engine refuses it, or accepts and ignores it.
    No,
    /// Only a preflight request can tell.
    Unknown,
}

impl Support {
    /// Whether the engine may honour it.
    pub fn worth_trying(self) -> bool {
        self != Self::No
    }
}

/// What is known of one engine before any request is sent to it.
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
    pub thinking_switch: ThinkingSwitch,
    /// A voice that it has, for a server that lists none.
    pub default_voice: Option<&'static str>,
    /// Headers to add to every inference request, with names in lower case.
    pub request_headers: &'static [(&'static str, &'static str)],
    pub tokenize: Option<Tokenize>,
    /// Behaviour that a user should know about before measuring it, as sentences to print.
    pub caveats: &'static [&'static str],
    /// It is a hosted API that charges for every token.
    pub hosted: bool,
    /// The variables in which a provider's own clients look for a key.
    pub key_variables: &'static [&'static str],
    /// The header in which the provider takes a key, if not as a bearer token.
    pub key_header: Option<&'static str>,
    /// It may serve a model that it does not list, such as a deployment or an alias.
    pub has_unlisted_models: bool,

    /// A provider's domains, each with the path of its OpenAI-style routes. A `*` stands for one label.
    pub(crate) sites: &'static [(&'static str, &'static str)],
    /// The routes that change it, if it has any.
    pub(crate) controls: Option<&'static Controls>,
    /// Where it publishes metrics and per-request timings.
    pub(crate) metrics_routes: &'static [&'static str],
    /// A server is this engine if all the signatures in any one of these sets match.
    pub(crate) signatures: &'static [&'static [Signature]],
    /// Pages that are safe or useful to ask for only once the engine is known.
    pub(crate) follow_up_pages: &'static [Page],
    /// Pages other than the model list that answer 503 until the model is loaded.
    pub(crate) loading_pages: &'static [Page],
    /// It answers with an empty model list until a worker has joined.
    pub(crate) starts_empty: bool,
    /// Where it states its version. Here and in the next two lists, the first field that is present is used.
    pub(crate) version: &'static [JsonField],
    /// Where it states the served context length.
    pub(crate) context_tokens: &'static [JsonField],
    /// Where it states how many requests it runs at once.
    pub(crate) max_concurrency: &'static [JsonField],
    /// The gauge of the context length. This and the next three are on [`Page::Metrics`], with a `model` label.
    pub(crate) context_gauge: Option<&'static str>,
    /// The gauge of how many requests one worker runs at once.
    pub(crate) concurrency_gauge: Option<&'static str>,
    /// The gauge of the blocks in one worker's KV cache.
    pub(crate) kv_blocks_gauge: Option<&'static str>,
    /// The gauge of the tokens in one such block.
    pub(crate) block_tokens_gauge: Option<&'static str>,
    /// The top-level fields of each page that are copied into every model's `meta`. They are listed by name, because
    /// a page of launch arguments also holds API keys.
    pub(crate) meta: &'static [(Page, &'static [&'static str])],
}

/// A route that counts the tokens of plain text.
#[derive(Debug, Clone, Copy)]
pub struct Tokenize {
    /// The path from the server's root, not from the API's base path.
    pub route: &'static str,
    /// The request's field for the text.
    pub(crate) text_field: &'static str,
    /// The request also names the model.
    pub(crate) takes_model: bool,
    /// The field that, set to false, leaves out tokens such as the one that begins a sequence.
    pub(crate) special_tokens_field: Option<&'static str>,
    /// A JSON pointer into the reply, to the count or to the list of tokens.
    pub(crate) count_pointer: &'static str,
}

/// An engine's routes that change its state.
#[derive(Debug)]
pub(crate) struct Controls {
    pub reset_cache: ControlRoute,
    pub start_profiler: ControlRoute,
    pub stop_profiler: ControlRoute,
}

#[derive(Debug)]
pub(crate) struct ControlRoute {
    /// The path from the server's root. It takes a POST.
    pub route: &'static str,
    /// How to start the engine so that it has the route, if it may lack it.
    pub needs: Option<&'static str>,
}
