//! A URL is enough for a model that writes no text, in each server's form of its API.

use serde_json::{Value, json};
use stub::{Reply, Request, Server};

use crate::support::Scratch;

/// A server with one model, which answers `route` if `answer` gives a reply, and no other.
fn serve(model: Value, route: &'static str, answer: fn(&Request) -> Option<Reply>) -> Server {
    Server::start(move |request| match &*request.target {
        "/v1/models" => Reply::ok(json!({"data": [model]})),
        target if target == route => answer(request).unwrap_or_else(|| Reply::new(422, "missing field")),
        _ => Reply::not_found(),
    })
}

fn scores(request: &Request, list: &str) -> Option<Value> {
    Some(
        (0..request.body[list].as_array()?.len())
            .map(|index| json!({"index": index, "score": 0.5}))
            .collect(),
    )
}

fn stage_of(server: &Server) -> Value {
    let scratch = Scratch::new();
    scratch.call(&format!("run {} -n 2 --input-tokens 5 --out r", server.url)).exits(0);
    scratch.stage("r")
}

#[test]
fn a_reranker_is_found_in_each_shape() {
    let usual: fn(&Request) -> Option<Reply> =
        |request| Some(Reply::ok(json!({"results": scores(request, "documents")?})));
    let tei = |request: &Request| Some(Reply::ok(scores(request, "texts")?).header("x-compute-tokens", 70));
    for (server, input_tokens) in [
        (serve(json!({"id": "m"}), "/v1/rerank", usual), Value::Null),
        (serve(json!({"id": "m", "capabilities": ["rerank"]}), "/rerank", usual), Value::Null),
        (serve(json!({"id": "bge-reranker"}), "/rerank", tei), json!(140)),
    ] {
        let stage = stage_of(&server);
        assert_eq!((&stage["api"], &stage["total_input_tokens"]), (&json!("rerank"), &input_tokens));
    }
}

#[test]
fn a_reranker_is_told_not_to_send_the_documents_back_if_it_takes_that() {
    let strict = serve(json!({"id": "m", "type": "rerank"}), "/v1/rerank", |request| {
        request
            .body
            .get("return_documents")
            .is_none()
            .then(|| Reply::ok(scores(request, "documents").unwrap()))
    });
    let lenient = serve(json!({"id": "m", "type": "rerank"}), "/v1/rerank", |request| {
        Some(Reply::ok(scores(request, "documents")?))
    });
    for (server, sent) in [(strict, Value::Null), (lenient, json!(false))] {
        stage_of(&server);
        assert_eq!(server.requests().last().unwrap().body["return_documents"], sent);
    }
}

#[test]
fn embeddings_and_speech_are_found_by_trying_them() {
    let vectors = serve(json!({"id": "m"}), "/v1/embeddings", |_| {
        Some(Reply::ok(json!({"data": [{"embedding": [1]}]})))
    });
    assert_eq!(stage_of(&vectors)["api"], "embeddings");
    let speech =
        serve(json!({"id": "m", "voices": [{"id": "anna"}, "ben"]}), "/v1/audio/speech", |request| {
            (request.body["voice"] == "anna")
                .then(|| Reply::ok("\0".repeat(2000)).header("content-type", "audio/pcm;rate=1000"))
        });
    let stage = stage_of(&speech);
    assert_eq!((&stage["api"], &stage["audio_ms"]["mean"]), (&json!("speech"), &json!(1000.0)));
}

#[test]
fn a_transcriber_says_what_it_needs() {
    for model in [json!({"id": "whisper-large"}), json!({"id": "m", "meta": {"task_type": "stt"}})] {
        let server = serve(model, "/v1/audio/transcriptions", |_| None);
        Scratch::new().call(&format!("run {}", server.url)).exits(2).says("--audio");
    }
}
