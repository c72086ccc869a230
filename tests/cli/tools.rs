//! Tools on the wire, against the simulator, which refuses a history that a real server would refuse.

use serde_json::{Value, json};

use crate::scripted::{Scripted, reply, succeed};
use crate::support::{Scratch, warnings};

/// `--api` and `--extra-body` with one tool in that API's form.
pub fn tool_flags(api: &str) -> String {
    let (name, description) =
        ("weather", "Gives the weather in a city, as it is now and as it will be tomorrow");
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let tool = match api {
        "responses" => {
            json!({"type": "function", "name": name, "description": description, "parameters": schema})
        }
        "messages" => json!({"name": name, "description": description, "input_schema": schema}),
        _ => {
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
        }
    };
    format!("--api {api} --extra-body '{}'", json!({"tools": [tool]}))
}

const LOOP: &str = "--turns 3 --requests 3 --concurrency 1 --input-tokens 40 --output-tokens 12";

#[test]
fn a_loop_of_parallel_calls_runs_on_every_api_streamed_or_not() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --parallel-calls 2");
    for api in ["chat", "responses", "messages", "ollama-chat"] {
        for stream in ["", "--no-stream"] {
            let out = format!("{api}{stream}");
            scratch
                .call(&format!("run {} {LOOP} {} {stream} --out {out}", sim.url, tool_flags(api)))
                .exits(0);
            let stage = scratch.stage(&out);
            assert_eq!(stage["requests"]["ok"], 3, "{out}: {}", stage["error_groups"]);
            assert!(!warnings(&stage).contains(&"tools_not_in_prompt"), "{out}");
            for record in scratch.requests(&out).into_iter().map(|exchange| exchange.request) {
                let calls = record.tool_calls.unwrap();
                assert_eq!((calls.count, calls.parsed), (2, 2), "{out}");
                assert!(record.sent < calls.first_whole && calls.first_whole <= Some(record.ended), "{out}");
            }
        }
    }
}

#[test]
fn without_a_tool_parser_calls_are_forbidden_and_the_definitions_are_checked_again() {
    let scratch = Scratch::new();
    for (out, flags, is_missing) in [("kept", "", false), ("lost", "--exclude-tools-when-none", true)] {
        let sim = scratch.sim(&format!("--instant --no-tool-parser {flags}"));
        let output = scratch.call(&format!("run {} {LOOP} {} --out {out}", sim.url, tool_flags("chat")));
        output.exits(0).says("tool_choice is `none`");
        let (stage, run) = (scratch.stage(out), scratch.json(&format!("{out}/run.json")));
        assert_eq!(warnings(&stage).contains(&"tools_not_in_prompt"), is_missing, "{out}");
        let findings = &run["trials"]["sim-8b"];
        assert_eq!(
            (&findings["tool_calls_forbidden"], &findings["refused_fields"]),
            (&json!(true), &json!([]))
        );
    }
}

#[test]
fn a_choice_that_the_user_typed_is_not_replaced() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --no-tool-parser");
    let flags = tool_flags("chat").replace(r#"{"tools""#, r#"{"tool_choice":"auto","tools""#);
    scratch.call(&format!("run {} {LOOP} {flags}", sim.url)).exits(3).says("--tool-call-parser");
}

#[test]
fn a_server_without_counts_leaves_the_check_open_and_says_so() {
    let (scratch, server) = (Scratch::new(), Scripted::start(|_, socket| succeed(socket)));
    let output = scratch.call(&format!("run {} -m m -n 1 {} --out r", server.url, tool_flags("chat")));
    output.exits(0).says("unknown whether the tool definitions reach the model");
    assert_eq!(scratch.json("r/run.json")["trials"]["m"]["tool_tokens"], Value::Null);
}

#[test]
fn cache_marks_go_only_with_sessions_and_only_to_a_server_that_takes_them() {
    let marks = |flags: &str, is_refused: bool| {
        let has_mark = |request: &stub::Request| request.body.to_string().contains("cache_control");
        let server = Scripted::start(move |request, socket| match is_refused && has_mark(request) {
            true => reply(socket, 400, r#"{"error": "cache_control: Extra inputs are not permitted"}"#),
            false => reply(socket, 200, r#"{"content": [{"text": "a"}], "stop_reason": "end_turn"}"#),
        });
        let output =
            Scratch::new().call(&format!("run {} -m m -c 1 -n 2 --api messages {flags}", server.url));
        assert_eq!(output.exits(0).stderr.contains("refuses cache_control"), is_refused);
        server.measured().iter().map(has_mark).collect::<Vec<_>>()
    };
    assert_eq!(
        [marks("--turns 2", false), marks("", false), marks("--turns 2", true)],
        [[true; 2], [false; 2], [false; 2]]
    );
}
