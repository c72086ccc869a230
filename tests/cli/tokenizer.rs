//! Tests of replies that the server does not count, and `--tokenizer` does.

use serde_json::json;
use stub::{Reply, Server};

use crate::support::{Scratch, wait_for, warnings};

const FLAGS: &str = "--model m --prompt hello --tokenizer tokenizer.json --concurrency 4 --out r";

/// With a tokenizer that makes a token of each word.
fn scratch() -> Scratch {
    let (scratch, model) =
        (Scratch::new(), json!({"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "a": 1}}));
    scratch.write(
        "tokenizer.json",
        json!({"pre_tokenizer": {"type": "Whitespace"}, "model": model}).to_string(),
    );
    scratch
}

/// It answers a measured request with one chunk of `words(index)` words, or never if that is `None`.
fn server(words: fn(usize) -> Option<usize>) -> Server {
    Server::raw(move |request, stream| {
        let id = request.header("x-request-id").unwrap_or_default();
        let words = match id.rsplit('-').map(str::parse).collect::<Vec<_>>()[..] {
            _ if request.method != "POST" => return Reply::not_found().send(stream),
            [Ok(index), Ok(0), _] => words(index),
            _ => Some(1),
        };
        let Some(words) = words else { return true };
        let event = json!({"choices": [{"delta": {"content": "a ".repeat(words)}, "finish_reason": "stop"}]});
        Reply::ok(format!("data: {event}\n\ndata: [DONE]\n\n"))
            .header("content-type", "text/event-stream")
            .send(stream)
    })
}

#[test]
fn each_reply_gets_its_own_count_before_the_stage_ends() {
    let (scratch, server) = (scratch(), server(|index| Some(1 + index * 1000)));
    scratch.call(&format!("run {} {FLAGS} --requests 20", server.url)).exits(0);
    let counts = scratch.requests("r").into_iter().map(|it| it.request.output_tokens.unwrap().tokens);
    assert_eq!(Vec::from_iter(counts), Vec::from_iter((0..20).map(|index| 1 + index * 1000)));
    assert_eq!(scratch.stage("r")["token_sources"]["output"], json!({"tokenizer": 20}));
}

#[test]
fn requests_that_wait_for_a_slow_tokenizer_survive_a_kill_with_a_warning() {
    // The last request gets no reply, so the run never ends by itself.
    let (scratch, server) = (scratch(), server(|index| (index < 40).then_some(400_000)));
    let mut run = scratch.command(&format!("run {} {FLAGS} --requests 41", server.url)).spawn().unwrap();
    // A copy of the folder is what a kill at that moment would leave.
    wait_for(|| {
        std::fs::remove_dir_all(scratch.path("copy")).ok();
        std::fs::create_dir(scratch.path("copy")).unwrap();
        let copy =
            |name| std::fs::copy(scratch.path("r").join(name), scratch.path("copy").join(name)).is_ok();
        ["run.json", "journal.bin"].into_iter().all(copy)
            && scratch.call("report copy").code == Some(0)
            && scratch.stage("copy")["requests"]["ok"] == 40
    });
    run.kill().unwrap();
    run.wait().unwrap();

    scratch.call("report r").exits(0);
    let stage = scratch.stage("r");
    assert_eq!(stage["requests"]["ok"], 40);
    assert!(warnings(&stage).contains(&"estimated_tokens"), "{}", stage["token_sources"]);
}
