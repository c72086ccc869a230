//! Transcription: the form that is sent, and each way in which servers give the text.

use record::{Api, ErrorKind, Nanos};
use serde_json::json;
use session::{Clip, Payload};
use tokometer_protocol::{Encoder, Expectations};

use crate::support::{body_of, decode_typed, stream_of};

const SSE: &str = "text/event-stream; charset=utf-8";

#[test]
fn a_form_holds_each_field_as_text_and_the_file_as_it_is() {
    let mut encoder = Encoder::new(Api::Transcription);
    let extra = json!({"stream": null, "a\"\r\nb": 0.5, "timestamp_granularities": ["word", "segment"]});
    encoder.options.extra = extra.as_object().unwrap().clone();
    let bytes = "RIFF\r\n--".into();
    let clip = Clip { extension: "wav", media_type: "audio/wav", bytes, length: Nanos(1), reference: None };
    let body = String::from_utf8(body_of(&encoder, &Payload::Audio(Box::new(clip)), None)).unwrap();
    let boundary = encoder.descriptor().content_type.split_once("boundary=").unwrap().1;
    let body =
        body.replace(&format!("--{boundary}"), "|").replace("\r\nContent-Disposition: form-data; name=", "");
    assert_eq!(
        body,
        "|\"model\"\r\n\r\nm\r\n|\"a%22%0D%0Ab\"\r\n\r\n0.5\r\n|\"timestamp_granularities[]\"\r\n\r\nword\r\n\
         |\"timestamp_granularities[]\"\r\n\r\nsegment\r\n\
         |\"file\"; filename=\"audio.wav\"\r\nContent-Type: audio/wav\r\n\r\nRIFF\r\n--\r\n|--\r\n"
    );
}

#[test]
fn each_servers_stream_gives_the_text_once() {
    let openai =
        |kind: &str, field: &str, text: &str| json!({"type": format!("transcript.text.{kind}"), field: text});
    let vllm = |text: &str, reason: Option<&str>| json!({"choices": [{"delta": {"content": text}, "finish_reason": reason}]});
    let events = |events: &[serde_json::Value]| {
        events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>()
    };
    for (content_type, body, chunks) in [
        (
            SSE,
            events(&[
                openai("delta", "delta", " Good"),
                openai("delta", "delta", " day"),
                openai("done", "text", " Good day"),
            ]),
            2,
        ),
        (SSE, events(&[openai("segment", "text", " Good"), openai("done", "text", " Good day")]), 1),
        (
            SSE,
            events(&[vllm(" Go", None), vllm("od", None), vllm(" day", Some("stop"))]) + "data: [DONE]\n\n",
            3,
        ),
        (SSE, "data:  Go\n\ndata: od\n\ndata:  \n\ndata: day\n\n".into(), 4),
        (
            "application/json",
            json!({"text": " Good day", "usage": {"type": "duration", "seconds": 3}}).to_string(),
            0,
        ),
    ] {
        for size in [1, body.len()] {
            let (reply, outcome) = decode_typed(
                stream_of(Api::Transcription),
                content_type,
                (0..).zip(body.as_bytes().chunks(size)),
            );
            assert_eq!(
                (&*reply.texts.answer, reply.chunks.len(), outcome),
                (" Good day", chunks, Ok(())),
                "{body}"
            );
        }
    }
}

#[test]
fn what_is_no_whole_transcript_fails() {
    for (stream, content_type, body, kind) in [
        (
            true,
            SSE,
            "data: {\"type\":\"transcript.text.delta\",\"delta\":\"Good\"}\n\n",
            ErrorKind::Incomplete,
        ),
        (true, SSE, "data: Good\n\ndata: {\"error\": \"out of memory\"}\n\n", ErrorKind::StreamError),
        (false, "application/json", "{\"text\": \"\"}", ErrorKind::Empty),
        (false, "text/html", "<html>Sign in</html>", ErrorKind::Malformed),
    ] {
        let expected = Expectations { stream, ..stream_of(Api::Transcription) };
        assert_eq!(decode_typed(expected, content_type, [(1, body)]).1.unwrap_err().kind, kind, "{body}");
    }
}
