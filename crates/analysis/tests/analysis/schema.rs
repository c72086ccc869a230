//! `docs/summary.schema.json` is current, summaries conform to it, and the docs name its keys.

use std::sync::LazyLock;

use record::ErrorKind;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use tokometer_analysis::{Metric, Summary, WarningCode};

use crate::support::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    SchemaSettings::draft2020_12()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<Summary>()
        .to_value()
});

#[track_caller]
pub fn validate(summary: &Value) {
    assert_eq!(conforms(summary, &SCHEMA), Ok(()));
}

/// Checks the part of JSON Schema that ours uses, and fails on any other keyword.
fn conforms(value: &Value, schema: &Value) -> Result<(), String> {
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

#[test]
fn the_published_schema_is_current() {
    let (path, text) = (format!("{DOCS}/summary.schema.json"), format!("{:#}\n", *SCHEMA));
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let current = std::fs::read_to_string(path).unwrap() == text;
    assert!(current, "run: UPDATE_SCHEMA=1 cargo test -p tokometer-analysis published_schema");
}

#[test]
fn a_stage_without_a_success_has_every_metric_as_null() {
    let summary = json!(TestRun::of(ONE_STREAM, [failure(0.0, ErrorKind::Connect, "")]).analyse().summary);
    validate(&summary);
    let keys = Metric::WORDS.iter().filter(|&&key| key != "send_lag_ms");
    for key in keys.chain(&["requests_per_s", "output_tokens_per_s", "goodput_per_s"]) {
        assert_eq!(summary["stages"][0].get(key), Some(&Value::Null), "{key}");
    }
}

#[test]
fn the_schema_refuses_a_wrong_summary() {
    let summary = json!(TestRun::of(ONE_STREAM, back_to_back(50, |_, _| ())).analyse().summary);
    validate(&summary);
    for (path, wrong) in [
        ("/stages/0/ttft_ms/p50", json!("fast")),
        ("/stages/0/requests/ok", json!(-1)),
        ("/stages/0/requests", json!({})),
        ("/stages/0/warnings/0/code", json!("other")),
    ] {
        let mut changed = summary.clone();
        *changed.pointer_mut(path).unwrap() = wrong;
        assert!(conforms(&changed, &SCHEMA).is_err(), "{path}");
    }
}

#[test]
fn the_docs_name_every_key_and_warning() {
    let pages = std::fs::read_dir(DOCS).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let docs: String = pages.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let spans = docs.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let named: Vec<&str> = spans.flat_map(|code| code.split(['.', '[', ']'])).collect();
    let objects = SCHEMA["$defs"].as_object().unwrap().values().chain([&*SCHEMA]);
    let keys = objects.filter_map(|object| object["properties"].as_object()).flat_map(|keys| keys.keys());
    let words = keys.map(String::as_str).chain(WarningCode::WORDS.iter().copied());
    assert_eq!(words.filter(|word| !named.contains(word)).collect::<Vec<_>>(), [""; 0]);
}
