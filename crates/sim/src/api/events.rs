//! Writes the events of a streamed reply.

use std::fmt::{self, Display};
use std::io::Write;

use serde_json::Value;

/// How a stream is divided into events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON object on each line.
    Lines,
    /// Plain bytes of this content type.
    Bytes(&'static str),
}

impl Framing {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream; charset=utf-8",
            Self::Lines => "application/x-ndjson",
            Self::Bytes(content_type) => content_type,
        }
    }
}

/// Appends framed events to `bytes`.
pub struct EventWriter<'a> {
    pub framing: Framing,
    pub bytes: &'a mut Vec<u8>,
}

impl EventWriter<'_> {
    /// An event without a name.
    pub fn data(&mut self, data: impl Display) {
        let (start, end) = if self.framing == Framing::Sse { ("data: ", "\n\n") } else { ("", "\n") };
        self.write(format_args!("{start}{data}{end}"));
    }

    /// An event whose name is also the `type` of its data. `fields` is the rest of the data.
    pub fn named(&mut self, name: &str, fields: Value) {
        let mut data = serde_json::Map::from_iter([("type".to_owned(), name.into())]);
        if let Value::Object(fields) = fields {
            data.extend(fields);
        }
        self.write(format_args!("event: {name}\n"));
        self.data(Value::Object(data));
    }

    fn write(&mut self, text: fmt::Arguments) {
        // Writing to a vector cannot fail.
        self.bytes.write_fmt(text).ok();
    }
}
