//! Text that lies in a shared block is sent as the same bytes as a copy of it, and is not copied.

use record::Api;
use session::{Block, Message, Payload, Role, Text, ToolCall, ToolResult};
use tokometer_protocol::{EncodedPrompt, Encoder, Field, Request, Rope};

/// The body of a user's message, a call with the id `call_id` and its result, each with `text`.
fn body(api: Api, text: &Text, call_id: &str) -> Rope {
    let call = ToolCall { id: call_id.into(), name: "look".into(), arguments: "{}".into() };
    let result = ToolResult { call_id: call_id.into(), name: "look".into(), content: text.clone() };
    let messages = vec![
        Message::new(Role::User, text.clone()),
        Message { tool_calls: vec![call], ..Message::new(Role::Assistant, text.clone()) },
        Message { tool_results: vec![result], ..Message::new(Role::User, text.clone()) },
    ];
    let (mut encoder, mut prompt) = (Encoder::new(api), EncodedPrompt::default());
    encoder.options.fields.extend([Field::CacheControl]);
    encoder.append(&mut prompt, &Payload::Messages(messages));
    let fields = &encoder.encode_fields(None);
    encoder.body(Request { model: "m", prompt: &prompt, fields, max_tokens: None, is_in_session: true })
}

#[test]
fn every_api_sends_shared_runs_as_it_sends_a_copy() {
    let (block, mut text) = (Block::new("if \"é\" then\n".repeat(10_000)), Text::from("Own \"start\"\n"));
    text.push_run(&block, 0..65_000);
    text.push_str("\t");
    text.push_run(&block, 13..52_000);
    for &api in Api::ALL.iter().filter(|&&api| api != Api::Rerank) {
        for call_id in ["c1", "\u{fdd0}0\u{fdd0}"] {
            let (shared, copied) = (body(api, &text, call_id), body(api, &text.to_string().into(), call_id));
            assert!(shared.to_vec() == copied.to_vec() && shared.len() == copied.to_vec().len(), "{api}");
        }
    }
    let addresses = || {
        body(Api::Chat, &text, "c1")
            .slices()
            .filter(|it| it.len() > 1000)
            .map(<[u8]>::as_ptr)
            .collect::<Vec<_>>()
    };
    let all = addresses();
    assert_eq!(all, [all[0], all[1]].repeat(4), "each of the four texts is the same two runs");
}
