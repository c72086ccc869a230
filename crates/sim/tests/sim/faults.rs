//! Faults, overload and clients that leave.

use std::io::{ErrorKind, Read};

use serde_json::json;
use tokometer_sim::{Config, Costs, Fault, Faults};

use crate::support::*;

fn sim_with_fault(fault: Fault) -> Sim {
    Sim::new(Config { faults: Faults { shares: vec![(fault, 1.0)], after: 0 }, ..Config::instant() })
}

#[test]
fn each_fault_in_a_stream_has_its_shape_and_is_logged() {
    for (fault, status, sent, ending) in [
        (Fault::Http(503), 503, 0, "\"code\":503}}"),
        (Fault::Empty, 200, 0, "data: [DONE]\n\n"),
        (Fault::Garbage, 200, 5, "<garbage>\n\n"),
        (Fault::StreamError, 200, 5, "\"code\":500}}\n\ndata: [DONE]\n\n"),
        (Fault::Incomplete, 200, 5, "\"finish_reason\":null}]}\n\n"),
    ] {
        let sim = sim_with_fault(fault);
        let reply = sim.post(CHAT, chat(1, 10));
        assert!(reply.status == status && text(&reply).ends_with(ending), "{}", text(&reply));
        let truth = &sim.truth(1)[0];
        assert_eq!((&truth.outcome, truth.output_tokens), (&fault.to_string(), sent));
        assert_eq!(sim.metric("num_requests_running"), 0.0);
    }
}

#[test]
fn faults_apply_to_a_reply_that_is_not_streamed_too() {
    let send = |fault| {
        let sim = sim_with_fault(fault);
        sim.client.send(sim.call(CHAT, Some(&with(chat(1, 10), json!({"stream": false})))))
    };
    assert!(send(Fault::Reset).is_err() && send(Fault::Incomplete).is_err());
    assert_eq!(json_body(&send(Fault::StreamError).unwrap())["error"]["code"], 500);
    assert_eq!(json_body(&send(Fault::Empty).unwrap())["choices"][0]["message"]["content"], "");
}

#[test]
fn the_reset_fault_sends_a_tcp_reset() {
    let sim = sim_with_fault(Fault::Reset);
    let error = sim.open("a", &chat(1, 10)).read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!((error.kind(), sim.truth(1)[0].outcome.as_str()), (ErrorKind::ConnectionReset, "reset"));
}

#[test]
fn a_stall_lasts_until_the_client_leaves() {
    let sim = sim_with_fault(Fault::Stall);
    let mut socket = sim.open("a", &chat(1, 2));
    read_until(&mut socket, "}\n\n\r\n");
    socket.set_read_timeout(Some(200 * MS)).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(socket);
    assert_eq!(sim.truth(1)[0].outcome, "stall");
}

#[test]
fn the_seed_fixes_which_requests_fail() {
    let statuses = |seed| {
        let sim = Sim::new(Config {
            faults: Faults { shares: vec![(Fault::Http(500), 0.3)], after: 0 },
            seed,
            ..Config::instant()
        });
        (0..100).map(|_| sim.post(CHAT, chat(1, 1)).status).collect::<Vec<_>>()
    };
    let first = statuses(1);
    assert!((15..=45).contains(&first.iter().filter(|&&status| status == 500).count()));
    assert_eq!(first, statuses(1));
    assert_ne!(first, statuses(2));
}

#[test]
fn a_full_queue_refuses_until_a_client_hangs_up() {
    let costs = Costs { decode: TIMEOUT, ..Costs::default() };
    let sim = Sim::new(Config { costs, slots: 1, max_queue: Some(0), ..Config::instant() });
    let mut holder = sim.open("holder", &chat(1, 100));
    read_until(&mut holder, "}\n\n\r\n");
    assert_eq!(sim.post(CHAT, chat(1, 1)).status, 429);
    drop(holder);
    let outcomes: Vec<_> = sim.truth(2).into_iter().map(|truth| truth.outcome).collect();
    assert_eq!(outcomes, ["http_429", "disconnected"]);
    assert_eq!(sim.post(CHAT, chat(1, 1)).status, 200);
}
