//! Request bodies against each API's documented shape.

use record::{Api, Image, Message, Prompt, Role};
use serde_json::{Value, json};
use tokometer_protocol::{Ask, Encoder, ExtraCap, ExtraLimits, Think};

fn body(encoder: &Encoder, prompt: &Prompt) -> Value {
    serde_json::from_slice(&encoder.encode(Ask { model: "m", prompt, max_tokens: Some(2000) })).expect("JSON")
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
        let body =
            body(&Encoder { think: Some(Think::Level("low")), ..Encoder::new(api) }, &Prompt::text("Hi"));
        assert_eq!((body.pointer(cap), body.pointer(effort)), (Some(&json!(2000)), Some(&wanted)), "{api}");
    }
}

#[test]
fn extra_fields_merge_and_a_null_removes() {
    let mut encoder = Encoder::new(Api::Completions);
    encoder.fields = encoder.possible_fields().collect();
    let extra = json!({"stream_options": {"continuous_usage_stats": null}, "top_k": 3, "nvext": null});
    encoder.extra = extra.as_object().unwrap().clone();
    let wanted = json!({"model": "m", "prompt": [1, 2], "stream": true, "max_tokens": 2000, "temperature": 0.0,
        "ignore_eos": true, "stream_options": {"include_usage": true}, "top_k": 3});
    assert_eq!(body(&encoder, &Prompt::Ids(vec![1, 2])), wanted);
}

#[test]
fn images_and_system_prompts_go_where_each_api_wants_them() {
    let images = vec![Image::Inline { media_type: "image/png".into(), base64: "QQ==".into() }];
    let user = Message { images, ..Message::new(Role::User, "Hi") };
    let prompt = Prompt::Messages(vec![Message::new(Role::System, "Be brief"), user]);
    for (api, place, wanted) in [
        (Api::Chat, "/messages/1/content/1/image_url/url", "data:image/png;base64,QQ=="),
        (Api::Responses, "/input/1/content/1/image_url", "data:image/png;base64,QQ=="),
        (Api::Messages, "/messages/0/content/1/source/data", "QQ=="),
        (Api::Messages, "/system", "Be brief"),
        (Api::OllamaChat, "/messages/1/images/0", "QQ=="),
        (Api::OllamaGenerate, "/images/0", "QQ=="),
        (Api::Completions, "/prompt", "Be brief\n\nHi"),
    ] {
        assert_eq!(body(&Encoder::new(api), &prompt).pointer(place), Some(&json!(wanted)), "{api}");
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
