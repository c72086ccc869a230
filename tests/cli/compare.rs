//! `compare` and `summary.json`, on runs against the simulator.

#[path = "../../crates/analysis/tests/analysis/conform.rs"]
pub mod conform;

use serde_json::Value;

use crate::support::Scratch;

const LOAD: &str = "--concurrency 4 --requests 24 --input-tokens 16 --output-tokens 4";

/// Saves runs against a simulator whose first token takes `ttft`.
fn save(scratch: &Scratch, ttft: &str, flags: &str, names: &[&str]) {
    let sim = scratch.sim(&format!("--ttft {ttft} --itl 5ms"));
    for name in names {
        scratch.call(&format!("run {} {flags} --out {name}", sim.url)).exits(0);
    }
}

#[test]
fn a_slower_server_fails_and_a_faster_or_equal_one_passes() {
    let scratch = Scratch::new();
    save(&scratch, "10ms", LOAD, &["fast"]);
    save(&scratch, "300ms", LOAD, &["slow"]);
    scratch.call("compare fast slow").exits(1).says("REGRESSION").says("run-to-run noise");
    scratch.call("compare slow fast --gate ttft,e2e,throughput").exits(0).says("better");
    scratch.call("compare fast fast").exits(0).says("no clear change");
    for gates in ["ttft.p99", "ttft.p99,error_rate"] {
        let output = scratch.call(&format!("compare fast slow --gate {gates}")).exits(2);
        output.says("No verdict").says("too little data to judge TTFT p99");
    }
    scratch.call("compare fast fast --gate goodput").exits(2).says("No verdict");
    scratch.call("compare fast slow --gate error_rate").exits(0).says("worse");
    scratch.call("compare fast slow --gate ttft.p50 --threshold 10000%").exits(0);
    scratch.call("compare fast slow --format markdown").exits(1).says("| TTFT p50 |");

    let output = scratch.call("compare fast slow --format json").exits(1);
    let comparison: Value = serde_json::from_str(&output.stdout).unwrap();
    let ttft = &comparison["stages"][0]["changes"][0];
    assert_eq!((&ttft["figure"], &ttft["regression"]), (&"ttft_ms.p50".into(), &true.into()));
    assert_eq!(ttft["new"], scratch.stage("slow")["ttft_ms"]["p50"]);
}

#[test]
fn noise_that_leaves_room_for_a_regression_is_inconclusive() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --prefill 20us --itl 1ms");
    let load = "-c 4 -n 40 --input-tokens 20..4000 --output-tokens 4 --price-per-hour 2";
    for seed in [1, 2] {
        scratch.call(&format!("run {} {load} --seed {seed} --out run{seed}", sim.url)).exits(0);
    }
    let line = "compare run1 run2 --gate ttft.mean --threshold 1%";
    scratch.call(line).exits(0).says("Inconclusive").says("Cost");
    scratch.call(&format!("{line} --fail-inconclusive")).exits(1);
    scratch.call(&format!("{line},ttft.mean=2000% --fail-inconclusive")).exits(0).says("No regression");
}

#[test]
fn repeats_come_as_a_folder_a_list_flags_or_stages_and_count_once() {
    let scratch = Scratch::new();
    let load = "--concurrency 2 --requests 2 --input-tokens 16 --output-tokens 2";
    save(&scratch, "5ms", load, &["base/a", "base/b"]);
    save(&scratch, "5ms", &format!("{load} --repeat 3"), &["new"]);
    std::fs::create_dir(scratch.path("copy")).unwrap();
    for file in std::fs::read_dir(scratch.path("base/a")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), scratch.path("copy").join(file.file_name())).unwrap();
    }
    for sides in ["base new", "base/a,base/b new", "--base base/a base/b copy --new new"] {
        let output = scratch.call(&format!("compare {sides} --gate error_rate --format json")).exits(0);
        let stage = serde_json::from_str::<Value>(&output.stdout).unwrap()["stages"][0].take();
        let counts = ["base_runs", "new_runs", "noise"].map(|key| stage[key].to_string());
        assert_eq!(counts, ["2", "3", "\"between_runs\""], "{sides}");
    }
}

#[test]
fn what_cannot_be_compared_is_named() {
    let scratch = Scratch::new();
    save(&scratch, "1ms", "--concurrency 1 --requests 2 --input-tokens 16 --output-tokens 2", &["one"]);
    save(&scratch, "1ms", "--concurrency 2 --requests 2 --input-tokens 16 --output-tokens 2", &["two"]);
    save(&scratch, "1ms", "--concurrency 1 --requests 2 --input-tokens 64 --output-tokens 2", &["long"]);
    std::fs::create_dir(scratch.path("empty")).unwrap();
    scratch.call("compare one long").exits(0).says("workloads differ");
    save(&scratch, "400ms", "--concurrency 1 --requests 2 --input-tokens 16 --output-tokens 2", &["slow"]);
    scratch.call("compare one slow").exits(2).says("too little data to judge TTFT p50");
    scratch.call("compare one two").exits(2).says("no stage in common").says("concurrency 2");
    scratch.call("compare one nowhere").exits(2).says("nowhere");
    scratch.call("compare one empty").exits(2).says("empty: holds no run folder");
    scratch.call("compare one").exits(2).says("<NEW>");
    scratch.call("compare one two --gate speed").exits(2).says("ttft");
    scratch.call("compare one two --threshold 5").exits(2).says("5%");
}

#[test]
fn real_summaries_conform_to_the_published_schema() {
    let scratch = Scratch::new();
    for (name, server) in [("plain", "--fault http_503=20% --fault-after 8"), ("split", "--disaggregated")] {
        let sim = scratch.sim(&format!("--instant {server}"));
        let flags = "--turns 2 --slo e2e.p50<20s --price-per-hour 2 --tag gpu=none";
        scratch.call(&format!("run {} {LOAD} {flags} --out {name}", sim.url)).exits(0);
        conform::validate(&scratch.json(&format!("{name}/summary.json")));
        let stage = scratch.stage(name);
        assert!(["server", "slo", "cost"].iter().all(|key| stage[key].is_object()), "{stage:#}");
    }
}
