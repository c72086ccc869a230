//! Counters over a stage's requests. Each is a sum or a maximum, so the order of requests does not matter.

use std::collections::BTreeMap;

use record::{ErrorKind, Exchange, Failure, Nanos, Outcome, RequestRecord, TokenSource, ToolCalls, excerpt};

use super::reply_shape::{Delivery, ReplyShape};
use crate::summary::{ErrorGroup, PrefixHitRate, Timestamps, TokenSources, ToolCallSummary};

/// The server chooses finish reasons and error messages, so only this many different ones are kept.
const MAX_DISTINCT_TEXTS: usize = 50;
/// Longer error messages and finish reasons are cut.
pub(crate) const MAX_MESSAGE_CHARS: usize = 500;
pub(crate) const MAX_FINISH_REASON_CHARS: usize = 64;
/// A stage counts as buffered once more than this share of its replies were.
pub(crate) const MAX_BUFFERED_SHARE: f64 = 0.1;

/// Speech counts as gapless up to this underrun, which a player's buffer takes up.
const MAX_GAPLESS_UNDERRUN: Nanos = Nanos::from_millis(100);

/// A numerator and a denominator, each summed over requests.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Share {
    pub part: u64,
    pub whole: u64,
}

impl Share {
    pub fn add(&mut self, part: impl Into<u64>, whole: impl Into<u64>) {
        self.part += part.into();
        self.whole += whole.into();
    }

    pub fn get(self) -> Option<f64> {
        (self.whole > 0).then(|| (self.part as f64 / self.whole as f64).min(1.0))
    }

    pub fn exceeds(self, share: f64) -> bool {
        self.get().is_some_and(|found| found > share)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub errors: BTreeMap<ErrorKind, u64>,
    /// An example message and a count, keyed by the kind of error and the message without its numbers.
    groups: BTreeMap<(ErrorKind, String), (String, u64)>,
    pub finish_reasons: BTreeMap<String, u64>,
    pub sources: TokenSources,
    pub tool_calls: Option<ToolCallSummary>,
    /// Prompt tokens that the workload meant to share, and that the server says it had cached, of all prompt tokens.
    planned_hits: Share,
    reported_hits: Share,
    /// The prompt tokens of replies that had usage but no cached count, and whether any gave a count of 0.
    input_without_cached_count: u64,
    saw_zero_cached: bool,
    /// Chunks that have a kernel timestamp, of all chunks.
    stamped: Share,
    /// Chunks that were read together with a later one, of all chunks.
    pub shared_reads: Share,
    /// Successful replies that were buffered, of those with several chunks.
    pub buffered: Share,
    /// Successful replies whose tool calls were held back, of all successful ones.
    pub held_calls: Share,
    /// Successful replies that came as one body, of all successful ones.
    pub whole_bodies: Share,
    /// The documents of successful rerank requests.
    pub documents: Option<u64>,
    /// The audio of successful requests.
    pub audio: Option<Nanos>,
    /// Successful speech replies that would play without a gap, of all such replies.
    pub gapless: Share,
    /// The errors in transcripts, and the words of their reference texts.
    word_errors: Share,
    pub with_several_choices: u64,
    /// The requests that a quota held back, and the sum of their waits.
    pub held_by_quota: u64,
    pub quota_wait_ms: f64,
    pub with_unstreamed_tokens: u64,
    /// Chunks that the client's stalls merged, of all chunks.
    pub merged: Share,
    /// Requests whose first chunk a stall merged with a later one, and the sum of those stalls.
    pub late_first_chunks: u64,
    pub late_first_chunks_ns: i128,
    pub longest_client_stall_ms: f64,
    /// The millionths of their tokens that were left to requests which were made to fit the context, and their number.
    pub shortened: Share,
    /// For requests without kernel timestamps: the sum of the client's stalls in microseconds, and their number.
    pub unstamped_stalls: Share,
}

impl Tally {
    pub fn add(&mut self, exchange: &Exchange, shape: &ReplyShape) {
        let quota_wait_ms = exchange.request.plan.quota_wait.ms();
        self.held_by_quota += u64::from(quota_wait_ms > 0.0);
        self.quota_wait_ms += quota_wait_ms;
        match &exchange.request.outcome {
            Outcome::Ok => self.add_success(exchange, shape),
            Outcome::Failed(failure) => self.add_failure(failure),
            Outcome::Cancelled => {}
        }
    }

    fn add_success(&mut self, Exchange { request, chunks }: &Exchange, shape: &ReplyShape) {
        self.add_tokens(request);
        request.tool_calls.into_iter().for_each(|calls| self.add_tool_calls(calls));
        if let Some(documents) = request.plan.documents {
            *self.documents.get_or_insert(0) += u64::from(documents);
        }
        self.add_audio(request);
        if let Some(reason) = &request.finish_reason {
            match self.finish_reasons.get_mut(reason) {
                Some(count) => *count += 1,
                None => {
                    let has_room = self.finish_reasons.len() < MAX_DISTINCT_TEXTS;
                    let reason =
                        if has_room { excerpt(reason, MAX_FINISH_REASON_CHARS) } else { "other".into() };
                    *self.finish_reasons.entry(reason).or_default() += 1;
                }
            }
        }
        let count = chunks.len() as u64;
        self.stamped.add(shape.stamped, count);
        self.shared_reads.add(shape.shared_reads, count);
        self.buffered.add(shape.delivery == Delivery::Buffered, count > 1);
        self.held_calls.add(shape.delivery == Delivery::HeldCalls, 1u8);
        self.with_several_choices += u64::from(request.choices.is_some());
        self.with_unstreamed_tokens +=
            u64::from(request.unstreamed_tokens > 0 && shape.delivery != Delivery::HeldCalls);
        // A class of a mix may ask for embeddings, which are never streamed.
        let has_text =
            request.answer_chars > 0 || request.reasoning_chars > 0 || request.output_tokens.is_some();
        self.whole_bodies.add(count == 0 && has_text, 1u8);
        self.merged.add(if shape.merged_by_stall { shape.shared_reads } else { 0 }, count);
        if count > 0 && shape.stamped == 0 {
            self.unstamped_stalls.add((request.client_stall.ms() * 1e3) as u32, 1u8);
        }
        if shape.merged_by_stall {
            self.longest_client_stall_ms = self.longest_client_stall_ms.max(request.client_stall.ms());
            if chunks.first().is_some_and(|chunk| chunk.shared_read) {
                self.late_first_chunks += 1;
                self.late_first_chunks_ns += i128::from(request.client_stall.0);
            }
        }
    }

    fn add_tokens(&mut self, request: &RequestRecord) {
        for (count, sources) in [
            (request.input_tokens, &mut self.sources.input),
            (request.output_tokens, &mut self.sources.output),
            (request.reasoning_tokens, &mut self.sources.reasoning),
        ] {
            if let Some(count) = count {
                *sources.entry(count.source).or_default() += 1;
            }
        }
        if let Some(share) = request.plan.shortening.token_share {
            self.shortened.add((share * 1e6) as u32, 1u8);
        }
        // What a session's own text shares with other sessions is not known. Leaving its first step out would make
        // the planned rate that of the later steps alone.
        let shared = request.plan.shared_tokens.or((request.plan.turns > 1).then_some(0));
        if let (Some(shared), Some(input)) = (shared, request.plan.input_tokens) {
            self.planned_hits.add(shared, input);
        }
        match (request.cached_tokens, request.input_tokens) {
            (Some(cached), Some(input)) => self.reported_hits.add(cached, input.tokens),
            (None, Some(input)) if input.source == TokenSource::Usage => {
                self.input_without_cached_count += u64::from(input.tokens);
            }
            _ => {}
        }
        self.saw_zero_cached |= request.cached_tokens == Some(0);
    }

    fn add_audio(&mut self, request: &RequestRecord) {
        self.audio = request.audio_length().into_iter().chain(self.audio).reduce(|a, b| a + b);
        if let Some(playback) = request.playback {
            self.gapless.add(playback.underrun <= MAX_GAPLESS_UNDERRUN, 1u8);
        }
        if let Some(words) = request.word_errors {
            self.word_errors.add(words.errors, words.reference_words);
        }
    }

    pub fn word_error_rate(&self) -> Option<f64> {
        let Share { part, whole } = self.word_errors;
        (whole > 0).then(|| part as f64 / whole as f64)
    }

    fn add_tool_calls(&mut self, calls: ToolCalls) {
        let all = self.tool_calls.get_or_insert_default();
        all.replies += 1;
        all.count += u64::from(calls.count);
        all.parsed += u64::from(calls.parsed.min(calls.count));
        all.parsed_share = all.parsed as f64 / all.count.max(1) as f64;
    }

    /// Some servers give a cached count only where it is above 0. Leaving their other replies out would hide every full
    /// miss.
    pub fn omits_zero_cached(&self) -> bool {
        self.reported_hits.part > 0 && !self.saw_zero_cached
    }

    fn add_failure(&mut self, failure: &Failure) {
        *self.errors.entry(failure.kind).or_default() += 1;
        let mut message = excerpt(failure.message.trim(), MAX_MESSAGE_CHARS);
        // Ids, ports and counts differ between failures that have one cause.
        let words = message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let mut key = (failure.kind, words.collect::<Vec<_>>().join(" "));
        if self.groups.len() >= MAX_DISTINCT_TEXTS && !self.groups.contains_key(&key) {
            message = "other messages".into();
            key.1.clone_from(&message);
        }
        let (shown, count) = self.groups.entry(key).or_insert_with(|| (message.clone(), 0));
        *count += 1;
        if message < *shown {
            *shown = message;
        }
    }

    pub fn error_groups(&self) -> Vec<ErrorGroup> {
        let mut groups = Vec::new();
        for ((kind, _), (message, count)) in &self.groups {
            groups.push(ErrorGroup { kind: kind.to_string(), message: message.clone(), count: *count });
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }

    pub fn prefix_hit_rate(&self) -> PrefixHitRate {
        let mut reported = self.reported_hits;
        if self.omits_zero_cached() {
            reported.add(0u8, self.input_without_cached_count);
        }
        PrefixHitRate { planned: self.planned_hits.get(), reported: reported.get() }
    }

    pub fn timestamps(&self) -> Option<Timestamps> {
        self.stamped.get().map(|share| match share {
            0.0 => Timestamps::Clock,
            1.0 => Timestamps::Kernel,
            _ => Timestamps::Mixed,
        })
    }
}
