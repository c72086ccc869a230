//! `report.html` as a run writes it, and as a browser shows it.

mod reader;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::Scratch;

/// Text that would run as a script if the page did not escape it.
const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";
const QUICK: &str = "--input-tokens 32 --output-tokens 8 --requests 24";

/// What a script of `crates/report/web/test` saw of a report, which must have loaded offline and without an error.
pub fn in_browser<'a>(script: &str, report: &Path, arguments: impl IntoIterator<Item = &'a str>) -> Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/report/web/test").join(script);
    let output = Command::new("node").arg(script).arg(report).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&seen["requests"], &seen["problems"]), (&json!([]), &json!([])));
    seen
}

/// What `browser.js` saw.
fn browse(report: &Path, filter: Option<&str>) -> Value {
    let seen = in_browser("browser.js", report, filter);
    assert_eq!(seen["opened"]["injected"], 0);
    assert_eq!(seen["darkPhone"]["overflow"], 0, "the page is wider than a phone");
    assert_ne!(seen["darkPhone"]["background"], seen["opened"]["background"]);
    seen
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn contains(value: &Value, text: &str) -> bool {
    value.as_str().unwrap().contains(text)
}

#[test]
fn a_run_writes_one_file_that_names_no_other() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("run {} {QUICK} --out run", sim.url)).exits(0);
    let page = scratch.read("run/report.html");
    assert!(page.contains("default-src 'none'") && page.contains("The MIT License"));
    assert!(page.contains(&format!("tokometer run {}", sim.url)), "the command that repeats the run");
    for fetch in [" src=", "stylesheet", "url(", "\nimport "] {
        assert!(!page.contains(fetch), "{fetch}");
    }
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn overlaid_runs_are_charted_and_can_be_filtered() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--model small,large --ttft 20ms --itl 25ms --slots 2 --reasoning-tokens 3");
    for (model, device) in [("small", "L4"), ("large", "H100")] {
        let flags = format!("--model {model} --tag device={device} --concurrency 2,8 {QUICK}");
        scratch.call(&format!("run {} {flags} --out {model}", sim.url)).exits(0);
    }
    scratch.call("report small large --out both.html").exits(0);

    for (filter, kept) in [("Model=large", "large"), ("device=L4", "small")] {
        let seen = browse(&scratch.path("both.html"), Some(filter));
        assert_eq!(list(&seen["opened"]["stages"]).len(), 4);
        let stages = list(&seen["filtered"]["stages"]);
        assert!(stages.len() == 2 && stages.iter().all(|row| contains(row, kept)), "{stages:?}");

        for view in ["opened", "filtered", "darkPhone"] {
            let charts = list(&seen[view]["charts"]);
            assert!(charts.iter().all(|chart| chart["drawn"] == true), "{view}: {charts:?}");
            for title in
                ["First token, p50", "by percentile", "Output tokens/s", "KV cache use", "each request"]
            {
                assert!(charts.iter().any(|chart| contains(&chart["title"], title)), "{title}: {charts:?}");
            }
        }
        let has_figure = |tip: &Value| tip.as_str().unwrap().contains(|c: char| c.is_ascii_digit());
        assert!(
            list(&seen["tips"]).iter().all(|tip| has_figure(tip) && !contains(tip, "NaN")),
            "{}",
            seen["tips"]
        );
        for words in ["SIMULATED", "Thinking and answer", "Time in the server", "tokometer run"] {
            assert!(contains(&seen["opened"]["text"], words), "{words}");
        }
    }
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn a_failed_run_shows_names_tags_and_errors_as_text() {
    let scratch = Scratch::new();
    let sim = scratch.sim(&format!("--instant --model 'm{HOSTILE}' --fault http_500=1 --fault-after 8"));
    let line = format!(
        "run {} {QUICK} --concurrency 1,2 --tag 'note={HOSTILE}' --max-error-rate 0 --out run",
        sim.url
    );
    scratch.call(&line).exits(1);
    let seen = browse(&scratch.path("run/report.html"), None);
    assert!(contains(&seen["opened"]["title"], &format!("m{HOSTILE}")));
    for words in [&format!("note = {HOSTILE}"), "http_500", "FAILED"] {
        assert!(contains(&seen["opened"]["text"], words), "{words}: {}", seen["opened"]["text"]);
    }

    // The simulator's errors are harmless, so a server's hostile words go in by way of the summary.
    let mut summary = scratch.json("run/summary.json");
    summary["stages"][1]["error_groups"][0]["message"] = format!("oops {HOSTILE}").into();
    scratch.write("summary.json", summary.to_string());
    scratch.call("report summary.json --out words.html").exits(0);
    let seen = browse(&scratch.path("words.html"), None);
    assert!(contains(&seen["opened"]["text"], &format!("oops {HOSTILE}")));
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn sessions_get_a_timeline_and_a_chart_of_hits_against_pauses() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--ttft 20ms --itl 5ms");
    scratch
        .call(&format!("run {} {QUICK} -c 6 --turns 4 --think-time 10ms..600ms --out run", sim.url))
        .exits(0);
    let seen = browse(&scratch.path("run/report.html"), None);
    for (title, tip) in [("the longest: 4 steps", "main agent"), ("against the pause", "reported")] {
        let charts = list(&seen["opened"]["charts"]);
        let index = charts.iter().position(|chart| contains(&chart["title"], title)).unwrap();
        assert!(
            charts[index]["drawn"] == true && contains(&seen["tips"][index], tip),
            "{title}: {}",
            seen["tips"]
        );
    }
    assert!(contains(&seen["opened"]["text"], "6 sessions at once"));
}
