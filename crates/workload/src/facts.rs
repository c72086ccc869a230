//! What is known of all of a workload's rows, gathered in one pass so that nothing has to read them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use record::Api;
use serde_json::{Map, Value};

use crate::row::{Adapter, BodyFields, Input, Output, Row, RowTurn, SuppliedPrompt};

/// Collecting a file's distinct token ids stops once there are this many.
const ENOUGH_KNOWN_IDS: usize = 1024;
/// The most examples of body fields that are kept.
const MAX_FIELD_EXAMPLES: usize = 32;

/// Counts of rows and turns by kind.
#[derive(Default)]
pub struct Facts {
    pub rows: u64,
    pub turns: u64,
    /// How many rows have each number of turns.
    rows_by_turns: Vec<u64>,
    pub text_turns: u64,
    /// The turns whose prompt is the user's own text or token ids.
    pub supplied_turns: u64,
    pub turns_without_output: u64,
    pub turns_with_fields: u64,
    /// The highest cap among those that are too high to be lengths.
    pub high_cap: Option<u32>,
    pub has_images: bool,
    pub has_pauses: bool,
    pub has_indexed_adapters: bool,
    pub base_model_rows: u64,
    pub adapter_names: BTreeSet<Arc<str>>,
    /// Token ids that the file uses, which its model must therefore know.
    pub known_ids: BTreeSet<u32>,
    /// The API that every row names.
    pub api: Option<Api>,
    /// The size of the first synthetic tool definitions.
    pub tool_tokens: u32,
    /// One turn's fields and tool definitions for each dialect and set of kinds of fields.
    pub field_examples: Vec<(Option<BodyFields>, Option<Arc<str>>)>,
    example_keys: Vec<(Option<Api>, BTreeSet<String>, bool)>,
}

impl Facts {
    pub fn add(&mut self, row: &Row) {
        self.api = if self.rows == 0 { row.api } else { self.api.filter(|_| self.api == row.api) };
        self.rows += 1;
        if self.rows_by_turns.len() <= row.turns.len() {
            self.rows_by_turns.resize(row.turns.len() + 1, 0);
        }
        self.rows_by_turns[row.turns.len()] += 1;
        match &row.adapter {
            Some(Adapter::Base) => self.base_model_rows += 1,
            Some(Adapter::Index(_)) => self.has_indexed_adapters = true,
            Some(Adapter::Name(name)) => drop(self.adapter_names.insert(Arc::clone(name))),
            None => {}
        }
        row.turns.iter().for_each(|turn| self.add_turn(turn));
    }

    fn add_turn(&mut self, turn: &RowTurn) {
        self.turns += 1;
        self.turns_with_fields += u64::from(turn.fields.is_some());
        self.supplied_turns += u64::from(matches!(turn.input, Input::User(_)));
        self.turns_without_output += u64::from(matches!(turn.output, Output::Unset));
        if let (Output::Cap(tokens), true) = (&turn.output, turn.output.is_high_cap()) {
            self.high_cap = self.high_cap.max(Some(*tokens));
        }
        self.has_images |= turn.images > 0;
        self.has_pauses |= turn.think_time.is_some();
        if self.tool_tokens == 0 {
            self.tool_tokens = turn.tool_tokens;
        }
        match &turn.input {
            Input::User(SuppliedPrompt::Text(text)) => {
                self.text_turns += 1;
                self.has_images |= text.messages.iter().any(|message| !message.images.is_empty());
            }
            Input::User(SuppliedPrompt::Ids(ids)) if self.known_ids.len() < ENOUGH_KNOWN_IDS => {
                self.known_ids.extend(ids.iter());
            }
            _ => {}
        }
        if (turn.fields.is_some() || turn.tools.is_some()) && self.field_examples.len() < MAX_FIELD_EXAMPLES {
            let fields = turn.fields.as_ref();
            let object: Option<Map<_, _>> = fields.and_then(|fields| serde_json::from_str(&fields.json).ok());
            let names = object.iter().flatten().map(|(name, value)| kind_of_field(name, value)).collect();
            let keys = (fields.map(|fields| fields.dialect), names, turn.tools.is_some());
            if !self.example_keys.contains(&keys) {
                self.example_keys.push(keys);
                self.field_examples.push((turn.fields.clone(), turn.tools.clone()));
            }
        }
    }

    /// The mean number of turns in a row, if each is cut to `max_turns`.
    pub fn mean_turns(&self, max_turns: f64) -> f64 {
        let cut = |(turns, &rows): (usize, &u64)| max_turns.min(turns as f64) * rows as f64;
        self.rows_by_turns.iter().enumerate().map(cut).sum::<f64>() / self.rows as f64
    }
}

/// A field's name, with the part of its value that decides how a server treats the request, such as whether
/// `tool_choice` forces a call.
fn kind_of_field(name: &str, value: &Value) -> String {
    let kind =
        value.get("type").or(value.pointer("/format/type")).or((name == "tool_choice").then_some(value));
    format!("{name} {}", kind.unwrap_or(&Value::Null))
}
