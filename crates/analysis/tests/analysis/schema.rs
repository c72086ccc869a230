//! `docs/summary.schema.json` is current, summaries conform to it, and the docs name its keys.

use record::ErrorKind;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use tokometer_analysis::{Metric, Summary, WarningCode};

use crate::conform::{SCHEMA, conforms, validate};
use crate::support::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

#[test]
fn the_published_schema_is_current() {
    let schema =
        SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Summary>();
    let (path, text) = (format!("{DOCS}/summary.schema.json"), format!("{:#}\n", schema.to_value()));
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
