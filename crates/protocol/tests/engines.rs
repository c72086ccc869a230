//! Each engine's own shape of a chat stream. llama.cpp's and Ollama's are real captures, in `replies.rs`.

use record::ChunkKind::{Answer, Reasoning, Tool};
use record::{Api, ChunkKind, ErrorKind, Failure};
use serde_json::{Value, json};
use tokometer_protocol::{Decoder, Ending, Expectations, ReadTime, Reply, Usage};

fn decode(api: Api, events: &[Value]) -> (Reply, Result<(), Failure>) {
    let mut decoder = Decoder::new(
        Expectations { api, stream: true, finish_reason: true, keep_text: false, results: None },
        None,
    );
    for event in events {
        // A string is sent as it is.
        let text = event.as_str().map_or_else(|| format!("data: {event}\n\n"), str::to_owned);
        if let Err(failure) = decoder.feed(text.as_bytes(), ReadTime::default()) {
            return (decoder.abandon(), Err(failure));
        }
    }
    decoder.finish(Ending::Whole)
}

#[track_caller]
fn check(api: Api, events: &[Value], kinds: &[ChunkKind], finish: &str, usage: Usage) -> Reply {
    let (reply, verdict) = decode(api, events);
    assert_eq!(verdict, Ok(()));
    assert_eq!(reply.chunks.iter().map(|chunk| chunk.kind).collect::<Vec<_>>(), kinds);
    assert_eq!((reply.finish_reason.as_deref(), reply.usage), (Some(finish), usage));
    reply
}

#[track_caller]
fn fails(api: Api, events: &[Value], kind: ErrorKind, words: &str) {
    let failure = decode(api, events).1.expect_err("a failure");
    assert!(failure.kind == kind && failure.message.contains(words), "{failure:?}");
}

fn delta(delta: Value) -> Value {
    last(delta, Value::Null, Value::Null)
}

fn last(delta: Value, finish: impl Into<Value>, usage: Value) -> Value {
    json!({"id": "c-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish.into()}], "usage": usage})
}

fn usage(more: Value) -> Value {
    let mut usage = more;
    (usage["prompt_tokens"], usage["completion_tokens"]) = (9.into(), 2.into());
    usage
}

fn counts(more: Value) -> Value {
    json!({"choices": [], "usage": usage(more)})
}

fn done() -> Value {
    "data: [DONE]\n\n".into()
}

const PLAIN: Usage = Usage { input: Some(9), output: Some(2), reasoning: None, cached: None, stored: None };

#[test]
fn vllm_sends_a_role_first_and_text_with_its_finish() {
    let mut end = counts(json!({"prompt_tokens_details": {"cached_tokens": 4}}));
    end["metrics"] = json!({"queue_time_ms": 1.5});
    let events = [
        delta(json!({"role": "assistant", "content": ""})),
        delta(json!({"reasoning": "hm"})),
        delta(json!({"content": ""})),
        last(json!({"content": "Yes"}), "length", Value::Null),
        end,
        done(),
    ];
    let reply = check(Api::Chat, &events, &[Reasoning, Answer], "length", Usage { cached: Some(4), ..PLAIN });
    assert!(reply.timings.is_some());
    fails(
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
        last(json!({"content": null}), "stop", Value::Null),
        counts(json!({"reasoning_tokens": 1, "prompt_tokens_details": null})),
        done(),
    ];
    check(Api::Chat, &events, &[Reasoning, Answer], "stop", Usage { reasoning: Some(1), ..PLAIN });
    let full = json!({"error": {"object": "error", "message": "queue is full", "code": 503}});
    fails(Api::Chat, &[full, done()], ErrorKind::StreamError, "queue is full");
}

#[test]
fn tgi_has_an_empty_finish_reason_in_mid_stream_and_refuses_inside_a_200() {
    let text = |finish: &str, usage| json!({"id": "", "choices": [{"text": "a", "finish_reason": finish}], "usage": usage});
    let events = [text("", Value::Null), ":\n\n".into(), text("eos_token", usage(json!({}))), done()];
    assert_eq!(check(Api::Completions, &events, &[Answer; 2], "eos_token", PLAIN).id, None);
    let overloaded = json!({"error": {"message": "overloaded", "http_status_code": 422}});
    fails(Api::Chat, &[overloaded, done()], ErrorKind::StreamError, "overloaded");
}

#[test]
fn tensorrt_llm_pads_its_role_chunk_and_fails_without_a_word() {
    let events = [
        format!("data: {} \n\n", delta(json!({"role": "assistant"}))).into(),
        delta(json!({"content": "a", "reasoning_content": ""})),
        last(json!({"content": "b", "reasoning_content": ""}), "length", Value::Null),
        counts(json!({"prompt_tokens_details": {"cached_tokens": 0}})),
        done(),
    ];
    check(Api::Chat, &events, &[Answer; 2], "length", Usage { cached: Some(0), ..PLAIN });
    fails(Api::Chat, &events[..2], ErrorKind::Incomplete, "closing event");
    fails(
        Api::Chat,
        &[last(json!({"content": "a"}), "timeout", Value::Null)],
        ErrorKind::StreamError,
        "timeout",
    );
}

#[test]
fn dynamo_puts_the_role_on_its_first_token() {
    let events = [
        delta(json!({"role": "assistant", "reasoning_content": "hm"})),
        last(json!({"content": "Yes"}), "content_filter", Value::Null),
        counts(json!({"completion_tokens_details": {"reasoning_tokens": 1}})),
        done(),
    ];
    check(Api::Chat, &events, &[Reasoning, Answer], "content_filter", Usage { reasoning: Some(1), ..PLAIN });
}

#[test]
fn mindies_total_on_its_last_token_is_not_that_chunks_size() {
    let said = |text: &str| json!({"role": "assistant", "content": text});
    let events = [delta(said("")), delta(said("a")), last(said("b"), "stop", usage(json!({}))), done()];
    assert!(
        check(Api::Chat, &events, &[Answer; 2], "stop", PLAIN)
            .chunks
            .iter()
            .all(|chunk| chunk.tokens.is_none())
    );
}

#[test]
fn gpustack_adds_rates_to_the_usage_and_fails_without_done() {
    let rates = json!({"time_to_first_token_ms": 12.5, "tokens_per_second": 80.1});
    let events = [last(json!({"content": "ab"}), "stop", Value::Null), counts(rates), done()];
    check(Api::Chat, &events, &[Answer], "stop", PLAIN);
    fails(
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
        last(json!({}), "tool_calls", Value::Null),
        counts(json!({"completion_tokens_details": {"reasoning_tokens": 1}})),
        done(),
    ];
    check(Api::Chat, &events, &[Tool; 2], "tool_calls", Usage { reasoning: Some(1), ..PLAIN });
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
    check(
        Api::Messages,
        &events,
        &[Reasoning, Answer],
        "end_turn",
        Usage { cached: Some(4), stored: Some(3), ..PLAIN },
    );
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    fails(Api::Messages, &[events[0].clone(), overloaded], ErrorKind::StreamError, "Overloaded");
}
