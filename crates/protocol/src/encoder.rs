//! Turns payloads into the request bodies of one API.

use std::borrow::Cow;
use std::sync::Arc;

use record::{Api, excerpt};
use session::{Message, Payload, RequestFields};

use crate::apis::descriptor;
use crate::body::{EncodedFields, Request, merge};
use crate::descriptor::{Descriptor, Unit};
use crate::fields::ResolvedFields;
use crate::history::{answer_calls, reply_as_message};
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::{EncodedPart, EncodedPrompt, OpenCall};
use crate::reply::Reply;
use crate::rope::Rope;
use crate::shared_text;
use crate::translation::Changes;

/// A notice holds names from a file, which may be of any length.
const MAX_NOTICE_CHARS: usize = 600;

/// An API, and the options that all of a stage's requests to it share.
#[derive(Debug, Clone)]
pub struct Encoder {
    pub api: Api,
    /// The index of one of the API's [`variants`](Descriptor::variants); `None` for its usual form.
    pub variant: Option<usize>,
    pub options: RequestOptions,
}

impl Encoder {
    /// An encoder that streams if the API can, and sends no optional field.
    pub fn new(api: Api) -> Self {
        Self {
            api,
            variant: None,
            options: RequestOptions { stream: descriptor(api).can_stream(), ..RequestOptions::default() },
        }
    }

    pub fn descriptor(&self) -> &'static Descriptor {
        let usual = descriptor(self.api);
        self.variant.and_then(|index| usual.variants.get(index)).unwrap_or(usual)
    }

    /// The optional fields that this API accepts, leaving out those that need a stream if there is none.
    pub fn possible_fields(&self) -> impl Iterator<Item = Field> + use<> {
        let stream = self.options.stream;
        self.descriptor().optional_fields.iter().copied().filter(move |field| stream || !field.needs_stream())
    }

    /// Adds `payload` to the end of `prompt`. After a live reply that called tools, it becomes their results.
    pub fn append(&self, prompt: &mut EncodedPrompt, payload: &Payload) {
        let Payload::Messages(messages) = payload else {
            let mut part = EncodedPart::default();
            (self.descriptor().write_inputs)(payload, &mut part);
            return prompt.push(part);
        };
        for message in messages {
            let mut part = EncodedPart::default();
            let written = match prompt.parts().last().and_then(|last| last.open_calls.as_ref()) {
                Some(calls) => answer_calls(calls, message),
                None => vec![Cow::Borrowed(message)],
            };
            written.iter().for_each(|message| self.write(message, &mut part));
            prompt.push(part);
        }
    }

    /// Adds the server's reply to `prompt`, as one message without its reasoning.
    pub fn append_reply(&self, prompt: &mut EncodedPrompt, reply: &Reply) {
        let (message, mut part) = (reply_as_message(reply, prompt.parts().len()), EncodedPart::default());
        self.write(&message, &mut part);
        let calls = message.tool_calls.into_iter().map(|call| OpenCall { id: call.id, name: call.name });
        prompt.push(EncodedPart { open_calls: Some(calls.collect()), ..part });
    }

    fn write(&self, message: &Message, part: &mut EncodedPart) {
        let api = self.descriptor();
        if let Some(original) = message.original.as_ref().filter(|original| original.api == self.api)
            && api
                .messages_field
                .is_some_and(|list| part.push_original(&original.items, list, api.system_field))
        {
            // Within a string the quotes would be escaped, so this finds only keys and whole values.
            let key = format!("\"{}\"", Field::CacheControl.name());
            part.has_cache_mark |= api.mark_for_cache.is_some() && original.items.contains(&key);
        } else {
            shared_text::write_message(api.write_message, message, part);
        }
    }

    /// Encodes a step's own body fields together with the user's. Steps with the same fields can share the result, as
    /// long as the options stay the same.
    pub fn encode_fields(&self, fields: Option<&RequestFields>) -> EncodedFields {
        self.resolve(fields, &mut Changes::default()).encode(&self.options)
    }

    fn resolve(&self, fields: Option<&RequestFields>, changes: &mut Changes) -> ResolvedFields {
        ResolvedFields::new(self.api, &self.options, fields, changes)
    }

    /// The size, as JSON, of the tool definitions in a request with `fields`; `None` if it has none, or
    /// has them as a part of the prompt's text.
    pub fn definition_bytes(&self, fields: Option<&RequestFields>) -> Option<usize> {
        self.resolve(fields, &mut Changes::default()).definition_bytes(&self.options.extra)
    }

    /// Whether [`RequestOptions::forbid_tool_calls`] would change a request with `fields`.
    pub fn can_forbid_tool_calls(&self, fields: Option<&RequestFields>) -> bool {
        self.resolve(fields, &mut Changes::default()).forbidding_choice(&self.options.extra).is_some()
    }

    /// Says, once for each, what is left out or changed in requests with any of `examples` as their fields.
    pub fn notices(&self, examples: &[Arc<RequestFields>]) -> Vec<String> {
        let (mut changes, mut is_constrained, extra) = (Changes::default(), false, &self.options.extra);
        for fields in examples.iter().map(|fields| Some(&**fields)).chain([None]) {
            is_constrained |= self.resolve(fields, &mut changes).constrains_reply(extra);
        }
        let mut notices = Vec::from_iter(changes.altered);
        if !changes.dropped.is_empty() {
            let (api, names) = (self.api, Vec::from_iter(changes.dropped).join(", "));
            notices.push(format!(
                "these fields of the workload are not translated for the {api} API, and are left out: {names}"
            ));
        }
        if is_constrained
            && self.options.has(Field::IgnoreEos)
            && !extra.contains_key(Field::IgnoreEos.name())
        {
            notices.push(
                "requests that force a tool call or a format are sent without ignore_eos, which would make the \
                 model write on past its end, so their replies may be shorter than planned"
                    .into(),
            );
        }
        notices.iter().map(|notice| excerpt(notice, MAX_NOTICE_CHARS)).collect()
    }

    /// The bytes of the request's body.
    pub fn body(&self, request: Request<'_>) -> Rope {
        let (api, options, fields) = (self.descriptor(), &self.options, request.fields);
        let default_temperature = (!fields.is_whole_request && !fields.has_temperature).then_some(0.0);
        let ignore_eos =
            request.max_tokens.is_some() && options.has(Field::IgnoreEos) && !fields.constrains_reply;
        let generation = Generation {
            cap: request.max_tokens.or(options.default_cap),
            top_p: options.top_p,
            temperature: options
                .temperature
                .or(default_temperature)
                .filter(|_| options.has(Field::Temperature)),
            ignore_eos: ignore_eos.then_some(true),
        };
        let mark = api.mark_for_cache.filter(|_| {
            options.has(Field::CacheControl)
                && (request.is_in_session || fields.is_whole_request)
                && !fields.has_cache_mark
                && !request.prompt.parts().iter().any(|part| part.has_cache_mark)
        });
        let mut small = fields.under_settings.clone();
        (api.settings)(options, generation)
            .as_object()
            .into_iter()
            .for_each(|settings| merge(&mut small, settings));
        small.extend(api.model_field.map(|name| (name.into(), request.model.into())));
        merge(&mut small, &fields.over_settings);
        (api.write_body)(small, request, &options.extra, mark)
    }

    /// How many vectors or scores a whole reply to `payload` holds, where that is known. `prompt` is its encoding.
    pub fn expected_results(&self, payload: &Payload, prompt: &EncodedPrompt) -> Option<u32> {
        let (api, extra) = (self.descriptor(), &self.options.extra);
        let inputs = match payload {
            _ if !matches!(api.unit, Unit::Vectors | Unit::Scores) || prompt.is_overridden_by(extra) => {
                return None;
            }
            Payload::Batch(inputs) => inputs.len() as u32,
            other => other.documents()?,
        };
        let limits = api.result_limit_fields.iter().filter_map(|field| extra.get(*field)?.as_u64());
        Some(limits.filter(|&limit| limit > 0).fold(inputs.into(), u64::min) as u32)
    }
}
