//! Checks intervals and verdicts on a simulated M/M/1 queue at 70% utilisation, whose true figures are known from
//! theory.
//!
//! `--nocapture` prints the measured rates.

use std::sync::LazyLock;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp1, LogNormal};
use record::{
    Api, ArrivalProcess, Chunk, ChunkKind, ClientHealth, Count, Exchange, Load, Nanos, Outcome, Planned,
    RequestRecord, RunInfo, StageEnd, StagePlan, StageRecord, Stop, TokenSource,
};

use super::accumulator::StageAccumulator;
use crate::compare::{Options, Run, compare};
use crate::{Analysis, Metric, StageDetail};

const PAIRS: u64 = 200;
const REQUESTS: usize = 2000;
const UTILISATION: f64 = 0.7;
const SERVICE_MS: f64 = 100.0;

/// What makes one request take longer than another.
#[derive(Clone, Copy)]
enum Cause {
    /// Its number of tokens, as with a language model. The pace varies by about a fifth.
    Length,
    /// Its time per token alone. TPOT is then as noisy as the other latencies.
    Pace,
}

/// One server takes requests in turn. The first chunk comes halfway through the service and the last at its end.
/// `rng_seed` decides the arrivals and the service times.
fn simulate(rng_seed: u64, slowdown: f64, cause: Cause) -> StageAccumulator {
    let mut source = ChaCha8Rng::seed_from_u64(rng_seed);
    let jitter = LogNormal::new(0.0, 0.2).unwrap();
    let at = |ms: f64| Nanos::from_secs_f64(ms / 1e3);
    let chunk = |ms| Chunk {
        at: at(ms),
        read_lag_us: None,
        tokens: None,
        kind: ChunkKind::Answer,
        shared_read: false,
    };
    let (mut accumulator, mut now, mut free) = (StageAccumulator::default(), 0.0, 0.0);
    for _ in 0..REQUESTS {
        let [gap, work]: [f64; 2] = [(); 2].map(|()| Exp1.sample(&mut source));
        let tokens = match cause {
            Cause::Length => 1 + (work * 200.0 * jitter.sample(&mut source)).ceil() as u32,
            Cause::Pace => 2,
        };
        let service = work * SERVICE_MS * slowdown;
        now += gap * SERVICE_MS / UTILISATION;
        free = f64::max(free, now) + service;
        let request = RequestRecord {
            sent: Some(at(now)),
            output_tokens: Some(Count { tokens, source: TokenSource::Usage }),
            ..RequestRecord::new(Planned::default(), at(now), Outcome::Ok)
        };
        accumulator.add(&Exchange { request, chunks: vec![chunk(free - service / 2.0), chunk(free)] });
    }
    accumulator
}

fn record() -> StageRecord {
    let plan = StagePlan::new(
        0,
        "queue",
        Api::Chat,
        Load::Rate { rate: 1e3 * UTILISATION / SERVICE_MS, arrival: ArrivalProcess::Poisson, ramp_to: None },
    );
    let end = StageEnd { at: Nanos::ZERO, stop: Stop::Done, client: ClientHealth::default() };
    StageRecord { plan, started: Nanos::ZERO, end: Some(end), error: None }
}

/// Analyses a simulated run that records `seed` as its seed. It measures only the figures that are gated by default, as
/// all of them would take minutes in a debug build.
fn queue(seed: u64, rng_seed: u64, slowdown: f64, cause: Cause) -> Analysis {
    let (mut analysis, mut detail) = (Analysis::default(), StageDetail::default());
    let (info, metrics) = (RunInfo { seed, ..RunInfo::default() }, [Metric::Ttft, Metric::Tpot, Metric::E2e]);
    let stage = simulate(rng_seed, slowdown, cause).measure(&record(), &info, None, &metrics, &mut detail);
    analysis.summary.stages.push(stage);
    analysis.detail.stages.push(detail);
    analysis
}

/// Runs with a seed each of their own, from `first`.
fn runs(first: u64, slowdown: f64, cause: Cause) -> Vec<Analysis> {
    (first..first + PAIRS).map(|rng_seed| queue(rng_seed, rng_seed, slowdown, cause)).collect()
}

static BASE: LazyLock<Vec<Analysis>> = LazyLock::new(|| runs(0, 1.0, Cause::Length));
static PACED: LazyLock<Vec<Analysis>> = LazyLock::new(|| runs(0, 1.0, Cause::Pace));

/// The share of pairs that are called a regression.
fn regression_rate(name: &str, base: &[Analysis], new: &[Analysis]) -> f64 {
    let options = Options { gates: Vec::new(), thresholds: "5%".parse().unwrap() };
    let side = |analysis| [Run { name, analysis }];
    let regressed = |&(base, new): &_| compare(&side(base), &side(new), &options).unwrap().regressed;
    let count = base.iter().zip(new).filter(regressed).count();
    println!("{name}: {count} of {} pairs", new.len());
    count as f64 / new.len() as f64
}

/// Checks the intervals of one figure, and returns how many runs have one.
#[track_caller]
fn check_coverage(runs: &[Analysis], key: &str, truth: f64) -> usize {
    let found: Vec<_> = runs.iter().filter_map(|run| run.summary.stages[0].intervals.get(key)).collect();
    let covering = found.iter().filter(|it| (it.low..=it.high).contains(&truth)).count();
    let width = found.iter().map(|it| (it.high - it.low) / truth).sum::<f64>() / found.len().max(1) as f64;
    println!("{key}: {covering} of {} cover it, with a mean width of {width:.2} of it", found.len());
    assert!(covering * 10 >= found.len() * 9 && width < 1.5, "{key}");
    found.len()
}

#[test]
fn intervals_cover_the_truth_nine_times_in_ten() {
    // The time in the system is exponential.
    let (mean_ms, rate) = (SERVICE_MS / (1.0 - UTILISATION), 1e3 * UTILISATION / SERVICE_MS);
    for (key, truth) in [
        ("ttft_ms.mean", mean_ms - SERVICE_MS / 2.0),
        ("e2e_ms.mean", mean_ms),
        ("e2e_ms.p50", mean_ms * 2f64.ln()),
        ("requests_per_s", rate),
        ("output_tokens_per_s", rate * (200.0 * 0.02f64.exp() + 1.5)),
    ] {
        assert_eq!(check_coverage(&BASE, key, truth), 200, "{key}");
    }
}

#[test]
fn a_tail_is_bounded_only_where_the_run_has_seen_it() {
    let mean_ms = SERVICE_MS / (1.0 - UTILISATION);
    assert!(check_coverage(&BASE, "e2e_ms.p90", mean_ms * 10f64.ln()) >= 150);
    assert!(check_coverage(&BASE, "e2e_ms.p95", mean_ms * 20f64.ln()) >= 80);
    assert_eq!(check_coverage(&BASE, "e2e_ms.p99", mean_ms * 100f64.ln()), 0);
    // Service times are independent, so as many requests do bound theirs.
    assert!(check_coverage(&PACED, "tpot_ms.p99", SERVICE_MS / 2.0 * 100f64.ln()) >= 190);
}

#[test]
fn a_stable_queue_gets_no_warning() {
    for rng_seed in 0..20 {
        assert_eq!(
            simulate(rng_seed, 1.0, Cause::Length).finish(&record(), &RunInfo::default()).0.warnings,
            []
        );
    }
}

#[test]
fn compare_seldom_raises_a_false_alarm() {
    assert!(regression_rate("identical", &BASE, &runs(PAIRS, 1.0, Cause::Length)) <= 0.05);
}

#[test]
fn compare_catches_a_slowdown_of_15_percent() {
    assert!(regression_rate("slower", &BASE, &runs(2 * PAIRS, 1.15, Cause::Length)) >= 0.95);
}

/// Where TPOT is as noisy as the service time, the medians of independent runs hold too little to be sure.
#[test]
fn pairing_by_seed_cancels_the_noise_of_the_draw_and_is_safe_without_it() {
    assert!(regression_rate("pace, slower", &PACED, &runs(PAIRS, 1.15, Cause::Pace)) >= 0.7);
    assert!(regression_rate("pace, slower, same seed", &PACED, &runs(0, 1.15, Cause::Pace)) >= 0.95);
    let unrelated: Vec<_> = (0..PAIRS).map(|seed| queue(seed, seed + PAIRS, 1.0, Cause::Pace)).collect();
    assert!(regression_rate("pace, identical, same seed but another draw", &PACED, &unrelated) <= 0.05);
}
