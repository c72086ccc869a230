//! Puts a reply's tool calls together from the pieces in which they arrive.

use record::{Nanos, ToolCalls};
use serde::de::IgnoredAny;
use serde_json::json;
use session::ToolCall;

/// It bounds the memory and the time that an endless reply can take.
pub(crate) const MAX_CALLS: usize = 10_000;
/// A longer id is not kept.
const MAX_ID_BYTES: usize = 4096;

/// How a call's arguments are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ArgumentForm {
    #[default]
    Json,
    /// As JSON, of which nothing is sent if there are no arguments.
    JsonOrNothing,
    /// As one free text.
    Text,
}

/// What one event says of one call.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CallPiece<'a> {
    /// The number by which the stream tells its calls apart.
    pub index: Option<u64>,
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    pub form: ArgumentForm,
}

struct PartialCall {
    index: Option<u64>,
    form: ArgumentForm,
    call: ToolCall,
}

#[derive(Default)]
pub(crate) struct CallCollector {
    calls: Vec<PartialCall>,
    /// The arrival of the latest piece of the first call.
    pub first_call_grew: Option<Nanos>,
}

impl CallCollector {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// The position of the call that `piece` continues; `None` if it starts one.
    pub fn continued_by(&self, piece: &CallPiece<'_>) -> Option<usize> {
        let position =
            self.calls.iter().rposition(|call| piece.index.is_none() || call.index == piece.index)?;
        let known = &self.calls[position].call;
        // Some servers give all calls one index, or none. Only the id then tells them apart.
        let is_another = match (piece.id, known.id.as_str()) {
            ("", _) | (_, "") => piece.index.is_none(),
            (id, known_id) => id != known_id,
        };
        (piece.name.is_empty() || known.name.is_empty() || !is_another).then_some(position)
    }

    /// The position of the call that `whole` states once more.
    pub fn repeated_by(&self, whole: &CallPiece<'_>) -> Option<usize> {
        let find = |matches: &dyn Fn(&PartialCall) -> bool| self.calls.iter().rposition(matches);
        find(&|known| !whole.id.is_empty() && known.call.id == whole.id)
            .or_else(|| find(&|known| known.index == whole.index && known.call.name == whole.name))
    }

    /// Starts a call without any text, and returns its position.
    pub fn start(&mut self, piece: &CallPiece<'_>) -> usize {
        let call = ToolCall { id: String::new(), name: String::new(), arguments: String::new() };
        self.calls.push(PartialCall { index: piece.index, form: piece.form, call });
        self.calls.len() - 1
    }

    /// Adds the id and the name of `piece`, and says whether the name was news. Some servers repeat it in each piece.
    pub fn add_name(&mut self, position: usize, piece: &CallPiece<'_>) -> bool {
        let call = &mut self.calls[position].call;
        if call.id.is_empty() && piece.id.len() <= MAX_ID_BYTES {
            call.id.push_str(piece.id);
        }
        let is_new = !piece.name.is_empty() && piece.name != call.name;
        call.name.push_str(if is_new { piece.name } else { "" });
        is_new
    }

    pub fn arguments(&mut self, position: usize) -> &mut String {
        &mut self.calls[position].call.arguments
    }

    /// The calls, and what is recorded of them. `was_cut` says that the reply did not come to its natural end.
    /// `last_read` stands for the arrival of a reply that was not streamed.
    pub fn finish(self, was_cut: bool, last_read: Nanos) -> (Vec<ToolCall>, Option<ToolCalls>) {
        let count = self.calls.len();
        let complete = |(position, PartialCall { form, mut call, .. }): (usize, PartialCall)| {
            match form {
                _ if was_cut && position + 1 == count => {}
                ArgumentForm::JsonOrNothing if call.arguments.is_empty() => call.arguments = "{}".into(),
                ArgumentForm::Text => call.arguments = json!({"input": call.arguments}).to_string(),
                ArgumentForm::Json | ArgumentForm::JsonOrNothing => {}
            }
            call
        };
        let calls: Vec<ToolCall> = self.calls.into_iter().enumerate().map(complete).collect();
        let parses: Vec<bool> =
            calls.iter().map(|call| !call.name.is_empty() && is_json_object(&call.arguments)).collect();
        let summary = parses.first().map(|first_parses| ToolCalls {
            count: count as u32,
            parsed: parses.iter().filter(|&&parses| parses).count() as u32,
            first_whole: first_parses.then(|| self.first_call_grew.unwrap_or(last_read)),
        });
        (calls, summary)
    }
}

pub(crate) fn is_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
