//! Writes the events of a streamed reply.

use std::fmt::{self, Display};

use serde_json::Value;

/// How a stream is divided into events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON object on each line.
    Lines,
}

/// Appends framed events to `text`.
pub struct EventWriter<'a> {
    pub framing: Framing,
    pub text: &'a mut String,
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
        // Writing to a string cannot fail.
        fmt::write(self.text, text).ok();
    }
}
