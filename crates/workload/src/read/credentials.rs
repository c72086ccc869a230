//! Takes the keys out of a logged request's fields, so that they are neither sent to another server nor saved.

use record::secret_names::{has_key_prefix, is_credential};
use serde_json::Value;

use super::field_notices::{Change, FieldNotices};
use super::fields::is_named;

/// Under these keys, names are the user's own data, such as the properties of a schema.
const DATA_KEYS: [&str; 9] = [
    "parameters",
    "inputschema",
    "schema",
    "properties",
    "json",
    "guidedjson",
    "logitbias",
    "stop",
    "stopsequences",
];

/// Removes every member of `value`, at any depth, that may hold a key. `path` names `value` in notices.
pub fn remove(value: &mut Value, path: &str, notices: &mut FieldNotices) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, path, notices)),
        Value::Object(members) => members.retain(|name, member| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let is_key = |text: &str| has_key_prefix(text) && text.split(' ').count() <= 2;
            let is_data = DATA_KEYS.iter().any(|word| is_named(name, word));
            let is_secret = !is_data
                && (member.is_string() || member.is_object() || member.is_array())
                && (is_credential(name)
                    || name.to_ascii_lowercase().ends_with("headers")
                    || member.as_str().is_some_and(is_key));
            if is_secret {
                notices.note(Change::Credential, &path);
            } else if !is_data {
                remove(member, &path, notices);
            }
            !is_secret
        }),
        _ => {}
    }
}
