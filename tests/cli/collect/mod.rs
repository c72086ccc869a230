//! Tests of `collect`: other tools' results, bad input, and tables that read back.

pub mod samples;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::json;

use crate::report::fake_run::FakeRun;
use crate::support::Scratch;

type Row = BTreeMap<String, String>;

/// The rows of a CSV file.
pub fn rows(scratch: &Scratch, name: &str) -> Vec<Row> {
    csv::Reader::from_path(scratch.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
}

/// `expected` lists cells as `column=value`, with spaces between them.
#[track_caller]
fn assert_cells(row: &Row, expected: &str) {
    let names = expected.split_whitespace().map(|pair| pair.split_once('=').unwrap().0);
    let found: Vec<_> = names.map(|name| format!("{name}={}", row[name])).collect();
    assert_eq!(found, expected.split_whitespace().collect::<Vec<_>>(), "{row:?}");
}

/// A scratch folder whose `in` holds one result of each other tool.
fn four_tools() -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("in/deep")).unwrap();
    scratch.write("in/a.json", samples::aiperf().to_string());
    scratch.write("in/b.JSON", samples::benchmarker().to_string());
    scratch.write("in/c.json", format!("{:#}", samples::guidellm()));
    scratch.write("in/deep/d.json", samples::vllm().to_string());
    scratch
}

#[test]
fn every_tool_maps_onto_our_columns_by_meaning() {
    let scratch = four_tools();
    scratch.call("collect in --device H100 --out t.csv").exits(0);
    let rows = rows(&scratch, "t.csv");
    let own = [
        "tool=aiperf run_id=abc itl_ms_p50=9.0",
        "tool=inference-benchmarker run_id=nightly itl_ms_p50= engine=tgi ttfo_ms_p50=80.0",
        "tool=guidellm run_id=xyz itl_ms_p50= tool_version=0.7.3",
        "tool=vllm itl_ms_p50=9.0 tp=2 goodput_per_s=3.5",
    ];
    assert_eq!(rows.len(), own.len());
    for (row, own) in rows.iter().zip(own) {
        assert_cells(row, own);
        assert_cells(
            row,
            "model=m device=H100 concurrency=4 rate= duration_s=2.0 requests_ok=8 requests_failed=2 error_rate=0.2
             requests_per_s=4.0 output_tokens_per_s=80.0 input_tokens_mean=64.0 output_tokens_mean=20.0
             ttft_ms_p50=80.0 ttft_ms_max= tpot_ms_p50=10.0 e2e_ms_p50=270.0",
        );
    }
}

#[test]
fn our_run_gives_its_figures_and_keeps_its_own_tags() {
    let scratch = Scratch::new();
    let mut run = FakeRun::small("a");
    run.info.tags = [("device".into(), "A100".into()), ("team".into(), "=cmd()".into())].into();
    run.info.target.engine = record::Engine::Sglang;
    run.save(&scratch, "saved");
    run.info.id = "b".into();
    run.crash(&scratch, "crashed");
    scratch.call("collect . --device H100 --out t.csv").exits(0).says("2 rows");
    for row in rows(&scratch, "t.csv") {
        assert_cells(
            &row,
            "tool=tokometer started=2025-03-01T12:00:30Z engine=sglang device=A100 tag_team='=cmd()",
        );
        assert_cells(&row, "requests_ok=2 ttft_ms_mean=200.0 tpot_ms_p50=10.0 total_output_tokens=22");
    }
    scratch.call("collect saved --columns inference-benchmarker --out t.csv").exits(0);
    assert_cells(&rows(&scratch, "t.csv")[0], "id=throughput max_vus=2 time_to_first_token_ms_p80=260.0");
}

#[test]
fn inference_benchmarkers_table_keeps_warm_ups_and_is_null_where_nothing_succeeded() {
    let scratch = Scratch::new();
    let mut result = samples::benchmarker();
    let mut failed = result["results"][0].clone();
    for (key, value) in [("successful_requests", 0), ("total_tokens", 0), ("total_tokens_sent", 0)] {
        failed[key] = value.into();
    }
    failed["id"] = "warmup".into();
    result["results"].as_array_mut().unwrap().push(failed);
    scratch.write("r.json", result.to_string());
    scratch.call("collect r.json --columns inference-benchmarker --out theirs.csv").exits(0);
    let theirs = rows(&scratch, "theirs.csv");
    assert_cells(
        &theirs[0],
        "error_rate=20.0 prompt_tokens=64.0 decoded_tokens=20.0 e2e_latency_ms_p60=271.0",
    );
    assert_cells(&theirs[1], "id=warmup error_rate=100.0 prompt_tokens= decoded_tokens= e2e_latency_ms_p50=");
    scratch.call("collect theirs.csv --out ours.csv").exits(0);
    assert_cells(
        &rows(&scratch, "ours.csv")[1],
        "warmup=true error_rate=1.0 ttft_ms_p50= input_tokens_mean=",
    );
    assert_eq!(scratch.call("report r.json --format csv").exits(0).stdout.lines().count(), 2);
}

#[test]
fn an_unrelated_file_is_skipped_and_a_damaged_one_is_named() {
    let scratch = four_tools();
    scratch.write("in/package.json", r#"{"name": "x", "results": [1], "benchmarks": [{}]}"#);
    scratch.call("collect in --strict --out t.csv").exits(0).says("in/package.json: skipped");
    let before = scratch.read("t.csv");

    let mut wrong = samples::vllm();
    wrong["completed"] = json!(-1);
    scratch.write("in/wrong.json", wrong.to_string());
    scratch.write("in/cut.json", "{\n \"config\": {\n");
    scratch.write("in/deep.json", "[".repeat(100_000));
    scratch.write("in/newer.json", r#"{"format": 2, "run_id": "x"}"#);
    scratch.call("collect in --strict --out strict.csv").exits(2).says("in/cut.json:3: is cut short");
    assert!(!scratch.path("strict.csv").exists());
    let output = scratch.call("collect in --out t.csv").exits(0).says("4 unreadable results");
    output.says("in/wrong.json").says("`completed`").says("in/newer.json: has format 2");
    assert_eq!(scratch.read("t.csv"), before);
}

#[test]
fn with_nothing_to_collect_an_earlier_table_stays() {
    let scratch = Scratch::new();
    scratch.write("t.csv", "kept");
    scratch.call("collect . --out t.csv").exits(2).says("no results");
    scratch.call("collect absent --out t.csv").exits(2).says("absent");
    scratch.call("collect . --out t.xlsx").exits(2).says(".parquet or .csv");
    assert_eq!(scratch.read("t.csv"), "kept");
}

#[test]
fn appended_results_survive_a_damaged_line_and_pythons_nan() {
    let scratch = Scratch::new();
    let first = samples::vllm().to_string();
    let later = first
        .replace("\"duration\":2.0", "\"duration\":3.0")
        .replace("\"inf\"", "Infinity")
        .replace("9.0", "NaN");
    scratch.write("v.json", format!("{first}\r\n{}\r\n\r\n{later}", &first[..50]));
    scratch.call("collect v.json --out t.csv").exits(0).says("v.json:2").says("2 rows");
    assert_cells(&rows(&scratch, "t.csv")[1], "duration_s=3.0 itl_ms_p50= rate=");
}

#[test]
fn a_run_counts_once_however_often_it_is_found() {
    let scratch = four_tools();
    FakeRun::small("a").save(&scratch, "in/run");
    FakeRun::small("a").crash(&scratch, "in/run-copy");
    scratch.write("in/summary-copy.json", scratch.read("in/run/summary.json"));
    scratch.write("in/reformatted.json", format!("\u{feff}{:#}", samples::vllm()));
    std::os::unix::fs::symlink("..", scratch.path("in/deep/loop")).unwrap();
    scratch.call("collect in --out in/t.csv").exits(0).says("5 rows");
    scratch
        .call("collect in/t.csv in/deep in in/a.json in/run/summary.json --out in/t.csv")
        .exits(0)
        .says("5 rows");

    // The same name does not make another night's run a copy.
    scratch.write("in/next.json", samples::benchmarker().to_string().replace("2000", "2001"));
    scratch.call("collect in --out in/t.csv").exits(0).says("6 rows");
}

#[test]
fn a_table_reads_back_whole_also_as_a_spreadsheet_saves_it() {
    let scratch = four_tools();
    let mut run = FakeRun::small("a");
    run.stage.plan.model = "-café".into();
    run.save(&scratch, "in/run");
    scratch.call("collect in --out t.csv").exits(0);
    scratch.call("collect in --out t.parquet").exits(0);
    let table = scratch.read("t.csv");
    let (header, body) = table.split_once('\n').unwrap();
    let sheet =
        format!("My runs\n\n{}\n,,\n{body}", header.to_uppercase()).replace(',', ";").replace("0.2;", "0,2;");
    let utf16 = format!("\u{feff}{}", sheet.replace('\n', "\r\n"));
    scratch.write("sheet.csv", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let without_warnings = |name| {
        let mut rows = rows(&scratch, name);
        rows.iter_mut().for_each(|row| drop(row.remove("warnings")));
        rows
    };
    for input in ["t.csv", "t.parquet", "sheet.csv"] {
        scratch.call(&format!("collect {input} --strict --out again.csv")).exits(0);
        assert_eq!(without_warnings("again.csv"), without_warnings("t.csv"), "{input}");
    }
    scratch.write("bad.csv", table.replace(",270.0,", ",slow,"));
    scratch.call("collect bad.csv --out again.csv").exits(2).says("bad.csv:3: `e2e_ms_mean` is \"slow\"");
}

#[test]
#[ignore = "needs pandas, pyarrow and duckdb in the Python that TOKOMETER_PYTHON names"]
fn pandas_and_duckdb_read_every_parquet_file() {
    let scratch = four_tools();
    FakeRun::small("a").save(&scratch, "in/run");
    scratch.call("collect in --out all.parquet").exits(0);
    scratch.call("collect in --columns inference-benchmarker --out theirs.parquet").exits(0);
    let root = env!("CARGO_MANIFEST_DIR");
    let python = std::env::var_os("TOKOMETER_PYTHON").unwrap_or("python3".into());
    let output = Command::new(python)
        .arg(format!("{root}/tests/cli/collect/read_parquet.py"))
        .args([scratch.path(""), format!("{root}/crates/store/tests/store/data/format-1/sealed").into()])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
