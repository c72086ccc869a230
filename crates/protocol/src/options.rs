//! The settings that all of a stage's request bodies have in common, whatever the API.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::audio::AudioFormat;

/// A body field that helps the measurement, and that some servers refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// Asks for a running token count in every event.
    ContinuousUsage,
    /// Makes the model generate up to the cap, past its end-of-sequence token.
    IgnoreEos,
    /// Asks for the token counts at the end of a stream.
    StreamUsage,
    Temperature,
    /// Asks Dynamo for its own timings of the request.
    DynamoTiming,
    /// Marks the prefixes that the server should cache, for an API that caches only on request.
    CacheControl,
    /// As `StreamUsage`, in a form that has no nested fields.
    FormStreamUsage,
    /// Asks for speech as a stream of bytes.
    AudioStream,
    /// Keeps a reranker from sending the documents back.
    NoDocuments,
}

impl Field {
    pub const ALL: [Self; 9] = [
        Self::ContinuousUsage,
        Self::IgnoreEos,
        Self::StreamUsage,
        Self::Temperature,
        Self::DynamoTiming,
        Self::CacheControl,
        Self::FormStreamUsage,
        Self::AudioStream,
        Self::NoDocuments,
    ];

    /// The field's name in a request body.
    pub fn name(self) -> &'static str {
        match self {
            Self::ContinuousUsage => "continuous_usage_stats",
            Self::IgnoreEos => "ignore_eos",
            Self::StreamUsage => "stream_options",
            Self::Temperature => "temperature",
            Self::DynamoTiming => "nvext",
            Self::CacheControl => "cache_control",
            Self::FormStreamUsage => "stream_include_usage",
            Self::AudioStream => "stream_format",
            Self::NoDocuments => "return_documents",
        }
    }

    pub fn needs_stream(self) -> bool {
        matches!(self, Self::StreamUsage | Self::ContinuousUsage | Self::FormStreamUsage | Self::AudioStream)
    }
}

/// How a server is told whether to think. An API that does not know a switch uses its own usual one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ThinkingSwitch {
    /// The API's own: an effort level, or for Messages a budget of tokens.
    #[default]
    Usual,
    /// An effort level, of which only `low` and `high` work on every model.
    LowOrHighEffort,
    /// The arguments of the chat template, as on self-hosted engines.
    Template,
    /// OpenRouter's `reasoning` object.
    ReasoningObject,
    /// DeepSeek's `thinking` object, beside the effort level.
    ThinkingObject,
    /// Anthropic's adaptive thinking, with an effort level. `off` is the type of `thinking` that turns it off.
    Adaptive { off: &'static str },
}

/// How hard a model should think.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Think {
    Off,
    On,
    /// An effort level, such as `low`.
    Level(&'static str),
}

impl Think {
    const LEVELS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

    /// Its name as OpenAI's APIs spell it.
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

impl fmt::Display for Think {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::On => "on",
            Self::Level(level) => level,
        })
    }
}

record::serde_as_text!(Think);

/// What all of a stage's request bodies have in common.
#[derive(Debug, Clone, Default)]
pub struct RequestOptions {
    pub stream: bool,
    /// Which name to give the output cap, for an API that has several; `None` for the usual one.
    pub cap_field: Option<&'static str>,
    /// The cap on a request without a planned output length. Such a request never sends `ignore_eos`.
    pub default_cap: Option<u32>,
    /// The optional fields to send.
    pub fields: BTreeSet<Field>,
    /// The one that the user chose. Otherwise it is that of the request's own fields, or else 0.
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub think: Option<Think>,
    pub thinking_switch: ThinkingSwitch,
    pub voice: Option<String>,
    /// Asks for speech without a header, and gives its format.
    pub raw_audio: Option<AudioFormat>,
    /// The server cannot parse tool calls, so requests that leave the choice to the model forbid them.
    pub forbid_tool_calls: bool,
    /// The user's own fields, merged in last. A null removes a field.
    pub extra: Map<String, Value>,
}

impl RequestOptions {
    /// Whether requests ask the model to think.
    pub fn thinks(&self) -> bool {
        self.think.is_some_and(|think| think != Think::Off)
    }

    /// Whether they ask for thinking in a way that needs a budget of tokens, if the API has such a way.
    pub fn thinks_on_a_budget(&self) -> bool {
        self.thinks() && !matches!(self.thinking_switch, ThinkingSwitch::Adaptive { .. })
    }

    pub(crate) fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }
}

/// The settings that differ between the requests of a stage. `None` is not sent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Generation {
    pub cap: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub ignore_eos: Option<bool>,
}
