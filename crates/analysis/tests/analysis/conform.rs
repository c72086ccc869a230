//! Checks a summary against the published JSON Schema. The tests of the binary use this too.

use std::sync::LazyLock;

use serde_json::{Value, json};

pub static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../../docs/summary.schema.json")).unwrap());

#[track_caller]
pub fn validate(summary: &Value) {
    assert_eq!(conforms(summary, &SCHEMA), Ok(()));
}

/// Checks the part of JSON Schema that ours uses, and fails on any other keyword.
pub fn conforms(value: &Value, schema: &Value) -> Result<(), String> {
    let Some(rules) = schema.as_object() else {
        return if *schema == true { Ok(()) } else { Err("no such key is allowed".into()) };
    };
    let fields = || value.as_object().into_iter().flatten();
    for (keyword, rule) in rules {
        let list = || rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice).iter();
        let holds = match keyword.as_str() {
            "$schema" | "$defs" | "title" | "description" | "format" | "default" => true,
            "$ref" => {
                conforms(value, SCHEMA.pointer(&rule.as_str().unwrap()[1..]).unwrap()).map(|()| true)?
            }
            "type" => list().any(|name| is_a(value, name.as_str().unwrap())),
            "enum" | "const" => list().any(|word| word == value),
            "anyOf" => list().any(|choice| conforms(value, choice).is_ok()),
            "oneOf" => list().filter(|choice| conforms(value, choice).is_ok()).count() == 1,
            "minimum" => value.as_f64().is_none_or(|number| Some(number) >= rule.as_f64()),
            "required" => !value.is_object() || list().all(|key| value.get(key.as_str().unwrap()).is_some()),
            "items" => value
                .as_array()
                .into_iter()
                .flatten()
                .try_for_each(|item| conforms(item, rule))
                .map(|()| true)?,
            "properties" | "additionalProperties" => {
                for (key, field) in fields() {
                    let rule = schema["properties"].get(key).or(schema.get("additionalProperties"));
                    conforms(field, rule.unwrap_or(&json!(false)))
                        .map_err(|error| format!("{key}: {error}"))?;
                }
                true
            }
            unknown => panic!("the schema uses {unknown}, which this check does not know"),
        };
        if !holds {
            return Err(format!("{value} breaks {keyword} {rule}"));
        }
    }
    Ok(())
}

fn is_a(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == "number" || (kind == "integer" && !number.is_f64()),
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}
