//! Each API's requests as bytes, and its replies as token chunks. No I/O, and no clock.
//!
//! A [`Descriptor`] holds all that is particular to one API. An [`Encoder`] and a [`Decoder`] work through it.

mod apis;
mod audio;
mod body;
mod counts;
mod decoder;
mod descriptor;
mod encoder;
mod event_template;
mod extra_limits;
mod failure;
mod fields;
mod framing;
mod history;
mod json;
mod options;
mod prompt;
mod reply;
mod rope;
mod shared_text;
mod think_tags;
mod tool_calls;
mod translation;

pub use apis::{api_at, asks_for_raw_audio, descriptor, min_cap_after_refusal};
pub use audio::AudioFormat;
pub use body::{EncodedFields, Request};
pub use decoder::{Decoder, Ending, Expectations, MAX_EVENT_BYTES};
pub use descriptor::{Descriptor, Feature, Route, Unit};
pub use encoder::Encoder;
pub use extra_limits::{ExtraCap, ExtraLimits};
pub use failure::{asks_for_key, error_message};
pub use fields::{remove_tools, tool_fields};
pub use options::{Field, RequestOptions, Think, ThinkingSwitch};
pub use prompt::EncodedPrompt;
pub use reply::{ReadTime, Reply, Texts, Usage};
pub use rope::Rope;
