//! The compact record that is kept of each request, and the definition of each metric in terms of it.

use record::{ErrorKind, Exchange, Nanos, Outcome, Phase};
use serde::{Deserialize, Serialize};

use super::reply_shape::{Delivery, ReplyShape};
use super::turns::turn_group;
use crate::Metric;
use crate::spool::Spool;

/// A `load` phase longer than this means that the server loaded the model. Shorter ones are routine look-ups.
const MIN_MODEL_LOAD_MS: f64 = 500.0;

/// A row keeps the length of its audio in this unit, so that days of it fit.
const AUDIO_UNIT: Nanos = Nanos(100_000);

/// The class of a request that has none, or one beyond the list.
pub(crate) const NO_CLASS: u16 = u16::MAX;

/// A request's [`Outcome`] without the failure's message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OutcomeKind {
    Ok,
    Failed(ErrorKind),
    Cancelled,
}

impl OutcomeKind {
    /// `ok`, `cancelled` or the kind of error.
    pub fn word(self) -> String {
        match self {
            Self::Ok => "ok".into(),
            Self::Failed(kind) => kind.to_string(),
            Self::Cancelled => "cancelled".into(),
        }
    }
}

/// An `Option<Nanos>` in eight bytes. `None` is stored as 0, which is the shortest number in a scratch file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PackedTime(i64);

impl PackedTime {
    fn new(moment: Option<Nanos>) -> Self {
        Self(moment.map_or(0, |at| at.0.saturating_add(i64::from(at.0 >= 0))))
    }

    pub fn get(self) -> Option<Nanos> {
        (self.0 != 0).then(|| Nanos(self.0 - i64::from(self.0 > 0)))
    }
}

/// An `Option<u32>` in four bytes: a count, or a duration in microseconds. `None` is stored as 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PackedU32(u32);

impl PackedU32 {
    fn new(value: Option<u32>) -> Self {
        Self(value.map_or(0, |value| value.saturating_add(1)))
    }

    fn from_duration(span: Option<Nanos>) -> Self {
        Self::new(span.map(|span| (span.0 as f64 / 1e3).round() as u32))
    }

    pub fn get(self) -> Option<u32> {
        self.0.checked_sub(1)
    }

    pub fn float(self) -> Option<f64> {
        self.get().map(f64::from)
    }

    pub fn ms(self) -> Option<f64> {
        self.float().map(|micros| micros / 1e3)
    }
}

/// The times of the first and the last chunk of a reply's reasoning, or of its answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ChunkSpan {
    pub first: PackedTime,
    pub last: PackedTime,
}

impl ChunkSpan {
    fn new(span: Option<(Nanos, Nanos)>) -> Self {
        Self {
            first: PackedTime::new(span.map(|span| span.0)),
            last: PackedTime::new(span.map(|span| span.1)),
        }
    }

    fn ms(self) -> Option<f64> {
        Some((self.last.get()? - self.first.get()?).ms())
    }

    fn rate(self, tokens: u32) -> Option<f64> {
        self.ms().filter(|&ms| ms > 0.0 && tokens > 0).map(|ms| f64::from(tokens) * 1e3 / ms)
    }
}

/// One request in at most 144 bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Row {
    pub index: u64,
    pub due: Nanos,
    pub sent: PackedTime,
    /// The last token of a successful stream; otherwise the end of the reply, or of the attempt.
    pub end: Nanos,
    pub reasoning: ChunkSpan,
    /// For speech, the first and the last byte of its audio.
    pub answer: ChunkSpan,
    pub input_tokens: PackedU32,
    pub output_tokens: PackedU32,
    pub reasoning_tokens: PackedU32,
    pub cached_tokens: PackedU32,
    /// The tokens that TPOT and the rates divide by: those after the first chunk of the reply, of its reasoning and of
    /// its answer. They are 0 where the chunks' times do not show the speed of decoding.
    timed_tokens: u32,
    timed_reasoning_tokens: u32,
    timed_answer_tokens: u32,
    pub chunks: u32,
    longest_stall: PackedU32,
    /// From the send to the end of the first whole tool call.
    tool_call: PackedU32,
    /// Only speech has one.
    underrun: PackedU32,
    /// The length of the audio in the request or the reply, in `AUDIO_UNIT`s.
    audio: PackedU32,
    slot_wait: PackedU32,
    connect: PackedU32,
    upload: PackedU32,
    read_lag: PackedU32,
    /// The time that the request waited for the model to load, which its latencies leave out.
    pub model_load: PackedU32,
    pub outcome: OutcomeKind,
    /// Its index in the stage's list of classes.
    pub class: u16,
    pub replica: u16,
    /// Its step in its session, as [`turn_group`] gives it.
    pub turn: u8,
    /// The server streamed at most a summary of the reasoning, so TPOT is measured over the answer alone.
    reasoning_hidden: bool,
}

/// Puts `rows` in order of due time. The error estimates need that, and workers and shards report in any order.
pub(crate) fn sort_by_due(rows: &mut Spool<Row>) {
    rows.sort_by(|a, b| (a.due, a.index).cmp(&(b.due, b.index)));
}

impl Row {
    pub fn new(exchange: &Exchange, shape: &ReplyShape, class: u16) -> Self {
        let request = &exchange.request;
        let outcome = match &request.outcome {
            Outcome::Ok => OutcomeKind::Ok,
            Outcome::Failed(failure) => OutcomeKind::Failed(failure.kind),
            Outcome::Cancelled => OutcomeKind::Cancelled,
        };
        let last = exchange.chunks.last().filter(|_| outcome == OutcomeKind::Ok);
        let first = exchange.chunks.first().map_or(request.ended, |chunk| chunk.at);
        let load = request.server.as_ref().and_then(|timing| timing.phases_ms.get(&Phase::Load).copied());
        // A load longer than the wait that the client saw cannot have been part of that wait.
        let load = load
            .filter(|&ms| ms > MIN_MODEL_LOAD_MS && request.sent.is_some_and(|at| ms <= (first - at).ms()));
        let first_call = request.tool_calls.and_then(|calls| calls.first_whole);
        let if_timed = |tokens| if shape.delivery == Delivery::AsGenerated { tokens } else { 0 };
        Self {
            index: request.plan.index,
            due: request.due,
            sent: PackedTime::new(request.sent),
            end: last.map_or(request.ended, |chunk| chunk.at),
            reasoning: ChunkSpan::new(shape.reasoning.span),
            answer: ChunkSpan::new(
                shape.answer.span.or(request.playback.map(|audio| (audio.first, request.ended))),
            ),
            input_tokens: PackedU32::new(request.input_tokens.map(|count| count.tokens)),
            output_tokens: PackedU32::new(request.output_tokens.map(|count| count.tokens)),
            reasoning_tokens: PackedU32::new(request.reasoning_tokens.map(|count| count.tokens)),
            cached_tokens: PackedU32::new(request.cached_tokens),
            timed_tokens: if_timed(shape.timed_tokens),
            timed_reasoning_tokens: if_timed(shape.reasoning.timed_tokens),
            timed_answer_tokens: if_timed(shape.answer.timed_tokens),
            chunks: u32::try_from(exchange.chunks.len()).unwrap_or(u32::MAX),
            longest_stall: PackedU32::from_duration(shape.longest_gap),
            tool_call: PackedU32::from_duration(
                first_call.zip(request.sent).map(|(whole, sent)| whole - sent),
            ),
            underrun: PackedU32::from_duration(request.playback.map(|playback| playback.underrun)),
            audio: PackedU32::new(
                request.audio_length().map(|length| (length.ms() / AUDIO_UNIT.ms()).round() as u32),
            ),
            slot_wait: PackedU32::from_duration(Some(request.slot_wait)),
            connect: PackedU32::from_duration(request.connect),
            upload: PackedU32::from_duration(request.upload),
            read_lag: PackedU32::new(shape.read_lag_us),
            model_load: PackedU32::new(load.map(|ms| (ms * 1e3) as u32)),
            outcome,
            class,
            replica: request.plan.replica.try_into().unwrap_or(u16::MAX),
            turn: turn_group(request.plan.turn.saturating_add(request.plan.shortening.skipped_turns)),
            reasoning_hidden: shape.reasoning_hidden,
        }
    }

    pub fn ok(&self) -> bool {
        self.outcome == OutcomeKind::Ok
    }

    pub fn failed(&self) -> bool {
        matches!(self.outcome, OutcomeKind::Failed(_))
    }

    pub fn is_speech(&self) -> bool {
        self.underrun.get().is_some()
    }

    /// For speech, this and the next are of its audio.
    pub fn first_token(&self) -> Option<Nanos> {
        self.reasoning.first.get().into_iter().chain(self.answer.first.get()).min()
    }

    pub fn last_token(&self) -> Option<Nanos> {
        self.reasoning.last.get().max(self.answer.last.get())
    }

    /// The part of the send lag that is the client's own fault: not spent waiting for a slot or a connection.
    pub fn client_lag_ms(&self) -> Option<f64> {
        let waited = self.slot_wait.ms().unwrap_or(0.0) + self.connect.ms().unwrap_or(0.0);
        Some((self.value(Metric::SendLag)? - waited).max(0.0))
    }

    /// This request's value of a metric. One that did not succeed has only the metrics of the client itself. For ITL it
    /// is the request's mean gap; the stage's ITL comes from the histogram of all gaps instead.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        let is_client_metric =
            matches!(metric, Metric::SendLag | Metric::SlotWait | Metric::Connect | Metric::ReadLag);
        if !is_client_metric && !self.ok() {
            return None;
        }
        let latency = |from: Option<Nanos>, to: Option<Nanos>| {
            Some((to? - from?).ms() - self.model_load.ms().unwrap_or(0.0))
        };
        let streamed_ms = || Some((self.last_token()? - self.first_token()?).ms());
        let (sent, due) = (self.sent.get(), Some(self.due));
        match metric {
            _ if metric.is_of_speech() && !self.is_speech() => None,
            Metric::Ttft | Metric::Ttfo | Metric::TtftFromDue | Metric::TtfoFromDue | Metric::AnswerTime
                if self.is_speech() =>
            {
                None
            }
            Metric::FirstAudio => latency(sent, self.first_token()),
            Metric::FirstAudioFromDue => latency(due, self.first_token()),
            Metric::Underrun => self.underrun.ms(),
            Metric::GaplessAudio => Some(self.value(Metric::FirstAudio)? + self.underrun.ms()?),
            Metric::AudioLength => Some(self.audio.float()? * AUDIO_UNIT.ms()),
            Metric::Rtfx => {
                Some(self.value(Metric::AudioLength)? / self.value(Metric::E2e).filter(|&ms| ms > 0.0)?)
            }
            Metric::Ttft => latency(sent, self.first_token()),
            Metric::Ttfo => latency(sent, self.answer.first.get()),
            Metric::E2e => latency(sent, Some(self.end)),
            Metric::TtftFromDue => latency(due, self.first_token()),
            Metric::TtfoFromDue => latency(due, self.answer.first.get()),
            Metric::E2eFromDue => latency(due, Some(self.end)),
            Metric::ReasoningTtft => latency(sent, self.reasoning.first.get()),
            Metric::Tpot => {
                let ms = if self.reasoning_hidden { self.answer.ms() } else { streamed_ms() };
                ms.filter(|&ms| ms > 0.0 && self.timed_tokens > 0).map(|ms| ms / f64::from(self.timed_tokens))
            }
            Metric::Itl => {
                self.longest_stall.get().and(streamed_ms()).map(|ms| ms / f64::from(self.chunks - 1))
            }
            Metric::LongestStall => self.longest_stall.ms(),
            Metric::ToolCall => Some(self.tool_call.ms()? - self.model_load.ms().unwrap_or(0.0)),
            Metric::ReasoningTime => self.reasoning.ms(),
            Metric::AnswerTime => self.answer.ms(),
            Metric::ReasoningRate => self.reasoning.rate(self.timed_reasoning_tokens),
            Metric::AnswerRate => self.answer.rate(self.timed_answer_tokens),
            Metric::OverallRate => {
                Some(self.output_tokens.float()? * 1e3 / self.value(Metric::E2e).filter(|&ms| ms > 0.0)?)
            }
            Metric::SendLag => Some((sent? - self.due).ms()),
            Metric::SlotWait => sent.and(self.slot_wait.ms()),
            Metric::Connect => self.connect.ms(),
            Metric::Upload => self.upload.ms(),
            Metric::ReadLag => self.read_lag.ms(),
            Metric::InputTokens => self.input_tokens.float(),
            Metric::OutputTokens => self.output_tokens.float(),
            Metric::ReasoningTokens => self.reasoning_tokens.float(),
            Metric::AnswerTokens => self.answer_tokens().map(f64::from),
            Metric::CachedTokens => self.cached_tokens.float(),
        }
    }

    /// The prompt tokens that no cache supplied, over the wait for the first token.
    pub fn prefill_tokens_per_s(&self) -> Option<f64> {
        let tokens = self.input_tokens.get()?.saturating_sub(self.cached_tokens.get().unwrap_or(0));
        Some(f64::from(tokens) * 1e3 / self.value(Metric::Ttft).filter(|&ms| ms > 0.0)?)
    }

    /// The tokens that its TPOT is measured over.
    pub fn timed_tokens(&self) -> u32 {
        self.timed_tokens
    }

    pub fn answer_tokens(&self) -> Option<u32> {
        Some(self.output_tokens.get()?.saturating_sub(self.reasoning_tokens.get().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_request_is_kept_in_144_bytes() {
        assert!(size_of::<super::Row>() <= 144, "{}", size_of::<super::Row>());
    }
}
