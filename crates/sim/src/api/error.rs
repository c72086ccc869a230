//! An error that the simulator sends to its client.

use serde_json::{Value, json};

/// Why a request was refused or failed, with its HTTP status.
#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
}

impl ApiError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Says which element of the list `key` caused the error.
    pub(super) fn at(self, key: &str, index: usize) -> Self {
        Self { message: format!("{key}[{index}]: {}", self.message), ..self }
    }

    /// The error in OpenAI's format.
    pub(super) fn openai_body(&self) -> Value {
        json!({"error": {"message": self.message, "type": self.kind(), "param": null, "code": self.status}})
    }

    /// The error's `type` field.
    pub(super) fn kind(&self) -> &'static str {
        match self.status {
            401 => "authentication_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            503 | 529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        }
    }
}
