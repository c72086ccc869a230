//! Compares the work that the server counted with the work that the client gave it.

use record::{Count, Nanos, Outcome, RequestRecord, TokenSource};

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
    fn of_tokens(count: Option<Count>, is_ok: bool, bound: Option<f64>) -> Self {
        let seen = count.map_or(0.0, |count| f64::from(count.tokens));
        let is_exact = is_ok && count.is_some_and(|count| count.source == TokenSource::Usage);
        // Engines disagree on whether a start or stop token counts.
        Self { seen, most: 1.0 + if is_exact { seen } else { bound.unwrap_or(f64::INFINITY).max(seen) } }
    }
}

/// Requests, input tokens and output tokens.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Work([Share; 3]);

impl Work {
    fn add(&mut self, other: &Self) {
        for (share, more) in self.0.iter_mut().zip(other.0) {
            *share = Share { seen: share.seen + more.seen, most: share.most + more.most };
        }
    }

    pub fn output_tokens(&self) -> u64 {
        self.0[2].seen as u64
    }

    pub fn cross_check(&self, counters: &Counters) -> CrossCheck {
        let pair =
            |server: Option<u64>, share: Share| Some(Pair { server: server? as f64, client: share.seen });
        CrossCheck {
            requests: pair(counters.requests, self.0[0]),
            input_tokens: pair(counters.input_tokens, self.0[1]),
            output_tokens: pair(counters.output_tokens, self.0[2]),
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
        let excess = counts.into_iter().zip(self.0).filter_map(|((server, unit, visits), ours)| {
            let server = server.filter(|server| *server as f64 > ours.most * visits * (1.0 + SLACK))?;
            Some(format!("{server} {unit} against this run's {:.0}", ours.seen))
        });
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

#[derive(Debug, Default)]
pub(super) struct Traffic {
    measured: Work,
    /// Each with its end, since only those that the scrapes enclose are in the counters.
    warmup: Vec<(Nanos, Work)>,
    pub succeeded: u64,
}

impl Traffic {
    pub fn push(&mut self, request: &RequestRecord) {
        if request.sent.is_none() {
            return;
        }
        let (plan, is_ok) = (&request.plan, request.outcome == Outcome::Ok);
        let prompt =
            plan.input_tokens.map(|tokens| f64::from(tokens) * UNCOUNTED_PROMPT.0 + UNCOUNTED_PROMPT.1);
        let work = Work([
            Share { seen: 1.0, most: 1.0 },
            Share::of_tokens(request.input_tokens, is_ok, prompt),
            // A server may go on to the cap after we have hung up.
            Share::of_tokens(request.output_tokens, is_ok, plan.output_tokens.map(f64::from)),
        ]);
        if plan.warmup {
            self.warmup.push((request.ended, work));
        } else {
            self.measured.add(&work);
            self.succeeded += u64::from(is_ok);
        }
    }

    /// All that the client asked of the server from `start` on.
    pub fn since(&self, start: Nanos) -> Work {
        let mut work = self.measured;
        self.warmup.iter().filter(|(ended, _)| *ended > start).for_each(|(_, more)| work.add(more));
        work
    }
}
