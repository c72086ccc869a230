//! All that differs between APIs.

use record::{Api, Failure};
use session::{Message, Payload};

use crate::body::{EncodedPart, Request};
use crate::framing::Framing;
use crate::options::{Field, RequestOptions};
use crate::reply::ReplyBuilder;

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
}

/// What an API's replies consist of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Tokens,
    /// One for each input.
    Vectors,
    /// One for each document.
    Scores,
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
    /// Builds the whole body from the options and the encoded prompt.
    pub(crate) write_body: fn(&RequestOptions, Request<'_>) -> Vec<u8>,
    pub(crate) framing: Framing,
    /// Streams give a finish reason and then `[DONE]`, rather than one closing event.
    pub(crate) ends_with_done: bool,
    /// Reads one event, or the whole of a reply that is not streamed.
    pub(crate) read: fn(&[u8], &mut ReplyBuilder) -> Result<(), Failure>,
}

impl Descriptor {
    /// An API that posts one text as JSON and gets tokens in one reply. Each API states how it differs from this.
    pub(crate) const fn new(
        route: Route,
        write_message: fn(&Message, &mut EncodedPart),
        write_body: fn(&RequestOptions, Request<'_>) -> Vec<u8>,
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
            optional_fields: &[],
            cap_fields: &[],
            min_thinking_budget: None,
            context_field: None,
            result_limit_fields: &[],
            write_message,
            write_inputs: |_, _| {},
            write_body,
            framing: Framing::Whole,
            ends_with_done: false,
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
