//! What hosted APIs need, against stand-ins that refuse as their SDKs and documents say.

use serde_json::{Value, json};
use stub::{Reply, Request, Server};

use crate::scripted::{final_events, is_preflight_id, token_event};
use crate::support::{Output, Scratch};

/// A server that lists `models`, and refuses a request for which `fault` gives a message.
fn provider(models: Value, fault: fn(&Value) -> Option<&'static str>) -> Server {
    Server::start(move |request| match (&*request.method, fault(&request.body)) {
        ("GET", _) if request.target.starts_with("/v1/models") => Reply::ok(&models),
        ("GET", _) => Reply::not_found(),
        (_, Some(message)) => Reply::new(400, json!({"error": {"message": message}})),
        _ if request.target.ends_with("/messages") => {
            Reply::ok(json!({"content": [{"type": "text", "text": "Hi"}]}))
        }
        _ => Reply::ok(token_event() + &final_events()),
    })
}

fn measured(server: &Server) -> Vec<Request> {
    let is_measured =
        |request: &Request| request.header("x-request-id").is_some_and(|id| !is_preflight_id(id));
    server.requests().into_iter().filter(is_measured).collect()
}

fn run(server: &Server, flags: &str) -> Output {
    Scratch::new().call(&format!("run {} -n 1 --input-tokens 8 {flags}", server.url))
}

#[test]
fn an_azure_deployment_needs_only_its_base_url_and_its_own_variable() {
    let (scratch, server) = (Scratch::new(), provider(json!({}), |_| None));
    let mut command = scratch.command(&format!("run {}/openai/deployments/prod -n 1 --out r", server.url));
    Output::of(command.env("AZURE_OPENAI_API_KEY", "0123456789abcdef").spawn().unwrap()).exits(0);
    let request = &measured(&server)[0];
    assert_eq!(request.target, "/openai/deployments/prod/chat/completions?api-version=2025-04-01-preview");
    assert_eq!(
        (request.header("api-key"), &request.body["model"]),
        (Some("0123456789abcdef"), &json!("prod"))
    );
    assert!(!scratch.read("r/run.json").contains("0123456789abcdef"));
}

#[test]
fn only_the_model_that_was_named_is_run() {
    let models =
        json!({"data": [{"id": "models/flash-image"}, {"id": "models/flash"}, {"id": "models/flash-tts"}]});
    for (name, sent) in [("flash", "models/flash"), ("my-deployment", "my-deployment"), ("=flash-", "flash-")]
    {
        let server = provider(models.clone(), |_| None);
        run(&server, &format!("--model {name}")).exits(0);
        assert_eq!(Vec::from_iter(measured(&server).iter().map(|request| &request.body["model"])), [sent]);
    }
    run(&provider(models, |_| Some("no such model")), "--model typo")
        .exits(2)
        .says("models/flash-tts")
        .says("no such model");
}

#[test]
fn claude_thinks_in_the_way_that_its_model_takes() {
    let list = |types: Value| {
        let model = json!({"id": "m", "type": "model", "display_name": "M", "capabilities": {"thinking": {"types": types}}});
        json!({"data": [model], "has_more": false})
    };
    let (yes, no) = (json!({"supported": true}), json!({"supported": false}));
    let current = list(json!({"adaptive": yes, "enabled": no, "disabled": no, "between_tools": yes}));
    let older = list(json!({"adaptive": no, "enabled": yes}));
    let adaptive_only =
        |body: &Value| (body["thinking"]["type"] == "enabled").then_some("Use thinking.type.adaptive");
    let budget_below_cap: fn(&Value) -> _ = |body| {
        (body["thinking"]["budget_tokens"].as_u64() >= body["max_tokens"].as_u64())
            .then_some("max_tokens must be greater")
    };
    let adaptive = json!([{"type": "adaptive"}, {"effort": "high"}]);
    for (server, flags, wanted) in [
        (provider(current.clone(), |_| None), "high --output-tokens 50", adaptive.clone()),
        (provider(current, |_| None), "off", json!([{"type": "between_tools"}, null])),
        (provider(json!({"data": [{"id": "m"}]}), adaptive_only), "high --api messages", adaptive),
        (
            provider(older, budget_below_cap),
            "low --output-tokens 2000",
            json!([{"type": "enabled", "budget_tokens": 1024}, null]),
        ),
    ] {
        run(&server, &format!("--think {flags}")).exits(0);
        let body = &measured(&server)[0].body;
        assert_eq!(json!([body["thinking"], body["output_config"]]), wanted, "{flags}");
    }
    let gateway = provider(json!({"data": [{"id": "m"}]}), budget_below_cap);
    run(&gateway, "--api messages --think low --output-tokens 50").exits(2).says("above 1024");
}

#[test]
fn a_field_that_the_server_refuses_stops_the_run_before_the_load() {
    let server = provider(json!({"data": [{"id": "m"}]}), |body| {
        ["thinking", "n", "min_tokens", "logit_bias"].into_iter().find(|name| body.get(name).is_some())
    });
    let scratch = Scratch::new();
    let row = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "logit_bias": {"1": 1}});
    scratch.write("w.jsonl", row.to_string());
    for flags in [
        "--api messages --think on",
        r#"--extra-body '{"n": 2}'"#,
        r#"--extra-body '{"min_tokens": 99}'"#,
        "--workload w.jsonl",
    ] {
        scratch.call(&format!("run {} -n 1 {flags}", server.url)).exits(3);
    }
    assert!(measured(&server).is_empty());
    scratch
        .call(&format!(r#"run {} -n 1 --workload w.jsonl --extra-body '{{"logit_bias": null}}'"#, server.url))
        .exits(0);
}
