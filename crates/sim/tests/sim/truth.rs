//! The truth log, against what a client saw for itself.

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use tokometer_sim::{Config, Costs, GroundTruth};

use crate::support::*;

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[test]
fn the_logged_times_lie_between_those_that_the_client_saw() {
    let costs = Costs { first_token: 30 * MS, decode: 10 * MS, ..Costs::default() };
    let sim = Sim::new(Config { costs, ..Config::instant() });
    let before = now_ns();
    let mut socket = sim.open("run-0-7", &chat(4, 3));
    read_until(&mut socket, "\"content\":\"\"");
    let first_seen = now_ns();
    read_until(&mut socket, "[DONE]");
    let last_seen = now_ns();

    let truth = sim.truth(1).remove(0);
    let (first, last) = (truth.first_token_ns.unwrap(), truth.last_token_ns.unwrap());
    assert!(
        [before, truth.arrival_ns, first, first_seen].is_sorted() && [first, last, last_seen].is_sorted()
    );
    assert!(truth.ttft_ms.unwrap() >= 30.0 && truth.e2e_ms.unwrap() >= 50.0);
    assert_eq!((truth.request_id.unwrap().as_str(), truth.outcome.as_str()), ("run-0-7", "ok"));
    assert_eq!((truth.input_tokens, truth.cached_tokens, truth.output_tokens), (Some(9), Some(0), 3));
}

#[test]
fn the_session_header_is_logged_even_for_a_refused_request() {
    let sim = Sim::new(Config::instant());
    for body in [chat(1, 1), chat(1, 0)] {
        let mut call = sim.call(CHAT, Some(&body));
        call.headers.insert("x-session-id", "agent-7".parse().unwrap());
        sim.client.send(call).unwrap();
    }
    sim.post(CHAT, chat(1, 1));
    let truth = sim.truth(3);
    let seen: Vec<_> = truth.iter().map(|it| (it.outcome.as_str(), it.session_id.as_deref())).collect();
    assert_eq!(seen, [("ok", Some("agent-7")), ("http_400", Some("agent-7")), ("ok", None)]);
}

#[test]
fn a_request_arrives_with_its_last_byte() {
    let sim = Sim::new(Config::instant());
    let mut socket = sim.open("first", &chat(1, 1));
    let second = request("second", &chat(1, 1));
    let (start, end) = second.split_at(second.len() - 1);
    socket.write_all(start.as_bytes()).unwrap();
    std::thread::sleep(50 * MS);
    let before = now_ns();
    socket.write_all(end.as_bytes()).unwrap();
    assert!(sim.truth(2)[1].arrival_ns >= before);
}

#[test]
fn hundreds_of_streams_stay_open_at_once_and_a_stop_logs_them_all() {
    let mut sim =
        Sim::new(Config { costs: Costs { decode: TIMEOUT, ..Costs::default() }, ..Config::instant() });
    let sockets: Vec<_> = (0..300).map(|index| sim.open(&index.to_string(), &chat(1, 9))).collect();
    eventually(|| (sim.metric("generation_tokens_total") == 300.0).then_some(()));
    sim.server.stop().unwrap();
    assert_eq!(sim.server.truth().iter().filter(|truth| truth.outcome == "shutdown").count(), sockets.len());
}

#[test]
fn the_log_is_flushed_while_running_and_appended_to_after_a_torn_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("truth.jsonl");
    std::fs::write(&path, "{\"torn").unwrap();
    let sim = Sim::new(Config { log: Some(path.clone()), ..Config::instant() });
    sim.post(CHAT, chat(1, 2));
    let log = eventually(|| std::fs::read_to_string(&path).ok().filter(|log| log.ends_with("}\n")));
    let (torn, line) = log.split_once('\n').unwrap();
    assert_eq!(
        (torn, serde_json::from_str::<GroundTruth>(line).unwrap()),
        ("{\"torn", sim.truth(1).remove(0))
    );
}
