//! Builds a prompt message by message, and checks that tool calls and their results pair up.

use std::collections::VecDeque;

use serde_json::Value;

use super::error::ApiError;
use crate::tokens::Prompt;

/// A call that waits for its result. Only Ollama's may lack an id.
struct PendingCall<'a> {
    id: Option<&'a str>,
    name: &'a str,
}

/// A prompt whose last message is still open for content.
pub struct Conversation<'a> {
    pub prompt: Prompt,
    /// The role of the open message; `None` before the first.
    role: Option<&'a str>,
    pending: VecDeque<PendingCall<'a>>,
}

impl<'a> Conversation<'a> {
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, role: None, pending: VecDeque::new() }
    }

    pub fn role(&self) -> Option<&'a str> {
        self.role
    }

    /// Starts a message, which is refused while a call waits for its result.
    pub fn begin_message(&mut self, role: &'a str) -> Result<(), ApiError> {
        self.check_answered()?;
        self.begin_unchecked(role);
        Ok(())
    }

    /// Starts a message that may stand between a call and its result.
    pub fn begin_unchecked(&mut self, role: &'a str) {
        if self.role.replace(role).is_some() {
            self.prompt.end_message();
        }
        self.prompt.begin_message(role);
    }

    /// Adds a call to the open message.
    pub fn add_call(
        &mut self,
        id: Option<&'a str>,
        name: &'a str,
        arguments: &Value,
    ) -> Result<(), ApiError> {
        if self.role != Some("assistant") {
            return Err(ApiError::new(400, "only the assistant can call a tool"));
        }
        self.pending.push_back(PendingCall { id, name });
        self.prompt.add_call(name, arguments);
        Ok(())
    }

    /// Adds a result as a message of its own. It answers the oldest waiting call that fits its `id` and `name`.
    pub fn add_result(
        &mut self,
        id: Option<&str>,
        name: Option<&str>,
        content: &Value,
    ) -> Result<(), ApiError> {
        let fits = |call: &PendingCall| {
            id.zip(call.id).is_none_or(|(ours, theirs)| ours == theirs)
                && name.is_none_or(|name| name == call.name)
        };
        let Some(index) = self.pending.iter().position(fits) else {
            let label = id.or(name).map(|label| format!(" for `{label}`")).unwrap_or_default();
            return Err(ApiError::new(400, format!("the tool result{label} answers no earlier call")));
        };
        self.pending.remove(index);
        self.begin_unchecked("tool");
        self.prompt.add(content);
        Ok(())
    }

    /// The whole prompt, which ends by opening the reply.
    pub fn finish(mut self) -> Result<Prompt, ApiError> {
        self.begin_message("assistant")?;
        Ok(self.prompt)
    }

    fn check_answered(&self) -> Result<(), ApiError> {
        self.pending.front().map_or(Ok(()), |call| {
            let label = call.id.unwrap_or(call.name);
            Err(ApiError::new(400, format!("the tool call `{label}` is not followed by its result")))
        })
    }
}
