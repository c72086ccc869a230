//! One request while it is answered. It turns the engine's outputs into response bytes, and applies any injected
//! fault.

use std::time::Duration;

use crate::api::{Api, ApiError, EventWriter, Framing, Phase, Reply, ReplyWriter};
use crate::engine::{BlockHashes, EngineOutput};
use crate::response::{JSON, ResponseBuffer};
use crate::{Fault, GroundTruth};

/// What `Fault::Garbage` sends.
const INVALID_JSON: &str = r#"{"choices":[{"delta":<garbage>"#;

/// How far a reply has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The engine has more tokens to generate.
    Running,
    /// Nothing more comes, and the connection stays open.
    Stalled,
    /// The whole reply is in the response buffer.
    Ended,
    /// The connection is to be reset.
    Reset,
}

/// A request that the engine accepted, and the state of its reply.
pub struct ActiveRequest {
    pub api: &'static dyn Api,
    pub writer: Box<dyn ReplyWriter>,
    pub reply: Reply,
    pub stream: bool,
    /// A stream holds each tool call back until its last token.
    pub holds_calls: bool,
    /// The prefix cache's hashes of the prompt.
    pub blocks: BlockHashes,
    /// The fault to inject into this reply.
    pub fault: Option<Fault>,
    pub state: State,
    pub arrival: Duration,
    pub truth: GroundTruth,
}

impl ActiveRequest {
    /// Starts the reply. A stream's HTTP head is sent at once, long before its first token, as vLLM does.
    pub fn begin(&self, response: &mut ResponseBuffer) {
        (response.first_token, response.last_token) = Default::default();
        if self.stream {
            response.write_head(200, self.writer.framing().content_type(), None);
        }
    }

    /// Writes the engine's `output` to `response`. `scratch` is reused to avoid an allocation for each token.
    pub fn write_output(
        &mut self,
        output: &EngineOutput,
        response: &mut ResponseBuffer,
        scratch: &mut Vec<u8>,
    ) {
        self.reply.timeline = output.timeline;
        self.truth.cached_tokens = Some(output.timeline.cached_tokens);
        let is_past_halfway = output.done || output.tokens.end > self.reply.output_tokens / 2;
        // An empty reply needs nothing here: it was submitted with no output tokens.
        let fault = self.fault.filter(|&fault| is_past_halfway && fault != Fault::Empty);
        self.state = match fault {
            Some(Fault::Reset) => State::Reset,
            Some(Fault::Stall) => State::Stalled,
            // Plain bytes have no way to say that they failed, or that they are whole.
            Some(_) if matches!(self.writer.framing(), Framing::Bytes(_)) => State::Reset,
            None if !output.done => State::Running,
            _ => State::Ended,
        };
        match self.state {
            State::Running | State::Ended if self.stream => {
                self.write_events(output, fault, response, scratch)
            }
            State::Ended => self.write_body(fault, response),
            _ => {}
        }
    }

    fn write_events(
        &mut self,
        output: &EngineOutput,
        fault: Option<Fault>,
        response: &mut ResponseBuffer,
        bytes: &mut Vec<u8>,
    ) {
        let (api, writer, reply) = (self.api, &self.writer, &self.reply);
        bytes.clear();
        let out = &mut EventWriter { framing: writer.framing(), bytes };
        if output.tokens.start == 0 {
            writer.write_start(reply, out);
        }
        let sent_before = self.truth.output_tokens;
        match fault {
            Some(Fault::Garbage) => out.data(INVALID_JSON),
            Some(Fault::StreamError) => api.write_error(&injected_error(), out),
            Some(_) => {}
            None => {
                for (phase, mut tokens) in reply.split(output.tokens.clone()) {
                    if self.holds_calls && matches!(phase, Phase::Call(_)) {
                        let call = reply.span(phase);
                        if tokens.end < call.end {
                            break;
                        }
                        tokens = call;
                    }
                    self.truth.output_tokens = tokens.end;
                    writer.write_tokens(reply, phase, tokens, out);
                }
                if output.done {
                    writer.write_end(reply, out);
                }
            }
        }
        if !bytes.is_empty() {
            response.write_chunk(bytes);
        }
        if self.truth.output_tokens > sent_before {
            response.mark_token();
        }
        if self.state == State::Ended {
            response.write_chunk(b"");
        }
    }

    /// Writes a reply that is not streamed.
    fn write_body(&mut self, fault: Option<Fault>, response: &mut ResponseBuffer) {
        let body = self.writer.body(&self.reply).to_string();
        match fault {
            Some(Fault::Garbage) => response.write_complete(200, JSON, INVALID_JSON),
            Some(Fault::StreamError) => {
                response.write_complete(200, JSON, &self.api.error_body(&injected_error()).to_string())
            }
            Some(_) => {
                response.closing = true;
                response.write_head(200, JSON, Some(body.len()));
                response.write_raw(&body.as_bytes()[..body.len() / 2]);
            }
            None => {
                response.write_complete(200, JSON, &body);
                response.mark_token();
                self.truth.output_tokens = self.reply.output_tokens;
            }
        }
    }

    /// The hashes of the prompt and its reply, if the reply came to its end without a fault. Call it only once.
    pub fn finished_blocks(&mut self) -> Option<&[u64]> {
        if self.state != State::Ended || self.fault.is_some() || self.reply.output_tokens == 0 {
            return None;
        }
        self.blocks.extend(&self.reply.token_ids());
        Some(&self.blocks.hashes)
    }

    /// The request's log entry. `close_reason` says what closed the connection, if that happened before the reply
    /// ended.
    pub fn into_truth(self, response: &ResponseBuffer, close_reason: Option<&str>) -> GroundTruth {
        let Self { reply: Reply { timeline, .. }, arrival, mut truth, .. } = self;
        let injected = self.fault.filter(|_| self.state != State::Running);
        truth.outcome =
            injected.map_or_else(|| close_reason.unwrap_or("ok").to_owned(), |fault| fault.to_string());
        let ms = |end: Duration, start| end.saturating_sub(start).as_secs_f64() * 1e3;
        let unix = |time: Duration| truth.arrival_ns + time.saturating_sub(arrival).as_nanos() as u64;
        let (first, last) = (response.first_token.written, response.last_token.written);
        GroundTruth {
            first_token_ns: first.map(unix),
            last_token_ns: last.map(unix),
            ttft_ms: first.map(|time| ms(time, arrival)),
            e2e_ms: last.map(|time| ms(time, arrival)),
            queue_ms: truth.cached_tokens.map(|_| ms(timeline.scheduled, arrival)),
            late_ms: last.filter(|_| truth.outcome == "ok").map(|time| ms(time, timeline.last_token)),
            ..truth
        }
    }
}

fn injected_error() -> ApiError {
    ApiError::new(500, "simulated fault: the engine failed during generation")
}
