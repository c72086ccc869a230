//! Answers that people act on: the fleet that a demand takes, and the requests behind a bad p99.

use std::fs::File;
use std::time::Duration;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use crate::compare::conform;
use crate::scripted::{Scripted, final_events, succeed, token_event};
use crate::support::{Scratch, number};

const SHORT: &str = "--input-tokens 16 --output-tokens 2";

#[test]
fn a_demand_in_requests_is_not_taken_for_sessions() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 5ms");
    let line = format!(
        "capacity {} {SHORT} --slo ttft.p50<5s --turns 4 --max-load 10 --budget 15s --price-per-hour 2",
        sim.url
    );
    let output = scratch.call(&format!("{line} --demand 390req/s --out requests")).exits(0);
    let opening: String = output.stdout.lines().take(12).collect::<Vec<_>>().join(" ");
    for words in ["sessions/s (", "To carry 390 requests/s (97.5 sessions/s) takes", "an hour,", "a month."] {
        assert!(opening.contains(words), "{words}: {}", output.stdout);
    }
    let summary = scratch.json("requests/summary.json");
    conform::validate(&summary);
    let capacity = &summary["capacity"];
    let replicas = (97.5 / number(&capacity["low"])).ceil();
    assert_eq!(number(&capacity["replicas"]), replicas);
    assert_eq!(
        [number(&capacity["cost"]["per_hour"]), number(&capacity["cost"]["per_month"])],
        [2.0 * replicas, 1460.0 * replicas]
    );
    // 390 requests a second of two tokens each.
    let wanted = 2.0 * replicas / (390.0 * 2.0 * 3600.0 / 1e6);
    assert!((number(&capacity["cost"]["per_million_output_tokens"]) / wanted - 1.0).abs() < 1e-6);

    scratch
        .call(&format!("{line} --demand 390 --out sessions"))
        .exits(0)
        .says("390 sessions/s (1,560 requests/s)")
        .says("390req/s");
}

#[test]
fn a_limit_that_429s_set_says_so_and_its_recovery_checks_are_not_shown() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 50ms --slots 4 --max-queue 0");
    let line = format!("capacity {} {SHORT} --slo ttft.p90<5s --budget 20s --out run", sim.url);
    let output = scratch.call(&line).exits(0).says("The server's 429s").says("% failed");
    let summary = scratch.json("run/summary.json");
    assert_eq!(summary["capacity"]["limited_by"], "rate_limit");
    let stages = summary["stages"].as_array().unwrap();
    assert!(stages.iter().any(|stage| stage["trial"]["kind"] == "recovery_check"));
    assert!(
        !output.stdout.contains("concurrency 1") && !output.stdout.contains("s: Prefill-bound"),
        "{}",
        output.stdout
    );
}

#[test]
fn slow_prompts_lead_to_their_rows_their_ids_and_their_text() {
    let scratch = Scratch::new();
    let server = Scripted::start(|request, socket| {
        if !request.body.to_string().contains("walrus") {
            return succeed(socket);
        }
        std::thread::sleep(Duration::from_secs(2));
        stub::Reply::ok(token_event() + &final_events()).header("request-id", "req_slow").send(socket)
    });
    let row = |row: u32| {
        format!(
            "t{row},Question {row} on the {} for sk-secret-0123456789\n",
            if row.is_multiple_of(20) { "walrus" } else { "seal" }
        )
    };
    scratch.write("p.csv", "ID,prompt\n\n".to_owned() + &(1..=60).map(row).collect::<String>());
    let flags =
        "--model m --api-key sk-secret-0123456789 --workload p.csv --shuffle -c 8 --save-text --out run";
    let output = scratch.call(&format!("run {} {flags}", server.url)).exits(0).says("The slowest requests");
    assert!(!output.stderr.contains("not used"), "{}", output.stderr);

    let stage = scratch.stage("run");
    let of = |it: &serde_json::Value| {
        json!([it["source_row"], it["source_line"], it["source_id"], it["server_request_id"]])
    };
    let mut slowest: Vec<_> = stage["slowest"].as_array().unwrap()[..3].iter().map(of).collect();
    slowest.sort_by_key(ToString::to_string);
    assert_eq!(slowest, [20, 40, 60].map(|row| json!([row, row + 2, format!("t{row}"), "req_slow"])));
    assert_eq!(stage["tail"]["requests"], 3);

    let texts = SerializedFileReader::new(File::open(scratch.path("run/texts.parquet")).unwrap()).unwrap();
    let rows: Vec<_> = texts.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect();
    let slow = rows.iter().find(|row| row.contains("\"t40\"")).unwrap();
    assert!(
        rows.len() == 60 && slow.contains("Question 40 on the walrus for [hidden]") && slow.contains(" word"),
        "{slow}"
    );
}

#[test]
fn no_text_is_saved_unasked_and_cached_input_has_its_own_price() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let flags = "-c 1 -n 4 --prefix-tokens 500 --price-input 1000000 --price-cached 100000 --out run";
    scratch.call(&format!("run {} {SHORT} {flags}", sim.url)).exits(0).says("input included");
    assert!(!scratch.path("run/texts.parquet").exists());
    let stage = scratch.stage("run");
    let (input, cached) =
        (number(&stage["total_input_tokens"]), 4.0 * number(&stage["cached_tokens"]["mean"]));
    assert!(
        cached > 1400.0 && (number(&stage["cost"]["total"]) - (input - 0.9 * cached)).abs() < 1e-6,
        "{stage:#}"
    );
}
