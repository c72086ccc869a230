//! The small requests before the load, which find a request that the server accepts. None enters the results.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use driver::{Control, Event, Finished, Pace, Stage, drive};
use net::Clock;
use protocol::{ExtraLimits, Field, Think};
use record::{Api, Conversation, ErrorKind, Failure, Nanos, Outcome, Prompt, Turn};

pub const TRIAL_TOKENS: u32 = 8;
/// OpenAI's Responses API refuses a smaller cap.
const LEAST_RESPONSES_CAP: u32 = 16;
/// Long enough to load a large model.
const TIMEOUT: Nanos = Nanos::from_millis(300_000);
const SLOW: Duration = Duration::from_secs(10);
/// A failure that may pass is tried this often in all.
const TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(150);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const CAP_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub struct Trials<'a> {
    /// What the load will be sent as. Refused fields leave its encoder.
    pub stage: Stage,
    pub refused: Vec<Field>,
    pub http2: bool,
    cap: u32,
    sent: u64,
    clock: Clock,
    /// Until when a server that is loading is waited for.
    patient_until: Duration,
    interrupted: &'a Arc<AtomicBool>,
    notice: &'a dyn Fn(String),
}

impl<'a> Trials<'a> {
    pub fn new(
        stage: Stage,
        clock: Clock,
        wait: Duration,
        interrupted: &'a Arc<AtomicBool>,
        notice: &'a dyn Fn(String),
    ) -> Self {
        let (refused, http2, sent) = Default::default();
        Self {
            stage,
            refused,
            http2,
            cap: TRIAL_TOKENS,
            sent,
            clock,
            patient_until: wait,
            interrupted,
            notice,
        }
    }

    /// Sends `prompt`, leaving out whatever the server refuses until it answers.
    pub fn negotiate(&mut self, prompt: &Prompt) -> Result<Finished, Failure> {
        let mut cap_switched = self.stage.encoder.api != Api::Chat;
        loop {
            let failure = match self.send(prompt, 0) {
                Err(failure) if is_refusal(&failure) => failure,
                other => return other,
            };
            let encoder = &mut self.stage.encoder;
            let names = |name: &str| failure.message.contains(name);
            let named: Vec<_> = encoder.fields.iter().copied().filter(|field| names(field.name())).collect();
            // A refusal that lists what it takes, or repeats the request, names the innocent too.
            match (&named[..], !cap_switched && names(encoder.cap_field)) {
                _ if names("max_output_tokens") && self.cap < LEAST_RESPONSES_CAP => {
                    self.cap = LEAST_RESPONSES_CAP
                }
                (&[field], false) => {
                    encoder.fields.remove(&field);
                    self.refused.push(field);
                }
                ([], true) => {
                    cap_switched = true;
                    self.switch_cap_field();
                }
                _ => return self.rebuild(prompt, cap_switched).ok_or(failure),
            }
        }
    }

    /// For a refusal that names no one cause: starts from the barest request, and adds each field back.
    fn rebuild(&mut self, prompt: &Prompt, cap_switched: bool) -> Option<Finished> {
        let wanted = std::mem::take(&mut self.stage.encoder.fields);
        let mut best = if wanted.is_empty() { None } else { self.send(prompt, 0).ok() };
        if best.is_none() && !cap_switched {
            self.switch_cap_field();
            best = self.send(prompt, 0).ok();
        }
        let mut best = best?;
        for field in wanted.into_iter().rev() {
            self.stage.encoder.fields.insert(field);
            match self.send(prompt, 0) {
                Ok(finished) => best = finished,
                Err(_) => {
                    self.stage.encoder.fields.remove(&field);
                    self.refused.push(field);
                }
            }
        }
        Some(best)
    }

    fn switch_cap_field(&mut self) {
        let field = &mut self.stage.encoder.cap_field;
        *field = CAP_FIELDS[usize::from(*field == CAP_FIELDS[0])];
    }

    /// Sends `prompt` to one replica. A reply without text counts, as so few tokens may all be hidden reasoning.
    pub fn send(&mut self, prompt: &Prompt, replica: usize) -> Result<Finished, Failure> {
        let mut tries = 0;
        loop {
            let finished = self.once(prompt, replica)?;
            let failure = match &finished.record.outcome {
                Outcome::Ok | Outcome::Failed(Failure { kind: ErrorKind::Empty, .. }) => return Ok(finished),
                Outcome::Cancelled => return Err(Failure::new(ErrorKind::Client, "interrupted")),
                Outcome::Failed(failure) => failure.clone(),
            };
            let loading = matches!(failure.kind, ErrorKind::Connect | ErrorKind::Http(502 | 503));
            let named = self.stage.encoder.fields.iter().any(|field| failure.message.contains(field.name()));
            let lasting = match failure.kind {
                ErrorKind::Http(status) => status < 500 && status != 429,
                ErrorKind::Timeout => {
                    self.stage.timeouts.idle.unwrap_or(self.stage.timeouts.request) > SLOW.into()
                }
                kind => kind == ErrorKind::Connect,
            };
            tries += 1;
            let waiting = loading && self.clock.now() < self.patient_until;
            if self.interrupted.load(Ordering::SeqCst) || (!waiting && (lasting || named || tries >= TRIES)) {
                return Err(failure);
            }
            let told = finished.retry_after.map(|wait| wait.duration().min(MAX_RETRY_AFTER));
            let until = self.clock.now() + told.unwrap_or(PAUSE * tries.min(TRIES));
            if let Some(wait) = told.filter(|&wait| wait >= Duration::from_secs(2)) {
                (self.notice)(format!("waiting {:.0} s, as the server asks", wait.as_secs_f64()));
            }
            while self.clock.now() < until && !self.interrupted.load(Ordering::SeqCst) {
                std::thread::sleep(PAUSE.min(until.saturating_sub(self.clock.now())));
            }
        }
    }

    /// Sends `prompt` once, whatever comes of it.
    pub fn once(&mut self, prompt: &Prompt, replica: usize) -> Result<Finished, Failure> {
        let mut stage = Stage {
            run_id: format!("{}-trial", self.stage.run_id),
            links: vec![self.stage.links[replica].clone()],
            pace: Pace::Closed { streams: 1 },
            ..self.stage.clone()
        };
        stage.timeouts.request = stage.timeouts.request.min(TIMEOUT);
        stage.timeouts.drain = Nanos::MAX;
        // The first token may wait for the model to load.
        stage.timeouts.idle = stage.timeouts.idle.filter(|_| self.sent > 0).map(|idle| idle.max(SLOW.into()));
        ExtraLimits::remove_from(&mut stage.encoder.extra);
        // Anthropic wants a thinking budget to lie below the cap.
        stage.encoder.think.take_if(|think| stage.encoder.api == Api::Messages && *think != Think::Off);

        let turns = vec![Turn::new(prompt.clone(), Some(self.cap))];
        let conversation =
            Conversation { ordinal: 0, first_index: self.sent, due: None, class: None, adapter: None, turns };
        self.sent += 1;
        let (mut result, mut slow_at) = (None, Some(self.clock.now() + SLOW));
        let control = Control::new(Arc::clone(self.interrupted));
        let driven =
            drive(&stage, std::iter::once(conversation), self.clock, &control, |event| match event {
                Event::Started { http2, .. } => self.http2 = http2,
                Event::Finished(finished) => result = Some(*finished),
                _ if slow_at.take_if(|at| self.clock.now() > *at).is_some() => {
                    (self.notice)(format!(
                        "waiting for a first small reply from {}, which may be loading",
                        stage.model
                    ));
                }
                _ => {}
            });
        driven.map_err(|error| Failure::new(ErrorKind::Client, error.to_string()))?;
        result.ok_or_else(|| Failure::new(ErrorKind::Client, "interrupted"))
    }
}

/// Whether a different request might be accepted.
fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Http(400 | 422 | 424))
        || Field::ALL.iter().any(|field| failure.message.contains(field.name()))
}

/// What to try after a trial request failed.
pub fn advice(failure: &Failure, key_source: Option<&str>) -> String {
    match (failure.kind, key_source) {
        (ErrorKind::Http(401 | 403), Some(source)) => format!("Check the key in {source}."),
        (ErrorKind::Http(401 | 403), None) => "Give a key with --api-key or TOKOMETER_API_KEY.".into(),
        (ErrorKind::Http(404 | 405), _) => {
            "Check --model, --api and the URL's path; `tokometer probe` lists the models.".into()
        }
        (ErrorKind::Http(300..=399), _) => "Load is never redirected; give the final URL.".into(),
        (ErrorKind::Http(502 | 503), _) => "If the server is still loading, add --wait 5m.".into(),
        (ErrorKind::Http(429), _) => "The server is limiting this key; try again later.".into(),
        (ErrorKind::Connect, _) if failure.message.contains("certificate") => {
            "Use --ca-file, or --insecure.".into()
        }
        (ErrorKind::Connect, _) => "Check that the server is running, and its host and port.".into(),
        (ErrorKind::Timeout, _) => "Check the server's log, or raise --timeout.".into(),
        _ => "Check --model, --api, --think and --extra-body, and the server's log.".into(),
    }
}
