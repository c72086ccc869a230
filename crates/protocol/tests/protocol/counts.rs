//! How token counts are reconciled with the chunks that carried them.

use record::{Api, ChunkKind, ErrorKind, Failure, Nanos};
use serde_json::{Value, json};
use tokometer_protocol::{ReadTime, Reply};

use crate::support::{Decoded, decode_pieces, kinds, stream_of};

/// Decodes chat events, each with its arrival in milliseconds.
fn decode(events: impl IntoIterator<Item = (i64, Value)>) -> Decoded {
    let pieces = events.into_iter().map(|(ms, event)| {
        (ReadTime { at: Nanos::from_millis(ms), read_lag_us: None }, format!("data: {event}\n\n"))
    });
    decode_pieces(stream_of(Api::Chat), pieces)
}

fn delta(text: &str) -> Value {
    json!({"choices": [{"delta": {"content": text}}]})
}

fn with_count(mut event: Value, tokens: u32) -> Value {
    event["usage"] = json!({"prompt_tokens": 9, "completion_tokens": tokens});
    event
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// One event every 10 ms from 10 ms, then the finish at `end_ms` with a count of `total`.
fn reply(events: impl IntoIterator<Item = Value>, end_ms: i64, total: u32) -> Reply {
    let end = [(end_ms, finish("length")), (end_ms, with_count(json!({"choices": []}), total))];
    let (reply, outcome) = decode((1..).map(|index| index * 10).zip(events).chain(end));
    assert_eq!(outcome, Ok(()));
    reply
}

fn times(reply: &Reply) -> Vec<i64> {
    reply.chunks.iter().map(|chunk| chunk.at.ms() as i64).collect()
}

fn sizes(reply: &Reply) -> Option<Vec<u16>> {
    reply.chunks.iter().map(|chunk| chunk.tokens).collect()
}

#[test]
fn an_empty_chunk_that_raises_the_running_count_is_a_token() {
    let events = [("", 1), (" a", 2), ("", 2), ("", 3), (" b", 4), ("", 6)];
    let reply = reply(events.map(|(text, count)| with_count(delta(text), count)), 90, 6);
    assert_eq!((times(&reply), sizes(&reply)), (vec![20, 40, 50, 60], Some(vec![2, 1, 1, 2])));
}

#[test]
fn empty_chunks_without_a_count_are_tokens_only_as_far_as_the_total_needs_them() {
    let texts = [" word", " word", "", "", ""];
    assert_eq!(times(&reply(texts.map(delta), 50, 5)), [10, 20, 30, 40, 50]);
    assert_eq!(times(&reply(texts.map(delta), 50, 3)), [10, 20, 30]);
    assert_eq!(times(&reply(texts.map(delta), 50, 2)), [10, 20]);

    let leading = ["", "", " word", " word"];
    assert_eq!(sizes(&reply(leading.map(delta), 40, 4)), Some(vec![3, 1]));
    assert_eq!(sizes(&reply(leading.map(delta), 40, 2)), None, "they were keep-alives");
}

#[test]
fn tokens_that_no_chunk_carried_last_until_the_finish_if_the_silence_fits_them() {
    let words = || [" word"; 5].map(delta);
    assert_eq!(times(&reply(words(), 200, 20)).last(), Some(&200));
    assert_eq!(times(&reply(words(), 60, 20)).last(), Some(&50), "each chunk held several");
    assert_eq!(times(&reply(words(), 200, 5)).last(), Some(&50), "the finish was merely late");
}

#[test]
fn more_tokens_than_the_text_can_hold_have_no_known_time() {
    assert_eq!(reply([" word"; 5].map(delta), 50, 300).unstreamed_tokens, 295);
    assert_eq!(reply([" word"; 5].map(delta), 50, 20).unstreamed_tokens, 0);
}

#[test]
fn counts_of_only_the_newest_tokens_are_added_up() {
    let ones = reply([" word"; 20].map(|text| with_count(delta(text), 1)), 200, 1);
    assert_eq!(ones.usage.output, Some(20));
    let events = || {
        [(" one two three", 3), (" four", 1), (" five six", 2)].map(|(text, n)| with_count(delta(text), n))
    };
    for last_count in [2, 6] {
        let reply = reply(events(), 30, last_count);
        assert_eq!((reply.usage.output, sizes(&reply)), (Some(6), Some(vec![3, 1, 2])));
    }
    assert_eq!(reply([" word"; 20].map(delta), 200, 1).usage.output, None, "the total cannot be true");
    assert_eq!(reply(["w"; 20].map(delta), 200, 5).usage.output, Some(5), "a gateway sent single letters");
}

#[test]
fn what_the_total_holds_beyond_its_parts_is_reasoning_or_the_cache() {
    let usage = |fields: Value| {
        let mut usage = json!({"prompt_tokens": 64, "completion_tokens": 12});
        usage.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let usage = decode([(0, json!({"choices": [], "usage": usage}))]).0.usage;
        [usage.input, usage.output, usage.reasoning, usage.cached].map(|count| count.unwrap_or(0))
    };
    let details = json!({"reasoning_tokens": 8});
    assert_eq!(usage(json!({"total_tokens": 84, "completion_tokens_details": details})), [64, 20, 8, 0]);
    assert_eq!(usage(json!({"total_tokens": 76, "completion_tokens_details": details})), [64, 12, 8, 0]);
    assert_eq!(usage(json!({"reasoning_tokens": 100})), [64, 112, 100, 0]);
    assert_eq!(usage(json!({"total_tokens": 176})), [64, 112, 100, 0]);
    assert_eq!(usage(json!({"total_tokens": 77})), [64, 12, 0, 0]);
    assert_eq!(usage(json!({"total_tokens": 176, "cache_read_input_tokens": 100})), [164, 12, 0, 100]);
    for name in ["prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens"] {
        assert_eq!(usage(json!({name: 63})), [64, 12, 0, 63], "{name}");
    }
}

#[test]
fn several_choices_are_noticed_in_one_event_or_in_many() {
    let choice = |index| json!({"index": index, "delta": {"content": " a"}});
    for choices in [json!([choice(0), choice(1)]), json!([choice(1)])] {
        assert_eq!(reply([json!({"choices": choices})], 10, 2).choices, Some(2));
    }
    assert_eq!(reply([json!({"choices": [choice(0)]})], 10, 1).choices, None);
}

#[test]
fn a_finish_reason_that_names_a_server_failure_fails_the_reply() {
    let outcome = |reason| decode([(0, delta("a")), (1, finish(reason))]).1.map_err(|failure| failure.kind);
    for reason in ["server_interrupted", "network_error", "insufficient_system_resource", "ERROR", "aborted"]
    {
        assert_eq!(outcome(reason), Err(ErrorKind::StreamError), "{reason}");
    }
    for reason in ["stop", "content_filter", "refusal", "repetition", "model_context_window_exceeded"] {
        assert_eq!(outcome(reason), Ok(()), "{reason}");
    }
    assert!(decode([(0, finish("content_filter"))]).1.unwrap_err().message.contains("content_filter"));
}

#[test]
fn a_gateways_own_error_keeps_its_message_wherever_it_comes() {
    for error in [
        json!({"code": 1302, "msg": "too many requests"}),
        json!({"code": "Throttling", "message": "too many requests", "request_id": "1"}),
        json!({"choices": null, "base_resp": {"status_code": 1002, "status_msg": "too many requests"}}),
        json!({"detail": "too many requests"}),
    ] {
        let failure = Failure::new(ErrorKind::StreamError, "too many requests");
        assert_eq!(decode([(0, delta("a")), (1, error), (2, finish("stop"))]).1, Err(failure));
    }
    let fine = json!({"code": 0, "msg": "success", "choices": []});
    assert_eq!(decode([(0, fine), (1, delta("a")), (2, finish("stop"))]).1, Ok(()));
}

#[test]
fn reasoning_tool_calls_and_refusals_are_read_in_their_rarer_shapes() {
    let deltas = [
        json!({"content": "", "reasoning_details": [{"type": "reasoning.text", "text": "ab"}]}),
        json!({"reasoning": "cd", "reasoning_details": [{"text": "cd"}]}),
        json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": "xyz"}]}),
        json!({"tool_calls": [{"function": {"arguments": {"city": "Paris"}}}]}),
        json!({"function_call": {"arguments": "{}"}}),
        json!({"refusal": "No."}),
    ];
    let events = deltas.map(|delta| (0, json!({"choices": [{"delta": delta}]})));
    let (reply, outcome) = decode(events.into_iter().chain([(1, finish("stop"))]));
    use ChunkKind::*;
    assert_eq!((outcome, kinds(&reply)), (Ok(()), vec![Reasoning, Reasoning, Tool, Tool, Answer]));
    assert_eq!((reply.reasoning_chars, reply.finish_reason.as_deref()), (4, Some("refusal")));
}
