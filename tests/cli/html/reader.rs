//! What a reader does with a report: look for its answer, choose a stage, point, scroll, save, print and reload.

use serde_json::{Value, json};

use super::{contains, in_browser, list};
use crate::support::{Scratch, number};

const SHORT: &str = "--input-tokens 32 --output-tokens 8";

fn read(scratch: &Scratch, report: &str, actions: &str) -> Value {
    in_browser("reader.js", &scratch.path(report), actions.split(' '))
}

#[track_caller]
fn assert_opens_with(seen: &Value, answer: &str) {
    for screen in ["desktop", "phone"] {
        assert!(contains(&seen[screen]["text"], answer), "{screen}: {}", seen[screen]);
    }
}

#[track_caller]
fn chart<'a>(seen: &'a Value, title: &str) -> &'a Value {
    let charts = list(&seen["contents"]["charts"]);
    charts
        .iter()
        .find(|chart| contains(&chart["title"], title))
        .unwrap_or_else(|| panic!("{title}: {charts:?}"))
}

fn has_text(texts: &Value, part: &str) -> bool {
    list(texts).iter().any(|text| contains(text, part))
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn a_run_of_four_loads_names_the_best_and_says_why_the_others_missed() {
    let scratch = Scratch::new();
    // Beyond eight at once it refuses requests, while those that it lets in are still in time.
    let sim = scratch.sim("--instant --ttft 150ms --itl 5ms --slots 4 --max-queue 4");
    let flags = "--concurrency 1,4,8,32 --duration 2s --slo ttft.p95<5s --price-input 2 --price-output 0.80";
    scratch.call(&format!("run {} {SHORT} {flags} --out run", sim.url)).exits(1);
    let seen =
        read(&scratch, "run/report.html", "desktop phone contents errors narrow save keyboard reload print");

    assert_opens_with(&seen, "Best load within the targets: concurrency");
    let (contents, last_row) = (&seen["contents"], &seen["contents"]["rows"][3]);
    assert!(has_text(&contents["head"][0], "TTFT p95") && has_text(last_row, "% failed"), "{contents:#}");
    assert!(chart(&seen, "First token, p95")["rings"] != json!([]));
    assert!(contains(&contents["text"], "Whole cost, input included"));
    // The diagnosis quotes a queue, and a chart has it.
    assert!(
        contains(&contents["text"], "Queue-bound")
            && has_text(&chart(&seen, "time in each stage")["texts"], "32")
    );
    assert!(list(&contents["keys"]).iter().any(|key| key["name"] == "queue"));

    let errors = list(&seen["errors"]);
    assert!(contains(&errors[0], "This stage had none") && !contains(&errors[0], "http_429"), "{errors:?}");
    assert!(contains(&errors[3], "http_429"), "{errors:?}");

    let narrow = &seen["narrow"];
    assert!(has_text(&narrow["before"], "missed") && has_text(&narrow["before"], " ms"), "{narrow}");
    assert!(number(&narrow["scrolled"]) > 0.0 && narrow["after"][0] == "32", "{narrow}");

    let saved = &seen["save"];
    assert_eq!((&saved["isPng"], &saved["lacking"]), (&json!(true), &json!(0)));
    assert_eq!(saved["names"], json!(["first-token-p95.png", "stages.csv"]));
    let csv = saved["csv"].as_str().unwrap();
    assert!(csv.lines().count() == 5 && csv.contains("\"Output tokens/s\""), "{csv}");

    assert_eq!(seen["keyboard"][0], seen["keyboard"][1]);
    let reload = &seen["reload"];
    assert_ne!(reload["atFirst"], reload["chosen"]);
    assert_eq!([&reload["reloaded"], &reload["linked"]], [&reload["chosen"]; 2]);

    let print = &seen["print"];
    assert!(number(&print["marks"]) > 0.0, "{print}");
    assert_eq!(
        [&print["colourless"], &print["cutOff"], &print["isDark"]],
        [&json!(0), &json!(0), &json!(false)]
    );
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn a_time_chart_has_a_dash_where_nothing_was_measured() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 1s --itl 5ms");
    scratch.call(&format!("run {} {SHORT} --rate 10 --duration 2s --out run", sim.url)).exits(0);
    let seen = read(&scratch, "run/report.html", "desktop phone edge");
    assert_opens_with(&seen, "First token, median");
    assert_eq!(seen["edge"]["atEdge"], json!(["–", "–"]));
    assert!(has_text(&seen["edge"]["byKeys"], " s"), "{}", seen["edge"]);
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn an_overlay_opens_with_its_charts_and_sets_equal_loads_side_by_side() {
    let scratch = Scratch::new();
    let flags = "--concurrency 1,2,3,4,5,6,7,8,9,10 --duration 600ms --slo ttft.p50<130ms --price-per-hour 2";
    for (name, server) in [("old", "--ttft 60ms --slots 4"), ("=new", "--ttft 30ms --slots 4")] {
        let sim = scratch.sim(&format!("--instant --itl 2ms {server}"));
        scratch.call(&format!("run {} {SHORT} {flags} --out {name}", sim.url));
    }
    scratch.call("report old =new --out both.html").exits(0);
    let seen = read(&scratch, "both.html", "desktop phone contents save");
    assert_opens_with(&seen, "Most throughput within the targets: =new");
    assert!(number(&seen["desktop"]["firstChartTop"]) < 650.0, "{}", seen["desktop"]);

    let (contents, rows) = (&seen["contents"], list(&seen["contents"]["rows"]));
    assert_eq!([&rows[0][1], &rows[1][1], &rows[2][1]], ["1", "1", "2"]);
    assert!(has_text(&rows[1], "+") && has_text(&contents["head"][1], "1M tokens"), "{contents:#}");

    // A run's colour stands for nothing else, and its points keep it where they miss.
    let keys = list(&contents["keys"]);
    for run in ["old", "=new"] {
        let colour = &keys.iter().find(|key| contains(&key["name"], run)).unwrap()["colour"];
        let mut of_run = keys.iter().filter(|key| contains(&key["name"], run));
        assert!(of_run.all(|key| key["colour"] == *colour), "{keys:?}");
        if run == "old" {
            assert!(list(&chart(&seen, "First token, p50")["rings"]).contains(colour));
            // The charts over time are those of one of its stages.
            let is_its_own =
                |name: &Value| [run, "in flight", "p50", "p99"].iter().any(|own| contains(name, own));
            assert!(keys.iter().all(|key| key["colour"] != *colour || is_its_own(&key["name"])), "{keys:?}");
        }
    }
    let labels = &chart(&seen, "First token, p50")["texts"];
    assert!(["1", "2", "3"].iter().all(|label| list(labels).contains(&json!(label))), "{labels}");

    let saved = &seen["save"];
    assert!(
        ["First token, p50", "old", "=new"].iter().all(|text| contains(&saved["texts"], text)),
        "{saved}"
    );
    assert!(contains(&saved["csv"], "\"'=new"), "{saved}");
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn a_search_and_a_comparison_open_with_their_answers_and_their_charts() {
    let scratch = Scratch::new();
    let [slow, fast] =
        ["4ms", "2ms"].map(|itl| scratch.sim(&format!("--instant --ttft 20ms --slots 2 --itl {itl}")));
    let flags = "--slo ttft.p90<200ms --budget 15s --demand 200req/s --price-per-hour 2";
    scratch.call(&format!("capacity {} {SHORT} {flags} --out search", slow.url)).exits(0);
    let seen = read(&scratch, "search/report.html", "desktop phone contents keyboard");
    assert_opens_with(&seen, "To carry 200 requests/s takes");
    let texts = &chart(&seen, "TTFT p90 against the offered load")["texts"];
    assert!(
        ["target 200 ms", "capacity ", "offered requests/s"].iter().all(|text| has_text(texts, text)),
        "{texts}"
    );
    assert_eq!(seen["keyboard"][0], seen["keyboard"][1]);

    let flags = "-c 1,2 -n 48 --slo tpot.p50<50ms --gpus 2";
    scratch.call(&format!("versus {} {} {SHORT} {flags} --out arms", slow.url, fast.url)).exits(0);
    let seen = read(&scratch, "arms/report.html", "desktop phone contents");
    assert_opens_with(&seen, &format!("Best: {}", fast.url));
    let texts = &chart(&seen, "for each GPU")["texts"];
    assert!(has_text(texts, "target, 20") && has_text(texts, "best"), "{texts}");
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/report/web"]
fn latency_is_drawn_against_length_and_speed_against_depth() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --prefill 50us --itl 2ms");
    let flags = "-c 1 -n 40 --input-tokens 100@9+4000@1,800 --output-tokens 4";
    scratch.call(&format!("run {} {flags} --out run", sim.url)).exits(0);
    let seen = read(&scratch, "run/report.html", "desktop phone contents");
    assert_opens_with(&seen, "a request's prefill goes from");
    for title in ["Prefill tokens/s", "Decode tokens/s"] {
        assert!(has_text(&chart(&seen, title)["texts"], "prompt tokens"));
    }
    let flags = "-c 1 -n 40 --input-tokens 100@9+4000@1 --output-tokens 4";
    scratch.call(&format!("run {} {flags} --out mixed", sim.url)).exits(0);
    let seen = read(&scratch, "mixed/report.html", "contents");
    assert!(has_text(&chart(&seen, "First token against prompt tokens")["texts"], "log scale"));
    assert!(contains(&seen["contents"]["text"], "had prompts of"));
}
