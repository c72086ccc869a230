//! Tool calls in replies, and the way back into the next request.

use record::{Api, ErrorKind, Nanos, ToolCalls};
use serde_json::{Value, json};
use session::{Message, Payload, Role, ToolCall, ToolResult};
use tokometer_protocol::{EncodedPrompt, Encoder, Expectations, ReadTime, Reply, Request};

use crate::support::{Decoded, decode_pieces, stream_of};

/// Event number N arrives at the time N.
fn try_decode(api: Api, stream: bool, events: &[Value]) -> Decoded {
    let text = |event| {
        if stream && api != Api::OllamaChat { format!("data: {event}\n\n") } else { format!("{event}\n") }
    };
    let pieces =
        (0..).zip(events).map(|(at, event)| (ReadTime { at: Nanos(at), read_lag_us: None }, text(event)));
    decode_pieces(Expectations { stream, keep_text: true, ..stream_of(api) }, pieces)
}

fn decode(api: Api, stream: bool, events: &[Value]) -> Reply {
    let (reply, outcome) = try_decode(api, stream, events);
    assert_eq!(outcome, Ok(()), "{api}");
    reply
}

fn call(id: &str, name: &str, arguments: &str) -> ToolCall {
    ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
}

fn summary(count: u32, parsed: u32, first_whole: Option<i64>) -> Option<ToolCalls> {
    Some(ToolCalls { count, parsed, first_whole: first_whole.map(Nanos) })
}

fn chat_piece(piece: Value) -> Value {
    json!({"choices": [{"delta": {"tool_calls": [piece]}}]})
}

fn chat_end(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

fn block(index: u32, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn block_piece(index: u32, json: &str) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": json}})
}

fn messages_end(reason: &str) -> [Value; 2] {
    [json!({"type": "message_delta", "delta": {"stop_reason": reason}}), json!({"type": "message_stop"})]
}

const FIRST: &str = r#"{"n":12}"#;

#[test]
fn text_and_two_calls_are_read_from_every_apis_stream() {
    let opening = |index, id, name| chat_piece(json!({"index": index, "id": id, "function": {"name": name}}));
    let piece = |index, text| chat_piece(json!({"index": index, "function": {"arguments": text}}));
    let chat = vec![
        json!({"choices": [{"delta": {"content": "So"}}]}),
        opening(0, "a", "f"),
        opening(1, "b", "g"),
        piece(0, r#"{"n":"#),
        piece(0, "12}"),
        piece(1, "{}"),
        chat_end("tool_calls"),
    ];
    let item = |event: &str, index, id, name, arguments| {
        json!({"type": format!("response.output_item.{event}"), "output_index": index,
               "item": {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}})
    };
    let piece =
        |text| json!({"type": "response.function_call_arguments.delta", "output_index": 1, "delta": text});
    let responses = vec![
        json!({"type": "response.output_text.delta", "delta": "So"}),
        item("added", 1, "a", "f", ""),
        piece(r#"{"n":"#),
        piece("1"),
        piece("2}"),
        item("done", 1, "a", "f", FIRST),
        item("done", 2, "b", "g", "{}"),
        json!({"type": "response.completed", "response": {"status": "completed"}}),
    ];
    let tool_use =
        |index, id, name| block(index, json!({"type": "tool_use", "id": id, "name": name, "input": {}}));
    let mut messages = vec![
        block(0, json!({"type": "text", "text": "So"})),
        tool_use(1, "a", "f"),
        block_piece(1, r#"{"n":"#),
        block_piece(1, "1"),
        block_piece(1, "2}"),
        tool_use(2, "b", "g"),
        block(3, json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}})),
        block_piece(3, "{}"),
    ];
    messages.extend(messages_end("tool_use"));
    let line = |id, name, arguments| json!({"message": {"tool_calls": [{"id": id, "function": {"name": name, "arguments": arguments}}]}});
    let ollama = vec![
        json!({"message": {"content": "So"}}),
        line("a", "f", json!({"n": 12})),
        line("b", "g", json!({})),
        json!({"done": true, "done_reason": "stop"}),
    ];
    for (api, events, whole_at) in [
        (Api::Chat, chat, 4),
        (Api::Responses, responses, 4),
        (Api::Messages, messages, 4),
        (Api::OllamaChat, ollama, 1),
    ] {
        let reply = decode(api, true, &events);
        assert_eq!(reply.calls, [call("a", "f", FIRST), call("b", "g", "{}")], "{api}");
        assert_eq!((&*reply.texts.answer, reply.tool_calls), ("So", summary(2, 2, Some(whole_at))), "{api}");
    }
}

#[test]
fn calls_are_read_from_every_apis_whole_reply() {
    let twice = |make: &dyn Fn(&str) -> Value| json!([make("a"), make("b")]);
    let chat = twice(&|id| json!({"id": id, "function": {"name": "f", "arguments": FIRST}}));
    let output =
        twice(&|id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": FIRST}));
    let content = twice(&|id| json!({"type": "tool_use", "id": id, "name": "f", "input": {"n": 12}}));
    let ollama = twice(&|id| json!({"id": id, "function": {"name": "f", "arguments": {"n": 12}}}));
    for (api, body) in [
        (
            Api::Chat,
            json!({"choices": [{"message": {"content": null, "tool_calls": chat}, "finish_reason": "tool_calls"}]}),
        ),
        (Api::Responses, json!({"status": "completed", "output": output})),
        (Api::Messages, json!({"content": content, "stop_reason": "tool_use"})),
        (Api::OllamaChat, json!({"message": {"tool_calls": ollama}, "done": true})),
    ] {
        let reply = decode(api, false, &[body]);
        assert_eq!(reply.calls, [call("a", "f", FIRST), call("b", "f", FIRST)], "{api}");
        assert_eq!(reply.tool_calls, summary(2, 2, Some(0)), "{api}");
    }
}

#[test]
fn calls_are_told_apart_by_id_where_the_index_stays_and_a_repeated_name_is_one() {
    let piece =
        |id, text| chat_piece(json!({"index": 0, "id": id, "function": {"name": "f", "arguments": text}}));
    let reply =
        decode(Api::Chat, true, &[piece("a", "{"), piece("a", "}"), piece("b", "{}"), chat_end("stop")]);
    assert_eq!(reply.calls, [call("a", "f", "{}"), call("b", "f", "{}")]);
}

#[test]
fn a_call_that_was_cut_off_does_not_parse_and_is_never_whole() {
    let cut = chat_piece(json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": "{\"n\":"}}));
    assert_eq!(decode(Api::Chat, true, &[cut, chat_end("length")]).tool_calls, summary(1, 0, None));
    let mut events = vec![block(0, json!({"type": "tool_use", "id": "a", "name": "f", "input": {}}))];
    events.extend(messages_end("max_tokens"));
    assert_eq!(decode(Api::Messages, true, &events).tool_calls, summary(1, 0, None));
}

#[test]
fn endless_calls_are_an_error() {
    let calls: Vec<_> = (0..10_002).map(|id| json!({"id": id, "function": {"name": "f"}})).collect();
    let (_, outcome) = try_decode(Api::Chat, true, &[json!({"choices": [{"delta": {"tool_calls": calls}}]})]);
    assert_eq!(outcome.unwrap_err().kind, ErrorKind::Malformed);
}

/// The chat messages that follow the first, if the reply made `calls` and the workload goes on with `next`.
fn after_reply(calls: &[ToolCall], next: Message) -> Vec<Value> {
    let (encoder, mut prompt) = (Encoder::new(Api::Chat), EncodedPrompt::default());
    encoder.append(&mut prompt, &Payload::text("Hi"));
    encoder.append_reply(&mut prompt, &Reply { calls: calls.into(), ..Reply::default() });
    encoder.append(&mut prompt, &Payload::Messages(vec![next]));
    let fields = &encoder.encode_fields(None);
    let body =
        encoder.body(Request { model: "m", prompt: &prompt, fields, max_tokens: None, is_in_session: true });
    serde_json::from_slice::<Value>(&body.to_vec()).expect("JSON")["messages"].as_array().expect("a list")
        [1..]
        .into()
}

fn result(id: &str, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content})
}

#[test]
fn the_next_text_is_shared_out_among_the_calls_as_their_results() {
    let calls = [call("a", "f", "{}"), call("b", "g", "{}")];
    let after = |text| after_reply(&calls, Message::new(Role::User, text));
    assert_eq!(after("één twee drie vier")[1..], [result("a", "één twee"), result("b", " drie vier")]);
    assert_eq!(after("one")[1..], [result("a", "one"), result("b", "done")]);
    let system = json!({"role": "system", "content": "s"});
    assert_eq!(after_reply(&calls[..1], Message::new(Role::System, "s"))[1..], [result("a", "done"), system]);
}

#[test]
fn recorded_results_get_the_live_ids_and_the_rest_become_text() {
    let recorded =
        |content: &str| ToolResult { call_id: "old".into(), name: "h".into(), content: content.into() };
    let next = Message { tool_results: vec![recorded("x"), recorded("y")], ..Message::new(Role::User, "z") };
    let calls = ["a", "b", "c"].map(|id| call(id, "f", "{}"));
    let (after, user) =
        (|count| after_reply(&calls[..count], next.clone()), |text| json!({"role": "user", "content": text}));
    assert_eq!(after(0)[1..], [user("x\n\ny\n\nz")]);
    assert_eq!(after(1)[1..], [result("a", "x"), user("y\n\nz")]);
    assert_eq!(after(3)[1..], [result("a", "x"), result("b", "y"), result("c", "done"), user("z")]);
}

#[test]
fn broken_calls_go_back_in_a_form_that_servers_take() {
    let calls = [call("a", "f", "{\"n\":"), call("a", "g", ""), call("c", "", "{}")];
    let sent = after_reply(&calls, Message::new(Role::User, "xx y"));
    let wanted = json!([
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": r#"{"arguments":"{\"n\":"}"#}},
        {"id": "c00001001", "type": "function", "function": {"name": "g", "arguments": "{}"}},
    ]);
    assert_eq!(sent[0]["tool_calls"], wanted);
    assert_eq!(sent[1..], [result("a", "xx"), result("c00001001", " y")]);
}
