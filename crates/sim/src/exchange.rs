//! One request being answered: the engine's steps become bytes, unless a fault strikes.

use std::time::Duration;

use crate::api::{Api, Events, Framing, Refusal, Reply};
use crate::engine::Step;
use crate::wire::{JSON, Wire};
use crate::{Fault, Truth};

const GARBAGE: &str = r#"{"choices":[{"delta":<garbage>"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The engine has more to give.
    Running,
    /// Nothing more comes, and the connection stays open.
    Stalled,
    /// The reply has all been put on the wire.
    Ended,
    /// The connection is to be reset.
    Broken,
}

pub struct Exchange {
    pub api: &'static dyn Api,
    pub reply: Reply,
    pub stream: bool,
    pub fault: Option<Fault>,
    pub state: State,
    pub arrival: Duration,
    pub truth: Truth,
}

impl Exchange {
    /// A stream's head goes out at once, long before its first token, as vLLM's does.
    pub fn begin(&self, wire: &mut Wire) {
        (wire.first_token, wire.last_token) = Default::default();
        if self.stream {
            let sse = self.api.framing() == Framing::Sse;
            wire.head(
                200,
                if sse { "text/event-stream; charset=utf-8" } else { "application/x-ndjson" },
                None,
            );
        }
    }

    /// `scratch` only saves an allocation for each token.
    pub fn advance(&mut self, step: &Step, wire: &mut Wire, scratch: &mut String) {
        self.reply.timeline = step.timeline;
        self.truth.cached_tokens = Some(step.timeline.cached_tokens);
        let halfway = step.done || step.tokens.end > self.reply.output_tokens / 2;
        let fault = self.fault.filter(|&fault| halfway && fault != Fault::Empty);
        self.state = match fault {
            Some(Fault::Reset) => State::Broken,
            Some(Fault::Stall) => State::Stalled,
            None if !step.done => State::Running,
            _ => State::Ended,
        };
        match self.state {
            State::Running | State::Ended if self.stream => self.write_events(step, fault, wire, scratch),
            State::Ended => self.write_whole(fault, wire),
            _ => {}
        }
    }

    fn write_events(&mut self, step: &Step, fault: Option<Fault>, wire: &mut Wire, text: &mut String) {
        let (api, reply) = (self.api, &self.reply);
        text.clear();
        let out = &mut Events { framing: api.framing(), text };
        if step.tokens.start == 0 {
            api.open(reply, out);
        }
        match fault {
            Some(Fault::Garbage) => out.data(GARBAGE),
            Some(Fault::StreamError) => api.fail(&failure(), out),
            Some(_) => {}
            None => {
                reply
                    .split(step.tokens.clone())
                    .for_each(|(phase, tokens)| api.tokens(reply, phase, tokens, out));
                self.truth.output_tokens = step.tokens.end;
                if step.done {
                    api.close(reply, out);
                }
            }
        }
        if !text.is_empty() {
            wire.chunk(text);
        }
        if fault.is_none() && !step.tokens.is_empty() {
            wire.mark_token();
        }
        if self.state == State::Ended {
            wire.chunk("");
        }
    }

    fn write_whole(&mut self, fault: Option<Fault>, wire: &mut Wire) {
        let body = self.api.whole(&self.reply).to_string();
        match fault {
            Some(Fault::Garbage) => wire.whole(200, JSON, GARBAGE),
            Some(Fault::StreamError) => wire.whole(200, JSON, &self.api.error(&failure()).to_string()),
            Some(_) => {
                wire.closing = true;
                wire.head(200, JSON, Some(body.len()));
                wire.raw(&body.as_bytes()[..body.len() / 2]);
            }
            None => {
                wire.whole(200, JSON, &body);
                wire.mark_token();
                self.truth.output_tokens = self.reply.output_tokens;
            }
        }
    }

    /// What really happened. `cut_short` names what ended the connection, if that came before the reply's end.
    pub fn into_truth(self, wire: &Wire, cut_short: Option<&str>) -> Truth {
        let Self { reply: Reply { timeline, .. }, arrival, mut truth, .. } = self;
        let struck = self.fault.filter(|_| self.state != State::Running);
        truth.outcome =
            struck.map_or_else(|| cut_short.unwrap_or("ok").to_owned(), |fault| fault.to_string());
        let ms = |end: Duration, start| end.saturating_sub(start).as_secs_f64() * 1e3;
        let unix = |time: Duration| truth.arrival_ns + time.saturating_sub(arrival).as_nanos() as u64;
        let (first, last) = (wire.first_token.written, wire.last_token.written);
        Truth {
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

fn failure() -> Refusal {
    Refusal::new(500, "simulated fault: the engine failed during generation")
}
