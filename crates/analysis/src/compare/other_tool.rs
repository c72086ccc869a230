//! Analyses another tool's single requests as if they were ours, so that both sides have the same definitions.

use record::{
    Api, ArrivalProcess, Chunk, ChunkKind, Count, Entry, ErrorKind, Exchange, Failure, Load, Nanos, Outcome,
    Planned, RequestRecord, RunInfo, StagePlan, StageRecord, Stop, TimedLoad, TimedRequest, TokenSource,
};

use crate::summary::LoadSummary;
use crate::{Analysis, Analyzer, Figure, Metric, Scratch, StageSummary, Summary};

/// The label of a load that has all of its requests due at once.
pub const UNLIMITED: &str = "unlimited";

/// `loads` has the successful requests of each of `theirs.stages`. The result is only for [`compare`](super::compare),
/// which knows such a stage by its lack of an API.
pub fn of_other_tool(theirs: &Summary, loads: &[TimedLoad]) -> Analysis {
    // Runs with one seed are compared request by request, which would be wrong here.
    let seed =
        loads.iter().flat_map(|load| &load.requests).map(|it| it.last_ms - it.sent_ms).sum::<f64>().to_bits();
    let info = RunInfo { id: theirs.run_id.clone(), seed, ..RunInfo::default() };
    let mut analyzer = Analyzer::new(&info, &Scratch::default());
    for ((index, stage), load) in (0..).zip(&theirs.stages).zip(loads) {
        let plan = StagePlan::new(index, &stage.model, Api::Chat, load_of(stage));
        analyzer.push(&Entry::Stage(StageRecord { plan, started: Nanos::ZERO, end: None, error: None }));
        exchanges(index, stage, load).for_each(|exchange| analyzer.push(&Entry::Request(exchange)));
    }
    let mut analysis = analyzer.finish(&info);
    let ours = analysis.summary.stages.iter_mut().zip(&mut analysis.detail.stages);
    for (((stage, detail), their_stage), load) in ours.zip(&theirs.stages).zip(loads) {
        // The gaps between chunks were made up, and so may the times between requests have been.
        let has_own_times = !load.lacks_send_times || stage.load.concurrency.is_some();
        detail.estimates.retain(|figure| match figure {
            Figure::Latency(metric, _) => matches!(metric, Metric::Ttft | Metric::Tpot | Metric::E2e),
            _ => true,
        });
        if !has_own_times {
            detail.estimates.forget_noise_of_rates();
        }
        if their_stage.load.label != UNLIMITED {
            stage.load = LoadSummary { arrival: None, ..their_stage.load.clone() };
        }
        (stage.api, stage.stop) = (None, their_stage.stop.or(Some(Stop::Done)));
        stage.warnings.clone_from(&their_stage.warnings);
    }
    (analysis.summary.simulated, analysis.summary.predicted) = (theirs.simulated, theirs.predicted);
    analysis
}

fn load_of(stage: &StageSummary) -> Load {
    match (stage.load.concurrency, stage.load.rate) {
        (Some(streams), _) => Load::Concurrency(streams),
        (_, Some(rate)) => Load::Rate { rate, arrival: ArrivalProcess::Poisson, ramp_to: None },
        _ if stage.load.label == UNLIMITED => {
            Load::Concurrency(stage.requests.planned.try_into().unwrap_or(u32::MAX))
        }
        _ => Load::Replay,
    }
}

/// The successes, and then the failures, of which only the number is used. Those are spread over the stage.
fn exchanges<'a>(
    index: u32,
    stage: &'a StageSummary,
    load: &'a TimedLoad,
) -> impl Iterator<Item = Exchange> + 'a {
    const MAX_FAILURES: u64 = 10_000_000;
    let origin_ms = load.requests.first().map_or(0.0, |first| first.sent_ms);
    let (count, duration_ms) = (load.requests.len(), stage.duration_s.unwrap_or(0.0) * 1e3);
    let sent_ms = move |position: usize| match load.requests.get(position) {
        // Spread so that the stage takes the time that the tool measured.
        Some(request) if load.lacks_send_times => {
            (duration_ms - request.last_ms).max(0.0) * position as f64 / (count.max(2) - 1) as f64
        }
        request => request.map_or(0.0, |request| request.sent_ms - origin_ms),
    };
    let record = move |number: u64, position: usize, outcome| {
        let plan =
            Planned { stage: index, index: number, conversation: number, turns: 1, ..Planned::default() };
        let sent = at(sent_ms(position));
        RequestRecord { sent: Some(sent), ..RequestRecord::new(plan, sent, outcome) }
    };
    let successes = load.requests.iter().enumerate();
    let successes = successes
        .map(move |(position, timed)| success(record(position as u64, position, Outcome::Ok), timed));
    let failed = stage.requests.failed.min(MAX_FAILURES);
    successes.chain((0..failed).map(move |number| {
        let outcome = Outcome::Failed(Failure::new(ErrorKind::StreamError, ""));
        let position = (number * count as u64 / failed) as usize;
        Exchange { request: record(count as u64 + number, position, outcome), chunks: Vec::new() }
    }))
}

fn success(mut request: RequestRecord, timed: &TimedRequest) -> Exchange {
    let gap_ms = (timed.last_ms - timed.first_ms) / f64::from(timed.output_tokens.max(2) - 1);
    let chunk = |token| Chunk {
        at: request.due + at(timed.first_ms - timed.sent_ms + gap_ms * f64::from(token)),
        read_lag_us: None,
        tokens: Some(1),
        kind: ChunkKind::Answer,
        shared_read: false,
    };
    let chunks = (0..timed.output_tokens).map(chunk).collect();
    let count = |tokens| Some(Count { tokens, source: TokenSource::Usage });
    request.ended = request.due + at(timed.last_ms - timed.sent_ms);
    (request.input_tokens, request.output_tokens) = (count(timed.input_tokens), count(timed.output_tokens));
    request.answer_chars = timed.output_tokens;
    Exchange { request, chunks }
}

/// A file may hold any number, and sums of times must stay in range.
fn at(ms: f64) -> Nanos {
    const YEAR_S: f64 = 3.2e7;
    Nanos::from_secs_f64((ms / 1e3).clamp(0.0, YEAR_S))
}
