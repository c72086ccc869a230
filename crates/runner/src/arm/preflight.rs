//! Sends the small requests that come before the load. None of them enters the results.

use std::sync::Arc;
use std::time::Duration;

use driver::{Control, Event, Finished, Pace, StageConfig, drive};
use protocol::{ExtraLimits, Feature, Field};
use record::{ErrorKind, Failure, Nanos, Outcome};
use session::{Payload, RequestFields, Session, Step};

use crate::context::RunContext;

/// The cap on each reply, unless the server refuses one so small.
const OUTPUT_TOKENS: u32 = 8;
/// Long enough to load a large model.
const TIMEOUT: Nanos = Nanos::from_millis(300_000);
/// After this long the user is told what the run is waiting for.
const SLOW_REPLY: Nanos = Nanos::from_millis(10_000);
/// A request whose failure may be temporary is sent this many times in all.
const MAX_ATTEMPTS: u32 = 4;
const RETRY_DELAY: Duration = Duration::from_millis(150);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Preflight<'a> {
    run: &'a RunContext<'a>,
    /// What the load will be sent with. Negotiation changes its encoder.
    pub stage: StageConfig,
    pub output_tokens: u32,
    /// The body fields of the next requests.
    pub fields: Option<Arc<RequestFields>>,
    /// The next requests keep the user's fields for a reply's length and choices, with the lengths lowered.
    pub keeps_limits: bool,
    pub http2: bool,
    /// The rate that is taken for speech of which the server states none.
    pub assumed_sample_rate: Option<u32>,
    sent: u64,
    /// Until when a server that is starting, or loading this model, is waited for.
    wait_until: Nanos,
}

impl<'a> Preflight<'a> {
    pub fn new(run: &'a RunContext<'a>, stage: StageConfig) -> Self {
        let wait_until = run.now() + run.checked.spec.arms.server.wait.into();
        Self {
            run,
            stage,
            output_tokens: OUTPUT_TOKENS,
            fields: None,
            keeps_limits: false,
            http2: false,
            assumed_sample_rate: None,
            sent: 0,
            wait_until,
        }
    }

    /// `text` in the form that the API takes. For transcription it is one of the workload's recordings instead.
    pub fn payload(&self, text: &str) -> Payload {
        let api = self.stage.encoder.descriptor();
        let clip =
            api.has(Feature::Audio).then(|| self.run.checked.workload.sample_clip(rand::random())).flatten();
        clip.map_or_else(|| (api.preflight_payload)(text.to_owned()), |clip| Payload::Audio(Box::new(clip)))
    }

    /// Sends `payload` to one replica, and again after a failure that may be temporary. A reply without text counts
    /// as a success, as so few tokens may all be hidden reasoning.
    pub fn send(&mut self, payload: &Payload, replica: usize) -> Result<Finished, Failure> {
        let mut attempts = 0;
        loop {
            let finished = self.send_once(payload, replica)?;
            let failure = match &finished.record.outcome {
                Outcome::Ok | Outcome::Failed(Failure { kind: ErrorKind::Empty, .. }) => return Ok(finished),
                Outcome::Cancelled => return Err(Failure::new(ErrorKind::Client, "interrupted")),
                Outcome::Failed(failure) => failure.clone(),
            };
            attempts += 1;
            let is_starting = matches!(failure.kind, ErrorKind::Connect | ErrorKind::Http(502 | 503))
                && self.run.now() < self.wait_until;
            let may_retry = is_starting || (attempts < MAX_ATTEMPTS && self.may_be_temporary(&failure));
            if !may_retry || self.run.is_interrupted() {
                return Err(failure);
            }
            let asked = finished.retry_after.map(|wait| wait.duration().min(MAX_RETRY_AFTER));
            if let Some(wait) = asked.filter(|&wait| wait >= Duration::from_secs(2)) {
                self.run
                    .recorder
                    .note(format_args!("waiting {:.0} s, as the server asks", wait.as_secs_f64()));
            }
            self.run.sleep_until(
                self.run.now() + asked.unwrap_or(RETRY_DELAY * attempts.min(MAX_ATTEMPTS)).into(),
            );
        }
    }

    fn may_be_temporary(&self, failure: &Failure) -> bool {
        let StageConfig { encoder, timeouts, .. } = &self.stage;
        match failure.kind {
            _ if encoder.options.fields.iter().any(|field| failure.message.contains(field.name())) => false,
            ErrorKind::Http(status) => status == 429 || (status >= 500 && status != 501),
            // A long timeout is not worth waiting for again.
            ErrorKind::Timeout => timeouts.idle.unwrap_or(timeouts.request) <= SLOW_REPLY,
            kind => kind != ErrorKind::Connect,
        }
    }

    /// Sends `payload` once, whatever comes of it.
    pub fn send_once(&mut self, payload: &Payload, replica: usize) -> Result<Finished, Failure> {
        let (run, stage) = (self.run, self.small_stage(replica));
        let step =
            Step { fields: self.fields.clone(), ..Step::new(payload.clone(), Some(self.output_tokens)) };
        // Only a part of a session carries cache marks, and the server's answer to them has to be known.
        let key = stage.encoder.options.fields.contains(&Field::CacheControl).then_some(self.sent);
        let session = Session { key, ..Session::single(self.sent, step) };
        self.sent += 1;
        let (mut result, mut notice_due) = (None, Some(run.now() + SLOW_REPLY));
        let control = Control::new(Arc::clone(&run.interrupted));
        let driven = drive(&stage, std::iter::once(session), run.clock, &control, |event| match event {
            Event::Started { http2, .. } => self.http2 = http2,
            Event::Finished(finished) => result = Some(*finished),
            _ if notice_due.take_if(|due| run.now() > *due).is_some() => {
                let model = &stage.model;
                run.recorder
                    .note(format_args!("waiting for a first small reply from {model}, which may be loading"));
            }
            _ => {}
        });
        driven.map_err(|error| Failure::new(ErrorKind::Client, error.to_string()))?;
        result.ok_or_else(|| Failure::new(ErrorKind::Client, "interrupted"))
    }

    /// The stage's settings for one small request to one replica.
    fn small_stage(&self, replica: usize) -> StageConfig {
        let mut stage = StageConfig {
            run_id: format!("{}-trial", self.stage.run_id),
            upstreams: vec![self.stage.upstreams[replica].clone()],
            pace: Pace::Closed { streams: 1 },
            ..self.stage.clone()
        };
        stage.timeouts.request = stage.timeouts.request.min(TIMEOUT);
        stage.timeouts.drain = Nanos::MAX;
        // The first token may wait for the model to load.
        stage.timeouts.idle = stage.timeouts.idle.filter(|_| self.sent > 0).map(|idle| idle.max(SLOW_REPLY));
        match self.keeps_limits {
            true => ExtraLimits::lower_in(&mut stage.encoder.options.extra, self.output_tokens),
            false => ExtraLimits::remove_from(&mut stage.encoder.options.extra),
        }
        stage
    }
}
