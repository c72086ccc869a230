//! Compares the work that the server counted with the work that the client gave it.

use record::{Count, Outcome, RequestRecord, TokenSource};

use super::summary::{Counters, CrossCheck, Pair};
use crate::{Warning, WarningCode};

/// Health checks and the like may add this share before it counts as traffic.
const SLACK: f64 = 0.01;
/// How far a prompt that the server never counted for us may exceed its plan, with its chat template.
const UNCOUNTED_PROMPT: (f64, f64) = (1.5, 256.0);

/// What the client knows it caused of one counter, and the most that it can have caused.
#[derive(Debug, Clone, Copy, Default)]
struct Share {
    seen: f64,
    most: f64,
}

impl Share {
    fn add(&mut self, seen: f64, most: f64) {
        self.seen += seen;
        self.most += most;
    }

    fn add_tokens(&mut self, count: Option<Count>, is_ok: bool, bound: Option<f64>) {
        let seen = count.map_or(0.0, |count| f64::from(count.tokens));
        let is_exact = is_ok && count.is_some_and(|count| count.source == TokenSource::Usage);
        // Engines disagree on whether a start or stop token counts.
        self.add(seen, 1.0 + if is_exact { seen } else { bound.unwrap_or(f64::INFINITY).max(seen) });
    }
}

/// The measured requests. Warm-up ends before the first scrape, so it is on neither side.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    requests: Share,
    input: Share,
    output: Share,
    pub succeeded: u64,
}

impl Traffic {
    pub fn push(&mut self, request: &RequestRecord) {
        let (plan, is_ok) = (&request.plan, request.outcome == Outcome::Ok);
        if plan.warmup || request.sent.is_none() {
            return;
        }
        self.succeeded += u64::from(is_ok);
        self.requests.add(1.0, 1.0);
        let prompt =
            plan.input_tokens.map(|tokens| f64::from(tokens) * UNCOUNTED_PROMPT.0 + UNCOUNTED_PROMPT.1);
        self.input.add_tokens(request.input_tokens, is_ok, prompt);
        // A server may go on to the cap after we have hung up.
        self.output.add_tokens(request.output_tokens, is_ok, plan.output_tokens.map(f64::from));
    }

    pub fn output_tokens(&self) -> u64 {
        self.output.seen as u64
    }

    pub fn cross_check(&self, counters: &Counters) -> CrossCheck {
        let pair =
            |server: Option<u64>, share: Share| Some(Pair { server: server? as f64, client: share.seen });
        CrossCheck {
            requests: pair(counters.requests, self.requests),
            input_tokens: pair(counters.input_tokens, self.input),
            output_tokens: pair(counters.output_tokens, self.output),
            ttft_mean_ms: None,
        }
    }

    /// Only an excess is evidence: a server may count less, leaving out cached tokens or other replicas.
    ///
    /// With several `workers`, a request may pass through two of them and be counted by both.
    pub fn other_traffic(&self, counters: &Counters, workers: usize) -> Option<Warning> {
        let visits = if workers > 1 { 2.0 } else { 1.0 };
        let counts = [
            (counters.requests, "requests", visits),
            (counters.input_tokens, "input tokens", visits),
            (counters.output_tokens, "output tokens", 1.0),
        ];
        let excess = counts.into_iter().zip([self.requests, self.input, self.output]).filter_map(
            |((server, unit, visits), ours)| {
                let server = server.filter(|server| *server as f64 > ours.most * visits * (1.0 + SLACK))?;
                Some(format!("{server} {unit} against this run's {:.0}", ours.seen))
            },
        );
        let excess: Vec<String> = excess.collect();
        (!excess.is_empty()).then(|| {
            Warning::new(
                WarningCode::OtherTraffic,
                format!("The server did work for someone else: it counted {}.", excess.join(", and ")),
                "Benchmark a server that nobody else is using; its latencies here include their load.",
            )
        })
    }
}
