//! OpenAI's speech. Each of the engine's tokens is a frame of silence.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::error::ApiError;
use super::events::{EventWriter, Framing};
use super::fields::{required, required_name};
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use crate::tokens::Prompt;

pub const VOICES: [&str; 2] = ["alloy", "echo"];
const SAMPLE_RATE: u32 = 24_000;
/// 80 ms of 16-bit samples, as the usual audio codecs have it.
const FRAME_BYTES: usize = SAMPLE_RATE as usize * 2 * 80 / 1000;
/// That makes 150 words a minute.
const FRAMES_PER_WORD: u32 = 5;

pub struct Speech;

struct AudioWriter {
    has_header: bool,
    in_events: bool,
}

impl Api for Speech {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let words = required_name(body, "input")?.split_whitespace().count() as u32;
        required(body, "voice", |voice| VOICES.iter().any(|known| voice == known), "alloy or echo")?;
        let format =
            required(body, "response_format", |format| format == "wav" || format == "pcm", "wav or pcm")?;
        let writer = AudioWriter { has_header: format == "wav", in_events: body["stream_format"] == "sse" };
        Ok(ModelRequest {
            max_tokens: Some(words.max(1).saturating_mul(FRAMES_PER_WORD)),
            think: Some(false),
            stream: true,
            ..ModelRequest::new(Prompt::raw(&body["input"]), writer)
        })
    }
}

impl AudioWriter {
    fn write_audio(&self, audio: &[u8], out: &mut EventWriter) {
        match self.in_events {
            true => out.data(json!({"type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(audio)})),
            false => out.bytes.extend_from_slice(audio),
        }
    }
}

impl ReplyWriter for AudioWriter {
    fn framing(&self) -> Framing {
        match (self.in_events, self.has_header) {
            (true, _) => Framing::Sse,
            (false, true) => Framing::Bytes("audio/wav"),
            (false, false) => Framing::Bytes("audio/pcm"),
        }
    }

    fn write_start(&self, _: &Reply, out: &mut EventWriter) {
        // A stream cannot know its sizes. The format is plain samples, in one channel, of 2 bytes and 16 bits each.
        let (unknown, rate, byte_rate) =
            ([0xff; 4], SAMPLE_RATE.to_le_bytes(), (SAMPLE_RATE * 2).to_le_bytes());
        let header: [&[u8]; 8] = [
            b"RIFF",
            &unknown,
            b"WAVEfmt \x10\0\0\0\x01\0\x01\0",
            &rate,
            &byte_rate,
            b"\x02\0\x10\0",
            b"data",
            &unknown,
        ];
        if self.has_header {
            self.write_audio(&header.concat(), out);
        }
    }

    fn write_tokens(&self, _: &Reply, _: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        self.write_audio(&vec![0; FRAME_BYTES * tokens.len()], out);
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        let (input, output) = (reply.prompt_tokens, reply.output_tokens);
        if self.in_events {
            let usage =
                json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output});
            out.data(json!({"type": "speech.audio.done", "usage": usage}));
        }
    }
}
