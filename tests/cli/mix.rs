//! Classes of a mix that have their own model, API or targets, and lists of sizes.

use serde_json::{Value, json};

use crate::support::{Scratch, warnings};

const MIX: &str = r#"
concurrency = 2
requests = 30
input-tokens = 16
model = "big"
slo = "ttft.p50<20s"

[[mix]]
name = "chat"
output-tokens = 4

[[mix]]
name = "draft"
model = "small"
api = "completions"
output-tokens = 4
slo = "ttft.p50<1ms"

[[mix]]
name = "search"
model = "small"
api = "embeddings"
batch-size = 3
slo = ["e2e.p50<20s"]
"#;

#[test]
fn each_class_goes_to_its_own_model_and_api_and_is_judged_by_its_own_targets() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 5ms --itl 5ms --model big,small --log truth.jsonl");
    scratch.write("mix.toml", MIX);
    scratch
        .call(&format!("run {} mix.toml --out run", sim.url))
        .exits(1)
        .says("ttft.p50<1ms for draft was missed");
    sim.stop();

    let stage = scratch.stage("run");
    assert_eq!((&stage["requests"]["ok"], stage["by_class"].as_array().unwrap().len()), (&json!(30), 3));
    assert!(!warnings(&stage).contains(&"buffered_stream"), "{}", stage["warnings"]);
    let verdicts =
        stage["slo"]["targets"].as_array().unwrap().iter().map(|it| json!([it["class"], it["met"]]));
    assert_eq!(Value::from_iter(verdicts), json!([[null, true], ["draft", false], ["search", true]]));

    let truth = scratch.json_lines("truth.jsonl");
    for request in scratch.requests("run").iter().map(|it| &it.request) {
        let own_id = |line: &&Value| {
            let id = line["request_id"].as_str().unwrap_or_default();
            id.ends_with(&format!("-0-{}", request.plan.index)) && !id.contains("trial")
        };
        let line = truth.iter().find(own_id).unwrap();
        let wanted = match request.plan.class.as_deref().unwrap() {
            "chat" => ["big", "/v1/chat/completions"],
            "draft" => ["small", "/v1/completions"],
            _ => ["small", "/v1/embeddings"],
        };
        assert_eq!([&line["model"], &line["path"]], wanted);
    }
}

#[test]
fn a_class_with_impossible_settings_is_named() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --model big,small");
    for (from, to, cause) in [
        ("model = \"small\"\napi = \"completions\"", "model = \"huge\"", "[[mix]] draft"),
        ("e2e.p50<20s", "ttft.p50<20s", "[[mix]] search"),
        ("ttft.p50<1ms", "itl.p99<1s", "tpot or longest_stall"),
        ("name = \"chat\"", "name = \"draft\"", "a name of its own"),
    ] {
        scratch.write("mix.toml", MIX.replace(from, to));
        scratch.call(&format!("run {} mix.toml", sim.url)).exits(2).says(cause);
    }
}

#[test]
fn lists_of_prefixes_and_batch_sizes_give_a_stage_each() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let sizes = |flags: &str, key: &str| {
        scratch.call(&format!("run {} -c 1 -n 2 --input-tokens 100 {flags} --out {key}", sim.url)).exits(0);
        let stages = scratch.json(&format!("{key}/summary.json"))["stages"].take();
        let of_stage = |it: &Value| {
            json!([it["load"][key], (it["input_tokens"]["mean"].as_f64().unwrap() / 100.0).round()])
        };
        Value::from_iter(stages.as_array().unwrap().iter().map(of_stage))
    };
    assert_eq!(
        sizes("--prefix-tokens 0,400 --output-tokens 2", "prefix_tokens"),
        json!([[0, 1.0], [400, 5.0]])
    );
    assert_eq!(sizes("--batch-size 1,4", "batch_size"), json!([[1, 1.0], [4, 4.0]]));
    scratch.call("compare batch_size batch_size --gate error_rate").exits(0).says("batch of 4");
}
