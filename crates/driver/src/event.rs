//! What the driver reports while a stage runs.

use std::sync::Arc;

use protocol::Reply;
use record::{Nanos, Planned, RequestRecord};

/// A request with its outcome. Token counts and the server's timings are still only in `reply`.
#[derive(Debug)]
pub struct Finished {
    pub record: RequestRecord,
    pub reply: Reply,
    /// The planned prompt size is a tokenizer's count.
    pub input_tokens_exact: bool,
    /// What the request added to its history, if the stage keeps prompts.
    pub prompt_text: Option<String>,
    /// What is said in the request's recording, if that is known.
    pub reference_text: Option<Arc<str>>,
    /// When the first bytes of the reply arrived.
    pub first_byte: Option<Nanos>,
    /// How long a server that refused the request asked us to wait.
    pub retry_after: Option<Nanos>,
}

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "every request sends one, so a box would only add an allocation"
)]
pub enum Event {
    /// The first event: the stage's clock starts at this time.
    Started {
        at: Nanos,
        http2: bool,
    },
    Sent {
        plan: Planned,
        due: Nanos,
        at: Nanos,
    },
    Finished(Box<Finished>),
    /// All events so far have been handed over. It comes many times a second.
    Tick,
}
