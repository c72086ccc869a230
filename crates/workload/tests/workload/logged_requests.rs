//! Logged requests go as they were, alone or in sessions.

use record::Api;
use serde_json::{Value, json};
use session::Step;
use tokometer_workload::{Answers, Spec};

use crate::session_support::*;
use crate::support::*;

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn assistant(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

fn tools() -> Value {
    json!([{"type": "function", "function": {"parameters": {"z": 1, "a": 2}, "name": "look"}}])
}

fn call() -> Value {
    json!({"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}})
}

fn only_step(row: &Value) -> Step {
    let workload = file("w", row.to_string());
    assert_converts_without_loss(&workload);
    sessions(&workload).remove(0).steps.into_steps().remove(0)
}

fn fields(step: &Step) -> Value {
    step.fields.as_ref().map(|it| it.fields.clone()).into()
}

#[test]
fn a_request_keeps_its_fields_in_order_but_not_its_keys_or_a_datasets_notes() {
    let row = json!({"id": 7, "model": "m", "messages": [user("A")], "tools": tools(), "top_k": 3, "vendor_knob": true,
                     "api_key": "sk-1", "stream": false, "max_tokens": 9});
    let step = only_step(&row);
    assert_eq!(
        fields(&step).to_string(),
        json!({"tools": tools(), "top_k": 3, "vendor_knob": true}).to_string()
    );
    assert!(step.fields.unwrap().is_whole_request);
    let notices = file("w", row.to_string()).notices().concat();
    assert_contains(
        &notices,
        &[
            "in each request's body: vendor_knob.",
            "not used: model, stream.",
            "api_key (first on line 1) may hold a key",
        ],
    );
    assert_eq!(fields(&only_step(&json!({"messages": [user("A")], "difficulty": 3}))), Value::Null);
}

#[test]
fn no_key_in_a_logged_request_is_sent_or_saved() {
    let schema = json!({"type": "function", "function": {"name": "login", "parameters": {"properties": {"password": {}}}}});
    let body = json!({"messages": [user("A")], "prompt_cache_key": "kept", "metadata": {"user_api_key": "K1", "note": "sk-K2"},
        "extra_body": {"api_key": "K3"}, "request_headers": {"X-Odd": "K4"}, "cookie": "K5", "aws_secret_access_key": "K6",
        "mcp_servers": [{"authorization_token": "K7"}], "tools": [schema, {"type": "mcp", "authorization": "K8", "headers": {"a": "K9"}}]});
    for row in [json!({"body": body}), body] {
        let sent = fields(&only_step(&row));
        assert!(
            !sent.to_string().contains('K')
                && sent["prompt_cache_key"] == "kept"
                && sent["tools"][0] == schema,
            "{sent}"
        );
        assert_contains(
            &file("w", row.to_string()).notices().concat(),
            &["tools.authorization", "mcp_servers.authorization_token"],
        );
    }
}

#[test]
fn a_request_may_end_in_the_start_of_its_reply() {
    let list = json!([user("1"), assistant("2"), user("3"), assistant("{")]);
    for row in [
        json!({"model": "m", "max_tokens": 5, "messages": list}),
        json!({"messages": list, "continue_final_message": true}),
    ] {
        assert_eq!(messages(&only_step(&row)).len(), 4);
    }
}

#[test]
fn a_history_that_the_logged_server_kept_is_carried_or_named() {
    let bodies = [
        json!({"input": [user("one")], "conversation": "c"}),
        json!({"input": [user("two")], "previous_response_id": "r"}),
    ];
    let joined = file("w", jsonl(bodies.clone().map(|body| json!({"session_id": "s", "body": body}))));
    assert_eq!(transcripts(&sessions(&joined)[0]), ["one", "one|LIVE|two"]);
    let apart = file("w", jsonl(bodies.map(|body| json!({"body": body}))));
    assert_contains(&apart.notices().concat(), &["previous_response_id", "shorter than the real one"]);
}

#[test]
fn a_failed_call_is_left_out_of_a_log_with_a_notice() {
    let row = |tokens: u32| json!({"body": {"messages": [user("A")]}, "completion_tokens": tokens});
    let workload = file("w", jsonl([row(4), row(0)]));
    assert_eq!(workload.rows(), Some(1));
    assert_contains(&workload.notices().concat(), &["1 rows are left out (failed requests", "line 2"]);
}

#[test]
fn a_mooncake_file_may_open_with_whole_requests() {
    for mut first in [json!({"payload": {"messages": [user("A")]}}), json!({"messages": [user("A")]})] {
        first["session_id"] = json!("b");
        let mut rows = [
            first,
            json!({"session_id": "a", "input_length": 9, "output_length": 1}),
            json!({"session_id": "a", "input_length": 9, "output_length": 1, "delay": 500}),
        ];
        assert_eq!(graph(&sessions(&file("w", jsonl(rows.clone())))[1])[1].2, 500.0);
        (rows[0]["timestamp"], rows[1]["timestamp"]) = (json!(0), json!(200));
        assert_eq!(outline(&file("w", jsonl(rows)))[1].0, 200.0);
    }
}

#[test]
fn a_dataset_is_not_taken_for_a_log_because_of_one_column() {
    for row in [
        json!({"question": "A", "payload": {"x": 1}}),
        json!({"prompt": "A", "role": "dev", "type": "qa", "session_id": "1"}),
        json!({"prompt": "A", "dialect": "Scots", "extra": {"x": 1}}),
    ] {
        let step = only_step(&row);
        assert_eq!((text(&step), fields(&step)), ("A", Value::Null));
    }
}

#[test]
fn each_apis_calls_and_results_are_read_and_kept_as_they_were() {
    let chat = json!({"messages": [user("A"), {"role": "assistant", "content": null, "tool_calls": [call()]},
                                   {"role": "tool", "tool_call_id": "c1", "content": "rain"}], "tools": tools()});
    let anthropic = json!({"system": [{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}], "messages": [user("A"),
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "x"}, {"type": "tool_use", "id": "c1", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "rain"}]}]}],
        "tools": [{"name": "look", "input_schema": {}}]});
    let responses = json!({"instructions": "S", "input": [user("A"), {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "rain"}], "tools": [{"type": "function", "name": "look"}]});
    let ollama = json!({"model": "m", "options": {"num_predict": 4, "top_k": 2}, "tools": tools(), "messages": [user("A"),
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}, {"role": "tool", "content": "rain"}]});
    for (api, list, row) in [
        (Api::Chat, "messages", chat),
        (Api::Messages, "messages", anthropic),
        (Api::Responses, "input", responses),
        (Api::OllamaChat, "messages", ollama),
    ] {
        let step = only_step(&row);
        let [.., reply, result] = messages(&step) else { panic!("{api}") };
        let (call, answer) = (&reply.tool_calls[0], &result.tool_results[0]);
        assert_eq!(
            (&*call.name, &*call.arguments, &*answer.name, &*answer.content),
            ("look", "{}", "look", "rain"),
            "{api}"
        );
        assert_eq!(
            (&answer.call_id, step.fields.as_ref().unwrap().api, &fields(&step)["tools"]),
            (&call.id, api, &row["tools"])
        );
        let kept =
            [reply, result].map(|message| message.original.as_ref().unwrap().items.to_string()).join(",");
        assert_eq!(format!("[{kept}]"), json!(row[list].as_array().unwrap()[1..]).to_string());
        assert_eq!(step.output_tokens, Some(if api == Api::OllamaChat { 4 } else { 128 }));
    }
}

#[test]
fn a_batch_file_names_its_api_and_all_of_its_body_is_sent() {
    let row = json!({"custom_id": "1", "method": "POST", "url": "/v1/responses",
                     "body": {"model": "m", "input": "A", "max_output_tokens": 9, "text": {"format": {"type": "json_object"}}, "id": 1}});
    assert_eq!(file("w", row.to_string()).api(), Some(Api::Responses));
    let step = only_step(&row);
    assert_eq!(
        (fields(&step), step.output_tokens),
        (json!({"text": {"format": {"type": "json_object"}}, "id": 1}), Some(9))
    );
}

#[test]
fn a_real_length_beats_a_cap_and_a_high_cap_alone_gets_a_notice() {
    let body = json!({"messages": [user("A")], "max_tokens": 32_000});
    for row in [
        json!({"body": body.to_string(), "completion_tokens": 40}),
        json!({"payload": body, "output_length": 40}),
        json!({"body": body, "response": {"usage": {"completion_tokens": 40}}}),
    ] {
        let workload = file("w", row.to_string());
        assert_eq!(outline(&workload)[0].2, 40);
        assert!(!workload.notices().concat().contains("cap"));
    }
    assert_contains(
        &file("w", body.to_string()).notices().concat(),
        &["caps of up to 32000", "not a length"],
    );
}

/// Three requests of one session, of which the last drops the second exchange.
fn histories() -> [Value; 3] {
    [
        json!([user("one")]),
        json!([user("one"), assistant("A"), user("two")]),
        json!([user("one"), assistant("A"), user("summary"), assistant("B"), user("three")]),
    ]
}

#[test]
fn whole_requests_of_a_session_are_sent_as_they_were_in_each_format() {
    let rows = |row: &dyn Fn(usize, Value) -> Value| {
        jsonl(histories().into_iter().enumerate().map(|(at, list)| row(at, list)))
    };
    let mooncake =
        rows(&|_, list| json!({"session_id": "s", "messages": list, "output_length": 5, "delay": 250}));
    let agentperf = rows(&|index, list| {
        json!({"conversation_id": "s", "conversation_idx": index, "messages": list, "tools": [], "target_output_tokens": 5,
               "simulated_tool_delay_ms_after": 250})
    });
    let timed = rows(
        &|index, list| json!({"session_id": "s", "at_ms": index * 1000, "duration_ms": 750, "body": {"messages": list, "max_tokens": 5}}),
    );
    let payloads = histories().map(|list| json!({"messages": list, "max_tokens": 5}));
    let inputs = json!({"data": [{"session_id": "s", "payloads": payloads}]}).to_string();
    let folder = try_folder(&[("s.jsonl", jsonl(payloads))], Spec::default()).unwrap();
    let opened = [(mooncake, 250.0), (agentperf, 250.0), (timed, 250.0), (inputs, 0.0)]
        .map(|(text, pause)| (file("w", text), pause));
    for (workload, pause) in opened.into_iter().chain([(folder, 0.0)]) {
        let [session] = &sessions(&workload)[..] else { panic!("{}", workload.description()) };
        assert_eq!(transcripts(session), ["one", "one|A|two", "one|A|summary|B|three"]);
        assert_eq!(graph(session), [(0, vec![], 0.0), (0, vec![0], pause), (0, vec![1], pause)]);
        assert!(session.steps.iter().all(|step| step.output_tokens == Some(5)));
        assert_converts_without_loss(&workload);
    }
}

#[test]
fn a_live_history_replaces_only_the_replies_to_whole_prompts() {
    let rows =
        jsonl(histories().map(|list| json!({"session_id": "s", "messages": list, "output_length": 5})));
    let workload = try_file("w", rows, Spec { history: Some(Answers::Live), ..Spec::default() }).unwrap();
    assert_eq!(transcripts(&sessions(&workload)[0]), ["one", "one|LIVE|two", "one|LIVE|summary|B|three"]);
}

#[test]
fn a_stored_chat_stays_live_unless_recorded_history_is_asked_for() {
    let row = json!({"messages": [user("one"), assistant("A"), user("two"), assistant("B")]}).to_string();
    for (history, wanted) in [(None, "one|LIVE|two"), (Some(Answers::Recorded), "one|A|two")] {
        let workload = try_file("w", &row, Spec { turns: turns("9"), history, ..Spec::default() }).unwrap();
        assert_eq!(transcripts(&sessions(&workload)[0])[1], wanted);
    }
}

#[test]
fn a_session_cannot_mix_whole_requests_with_increments() {
    let rows = [
        json!({"session_id": "s", "input_length": 9, "output_length": 1}),
        json!({"session_id": "s", "messages": [user("A")]}),
    ];
    assert_contains(&try_file("w", jsonl(rows), Spec::default()).err().unwrap(), &["w:2: ", "cannot mix"]);
}

#[test]
fn times_without_durations_give_pauses_with_a_notice() {
    let row =
        |time: u32| json!({"session_id": "s", "timestamp": time, "input_length": 9, "output_length": 1});
    let workload = file("w", jsonl([row(100), row(400)]));
    assert_eq!(graph(&sessions(&workload)[0])[1].2, 300.0);
    assert_contains(&workload.notices().concat(), &["line 2", "too long by that call's time"]);
}

#[test]
fn mlperf_sends_each_user_and_tool_row_with_the_recorded_history() {
    let rows = [
        json!({"role": "user", "system": "S", "content": "Weather?", "tools": tools()}),
        json!({"role": "assistant", "reasoning_content": "x".repeat(90), "tool_calls": [call()]}),
        json!({"role": "tool", "tool_results": [{"tool_call_id": "c1", "content": "rain"}], "delay_seconds": 0.4}),
        json!({"role": "assistant", "content": "x".repeat(45)}),
    ];
    let numbered = (1..).zip(rows).map(|(turn, mut row)| {
        (row["conversation_id"], row["turn"]) = (json!("c"), json!(turn));
        row
    });
    let workload = file("w", jsonl(numbered));
    let session = &sessions(&workload)[0];
    assert_eq!(transcripts(session), ["S|Weather?", "S|Weather?|look|{}|rain"]);
    // At 4.5 bytes a token: the reasoning with the call's name and arguments, and then the answer.
    assert_eq!([0, 1].map(|step| session.steps[step].output_tokens), [Some(20 + 1 + 1), Some(10)]);
    assert_eq!((graph(session)[1].2, &fields(&session.steps[1])["tools"]), (400.0, &tools()));
    assert!(prompts(session)[1][2].original.as_ref().unwrap().items.contains("reasoning_content"));
    assert_converts_without_loss(&workload);
}
