//! A row as its container gives it: named values that have not been checked yet.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;

use serde_json::{Map, Value};

use super::fields::{Field, FieldName};
use super::limits::check_json_values;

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
}

/// Whether a value is neither null nor empty.
pub fn is_filled(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

/// The values of one row. It tracks which of them were used, so that the rest can be reported.
#[derive(Default)]
pub struct RawRow<'a> {
    /// The values with a recognised name, each with whether it was used.
    entries: Vec<(NamedValue<'a>, Cell<bool>)>,
    /// The unrecognised names that have a value.
    unknown: Vec<&'a str>,
}

impl<'a> RawRow<'a> {
    pub fn new(entries: impl Iterator<Item = NamedValue<'a>>, unknown: Vec<&'a str>) -> Self {
        Self { entries: entries.map(|entry| (entry, Cell::new(false))).collect(), unknown }
    }

    pub fn of(object: &'a Map<String, Value>) -> Self {
        let mut raw = Self::default();
        for (name, value) in object {
            match FieldName::of(name) {
                Some(key) => raw.entries.push((NamedValue { key, name, value }, Cell::new(false))),
                None if is_filled(value) => raw.unknown.push(name),
                None => {}
            }
        }
        raw
    }

    /// A row that is nothing but its prompt.
    pub fn prompt(name: &'a str, value: &'a Value) -> Self {
        let key = FieldName { field: Field::Prompt, word: "prompt", rank: 0 };
        Self::new([NamedValue { key, name, value }].into_iter(), Vec::new())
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

    pub fn entries(&self) -> impl Iterator<Item = NamedValue<'a>> {
        self.entries.iter().map(|(entry, _)| *entry)
    }

    /// The names of the values that were not used.
    pub fn unused(&self) -> impl Iterator<Item = &'a str> {
        let left = self.entries.iter().filter(|(entry, used)| !used.get() && is_filled(entry.value));
        left.map(|(entry, _)| entry.name).chain(self.unknown.iter().copied())
    }
}
