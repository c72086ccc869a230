//! The watcher against a scripted server on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use net::{HttpClient, Proxies, Tls};
use record::{Engine, Entry, Model, Scrape};
use stub::Reply;

use super::lock::lock;
use super::*;

/// An entry of TensorRT-LLM's `/perf_metrics`.
const RECORD: &str =
    r#"{"request_id": 1, "perf_metrics": {"timing_metrics": {"arrival_time": 1, "first_token_time": 2}}}"#;

struct Server(stub::Server);

/// `script` gets a path and how often it was requested before, and returns a status and a body.
fn serve(script: impl Fn(&str, usize) -> (u16, String) + Send + Sync + 'static) -> Server {
    Server(stub::Server::start(move |request| {
        let (status, body) = script(&request.target, request.repeat);
        Reply::new(status, body)
    }))
}

impl Server {
    fn watcher(&self, engine: Engine, extra: &[&str], interval: Duration) -> Watcher {
        self.watcher_of(&Target { engine, ..Target::default() }, extra, interval)
    }

    fn watcher_of(&self, target: &Target, extra: &[&str], interval: Duration) -> Watcher {
        let at = |path: &&str| Endpoint::parse(&format!("{}{path}", self.0.url)).unwrap();
        let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
        let remote = ServerClient { endpoint: at(&"/v1"), headers: net::HeaderMap::new(), client };
        let options = Options { interval, ..Options::default() };
        Watcher::new(remote, None, target, extra.iter().map(at).collect(), Clock::start(), options)
    }

    /// Watches `stages` stages, each scraped only before and after. `extra` holds the paths of `--metrics-url`.
    fn watch(&self, engine: Engine, extra: &[&str], stages: u32) -> Vec<Entry> {
        let watcher = self.watcher(engine, extra, Duration::from_secs(3600));
        let (entries, sink) = collector();
        (0..stages).for_each(|stage| watcher.begin(stage, "m", sink.clone()).finish());
        lock(&entries).clone()
    }

    fn paths(&self) -> Vec<String> {
        self.0.requests().into_iter().map(|request| request.target).collect()
    }
}

/// A sink, and the entries that it has received.
fn collector() -> (Arc<Mutex<Vec<Entry>>>, Sink) {
    let entries = Arc::<Mutex<Vec<Entry>>>::default();
    (entries.clone(), Arc::new(move |entry| lock(&entries).push(entry)))
}

fn scrapes(entries: &[Entry]) -> Vec<&Scrape> {
    entries
        .iter()
        .filter_map(|entry| if let Entry::Scrape(scrape) = entry { Some(scrape) } else { None })
        .collect()
}

fn failures(entries: &[Entry]) -> Vec<&str> {
    scrapes(entries).into_iter().filter_map(|scrape| Some(scrape.samples.as_ref().err()?.as_str())).collect()
}

#[test]
fn a_server_without_metrics_is_asked_once_and_nothing_is_recorded() {
    for (status, body) in [(404, "no"), (401, ""), (501, ""), (200, "<html>"), (200, "[{}]"), (200, "OK")] {
        let server = serve(move |_, _| (status, body.into()));
        assert_eq!(server.watch(Engine::Unknown, &[], 2), [], "{status} {body}");
        assert_eq!(server.paths(), ["/metrics"]);
    }
    let ollama = serve(|_, _| (404, String::new()));
    assert!(ollama.watch(Engine::Ollama, &[], 1).is_empty() && ollama.paths().is_empty());
}

#[test]
fn a_route_that_was_named_or_found_and_then_fails_is_reported() {
    let missing = serve(|_, _| (404, String::new())).watch(Engine::Ollama, &["/gpu?key=secret"], 1);
    assert_eq!(failures(&missing), ["the server answered HTTP 404"; 2]);
    assert!(scrapes(&missing)[0].source.ends_with("/gpu"));

    let malformed = serve(|_, earlier| (200, if earlier == 0 { "a 1" } else { "a 1\nb{" }.into()));
    assert!(failures(&malformed.watch(Engine::Unknown, &[], 1))[0].starts_with("line 2"));
}

#[test]
fn a_page_that_is_also_named_is_read_once() {
    for named in ["", "/metrics/"] {
        let entries = serve(|_, _| (200, "a 1".into())).watch(Engine::Vllm, &[named], 1);
        let moments: Vec<Moment> = scrapes(&entries).iter().map(|scrape| scrape.moment).collect();
        assert_eq!(moments, [Moment::Before, Moment::After]);
    }
}

#[test]
fn the_last_scrape_waits_for_a_counter_that_lags() {
    let server = serve(|_, earlier| (200, format!("vllm:generation_tokens_total {}", earlier.min(2))));
    let entries = server.watch(Engine::Vllm, &[], 1);
    assert_eq!(scrapes(&entries)[1].samples.as_ref().unwrap()[0].value, 2.0);
}

#[test]
fn tensorrts_old_timings_are_dropped_its_late_ones_kept_and_its_metrics_route_never_read() {
    let server = serve(|path, earlier| match (path, earlier) {
        ("/perf_metrics", 0) => (200, format!("[{RECORD},{RECORD}]")),
        ("/perf_metrics", 2) => (200, format!("[{RECORD}]")),
        ("/perf_metrics", _) => (200, "[]".into()),
        _ => (404, String::new()),
    });
    assert!(matches!(server.watch(Engine::TensorrtLlm, &[], 1)[..], [Entry::Timing { .. }]));
    server.watch(Engine::TensorrtLlm, &[""], 1);
    assert!(!server.paths().contains(&"/metrics".to_owned()));
}

#[test]
fn a_page_that_hangs_does_not_hold_up_the_load() {
    static ANSWERED: AtomicUsize = AtomicUsize::new(0);
    let server = serve(|_, earlier| {
        if earlier == 0 {
            sleep(Duration::from_secs(60));
            ANSWERED.fetch_add(1, Ordering::SeqCst);
        }
        (200, "a 1".into())
    });
    assert_eq!(failures(&server.watch(Engine::Vllm, &[], 1)), ["no answer within 1s"]);
    assert_eq!(ANSWERED.load(Ordering::SeqCst), 0);
}

#[test]
fn scrapes_go_on_until_the_watch_is_dropped() {
    let server = serve(|_, _| (200, "vllm:num_requests_running 1".into()));
    let (entries, sink) = collector();
    let watch = server.watcher(Engine::Vllm, &[], Duration::from_millis(5)).begin(7, "m", sink);
    let started = Instant::now();
    while lock(&entries).len() < 4 && started.elapsed() < Duration::from_secs(30) {
        sleep(Duration::from_millis(5));
    }
    drop(watch);
    assert_eq!(Arc::strong_count(&entries), 1, "the sink is dropped");
    let entries = lock(&entries);
    assert!(
        scrapes(&entries)[1..4].iter().all(|scrape| (scrape.stage, scrape.moment) == (7, Moment::During))
    );
}

#[test]
fn a_scrape_that_still_hangs_at_the_end_is_given_up_and_reported() {
    let server = serve(|_, earlier| {
        sleep(Duration::from_secs(60 * earlier as u64));
        (200, "a 1".into())
    });
    let (entries, sink) = collector();
    let watch = server.watcher(Engine::Vllm, &[], Duration::from_millis(1)).begin(0, "m", sink);
    while server.paths().len() < 2 {
        sleep(Duration::from_millis(5));
    }
    watch.finish();
    assert_eq!(failures(&lock(&entries)), ["no answer within 4s of the stage's end"]);
}

fn paths_requested_from(target: &Target) -> Vec<String> {
    let server = serve(|_, _| (200, "a 1".into()));
    server.watcher_of(target, &[], Duration::from_secs(3600)).begin(0, "org/a b", collector().1).finish();
    server.paths()
}

#[test]
fn llama_cpps_router_is_asked_for_the_stages_model_without_loading_it() {
    let meta = [("role".to_owned(), "router".into())].into_iter().collect();
    let models = vec![Model { meta, ..Model::default() }];
    let paths = paths_requested_from(&Target { engine: Engine::LlamaCpp, models, ..Target::default() });
    assert_eq!(paths[0], "/metrics?model=org%2Fa+b&autoload=false");
}

#[test]
fn a_router_is_scraped_only_if_it_has_one_worker() {
    let router = |workers| Target {
        engine: Engine::VllmRouter,
        workers: vec!["w".into(); workers],
        ..Target::default()
    };
    assert_eq!([1, 2].map(|workers| paths_requested_from(&router(workers)).is_empty()), [false, true]);
}
