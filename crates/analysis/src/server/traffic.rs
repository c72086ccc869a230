//! Compares the work that the server counted with the work that the client gave it.

use record::{Count, Outcome, RequestRecord, TokenSource};

use super::agreement::Disagreement;
use super::summary::{Counters, CrossCheck, Pair};
use crate::{Warning, WarningCode};

/// The server's counts may differ from ours by this share, for health checks and the like.
const COUNT_TOLERANCE: f64 = 0.01;
/// A prompt without a reported size has at most this many times its planned tokens, plus `MAX_TEMPLATE_TOKENS`.
const MAX_PROMPT_FACTOR: f64 = 1.5;
const MAX_TEMPLATE_TOKENS: f64 = 256.0;

/// Our part of one of the server's counters: what the client saw, and the range that the server can have counted.
#[derive(Debug, Clone, Copy, Default)]
struct ExpectedCount {
    seen: f64,
    min: f64,
    max: f64,
}

impl ExpectedCount {
    fn add(&mut self, seen: f64, min: f64, max: f64) {
        self.seen += seen;
        self.min += min.max(0.0);
        self.max += max;
    }

    /// Adds one request. The server's counter may leave out its `cached` tokens. Without a count from the server, it
    /// may have had anything up to `bound`.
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
    requests: ExpectedCount,
    input: ExpectedCount,
    output: ExpectedCount,
    pub succeeded: u64,
    failed: u64,
    /// The prompts and replies of the successful requests, in tokens.
    served_input: f64,
    served_output: f64,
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
            self.served_input += tokens(request.input_tokens);
            self.served_output += tokens(request.output_tokens);
        }
        let prompt =
            plan.input_tokens.map(|tokens| f64::from(tokens) * MAX_PROMPT_FACTOR + MAX_TEMPLATE_TOKENS);
        self.input.add_tokens(request.input_tokens, is_ok, request.cached_tokens.unwrap_or(0), prompt);
        // An engine may read the prompt once for each choice.
        self.input.max +=
            request.choices.map_or(0.0, |n| (f64::from(n) - 1.0) * prompt.unwrap_or(f64::INFINITY));
        // A server may go on to the cap after we have hung up.
        self.output.add_tokens(request.output_tokens, is_ok, 0, plan.output_tokens.map(f64::from));
    }

    pub fn output_tokens(&self) -> u64 {
        self.output.seen as u64
    }

    /// The most output that a server can have counted for us, if we sent anything.
    pub fn max_output_tokens(&self) -> Option<f64> {
        (self.requests.seen > 0.0).then_some(self.output.max)
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    /// The room that a finished request takes in the KV cache, beyond the part that it shares with others.
    pub fn mean_kv_tokens(&self, prefix_hit_rate: Option<f64>) -> Option<f64> {
        let (input, output) = (self.served_input, self.served_output);
        let own = input * (1.0 - prefix_hit_rate.unwrap_or(0.0)) + output;
        (input > 0.0).then(|| own / self.succeeded as f64)
    }

    pub fn cross_check(&self, counters: &Counters) -> CrossCheck {
        let pair = |server: Option<u64>, expected: ExpectedCount| {
            Some(Pair { server: server? as f64, client: expected.seen })
        };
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
        // llama.cpp counts nothing for requests that generate no tokens, such as embeddings.
        let is_pooling = self.succeeded > 0 && self.output.seen == 0.0;
        let [mut more, mut fewer] = [Vec::new(), Vec::new()];
        for (server, ours, unit, visits) in counts {
            let Some(server) = server.filter(|&count| count > 0 || !is_pooling) else { continue };
            let server = server as f64;
            let words = format!("{server} {unit} against this run's {:.0}", ours.seen);
            if server > ours.max * visits * (1.0 + COUNT_TOLERANCE) {
                more.push(words);
            } else if server < ours.min * (1.0 - COUNT_TOLERANCE) {
                fewer.push(words);
            }
        }
        [more, fewer]
    }

    /// If so, any extra tokens are a miscount, as other users' tokens would have come with requests of their own.
    fn counted_only_our_requests(&self, counters: &Counters) -> bool {
        counters.requests.is_some_and(|requests| requests as f64 <= self.requests.min)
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
        let missed_requests = counters.requests.is_none_or(|count| (count as f64) < self.requests.min);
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
    pub fn missed_our_traffic(&self, counters: &Counters) -> bool {
        counters.output_tokens.is_some_and(|tokens| (tokens as f64) < self.output.min * COUNT_TOLERANCE)
    }
}
