//! One request from the moment it has a slot to its outcome.

use std::hint::black_box;

use protocol::{Decoder, Ending, Expectations, ReadTime, Reply, error_message};
use record::{ErrorKind, Failure, Nanos, Outcome, RequestRecord, excerpt};

use crate::backoff::RetryHeaders;
use crate::config::{StageConfig, Timeouts};
use crate::event::Finished;
use crate::http1::ReplyHandler;
use crate::prepared::{FollowUp, PreparedRequest};

const MAX_ID_CHARS: usize = 200;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long a body may stay open after the API's closing event, for timings that follow it.
const TRAILER_TIMEOUT: Nanos = Nanos::from_millis(1000);

const COMPRESSED: &str = "the reply is compressed, which was not asked for; turn that off in the proxy";

/// How a request comes to its end.
#[derive(Clone)]
pub(crate) enum RequestEnd {
    /// The body stopped arriving. The decoder judges what it held.
    Body(Ending),
    Failed(Failure),
    Cancelled,
}

impl RequestEnd {
    pub fn cut(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Body(Ending::Cut(Failure::new(kind, message)))
    }
}

pub(crate) struct InFlightRequest {
    pub prepared: PreparedRequest,
    decoder: Decoder,
    /// The status and body of a reply that is no success.
    refusal: Option<(u16, Vec<u8>)>,
    retry_after: Option<Nanos>,
    timing_headers: Option<Vec<u8>>,
    server_request_id: Option<String>,
    compressed: bool,
    /// When the API's closing event came.
    closed_at: Option<Nanos>,
    /// When the worker got it from the scheduler, which is before any wait for a connection.
    taken: Nanos,
    pub sent: Option<Nanos>,
    /// From `sent` until its last byte left.
    pub upload: Option<Nanos>,
    pub connect: Option<Nanos>,
    /// The latest read.
    pub arrival: Option<ReadTime>,
    pub first_byte: Option<Nanos>,
    pub last_token: Option<Nanos>,
    pub client_stall: Nanos,
    /// Any part of a reply has come.
    pub answered: bool,
    /// It was first written to a connection that the server had already closed.
    pub resent: bool,
}

impl InFlightRequest {
    pub fn new(prepared: PreparedRequest, stage: &StageConfig, now: Nanos) -> Box<Self> {
        let target = stage.target(&prepared.plan);
        let expected = Expectations {
            api: target.encoder.api,
            stream: target.encoder.options.stream,
            finish_reason: target.expect_finish_reason,
            keep_text: stage.keep_text || prepared.has_live_continuation || prepared.reference_text.is_some(),
            results: prepared.expected_results,
            raw_audio: target.encoder.options.raw_audio,
        };
        Box::new(Self {
            decoder: Decoder::new(expected, prepared.plan.output_tokens),
            prepared,
            refusal: None,
            retry_after: None,
            timing_headers: None,
            server_request_id: None,
            compressed: false,
            closed_at: None,
            taken: now,
            sent: None,
            upload: None,
            connect: None,
            arrival: None,
            first_byte: None,
            last_token: None,
            client_stall: Nanos::ZERO,
            answered: false,
            resent: false,
        })
    }

    pub fn prefetch_fields(&self) {
        black_box((
            self.arrival,
            self.last_token,
            self.answered,
            self.refusal.is_some(),
            self.prepared.cancel_after_chunks,
        ));
        self.decoder.prefetch_fields();
    }

    pub fn prefetch_buffers(&self) {
        self.decoder.prefetch_buffers();
    }

    pub fn chunks(&self) -> usize {
        self.decoder.chunks()
    }

    /// The time of its latest read, or else of its send. No later read can have arrived before that.
    pub fn latest(&self) -> Nanos {
        self.arrival.map(|arrival| arrival.at).or(self.sent).unwrap_or(self.taken)
    }

    pub fn wants_to_hang_up(&self) -> bool {
        self.prepared.cancel_after_chunks.is_some_and(|after| self.chunks() >= after as usize)
            && !self.decoder.closed()
    }

    /// The API's closing event has come.
    pub fn is_closed(&self) -> bool {
        self.closed_at.is_some()
    }

    /// The time before which it cannot be [`overdue`](Self::overdue).
    pub fn deadline(&self, timeouts: &Timeouts) -> Nanos {
        let start = self.sent.unwrap_or(self.taken);
        let idle = timeouts.idle.map(|idle| self.last_token.unwrap_or(start) + idle);
        idle.into_iter()
            .chain(self.closed_at.map(|at| at + TRAILER_TIMEOUT))
            .fold(start + timeouts.request, Nanos::min)
    }

    /// The timeout that it has passed, if any. Keep-alive comments do not count as progress.
    pub fn overdue(&self, timeouts: &Timeouts, now: Nanos) -> Option<RequestEnd> {
        let start = self.sent.unwrap_or(self.taken);
        let progress = self.last_token.unwrap_or(start);
        let message = if self.closed_at.is_some_and(|at| now - at > TRAILER_TIMEOUT) {
            "the body stayed open after the reply's end".into()
        } else if now - start > timeouts.request {
            format!("no whole reply within the --timeout of {:?}", timeouts.request.duration())
        } else {
            let idle = timeouts.idle.filter(|&idle| now - progress > idle)?;
            format!("no token within the --idle-timeout of {:?}", idle.duration())
        };
        Some(RequestEnd::cut(ErrorKind::Timeout, message))
    }

    /// Its record, and the steps of its session that may follow.
    pub fn finish(self, end: RequestEnd, stage: &StageConfig, now: Nanos) -> (Finished, FollowUp) {
        let ended = if matches!(end, RequestEnd::Body(Ending::Whole)) { self.latest() } else { now };
        let Self { mut prepared, decoder, refusal, timing_headers, sent, connect, client_stall, .. } = self;
        let (mut reply, outcome): (Reply, _) = match (refusal, end) {
            (Some((status, body)), _) => (
                decoder.abandon(),
                Outcome::Failed(Failure::new(ErrorKind::Http(status), error_message(&body))),
            ),
            (None, RequestEnd::Failed(failure)) => (decoder.abandon(), Outcome::Failed(failure)),
            (None, RequestEnd::Cancelled) => (decoder.abandon(), Outcome::Cancelled),
            (None, RequestEnd::Body(ending)) => {
                let (reply, verdict) = decoder.finish(ending);
                (reply, verdict.map_or_else(Outcome::Failed, |()| Outcome::Ok))
            }
        };
        reply.timings = reply.timings.or(timing_headers);
        let follow_up = prepared.follow_up(stage, (outcome == Outcome::Ok).then_some(&reply), ended);
        let record = RequestRecord {
            sent,
            ended,
            connect,
            client_stall,
            upload: self.upload,
            server_request_id: self.server_request_id,
            slot_wait: prepared.slot_wait,
            tool_calls: reply.tool_calls,
            playback: reply.playback,
            ..RequestRecord::new(prepared.plan, prepared.due, outcome)
        };
        let (first_byte, retry_after) = (self.first_byte, self.retry_after);
        (
            Finished {
                record,
                reply,
                input_tokens_exact: prepared.input_tokens_exact,
                prompt_text: prepared.prompt_text,
                reference_text: prepared.reference_text,
                first_byte,
                retry_after,
            },
            follow_up,
        )
    }
}

impl ReplyHandler for InFlightRequest {
    fn head(&mut self, status: u16, headers: &mut dyn Iterator<Item = (&str, &[u8])>) {
        let (mut timings, mut location) = (serde_json::Map::new(), Vec::new());
        let (is_refusal, mut retry) = (!(200..300).contains(&status), RetryHeaders::default());
        for (name, value) in headers {
            let name = name.to_ascii_lowercase();
            if is_refusal {
                retry.read(&name, value);
            } else {
                self.decoder.header(&name, value);
            }
            if name == "server-timing" || (name.starts_with("x-") && name.ends_with("-time")) {
                // A proxy may add a line of its own.
                let earlier =
                    timings.get(&name).and_then(|earlier| earlier.as_str()).map(|text| format!("{text}, "));
                timings.insert(name, (earlier.unwrap_or_default() + &String::from_utf8_lossy(value)).into());
            } else if name == "content-encoding" {
                self.compressed = !value.trim_ascii().is_empty() && !value.eq_ignore_ascii_case(b"identity");
            } else if (name == "x-request-id" || name == "request-id") && value != self.prepared.id.as_bytes()
            {
                self.server_request_id = Some(excerpt(&String::from_utf8_lossy(value), MAX_ID_CHARS));
            } else if name == "location" {
                location = [b"redirected to ", value, b" "].concat();
            }
        }
        self.timing_headers =
            (!timings.is_empty()).then(|| serde_json::Value::from(timings).to_string().into());
        self.refusal = is_refusal.then_some((status, location));
        self.retry_after = retry.wait();
        self.answered = true;
        // It will not be sent again, so a long prompt need not stay in memory for the whole stream.
        self.prepared.free_bytes();
    }

    fn body(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        match &mut self.refusal {
            None if self.compressed => Err(Failure::new(ErrorKind::Malformed, COMPRESSED)),
            None => {
                let arrival = self.arrival.unwrap_or_default();
                let fed = self.decoder.feed(bytes, arrival);
                self.closed_at = self.closed_at.or(self.decoder.closed().then_some(arrival.at));
                fed
            }
            Some((_, body)) if body.len() < MAX_ERROR_BYTES => {
                body.extend_from_slice(bytes);
                Ok(())
            }
            Some((status, _)) => Err(Failure::new(ErrorKind::Http(*status), "")),
        }
    }
}
