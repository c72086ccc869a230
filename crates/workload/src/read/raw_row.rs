//! A row as its container gives it: named values that have not been checked yet.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;

use serde_json::{Map, Value};

use super::fields::{Field, FieldName, is_named, is_same_name};
use super::limits::check_json_values;
use crate::random::hash_bytes;

/// One value of a row, under the name that the file gave it.
#[derive(Clone, Copy)]
pub struct NamedValue<'a> {
    pub key: FieldName,
    pub name: &'a str,
    pub value: &'a Value,
}

impl<'a> NamedValue<'a> {
    /// The error message for a value that is not `what`.
    pub fn expected(self, what: impl Display) -> String {
        format!("{}: expected {what}, found {}", self.name, record::excerpt(&self.value.to_string(), 60))
    }

    /// An element of this value, under the same name for error messages.
    pub fn item<'b>(self, value: &'b Value) -> NamedValue<'b>
    where
        'a: 'b,
    {
        NamedValue { value, ..self }
    }

    /// The value as a list. A string is parsed as JSON, which is how a CSV cell holds a list.
    pub fn list(self) -> Option<Cow<'a, [Value]>> {
        match self.value {
            Value::Array(items) => Some(Cow::Borrowed(items)),
            Value::String(text) => serde_json::from_str(text).ok().map(Cow::Owned),
            _ => None,
        }
    }

    /// The value as an object, whose keys are tracked like a row's.
    pub fn object(self) -> Result<RawRow<'a>, String> {
        self.value.as_object().map(RawRow::of).ok_or_else(|| self.expected("an object"))
    }

    /// The elements of a list.
    pub fn items(self) -> Result<impl Iterator<Item = Self>, String> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        Ok(items.iter().map(move |value| Self { value, ..self }))
    }

    /// A hash of an id, which may be text or a number.
    pub fn id(self) -> u64 {
        match self.value {
            Value::String(text) => hash_bytes(0, text.as_bytes()),
            other => hash_bytes(0, other.to_string().as_bytes()),
        }
    }
}

/// Whether a value is neither null nor empty.
pub fn is_filled(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

/// The values of one row. It tracks which of them were used, so that the rest can be reported.
#[derive(Default)]
pub struct RawRow<'a> {
    /// The values, each with whether it was used.
    entries: Vec<(NamedValue<'a>, Cell<bool>)>,
    /// How many of the first ones are the body of a request; `None` if the row has no envelope around one.
    body_entries: Option<usize>,
}

impl<'a> RawRow<'a> {
    pub fn new(entries: impl Iterator<Item = NamedValue<'a>>) -> Self {
        Self { entries: entries.map(|entry| (entry, Cell::new(false))).collect(), body_entries: None }
    }

    pub fn of(object: &'a Map<String, Value>) -> Self {
        Self::new(object.iter().map(|(name, value)| NamedValue { key: FieldName::of(name), name, value }))
    }

    /// The keys of a request's `body`, and those of the row around it that are not used yet. The body alone gives
    /// the prompt.
    pub fn with_envelope(body: &'a Map<String, Value>, envelope: &Self) -> Self {
        let mut raw = Self { body_entries: Some(body.len()), ..Self::of(body) };
        for (entry, _) in envelope.entries.iter().filter(|(_, used)| !used.get()) {
            let is_prompt = entry.key.field.gives_prompt() && entry.key.field != Field::InputTokens;
            let key = if is_prompt { FieldName::of("") } else { entry.key };
            raw.entries.push((NamedValue { key, ..*entry }, Cell::new(false)));
        }
        raw
    }

    pub fn has_envelope(&self) -> bool {
        self.body_entries.is_some()
    }

    /// A row that is nothing but its prompt.
    pub fn prompt(name: &'a str, value: &'a Value) -> Self {
        let key = FieldName { field: Field::Prompt, word: "prompt", rank: 0 };
        Self::new([NamedValue { key, name, value }].into_iter())
    }

    /// Checks the size of each string that [`NamedValue::list`] may parse.
    pub fn check_lists_in_strings(&self) -> Result<(), String> {
        let texts = self.entries().filter_map(|entry| entry.value.as_str());
        texts.filter(|text| text.trim_start().starts_with('[')).try_for_each(check_json_values)
    }

    /// The field, unless it is null or empty.
    pub fn get(&self, field: Field) -> Option<NamedValue<'a>> {
        let filled = self.entries().filter(|entry| entry.key.field == field && is_filled(entry.value));
        filled.min_by_key(|entry| entry.key.rank)
    }

    /// Like [`get`](Self::get), and counts the field as used.
    pub fn take(&self, field: Field) -> Option<NamedValue<'a>> {
        self.get(field).inspect(|&entry| self.mark_used(entry))
    }

    pub fn mark_used(&self, entry: NamedValue) {
        let same = self.entries.iter().filter(|(known, _)| std::ptr::eq(known.value, entry.value));
        same.for_each(|(_, used)| used.set(true));
    }

    /// The value under one particular name of a field, given as `NAMES` lists it.
    pub fn named(&self, word: &str) -> Option<NamedValue<'a>> {
        self.entries().find(|entry| entry.key.word == word)
    }

    /// The filled value whose name is `word`, whatever its case and punctuation.
    pub fn word(&self, word: &str) -> Option<NamedValue<'a>> {
        self.entries().find(|entry| is_named(entry.name, word) && is_filled(entry.value))
    }

    /// Like [`word`](Self::word), and counts the value as used.
    pub fn take_word(&self, word: &str) -> Option<NamedValue<'a>> {
        self.word(word).inspect(|&entry| self.mark_used(entry))
    }

    /// Like [`take_word`](Self::take_word), for a value that must be there. `name` is as the format spells it.
    pub fn require(&self, name: &str) -> Result<NamedValue<'a>, String> {
        let word = name.replace('_', "").to_ascii_lowercase();
        self.take_word(&word).ok_or_else(|| format!("{name}: expected a value, found nothing"))
    }

    /// The text under `word`, which counts as used.
    pub fn take_text(&self, word: &str) -> Option<&'a str> {
        self.take_word(word)?.value.as_str()
    }

    /// Which of `kinds` the text under `word` is, whatever its case and punctuation. It counts as used.
    pub fn take_kind(&self, word: &str, kinds: &[&'static str]) -> Option<&'static str> {
        let text = self.take_text(word)?;
        kinds.iter().copied().find(|kind| is_same_name(text, kind))
    }

    pub fn entries(&self) -> impl Iterator<Item = NamedValue<'a>> {
        self.entries.iter().map(|(entry, _)| *entry)
    }

    /// The values that were not used.
    pub fn unused(&self) -> impl Iterator<Item = NamedValue<'a>> {
        self.unused_among(self.entries.len())
    }

    /// The same without those of an envelope.
    pub fn unused_in_body(&self) -> impl Iterator<Item = NamedValue<'a>> {
        self.unused_among(self.body_entries.unwrap_or(self.entries.len()))
    }

    fn unused_among(&self, count: usize) -> impl Iterator<Item = NamedValue<'a>> {
        let left = self.entries[..count].iter().filter(|(entry, used)| !used.get() && is_filled(entry.value));
        left.map(|(entry, _)| *entry)
    }
}
