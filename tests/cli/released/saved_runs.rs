//! Files that the released binary wrote still give the same figures, and still repeat their runs.
//!
//! `files/README.md` says how each was made.

use std::fs;
use std::path::Path;

use record::{Exchange, Nanos, Planned};
use serde_json::{Value, json};

use crate::support::Scratch;

/// Sums in another order may differ by this share.
const ROUNDING: f64 = 1e-12;

/// A scratch folder with a copy of `files/`, since `report` writes to a run's folder.
fn released_files() -> Scratch {
    fn copy(from: &Path, to: &Path) {
        if from.is_file() {
            fs::copy(from, to).unwrap();
            return;
        }
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy(&entry.path(), &to.join(entry.file_name()));
        }
    }
    let scratch = Scratch::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/released/files"), &scratch.path(""));
    scratch
}

/// Lists each value in `released` that `today` lacks or has changed. Today's may have more keys.
fn differences(path: &str, released: &Value, today: Option<&Value>) -> Vec<String> {
    match (released, today) {
        (Value::Object(fields), Some(Value::Object(now))) => {
            // Sentences for people may be reworded.
            let compared = fields.iter().filter(|(key, _)| !["message", "remedy"].contains(&key.as_str()));
            compared
                .flat_map(|(key, field)| differences(&format!("{path}.{key}"), field, now.get(key)))
                .collect()
        }
        // Today's checks may find more to warn of, but each released warning must stay.
        (Value::Array(warnings), Some(Value::Array(now))) if path.ends_with(".warnings") => {
            let lost = warnings.iter().filter(|old| now.iter().all(|new| new["code"] != old["code"]));
            lost.map(|old| format!("{path} has lost {}", old["code"])).collect()
        }
        (Value::Array(items), Some(Value::Array(now))) if items.len() == now.len() => {
            let pairs = items.iter().zip(now).enumerate();
            pairs
                .flat_map(|(index, (old, new))| differences(&format!("{path}[{index}]"), old, Some(new)))
                .collect()
        }
        (_, Some(now)) if released == now || is_rounding(released, now) => Vec::new(),
        (_, Some(now)) => vec![format!("{path} was {released}, and is {now}")],
        (_, None) => vec![format!("{path} is gone")],
    }
}

fn is_rounding(released: &Value, today: &Value) -> bool {
    let numbers = released.as_f64().zip(today.as_f64()).filter(|_| released.is_f64());
    numbers.is_some_and(|(old, new)| (new - old).abs() <= ROUNDING * old.abs())
}

#[track_caller]
fn assert_unchanged(released: &Value, today: &Value) {
    let found = differences("$", released, Some(today));
    assert!(found.is_empty(), "{found:#?}");
}

/// What was planned for each request of a run: all that its seed decides.
fn plans(scratch: &Scratch, run: &str) -> Vec<record::Planned> {
    scratch.requests(run).into_iter().map(|Exchange { request, .. }| request.plan).collect()
}

#[test]
fn a_changed_or_lost_figure_is_a_difference_and_a_new_one_is_not() {
    let released = json!({"stages": [{"p50": 1.5, "p99": null, "warnings": [{"code": "a"}]}]});
    let count = |stage: Value| differences("$", &released, Some(&json!({"stages": [stage]}))).len();
    assert_eq!(
        count(json!({"p50": 1.5, "p99": null, "max": 2, "warnings": [{"code": "b"}, {"code": "a"}]})),
        0
    );
    assert_eq!(count(json!({"p50": 1.500_001, "warnings": []})), 3);
}

#[test]
fn a_finished_run_gives_every_figure_of_its_released_summary() {
    let scratch = released_files();
    for run in ["finished", "mix"] {
        let summary = format!("{run}/summary.json");
        let released = scratch.json(&summary);
        let read_back = scratch.call(&format!("report {summary} --format json")).exits(0).stdout;
        assert_unchanged(&released, &serde_json::from_str(&read_back).unwrap());

        fs::remove_file(scratch.path(&summary)).unwrap();
        scratch.call(&format!("report {run}")).exits(0);
        assert_unchanged(&released, &scratch.json(&summary));
    }
}

#[test]
fn a_killed_run_is_recovered_with_the_figures_that_the_released_binary_recovered() {
    let scratch = released_files();
    // The first report reads the journal, and the second the Parquet files that the first made of it.
    for has_journal in [true, false] {
        assert_eq!(scratch.path("killed/journal.bin").exists(), has_journal);
        scratch.call("report killed").exits(0).says("was killed");
        assert_unchanged(&scratch.json("killed-summary.json"), &scratch.json("killed/summary.json"));
        fs::remove_file(scratch.path("killed/summary.json")).unwrap();
    }
}

#[test]
fn a_released_run_json_or_scenario_plans_the_same_requests_again() {
    let scratch = released_files();
    // As in the original, because a later turn's length counts the earlier answers without their reasoning.
    let sim = scratch.sim("--instant --reasoning-tokens 2");
    for (source, original, again) in
        [("finished/run.json", "finished", "a"), ("mix/run.json", "mix", "b"), ("mix.toml", "mix", "c")]
    {
        scratch.call(&format!("run {} {source} --out {again}", sim.url)).exits(0);
        // The original met faults, and a turn that follows a failed one is not sent.
        let (sent, sent_again) = (plans(&scratch, original), plans(&scratch, again));
        let not_sent = scratch.stage(original)["turns_not_sent"].as_u64().unwrap() as usize;
        assert_eq!(sent_again.len(), sent.len() + not_sent, "{source}");
        for plan in &sent {
            // The released version did not record how a turn depends on others.
            let again = sent_again[plan.index as usize].clone();
            let again = Planned {
                waits_for: Vec::new(),
                extends: None,
                pause: Nanos::ZERO,
                live_history: false,
                ..again
            };
            assert_eq!(&again, plan, "{source}");
        }

        let [released, today] = [original, again].map(|run| scratch.json(&format!("{run}/run.json")));
        for key in ["seed", "tags", "workload", "slo", "max_error_rate", "prices"] {
            assert_eq!(today[key], released[key], "{source}: {key}");
        }
        let stage_plans = |info: &Value| -> Value {
            info["stages"].as_array().unwrap().iter().map(|stage| stage["plan"].clone()).collect()
        };
        assert_unchanged(&stage_plans(&released), &stage_plans(&today));
    }
}

#[test]
fn the_run_json_of_a_killed_run_repeats_the_requests_that_it_had_sent() {
    let scratch = released_files();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("run {} killed/run.json --out again", sim.url)).exits(0);
    scratch.call("report killed").exits(0);
    let (sent, again) = (plans(&scratch, "killed"), plans(&scratch, "again"));
    assert!(!sent.is_empty() && sent.len() < again.len(), "{} of {}", sent.len(), again.len());
    assert_eq!(sent, again[..sent.len()]);
}

#[test]
fn a_released_workload_file_reads_the_same_and_its_seed_writes_it_again() {
    let scratch = released_files();
    let profile = scratch.call("workload workload.jsonl --json").exits(0).stdout;
    assert_unchanged(&scratch.json("workload-profile.json"), &serde_json::from_str(&profile).unwrap());

    let flags =
        "--requests 8 --rate 50 --input-tokens 5..20 --output-tokens 2..6 --turns 1..2 --seed 3 --salt fixed";
    scratch.call(&format!("workload {flags} --out again.jsonl")).exits(0);
    assert_eq!(scratch.json_lines("again.jsonl"), scratch.json_lines("workload.jsonl"));
}
