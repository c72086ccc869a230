//! Replies as real and faulty servers send them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use record::ChunkKind::{Answer, Reasoning, Tool};
use record::{Api, ErrorKind, Nanos};
use tokometer_protocol::{Decoder, Expectations, MAX_EVENT_BYTES, ReadTime, Reply};

use crate::support::{Decoded, decode_pieces, kinds, stream_of};

/// Each capture's name, its API, and the input, output and cached token counts that the server stated in it.
const CAPTURES: [(&str, Api, u32, u32, Option<u32>); 20] = [
    ("llama-chat-nonstream", Api::Chat, 37, 4, Some(36)),
    ("llama-chat-stream", Api::Chat, 37, 8, Some(0)),
    ("llama-completions-multibyte", Api::Completions, 15, 9, Some(0)),
    ("llama-thinking-chat-stream", Api::Chat, 20, 20, Some(0)),
    ("llama-thinking-messages-stream", Api::Messages, 20, 20, Some(19)),
    ("llama-thinking-responses-stream", Api::Responses, 20, 20, Some(19)),
    ("ollama-completions-stream", Api::Completions, 14, 6, None),
    ("ollama-native-generate-stream", Api::OllamaGenerate, 5, 6, None),
    ("ollama-native-thinking-stream", Api::OllamaChat, 93, 17, None),
    ("ollama-thinking-chat-stream", Api::Chat, 93, 17, None),
    ("ollama-thinking-messages-stream", Api::Messages, 93, 17, None),
    ("ollama-thinking-responses-stream", Api::Responses, 93, 17, Some(0)),
    ("vllm-thinking-stream", Api::Chat, 35, 22, None),
    ("vllm-speculative-stream", Api::Chat, 32, 7, None),
    ("vllm-responses-stream", Api::Responses, 36, 16, Some(32)),
    ("dynamo-messages-stream", Api::Messages, 36, 4, Some(32)),
    ("dynamo-responses-stream", Api::Responses, 36, 16, Some(32)),
    ("sglang-chat-stream", Api::Chat, 36, 4, None),
    ("litellm-chat-stream", Api::Chat, 36, 4, Some(32)),
    ("litellm-responses-stream", Api::Responses, 36, 16, Some(32)),
];

/// The body of a captured HTTP response.
fn capture(name: &str) -> Vec<u8> {
    let text = std::fs::read_to_string(format!(
        "{}/tests/protocol/captures/{name}.http",
        env!("CARGO_MANIFEST_DIR")
    ));
    text.expect("a capture").split_once("\r\n\r\n").expect("a head").1.into()
}

fn decode<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> Decoded {
    let expected = Expectations { stream: api != Api::Embeddings, keep_text: true, ..stream_of(api) };
    decode_pieces(expected, pieces.into_iter().map(|piece| (ReadTime::default(), piece)))
}

fn delta(fields: &str) -> String {
    format!("data: {{\"choices\":[{{\"delta\":{{{fields}}}}}]}}\n\n")
}

fn content_events(texts: &[&str]) -> String {
    texts.iter().map(|text| delta(&format!("\"content\":\"{text}\""))).collect()
}

const END: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn chat(events: &str) -> Reply {
    let (reply, outcome) = decode(Api::Chat, [events.as_bytes(), END.as_bytes()]);
    assert_eq!(outcome, Ok(()));
    reply
}

#[test]
fn real_replies_give_the_servers_counts_and_phases() {
    for (name, api, input, output, cached) in CAPTURES {
        let (reply, outcome) = decode(api, [&*capture(name)]);
        assert_eq!(outcome, Ok(()), "{name}");
        assert_eq!(
            (reply.usage.input, reply.usage.output, reply.usage.cached),
            (Some(input), Some(output), cached),
            "{name}"
        );
        assert_eq!(kinds(&reply).contains(&Reasoning), name.contains("thinking"), "{name}");
        assert_eq!(kinds(&reply).contains(&Answer), !name.contains("nonstream"), "{name}");
        assert_eq!(reply.answer_chars as usize, reply.texts.answer.chars().count(), "{name}");
    }
}

#[test]
fn a_stream_cut_in_two_at_any_byte_gives_the_same_result() {
    for (name, api, ..) in CAPTURES {
        let body = capture(name);
        let whole = decode(api, [&*body]);
        assert_eq!(decode(api, body.chunks(1)), whole, "{name}");
        for at in (0..body.len()).filter(|at| *at < 700 || at + 300 > body.len()) {
            assert_eq!(decode(api, [&body[..at], &body[at..]]), whole, "{name} at {at}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn any_cuts_give_the_same_result_even_in_a_damaged_stream(
        which in 0..CAPTURES.len(),
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 1..40),
    ) {
        let (name, api, ..) = CAPTURES[which];
        let mut body = String::from_utf8_lossy(&capture(name)).replace('\n', newline).into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut body) = byte;
        }
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(body.len())).chain([0, body.len()]).collect();
        cuts.sort_unstable();
        prop_assert_eq!(decode(api, cuts.windows(2).map(|ends| &body[ends[0]..ends[1]])), decode(api, [&*body]));
    }
}

#[test]
fn a_stream_that_stops_before_its_end_never_succeeds() {
    for (name, api, ..) in CAPTURES {
        let body = capture(name);
        for len in (0..body.len() / 2).step_by(37) {
            assert!(decode(api, [&body[..len]]).1.is_err(), "{name} at {len}");
        }
    }
}

const CANCELLED_RESPONSE: &str = r#"data: {"type":"response.output_text.delta","delta":"a"}

data: {"type":"response.incomplete","response":{"status":"cancelled"}}

"#;

#[test]
fn each_bad_reply_fails_with_its_error_kind() {
    let word = content_events(&["a"]);
    for (api, body, kind) in [
        (Api::Chat, "data: [DONE]\n\n".into(), ErrorKind::Empty),
        (Api::Chat, String::new(), ErrorKind::Empty),
        (Api::Chat, word.clone(), ErrorKind::Incomplete),
        (Api::Chat, format!("{word}data: [DONE]\n\n"), ErrorKind::Incomplete),
        (Api::Chat, format!("{word}data: {{\"choi"), ErrorKind::Incomplete),
        (Api::Chat, format!("{word}data: {{\"choi\n\n{END}"), ErrorKind::Malformed),
        (Api::Chat, format!("{word}data: []\n\n{END}"), ErrorKind::Malformed),
        (Api::Chat, format!("{word}{}{END}", word.replace("data", "ata")), ErrorKind::Malformed),
        (Api::Chat, r#"{"code":500,"msg":"x"}"#.into(), ErrorKind::StreamError),
        (Api::Chat, "<html>Sign in</html>".into(), ErrorKind::Malformed),
        (Api::Chat, format!("{word}error: {{\"message\":\"x\"}}\n\n"), ErrorKind::StreamError),
        (Api::Chat, format!("{word}{{\"error\":\"x\"}}"), ErrorKind::StreamError),
        (Api::Chat, format!("{word}{}", END.replace("stop", "abort")), ErrorKind::StreamError),
        (Api::Chat, r#"{"object":"error","message":"x"}"#.into(), ErrorKind::StreamError),
        (Api::Messages, "event: error\ndata: {}\n\n".into(), ErrorKind::StreamError),
        (Api::Responses, "data: {\"type\":\"response.failed\"}\n\n".into(), ErrorKind::StreamError),
        (Api::OllamaChat, "{\"error\":\"x\"}\n".into(), ErrorKind::StreamError),
        (Api::OllamaGenerate, "{\"response\":\"a\"}\n".into(), ErrorKind::Incomplete),
        (
            Api::OllamaGenerate,
            "{\"response\":\"a\",\"done\":true,\"done_reason\":\"error\"}\n".into(),
            ErrorKind::StreamError,
        ),
        (Api::Responses, CANCELLED_RESPONSE.into(), ErrorKind::StreamError),
        (Api::Embeddings, r#"{"data":[]}"#.into(), ErrorKind::Empty),
    ] {
        assert_eq!(decode(api, [body.as_bytes()]).1.map_err(|failure| failure.kind), Err(kind), "{body}");
    }
}

#[test]
fn an_event_without_its_data_prefix_is_read() {
    let events = content_events(&["a"]) + &content_events(&["b", "c"]).replace("data: ", "");
    assert_eq!(chat(&events).texts.answer, "abc");
}

#[test]
fn an_endless_event_is_refused_at_the_limit() {
    let block = vec![b'x'; 1 << 20];
    let pieces =
        [&b"data: "[..]].into_iter().chain(std::iter::repeat_n(&*block, 2 * (MAX_EVENT_BYTES >> 20)));
    assert!(decode(Api::Chat, pieces).1.unwrap_err().message.contains("16 MiB"));
}

#[test]
fn text_past_64_mib_is_refused_even_if_it_is_not_kept() {
    let mebibyte = "x".repeat(1 << 20);
    let thinking = format!("{{\"message\":{{\"thinking\":\"{mebibyte}\"}},\"done\":false}}\n");
    let outcome = |last: &str| {
        let last = format!("{{\"message\":{{\"content\":\"{last}\"}},\"done\":true}}\n");
        let pieces = std::iter::repeat_n(&thinking, 64).chain([&last]);
        decode_pieces(stream_of(Api::OllamaChat), pieces.map(|piece| (ReadTime::default(), piece))).1
    };
    assert_eq!(outcome(""), Ok(()));
    assert!(outcome("x").unwrap_err().message.contains("64 MiB of text"));

    let whole = format!("{{\"message\":{{\"thinking\":\"{}x\"}},\"done\":true}}", mebibyte.repeat(64));
    let expected = Expectations { stream: false, ..stream_of(Api::OllamaChat) };
    let failure = decode_pieces(expected, [(ReadTime::default(), whole)]).1.unwrap_err();
    assert!(failure.message.contains("64 MiB of text"));
}

#[test]
fn think_tags_split_the_phases_wherever_they_are_cut() {
    let reply = chat(&content_events(&["<th", "ink>", "hm", "</", "think>", "\\n\\n", "Yes", "</think>"]));
    assert_eq!(
        kinds(&reply),
        [Reasoning, Reasoning, Reasoning, Reasoning, Reasoning, Reasoning, Answer, Answer]
    );
    assert_eq!(reply.texts.answer, "Yes</think>");

    assert_eq!(kinds(&chat(&content_events(&["hm", "</think>", "Yes"]))), [Reasoning, Reasoning, Answer]);
    assert_eq!(kinds(&chat(&content_events(&["<th", "ing>", "<think>"]))), [Answer; 3]);
}

#[test]
fn odd_but_valid_deltas_are_token_chunks() {
    let events = [
        r#""reasoning":"ab","reasoning_content":"ab""#,
        r#""content":[{"type":"thinking","thinking":[{"text":"c"}]}]"#,
        r#""content":"\ud83d""#,
        r#""content":null,"tool_calls":[{"function":{"name":"f","arguments":""}}]"#,
        r#""role":"assistant","content":"""#,
    ];
    let reply = chat(&events.map(delta).concat());
    assert_eq!(kinds(&reply), [Reasoning, Reasoning, Answer, Tool]);
    assert_eq!(reply.reasoning_chars, 3);
}

#[test]
fn an_event_that_only_looks_like_the_last_is_parsed_in_full() {
    let reply = chat(&(content_events(&["a", "b\\nc"]) + &delta(r#""content":"","reasoning":"d""#)));
    assert_eq!((&*reply.texts.answer, &*reply.texts.reasoning), ("ab\nc", "d"));
}

#[test]
fn a_running_count_sizes_chunks_and_a_final_total_does_not() {
    let counted =
        |n| content_events(&["a"]).replace("]}", &format!("],\"usage\":{{\"completion_tokens\":{n}}}}}"));
    let sizes = |events: String| chat(&events).chunks.iter().map(|chunk| chunk.tokens).collect::<Vec<_>>();
    assert_eq!(sizes(counted(4) + &counted(6)), [Some(4), Some(2)]);
    assert_eq!(sizes(content_events(&["a"]) + &counted(6)), [None, None]);
    assert_eq!(chat(&counted(-1)).usage.output, None);
}

#[test]
fn chunks_of_one_read_share_its_time_and_say_so() {
    let expected = Expectations { finish_reason: false, ..stream_of(Api::Chat) };
    let mut decoder = Decoder::new(expected, Some(3));
    for (at, texts) in [(5, &["a", "b"][..]), (9, &["c"])] {
        decoder
            .feed(content_events(texts).as_bytes(), ReadTime { at: Nanos(at), read_lag_us: None })
            .unwrap();
    }
    let seen: Vec<_> = decoder.abandon().chunks.iter().map(|chunk| (chunk.at.0, chunk.shared_read)).collect();
    assert_eq!(seen, [(5, true), (5, false), (9, false)]);
}

#[test]
fn timings_after_done_are_kept() {
    let body = format!(
        "{}{END}event: trtllm.perf_metrics\ndata: {{\"Server-Timing\":\"x\"}}\n\n",
        content_events(&["a"])
    );
    assert_eq!(decode(Api::Chat, [body.as_bytes()]).0.timings.unwrap(), br#"{"Server-Timing":"x"}"#);
}

#[test]
fn anthropics_input_keeps_its_cached_parts_when_a_later_event_leaves_them_out() {
    let start = r#"{"message":{"usage":{"input_tokens":4,"cache_creation_input_tokens":40,"cache_read_input_tokens":20}}}"#;
    for fresh in [4, 0] {
        let body = format!(
            "data: {start}\n\ndata: {{\"usage\":{{\"input_tokens\":{fresh},\"output_tokens\":1}}}}\n\n"
        );
        assert_eq!(decode(Api::Messages, [body.as_bytes()]).0.usage.input, Some(64));
    }
}
