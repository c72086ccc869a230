//! The bodies that are sent, against the types of OpenAI's and Anthropic's own SDKs.

use std::process::Command;

use protocol::{EncodedPrompt, Encoder, Field, Reply, Request};
use record::Api;
use serde_json::{Value, json};
use session::{Image, Message, Payload, RequestFields, Role, ToolCall, ToolResult};

use super::server::SCRIPT;
use crate::support::Scratch;

const CHECKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/real_engines/sdk_types.py");

/// Tools, a choice and a format in each API's form, as its documentation gives them.
fn logged_fields() -> Vec<(Api, Value)> {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let function = json!({"type": "function", "function": {"name": "look", "description": "Look", "parameters": schema}});
    let chat = |choice: Value, format: Value| {
        let tools = json!([function, {"type": "function", "function": {"name": "wait"}}]);
        let fields = json!({"tools": tools, "tool_choice": choice, "parallel_tool_calls": false,
            "response_format": format, "stop": "END", "seed": 1, "user": "u", "reasoning_effort": "low"});
        (Api::Chat, fields)
    };
    let responses = json!({
        "tools": [{"type": "function", "name": "look", "parameters": schema, "strict": true},
                  {"type": "custom", "name": "patch"}, {"type": "web_search"}],
        "tool_choice": {"type": "function", "name": "look"}, "store": false, "include": ["reasoning.encrypted_content"],
        "text": {"format": {"type": "json_schema", "name": "n", "schema": schema}, "verbosity": "low"},
        "reasoning": {"effort": "low", "summary": "auto"},
    });
    let messages = json!({
        "tools": [{"name": "look", "input_schema": schema}, {"type": "web_search_20250305", "name": "web_search"}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": true}, "stop_sequences": ["END"],
        "output_config": {"format": {"type": "json_schema", "schema": schema}}, "metadata": {"user_id": "u"},
    });
    let with_schema =
        json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": true}});
    vec![
        chat(json!("auto"), json!({"type": "text"})),
        chat(json!("none"), json!({"type": "json_object"})),
        chat(json!("required"), with_schema.clone()),
        chat(json!({"type": "function", "function": {"name": "look"}}), with_schema),
        (Api::Responses, responses),
        (Api::Messages, messages),
        (
            Api::OllamaChat,
            json!({"tools": [function], "format": schema, "options": {"seed": 1, "num_ctx": 99}}),
        ),
    ]
}

/// A request with an image, a recorded call and its result, and two live calls of which one was cut off.
fn body(api: Api, fields: &RequestFields) -> Value {
    let call = |id: &str, arguments: &str| ToolCall {
        id: id.into(),
        name: "look".into(),
        arguments: arguments.into(),
    };
    let result = ToolResult { call_id: "a".into(), name: "look".into(), content: "Rain".into() };
    let images = vec![Image::Inline { media_type: "image/png".into(), base64: "QQ==".into() }];
    let recorded = vec![
        Message::new(Role::System, "Be brief"),
        Message { images, ..Message::new(Role::User, "Where is this?") },
        Message { tool_calls: vec![call("a", "{}")], ..Message::new(Role::Assistant, "Looking") },
        Message { tool_results: vec![result], ..Message::new(Role::User, "And now?") },
    ];
    let (mut encoder, mut prompt) = (Encoder::new(api), EncodedPrompt::default());
    // The other optional fields are the engines' own, and are sent only where the server takes them.
    encoder.options.fields = [Field::StreamUsage, Field::CacheControl].into();
    encoder.append(&mut prompt, &Payload::Messages(recorded));
    encoder.append_reply(
        &mut prompt,
        &Reply { calls: vec![call("b", "{}"), call("", "{\"ci")], ..Reply::default() },
    );
    encoder.append(&mut prompt, &Payload::text("Sunny and warm"));
    let fields = &encoder.encode_fields(Some(fields));
    let request = Request { model: "m", prompt: &prompt, fields, max_tokens: Some(20), is_in_session: true };
    serde_json::from_slice(&encoder.body(request).to_vec()).unwrap()
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn the_sdks_types_accept_every_body_and_every_translation() {
    let mut requests = Vec::new();
    for (from, fields) in logged_fields() {
        let fields = fields.as_object().unwrap().clone();
        let fields = RequestFields { api: from, fields, is_whole_request: true, tool_tokens: None };
        for api in [Api::Chat, Api::Responses, Api::Messages, Api::Completions] {
            requests.push(json!({"api": api, "body": body(api, &fields)}));
        }
    }
    // These show that the check can fail: a tool in another API's form, and a call without its id.
    let (mut wrong_tool, mut wrong_call) = (requests[1].clone(), requests[2].clone());
    wrong_tool["body"]["tools"] = requests[0]["body"]["tools"].clone();
    wrong_call["body"]["messages"][1]["content"][1].as_object_mut().unwrap().remove("id").unwrap();

    let scratch = Scratch::new();
    scratch.write(
        "bodies",
        requests.iter().chain([&wrong_tool, &wrong_call]).map(|it| it.to_string() + "\n").collect::<String>(),
    );
    let output = Command::new(SCRIPT).args(["python", CHECKER]).arg(scratch.path("bodies")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let verdicts: Vec<_> = stdout.lines().collect();
    for (request, verdict) in requests.iter().zip(&verdicts) {
        assert_eq!(*verdict, "ok", "{request}");
    }
    let [tool, call] = verdicts[requests.len()..] else { panic!("{stdout}") };
    assert!(tool.starts_with("body.tools") && call.starts_with("body.messages"), "{tool}\n{call}");
}
