//! OpenAI's transcription. The work follows the recording's length, and the words are made up.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::required;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use crate::tokens::Prompt;

/// Whisper's encoder makes 50 tokens of a second, and takes 30 seconds at a time.
const INPUT_TOKENS_PER_S: f64 = 50.0;
const WINDOW_TOKENS: u32 = 1500;
const OUTPUT_TOKENS_PER_S: f64 = 3.0;
/// Taken for a file that is no WAV.
const COMPRESSED_BYTES_PER_S: u32 = 16_000;
const MAX_SECONDS: f64 = 24.0 * 3600.0;

pub struct Transcription;

struct TranscriptWriter;

/// The form's fields as text. A file is given as its length and a hash of its bytes.
async fn read_form(body: Bytes, content_type: &str) -> multer::Result<Value> {
    let stream = futures_util::stream::iter([Ok::<_, Infallible>(body)]);
    let (mut form, mut fields) =
        (multer::Multipart::new(stream, multer::parse_boundary(content_type)?), json!({}));
    while let Some(part) = form.next_field().await? {
        let name = part.name().unwrap_or_default().to_owned();
        fields[name] = match part.file_name() {
            Some(_) => describe_file(&part.bytes().await?),
            None => part.text().await?.into(),
        };
    }
    Ok(fields)
}

fn describe_file(file: &[u8]) -> Value {
    // This is where the plain header of 44 bytes has it.
    let stated = file.get(28..).and_then(<[u8]>::first_chunk).filter(|_| file.starts_with(b"RIFF"));
    let bytes_per_s = stated.map_or(COMPRESSED_BYTES_PER_S, |&rate| u32::from_le_bytes(rate).max(1));
    let mut hasher = DefaultHasher::new();
    file.hash(&mut hasher);
    json!({"seconds": file.len().saturating_sub(44) as f64 / f64::from(bytes_per_s), "hash": hasher.finish() as u32})
}

impl Api for Transcription {
    fn read_body(&self, body: &[u8], content_type: &str) -> Result<Value, ApiError> {
        // The whole body is there, so nothing waits.
        let form = read_form(Bytes::copy_from_slice(body), content_type).now_or_never();
        let form = form.unwrap_or(Err(multer::Error::IncompleteStream));
        form.map_err(|error| ApiError::new(400, format!("the body is not a form: {error}")))
    }

    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let is_audio =
            |file: &Value| file["seconds"].as_f64().is_some_and(|it| it > 0.0 && it <= MAX_SECONDS);
        let file = required(body, "file", is_audio, "a recording of up to a day")?;
        let tokens = |per_s: f64| (file["seconds"].as_f64().unwrap_or(0.0) * per_s).ceil() as u32;
        let first_id = file["hash"].as_u64().unwrap_or(0) as u32;
        let prompt =
            Prompt((0..tokens(INPUT_TOKENS_PER_S)).map(|index| first_id.wrapping_add(index)).collect());
        Ok(ModelRequest {
            longest_input: Some(prompt.count().min(WINDOW_TOKENS)),
            max_tokens: Some(tokens(OUTPUT_TOKENS_PER_S)),
            think: Some(false),
            stream: body["stream"] == "true",
            ..ModelRequest::new(prompt, TranscriptWriter)
        })
    }
}

impl ReplyWriter for TranscriptWriter {
    fn body(&self, reply: &Reply) -> Value {
        let (input, output) = (reply.prompt_tokens, reply.output_tokens);
        let usage = json!({"type": "tokens", "input_tokens": input, "output_tokens": output, "total_tokens": input + output});
        json!({"text": reply.phase_text(Phase::Answer), "usage": usage})
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        out.data(json!({"type": "transcript.text.delta", "delta": reply.piece(phase, tokens)}));
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        let mut event = self.body(reply);
        event["type"] = "transcript.text.done".into();
        out.data(event);
        out.data("[DONE]");
    }
}
