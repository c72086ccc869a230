//! Tests of merging shards whose clocks and records are known.

use std::process::{Command, Stdio};

use record::{Entry, Moment, Quantity, Sample, Scrape, Shard};
use serde_json::Value;

use super::fake_run::{FakeRun, ORIGIN, assert_near, ms};
use crate::support::{BINARY, Output, Scratch, warnings};

/// Shard `index` of 3. Its process began `index` seconds after the first, and all start 5 s after that one.
fn shard(index: u32, ttfts: &[i64]) -> FakeRun {
    let start = 5000 - 1000 * i64::from(index);
    let mut run = FakeRun::new(&format!("id{index}"));
    run.info.shard = Some(Shard { index, count: 3 });
    run.info.origin_unix_ns = ORIGIN + ms(5000 - start).0;
    (run.info.start_at, run.stage.started) = (Some(ms(start)), ms(start));
    (0..)
        .zip(ttfts)
        .fold(run, |run, (position, &ttft)| run.reply(u64::from(index) + 3 * position, start, ttft))
}

fn three_shards() -> [FakeRun; 3] {
    [shard(0, &[100, 200, 300]), shard(1, &[400]), shard(2, &[900])]
}

fn write(scratch: &Scratch, shards: &[FakeRun]) {
    for run in shards {
        run.crash(scratch, &format!("out/{}", store::shard_folder(run.info.shard.unwrap())));
    }
}

fn summary(scratch: &Scratch) -> Value {
    scratch.json("out/summary.json")
}

#[test]
fn shards_merge_by_raw_records_on_one_clock() {
    let scratch = Scratch::new();
    write(&scratch, &three_shards());
    scratch.call("report out/shard-1-of-3").exits(0);
    scratch.call("report out").exits(0);
    let stage = scratch.stage("out");
    // The mean of the shards' medians would be 500.
    assert_near(&stage["ttft_ms"]["p50"], 300.0);
    assert_near(&stage["requests_per_s"], 5.0);
    assert_eq!(warnings(&summary(&scratch)), [""; 0]);
    let named =
        scratch.call("report out/shard-2-of-3 out/shard-0-of-3 out/shard-1-of-3 --format json").exits(0);
    assert_eq!(named.stdout, scratch.read("out/summary.json"));
    scratch.call("collect out/shard-0-of-3 out --out t.csv").exits(0).says("1 row of 1 run");
}

#[test]
fn the_servers_counters_come_from_one_shard() {
    let scratch = Scratch::new();
    let mut shards = three_shards();
    for (run, ahead) in shards.iter_mut().zip([0.0, 1.0, 2.0]) {
        let scrape = |moment, after_ms, value: f64| {
            let quantity = Some(Quantity::OutputTokens);
            let sample = Sample { name: "tokens".into(), labels: "{}".into(), le: None, value, quantity };
            let at = run.stage.started + ms(after_ms);
            Entry::Scrape(Scrape {
                stage: 0,
                moment,
                at,
                source: "/metrics".into(),
                samples: Ok(vec![sample]),
            })
        };
        let (before, after) =
            (scrape(Moment::Before, 0, 100.0 + ahead), scrape(Moment::After, 2000, 155.0 - ahead));
        run.entries.insert(0, before);
        run.entries.push(after);
    }
    write(&scratch, &shards);
    scratch.call("report out").exits(0);
    assert_eq!(scratch.stage("out")["server"]["counters"]["output_tokens"], 55);
}

#[test]
fn a_missing_shard_is_named_and_fails_the_report() {
    let scratch = Scratch::new();
    write(&scratch, &[shard(0, &[100]), shard(2, &[100])]);
    scratch.call("report out").exits(1).says("missing from the run: shard-1-of-3");
    assert_eq!(warnings(&summary(&scratch)), ["missing_shard"]);
    assert_eq!(scratch.stage("out")["requests"]["ok"], 2);
}

#[test]
fn a_late_shard_is_named_and_still_counts() {
    let scratch = Scratch::new();
    let mut shards = three_shards();
    shards[2].stage.started = shards[2].stage.started + ms(1500);
    write(&scratch, &shards);
    scratch.call("report out").exits(0).says("shard-2-of-3 began stage 0 1.50 s after");
    assert_eq!(warnings(&summary(&scratch)), ["late_shard"]);
    assert_eq!(scratch.stage("out")["requests"]["ok"], 5);
}

#[test]
fn a_shard_of_another_plan_is_named_and_left_out() {
    type Change = fn(&mut FakeRun);
    let changes: [(&str, Change); 4] = [
        ("seed", |run| run.info.seed = 9),
        ("salt", |run| run.info.salt = "other".into()),
        ("workload", |run| run.info.workload = "other".into()),
        ("plan of stages", |run| run.stage.plan.requests = Some(9)),
    ];
    for (what, change) in changes {
        let scratch = Scratch::new();
        let mut shards = three_shards();
        change(&mut shards[0]);
        write(&scratch, &shards);
        scratch.call("report out").exits(1).says(&format!("shard-0-of-3 has another {what}"));
        assert_eq!(warnings(&summary(&scratch)), ["mismatched_shard"]);
        assert_eq!(scratch.stage("out")["requests"]["ok"], 2);
    }
}

#[test]
fn a_shard_that_died_is_named() {
    let scratch = Scratch::new();
    let mut shards = three_shards();
    shards[1].stage.end = None;
    write(&scratch, &shards);
    scratch.call("report out").exits(0).says("shard-1-of-3 did not finish stage 0");
    assert_eq!(scratch.stage("out")["stop"], Value::Null);
}

#[test]
fn a_merge_removes_the_temporary_files_that_a_kill_left() {
    let scratch = Scratch::new();
    write(&scratch, &three_shards());
    let left = ["out/.tokometer-abc123.tmp", "out/shard-1-of-3/.tokometer-abc123.tmp"];
    left.iter().for_each(|name| scratch.write(name, "PAR1"));
    scratch.call("report out").exits(0);
    assert_eq!(left.map(|name| scratch.path(name).exists()), [false; 2]);
}

/// Writes `count` shards of one request each, as they are after a crash, and returns their folders.
fn many_shards(scratch: &Scratch, count: u32) -> Vec<String> {
    let crash = |index| {
        let (mut run, shard) = (FakeRun::new(&format!("id{index}")).reply(0, 0, 100), Shard { index, count });
        run.info.shard = Some(shard);
        let folder = format!("out/{}", store::shard_folder(shard));
        run.crash(scratch, &folder);
        folder
    };
    (0..count).map(crash).collect()
}

fn merge_with_open_files(scratch: &Scratch, limit: u32) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -n {limit} && exec \"$0\" report out"), BINARY]);
    Output::of(
        shell.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
    )
}

#[test]
fn more_finished_shards_merge_than_files_can_be_open() {
    let scratch = Scratch::new();
    for folder in many_shards(&scratch, 40) {
        let mut records = store::Records::open(&scratch.path(folder)).unwrap().sealing();
        while records.next_entry().unwrap().is_some() {}
        records.seal(|| Ok(())).unwrap();
    }
    merge_with_open_files(&scratch, 32).exits(0);
    assert_eq!(scratch.stage("out")["requests"]["ok"], 40);
}

#[test]
fn running_out_of_open_files_is_no_damage_and_keeps_the_summary() {
    let scratch = Scratch::new();
    many_shards(&scratch, 40);
    scratch.call("report out").exits(0);
    let whole = scratch.read("out/summary.json");
    let output = merge_with_open_files(&scratch, 32).exits(2).says("Too many open files");
    assert!(!output.stderr.contains("damaged") && !output.stderr.contains("missing"), "{}", output.stderr);
    assert_eq!(scratch.read("out/summary.json"), whole);
}

#[test]
fn a_damaged_shard_is_left_out_but_an_unreachable_one_stops_the_merge() {
    let scratch = Scratch::new();
    write(&scratch, &three_shards());
    scratch.write("out/shard-1-of-3/run.json", "{");
    scratch.call("report out").exits(1).says("shard-1-of-3 (is damaged");
    let before = scratch.read("out/summary.json");
    // A link to itself gives an error of the system, even to root.
    std::fs::remove_dir_all(scratch.path("out/shard-2-of-3")).unwrap();
    std::os::unix::fs::symlink("shard-2-of-3", scratch.path("out/shard-2-of-3")).unwrap();
    scratch.call("report out").exits(2).says("shard-2-of-3: cannot be read");
    assert_eq!(scratch.read("out/summary.json"), before);
}
