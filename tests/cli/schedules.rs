//! Loads that change within a stage, start gradually, or stay within a quota.

use record::Nanos;
use serde_json::Value;

use crate::compare::conform;
use crate::support::{Scratch, number, warnings};

const SHORT: &str = "--input-tokens 16 --output-tokens 2";

fn due_ms(scratch: &Scratch, run: &str) -> Vec<f64> {
    let mut dues: Vec<Nanos> = scratch.requests(run).iter().map(|it| it.request.due).collect();
    dues.sort();
    dues.iter().map(|&due| (due - dues[0]).ms()).collect()
}

#[test]
fn a_spike_leaves_a_backlog_and_the_run_says_how_long_that_lasted() {
    let scratch = Scratch::new();
    // It serves at most ten a second. The spike leaves 20 waiting, which take 2.5 s to clear at a net eight a second.
    let sim = scratch.sim("--instant --ttft 100ms --slots 1");
    let flags = "--rate 2:2s+30:1s+2:6s --arrival constant --slo ttft.p50<20s";
    scratch
        .call(&format!("run {} {SHORT} {flags} --out run", sim.url))
        .exits(0)
        .says("to recover from the spike")
        .says("By step");
    conform::validate(&scratch.json("run/summary.json"));
    let stage = scratch.stage("run");
    let steps = stage["steps"].as_array().unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(|step| number(&step["requests"]["ok"]))), [4.0, 30.0, 12.0]);
    assert_eq!(
        (&stage["load"]["schedule"], &steps[1]["recovery"]),
        (&"2:2s+30:1s+2:6s".into(), &Value::Null)
    );
    assert!(number(&steps[2]["ttft_ms"]["max"]) > 1800.0, "{steps:#?}");
    assert!((2.0..5.0).contains(&number(&steps[2]["recovery"]["after_s"])), "{steps:#?}");
    assert!(!warnings(&stage).contains(&"not_steady"));
}

#[test]
fn a_schedule_of_streams_follows_its_steps_in_one_stage() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 200ms");
    scratch.call(&format!("run {} {SHORT} --concurrency 1:1s+6:1s+1:1s --out run", sim.url)).exits(0);
    let requests: Vec<_> = scratch.requests("run").into_iter().map(|it| it.request).collect();
    let start = requests.iter().map(|it| it.due).min().unwrap();
    let open_at = |ms: i64| {
        let at = start + Nanos::from_millis(ms);
        requests.iter().filter(|it| it.due <= at && at < it.ended).count()
    };
    assert_eq!([500, 1500, 2800].map(open_at), [1, 6, 1]);
}

#[test]
fn a_bad_schedule_is_refused() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("--rate 5:30", "needs a unit"),
        ("--rate 5:1s+9", "LEVEL:DURATION"),
        ("--rate 5:1s,9", "one stage"),
        ("-c 2:1s --ramp-up 100ms", "open it with a ramp"),
        ("--rate 5 --ramp-up 1s", "needs --concurrency"),
        ("-c 4 --duration 1s --ramp-up 2s", "shorter than"),
    ] {
        scratch.call(&format!("run 127.0.0.1:1 {flags} --dry-run")).exits(2).says(cause);
    }
    let line = "run 127.0.0.1:1 --rate 5:30s+5..40:2m+40:1m --arrival constant --dry-run";
    scratch.call(line).exits(0).says("for 210 s: 5250 requests");
}

#[test]
fn an_opening_burst_that_fails_a_target_is_named_and_a_ramp_up_avoids_it() {
    let scratch = Scratch::new();
    // Prompts are prefilled one after another, so the last of the eight first ones waits 800 ms.
    let sim = scratch.sim("--instant --prefill 100us --itl 50ms");
    let line =
        format!("run {} -c 8 -n 32 --input-tokens 1000 --output-tokens 20..40 --slo ttft.p95<520ms", sim.url);
    scratch.call(&format!("{line} --out burst")).exits(1).says("warning opening_burst").says("--ramp-up");
    scratch.call(&format!("{line} --ramp-up 1600ms --out ramped")).exits(0);
    assert!(!warnings(&scratch.stage("ramped")).contains(&"opening_burst"));
    assert!(due_ms(&scratch, "ramped")[3] > 500.0);
}

#[test]
fn a_quota_spaces_the_requests_and_says_so() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    // Each of these allows ten requests a second.
    for (name, flags) in [("a", "-c 8 --limit-rpm 600"), ("b", "--rate 500 --limit-tpm 10800")] {
        scratch
            .call(&format!("run {} {SHORT} -n 8 {flags} --out {name}", sim.url))
            .exits(0)
            .says("quota_paced");
        let dues = due_ms(&scratch, name);
        assert!(dues.len() == 8 && dues.windows(2).all(|pair| pair[1] - pair[0] >= 100.0), "{dues:?}");
    }
}
