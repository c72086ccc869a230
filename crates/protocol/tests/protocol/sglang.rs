//! SGLang's own route, whose events repeat the reply so far unless the server is told otherwise.

use record::{Api, ErrorKind};
use serde_json::{Value, json};
use session::Payload;
use tokometer_protocol::{Encoder, Field};

use crate::support::{Decoded, body_of, decode_typed, stream_of};

fn event(text: &str, ids: Option<usize>, tokens: usize, reason: Value) -> String {
    let meta = json!({"id": "r", "finish_reason": reason, "prompt_tokens": 9, "completion_tokens": tokens, "cached_tokens": 4});
    format!(
        "data: {}\n\n",
        json!({"text": text, "output_ids": ids.map(|count| vec![7; count]), "meta_info": meta})
    )
}

fn decode(events: impl IntoIterator<Item = String>) -> Decoded {
    decode_typed(stream_of(Api::SglangGenerate), "text/event-stream", (0..).step_by(10).zip(events))
}

#[test]
fn both_kinds_of_stream_give_each_token_once() {
    // A token that repeats, one that the next begins with, escapes, a key, and one without text.
    let tokens = [" the", " the", " theory", "\"\\\n", "é\u{1}", "\"meta_info\":", "", " end"];
    for (is_cumulative, has_ids) in [(true, true), (true, false), (false, true)] {
        let events = (1..=tokens.len()).map(|count| {
            let sent = &tokens[if is_cumulative { 0 } else { count - 1 }..count];
            let reason = json!((count == tokens.len()).then(|| json!({"type": "length"})));
            event(&sent.concat(), has_ids.then_some(sent.len()), count, reason)
        });
        let (reply, outcome) = decode(events.chain(["data: [DONE]\n\n".into()]));
        assert_eq!((reply.texts.answer, outcome), (tokens.concat(), Ok(())));
        assert_eq!(Vec::from_iter(reply.chunks.iter().map(|chunk| chunk.tokens)), [Some(1); 8]);
        assert_eq!((reply.usage.input, reply.usage.output, reply.usage.cached), (Some(9), Some(8), Some(4)));
    }
}

#[test]
fn the_repeated_part_of_an_event_is_not_parsed() {
    let text = "x".repeat(40);
    let later = event(&format!("{text} b c"), Some(3), 3, json!({"type": "stop"}));
    // As JSON, the start of this text and these ids would both be errors.
    let later = later.replacen("xx", "\\q", 1).replace("7,7,7", "?");
    let (reply, outcome) = decode([
        event(&text, Some(1), 1, Value::Null),
        event(&format!("{text} b"), Some(2), 2, Value::Null),
        later,
    ]);
    assert_eq!((reply.texts.answer, outcome), (format!("{text} b c"), Ok(())));
}

#[test]
fn a_stop_string_that_is_taken_back_adds_no_text() {
    let texts = [("a", Value::Null), ("a ST", Value::Null), ("a ", json!({"type": "stop"}))];
    let (reply, outcome) =
        decode((1..).zip(texts).map(|(count, (text, reason))| event(text, Some(count), count, reason)));
    assert_eq!((&*reply.texts.answer, reply.chunks.len(), outcome), ("a ST", 3, Ok(())));
}

#[test]
fn a_stream_that_breaks_off_fails() {
    let first = event("a", Some(1), 1, Value::Null);
    for (last, kind, message) in [
        (
            event("a", Some(1), 1, json!({"type": "abort", "message": "no room"})),
            ErrorKind::StreamError,
            "no room",
        ),
        ("data: {\"error\": {\"message\": \"too long\"}}\n\n".into(), ErrorKind::StreamError, "too long"),
        (first.replace("\"r\"", "\"other\""), ErrorKind::Malformed, "one choice"),
        (first[..first.len() - 3].into(), ErrorKind::Incomplete, "ended"),
        (String::new(), ErrorKind::Incomplete, "closing event"),
    ] {
        let failure = decode([first.clone(), last]).1.unwrap_err();
        assert!(failure.kind == kind && failure.message.contains(message), "{failure:?}");
    }
}

#[test]
fn the_settings_are_sampling_parameters_and_no_model_is_named() {
    let mut encoder = Encoder::new(Api::SglangGenerate);
    encoder.options.fields = [Field::IgnoreEos, Field::Temperature].into();
    encoder.options.extra.insert("sampling_params".into(), json!({"top_p": 0.5}));
    let body: Value =
        serde_json::from_slice(&body_of(&encoder, &Payload::TokenIds(vec![1, 2]), Some(8))).unwrap();
    let sampling = json!({"max_new_tokens": 8, "temperature": 0.0, "ignore_eos": true, "top_p": 0.5});
    assert_eq!(body, json!({"stream": true, "sampling_params": sampling, "input_ids": [1, 2]}));
}
