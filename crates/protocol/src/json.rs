//! Lenient readers for the JSON values that every API has.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use record::{ErrorKind, Failure};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::failure::quote;

/// A string, borrowed where it has no escapes, or a list of content parts.
///
/// Invalid UTF-8 is replaced and is no error, because a token may end in the middle of a character.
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

/// A token count or an index. A value that cannot be one, such as a negative number or a string, reads as absent.
#[derive(Default, Clone, Copy)]
pub(crate) struct OptionalCount(pub Option<u32>);

impl<'de> Deserialize<'de> for OptionalCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = Value::deserialize(deserializer)?.as_f64();
        Ok(Self(number.filter(|n| (0.0..=f64::from(u32::MAX)).contains(n)).map(|n| n as u32)))
    }
}

/// The text of a string, or the JSON of any other value. A tool call's arguments should be JSON in a string, but some
/// servers send the object itself.
pub(crate) fn text_or_json(raw: Option<&RawValue>) -> String {
    let Some(json) = raw.map(RawValue::get) else { return String::new() };
    serde_json::from_str::<Text<'_>>(json)
        .ok()
        .filter(|_| json.starts_with('"'))
        .map_or_else(|| json.to_owned(), |text| text.to_string())
}

/// The first item of a list, read without allocating, and the list's length.
pub(crate) struct FirstItem<T>(pub Option<T>, pub u32);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FirstItem<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FirstItem(None, 0))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstItem<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let first = items.next_element()?;
        let mut length = u32::from(first.is_some());
        while length > 0 && items.next_element::<IgnoredAny>()?.is_some() {
            length = length.saturating_add(1);
        }
        Ok(Self(first, length))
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

/// Parses a reply that is a JSON list.
pub(crate) fn parse_list<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<Vec<T>, Failure> {
    serde_json::from_slice(data).map_err(|_| {
        Failure::new(ErrorKind::Malformed, format!("not a JSON list of the expected shape: {}", quote(data)))
    })
}
