//! Settles which body fields a step is sent with: its own, translated if need be, and the user's over them.

use record::Api;
use serde_json::{Map, Value};
use session::{Message, RequestFields, Role};

use crate::apis::{constrains_reply, descriptor};
use crate::body::{EncodedFields, merge};
use crate::descriptor::{Feature, Unit};
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::inside;
use crate::translation::{Changes, Translation};

/// Every API with tools has its definitions and its choice among them under these keys.
const TOOLS: &str = "tools";
const TOOL_CHOICE: &str = "tool_choice";

/// The fields of a request to `api`, before they are serialized.
pub(crate) struct ResolvedFields {
    api: Api,
    /// The step's own, in the form of `api`.
    own: Map<String, Value>,
    /// The tool definitions as text, for an API without tools.
    definitions: Option<String>,
    is_whole_request: bool,
}

impl ResolvedFields {
    pub fn new(
        api: Api,
        options: &RequestOptions,
        given: Option<&RequestFields>,
        changes: &mut Changes,
    ) -> Self {
        let is_whole_request = given.is_some_and(|given| given.is_whole_request);
        let mut resolved = Self { api, own: Map::new(), definitions: None, is_whole_request };
        if let Some(given) = given {
            resolved.translate(given, changes);
            resolved.yield_to_flags(options, changes);
        }
        if options.forbid_tool_calls
            && let Some(choice) = resolved.forbidding_choice(&options.extra)
        {
            resolved.own.insert(TOOL_CHOICE.into(), choice);
        }
        resolved
    }

    fn translate(&mut self, given: &RequestFields, changes: &mut Changes) {
        let (api, target) = (self.api, descriptor(self.api));
        if given.api == api {
            return self.own.clone_from(&given.fields);
        }
        let mut chat = Translation::run(descriptor(given.api).fields_to_chat, given.fields.clone(), changes);
        if !target.has(Feature::Tools) && target.unit == Unit::Tokens && has_tools(&chat) {
            self.definitions = chat.shift_remove(TOOLS).map(|tools| tools.to_string());
            changes.altered.insert(format!(
                "the {api} API has no tools, so their definitions, calls and results are sent as text"
            ));
        }
        if given.is_whole_request {
            changes.altered.insert(format!(
                "requests for the {} API are translated for the {api} API; their messages keep only text, images, \
                 tool calls and results",
                given.api
            ));
        }
        self.own = Translation::run(target.fields_from_chat, chat, changes);
    }

    /// Removes the fields that a flag decides, and notes those that a flag replaces.
    fn yield_to_flags(&mut self, options: &RequestOptions, changes: &mut Changes) {
        let (api, own) = (descriptor(self.api), &mut self.own);
        let mut note = |flag: &str, field: &str| {
            changes.altered.insert(format!("{flag} replaces the workload's {field}"));
        };
        if options.think.is_some() {
            api.thinking_fields
                .iter()
                .filter(|&&name| remove(own, name))
                .for_each(|name| note("--think", name));
        }
        if options.temperature.is_some() && remove(own, api.temperature_field) {
            note("--temperature", api.temperature_field);
        }
        // Every API has the two side by side.
        let top_p_field = api.temperature_field.replace("temperature", "top_p");
        if options.top_p.is_some() && remove(own, &top_p_field) {
            note("--top-p", &top_p_field);
        }
        for (name, value) in &options.extra {
            if own.get(name).is_some_and(|old| is_changed_by(old, value)) {
                note("--extra-body", name);
            }
        }
        let (name, is_sent) = (Field::IgnoreEos.name(), options.has(Field::IgnoreEos));
        if own.shift_remove(name).is_some_and(|value| value != is_sent) {
            note("the run's own setting", name);
        }
    }

    /// The `tool_choice` that forbids calls, if the model is free to call a tool and the user has not asked for that.
    pub fn forbidding_choice(&self, extra: &Map<String, Value>) -> Option<Value> {
        let is_free = !extra.contains_key(TOOL_CHOICE)
            && self.definitions_field(extra).is_some()
            && self.as_chat(extra).get(TOOL_CHOICE).is_none_or(|choice| choice == "auto" || choice.is_null());
        descriptor(self.api).no_tool_calls.filter(|_| is_free).map(|no_calls| no_calls())
    }

    fn definitions_field<'a>(&'a self, extra: &'a Map<String, Value>) -> Option<&'a Value> {
        let fields = if extra.contains_key(TOOLS) { extra } else { &self.own };
        fields.get(TOOLS).filter(|_| has_tools(fields))
    }

    /// Its own fields and the user's together, without the tool definitions.
    fn without_tools(&self, extra: &Map<String, Value>) -> Map<String, Value> {
        let small = |fields: &Map<String, Value>| -> Map<String, Value> {
            let kept = fields.iter().filter(|(name, _)| *name != TOOLS);
            kept.map(|(name, value)| (name.clone(), value.clone())).collect()
        };
        let mut all = small(&self.own);
        merge(&mut all, &small(extra));
        all
    }

    fn as_chat(&self, extra: &Map<String, Value>) -> Map<String, Value> {
        Translation::run(
            descriptor(self.api).fields_to_chat,
            self.without_tools(extra),
            &mut Changes::default(),
        )
    }

    /// Whether a reply must be a tool call, or follow a format.
    pub fn constrains_reply(&self, extra: &Map<String, Value>) -> bool {
        // An engine's own fields for a grammar have the same names in all of its APIs, and no translation.
        constrains_reply(&self.as_chat(extra)) || constrains_reply(&self.without_tools(extra))
    }

    /// The size of the tool definitions that are sent as such, as JSON; `None` without any.
    pub fn definition_bytes(&self, extra: &Map<String, Value>) -> Option<usize> {
        self.definitions_field(extra).map(|tools| tools.to_string().len())
    }

    pub fn encode(self, options: &RequestOptions) -> EncodedFields {
        let (api, extra) = (descriptor(self.api), &options.extra);
        let mut encoded = EncodedFields {
            is_whole_request: self.is_whole_request,
            has_temperature: get(&self.own, api.temperature_field).is_some(),
            constrains_reply: self.constrains_reply(extra),
            ..EncodedFields::default()
        };
        if let Some(definitions) = self.definitions {
            (api.write_message)(&Message::new(Role::System, definitions), &mut encoded.opening);
            encoded.opening.fields.iter_mut().for_each(|field| field.json.freeze());
        }

        let every_setting =
            Generation { cap: Some(1), temperature: Some(0.0), top_p: None, ignore_eos: Some(true) };
        let settings = (api.settings)(options, every_setting);
        let is_setting = |(name, _): &(String, Value)| name == "model" || settings.get(name).is_some();
        let (mut large, large_extra): (Map<String, Value>, Map<String, Value>);
        (encoded.under_settings, large) = self.own.into_iter().partition(is_setting);
        (encoded.over_settings, large_extra) = extra.clone().into_iter().partition(is_setting);
        merge(&mut large, &large_extra);

        let serialize = |fields: &Map<_, _>| inside(&serde_json::to_vec(fields).unwrap_or_default()).into();
        encoded.json = serialize(&large);
        if let Some(mark) = api.mark_for_cache.filter(|_| options.has(Field::CacheControl)) {
            let name = Field::CacheControl.name();
            let is_marked = large.contains_key(name) || extra.contains_key(name);
            let tools = large.get_mut(TOOLS).and_then(Value::as_array_mut).map_or(&mut [][..], |tools| tools);
            encoded.has_cache_mark = is_marked || tools.iter().any(|tool| tool.get(name).is_some());
            if let Some(last) = tools.last_mut().filter(|_| !encoded.has_cache_mark) {
                mark(last);
                encoded.marked_json = Some(serialize(&large));
            }
        }
        encoded
    }
}

/// Only the tool definitions of `fields` and the choice among them, for a request that must stay small.
pub fn tool_fields(fields: &RequestFields) -> RequestFields {
    let kept = [TOOLS, TOOL_CHOICE].into_iter().filter_map(|name| fields.fields.get_key_value(name));
    let kept = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    RequestFields { api: fields.api, fields: kept, is_whole_request: false, tool_tokens: fields.tool_tokens }
}

/// Removes the tool definitions from the user's `extra` fields, with the fields that need them.
pub fn remove_tools(extra: &mut Map<String, Value>) {
    extra.retain(|name, _| ![TOOLS, TOOL_CHOICE, "parallel_tool_calls"].contains(&name.as_str()));
}

fn has_tools(fields: &Map<String, Value>) -> bool {
    fields.get(TOOLS).and_then(Value::as_array).is_some_and(|tools| !tools.is_empty())
}

/// Whether merging `patch` over `old` changes or removes any value that it has.
fn is_changed_by(old: &Value, patch: &Value) -> bool {
    match (old, patch) {
        (Value::Object(old), Value::Object(patch)) => {
            patch.iter().any(|(name, patch)| old.get(name).is_some_and(|old| is_changed_by(old, patch)))
        }
        _ => old != patch,
    }
}

/// The field at `path`, which is a name or `outer.inner`.
fn get<'a>(fields: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    match path.split_once('.') {
        Some((outer, inner)) => fields.get(outer)?.get(inner),
        None => fields.get(path),
    }
}

/// Removes the field at `path`, and says whether it was there.
fn remove(fields: &mut Map<String, Value>, path: &str) -> bool {
    let removed = match path.split_once('.') {
        Some((outer, inner)) => fields.get_mut(outer).and_then(|it| it.as_object_mut()?.shift_remove(inner)),
        None => fields.shift_remove(path),
    };
    removed.is_some()
}
