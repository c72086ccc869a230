//! Speech: when the audio begins, how long it is, and whether it runs dry.

use base64::prelude::{BASE64_STANDARD, Engine};
use record::{Api, ErrorKind, Nanos, Playback};
use serde_json::{Value, json};
use session::Payload;
use tokometer_protocol::{AudioFormat, Encoder, Expectations, Field};

use crate::support::{Decoded, body_of, decode_typed, stream_of};

/// One channel of 16 bits at 1,000 Hz, so that a millisecond is two bytes.
const HEADER: &[u8] =
    b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\x01\0\x01\0\xe8\x03\0\0\xd0\x07\0\0\x02\0\x10\0data\xff\xff\xff\xff";
/// A tenth of a second, which holds the bytes of a line's end and of an event's start.
fn piece() -> Vec<u8> {
    b"\n\ndata: {\"".repeat(20)
}

fn decode<T: AsRef<[u8]>>(content_type: &str, pieces: impl IntoIterator<Item = (i64, T)>) -> Decoded {
    decode_typed(stream_of(Api::Speech), content_type, pieces)
}

fn playback([first, length, underrun]: [i64; 3]) -> Option<Playback> {
    let [first, length, underrun] = [first, length, underrun].map(Nanos::from_millis);
    Some(Playback { first, length, underrun })
}

fn delta(audio: &[u8]) -> String {
    format!("data: {}\n\n", json!({"type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(audio)}))
}

#[test]
fn the_audio_begins_after_the_header_and_the_worst_underrun_counts() {
    // The pieces are to be played at 200, 300, 400 and 500 ms.
    let pieces = [(1, HEADER.to_vec()), (200, piece()), (250, piece()), (700, piece()), (710, piece())];
    let events = pieces.iter().map(|(ms, audio)| (*ms, delta(audio)));
    let done = (900, "data: {\"type\":\"speech.audio.done\"}\n\n".to_owned());
    for (reply, outcome) in
        [decode("audio/wav", pieces.clone()), decode("text/event-stream", events.chain([done]))]
    {
        assert_eq!((reply.playback, outcome, reply.chunks.len()), (playback([200, 400, 300]), Ok(()), 0));
    }
}

#[test]
fn a_reply_cut_at_any_byte_has_the_same_audio() {
    let (whole, raw) = ([HEADER, &piece()].concat(), vec![b'R'; 200]);
    for (content_type, body, start) in [("audio/wav", whole, HEADER.len()), ("audio/L16; rate=1000", raw, 0)]
    {
        for cut in 1..body.len() {
            let (reply, outcome) =
                decode(content_type, [(7, &body[..cut]), (7 + i64::from(cut <= start), &body[cut..])]);
            assert_eq!(
                (reply.playback, outcome),
                (playback([7 + i64::from(cut <= start), 100, 0]), Ok(())),
                "{cut}"
            );
        }
    }
}

#[test]
fn audio_without_a_header_needs_a_known_format() {
    let expected = Expectations { raw_audio: Some(AudioFormat::mono(500)), ..stream_of(Api::Speech) };
    assert_eq!(decode_typed(expected, "audio/pcm", [(5, [0xff; 200])]).0.playback, playback([5, 200, 0]));
    assert_eq!(decode("audio/pcm", [(5, [0xff; 200])]).1.unwrap_err().kind, ErrorKind::Malformed);
    for (content_type, start) in [("audio/mpeg", b"\xff\xfb\x90\0"), ("application/octet-stream", b"OggS")] {
        let failure = decode_typed(expected, content_type, [(5, start)]).1.unwrap_err();
        assert!(failure.message.contains("compressed"), "{failure:?}");
    }
}

#[test]
fn a_reply_without_all_of_its_audio_fails() {
    let (sse, begun) = ("text/event-stream", delta(&[HEADER, &piece()].concat()));
    for (content_type, body, kind) in [
        ("audio/wav", HEADER.to_vec(), ErrorKind::Empty),
        ("audio/wav", Vec::new(), ErrorKind::Empty),
        ("application/json", br#"{"error": "no such voice"}"#.into(), ErrorKind::StreamError),
        (sse, begun.clone().into(), ErrorKind::Incomplete),
        (sse, (begun.clone() + "data: {\"type\":\"speech.audio.error\"}\n\n").into(), ErrorKind::StreamError),
        (sse, (begun + "data: {\"audio\":\"*\"}\n\n").into(), ErrorKind::Malformed),
    ] {
        assert_eq!(decode(content_type, [(1, &body)]).1.unwrap_err().kind, kind, "{}", body.escape_ascii());
    }
}

#[test]
fn a_request_names_its_voice_and_a_format_that_can_be_timed() {
    let mut encoder = Encoder::new(Api::Speech);
    (encoder.options.voice, encoder.options.fields) = (Some("v".into()), [Field::AudioStream].into());
    let body: Value = serde_json::from_slice(&body_of(&encoder, &Payload::text("Hi"), Some(8))).unwrap();
    assert_eq!(
        body,
        json!({"model": "m", "input": "Hi", "voice": "v", "response_format": "wav", "stream_format": "audio"})
    );
}
