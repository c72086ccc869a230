//! Builds records with times in milliseconds.

use record::{
    Api, ArrivalProcess, Chunk, ChunkKind, ClientHealth, Count, Entry, ErrorKind, Exchange, Failure, Load,
    Nanos, Outcome, Planned, RequestRecord, RunInfo, StageEnd, StagePlan, StageRecord, Stop, TokenSource,
};
use tokometer_analysis::compare::{self, Options, Run};
use tokometer_analysis::{Analysis, Analyzer, Comparison, Scratch, StageSummary, Stat, WarningCode};

pub const ONE_STREAM: Load = Load::Concurrency(1);

pub fn rate(rate: f64) -> Load {
    Load::Rate { rate, arrival: ArrivalProcess::Poisson, ramp_to: None }
}

pub fn ms(ms: f64) -> Nanos {
    Nanos::from_secs_f64(ms / 1e3)
}

pub fn usage(tokens: u32) -> Option<Count> {
    Some(Count { tokens, source: TokenSource::Usage })
}

/// A successful reply to 100 prompt tokens, sent when due, with one token in each chunk.
pub fn reply(sent: f64, ttft: f64, tokens: u32, gap: f64) -> Exchange {
    let plan = Planned {
        turns: 1,
        input_tokens: Some(100),
        output_tokens: Some(tokens),
        shared_tokens: Some(0),
        ..Planned::default()
    };
    let chunk = |index| Chunk {
        at: ms(sent + ttft + f64::from(index) * gap),
        read_lag_us: Some(20),
        tokens: None,
        kind: ChunkKind::Answer,
        shared_read: false,
    };
    let chunks: Vec<_> = (0..tokens).map(chunk).collect();
    let request = RequestRecord {
        sent: Some(ms(sent)),
        ended: chunks.last().map_or(ms(sent + ttft), |chunk| chunk.at),
        input_tokens: usage(100),
        output_tokens: usage(tokens),
        answer_chars: tokens * 4,
        finish_reason: Some("length".into()),
        ..RequestRecord::new(plan, ms(sent), Outcome::Ok)
    };
    Exchange { request, chunks }
}

pub fn failure(sent: f64, kind: ErrorKind, message: &str) -> Exchange {
    with(reply(sent, 5.0, 0, 0.0), |it| it.request.outcome = Outcome::Failed(Failure::new(kind, message)))
}

pub fn with(mut exchange: Exchange, change: impl FnOnce(&mut Exchange)) -> Exchange {
    change(&mut exchange);
    exchange
}

/// Makes the first `tokens` chunks reasoning.
pub fn think(exchange: &mut Exchange, tokens: u32) {
    exchange.chunks.iter_mut().take(tokens as usize).for_each(|chunk| chunk.kind = ChunkKind::Reasoning);
    exchange.request.reasoning_tokens = usage(tokens);
    exchange.request.reasoning_chars = tokens * 4;
    exchange.request.answer_chars -= tokens * 4;
}

/// Puts chunks into the read of the last of them.
pub fn merge(chunks: &mut [Chunk]) {
    let (last, earlier) = chunks.split_last_mut().unwrap();
    earlier.iter_mut().for_each(|chunk| *chunk = Chunk { at: last.at, shared_read: true, ..*chunk });
}

/// One stream of replies, each with a TTFT of 100 ms and 21 tokens 10 ms apart, changed by `change`.
pub fn back_to_back(count: u32, change: impl Fn(u32, &mut Exchange)) -> Vec<Exchange> {
    (0..count).map(|at| with(reply(f64::from(at) * 300.0, 100.0, 21, 10.0), |it| change(at, it))).collect()
}

/// A made-up run: its description and its entries.
#[derive(Debug, Clone, Default)]
pub struct TestRun {
    pub info: RunInfo,
    pub entries: Vec<Entry>,
}

impl TestRun {
    pub fn of(load: Load, exchanges: impl IntoIterator<Item = Exchange>) -> Self {
        Self::default().then("m", load, exchanges)
    }

    /// Adds a stage, and numbers its requests.
    pub fn then(mut self, model: &str, load: Load, exchanges: impl IntoIterator<Item = Exchange>) -> Self {
        let index = self.info.stages.len() as u32;
        let plan = StagePlan {
            input_tokens: Some("100".into()),
            output_tokens: Some("21".into()),
            ..StagePlan::new(index, model, Api::Chat, load)
        };
        let mut record = StageRecord { plan, started: Nanos::ZERO, end: None, error: None };
        self.entries.push(Entry::Stage(record.clone()));
        let mut at = Nanos::ZERO;
        for (number, mut exchange) in (0..).zip(exchanges) {
            (exchange.request.plan.stage, exchange.request.plan.index) = (index, number);
            at = at.max(exchange.request.ended);
            self.entries.push(Entry::Request(exchange));
        }
        record.end = Some(StageEnd { at, stop: Stop::Done, client: ClientHealth { workers: 1, busy: 0.1 } });
        self.info.stages.push(record);
        self
    }

    pub fn set(mut self, change: impl FnOnce(&mut RunInfo)) -> Self {
        change(&mut self.info);
        self
    }

    pub fn analyse(&self) -> Analysis {
        let mut analyzer = Analyzer::new(&self.info, &Scratch::default());
        self.entries.iter().for_each(|entry| analyzer.push(entry));
        analyzer.finish(&self.info)
    }

    pub fn stage(&self) -> StageSummary {
        self.analyse().summary.stages.remove(0)
    }

    /// The first stage's warnings, but for the one that every small stage has.
    pub fn codes(&self) -> Vec<WarningCode> {
        let codes = self.stage().warnings.into_iter().map(|warning| warning.code);
        codes.filter(|&code| code != WarningCode::TooFewSamples).collect()
    }
}

/// The summary of a stage of one request.
pub fn alone(exchange: Exchange) -> StageSummary {
    TestRun::of(ONE_STREAM, [exchange]).stage()
}

pub fn mean(stat: Option<Stat>) -> Option<f64> {
    stat.map(|stat| stat.mean)
}

/// Asserts that `got` is within a millionth of `wanted`.
#[track_caller]
pub fn near(got: impl Into<Option<f64>>, wanted: f64) {
    let got = got.into();
    assert!(
        got.is_some_and(|got| (got - wanted).abs() <= wanted.abs() * 1e-6 + 1e-9),
        "{got:?} is not {wanted}"
    );
}

/// Compares two sides with a threshold of 5%.
pub fn compared(base: &[Analysis], new: &[Analysis], gates: &[&str]) -> Result<Comparison, compare::NoMatch> {
    let [base, new] =
        [base, new].map(|side| side.iter().map(|analysis| Run { name: "run", analysis }).collect::<Vec<_>>());
    let gates = gates.iter().map(|gate| compare::parse_gate(gate).unwrap()).collect();
    compare::compare(
        &base,
        &new,
        &Options { gates, thresholds: compare::Thresholds::default().or_general(0.05) },
    )
}
