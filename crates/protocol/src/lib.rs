//! Each API's requests as bytes, and its replies as token chunks. No I/O, and no clock.

mod apis;
mod counts;
mod decoder;
mod failure;
mod framing;
mod json;
mod reply;
mod request;
mod shortcut;
mod think_tags;

pub use apis::{LEAST_THINKING_BUDGET, Route, api_at, route};
pub use decoder::{Decoder, Ending, Expectations, MAX_EVENT_BYTES};
pub use failure::error_words;
pub use reply::{Arrival, Reply, Texts, Usage};
pub use request::{Ask, Encoder, ExtraCap, ExtraLimits, Field, Think};
