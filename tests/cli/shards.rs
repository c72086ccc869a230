//! One plan over several machines, and over several replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use stub::IdlePort;

use crate::scripted::Scripted;
use crate::support::{Output, Scratch};

#[test]
fn shards_together_send_exactly_the_requests_of_one_run() {
    let scratch = Scratch::new();
    let [whole, sharded] = [(); 2].map(|()| Scripted::healthy());
    let flags = "--model m --rate 100 -n 25 --input-tokens 10..90 --output-tokens 1..9 --turns 1..2 --salt s";
    scratch.call(&format!("run {} {flags} --out whole", whole.url)).exits(0);
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3;
    let shard = |index: u32| {
        let mut command =
            scratch.command(&format!("run {} {flags} --start-at {start} --out parts", sharded.url));
        command.env("SLURM_PROCID", index.to_string()).env("SLURM_NTASKS", "3").spawn().unwrap()
    };
    for child in [0, 1, 2].map(shard) {
        Output::of(child).exits(0);
    }

    let bodies =
        |server: &Scripted| server.measured().iter().map(|r| r.body.to_string()).collect::<BTreeSet<_>>();
    assert_eq!((bodies(&sharded).len(), sharded.measured().len()), (25, 25));
    assert_eq!(bodies(&sharded), bodies(&whole));
    scratch.call("report parts").exits(0);
    assert_eq!(scratch.stage("parts")["requests"], scratch.stage("whole")["requests"]);

    std::fs::remove_dir_all(scratch.path("parts/shard-1-of-3")).unwrap();
    scratch.call("report parts").exits(1).says("missing");
}

#[test]
fn a_shard_that_sends_other_requests_is_left_out() {
    let scratch = Scratch::new();
    let server = Scripted::healthy();
    for shard in ["0/3", "1/3", r#"2/3 --extra-body '{"top_k":1}'"#] {
        scratch
            .call(&format!("run {} --model m -n 6 --salt s --out parts --shard {shard}", server.url))
            .exits(0);
    }
    scratch.call("report parts").exits(1).says("another request body");
}

#[test]
fn a_shard_beyond_the_count_is_refused_with_the_valid_range() {
    let (scratch, port) = (Scratch::new(), IdlePort::open());
    let line = format!("run {} -c 4 -n 8 --salt s --out parts --shard 4/4", port.address);
    scratch.call(&line).exits(2).says("from 0 to 3");
    assert!(!port.was_contacted() && !scratch.path("parts").exists());
}

#[test]
fn each_conversation_stays_on_one_replica() {
    let scratch = Scratch::new();
    let replicas = [(); 2].map(|()| Scripted::healthy());
    scratch
        .call(&format!("run {} {} --model m -c 3 -n 18 --turns 3 --out r", replicas[0].url, replicas[1].url))
        .exits(0);
    for replica in replicas {
        let mut turns = BTreeMap::<String, Vec<usize>>::new();
        for request in replica.measured() {
            let messages = request.body["messages"].as_array().map(Vec::as_slice).unwrap_or_default();
            turns.entry(Value::to_string(&messages[0])).or_default().push(messages.len());
        }
        assert_eq!(turns.into_values().collect::<Vec<_>>(), [[1, 3, 5]; 3]);
    }
}
