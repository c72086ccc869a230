//! Tests of `report`: rebuilding, recovery, overlays and exports.

mod baselines;
pub mod fake_run;
mod shards;
mod trends;

use std::fs;

use record::Entry;
use serde_json::{Value, json};

use self::fake_run::{FakeRun, assert_near, ms};
use crate::support::Scratch;

fn printed(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.call(line).exits(0).stdout).unwrap()
}

#[test]
fn parquet_files_give_the_same_summary_and_report_as_the_journal_did() {
    let scratch = Scratch::new();
    FakeRun::small("a").save(&scratch, "run");
    assert!(!scratch.path("run/journal.bin").exists());
    let files = ["run/summary.json", "run/report.html"];
    let first = files.map(|file| scratch.read(file));
    files.iter().for_each(|file| fs::remove_file(scratch.path(file)).unwrap());
    scratch.write("run/notes.json", "not a result");
    scratch.call("report run").exits(0).says("run/report.html");
    assert!(files.map(|file| scratch.read(file)) == first);
    assert_near(&scratch.stage("run")["ttft_ms"]["mean"], 200.0);
}

#[test]
fn a_crash_loses_only_the_entry_that_was_cut() {
    let scratch = Scratch::new();
    let mut run = FakeRun::new("a").reply(0, 0, 100);
    run.stage.end = None;
    run.entries.push(Entry::Sent { plan: fake_run::plan(1), due: ms(300), at: ms(300) });
    run.reply(1, 300, 100).crash(&scratch, "run");
    let journal = fs::read(scratch.path("run/journal.bin")).unwrap();
    scratch.write("run/journal.bin", &journal[..journal.len() - 5]);
    scratch.call("report run").exits(0).says("cut short");
    assert_eq!(scratch.stage("run")["requests"], json!({"planned": 2, "ok": 1, "failed": 0, "cancelled": 1}));
}

#[test]
fn a_damaged_entry_is_reported_and_those_after_it_count() {
    let scratch = Scratch::new();
    let mut run = FakeRun::new("a");
    run.entries.push(Entry::Sent { plan: fake_run::plan(0), due: ms(0), at: ms(0) });
    run.stage.end = None;
    run.crash(&scratch, "start");
    let before = fs::read(scratch.path("start/journal.bin")).unwrap().len();
    run.reply(0, 0, 100).reply(1, 300, 100).crash(&scratch, "run");
    let mut journal = fs::read(scratch.path("run/journal.bin")).unwrap();
    journal[before + 20] ^= 1;
    scratch.write("run/journal.bin", &journal);
    scratch.call("report run").exits(0).says("damaged in 1 place");
    assert_eq!(scratch.stage("run")["requests"], json!({"planned": 2, "ok": 1, "failed": 0, "cancelled": 1}));
    assert_eq!(fs::read(scratch.path("run/journal.damaged")).unwrap(), journal);
}

#[test]
fn a_run_that_is_being_written_is_left_alone() {
    let scratch = Scratch::new();
    let folder = store::RunFolder::create(scratch.path("run")).unwrap();
    folder.write_info(&FakeRun::new("a").info).unwrap();
    scratch.call("report run").exits(2).says("still being written");
    assert!(scratch.path("run/journal.bin").exists() && !scratch.path("run/summary.json").exists());
}

#[test]
fn figures_are_shown_and_the_journal_kept_when_results_cannot_be_saved() {
    let scratch = Scratch::new();
    FakeRun::small("a").crash(&scratch, "run");
    fs::create_dir(scratch.path("run/summary.json")).unwrap();
    scratch.call("report run").exits(1).says("summary.json: cannot be written").says("200 ms");
    fs::remove_dir(scratch.path("run/summary.json")).unwrap();
    assert!(scratch.path("run/journal.bin").exists());
    scratch.call("report run").exits(0);
    assert_eq!(scratch.stage("run")["requests"]["ok"], 2);
}

#[test]
fn what_is_no_run_is_named() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("empty")).unwrap();
    scratch.call("report empty").exits(2).says("empty: holds no run");
    scratch.call("report absent").exits(2).says("absent: cannot be read");
    FakeRun::small("a").save(&scratch, "run");
    scratch.write("run/run.json", r#"{"format": 7}"#);
    scratch.call("report run").exits(2).says("run.json: has format 7");
}

#[test]
fn an_output_replaces_neither_records_nor_an_input() {
    let scratch = Scratch::new();
    FakeRun::small("a").save(&scratch, "run");
    scratch.call("report run --out run/run.json").exits(2).says("never overwritten");
    scratch.call("collect run --out run/chunks.parquet").exits(2).says("never overwritten");
    scratch.call("report run --out t.csv").exits(0);
    scratch.call("report t.csv --out ./t.csv").exits(2).says("also an input");
}

#[test]
fn runs_tables_and_other_tools_overlay_in_one_report() {
    let scratch = Scratch::new();
    FakeRun::small("a").save(&scratch, "before");
    let mut other = FakeRun::small("b");
    other.stage.plan.model = "only-in-the-table".into();
    other.save(&scratch, "after");
    scratch.call("collect before after --out all.parquet").exits(0);
    scratch.write("v.json", crate::collect::samples::vllm().to_string());
    scratch.call("report before all.parquet v.json --out both.html").exits(0).says("3 runs");
    let html = scratch.read("both.html");
    assert!(["before", "only-in-the-table", "v.json (vllm)"].iter().all(|name| html.contains(name)));
    scratch.call("report before after").exits(0).says("overlay.html");
    assert!(scratch.read("overlay.html").contains("only-in-the-table"));
}

#[test]
fn other_formats_go_to_standard_output_and_change_nothing() {
    let scratch = Scratch::new();
    FakeRun::small("a").crash(&scratch, "run");
    assert_near(&printed(&scratch, "report run --format json")["stages"][0]["e2e_ms"]["max"], 400.0);
    assert!(scratch.call("report run --format markdown").exits(0).stdout.starts_with("## m"));
    assert_eq!(scratch.call("report run --format csv").exits(0).stdout.lines().count(), 2);
    assert_eq!(fs::read_dir(scratch.path("run")).unwrap().count(), 2);
}

#[test]
fn definitions_restate_a_run_under_the_tools_own_names() {
    let scratch = Scratch::new();
    FakeRun::small("a").save(&scratch, "run");
    // GuideLLM's TPOT takes in the TTFT: (200 + 400) ms over 22 tokens.
    let stage = &printed(&scratch, "report run --definitions guidellm --format json")["stages"][0];
    let tpot = stage["measures"].as_array().unwrap().iter().find(|it| it["name"] == "time_per_output_token");
    assert_near(&tpot.unwrap()["ms"]["mean"], 600.0 / 22.0);
    scratch.call("report run --definitions guidellm").exits(0).says("27.3 ms");
    scratch.call("report run --definitions vllm --format csv").exits(0).says("e2el_ms_p99");
    scratch.call("report run --definitions vllm --out a.html").exits(2).says("--format");
    scratch.write("v.json", crate::collect::samples::vllm().to_string());
    scratch.call("report v.json --definitions aiperf").exits(2).says("no raw records");
}

#[test]
fn an_export_has_the_other_tools_keys_and_formulas() {
    let scratch = Scratch::new();
    let mut run = FakeRun::small("a");
    run.info.tags = [("tp".into(), "2".into()), ("completed".into(), "tag".into())].into();
    run.save(&scratch, "run");
    let vllm = printed(&scratch, "report run --format vllm");
    let keys = ["date", "completed", "failed", "request_rate", "max_concurrency", "tp"];
    assert_eq!(json!(keys.map(|key| &vllm[key])), json!(["20250301-120030", 2, 1, "inf", 2, "2"]));
    assert_near(&vllm["median_ttft_ms"], 200.0);
    assert_near(&vllm["output_throughput"], 22.0 / 1.4);

    let theirs = printed(&scratch, "report run --format inference-benchmarker");
    let result = &theirs["results"][0];
    assert_eq!((&theirs["config"]["meta"]["tp"], &result["total_tokens_sent"]), (&json!("2"), &json!(128)));
    assert_near(&result["time_to_first_token_ms"]["p60"], 220.0);
    assert_near(&result["inter_token_latency_ms"]["avg"], 10.0);
}

#[test]
fn an_export_reads_back_and_is_not_counted_beside_its_run() {
    let scratch = Scratch::new();
    FakeRun::small("a").save(&scratch, "run");
    scratch.call("report run --format vllm --out exported").exits(0);
    scratch.call("report run --format inference-benchmarker --out exported").exits(0);
    scratch.call("collect exported --strict --out t.csv").exits(0).says("2 rows");
    scratch.call("collect . --out t.csv").exits(0).says("1 row of 1 run");
}
