//! One request from the moment it has a slot to its outcome.

use std::hint::black_box;

use protocol::{Arrival, Decoder, Ending, Expectations, Reply, error_words};
use record::{ErrorKind, Failure, Nanos, Outcome, RequestRecord};

use crate::backoff::RetryHeaders;
use crate::http1::Recipient;
use crate::job::Job;
use crate::stage::{Finished, Stage, Timeouts};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long a body may stay open after the API's closing event, for timings that follow it.
const AFTERWORD: Nanos = Nanos::from_millis(1000);

const COMPRESSED: &str = "the reply is compressed, which was not asked for; turn that off in the proxy";

/// How a flight comes to its end.
#[derive(Clone)]
pub(crate) enum End {
    /// The body stopped, and what it held decides.
    Body(Ending),
    Failed(Failure),
    Cancelled,
}

impl End {
    pub fn cut(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Body(Ending::Cut(Failure::new(kind, message)))
    }
}

pub(crate) struct Flight {
    pub job: Job,
    decoder: Decoder,
    /// The status and body of a reply that is no success.
    refusal: Option<(u16, Vec<u8>)>,
    retry_after: Option<Nanos>,
    timing_headers: Option<Vec<u8>>,
    compressed: bool,
    /// When the API's closing event came.
    closed_at: Option<Nanos>,
    /// When the worker took it up, which is before any wait for a connection.
    taken: Nanos,
    pub sent: Option<Nanos>,
    pub connect: Option<Nanos>,
    /// The latest read.
    pub arrival: Option<Arrival>,
    pub first_byte: Option<Nanos>,
    pub last_token: Option<Nanos>,
    pub client_stall: Nanos,
    /// Any part of a reply has come.
    pub answered: bool,
    /// It was first written to a connection that the server had already closed.
    pub resent: bool,
}

impl Flight {
    pub fn new(job: Job, stage: &Stage, now: Nanos) -> Box<Self> {
        let expected = Expectations {
            api: stage.encoder.api,
            stream: stage.encoder.stream,
            finish_reason: stage.expect_finish_reason,
            keep_text: stage.keep_text || job.has_later_turns(),
        };
        Box::new(Self {
            decoder: Decoder::new(expected, job.plan.output_tokens),
            job,
            refusal: None,
            retry_after: None,
            timing_headers: None,
            compressed: false,
            closed_at: None,
            taken: now,
            sent: None,
            connect: None,
            arrival: None,
            first_byte: None,
            last_token: None,
            client_stall: Nanos::ZERO,
            answered: false,
            resent: false,
        })
    }

    pub fn warm_fields(&self) {
        black_box((
            self.arrival,
            self.last_token,
            self.answered,
            self.refusal.is_some(),
            self.job.cancel_after,
        ));
        self.decoder.warm_fields();
    }

    pub fn warm_buffers(&self) {
        self.decoder.warm_buffers();
    }

    pub fn chunks(&self) -> usize {
        self.decoder.chunks()
    }

    /// The time of the latest thing known of it, which no later read can precede.
    pub fn latest(&self) -> Nanos {
        self.arrival.map(|arrival| arrival.at).or(self.sent).unwrap_or(self.taken)
    }

    pub fn wants_to_hang_up(&self) -> bool {
        self.job.cancel_after.is_some_and(|after| self.chunks() >= after as usize) && !self.decoder.closed()
    }

    /// The limit that it has passed, if any. Keep-alive comments do not count as progress.
    pub fn overdue(&self, timeouts: &Timeouts, now: Nanos) -> Option<End> {
        let start = self.sent.unwrap_or(self.taken);
        let progress = self.last_token.unwrap_or(start);
        let message = if self.closed_at.is_some_and(|at| now - at > AFTERWORD) {
            "the body stayed open after the reply's end".into()
        } else if now - start > timeouts.request {
            format!("no whole reply within the --timeout of {:?}", timeouts.request.duration())
        } else {
            let idle = timeouts.idle.filter(|&idle| now - progress > idle)?;
            format!("no token within the --idle-timeout of {:?}", idle.duration())
        };
        Some(End::cut(ErrorKind::Timeout, message))
    }

    /// Its record, and the conversation's next turn if there is one.
    pub fn finish(self, end: End, stage: &Stage, now: Nanos) -> (Finished, Option<Job>) {
        let ended = if matches!(end, End::Body(Ending::Whole)) { self.latest() } else { now };
        let Self { mut job, decoder, refusal, timing_headers, sent, connect, client_stall, .. } = self;
        let (mut reply, outcome): (Reply, _) = match (refusal, end) {
            (Some((status, body)), _) => (
                decoder.abandon(),
                Outcome::Failed(Failure::new(ErrorKind::Http(status), error_words(&body))),
            ),
            (None, End::Failed(failure)) => (decoder.abandon(), Outcome::Failed(failure)),
            (None, End::Cancelled) => (decoder.abandon(), Outcome::Cancelled),
            (None, End::Body(ending)) => {
                let (reply, verdict) = decoder.finish(ending);
                (reply, verdict.map_or_else(Outcome::Failed, |()| Outcome::Ok))
            }
        };
        reply.timings = reply.timings.or(timing_headers);
        let next = if outcome == Outcome::Ok { job.next(stage, &reply, ended) } else { None };
        let record = RequestRecord {
            sent,
            ended,
            connect,
            client_stall,
            slot_wait: job.slot_wait,
            ..RequestRecord::new(job.plan, job.due, outcome)
        };
        let (first_byte, retry_after) = (self.first_byte, self.retry_after);
        (Finished { record, reply, input_counted: job.input_counted, first_byte, retry_after }, next)
    }
}

impl Recipient for Flight {
    fn head(&mut self, status: u16, headers: &mut dyn Iterator<Item = (&str, &[u8])>) {
        let (mut timings, mut location) = (serde_json::Map::new(), Vec::new());
        let (is_refusal, mut retry) = (!(200..300).contains(&status), RetryHeaders::default());
        for (name, value) in headers {
            let name = name.to_ascii_lowercase();
            if is_refusal {
                retry.read(&name, value);
            }
            if name == "server-timing" || (name.starts_with("x-") && name.ends_with("-time")) {
                // A proxy may add a line of its own.
                let earlier =
                    timings.get(&name).and_then(|earlier| earlier.as_str()).map(|text| format!("{text}, "));
                timings.insert(name, (earlier.unwrap_or_default() + &String::from_utf8_lossy(value)).into());
            } else if name == "content-encoding" {
                self.compressed = !value.trim_ascii().is_empty() && !value.eq_ignore_ascii_case(b"identity");
            } else if name == "location" {
                location = [b"redirected to ", value, b" "].concat();
            }
        }
        self.timing_headers =
            (!timings.is_empty()).then(|| serde_json::Value::from(timings).to_string().into());
        self.refusal = is_refusal.then_some((status, location));
        self.retry_after = retry.wait();
        self.answered = true;
        // It is past being sent again, and a long prompt would be held for the whole stream.
        self.job.wire = Vec::new();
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
