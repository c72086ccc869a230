//! Forgiving readers for the pieces of JSON that every API has.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use record::{ErrorKind, Failure, excerpt};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;

const MESSAGE_CHARS: usize = 500;

/// A string, borrowed where it has no escapes, or a list of content parts.
///
/// Half a character is no error: servers cut text between tokens, not between characters.
#[derive(Default)]
pub(crate) struct Text<'a> {
    text: Cow<'a, str>,
    pub parts: Vec<Value>,
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Text::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E: Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text { text: String::from_utf8_lossy(bytes), parts: Vec::new() })
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text { text: String::from_utf8_lossy(bytes).into_owned().into(), parts: Vec::new() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let parts = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Text { text: Cow::default(), parts })
    }
}

/// A token count. What cannot be one, such as a negative number or a string, reads as absent.
#[derive(Default, Clone, Copy)]
pub(crate) struct Tokens(pub Option<u32>);

impl<'de> Deserialize<'de> for Tokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = Value::deserialize(deserializer)?.as_f64();
        Ok(Self(number.filter(|n| (0.0..=f64::from(u32::MAX)).contains(n)).map(|n| n as u32)))
    }
}

/// The first item of a list, read without allocating.
pub(crate) struct First<T>(pub Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(First(None))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for First<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let first = items.next_element()?;
        while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Self(first))
    }
}

/// Parses an event, which must be a JSON object.
pub(crate) fn parse<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Failure> {
    let what = match data.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(data)) {
        Some(Ok(event)) => return Ok(event),
        Some(Err(error)) if error.is_data() => "JSON of an unexpected shape",
        _ => "not a JSON object",
    };
    Err(Failure::new(ErrorKind::Malformed, format!("{what}: {}", quote(data))))
}

/// The failure that an error inside a 200 reply stands for.
pub(crate) fn stream_error(data: &[u8]) -> Failure {
    Failure::new(ErrorKind::StreamError, error_words(data))
}

/// What a server says in an error body, in any of the shapes that servers use.
pub fn error_words(body: &[u8]) -> String {
    fn find(value: &Value) -> Option<&str> {
        match value {
            Value::String(text) if !text.trim().is_empty() => Some(text),
            Value::Object(fields) => {
                ["error", "message", "detail", "response"].iter().find_map(|key| find(fields.get(*key)?))
            }
            _ => None,
        }
    }
    let value = serde_json::from_slice(body).unwrap_or(Value::Null);
    quote(find(&value).map_or(body, str::as_bytes))
}

/// The start of some bytes as one line of text.
pub(crate) fn quote(bytes: &[u8]) -> String {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(8 * MESSAGE_CHARS)]);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    let shown = excerpt(&line, MESSAGE_CHARS);
    // Half a word could be half a key, which a search for the whole key would not hide.
    match shown.rsplit_once(' ') {
        Some((words, _)) if shown != line => format!("{words} …"),
        _ => shown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_error_shape_gives_its_words() {
        for body in [
            r#"{"error":{"message":"no room","code":500}}"#,
            r#"{"object":"error","message":"no room","code":"x"}"#,
            r#"{"error":"no room","error_type":"overloaded"}"#,
            r#"{"detail":"no room"}"#,
            r#"{"type":"response.failed","response":{"error":{"message":"no room"}}}"#,
            "no\n  room\n",
        ] {
            assert_eq!(error_words(body.as_bytes()), "no room");
        }
    }

    #[test]
    fn a_long_message_is_cut_between_words() {
        let words = error_words(format!("{} sk-0123456789", "x".repeat(490)).as_bytes());
        assert_eq!(words, format!("{} …", "x".repeat(490)));
    }
}
