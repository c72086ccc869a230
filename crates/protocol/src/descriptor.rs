//! All that differs between APIs.

use record::{Api, Failure};
use serde_json::Value;
use session::{Message, Payload};

use crate::body::{MarkForCache, WriteBody, json_body};
use crate::framing::Framing;
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::EncodedPart;
use crate::reply::ReplyBuilder;
use crate::translation::Translation;

/// Where an API is served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Under the version segment, usually `/v1`.
    Versioned(&'static str),
    /// Directly under the server's root.
    Root(&'static str),
}

impl Route {
    pub fn path(self) -> &'static str {
        let (Self::Versioned(path) | Self::Root(path)) = self;
        path
    }
}

/// Something that a workload may need of an API, beyond taking one text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// Steps that carry a history.
    Conversations,
    Images,
    TokenIds,
    /// Several inputs in one request.
    Batches,
    /// A query with documents.
    Documents,
    /// A setting for how hard the model thinks.
    Thinking,
    /// Tool definitions, calls and results as such, and not as text.
    Tools,
    /// A recording in place of a text.
    Audio,
    /// A choice of voice.
    Voices,
}

/// What an API's replies consist of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Tokens,
    /// One for each input.
    Vectors,
    /// One for each document.
    Scores,
    /// Text whose length follows from the recording.
    Transcript,
    Audio,
}

impl Unit {
    /// Whether its replies can come as a stream of text.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Tokens | Self::Transcript)
    }

    /// Whether the work is counted in seconds of audio, and not in tokens.
    pub fn is_timed_by_audio(self) -> bool {
        matches!(self, Self::Transcript | Self::Audio)
    }
}

/// One API: where it is, what it takes and gives, and how to write and read it.
pub struct Descriptor {
    pub route: Route,
    pub content_type: &'static str,
    /// Headers that every request to a server of this API needs, its model list included.
    pub headers: &'static [(&'static str, &'static str)],
    /// A header that carries the key, beside `Authorization`.
    pub key_header: Option<&'static str>,
    /// The environment variable in which the API's own clients look for a key, unless that is OpenAI's.
    pub key_variable: Option<&'static str>,
    pub features: &'static [Feature],
    pub unit: Unit,
    /// Makes the payload of a preflight request from some text.
    pub preflight_payload: fn(String) -> Payload,
    /// The API to try if the server turns out to lack this one.
    pub fallback: Option<Api>,
    /// The same API as other servers have it, with another route or other names. Their replies are read alike.
    pub variants: &'static [Self],
    /// Many of its servers cannot stream, so a run asks for whole replies if the first reply is no stream.
    pub streaming_is_optional: bool,
    /// The length of a synthetic input where the user gives none, if the usual one does not suit it.
    pub default_input_tokens: Option<u32>,
    /// The body field that names the model or the adapter.
    pub model_field: Option<&'static str>,
    /// The optional fields that it accepts.
    pub optional_fields: &'static [Field],
    /// The names of the output cap, if servers differ in which they take. The first is the usual one.
    pub cap_fields: &'static [&'static str],
    /// For an API where thinking has a budget of tokens: the smallest budget. The cap must be above it, and no
    /// temperature may be sent with it.
    pub min_thinking_budget: Option<u32>,
    /// A JSON pointer to the body field by which a request chooses its context length.
    pub context_field: Option<&'static str>,
    /// The body fields that ask for fewer results than there are inputs.
    pub(crate) result_limit_fields: &'static [&'static str],
    /// Encodes one message as parts of body fields.
    pub(crate) write_message: fn(&Message, &mut EncodedPart),
    /// Does the same for a payload that is not messages.
    pub(crate) write_inputs: fn(&Payload, &mut EncodedPart),
    /// The field that lists the messages, and the one for the system prompt if it has its own. Logged messages go
    /// there as they were.
    pub(crate) messages_field: Option<&'static str>,
    pub(crate) system_field: Option<&'static str>,
    /// The body's fields apart from the model, the prompt and those that the workload or the user gives.
    pub(crate) settings: fn(&RequestOptions, Generation) -> Value,
    /// Joins those with the rest of a request.
    pub(crate) write_body: WriteBody,
    /// Where the settings have the temperature, and how hard to think. Each is a name, or `outer.inner`.
    pub(crate) temperature_field: &'static str,
    pub(crate) thinking_fields: &'static [&'static str],
    /// Give this API's fields the names and shapes of chat, and the reverse.
    pub(crate) fields_to_chat: fn(&mut Translation<'_>),
    pub(crate) fields_from_chat: fn(&mut Translation<'_>),
    /// The `tool_choice` that forbids calls.
    pub(crate) no_tool_calls: Option<fn() -> Value>,
    /// For an API with [`Field::CacheControl`]. It is given a tool, a block of the system prompt or a message.
    pub(crate) mark_for_cache: Option<MarkForCache>,
    pub(crate) framing: Framing,
    /// Streams give a finish reason and then `[DONE]`, rather than one closing event.
    pub(crate) ends_with_done: bool,
    /// Reads one header of a successful reply. Its name is in lower case.
    pub(crate) read_header: fn(&str, &[u8], &mut ReplyBuilder),
    /// Reads one event, or the whole of a reply that is not streamed.
    pub(crate) read: fn(&[u8], &mut ReplyBuilder) -> Result<(), Failure>,
}

impl Descriptor {
    /// An API that posts one text as JSON and gets tokens in one reply. Each API states how it differs from this.
    pub(crate) const fn new(
        route: Route,
        write_message: fn(&Message, &mut EncodedPart),
        settings: fn(&RequestOptions, Generation) -> Value,
        read: fn(&[u8], &mut ReplyBuilder) -> Result<(), Failure>,
    ) -> Self {
        Self {
            route,
            content_type: "application/json",
            headers: &[],
            key_header: None,
            key_variable: None,
            features: &[],
            unit: Unit::Tokens,
            preflight_payload: Payload::text,
            fallback: None,
            variants: &[],
            streaming_is_optional: false,
            default_input_tokens: None,
            model_field: Some("model"),
            optional_fields: &[],
            cap_fields: &[],
            min_thinking_budget: None,
            context_field: None,
            result_limit_fields: &[],
            write_message,
            write_inputs: |_, _| {},
            messages_field: None,
            system_field: None,
            settings,
            write_body: json_body,
            temperature_field: "temperature",
            thinking_fields: &[],
            fields_to_chat: |_| {},
            fields_from_chat: |_| {},
            no_tool_calls: None,
            mark_for_cache: None,
            framing: Framing::Whole,
            ends_with_done: false,
            read_header: |_, _, _| {},
            read,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn can_stream(&self) -> bool {
        self.framing != Framing::Whole
    }
}
