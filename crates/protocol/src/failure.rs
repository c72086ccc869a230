//! How servers say that a request failed, also inside a reply with the status 200.

use memchr::memmem;
use record::{ErrorKind, Failure, excerpt};
use serde_json::Value;

const MAX_MESSAGE_CHARS: usize = 500;
/// How much of a body is read to fill a message. It allows for multi-byte characters and collapsed white space.
const MAX_QUOTED_BYTES: usize = 8 * MAX_MESSAGE_CHARS;

/// The keys under which servers put an error's message, or an object that holds it.
const MESSAGE_KEYS: [&str; 10] = [
    "error",
    "message",
    "msg",
    "detail",
    "error_msg",
    "error_message",
    "errorMessage",
    "base_resp",
    "status_msg",
    "response",
];
const CODE_KEYS: [&str; 4] = ["code", "error_code", "errorCode", "status_code"];

/// Substrings of the finish reasons that mean a failure on the server, such as `abort`, `network_error`,
/// `server_interrupted` and `insufficient_system_resource`.
const FAILED_FINISH_PATTERNS: [&str; 10] = [
    "abort",
    "cancel",
    "error",
    "fail",
    "insufficient",
    "interrupt",
    "not_finished",
    "overload",
    "timeout",
    "unavailable",
];

/// The failure that a finish reason stands for, if any.
pub(crate) fn finish_reason_failure(reason: &str) -> Option<Failure> {
    let lower = reason.to_ascii_lowercase();
    FAILED_FINISH_PATTERNS.iter().any(|part| lower.contains(part)).then(|| {
        let message = format!("the server ended the reply with the finish reason {:?}", excerpt(reason, 64));
        Failure::new(ErrorKind::StreamError, message)
    })
}

/// Whether a refusal says that the request lacks a key. Gemini says so with a 400.
pub fn asks_for_key(status: u16, message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    let mentions_key =
        ["api key", "api_key", "api-key", "authoriz", "authentic"].iter().any(|it| message.contains(it));
    matches!(status, 401 | 403) || (status == 400 && mentions_key)
}

/// The failure that an error inside a 200 reply stands for.
pub(crate) fn stream_error(data: &[u8]) -> Failure {
    Failure::new(ErrorKind::StreamError, error_message(data))
}

/// Whether an event with none of its API's fields is a gateway's own error, such as `{"code": 500, "msg": "…"}`.
pub(crate) fn is_gateway_error(data: &[u8]) -> bool {
    fn reports_error(value: &Value) -> bool {
        let Some(fields) = value.as_object() else { return false };
        let is_success = |code: &Value| {
            let code = code.as_str().map_or_else(|| code.to_string(), str::to_ascii_lowercase);
            ["null", "", "0", "200", "ok", "success"].contains(&code.as_str())
        };
        let has_message = MESSAGE_KEYS.iter().any(|key| value[key].is_string());
        let code = CODE_KEYS.iter().find_map(|key| fields.get(*key));
        let is_error = code.map_or(fields.len() == 1 || value["success"] == false, |code| !is_success(code));
        (has_message && is_error) || reports_error(&value["base_resp"])
    }
    // Most such events hold only a role. The substring search avoids parsing them again.
    ["msg\"", "essage\"", "\"detail\""].iter().any(|key| memmem::find(data, key.as_bytes()).is_some())
        && serde_json::from_slice(data).is_ok_and(|value| reports_error(&value))
}

/// The message in an error body, in any of the shapes that servers use. Failing that, the start of the body.
pub fn error_message(body: &[u8]) -> String {
    fn find(value: &Value) -> Option<&str> {
        match value {
            Value::String(text) if !text.trim().is_empty() => Some(text),
            Value::Object(fields) => MESSAGE_KEYS.iter().find_map(|key| find(fields.get(*key)?)),
            _ => None,
        }
    }
    let value = serde_json::from_slice(body).unwrap_or(Value::Null);
    quote(find(&value).map_or(body, str::as_bytes))
}

/// The start of some bytes as one line of text.
pub(crate) fn quote(bytes: &[u8]) -> String {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_QUOTED_BYTES)]);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    let shown = excerpt(&line, MAX_MESSAGE_CHARS);
    // Cut between words: redaction searches for a whole API key, and would miss one that was cut in half.
    match shown.rsplit_once(' ') {
        Some((words, _)) if shown != line => format!("{words} …"),
        _ => shown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_error_shape_gives_its_message() {
        for body in [
            r#"{"error":{"message":"no room","code":500}}"#,
            r#"{"object":"error","message":"no room","code":"x"}"#,
            r#"{"error":"no room","error_type":"overloaded"}"#,
            r#"{"detail":"no room"}"#,
            r#"{"code":500,"msg":"no room","success":false}"#,
            r#"{"choices":null,"base_resp":{"status_code":1008,"status_msg":"no room"}}"#,
            r#"{"type":"response.failed","response":{"error":{"message":"no room"}}}"#,
            "no\n  room\n",
        ] {
            assert_eq!(error_message(body.as_bytes()), "no room");
        }
    }

    #[test]
    fn a_long_message_is_cut_between_words() {
        let message = error_message(format!("{} sk-0123456789", "x".repeat(490)).as_bytes());
        assert_eq!(message, format!("{} …", "x".repeat(490)));
    }
}
