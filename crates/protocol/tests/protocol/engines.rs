//! Each engine's own shape of a chat stream. llama.cpp's and Ollama's are real captures, in `replies.rs`.

use record::ChunkKind::{Answer, Reasoning, Tool};
use record::{Api, ChunkKind, ErrorKind};
use serde_json::{Value, json};
use tokometer_protocol::{ReadTime, Reply, Usage};

use crate::support::{Decoded, decode_pieces, kinds, stream_of};

/// Sends each object as an SSE event, and each string as it is.
fn decode(api: Api, events: &[Value]) -> Decoded {
    let text = |event: &Value| event.as_str().map_or_else(|| format!("data: {event}\n\n"), str::to_owned);
    decode_pieces(stream_of(api), events.iter().map(|event| (ReadTime::default(), text(event))))
}

#[track_caller]
fn assert_decodes(
    api: Api,
    events: &[Value],
    wanted_kinds: &[ChunkKind],
    finish: &str,
    usage: Usage,
) -> Reply {
    let (reply, outcome) = decode(api, events);
    assert_eq!(outcome, Ok(()));
    assert_eq!(kinds(&reply), wanted_kinds);
    assert_eq!((reply.finish_reason.as_deref(), reply.usage), (Some(finish), usage));
    reply
}

#[track_caller]
fn assert_fails(api: Api, events: &[Value], kind: ErrorKind, message: &str) {
    let failure = decode(api, events).1.expect_err("a failure");
    assert!(failure.kind == kind && failure.message.contains(message), "{failure:?}");
}

fn delta(delta: Value) -> Value {
    choice_event(delta, Value::Null, Value::Null)
}

fn choice_event(delta: Value, finish: impl Into<Value>, usage: Value) -> Value {
    json!({"id": "c-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish.into()}], "usage": usage})
}

fn usage(more: Value) -> Value {
    let mut usage = more;
    (usage["prompt_tokens"], usage["completion_tokens"]) = (9.into(), 2.into());
    usage
}

fn usage_event(more: Value) -> Value {
    json!({"choices": [], "usage": usage(more)})
}

fn done() -> Value {
    "data: [DONE]\n\n".into()
}

const BASE_USAGE: Usage =
    Usage { input: Some(9), output: Some(2), reasoning: None, cached: None, stored: None };

#[test]
fn vllm_sends_a_role_first_and_text_with_its_finish() {
    let mut end = usage_event(json!({"prompt_tokens_details": {"cached_tokens": 4}}));
    end["metrics"] = json!({"queue_time_ms": 1.5});
    let events = [
        delta(json!({"role": "assistant", "content": ""})),
        delta(json!({"reasoning": "hm"})),
        delta(json!({"content": ""})),
        choice_event(json!({"content": "Yes"}), "length", Value::Null),
        end,
        done(),
    ];
    let reply = assert_decodes(
        Api::Chat,
        &events,
        &[Reasoning, Answer],
        "length",
        Usage { cached: Some(4), ..BASE_USAGE },
    );
    assert!(reply.timings.is_some());
    assert_fails(
        Api::Chat,
        &[json!({"error": {"message": "died", "code": 500}}), done()],
        ErrorKind::StreamError,
        "died",
    );
}

#[test]
fn sglang_counts_reasoning_at_the_top_of_its_usage() {
    let events = [
        delta(json!({"role": "assistant", "content": "", "reasoning_content": null, "tool_calls": null})),
        delta(json!({"content": null, "reasoning_content": "hm"})),
        delta(json!({"content": "Yes", "reasoning_content": null})),
        choice_event(json!({"content": null}), "stop", Value::Null),
        usage_event(json!({"reasoning_tokens": 1, "prompt_tokens_details": null})),
        done(),
    ];
    assert_decodes(
        Api::Chat,
        &events,
        &[Reasoning, Answer],
        "stop",
        Usage { reasoning: Some(1), ..BASE_USAGE },
    );
    let full = json!({"error": {"object": "error", "message": "queue is full", "code": 503}});
    assert_fails(Api::Chat, &[full, done()], ErrorKind::StreamError, "queue is full");
}

#[test]
fn tgi_has_an_empty_finish_reason_in_mid_stream_and_refuses_inside_a_200() {
    let text = |finish: &str, usage| json!({"id": "", "choices": [{"text": "a", "finish_reason": finish}], "usage": usage});
    let events = [text("", Value::Null), ":\n\n".into(), text("eos_token", usage(json!({}))), done()];
    assert_eq!(assert_decodes(Api::Completions, &events, &[Answer; 2], "eos_token", BASE_USAGE).id, None);
    let overloaded = json!({"error": {"message": "overloaded", "http_status_code": 422}});
    assert_fails(Api::Chat, &[overloaded, done()], ErrorKind::StreamError, "overloaded");
}

#[test]
fn tensorrt_llm_pads_its_role_chunk_and_fails_without_an_error_event() {
    let events = [
        format!("data: {} \n\n", delta(json!({"role": "assistant"}))).into(),
        delta(json!({"content": "a", "reasoning_content": ""})),
        choice_event(json!({"content": "b", "reasoning_content": ""}), "length", Value::Null),
        usage_event(json!({"prompt_tokens_details": {"cached_tokens": 0}})),
        done(),
    ];
    assert_decodes(Api::Chat, &events, &[Answer; 2], "length", Usage { cached: Some(0), ..BASE_USAGE });
    assert_fails(Api::Chat, &events[..2], ErrorKind::Incomplete, "closing event");
    assert_fails(
        Api::Chat,
        &[choice_event(json!({"content": "a"}), "timeout", Value::Null)],
        ErrorKind::StreamError,
        "timeout",
    );
}

#[test]
fn dynamo_puts_the_role_on_its_first_token() {
    let events = [
        delta(json!({"role": "assistant", "reasoning_content": "hm"})),
        choice_event(json!({"content": "Yes"}), "content_filter", Value::Null),
        usage_event(json!({"completion_tokens_details": {"reasoning_tokens": 1}})),
        done(),
    ];
    assert_decodes(
        Api::Chat,
        &events,
        &[Reasoning, Answer],
        "content_filter",
        Usage { reasoning: Some(1), ..BASE_USAGE },
    );
}

#[test]
fn mindies_total_on_its_last_token_is_not_that_chunks_size() {
    let assistant_text = |text: &str| json!({"role": "assistant", "content": text});
    let events = [
        delta(assistant_text("")),
        delta(assistant_text("a")),
        choice_event(assistant_text("b"), "stop", usage(json!({}))),
        done(),
    ];
    assert!(
        assert_decodes(Api::Chat, &events, &[Answer; 2], "stop", BASE_USAGE)
            .chunks
            .iter()
            .all(|chunk| chunk.tokens.is_none())
    );
}

#[test]
fn gpustack_adds_rates_to_the_usage_and_fails_without_done() {
    let rates = json!({"time_to_first_token_ms": 12.5, "tokens_per_second": 80.1});
    let events = [choice_event(json!({"content": "ab"}), "stop", Value::Null), usage_event(rates), done()];
    assert_decodes(Api::Chat, &events, &[Answer], "stop", BASE_USAGE);
    assert_fails(
        Api::Chat,
        &[json!({"error": {"message": "no worker", "code": 503}})],
        ErrorKind::StreamError,
        "no worker",
    );
}

#[test]
fn openai_hides_its_reasoning_and_streams_tool_calls_in_pieces() {
    let call = |function: Value| delta(json!({"tool_calls": [{"index": 0, "function": function}]}));
    let events = [
        json!({"choices": [], "prompt_filter_results": []}),
        delta(json!({"role": "assistant", "content": "", "refusal": null})),
        call(json!({"name": "f", "arguments": ""})),
        call(json!({"arguments": "{}"})),
        choice_event(json!({}), "tool_calls", Value::Null),
        usage_event(json!({"completion_tokens_details": {"reasoning_tokens": 1}})),
        done(),
    ];
    assert_decodes(Api::Chat, &events, &[Tool; 2], "tool_calls", Usage { reasoning: Some(1), ..BASE_USAGE });
}

#[test]
fn anthropic_leaves_cached_tokens_out_of_its_input_count() {
    let start = json!({"input_tokens": 2, "cache_creation_input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1});
    let piece = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let events = [
        json!({"type": "message_start", "message": {"id": "m", "content": [], "usage": start}}),
        "event: ping\ndata: {\"type\": \"ping\"}\n\n".into(),
        piece(json!({"type": "thinking_delta", "thinking": "hm"})),
        piece(json!({"type": "signature_delta", "signature": "abc"})),
        piece(json!({"type": "text_delta", "text": "Yes"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}),
        json!({"type": "message_stop"}),
    ];
    assert_decodes(
        Api::Messages,
        &events,
        &[Reasoning, Answer],
        "end_turn",
        Usage { cached: Some(4), stored: Some(3), ..BASE_USAGE },
    );
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    assert_fails(Api::Messages, &[events[0].clone(), overloaded], ErrorKind::StreamError, "Overloaded");
}
