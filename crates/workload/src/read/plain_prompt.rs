//! Reads a prompt that a row gives as plain text, and the answer stored beside it.

use serde_json::Value;
use session::{Message, Role};

use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, member};
use super::messages::ChatTurn;
use super::raw_row::{NamedValue, RawRow};

/// The turn of a row with a plain text prompt.
pub fn turn(raw: &RawRow, prompt: NamedValue, field_notices: &mut FieldNotices) -> Result<ChatTurn, String> {
    let text =
        |entry: NamedValue| entry.value.as_str().filter(|text| !text.trim().is_empty()).map(String::from);
    let mut sent = match (prompt.key.word, prompt.value) {
        ("texts", Value::Array(list)) => join_texts(prompt, list, field_notices)?,
        _ => text(prompt).ok_or_else(|| prompt.expected("text"))?,
    };
    let is_count = |entry: NamedValue| entry.value.as_str().is_some_and(|text| text.parse::<u32>().is_ok());
    if is_count(prompt) && raw.named("output").is_some_and(is_count) {
        return Err(prompt.expected("text") + "; lengths go under input_tokens and output_tokens");
    }
    // Instruction datasets keep the task and what it applies to in two columns.
    if let ("instruction", Some(entry)) = (prompt.key.word, raw.named("input"))
        && let Some(input) = text(entry)
    {
        raw.mark_used(entry);
        sent = format!("{sent}\n\n{input}");
    }
    let answer = raw.get(Field::Answer).filter(|entry| entry.value.is_string());
    let answer = answer
        .inspect(|&entry| raw.mark_used(entry))
        .and_then(text)
        .map(|answer| Message::new(Role::Assistant, answer));
    Ok((vec![Message::new(Role::User, sent)], answer))
}

/// Joins AIPerf's `texts`, which are strings, or objects that hold strings under `contents`.
fn join_texts(texts: NamedValue, list: &[Value], field_notices: &mut FieldNotices) -> Result<String, String> {
    let parts = list.iter().flat_map(|item| {
        member(item, &["contents"])
            .and_then(Value::as_array)
            .map_or(std::slice::from_ref(item), Vec::as_slice)
    });
    let parts: Option<Vec<_>> = parts.map(Value::as_str).collect();
    let parts = parts.filter(|parts| parts.iter().any(|part| !part.trim().is_empty()));
    let parts = parts.ok_or_else(|| texts.expected("a list of texts"))?;
    if parts.len() > 1 {
        field_notices.note(Change::TextsJoined, texts.name);
    }
    Ok(parts.join("\n"))
}
