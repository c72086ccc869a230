//! How often `versus` is right, over many seeded trials. `docs/versus.md` has the figures of the long form.

use record::Load;
use tokometer_analysis::summary::ArmVerdict;
use tokometer_analysis::{StageSummary, Summary};

use super::experiment::{EIGHT_STREAMS, Experiment, second_arm};
use crate::support::{compared, rate};

const REQUESTS: u64 = 480;

#[derive(Debug, Default)]
struct Rates {
    /// A verdict of better or worse, or a best arm.
    different: f64,
    worse: f64,
    /// All gated intervals held the truth at once.
    covered: f64,
    mean_requests: f64,
}

fn rates(name: &str, experiment: &Experiment, trials: u64) -> Rates {
    let (mut rates, slowness, each) = (Rates::default(), experiment.arms[1].slowness, 1.0 / trials as f64);
    for summary in (0..trials).map(|seed| experiment.versus(seed)) {
        let verdict = second_arm(&summary).verdict;
        let has_best = summary.versus.as_ref().unwrap().best.is_some();
        rates.different +=
            each * f64::from(has_best || matches!(verdict, ArmVerdict::Better | ArmVerdict::Worse));
        rates.worse += each * f64::from(verdict == ArmVerdict::Worse);
        rates.covered += each * f64::from(holds_the_truth(&summary, slowness));
        rates.mean_requests += each * summary.stages[0].requests.ok as f64;
    }
    println!("versus, {name}: {rates:.3?}");
    rates
}

/// In a closed loop, every time grows by the slowness, and throughput falls by it.
fn holds_the_truth(summary: &Summary, slowness: f64) -> bool {
    second_arm(summary).changes.iter().filter(|change| change.gated && change.unit != "share").all(|change| {
        let truth = if change.unit == "ms" { slowness } else { 1.0 / slowness } - 1.0;
        change.interval.is_some_and(|interval| interval.low <= truth && truth <= interval.high)
    })
}

/// How often `compare` finds a regression in two plain runs.
fn compare_rate(name: &str, experiment: &Experiment, trials: u64) -> f64 {
    let regressed = |seed: &u64| {
        let runs = experiment.plain_runs(*seed);
        let comparison = compared(&runs[..1], &runs[1..], &[]).unwrap();
        // The same threshold as `versus` has.
        let is_worse = |it: &&tokometer_analysis::summary::Change| it.gated && it.verdict.as_str() == "worse";
        comparison.stages[0]
            .changes
            .iter()
            .filter(is_worse)
            .any(|it| it.change.is_some_and(|by| by.abs() > 0.03))
    };
    let share = (0..trials).filter(regressed).count() as f64 / trials as f64;
    println!("compare, {name}, {} requests: regression in {share:.3}", experiment.requests);
    share
}

/// `slack` widens each bound, for few trials.
fn check(trials: u64, slack: f64) {
    let equal = |load: Load| Experiment::of(&[1.0, 1.0], REQUESTS).with(|it| it.loads = vec![load]);
    let may_stop = |experiment: Experiment| {
        experiment.with(|it| (it.requests, it.plan().sequential) = (3 * REQUESTS, true))
    };
    for (name, experiment) in [
        ("equal, closed loop", equal(EIGHT_STREAMS)),
        ("equal, open loop", equal(rate(4.0))),
        ("equal, may stop early", may_stop(equal(EIGHT_STREAMS))),
    ] {
        let rates = rates(name, &experiment, trials);
        assert!(rates.different <= 0.05 + slack && rates.covered >= 0.92 - slack, "{name}: {rates:?}");
    }
    let slower = Experiment::of(&[1.0, 1.05], REQUESTS);
    for (name, experiment) in
        [("5% slower", slower.clone()), ("5% slower, may stop early", may_stop(slower.clone()))]
    {
        let rates = rates(name, &experiment, trials);
        assert!(rates.worse >= 0.9 - slack && rates.covered >= 0.92 - slack, "{name}: {rates:?}");
    }
    assert!(compare_rate("5% slower", &slower.with(|it| it.requests *= 5), trials) < 0.9);
}

#[test]
fn a_few_trials_keep_the_error_rates() {
    check(20, 0.15);
}

#[test]
#[ignore = "takes minutes, even with --release"]
fn a_thousand_trials_keep_the_error_rates() {
    for (load, slots) in queueing_loads() {
        for requests in [REQUESTS, 1600] {
            against_plain_runs(load, slots, requests, 100);
        }
    }
    check(1000, 0.0);
    compare_rate("equal", &Experiment::of(&[1.0, 1.0], 5 * REQUESTS), 1000);
    compare_rate(
        "5% slower, no drift",
        &Experiment::of(&[1.0, 1.05], REQUESTS).with(|it| it.drift = 0.0),
        1000,
    );
}

/// Median TTFT, TPOT and end-to-end time, and throughput, each over a plain run's, as a geometric mean of `trials`.
fn against_plain_runs(load: Load, slots: usize, requests: u64, trials: u64) -> [f64; 4] {
    let experiment = Experiment::of(&[1.0, 1.0], requests).with(|it| {
        (it.drift, it.loads) = (0.0, vec![load]);
        it.arms.iter_mut().for_each(|arm| arm.slots = slots);
    });
    let figures = |stage: &StageSummary| {
        let [ttft, tpot, e2e] = [stage.ttft_ms, stage.tpot_ms, stage.e2e_ms].map(|stat| stat.unwrap().p50);
        [ttft, tpot, e2e, stage.output_tokens_per_s.unwrap()]
    };
    let mut ratios = [1.0; 4];
    for seed in 0..trials {
        let blocks = figures(&experiment.versus(seed).stages[0]);
        let plain = figures(&experiment.plain_runs(seed)[0].summary.stages[0]);
        (0..4).for_each(|at| ratios[at] *= (blocks[at] / plain[at]).powf(1.0 / trials as f64));
    }
    println!("{load}, {slots} slots, {requests} requests, over a plain run: {ratios:.3?}");
    ratios
}

/// Six requests a second are three quarters of what six slots can take.
fn queueing_loads() -> [(Load, usize); 5] {
    [(EIGHT_STREAMS, 1), (EIGHT_STREAMS, 6), (EIGHT_STREAMS, 16), (rate(4.0), 6), (rate(6.0), 6)]
}

#[test]
fn blocks_give_the_figures_of_a_plain_run() {
    for (load, slots) in queueing_loads() {
        let ratios = against_plain_runs(load, slots, 1600, 4);
        assert!(ratios.iter().all(|ratio| (0.9..1.1).contains(ratio)), "{load}, {slots} slots: {ratios:?}");
    }
}
