//! `capacity` and `run --sweep` against the simulator. The searches' precision is tested in `analysis`.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::{Output, Scratch, number};

const SMALL: &str = "--input-tokens 8 --output-tokens 2 --out run";
/// Four slots that each take 200 ms serve 20 requests a second.
const QUEUE: &str = "--service-time 200ms --service constant --slots 4";

/// The concurrency of each stage.
fn concurrencies(summary: &Value) -> Vec<u64> {
    summary["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| stage["load"]["concurrency"].as_u64().unwrap())
        .collect()
}

#[test]
fn capacity_answers_within_its_budget_and_report_gives_the_same_answer() {
    let scratch = Scratch::new();
    let sim = scratch.sim(QUEUE);
    // With evenly spaced requests there is no queue below 20 a second, so that is the true capacity.
    let flags = "--slo 'ttft.p90<700ms' --arrival constant --budget 15s --demand 100";
    let line = format!("capacity {} {flags} {SMALL}", sim.url);
    let output = scratch.call(&line).exits(0).says("Capacity: ").says("replicas");
    assert!(output.stderr.lines().next().unwrap().contains("at most 15s"), "{}", output.stderr);

    let summary = scratch.json("run/summary.json");
    let [low, value, high] = ["low", "value", "high"].map(|key| number(&summary["capacity"][key]));
    // So short a search nears the limit from below, and gives about 18. It must not promise more than there is.
    assert!((16.0..=20.5).contains(&value), "{}", summary["capacity"]);
    assert!(low < value && low < 20.0 && value < high, "{}", summary["capacity"]);
    assert_eq!(number(&summary["capacity"]["replicas"]), (100.0 / low).ceil());
    let stages = summary["stages"].as_array().unwrap();
    let overloaded = stages.iter().filter(|stage| stage["load"]["rate"].as_f64() > Some(30.0));
    let verdicts: Vec<_> = overloaded.map(|stage| &stage["slo"]["met"]).collect();
    assert!(!verdicts.is_empty() && verdicts.iter().all(|&met| met == false), "{verdicts:?}");
    assert!(number(&stages.last().unwrap()["started_s"]) - number(&stages[0]["started_s"]) < 15.0);

    std::fs::remove_file(scratch.path("run/summary.json")).unwrap();
    scratch.call("report run").exits(0);
    assert_eq!(scratch.json("run/summary.json")["capacity"], summary["capacity"]);
}

#[test]
fn capacity_by_concurrency_finds_the_slots_of_a_server() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --slots 3 --ttft 10ms --itl 400ms");
    scratch.write("find.toml", "by = 'concurrency'\nslo = 'ttft.p90<250ms'\nbudget = '15s'");
    scratch.call(&format!("capacity find.toml {} {SMALL}", sim.url)).exits(0);
    let capacity = &scratch.json("run/summary.json")["capacity"];
    assert_eq!(number(&capacity["value"]), 3.0, "{capacity}");
    assert_eq!(capacity["binding"], "ttft.p90<250ms");
}

#[test]
fn targets_that_fail_at_the_lowest_load_give_no_capacity() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 100ms");
    scratch
        .call(&format!("capacity {} --slo 'ttft.p50<20ms' --budget 10s {SMALL}", sim.url))
        .exits(1)
        .says("lowest load");
    assert!(scratch.json("run/summary.json")["capacity"]["value"].is_null());
}

#[test]
fn no_load_above_max_load_is_sent() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 100ms");
    let line = format!(
        "capacity {} --slo 'ttft.p50<5s' --budget 20s --by concurrency --max-load 6 {SMALL}",
        sim.url
    );
    scratch.call(&line).exits(0).says("at least concurrency 6");
    let summary = scratch.json("run/summary.json");
    assert_eq!(concurrencies(&summary).into_iter().max(), Some(6));
}

#[test]
fn a_server_that_dies_mid_search_leaves_the_findings_so_far() {
    let scratch = Scratch::new();
    let sim = scratch.sim(QUEUE);
    let line = format!("capacity {} --slo 'ttft.p50<2s' --budget 40s {SMALL}", sim.url);
    let mut child = scratch.command(&line).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("req/s: met")));
    drop(sim);
    lines.for_each(drop);
    Output::of(child).exits(1).says("stopped answering");
    assert!(number(&scratch.json("run/summary.json")["capacity"]["value"]) > 0.0);
}

#[test]
fn a_search_that_makes_no_sense_is_refused_and_a_dry_run_sends_nothing() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --log requests.jsonl");
    for (flags, cause) in [
        ("", "needs targets"),
        ("--slo ttft.p50<1s --budget 30", "unit"),
        ("--slo ttft.p50<1s --demand -1", "above zero"),
        ("--slo ttft.p50<1s --input-tokens 8,16", "--sweep"),
        ("--slo ttft.p50<1s --by concurrency --arrival constant", "--by rate"),
    ] {
        scratch.call(&format!("capacity {} {flags}", sim.url)).exits(2).says(cause);
    }
    scratch.call(&format!("run {} --sweep --rate 5", sim.url)).exits(2).says("--sweep");
    scratch
        .call(&format!("capacity {} --slo ttft.p50<1s --price-per-hour 6 --dry-run", sim.url))
        .exits(0)
        .says("10m")
        .says("1.0000");
    scratch.call(&format!("run {} --sweep --dry-run", sim.url)).exits(0).says("saturation");
    sim.stop();
    assert_eq!(scratch.read("requests.jsonl"), "");
}

#[test]
fn a_sweep_marks_the_knee_of_each_curve_and_stops_past_saturation() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --slots 2 --ttft 150ms");
    let line =
        format!("run {} --sweep --duration 1s --input-tokens 8,16 --output-tokens 2 --out run", sim.url);
    scratch.call(&line).exits(0).says("2 (knee)");
    let summary = scratch.json("run/summary.json");
    assert_eq!([&summary["knee"]["value"], &summary["further_knees"][0]["value"]], [2.0, 2.0]);
    // For each input length: two doublings past the knee, one more if a pause on this machine made a level look like
    // a gain, and then the level beside the knee.
    let levels = concurrencies(&summary);
    let curves: Vec<_> = levels.split_inclusive(|&level| level == 3).collect();
    assert_eq!(curves.len(), 2, "{levels:?}");
    assert!(curves.iter().all(|curve| matches!(curve, [1, 2, 4, 8, 3] | [1, 2, 4, 8, 16, 3])), "{levels:?}");
}
