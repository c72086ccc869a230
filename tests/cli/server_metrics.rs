//! What a run learns from a server's metrics and timings, and how it handles broken metrics pages.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use analysis::server::{ClientView, ServerAnalyzer};
use inspect::watch::{Options, Watcher};
use net::{Clock, Endpoint, HeaderMap, HttpClient, HttpRequest, Proxies, ServerClient, Tls};
use record::Target;
use serde_json::{Value, json};
use stub::{Reply, Server};

use crate::prometheus::Prometheus;
use crate::support::{Scratch, warnings};

/// The stage of a run against a simulator with no costs but those in `sim_flags`.
fn stage(sim_flags: &str, run_flags: &str) -> Value {
    let scratch = Scratch::new();
    let sim = scratch.sim(&format!("--instant {sim_flags}"));
    scratch.call(&format!("run {} --out run --input-tokens 200 {run_flags}", sim.url)).exits(0);
    scratch.stage("run")
}

fn diagnosis(stage: &Value) -> Vec<&str> {
    let findings = stage["server"]["diagnosis"].as_array().unwrap();
    findings.iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn a_healthy_server_gets_no_diagnosis_and_counts_what_we_count() {
    for mode in ["", "--disaggregated"] {
        let flags = "--concurrency 4 --requests 8 --warmup 4 --output-tokens 60";
        let stage = stage(&format!("--ttft 150ms --itl 5ms {mode}"), flags);
        assert_eq!(diagnosis(&stage), [""; 0], "{}", stage["server"]["diagnosis"]);
        assert!(!warnings(&stage).iter().any(|code| ["other_traffic", "metrics_unavailable"].contains(code)));
        for count in ["requests", "input_tokens", "output_tokens"] {
            let pair = &stage["server"]["cross_check"][count];
            assert!(pair["server"].is_number() && pair["server"] == pair["client"], "{count}: {pair}");
        }
    }
}

#[test]
fn too_few_slots_make_a_server_queue_bound() {
    let stage = stage("--slots 1 --itl 10ms", "--concurrency 4 --requests 8 --output-tokens 20");
    assert_eq!(diagnosis(&stage), ["queue_bound"]);
    assert_eq!(stage["server"]["counters"]["output_tokens"], 160);
}

#[test]
fn slow_prompts_make_a_server_prefill_bound() {
    assert_eq!(
        diagnosis(&stage("--prefill 2ms --itl 1ms", "--concurrency 1 --requests 3 --output-tokens 20")),
        ["prefill_bound"]
    );
}

#[test]
fn a_slow_link_makes_a_server_transfer_bound_and_its_timings_join_by_id() {
    let flags = "--concurrency 1 --requests 4 --warmup 1 --output-tokens 20";
    let stage = stage("--disaggregated --kv-transfer 2ms --itl 1ms", flags);
    assert_eq!(diagnosis(&stage), ["transfer_bound"]);
    let server = &stage["server"];
    assert_eq!([&server["timings_checked"], &server["timings_inconsistent"]], [4, 0]);
    assert_eq!(
        (&server["timings_matched"], &server["phases_ms"]["unexplained"]["count"]),
        (&json!("by_id"), &json!(4))
    );
    assert!(server["phases_ms"]["unexplained"]["min"].as_f64().unwrap() > -0.1);
}

#[test]
fn a_small_kv_cache_is_named_as_the_cause_of_the_queue() {
    let stage = stage("--kv-tokens 720 --itl 10ms", "--concurrency 8 --requests 12 --output-tokens 40");
    assert_eq!(diagnosis(&stage), ["kv_cache_full", "queue_bound"]);
}

/// The URL of a metrics page that gives `reply` to each request.
fn page(reply: Reply) -> String {
    format!("{}/metrics", Server::start(move |_| reply.clone()).url)
}

#[test]
fn a_missing_slow_huge_or_malformed_page_is_only_a_warning() {
    let (huge, malformed) = (Reply::ok("#".repeat(33 << 20)), Reply::ok("a 1\nb{c=\""));
    let urls = [Reply::not_found(), Reply::Hang, huge, malformed].map(page);
    let flags: String = urls.iter().map(|url| format!(" --metrics-url {url}")).collect();
    let stage = stage("", &format!("--concurrency 1 --requests 4 --output-tokens 20 {flags}"));
    assert_eq!([&stage["requests"]["ok"], &stage["server"]["counters"]["requests"]], [4, 4]);
    let index = warnings(&stage).iter().position(|code| *code == "metrics_unavailable").unwrap();
    let message = stage["warnings"][index]["message"].as_str().unwrap();
    assert!(urls.iter().all(|url| message.contains(url)), "{message}");
}

#[test]
fn a_gpu_exporter_gives_watts_and_joules_for_each_token() {
    let gpu = |id| format!("DCGM_FI_DEV_POWER_USAGE{{gpu=\"{id}\",UUID=\"GPU-{id}\"}} 250\n");
    let url = page(Reply::ok(gpu(0) + &gpu(1)));
    let stage =
        stage("--itl 5ms", &format!("--concurrency 1 --requests 2 --output-tokens 20 --metrics-url {url}"));
    let energy = |key: &str| stage["server"]["energy"][key].as_f64().unwrap();
    assert!((energy("watts") - 500.0).abs() < 1e-6);
    assert!((energy("joules_per_output_token") - energy("joules") / 40.0).abs() < 1e-9);
    assert!(warnings(&stage).contains(&"coarse_energy_samples"));
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn our_parser_and_percentiles_agree_with_prometheus() {
    let scratch = Scratch::new();
    let sim = scratch.sim(r#"--slots 4 --itl 2ms --jitter 50% --model 'a "b" \ } #c'"#);
    let endpoint = Endpoint::parse(&sim.url).unwrap();
    let prometheus = Prometheus::scraping(&scratch, endpoint.authority());
    let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();

    // We report how much each counter grew. Watched from the simulator's start, that is the total that Prometheus sees.
    let remote =
        ServerClient { endpoint: endpoint.clone(), headers: HeaderMap::new(), client: client.clone() };
    let analyzer = Arc::new(Mutex::new(ServerAnalyzer::default()));
    let shared = analyzer.clone();
    let watcher = Watcher::new(remote, None, &Target::default(), vec![], Clock::start(), Options::default());
    let watch = watcher.begin(0, "m", Arc::new(move |entry| shared.lock().unwrap().push(&entry)));
    let load = "--rate 40 --requests 120 --input-tokens 300 --output-tokens 30";
    scratch.call(&format!("run {} --out run {load}", sim.url)).exits(0);
    watch.finish();
    let ours = std::mem::take(&mut *analyzer.lock().unwrap()).finish(&ClientView::default()).0.unwrap();
    prometheus
        .query(&client, &format!("sum(vllm:request_success_total) == {}", ours.counters.requests.unwrap()));

    let page = client.send(HttpRequest::get(endpoint.root_url("/metrics"))).unwrap().body;
    let series = |mut labels: Value, le: Option<f64>| {
        labels.sort_all_objects();
        format!("{labels} {le:?}")
    };
    let parsed = inspect::metrics::parse(&page).unwrap().into_iter().map(|sample| {
        let mut labels: Value = serde_json::from_str(&sample.labels).unwrap();
        labels["__name__"] = json!(sample.name);
        (series(labels, sample.le), sample.value)
    });
    let scraped =
        prometheus.query(&client, r#"{__name__=~"vllm:.*"}"#).into_iter().map(|(mut labels, value)| {
            let [le, ..] = ["le", "job", "instance"].map(|key| labels.as_object_mut().unwrap().remove(key));
            (series(labels, le.map(|le| le.as_str().unwrap().parse().unwrap())), value)
        });
    assert_eq!(parsed.collect::<BTreeMap<_, _>>(), scraped.collect());

    let latencies = ours.latencies_ms;
    for (name, stat) in [
        ("time_to_first_token", latencies.ttft),
        ("inter_token_latency", latencies.itl),
        ("e2e_request_latency", latencies.e2e),
        ("request_queue_time", latencies.queue),
    ] {
        let stat = stat.unwrap();
        for (share, ms) in [(0.5, stat.p50), (0.9, stat.p90), (0.95, stat.p95), (0.99, stat.p99)] {
            let query = format!("1000 * histogram_quantile({share}, vllm:{name}_seconds_bucket)");
            let theirs = prometheus.query(&client, &query)[0].1;
            assert!((ms.unwrap() - theirs).abs() < 1e-6, "{query}: {theirs}, but ours is {ms:?}");
        }
    }

    // Exit code 3 means that the page is valid but has lint warnings, as the colons in vLLM's names cause.
    scratch.write("page", page);
    let page = std::fs::File::open(scratch.path("page")).unwrap();
    let checked = Command::new("promtool").args(["check", "metrics"]).stdin(page).output().unwrap();
    let advice = String::from_utf8_lossy(&checked.stderr);
    assert!(matches!(checked.status.code(), Some(0 | 3)), "{advice}");
    assert!(advice.lines().all(|line| line.contains("should not contain ':'")), "{advice}");
}
