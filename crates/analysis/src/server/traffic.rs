//! Compares the work that the server counted with the work that the client gave it.

use record::{Count, Outcome, RequestRecord, TokenSource};

use super::agreement::Disagreement;
use super::summary::{Counters, CrossCheck, Pair};
use crate::{Warning, WarningCode};

/// Health checks and the like may add this share before it counts as traffic.
const SLACK: f64 = 0.01;
/// How far a prompt that the server never counted for us may exceed its plan, with its chat template.
const UNCOUNTED_PROMPT: (f64, f64) = (1.5, 256.0);

/// What the client knows it caused of one counter, and the least and the most that the server can have counted.
#[derive(Debug, Clone, Copy, Default)]
struct Share {
    seen: f64,
    least: f64,
    most: f64,
}

impl Share {
    fn add(&mut self, seen: f64, least: f64, most: f64) {
        self.seen += seen;
        self.least += least.max(0.0);
        self.most += most;
    }

    /// The server may leave `cached` tokens out, and may have done up to `bound` of a request that we did not count.
    fn add_tokens(&mut self, count: Option<Count>, is_ok: bool, cached: u32, bound: Option<f64>) {
        let seen = count.map_or(0.0, |count| f64::from(count.tokens));
        // Engines disagree on whether a start or stop token counts.
        match count.filter(|count| is_ok && count.source == TokenSource::Usage) {
            Some(_) => self.add(seen, seen - f64::from(cached) - 1.0, seen + 1.0),
            None => self.add(seen, 0.0, bound.unwrap_or(f64::INFINITY).max(seen) + 1.0),
        }
    }
}

/// The measured requests. Warm-up ends before the first scrape, so it is on neither side.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    requests: Share,
    input: Share,
    output: Share,
    pub succeeded: u64,
    failed: u64,
    /// The prompts and replies of the successful requests, in tokens.
    served: (f64, f64),
}

impl Traffic {
    pub fn push(&mut self, request: &RequestRecord) {
        let (plan, is_ok) = (&request.plan, request.outcome == Outcome::Ok);
        self.failed += u64::from(matches!(request.outcome, Outcome::Failed(_)));
        if plan.warmup || request.sent.is_none() {
            return;
        }
        self.succeeded += u64::from(is_ok);
        self.requests.add(1.0, f64::from(is_ok), request.choices.map_or(1.0, f64::from));
        if is_ok {
            let tokens = |count: Option<Count>| count.map_or(0.0, |count| f64::from(count.tokens));
            self.served =
                (self.served.0 + tokens(request.input_tokens), self.served.1 + tokens(request.output_tokens));
        }
        let prompt =
            plan.input_tokens.map(|tokens| f64::from(tokens) * UNCOUNTED_PROMPT.0 + UNCOUNTED_PROMPT.1);
        self.input.add_tokens(request.input_tokens, is_ok, request.cached_tokens.unwrap_or(0), prompt);
        // An engine may read the prompt once for each choice.
        self.input.most +=
            request.choices.map_or(0.0, |n| (f64::from(n) - 1.0) * prompt.unwrap_or(f64::INFINITY));
        // A server may go on to the cap after we have hung up.
        self.output.add_tokens(request.output_tokens, is_ok, 0, plan.output_tokens.map(f64::from));
    }

    pub fn output_tokens(&self) -> u64 {
        self.output.seen as u64
    }

    /// The most output that a server can have counted for us, if we sent anything.
    pub fn max_output_tokens(&self) -> Option<f64> {
        (self.requests.seen > 0.0).then_some(self.output.most)
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    /// The room that a finished request takes in the KV cache, beyond the part that it shares with others.
    pub fn mean_kv_tokens(&self, prefix_hit_rate: Option<f64>) -> Option<f64> {
        let (input, output) = self.served;
        let own = input * (1.0 - prefix_hit_rate.unwrap_or(0.0)) + output;
        (input > 0.0).then(|| own / self.succeeded as f64)
    }

    pub fn cross_check(&self, counters: &Counters) -> CrossCheck {
        let pair =
            |server: Option<u64>, share: Share| Some(Pair { server: server? as f64, client: share.seen });
        CrossCheck {
            requests: pair(counters.requests, self.requests),
            input_tokens: pair(counters.input_tokens, self.input),
            output_tokens: pair(counters.output_tokens, self.output),
            ..CrossCheck::default()
        }
    }

    /// The counters that lie beyond what we can have caused, and those that fall short of it, in words.
    ///
    /// With several `workers`, a request may pass through two of them and be counted by both.
    fn compare(&self, counters: &Counters, workers: usize) -> [Vec<String>; 2] {
        let visits = if workers > 1 { 2.0 } else { 1.0 };
        let counts = [
            (counters.requests, self.requests, "requests", visits),
            (counters.input_tokens, self.input, "input tokens", visits),
            (counters.output_tokens, self.output, "output tokens", 1.0),
        ];
        let [mut more, mut fewer] = [Vec::new(), Vec::new()];
        for (server, ours, unit, visits) in counts {
            let Some(server) = server.map(|count| count as f64) else { continue };
            let words = format!("{server} {unit} against this run's {:.0}", ours.seen);
            if server > ours.most * visits * (1.0 + SLACK) {
                more.push(words);
            } else if server < ours.least * (1.0 - SLACK) {
                fewer.push(words);
            }
        }
        [more, fewer]
    }

    /// Other people's tokens would have come with requests of their own.
    fn counted_only_our_requests(&self, counters: &Counters) -> bool {
        counters.requests.is_some_and(|requests| requests as f64 <= self.requests.least)
    }

    pub fn other_traffic(&self, counters: &Counters, workers: usize) -> Option<Warning> {
        let [more, _] = self.compare(counters, workers);
        (!more.is_empty() && !self.counted_only_our_requests(counters)).then(|| {
            Warning::new(
                WarningCode::OtherTraffic,
                format!("The server did work for someone else: it counted {}.", more.join(", and ")),
                "Benchmark a server that nobody else is using; its latencies here include their load.",
            )
        })
    }

    /// Counts that differ although nobody else used the server.
    pub fn miscounts(&self, counters: &Counters, workers: usize) -> Option<Disagreement> {
        let [more, fewer] = self.compare(counters, workers);
        let missed_requests = counters.requests.is_none_or(|count| (count as f64) < self.requests.least);
        let cause = if more.is_empty() && missed_requests {
            "its metrics leave out some workers or lag behind, or a cache in front of it answered"
        } else {
            "its replies and its counters do not count alike, so the rates in tokens are in doubt"
        };
        let all = [more, fewer].concat();
        let sentence = format!("The server counted {}: {cause}.", all.join(", and "));
        (!all.is_empty()).then_some(Disagreement { sentence, matters: true })
    }

    /// Whether the pages saw so little of our work that they say nothing of the servers that did it.
    pub fn went_elsewhere(&self, counters: &Counters) -> bool {
        counters.output_tokens.is_some_and(|tokens| (tokens as f64) < self.output.least * SLACK)
    }
}
