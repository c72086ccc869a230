//! Each API's counts and wire shape.

use serde_json::{Value, json};
use tokometer_sim::{Config, Costs};

use crate::support::*;

fn reasoning_sim() -> Sim {
    Sim::new(Config { reasoning_tokens: 4, chunk_tokens: 2, ..Config::instant() })
}

#[test]
fn chat_streams_a_role_both_phases_a_finish_and_the_usage() {
    let reply = reasoning_sim().post(CHAT, chat(3, 10));
    assert_eq!(reply.header("server"), Some(concat!("tokometer-sim/", env!("CARGO_PKG_VERSION"))));
    assert!(text(&reply).ends_with("}\n\ndata: [DONE]\n\n"));
    let events = events(&reply);
    assert_eq!(events[0]["choices"][0]["delta"], json!({"role": "assistant", "content": ""}));
    let phases = ["reasoning", "content"]
        .map(|field| word_count(&joined(&events, &format!("/choices/0/delta/{field}"))));
    assert_eq!((phases, joined(&events, "/choices/0/finish_reason").as_str()), ([4, 6], "length"));
    let last = events.last().unwrap();
    let usage = json!({
        "prompt_tokens": 8, "completion_tokens": 10, "total_tokens": 18,
        "prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 4},
    });
    assert_eq!((&last["choices"], &last["usage"]), (&json!([]), &usage));
}

#[test]
fn usage_comes_only_when_asked_for_and_on_every_chunk_if_continuous() {
    let sim = Sim::new(Config { chunk_tokens: 3, ..Config::instant() });
    let counts = |options: Value| -> Vec<_> {
        let events = events(&sim.post(CHAT, with(chat(1, 6), json!({"stream_options": options}))));
        events.iter().filter_map(|event| event["usage"]["completion_tokens"].as_u64()).collect()
    };
    assert!(counts(Value::Null).is_empty());
    assert_eq!(counts(json!({"include_usage": true, "continuous_usage_stats": true})), [0, 1, 4, 6, 6, 6]);
}

#[test]
fn the_servers_own_timings_are_those_of_its_settings() {
    let sim = Sim::new(Config {
        costs: Costs { first_token: 20 * MS, decode: 5 * MS, ..Costs::default() },
        ..Config::instant()
    });
    let metrics = json!({
        "time_to_first_token_ms": 20.0, "generation_time_ms": 20.0, "queue_time_ms": 0.0,
        "mean_itl_ms": 5.0, "tokens_per_second": 125.0,
    });
    assert_eq!(events(&sim.post(CHAT, chat(1, 5))).last().unwrap()["metrics"], metrics);
}

#[test]
fn inline_reasoning_is_tagged_text_and_can_be_turned_off() {
    let sim = Sim::new(Config { reasoning_tokens: 4, inline_think: true, ..Config::instant() });
    let answer = |more| joined(&events(&sim.post(CHAT, with(chat(1, 6), more))), "/choices/0/delta/content");
    let text = answer(json!({}));
    let parts: Vec<_> = text.split(' ').collect();
    assert_eq!((parts.len(), parts[0], parts[3]), (6, "<think>", "</think>"));
    assert!(!answer(json!({"reasoning_effort": "none"})).contains("think>"));
}

#[test]
fn parts_images_and_ids_are_counted() {
    let sim = Sim::new(Config::instant());
    let count = |path, body| json_body(&sim.post(path, body))["usage"]["prompt_tokens"].take();
    let parts =
        json!([{"type": "text", "text": "a b"}, {"type": "image_url", "image_url": {"url": "data:,x"}}]);
    let messages = json!([{"role": "system", "content": "c"}, {"role": "user", "content": parts}]);
    assert_eq!(count(CHAT, json!({"messages": messages})), 1 + 2 + 576 + 2 * 3 + 2);
    assert_eq!(count("/v1/completions", json!({"prompt": " a\n\tb  c "})), 3);
    assert_eq!(count("/v1/completions", json!({"prompt": [7, 8, 9, 10]})), 4);
    let stream = events(&sim.post("/v1/completions", json!({"prompt": "a", "stream": true})));
    assert_eq!(word_count(&joined(&stream, "/choices/0/text")), 16);
}

#[test]
fn a_repeated_prompt_reports_its_cached_blocks_unless_salted() {
    let sim = Sim::new(Config::instant());
    let cached = [json!({}), json!({}), json!({"cache_salt": "x"})].map(|more| {
        events(&sim.post(CHAT, with(chat(100, 1), more))).pop().unwrap()["usage"]["prompt_tokens_details"]
                ["cached_tokens"]
                .take()
    });
    assert_eq!(cached, [0, 96, 0]);
    assert_eq!(
        [sim.metric("prefix_cache_hits_total"), sim.metric("prefix_cache_queries_total")],
        [96.0, 315.0]
    );
}

#[test]
fn the_model_stops_by_itself_unless_told_to_ignore_that() {
    let sim = Sim::new(Config { stop_after: Some(3), ..Config::instant() });
    for (ignore_eos, length, reason) in [(false, 3, "stop"), (true, 9, "length")] {
        let reply =
            json_body(&sim.post(CHAT, with(chat(1, 9), json!({"ignore_eos": ignore_eos, "stream": false}))));
        assert_eq!(word_count(reply["choices"][0]["message"]["content"].as_str().unwrap()), length);
        assert_eq!(reply["choices"][0]["finish_reason"], reason);
    }
}

#[test]
fn responses_streams_its_items_and_ends_incomplete_at_the_cap() {
    let events = events(
        &reasoning_sim()
            .post("/v1/responses", json!({"input": "a b", "max_output_tokens": 9, "stream": true})),
    );
    let item = |kind| {
        format!(
            "output_item.added content_part.added {kind}.delta {kind}.done content_part.done output_item.done"
        )
    };
    let expected =
        format!("created in_progress {} {} incomplete", item("reasoning_text"), item("output_text"));
    assert_eq!(types(&events).join(" ").replace("response.", ""), expected);
    let response = &events.last().unwrap()["response"];
    let texts = joined(response["output"].as_array().unwrap(), "/content/0/text");
    assert_eq!((word_count(&texts), joined(&events, "/delta")), (9, texts));
    assert_eq!(
        [&response["usage"]["input_tokens"], &response["usage"]["output_tokens_details"]["reasoning_tokens"]],
        [7, 4]
    );
}

#[test]
fn messages_streams_its_blocks_and_counts_cached_input_apart() {
    let sim = reasoning_sim();
    assert_eq!(
        json_body(&sim.post("/v1/messages", with(chat(20, 9), json!({"stream": false}))))["content"][1]["type"],
        "text"
    );
    let events = events(&sim.post("/v1/messages", chat(20, 9)));
    let block = "content_block_start content_block_delta content_block_stop";
    assert_eq!(
        types(&events).join(" "),
        format!("message_start ping {block} {block} message_delta message_stop")
    );
    assert_eq!(
        [word_count(&joined(&events, "/delta/thinking")), word_count(&joined(&events, "/delta/text"))],
        [4, 5]
    );
    let usage = &events[0]["message"]["usage"];
    assert_eq!([&usage["input_tokens"], &usage["cache_read_input_tokens"]], [9, 16]);
    assert_eq!(joined(&events, "/delta/stop_reason"), "max_tokens");
}

#[test]
fn embeddings_give_a_vector_for_each_input() {
    let sim = Sim::new(Config { context_tokens: 3, ..Config::instant() });
    let reply = json_body(&sim.post("/v1/embeddings", json!({"input": ["a b c", "d e"], "dimensions": 4})));
    assert_eq!(
        reply["data"][1],
        json!({"object": "embedding", "index": 1, "embedding": [0.5, 0.5, 0.5, 0.5]})
    );
    assert_eq!(reply["usage"]["prompt_tokens"], 5);
    let reply = json_body(
        &sim.post("/v1/embeddings", json!({"input": [1, 2], "dimensions": 1, "encoding_format": "base64"})),
    );
    assert_eq!(reply["data"], json!([{"object": "embedding", "index": 0, "embedding": "AACAPw=="}]));
    assert_eq!(sim.post("/v1/embeddings", json!({"input": "a b c d"})).status, 400);
}

#[test]
fn ollama_streams_lines_and_ends_with_its_durations() {
    let costs = Costs { load: 30 * MS, first_token: 10 * MS, decode: MS, ..Costs::default() };
    let sim = Sim::new(Config { costs, reasoning_tokens: 2, ..Config::instant() });
    let options = json!({"options": {"num_predict": 5}});
    let lines = events(&sim.post("/api/generate", with(json!({"prompt": "a b"}), options.clone())));
    assert_eq!([word_count(&joined(&lines, "/thinking")), word_count(&joined(&lines, "/response"))], [2, 3]);
    let keys = [
        "load_duration",
        "prompt_eval_duration",
        "eval_duration",
        "total_duration",
        "prompt_eval_count",
        "eval_count",
    ];
    assert_eq!(keys.map(|key| &lines[5][key]), [30_000_000, 10_000_000, 4_000_000, 44_000_000, 7, 5]);

    let lines = events(&sim.post("/api/chat", with(with(chat(1, 1), options), json!({"think": false}))));
    assert_eq!((word_count(&joined(&lines, "/message/content")), lines[5].get("load_duration")), (5, None));
    assert_eq!(json_body(&sim.post("/api/generate", json!({})))["done_reason"], "load");
}

#[test]
fn ollama_mode_cuts_a_long_prompt_silently() {
    let sim = Sim::new(Config::instant().as_ollama());
    let send = |more| sim.post("/api/chat", with(with(chat(5000, 1), json!({"stream": false})), more));
    assert_eq!(json_body(&send(json!({})))["prompt_eval_count"], 2050);
    assert_eq!(json_body(&send(json!({"options": {"num_ctx": 8192}})))["prompt_eval_count"], 5005);
    assert_eq!(json_body(&send(json!({"options": {"num_ctx": 1}})))["prompt_eval_count"], 1);
    assert_eq!(send(json!({"truncate": false})).status, 400);
    assert_eq!(
        json_body(&send(json!({"think": true}))),
        json!({"error": "\"sim-8b\" does not support thinking"})
    );
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let sim = Sim::new(Config { context_tokens: 100, ..Config::instant() });
    assert_eq!(sim.post(CHAT, chat(90, 5)).status, 200);
    for (body, status, cause) in [
        (chat(90, 6), 400, "maximum context length is 100"),
        (with(chat(1, 1), json!({"max_tokens": u64::MAX})), 400, "maximum context length"),
        (with(chat(1, 1), json!({"max_tokens": -1})), 400, "`max_tokens`"),
        (with(chat(1, 1), json!({"messages": [1]})), 400, "`messages`"),
        (with(chat(1, 1), json!({"model": "other"})), 404, "\"other\" does not exist"),
        (json!([]), 400, "not a JSON object"),
    ] {
        let reply = sim.post(CHAT, body);
        assert_eq!(reply.status, status);
        assert!(json_body(&reply)["error"]["message"].as_str().unwrap().contains(cause), "{}", text(&reply));
    }
}

#[test]
fn no_field_of_the_wrong_type_brings_the_server_down() {
    let fields = "model messages prompt input system images options think thinking reasoning stream_options max_tokens";
    for config in [Config::instant(), Config::instant().as_ollama()] {
        let sim = Sim::new(Config { stop_after: Some(2), ..config });
        for path in [
            CHAT,
            "/v1/completions",
            "/v1/responses",
            "/v1/messages",
            "/v1/embeddings",
            "/api/generate",
            "/api/chat",
        ] {
            for (field, value) in fields
                .split(' ')
                .flat_map(|field| [json!(-1.5), json!([[]]), json!("")].map(|it| (field, it)))
            {
                let body =
                    with(with(chat(1, 2), json!({"prompt": "a", "input": "a"})), json!({field: value}));
                assert!([200, 400, 404].contains(&sim.post(path, body).status), "{path} {field} {value}");
            }
        }
    }
}
