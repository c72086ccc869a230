//! Request bodies against each API's documented shape.

use record::Api;
use serde_json::{Value, json};
use session::{Image, Message, Payload, Role, ToolCall, ToolResult};
use tokometer_protocol::{EncodedPrompt, Encoder, ExtraCap, ExtraLimits, Request, Think};

fn body_of_steps(encoder: &Encoder, payloads: &[Payload]) -> Value {
    let mut prompt = EncodedPrompt::default();
    payloads.iter().for_each(|payload| encoder.append(&mut prompt, payload));
    let body = encoder.body(Request {
        model: "m",
        prompt: &prompt,
        fields: &encoder.encode_fields(None),
        max_tokens: Some(2000),
        is_in_session: false,
    });
    serde_json::from_slice(&body.to_vec()).expect("JSON")
}

fn body(encoder: &Encoder, payload: &Payload) -> Value {
    body_of_steps(encoder, std::slice::from_ref(payload))
}

#[test]
fn each_api_spells_the_cap_and_the_effort_its_own_way() {
    for (api, cap, effort, wanted) in [
        (Api::Chat, "/max_tokens", "/reasoning_effort", json!("low")),
        (Api::Responses, "/max_output_tokens", "/reasoning/effort", json!("low")),
        (Api::Messages, "/max_tokens", "/thinking/budget_tokens", json!(1024)),
        (Api::OllamaChat, "/options/num_predict", "/think", json!("low")),
        (Api::OllamaGenerate, "/options/num_predict", "/think", json!("low")),
    ] {
        let mut encoder = Encoder::new(api);
        encoder.options.think = Some(Think::Level("low"));
        let body = body(&encoder, &Payload::text("Hi"));
        assert_eq!((body.pointer(cap), body.pointer(effort)), (Some(&json!(2000)), Some(&wanted)), "{api}");
    }
}

#[test]
fn extra_fields_merge_and_a_null_removes() {
    let mut encoder = Encoder::new(Api::Completions);
    encoder.options.fields = encoder.possible_fields().collect();
    let extra = json!({"stream_options": {"continuous_usage_stats": null}, "top_k": 3, "nvext": null});
    encoder.options.extra = extra.as_object().unwrap().clone();
    let wanted = json!({"model": "m", "prompt": [1, 2], "stream": true, "max_tokens": 2000, "temperature": 0.0,
        "ignore_eos": true, "stream_options": {"include_usage": true}, "top_k": 3});
    assert_eq!(body(&encoder, &Payload::TokenIds(vec![1, 2])), wanted);
}

#[test]
fn images_and_system_prompts_go_where_each_api_wants_them() {
    let images = vec![Image::Inline { media_type: "image/png".into(), base64: "QQ==".into() }];
    let user = Message { images, ..Message::new(Role::User, "Hi") };
    let prompt = Payload::Messages(vec![Message::new(Role::System, "Be brief"), user]);
    for (api, pointer, wanted) in [
        (Api::Chat, "/messages/1/content/1/image_url/url", "data:image/png;base64,QQ=="),
        (Api::Responses, "/input/1/content/1/image_url", "data:image/png;base64,QQ=="),
        (Api::Messages, "/messages/0/content/1/source/data", "QQ=="),
        (Api::Messages, "/system", "Be brief"),
        (Api::OllamaChat, "/messages/1/images/0", "QQ=="),
        (Api::OllamaGenerate, "/images/0", "QQ=="),
        (Api::Completions, "/prompt", "Be brief\n\nHi"),
    ] {
        assert_eq!(body(&Encoder::new(api), &prompt).pointer(pointer), Some(&json!(wanted)), "{api}");
    }
}

#[test]
fn a_users_own_cap_and_choices_are_found_under_any_name() {
    let limits = |extra: Value| {
        let mut extra = extra.as_object().unwrap().clone();
        let found = ExtraLimits::of(&extra);
        ExtraLimits::remove_from(&mut extra);
        assert_eq!(ExtraLimits::of(&extra), ExtraLimits { cap: ExtraCap::Unchanged, choices: 1 });
        (found.cap, found.choices)
    };
    assert_eq!(limits(json!({"top_k": 3})), (ExtraCap::Unchanged, 1));
    assert_eq!(limits(json!({"max_tokens": 3000, "n": 4})), (ExtraCap::Tokens(3000), 4));
    assert_eq!(limits(json!({"max_tokens": null, "max_completion_tokens": 9})), (ExtraCap::Tokens(9), 1));
    assert_eq!(limits(json!({"options": {"num_predict": -1}})), (ExtraCap::Removed, 1));
}

#[test]
fn a_history_that_was_encoded_step_by_step_gives_the_same_body() {
    let images = vec![Image::Url("http://images.invalid/a.png".into())];
    let messages = [
        Message::new(Role::System, "Be \"brief\""),
        Message { images, ..Message::new(Role::User, "a\nb\\") },
        Message::new(Role::Assistant, ""),
        Message::new(Role::System, "世界"),
        Message::new(Role::User, "d"),
    ];
    let steps = messages.clone().map(|message| Payload::Messages(vec![message]));
    for &api in Api::ALL.iter().filter(|&&api| api != Api::Transcription) {
        let encoder = Encoder::new(api);
        assert_eq!(
            body_of_steps(&encoder, &steps),
            body(&encoder, &Payload::Messages(messages.to_vec())),
            "{api}"
        );
    }
    assert_eq!(
        body_of_steps(&Encoder::new(Api::Completions), &steps)["prompt"],
        "Be \"brief\"\n\na\nb\\\n\n\n\n世界\n\nd"
    );
}

#[test]
fn extra_fields_can_replace_or_remove_the_prompt_and_the_model() {
    let with_extra = |extra: Value| {
        let mut encoder = Encoder::new(Api::Embeddings);
        encoder.options.extra = extra.as_object().unwrap().clone();
        body(&encoder, &Payload::text("ours"))
    };
    assert_eq!(with_extra(json!({"input": ["theirs"]})), json!({"model": "m", "input": ["theirs"]}));
    assert_eq!(with_extra(json!({"model": null})), json!({"input": "ours"}));
    assert_eq!(with_extra(json!({"model": null, "input": null})), json!({}));
}

#[test]
fn tool_calls_and_results_have_each_apis_shape() {
    let call = ToolCall { id: "c1".into(), name: "ls".into(), arguments: r#"{"path":"/"}"#.into() };
    let result = ToolResult { call_id: "c1".into(), name: "ls".into(), content: "etc".into() };
    let payload = Payload::Messages(vec![
        Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") },
        Message { tool_results: vec![result], ..Message::new(Role::User, "") },
    ]);
    let (text, object) = (r#"{"path":"/"}"#, json!({"path": "/"}));
    let chat = json!([
        {"role": "assistant", "content": "",
         "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "ls", "arguments": text}}]},
        {"role": "tool", "tool_call_id": "c1", "content": "etc"},
    ]);
    let responses = json!([
        {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": text},
        {"type": "function_call_output", "call_id": "c1", "output": "etc"},
    ]);
    let messages = json!([
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "ls", "input": object}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "etc"}]},
    ]);
    let ollama = json!([
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c1", "function": {"name": "ls", "arguments": object}}]},
        {"role": "tool", "tool_name": "ls", "tool_call_id": "c1", "content": "etc"},
    ]);
    for (api, field, wanted) in [
        (Api::Chat, "messages", chat),
        (Api::Responses, "input", responses),
        (Api::Messages, "messages", messages),
        (Api::OllamaChat, "messages", ollama),
        (Api::Completions, "prompt", json!(format!("ls\n\n{text}\n\netc"))),
    ] {
        assert_eq!(body(&Encoder::new(api), &payload)[field], wanted, "{api}");
    }
}

#[test]
fn each_provider_is_told_to_think_in_its_own_words() {
    use tokometer_protocol::ThinkingSwitch::*;
    for (switch, think, wanted) in [
        (Usual, "on", json!({"reasoning_effort": "medium"})),
        (LowOrHighEffort, "on", json!({"reasoning_effort": "high"})),
        (LowOrHighEffort, "off", json!({"reasoning_effort": "none"})),
        (ReasoningObject, "on", json!({"reasoning": {"enabled": true}})),
        (ReasoningObject, "off", json!({"reasoning": {"effort": "none"}})),
        (ThinkingObject, "off", json!({"thinking": {"type": "disabled"}})),
        (ThinkingObject, "max", json!({"thinking": {"type": "enabled"}, "reasoning_effort": "max"})),
    ] {
        let mut encoder = Encoder::new(Api::Chat);
        (encoder.options.think, encoder.options.thinking_switch) = (think.parse().ok(), switch);
        let body = crate::support::body_of(&encoder, &Payload::text("Hi"), None);
        let mut body: serde_json::Map<_, _> = serde_json::from_slice(&body).unwrap();
        body.retain(|name, _| !["model", "messages", "stream"].contains(&&**name));
        assert_eq!(Value::Object(body), wanted, "{switch:?} {think}");
    }
}
