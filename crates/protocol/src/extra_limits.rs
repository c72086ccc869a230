//! Finds the limits on a reply that the user's own body fields set.

use serde_json::{Map, Value};

/// What a user's own body fields say of a reply's length. They are merged in last, so they win.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtraLimits {
    /// The cap on output tokens.
    pub cap: ExtraCap,
    /// How many replies each request asks for.
    pub choices: u32,
}

/// What the user's body fields do to the output cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtraCap {
    Unchanged,
    Tokens(u32),
    /// A null or a negative number takes the cap away.
    Removed,
}

impl ExtraLimits {
    /// JSON pointers to the output cap, in each API and engine.
    const CAP_POINTERS: [&str; 7] = [
        "/max_tokens",
        "/max_completion_tokens",
        "/max_output_tokens",
        "/max_new_tokens",
        "/n_predict",
        "/options/num_predict",
        "/sampling_params/max_new_tokens",
    ];

    /// Reads the limits from the user's `extra` body fields.
    pub fn of(extra: &Map<String, Value>) -> Self {
        let extra = Value::Object(extra.clone());
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let count = |value: &Value| number(value).filter(|&count| count >= 1.0).map(|count| count as u32);
        let caps: Vec<&Value> =
            Self::CAP_POINTERS.iter().filter_map(|pointer| extra.pointer(pointer)).collect();
        let cap = match caps.iter().filter_map(|cap| count(cap)).max() {
            Some(tokens) => ExtraCap::Tokens(tokens),
            None if caps.is_empty() => ExtraCap::Unchanged,
            None => ExtraCap::Removed,
        };
        let choices = ["n", "best_of"].iter().filter_map(|name| count(&extra[name])).max();
        Self { cap, choices: choices.unwrap_or(1) }
    }

    /// Lowers the fields that set a reply's length to `tokens`, for a small request that has all of the load's fields.
    pub fn lower_in(extra: &mut Map<String, Value>, tokens: u32) {
        let mut fields = Value::Object(std::mem::take(extra));
        for pointer in Self::CAP_POINTERS.into_iter().chain(["/min_tokens"]) {
            fields.pointer_mut(pointer).into_iter().for_each(|cap| *cap = tokens.into());
        }
        *extra = fields.as_object_mut().map(std::mem::take).unwrap_or_default();
    }

    /// Removes the fields that set a reply's length or the number of choices, for a request that must stay small.
    pub fn remove_from(extra: &mut Map<String, Value>) {
        for pointer in Self::CAP_POINTERS.into_iter().chain(["/min_tokens", "/n", "/best_of"]) {
            match pointer[1..].split_once('/') {
                None => extra.shift_remove(&pointer[1..]),
                Some((outer, name)) => {
                    extra.get_mut(outer).and_then(|it| it.as_object_mut()?.shift_remove(name))
                }
            };
        }
    }
}
