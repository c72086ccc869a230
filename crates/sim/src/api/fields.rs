//! Reads and checks the fields of a request body.

use serde_json::Value;

use super::error::ApiError;

pub fn json_object(body: &[u8]) -> Result<Value, ApiError> {
    let body = serde_json::from_slice(body).map(Value::Object);
    body.map_err(|error| ApiError::new(400, format!("the body is not a JSON object: {error}")))
}

/// The field `key`, which must pass `is_valid`. `expected` describes a valid value, for the error message.
pub fn required<'a>(
    body: &'a Value,
    key: &str,
    is_valid: fn(&Value) -> bool,
    expected: &str,
) -> Result<&'a Value, ApiError> {
    Some(&body[key])
        .filter(|value| is_valid(value))
        .ok_or_else(|| ApiError::new(400, format!("`{key}` must be {expected}")))
}

pub fn required_messages(body: &Value) -> Result<&Value, ApiError> {
    let is_valid = |list: &Value| {
        list.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_object))
    };
    required(body, "messages", is_valid, "a list of messages")
}

pub fn required_text_or_list<'a>(body: &'a Value, key: &str) -> Result<&'a Value, ApiError> {
    required(body, key, |value| value.is_string() || value.is_array(), "text or a list")
}

/// The field `key`, which must be text that is not empty.
pub fn required_name<'a>(body: &'a Value, key: &str) -> Result<&'a str, ApiError> {
    let is_valid = |name: &Value| name.as_str().is_some_and(|name| !name.is_empty());
    Ok(required(body, key, is_valid, "text that is not empty")?.as_str().unwrap_or_default())
}

/// The elements of the field `key`, which must be absent or a list.
pub fn list<'a>(body: &'a Value, key: &str) -> Result<&'a [Value], ApiError> {
    required(body, key, |value| value.is_null() || value.is_array(), "a list").map(items)
}

/// The elements of `value`, or none if it is not a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The field `key`, which must be absent or a whole number above zero.
pub fn optional_count(body: &Value, key: &str) -> Result<Option<u32>, ApiError> {
    let is_valid = |value: &Value| value.is_null() || value.as_u64().is_some_and(|count| count > 0);
    let value = required(body, key, is_valid, "a whole number above zero")?;
    Ok(value.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX)))
}
