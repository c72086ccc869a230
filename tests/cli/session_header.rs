//! The header by which a router keeps a session on one worker.

use std::collections::{BTreeMap, BTreeSet};

use crate::scripted::Scripted;
use crate::support::{Scratch, Sim};

/// The values of the header `name` in each measured request.
fn sent(flags: &str, name: &str) -> Vec<String> {
    let server = Scripted::healthy();
    Scratch::new().call(&format!("run {} -m m -c 1 -n 4 {flags}", server.url)).exits(0);
    let values = |request: stub::Request| {
        let named = request.headers.into_iter().filter(|(known, _)| known == name);
        named.map(|(_, value)| value).collect::<Vec<_>>().join(",")
    };
    server.measured().into_iter().map(values).collect()
}

#[test]
fn each_session_of_each_stage_and_run_has_an_id_of_its_own() {
    let ids =
        [sent("--turns 2 --repeat 2 --warmup 2", "x-session-id"), sent("--turns 2", "x-session-id")].concat();
    assert!(ids.chunks(2).all(|turns| turns[0] == turns[1] && !turns[0].is_empty()), "{ids:?}");
    assert_eq!(BTreeSet::from_iter(&ids).len(), 2 * (1 + 2) + 2, "{ids:?}");
}

#[test]
fn it_can_be_renamed_replaced_or_left_out_and_single_requests_have_none() {
    assert!(sent("--turns 2 --session-header X-Affinity", "x-affinity")[3].ends_with("-0-s1"));
    assert_eq!(sent("--turns 2 -H 'X-Session-ID: mine'", "x-session-id"), ["mine"; 4]);
    assert_eq!(sent("--turns 2 --session-header none", "x-session-id"), [""; 4]);
    assert_eq!(sent("", "x-session-id"), [""; 4]);
    for name in ["Content-Length", "'a: b'", "''"] {
        Scratch::new()
            .call(&format!("run 127.0.0.1:1 --dry-run --session-header {name}"))
            .exits(2)
            .says("--session-header");
    }
}

#[test]
fn over_http2_and_across_shards_a_session_keeps_its_id_and_its_replica() {
    let scratch = Scratch::new();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    scratch.write("cert.pem", identity.cert.pem());
    scratch.write("key.pem", identity.signing_key.serialize_pem());
    let sims = ["a", "b"]
        .map(|log| scratch.sim(&format!("--instant --tls-cert cert.pem --tls-key key.pem --log {log}")));
    for shard in 0..2 {
        let load =
            format!("-c 4 -n 24 --turns 3 --input-tokens 20 --output-tokens 2 --shard {shard}/2 --salt s");
        scratch
            .call(&format!("run {} {} {load} --ca-file cert.pem --out r", sims[0].url, sims[1].url))
            .exits(0);
    }
    assert_eq!(scratch.json("r/shard-0-of-2/run.json")["trials"]["sim-8b"]["http"], "HTTP/2");
    sims.into_iter().for_each(Sim::stop);
    for log in ["a", "b"] {
        let mut steps = BTreeMap::<String, u32>::new();
        for line in scratch.json_lines(log) {
            line["session_id"].as_str().into_iter().for_each(|id| *steps.entry(id.into()).or_default() += 1);
        }
        assert_eq!(Vec::from_iter(steps.values()), [&3; 4], "{steps:?}");
    }
}
