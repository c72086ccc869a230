//! A workload's own body fields and logged messages: as they were, translated, and under the user's flags.

use std::sync::Arc;

use record::Api;
use serde_json::{Value, json};
use session::{Message, Original, Payload, RequestFields, Role};
use tokometer_protocol::{EncodedPrompt, Encoder, Field, Request, Think};

fn logged(api: Api, fields: &Value) -> RequestFields {
    let fields = fields.as_object().expect("an object").clone();
    RequestFields { api, fields, is_whole_request: true, tool_tokens: None }
}

fn with_fields(api: Api, fields: &[Field]) -> Encoder {
    let mut encoder = Encoder::new(api);
    encoder.options.fields.extend(fields);
    encoder
}

fn text_of(
    encoder: &Encoder,
    fields: Option<&RequestFields>,
    messages: &[Message],
    is_in_session: bool,
) -> String {
    let (mut prompt, fields) = (EncodedPrompt::default(), &encoder.encode_fields(fields));
    encoder.append(&mut prompt, &Payload::Messages(messages.into()));
    let request = Request { model: "m", prompt: &prompt, fields, max_tokens: Some(9), is_in_session };
    String::from_utf8(encoder.body(request).to_vec()).expect("UTF-8")
}

fn body_of(
    encoder: &Encoder,
    fields: Option<&RequestFields>,
    messages: &[Message],
    is_in_session: bool,
) -> Value {
    serde_json::from_str(&text_of(encoder, fields, messages, is_in_session)).expect("JSON")
}

fn body(encoder: &Encoder, fields: &RequestFields) -> Value {
    body_of(encoder, Some(fields), &[Message::new(Role::User, "Hi")], false)
}

/// The body without what every request has.
fn translated(fields: &RequestFields, api: Api) -> Value {
    let mut body = body(&Encoder::new(api), fields);
    let ours = ["model", "stream", "max_tokens", "max_output_tokens", "messages", "input", "options"];
    body.as_object_mut().expect("an object").retain(|name, _| !ours.contains(&name.as_str()));
    body
}

fn notices(encoder: &Encoder, fields: &RequestFields) -> Vec<String> {
    encoder.notices(&[Arc::new(fields.clone()), Arc::new(fields.clone())])
}

fn original(role: Role, api: Api, items: &str) -> Message {
    Message { original: Some(Original { api, items: items.into() }), ..Message::new(role, "parsed") }
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"zone": {"type": "string"}, "city": {"type": "string"}}})
}

fn chat_tools() -> Value {
    json!([{"type": "function", "function": {"name": "look", "description": "Look", "parameters": schema()}}])
}

#[test]
fn a_logged_request_keeps_its_bytes_and_gets_no_default() {
    let fields = r#""top_p":0.9,"tools":[{"function":{"parameters":{"z":1,"a":2},"name":"f"},"type":"function"}],"new":null"#;
    let items = r#"{"role":"tool", "tool_call_id":"a","content":"1"},{"content":"2","role":"tool"}"#;
    let given = logged(Api::Chat, &serde_json::from_str(&format!("{{{fields}}}")).unwrap());
    let encoder = with_fields(Api::Chat, &[Field::Temperature, Field::IgnoreEos]);
    assert_eq!(
        text_of(&encoder, Some(&given), &[original(Role::User, Api::Chat, items)], false),
        format!(
            r#"{{"stream":true,"max_tokens":9,"ignore_eos":true,"model":"m",{fields},"messages":[{items}]}}"#
        )
    );
    assert_eq!(notices(&encoder, &given), [""; 0]);
    assert_eq!(body(&encoder, &RequestFields { is_whole_request: false, ..given })["temperature"], 0.0);
}

#[test]
fn a_logged_system_prompt_goes_back_into_its_own_field() {
    let sent = |api, messages: &[Message]| body_of(&Encoder::new(api), None, messages, false);
    let blocks = original(Role::System, Api::Messages, r#"[{"type":"text","text":"a"}]"#);
    assert_eq!(
        sent(Api::Messages, &[Message::new(Role::System, "ours"), blocks.clone()])["system"],
        json!([{"type": "text", "text": "ours"}, {"type": "text", "text": "a"}])
    );
    assert_eq!(sent(Api::Chat, &[blocks])["messages"], json!([{"role": "system", "content": "parsed"}]));
    let developer = r#"{"role":"developer","content":"b"}"#;
    let body =
        sent(Api::Responses, &[r#""a\n""#, developer].map(|it| original(Role::System, Api::Responses, it)));
    assert_eq!((&body["instructions"], body["input"].to_string()), (&json!("a\n"), format!("[{developer}]")));
}

#[test]
fn typed_flags_win_and_each_says_so_once() {
    let given =
        json!({"options": {"temperature": 0.2, "num_ctx": 99, "seed": 1}, "think": "high", "keep_alive": 5});
    let given = logged(Api::OllamaChat, &given);
    let mut encoder = with_fields(Api::OllamaChat, &[Field::Temperature]);
    assert_eq!(
        body(&encoder, &given)["options"],
        json!({"temperature": 0.2, "num_ctx": 99, "seed": 1, "num_predict": 9})
    );

    (encoder.options.temperature, encoder.options.think) = (Some(1.5), Some(Think::Off));
    encoder.options.extra = json!({"options": {"top_k": 3}, "keep_alive": null}).as_object().unwrap().clone();
    let sent = body(&encoder, &given);
    assert_eq!(
        sent["options"],
        json!({"temperature": 1.5, "num_ctx": 99, "seed": 1, "num_predict": 9, "top_k": 3})
    );
    assert_eq!((&sent["think"], sent.get("keep_alive")), (&json!(false), None));
    assert_eq!(
        notices(&encoder, &given),
        [
            "--extra-body replaces the workload's keep_alive",
            "--temperature replaces the workload's options.temperature",
            "--think replaces the workload's think",
        ]
    );
}

#[test]
fn tools_choices_and_schemas_translate_between_all_apis() {
    let chat = json!({
        "tools": [{"type": "function", "function":
            {"name": "look", "description": "Look", "parameters": schema(), "strict": false}}],
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema(), "strict": true}},
        "top_p": 0.5,
    });
    let responses = json!({
        "tools": [{"type": "function", "name": "look", "description": "Look", "parameters": schema(), "strict": false}],
        "tool_choice": {"type": "function", "name": "look"},
        "parallel_tool_calls": false,
        "text": {"format": {"type": "json_schema", "name": "reply", "schema": schema(), "strict": true}},
        "top_p": 0.5,
    });
    let messages = json!({
        "tools": [{"name": "look", "description": "Look", "input_schema": schema(), "strict": false}],
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": schema()}},
        "top_p": 0.5,
    });
    let forms = [(Api::Chat, &chat), (Api::Responses, &responses), (Api::Messages, &messages)];
    for (from, given) in forms {
        for (to, wanted) in forms {
            let sent = translated(&logged(from, given), to);
            assert_eq!(&sent, wanted, "{from} to {to}");
            assert_eq!(sent["tools"].to_string(), wanted["tools"].to_string(), "the order of keys");
        }
        let ollama = translated(&logged(from, given), Api::OllamaChat);
        assert_eq!(ollama, json!({"tools": chat["tools"], "format": schema()}), "{from}");
    }
    let ollama = json!({"tools": chat_tools(), "format": "json", "options": {"seed": 3, "stop": ["x"]}});
    assert_eq!(
        translated(&logged(Api::OllamaChat, &ollama), Api::Chat),
        json!({"tools": chat_tools(), "response_format": {"type": "json_object"}, "seed": 3, "stop": ["x"]})
    );
}

#[test]
fn each_word_of_tool_choice_has_its_counterpart() {
    for (word, kind) in [("auto", "auto"), ("required", "any"), ("none", "none")] {
        let chat = json!({"tools": chat_tools(), "tool_choice": word});
        let messages = translated(&logged(Api::Chat, &chat), Api::Messages);
        assert_eq!(messages["tool_choice"], json!({"type": kind}));
        assert_eq!(translated(&logged(Api::Messages, &messages), Api::Chat), chat);
    }
}

#[test]
fn what_translation_loses_is_named() {
    let given = json!({
        "tools": [{"type": "web_search"}, {"type": "custom", "name": "patch", "format": {"type": "text"}}],
        "reasoning": {"effort": "low", "summary": "auto"}, "include": [], "previous_response_id": null,
    });
    let given = logged(Api::Responses, &given);
    let sent = translated(&given, Api::Chat);
    assert_eq!(sent["tools"][0]["function"]["parameters"]["required"], json!(["input"]));
    assert_eq!((sent["tools"].as_array().unwrap().len(), &sent["reasoning_effort"]), (1, &json!("low")));
    let said = notices(&Encoder::new(Api::Chat), &given);
    assert!(
        said.len() == 3 && said[0].starts_with("custom tools") && said[1].contains("translated"),
        "{said:?}"
    );
    assert!(
        said[2].ends_with("out: include, reasoning.summary, tools of the type web_search, tools.format"),
        "{said:?}"
    );

    let only_hosted =
        logged(Api::Responses, &json!({"tools": [{"type": "web_search"}], "tool_choice": "required"}));
    for api in [Api::Chat, Api::Messages] {
        assert_eq!(translated(&only_hosted, api), json!({}), "a choice needs tools");
    }
}

#[test]
fn an_api_without_tools_gets_the_definitions_as_text() {
    let given = logged(Api::Chat, &json!({"tools": chat_tools()}));
    for api in [Api::Completions, Api::OllamaGenerate] {
        assert_eq!(translated(&given, api), json!({"prompt": format!("{}\n\nHi", chat_tools())}));
        assert!(notices(&Encoder::new(api), &given).iter().any(|notice| notice.ends_with("sent as text")));
        assert_eq!(Encoder::new(api).definition_bytes(Some(&given)), None, "no template can drop them");
    }
}

#[test]
fn fields_of_any_shape_give_a_valid_body() {
    let names =
        "tools tool_choice response_format text output_config format options stop metadata reasoning user";
    let shapes = [
        json!(null),
        json!(1),
        json!("x"),
        json!([1, null, {}]),
        json!({"format": 1, "type": [], "name": 2}),
    ];
    let odd_tools = json!([{"name": "f", "type": "name"}, {"function": {"name": "f", "parameters": 1}}, []]);
    let naming_a_model =
        || Api::ALL.iter().filter(|api| !matches!(api, Api::Transcription | Api::SglangGenerate));
    for (from, to) in Api::ALL.iter().flat_map(|&from| naming_a_model().map(move |&to| (from, to))) {
        let mut encoder = with_fields(to, &Field::ALL);
        encoder.options.forbid_tool_calls = true;
        for shape in &shapes {
            let mut fields: Value = names.split(' ').map(|name| (name, shape.clone())).collect();
            assert_eq!(body(&encoder, &logged(from, &fields))["model"], "m");
            fields["tools"] = odd_tools.clone();
            assert_eq!(body(&encoder, &logged(from, &fields))["model"], "m");
        }
    }
}

#[test]
fn a_reply_that_is_held_to_a_grammar_may_end() {
    let encoder = with_fields(Api::Responses, &[Field::IgnoreEos]);
    for (api, fields, is_constrained) in [
        (
            Api::Chat,
            json!({"tools": chat_tools(), "tool_choice": "auto", "response_format": {"type": "text"}}),
            false,
        ),
        (Api::Chat, json!({"tools": chat_tools(), "tool_choice": "required"}), true),
        (Api::Chat, json!({"response_format": {"type": "json_object"}}), true),
        (Api::Responses, json!({"tool_choice": {"type": "function", "name": "look"}}), true),
        (Api::Responses, json!({"structured_outputs": {"regex": "a+"}}), true),
    ] {
        let given = logged(api, &fields);
        let is_named = notices(&encoder, &given).concat().contains("without ignore_eos");
        assert_eq!(
            [body(&encoder, &given).get("ignore_eos").is_none(), is_named],
            [is_constrained; 2],
            "{fields}"
        );
    }
}

#[test]
fn forbidding_calls_changes_only_a_choice_that_was_left_to_the_model() {
    let choice = |api, given: Value, extra: Value| {
        let mut encoder = Encoder::new(api);
        (encoder.options.forbid_tool_calls, encoder.options.extra) =
            (true, extra.as_object().unwrap().clone());
        body(&encoder, &logged(Api::Chat, &given))["tool_choice"].take()
    };
    let with_choice = |word| json!({"tools": chat_tools(), "tool_choice": word});
    assert_eq!(choice(Api::Chat, json!({}), json!({"tools": chat_tools()})), "none");
    assert_eq!(choice(Api::Messages, with_choice("auto"), json!({})), json!({"type": "none"}));
    assert_eq!(choice(Api::Chat, with_choice("required"), json!({})), "required");
    assert_eq!(choice(Api::Chat, json!({}), with_choice("auto")), "auto");
    assert_eq!(choice(Api::Chat, json!({}), json!({})), Value::Null);
}

#[test]
fn a_session_marks_its_tools_its_system_prompt_and_its_last_message_for_the_cache() {
    let encoder = with_fields(Api::Messages, &[Field::CacheControl]);
    let tools = json!({"tools": [{"name": "a", "input_schema": {}}, {"name": "b", "input_schema": {}}]});
    let fields = RequestFields { is_whole_request: false, ..logged(Api::Messages, &tools) };
    let messages = [(Role::System, "s"), (Role::User, "a"), (Role::Assistant, "b"), (Role::User, "c")]
        .map(|(role, text)| Message::new(role, text));
    let (sent, mark) = (body_of(&encoder, Some(&fields), &messages, true), json!({"type": "ephemeral"}));
    assert_eq!(
        sent["tools"],
        json!([tools["tools"][0], {"name": "b", "input_schema": {}, "cache_control": mark}])
    );
    assert_eq!(sent["system"], json!([{"type": "text", "text": "s", "cache_control": mark}]));
    assert_eq!(sent["messages"][2]["content"], json!([{"type": "text", "text": "c", "cache_control": mark}]));

    let marks = |fields: &RequestFields, messages: &[Message], is_in_session| {
        text_of(&encoder, Some(fields), messages, is_in_session).matches("cache_control").count()
    };
    assert_eq!([marks(&fields, &messages, true), marks(&fields, &messages, false)], [3, 0]);
    assert_eq!(marks(&logged(Api::Messages, &tools), &messages, false), 3);
    let own =
        r#"{"role":"user","content":[{"type":"text","text":"a","cache_control":{"type":"ephemeral"}}]}"#;
    assert_eq!(marks(&fields, &[original(Role::User, Api::Messages, own), messages[3].clone()], true), 1);
    assert_eq!(marks(&logged(Api::Messages, &json!({"cache_control": mark})), &messages, true), 1);
}
