//! `--field NAME=PATH`: reads our fields from any column or dotted path of a log.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use serde_json::{Map, Value};

use super::fields::{Field, FieldName};
use super::limits::check_json_values;
use super::raw_row::{NamedValue, RawRow, is_filled};

/// Names that only `--field` takes, each with the key that it stands for.
const SHORT_NAMES: [(&str, &str); 2] = [("at", "time"), ("session", "session_id")];
/// Names beside those of [`FieldName`].
const OTHER_NAMES: [&str; 5] = ["body", "tools", "extra", "agent", "id"];

struct Mapping {
    key: String,
    path: String,
    is_found: Cell<bool>,
}

/// Where our fields are, beside under their own names.
#[derive(Default)]
pub struct FieldMap {
    /// The user's; usually none.
    mappings: Vec<Mapping>,
    /// A row without a time may take it from a column such as `created_at`.
    pub takes_likely_times: bool,
    /// The first such column that was taken.
    pub likely_time_column: OnceCell<String>,
}

impl FieldMap {
    pub fn new(pairs: &[(String, String)]) -> Result<Self, String> {
        let mapping = |(name, path): &(String, String)| {
            let key =
                SHORT_NAMES.iter().find(|(short, _)| short == name).map_or(name.as_str(), |(_, key)| key);
            if FieldName::of(key).field == Field::Other && !OTHER_NAMES.contains(&key) {
                return Err(format!(
                    "--field {name}: expected one of at, at_s, at_ms, session, prompt, messages, body, tools, \
                     input_tokens, output_tokens, cached_tokens, duration_ms or another field of Tokometer's JSONL"
                ));
            }
            Ok(Mapping { key: key.into(), path: path.clone(), is_found: Cell::new(false) })
        };
        Ok(Self { mappings: pairs.iter().map(mapping).collect::<Result<_, _>>()?, ..Self::default() })
    }

    pub fn likely_time<'a>(&self, raw: &RawRow<'a>) -> Option<NamedValue<'a>> {
        let time = self.takes_likely_times.then(|| raw.take(Field::LikelyTime))??;
        self.likely_time_column.get_or_init(|| time.name.into());
        Some(time)
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }

    /// Whether a mapping gives `field`.
    pub fn gives(&self, field: Field) -> bool {
        self.mappings.iter().any(|mapping| FieldName::of(&mapping.key).field == field)
    }

    /// Whether a mapping gives a prompt or its length.
    pub fn gives_prompt(&self) -> bool {
        self.mappings.iter().any(|mapping| is_prompt(&mapping.key))
    }

    /// The fields that a table's column holds. A whole request counts as its messages.
    pub fn names_in_column(&self, column: &str) -> impl Iterator<Item = FieldName> {
        let mapped =
            self.mappings.iter().filter(move |mapping| rest_of_path(&mapping.path, column).is_some());
        let mapped = mapped
            .map(|mapping| FieldName::of(if mapping.key == "body" { "messages" } else { &mapping.key }));
        mapped.chain(Some(FieldName::of(column)).filter(|name| name.field != Field::Other))
    }

    /// What a column's cells mean as they are.
    pub fn name_of_column(&self, column: &str) -> FieldName {
        let whole = self.mappings.iter().find(|mapping| rest_of_path(&mapping.path, column) == Some(""));
        FieldName::of(whole.map_or(column, |mapping| &mapping.key))
    }

    /// `row` with our names; `None` if it has none of the paths, and so is another kind of line.
    pub fn apply(&self, row: &Map<String, Value>) -> Option<Map<String, Value>> {
        let found = |mapping: &Mapping| {
            let value = find(row, &mapping.path).filter(is_filled)?;
            mapping.is_found.set(true);
            Some((mapping.key.clone(), value))
        };
        let mut mapped: Map<_, _> = self.mappings.iter().filter_map(found).collect();
        if mapped.is_empty() {
            return None;
        }
        // A mapping to a prompt or to its length replaces every other form of the prompt.
        let gives_prompt = self.gives_prompt();
        for (name, value) in row {
            let field = FieldName::of(name).field;
            let is_replaced = (field != Field::Other && self.gives(field))
                || (gives_prompt && (is_prompt(name) || name == "payload"))
                || mapped.contains_key(name);
            if self.mappings.iter().all(|mapping| rest_of_path(&mapping.path, name).is_none()) {
                // Under a name that means nothing, it is reported as not used.
                mapped.insert(
                    if is_replaced { format!("{name} (replaced)") } else { name.clone() },
                    value.clone(),
                );
            }
        }
        Some(mapped)
    }

    /// Refuses a path that no row had.
    pub fn check_all_found(&self) -> Result<(), String> {
        match self.mappings.iter().find(|mapping| !mapping.is_found.get()) {
            Some(Mapping { path, .. }) => Err(format!("--field: no row has a value at {path:?}")),
            None => Ok(()),
        }
    }
}

fn is_prompt(name: &str) -> bool {
    name == "body" || FieldName::of(name).field.gives_prompt()
}

/// What is left of `path` after the key `name`, in any case; `None` if it starts otherwise. A key may hold dots.
fn rest_of_path<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let (start, rest) = path.split_at_checked(name.trim().len())?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix('.')? };
    start.eq_ignore_ascii_case(name.trim()).then_some(rest)
}

fn find(object: &Map<String, Value>, path: &str) -> Option<Value> {
    object.iter().find_map(|(name, value)| descend(value, rest_of_path(path, name)?))
}

/// Follows `path` through objects, lists and JSON that is stored as text.
fn descend(value: &Value, path: &str) -> Option<Value> {
    let value = match value {
        _ if path.is_empty() => return Some(value.clone()),
        Value::String(json) => {
            Cow::Owned(check_json_values(json).ok().and_then(|()| serde_json::from_str(json).ok())?)
        }
        other => Cow::Borrowed(other),
    };
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match &*value {
        Value::Object(object) => find(object, path),
        Value::Array(items) => descend(items.get(first.parse::<usize>().ok()?)?, rest),
        _ => None,
    }
}
