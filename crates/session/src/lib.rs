//! What to send, before any API gives it a shape. No I/O, and no clock.
//!
//! A [`Session`] is a conversation or an agent's run. It is a graph of [`Step`]s, each of which is one request with a
//! [`Payload`]. A chat is a chain, and a single request is a graph of one step. [`Progress`] follows a session while
//! it runs, and says which steps may be sent.

mod audio;
mod fields;
mod graph;
mod message;
mod payload;
mod progress;
mod text;

pub use audio::{Clip, WavError, WavHeader};
pub use fields::RequestFields;
pub use graph::{Graph, GraphError, History, Session, Step};
pub use message::{Image, Message, Original, Role, ToolCall, ToolResult};
pub use payload::Payload;
pub use progress::{Progress, ReadyStep};
pub use text::{Block, Piece, Text};
