//! Puts a live reply into a conversation, and fits the next message to the tool calls that it made.
//!
//! Servers refuse a call without a result, a result without a call, and often arguments that are no JSON object.

use std::borrow::Cow;

use serde_json::json;
use session::{Message, Role, ToolCall, ToolResult};

use crate::prompt::OpenCall;
use crate::reply::Reply;
use crate::tool_calls::is_json_object;

/// The result of a call for which the workload has no text.
const FILLER_RESULT: &str = "done";

/// The reply without its reasoning, as message number `position` of a conversation.
pub(crate) fn reply_as_message(reply: &Reply, position: usize) -> Message {
    let mut tool_calls: Vec<ToolCall> = Vec::new();
    for (index, call) in reply.calls.iter().filter(|call| !call.name.is_empty()).enumerate() {
        let has_own_id = !call.id.is_empty() && tool_calls.iter().all(|earlier| earlier.id != call.id);
        // Mistral's templates take only ids of nine letters and digits.
        let id = if has_own_id { call.id.clone() } else { format!("c{position:05}{index:03}") };
        // Text that was cut off stays in the prompt, so that the history keeps its size.
        let arguments = match call.arguments.trim() {
            "" => "{}".into(),
            whole if is_json_object(whole) => call.arguments.clone(),
            broken => json!({"arguments": broken}).to_string(),
        };
        tool_calls.push(ToolCall { id, name: call.name.clone(), arguments });
    }
    Message { tool_calls, ..Message::new(Role::Assistant, &reply.texts.answer) }
}

/// What to send for `message`, which follows a live reply that made `calls`.
pub(crate) fn answer_calls<'a>(calls: &[OpenCall], message: &'a Message) -> Vec<Cow<'a, Message>> {
    if calls.is_empty() && message.tool_results.is_empty() {
        return vec![Cow::Borrowed(message)];
    }
    let results = |contents: &mut dyn Iterator<Item = &str>| -> Vec<ToolResult> {
        let result = |OpenCall { id, name }: &OpenCall| {
            let content = contents.next().filter(|text| !text.is_empty()).unwrap_or(FILLER_RESULT);
            ToolResult { call_id: id.clone(), name: name.clone(), content: content.into() }
        };
        calls.iter().map(result).collect()
    };
    if message.role != Role::User {
        let answer =
            Message { tool_results: results(&mut std::iter::empty()), ..Message::new(Role::User, "") };
        let answer = (!calls.is_empty()).then_some(Cow::Owned(answer));
        return answer.into_iter().chain([Cow::Borrowed(message)]).collect();
    }
    let (tool_results, text) = if message.tool_results.is_empty() {
        (results(&mut split_evenly(&message.text, calls.len())), String::new())
    } else {
        let mut recorded = message.tool_results.iter().map(|result| result.content.as_str());
        let tool_results = results(&mut recorded);
        let rest: Vec<&str> =
            recorded.chain([message.text.as_str()]).filter(|text| !text.is_empty()).collect();
        (tool_results, rest.join("\n\n"))
    };
    let images = message.images.clone();
    vec![Cow::Owned(Message { tool_results, images, ..Message::new(Role::User, text) })]
}

/// Cuts `text` before spaces into `count` pieces of about equal size. The last ones are empty if it has too few words.
fn split_evenly(mut text: &str, count: usize) -> impl Iterator<Item = &str> {
    (1..=count).rev().map(move |left| {
        let from = text.len().div_ceil(left);
        let space = text.bytes().skip(from).position(|byte| byte == b' ');
        let piece;
        (piece, text) = text.split_at(space.map_or(text.len(), |offset| from + offset));
        piece
    })
}
