//! Turns a prompt into a request body.

use std::collections::BTreeSet;
use std::str::FromStr;

use record::{Api, Prompt};
use serde_json::{Map, Value};

/// A body field that helps the measurement, and that some servers refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    ContinuousUsage,
    IgnoreEos,
    StreamUsage,
    Temperature,
    /// Asks Dynamo for its own timings of the request.
    DynamoTiming,
}

impl Field {
    pub const ALL: [Self; 5] =
        [Self::ContinuousUsage, Self::IgnoreEos, Self::StreamUsage, Self::Temperature, Self::DynamoTiming];

    pub fn name(self) -> &'static str {
        match self {
            Self::ContinuousUsage => "continuous_usage_stats",
            Self::IgnoreEos => "ignore_eos",
            Self::StreamUsage => "stream_options",
            Self::Temperature => "temperature",
            Self::DynamoTiming => "nvext",
        }
    }
}

/// How hard a model should think.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Think {
    Off,
    On,
    Level(&'static str),
}

impl Think {
    const LEVELS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

    /// As OpenAI's APIs spell it.
    pub(crate) fn effort(self) -> &'static str {
        match self {
            Self::Off => "none",
            Self::On => "medium",
            Self::Level(level) => level,
        }
    }
}

impl FromStr for Think {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "off" | "false" | "none" => Ok(Self::Off),
            "on" | "true" => Ok(Self::On),
            word => (Self::LEVELS.into_iter().find(|level| *level == word).map(Self::Level))
                .ok_or_else(|| format!("expected on, off, or one of {}", Self::LEVELS.join(", "))),
        }
    }
}

/// What differs from one request to the next.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub model: &'a str,
    /// The whole conversation so far.
    pub prompt: &'a Prompt,
    pub max_tokens: Option<u32>,
}

/// What all of a stage's request bodies have in common.
#[derive(Debug, Clone)]
pub struct Encoder {
    pub api: Api,
    pub stream: bool,
    /// The name of the output cap in a chat request.
    pub cap_field: &'static str,
    /// The cap on a request that plans no length, which is left to end by itself.
    pub default_cap: Option<u32>,
    pub fields: BTreeSet<Field>,
    pub temperature: f64,
    pub think: Option<Think>,
    /// The server switches thinking through its chat template, as self-hosted engines do.
    pub thinks_by_template: bool,
    /// The user's own fields, merged in last. A null removes a field.
    pub extra: Map<String, Value>,
}

impl Encoder {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            stream: api != Api::Embeddings,
            cap_field: "max_tokens",
            default_cap: None,
            fields: BTreeSet::new(),
            temperature: 0.0,
            think: None,
            thinks_by_template: false,
            extra: Map::new(),
        }
    }

    /// The optional fields that this API has a place for.
    pub fn possible_fields(&self) -> impl Iterator<Item = Field> + use<> {
        let stream = self.stream;
        let needs_stream = |field: &Field| matches!(field, Field::StreamUsage | Field::ContinuousUsage);
        crate::apis::dialect(self.api)
            .fields
            .iter()
            .copied()
            .filter(move |field| stream || !needs_stream(field))
    }

    pub fn encode(&self, ask: Ask<'_>) -> Vec<u8> {
        let mut body = (crate::apis::dialect(self.api).body)(self, ask);
        body["model"] = ask.model.into();
        merge(&mut body, &self.extra);
        body.to_string().into_bytes()
    }

    pub(crate) fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    pub(crate) fn cap(&self, ask: Ask<'_>) -> Option<u32> {
        ask.max_tokens.or(self.default_cap)
    }

    pub(crate) fn ignore_eos(&self, ask: Ask<'_>) -> Option<bool> {
        (ask.max_tokens.is_some() && self.has(Field::IgnoreEos)).then_some(true)
    }

    pub(crate) fn temperature(&self) -> Option<f64> {
        self.has(Field::Temperature).then_some(self.temperature)
    }
}

/// What a user's own body fields say of a reply's length. They are merged in last, so they win.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtraLimits {
    pub cap: ExtraCap,
    /// How many replies each request asks for.
    pub choices: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtraCap {
    Unchanged,
    Tokens(u32),
    /// A null or a negative number takes the cap away.
    Removed,
}

impl ExtraLimits {
    /// Where each API and engine takes its cap on the output.
    const CAPS: [&str; 6] = [
        "/max_tokens",
        "/max_completion_tokens",
        "/max_output_tokens",
        "/max_new_tokens",
        "/n_predict",
        "/options/num_predict",
    ];

    pub fn of(extra: &Map<String, Value>) -> Self {
        let extra = Value::Object(extra.clone());
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let count = |value: &Value| number(value).filter(|&count| count >= 1.0).map(|count| count as u32);
        let caps: Vec<&Value> = Self::CAPS.iter().filter_map(|place| extra.pointer(place)).collect();
        let cap = match caps.iter().filter_map(|cap| count(cap)).max() {
            Some(tokens) => ExtraCap::Tokens(tokens),
            None if caps.is_empty() => ExtraCap::Unchanged,
            None => ExtraCap::Removed,
        };
        let choices = ["n", "best_of"].iter().filter_map(|name| count(&extra[name])).max();
        Self { cap, choices: choices.unwrap_or(1) }
    }

    /// Takes out of `extra` whatever would make a reply long or many, for a request that must stay small.
    pub fn remove_from(extra: &mut Map<String, Value>) {
        for place in Self::CAPS.into_iter().chain(["/min_tokens", "/n", "/best_of"]) {
            match place[1..].split_once('/') {
                None => extra.shift_remove(&place[1..]),
                Some((outer, name)) => {
                    extra.get_mut(outer).and_then(|it| it.as_object_mut()?.shift_remove(name))
                }
            };
        }
    }
}

/// A JSON merge patch.
fn merge(body: &mut Value, patch: &Map<String, Value>) {
    let Some(fields) = body.as_object_mut() else { return };
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.shift_remove(name)),
            (Some(old @ Value::Object(_)), Value::Object(inner)) => merge(old, inner),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}
