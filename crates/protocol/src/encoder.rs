//! Turns payloads into the request bodies of one API.

use record::Api;
use session::Payload;

use crate::apis::descriptor;
use crate::body::{EncodedPart, EncodedPrompt, Request};
use crate::descriptor::{Descriptor, Unit};
use crate::options::{Field, RequestOptions};

/// An API, and the options that all of a stage's requests to it share.
#[derive(Debug, Clone)]
pub struct Encoder {
    pub api: Api,
    pub options: RequestOptions,
}

impl Encoder {
    /// An encoder that streams if the API can, and sends no optional field.
    pub fn new(api: Api) -> Self {
        Self {
            api,
            options: RequestOptions { stream: descriptor(api).can_stream(), ..RequestOptions::default() },
        }
    }

    pub fn descriptor(&self) -> &'static Descriptor {
        descriptor(self.api)
    }

    /// The optional fields that this API accepts, leaving out those that need a stream if there is none.
    pub fn possible_fields(&self) -> impl Iterator<Item = Field> + use<> {
        let stream = self.options.stream;
        let needs_stream = |field: &Field| matches!(field, Field::StreamUsage | Field::ContinuousUsage);
        self.descriptor().optional_fields.iter().copied().filter(move |field| stream || !needs_stream(field))
    }

    /// Adds `payload` to the end of `prompt`.
    pub fn append(&self, prompt: &mut EncodedPrompt, payload: &Payload) {
        let api = self.descriptor();
        let Payload::Messages(messages) = payload else {
            let mut part = EncodedPart::default();
            (api.write_inputs)(payload, &mut part);
            return prompt.push(part);
        };
        for message in messages {
            let mut part = EncodedPart::default();
            (api.write_message)(message, &mut part);
            prompt.push(part);
        }
    }

    /// The bytes of the request's body.
    pub fn body(&self, request: Request<'_>) -> Vec<u8> {
        (self.descriptor().write_body)(&self.options, request)
    }

    /// How many vectors or scores a whole reply to `payload` holds, where that is known. `prompt` is its encoding.
    pub fn expected_results(&self, payload: &Payload, prompt: &EncodedPrompt) -> Option<u32> {
        let (api, extra) = (self.descriptor(), &self.options.extra);
        let inputs = match payload {
            _ if api.unit == Unit::Tokens || prompt.is_overridden_by(extra) => return None,
            Payload::Batch(inputs) => inputs.len() as u32,
            other => other.documents()?,
        };
        let limits = api.result_limit_fields.iter().filter_map(|field| extra.get(*field)?.as_u64());
        Some(limits.filter(|&limit| limit > 0).fold(inputs.into(), u64::min) as u32)
    }
}
