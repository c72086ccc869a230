//! All that is kept of one request, and each metric's definition in terms of it.

use record::{ErrorKind, Exchange, Nanos, Outcome, Phase};

use super::stream::{Delivery, Stream};
use crate::Metric;

/// A server's `load` phase beyond this is a model being loaded, not its routine look-up.
const RELOAD_MS: f64 = 500.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Ok,
    Failed(ErrorKind),
    Cancelled,
}

impl Fate {
    pub fn word(self) -> String {
        match self {
            Self::Ok => "ok".into(),
            Self::Failed(kind) => kind.to_string(),
            Self::Cancelled => "cancelled".into(),
        }
    }
}

/// An `Option<Nanos>` in eight bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment(i64);

impl Moment {
    fn new(moment: Option<Nanos>) -> Self {
        Self(moment.map_or(i64::MIN, |at| at.0))
    }

    pub fn get(self) -> Option<Nanos> {
        (self.0 != i64::MIN).then_some(Nanos(self.0))
    }
}

/// An optional count, or span in microseconds, in four bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Small(u32);

impl Small {
    fn new(value: Option<u32>) -> Self {
        Self(value.map_or(u32::MAX, |value| value.min(u32::MAX - 1)))
    }

    fn span(span: Option<Nanos>) -> Self {
        Self::new(span.map(|span| (span.0 as f64 / 1e3).round() as u32))
    }

    pub fn get(self) -> Option<u32> {
        (self.0 != u32::MAX).then_some(self.0)
    }

    pub fn float(self) -> Option<f64> {
        self.get().map(f64::from)
    }

    pub fn ms(self) -> Option<f64> {
        self.float().map(|micros| micros / 1e3)
    }
}

/// The reasoning or the answer of a reply.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part {
    pub first: Moment,
    pub last: Moment,
}

impl Part {
    fn new(span: Option<(Nanos, Nanos)>) -> Self {
        Self { first: Moment::new(span.map(|span| span.0)), last: Moment::new(span.map(|span| span.1)) }
    }

    fn ms(self) -> Option<f64> {
        Some((self.last.get()? - self.first.get()?).ms())
    }

    fn rate(self, tokens: u32) -> Option<f64> {
        self.ms().filter(|&ms| ms > 0.0 && tokens > 0).map(|ms| f64::from(tokens) * 1e3 / ms)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    pub index: u64,
    pub due: Nanos,
    pub sent: Moment,
    /// The last token of a successful stream; otherwise the end of the reply, or of the attempt.
    pub end: Nanos,
    pub reasoning: Part,
    pub answer: Part,
    pub input_tokens: Small,
    pub output_tokens: Small,
    pub reasoning_tokens: Small,
    pub cached_tokens: Small,
    /// The tokens whose pace was seen: those after the first chunk of the stream, and of each part.
    paced: u32,
    paced_reasoning: u32,
    paced_answer: u32,
    pub chunks: u32,
    longest_stall: Small,
    slot_wait: Small,
    connect: Small,
    read_lag: Small,
    pub model_load: Small,
    pub fate: Fate,
    /// Its place in the stage's list of classes.
    pub class: u16,
    pub turn: u8,
    /// The reasoning that was streamed is only a summary, so the pace is taken from the answer.
    summarised: bool,
}

impl Row {
    pub fn new(exchange: &Exchange, stream: &Stream, class: u16) -> Self {
        let request = &exchange.request;
        let fate = match &request.outcome {
            Outcome::Ok => Fate::Ok,
            Outcome::Failed(failure) => Fate::Failed(failure.kind),
            Outcome::Cancelled => Fate::Cancelled,
        };
        let last = exchange.chunks.last().filter(|_| fate == Fate::Ok);
        let first = exchange.chunks.first().map_or(request.ended, |chunk| chunk.at);
        let load = request.server.as_ref().and_then(|timing| timing.phases_ms.get(&Phase::Load).copied());
        // A load longer than the wait that the client saw cannot have been part of that wait.
        let load =
            load.filter(|&ms| ms > RELOAD_MS && request.sent.is_some_and(|at| ms <= (first - at).ms()));
        let paced = |tokens| if stream.delivery == Delivery::Paced { tokens } else { 0 };
        Self {
            index: request.plan.index,
            due: request.due,
            sent: Moment::new(request.sent),
            end: last.map_or(request.ended, |chunk| chunk.at),
            reasoning: Part::new(stream.reasoning.span),
            answer: Part::new(stream.answer.span),
            input_tokens: Small::new(request.input_tokens.map(|count| count.tokens)),
            output_tokens: Small::new(request.output_tokens.map(|count| count.tokens)),
            reasoning_tokens: Small::new(request.reasoning_tokens.map(|count| count.tokens)),
            cached_tokens: Small::new(request.cached_tokens),
            paced: paced(stream.paced),
            paced_reasoning: paced(stream.reasoning.paced),
            paced_answer: paced(stream.answer.paced),
            chunks: u32::try_from(exchange.chunks.len()).unwrap_or(u32::MAX),
            longest_stall: Small::span(stream.longest_gap),
            slot_wait: Small::span(Some(request.slot_wait)),
            connect: Small::span(request.connect),
            read_lag: Small::new(stream.read_lag_us),
            model_load: Small::new(load.map(|ms| (ms * 1e3) as u32)),
            fate,
            class,
            turn: u8::try_from(request.plan.turn).unwrap_or(u8::MAX),
            summarised: stream.summarised,
        }
    }

    pub fn ok(&self) -> bool {
        self.fate == Fate::Ok
    }

    pub fn failed(&self) -> bool {
        matches!(self.fate, Fate::Failed(_))
    }

    pub fn first_token(&self) -> Option<Nanos> {
        self.reasoning.first.get().into_iter().chain(self.answer.first.get()).min()
    }

    pub fn last_token(&self) -> Option<Nanos> {
        self.reasoning.last.get().max(self.answer.last.get())
    }

    /// The part of the send lag that neither a slot nor a connection explains.
    pub fn own_lag_ms(&self) -> Option<f64> {
        let excused = self.slot_wait.ms().unwrap_or(0.0) + self.connect.ms().unwrap_or(0.0);
        Some((self.value(Metric::SendLag)? - excused).max(0.0))
    }

    /// This request's share of a metric. Only the client's own metrics count requests that did not succeed.
    /// For ITL, which is pooled elsewhere, it is the mean gap.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        let client = matches!(metric, Metric::SendLag | Metric::SlotWait | Metric::Connect | Metric::ReadLag);
        if !client && !self.ok() {
            return None;
        }
        let latency = |from: Option<Nanos>, to: Option<Nanos>| {
            Some((to? - from?).ms() - self.model_load.ms().unwrap_or(0.0))
        };
        let streamed_ms = || Some((self.last_token()? - self.first_token()?).ms());
        let (sent, due) = (self.sent.get(), Some(self.due));
        match metric {
            Metric::Ttft => latency(sent, self.first_token()),
            Metric::Ttfo => latency(sent, self.answer.first.get()),
            Metric::E2e => latency(sent, Some(self.end)),
            Metric::TtftFromDue => latency(due, self.first_token()),
            Metric::TtfoFromDue => latency(due, self.answer.first.get()),
            Metric::E2eFromDue => latency(due, Some(self.end)),
            Metric::ReasoningTtft => latency(sent, self.reasoning.first.get()),
            Metric::Tpot => {
                let ms = if self.summarised { self.answer.ms() } else { streamed_ms() };
                ms.filter(|&ms| ms > 0.0 && self.paced > 0).map(|ms| ms / f64::from(self.paced))
            }
            Metric::Itl => {
                self.longest_stall.get().and(streamed_ms()).map(|ms| ms / f64::from(self.chunks - 1))
            }
            Metric::LongestStall => self.longest_stall.ms(),
            Metric::ReasoningTime => self.reasoning.ms(),
            Metric::AnswerTime => self.answer.ms(),
            Metric::ReasoningRate => self.reasoning.rate(self.paced_reasoning),
            Metric::AnswerRate => self.answer.rate(self.paced_answer),
            Metric::OverallRate => {
                Some(self.output_tokens.float()? * 1e3 / self.value(Metric::E2e).filter(|&ms| ms > 0.0)?)
            }
            Metric::SendLag => Some((sent? - self.due).ms()),
            Metric::SlotWait => sent.and(self.slot_wait.ms()),
            Metric::Connect => self.connect.ms(),
            Metric::ReadLag => self.read_lag.ms(),
            Metric::InputTokens => self.input_tokens.float(),
            Metric::OutputTokens => self.output_tokens.float(),
            Metric::ReasoningTokens => self.reasoning_tokens.float(),
            Metric::AnswerTokens => self.answer_tokens().map(f64::from),
            Metric::CachedTokens => self.cached_tokens.float(),
        }
    }

    /// The tokens that its TPOT is measured over.
    pub fn paced_tokens(&self) -> u32 {
        self.paced
    }

    pub fn answer_tokens(&self) -> Option<u32> {
        Some(self.output_tokens.get()?.saturating_sub(self.reasoning_tokens.get().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_request_is_kept_in_128_bytes() {
        assert!(size_of::<super::Row>() <= 128, "{}", size_of::<super::Row>());
    }
}
