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
}

impl Field {
    pub fn name(self) -> &'static str {
        match self {
            Self::ContinuousUsage => "continuous_usage_stats",
            Self::IgnoreEos => "ignore_eos",
            Self::StreamUsage => "stream_options",
            Self::Temperature => "temperature",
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
