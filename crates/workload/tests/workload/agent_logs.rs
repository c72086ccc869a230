//! Logs of agents: Weka, TraceLab, Claude Code, Codex, OpenTelemetry and any other through `--field`.

use serde_json::{Value, json};
use session::Role;
use tokometer_workload::{OutputFormat, PromptForm, Spec, Workload};

use crate::session_support::*;
use crate::support::*;

/// Each step's input and output tokens, counted in the text that is sent.
fn lengths_sent(workload: &Workload, session: usize) -> Vec<(usize, u32)> {
    let session = &sessions(workload)[session];
    let outputs = session.steps.iter().map(|step| step.output_tokens.unwrap());
    prompt_tokens(session).iter().map(Vec::len).zip(outputs).collect()
}

/// A Weka request of 1 s, with blocks of 10 tokens.
fn request(t: f64, tokens: u32, ids: impl IntoIterator<Item = u32>) -> Value {
    json!({"t": t, "type": "s", "model": "big", "in": tokens, "out": 7, "api_time": 1, "hash_ids": Vec::from_iter(ids)})
}

fn weka(id: &str, requests: &[Value]) -> Value {
    json!({"id": id, "block_size": 10, "hash_id_scope": "local", "tool_tokens": 15, "system_tokens": 10, "requests": requests})
}

#[test]
fn a_weka_prompt_has_its_length_and_shares_exactly_its_blocks() {
    let requests = [
        request(0.0, 104, 0..10),
        request(3.0, 200, 0..20),
        // The end changes, and then the context is compacted.
        request(4.5, 230, (0..17).chain(30..36)),
        request(6.0, 80, (0..4).chain(40..44)),
    ];
    let workload = file("w", jsonl([weka("a", &requests), weka("b", &requests)]));
    assert_eq!(lengths_sent(&workload, 0), [(104, 7), (200, 7), (230, 7), (80, 7)]);
    let [one, other] = &sessions(&workload)[..] else { panic!() };
    let (tokens, others) = (prompt_tokens(one), prompt_tokens(other));
    assert_eq!([1, 2, 3].map(|step| common(&tokens[step - 1], &tokens[step])), [104, 170, 40]);
    assert_eq!(
        one.steps.iter().map(|step| step.shared_tokens.unwrap()).collect::<Vec<_>>(),
        [0, 104, 170, 40]
    );
    // Ids are local, but all users have the same tools and system prompt.
    assert_eq!((common(&tokens[0], &others[0]), other.steps[0].shared_tokens), (25, Some(25)));
    assert_eq!(
        graph(one),
        [(0, vec![], 0.0), (0, vec![0], 2000.0), (0, vec![1], 500.0), (0, vec![2], 500.0)]
    );
    for prompt in prompts(one) {
        assert!(prompt.iter().enumerate().all(|(at, message)| (message.role == Role::User) == (at % 2 == 0)));
    }
    assert_converts_without_loss(&workload);
}

#[test]
fn a_weka_parent_waits_for_its_sub_agents_whichever_way_their_times_count() {
    let marker = |t: f64, status: &str, requests: [Value; 2]| json!({"t": t, "type": "subagent", "agent_id": format!("{t}"), "status": status, "requests": requests});
    let trace = weka(
        "a",
        &[
            request(0.0, 100, 0..10),
            marker(2.0, "completed", [request(0.0, 50, 20..25), request(4.0, 60, 20..26)]),
            marker(
                3.0,
                "completed",
                [request(3.0, 50, (20..23).chain(30..32)), request(4.5, 70, (20..23).chain(30..34))],
            ),
            marker(3.5, "async_launched", [request(0.0, 20, 40..42), request(1.0, 30, 40..43)]),
            request(9.0, 120, 0..12),
        ],
    );
    let workload = file("w.json", format!("{trace:#}"));
    let session = &sessions(&workload)[0];
    let wanted = [
        (0, vec![], 0.0),
        (1, vec![0], 1000.0),
        (1, vec![1], 3000.0),
        (2, vec![0], 2000.0),
        (2, vec![3], 500.0),
        (3, vec![0], 2500.0),
        (3, vec![5], 0.0),
        (0, vec![0, 2, 4], 2000.0),
    ];
    assert_eq!(graph(session), wanted);
    let tokens = prompt_tokens(session);
    assert_eq!(
        [common(&tokens[1], &tokens[3]), common(&tokens[0], &tokens[1]), common(&tokens[0], &tokens[7])],
        [30, 0, 100]
    );
    assert_converts_without_loss(&workload);
}

#[test]
fn an_unmarked_agent_is_told_from_a_compaction_by_the_return_to_the_longer_prompt() {
    let other_model =
        json!({"t": 6, "model": "small", "in": 40, "out": 1, "api_time": 1, "hash_ids": [0, 1, 2, 3]});
    let requests = [
        request(0.0, 100, 0..10),
        request(2.0, 50, (0..3).chain(20..22)),
        request(4.0, 120, 0..12),
        other_model,
    ];
    let session = &sessions(&file("w", weka("a", &requests).to_string()))[0];
    assert_eq!(
        graph(session),
        [(0, vec![], 0.0), (1, vec![0], 1000.0), (0, vec![0, 1], 1000.0), (2, vec![2], 1000.0)]
    );
}

#[test]
fn a_bad_weka_request_is_named() {
    let error = try_file(
        "w",
        weka("a", &[request(0.0, 100, 0..10), request(1.0, 5, 0..9)]).to_string(),
        Spec::default(),
    );
    assert_contains(&error.err().unwrap(), &["w:1: hash_ids: 9 blocks", "(request 2)"]);
}

fn moment(second: f64) -> String {
    format!("2026-01-01T10:00:{second:06.3}Z")
}

#[test]
fn tracelab_steps_are_joined_across_the_file_in_the_order_of_their_rounds() {
    let step = |session: &str, round: u32, (cached, new): (u32, u32), (start, end): (f64, f64)| {
        let event = |kind, second| json!({"event_type": kind, "timestamp": moment(second)});
        json!({"session_id": session, "round_index": round, "model": "m", "prefix_tokens": cached, "newly_append_tokens": new,
               "output_tokens": 20, "timing_events": [event("tool_result", start - 0.5), event("tool_result", start), event("text", end)]})
    };
    let rows = [
        step("a", 1, (0, 500), (5.0, 6.0)),
        step("b", 0, (60, 40), (2.0, 3.0)),
        step("a", 0, (60, 340), (1.0, 3.0)),
        step("a", 2, (100, 50), (9.0, 10.0)),
    ];
    let workload = file("w", jsonl(rows));
    assert_eq!(lengths_sent(&workload, 0), [(400, 20), (500, 20), (150, 20)]);
    let [a, b] = &sessions(&workload)[..] else { panic!() };
    assert_eq!(
        (b.due.unwrap().ms(), graph(a)),
        (1000.0, vec![(0, vec![], 0.0), (0, vec![0], 2000.0), (0, vec![1], 3000.0)])
    );
    // The logged cache had evicted the second prompt, but it could be shared. The third is a compaction.
    let tokens = prompt_tokens(a);
    assert_eq!(
        [
            common(&tokens[0], &tokens[1]),
            common(&tokens[1], &tokens[2]),
            common(&tokens[0], &prompt_tokens(b)[0])
        ],
        [400, 100, 60]
    );
    assert_converts_without_loss(&workload);
}

fn claude_line(kind: &str, second: f64, agent: Option<&str>, message: Value) -> Value {
    json!({"type": kind, "uuid": format!("u{second}"), "sessionId": "s", "isSidechain": agent.is_some(), "agentId": agent,
           "timestamp": moment(second), "cwd": "/zebrafish", "message": message})
}

fn claude_call(
    id: &str,
    agent: Option<&str>,
    (start, end): (f64, f64),
    tokens: u32,
    output: u32,
) -> [Value; 2] {
    let usage = json!({"input_tokens": 3, "cache_creation_input_tokens": tokens - 53, "cache_read_input_tokens": 50, "output_tokens": output});
    let reply =
        json!({"id": id, "model": "big", "content": [{"type": "text", "text": "zebrafish"}], "usage": usage});
    [
        claude_line("user", start, agent, json!({"role": "user", "content": "zebrafish"})),
        claude_line("assistant", end, agent, reply),
    ]
}

#[test]
fn a_claude_code_folder_gives_lengths_and_sub_agents_and_none_of_its_text() {
    let [ask, first_part] = claude_call("m1", None, (0.0, 1.0), 400, 1);
    let [_, second_part] = claude_call("m1", None, (0.0, 2.0), 400, 30);
    let main =
        [json!({"type": "summary", "summary": "zebrafish", "leafUuid": "x"}), ask, first_part, second_part];
    let main = jsonl(main.into_iter().chain(claude_call("m2", None, (9.0, 10.0), 600, 5)));
    let sub_agent = [
        claude_call("k1", Some("kid"), (2.5, 4.0), 100, 8),
        claude_call("k2", Some("kid"), (5.0, 8.0), 150, 9),
    ];
    let files = [
        ("history.jsonl", jsonl([json!({"text": "zebrafish"})])),
        ("p/s.jsonl", main.clone() + "{\"type\": \"user\", \"message\": {\"content\": \"zebra"),
        ("p/s/subagents/agent-kid.jsonl", jsonl(sub_agent.into_iter().flatten())),
        ("p/s/tool-results/a.txt", "zebrafish".into()),
        // A resumed session repeats what came before it.
        ("p/t.jsonl", main.replace("\"s\"", "\"t\"").replace("zebrafish", "half of \\ud83d")),
    ];
    let workload = try_folder(&files, Spec::default()).unwrap();
    assert_eq!(workload.rows(), Some(1));
    assert_eq!(lengths_sent(&workload, 0), [(400, 30), (100, 8), (150, 9), (600, 5)]);
    let wanted = [(0, vec![], 0.0), (1, vec![0], 500.0), (1, vec![1], 1000.0), (0, vec![0, 2], 1000.0)];
    assert_eq!(graph(&sessions(&workload)[0]), wanted);
    let saved = [None, Some(PromptForm::Text)]
        .map(|form| written(&workload, &one_pass(&workload), OutputFormat::Jsonl, form));
    assert!(!format!("{:?}{saved:?}{:?}", sessions(&workload), workload.notices()).contains("zebra"));
    assert_contains(
        &workload.notices().concat(),
        &["None of its text", "1 rows are left out (not valid JSON)", "2 of them"],
    );
    assert_converts_without_loss(&workload);
}

#[test]
fn a_persons_log_gives_no_text_however_it_is_named_or_cut() {
    let log = jsonl(
        [claude_call("m1", None, (0.0, 1.0), 400, 1), claude_call("m2", None, (2.0, 3.0), 500, 1)].concat(),
    );
    let respelt = log.replacen("\"assistant\"", "\"Assistant \"", 1);
    assert_eq!(lengths_sent(&file("w", respelt), 0).len(), 2);
    for (name, content) in [("tail.txt", log[9..].to_owned()), ("w", format!("{{\"type\": \"new\"}}\n{log}"))]
    {
        assert_eq!(lengths_sent(&file(name, content), 0), [(400, 1), (500, 1)], "{name}");
    }
    let mapped = Spec { fields: vec![("prompt".into(), "message.content".into())], ..Spec::default() };
    assert_contains(&try_file("w", &log, mapped).err().unwrap(), &["claude-code log", "leave out --field"]);
    let output = [("tool-results/a.json", "[\"zebrafish\"]".to_owned()), ("b.txt", "zebrafish".to_owned())];
    assert_contains(&try_folder(&output, Spec::default()).err().unwrap().to_string(), &["holds no JSONL"]);
}

#[test]
fn the_main_agent_keeps_its_number_and_its_context_around_calls_on_the_side() {
    let mut other_model = claude_call("m2", None, (4.0, 5.0), 450, 1);
    other_model[1]["message"]["model"] = json!("small");
    let calls = [
        claude_call("k", Some("kid"), (0.0, 1.0), 90, 1),
        claude_call("m1", None, (2.0, 3.0), 400, 1),
        other_model,
        claude_call("m3", None, (6.0, 7.0), 500, 1),
    ];
    let session = &sessions(&file("w", jsonl(calls.concat())))[0];
    let links: Vec<_> = session.steps.iter().map(|step| (step.agent, step.extends)).collect();
    assert_eq!(links, [(1, None), (0, None), (0, None), (0, Some(1))]);
}

#[test]
fn a_weka_prompt_without_hashes_keeps_the_last_one_as_it_grows() {
    let session =
        &sessions(&file("w", weka("a", &[request(0.0, 200, []), request(2.0, 300, [])]).to_string()))[0];
    assert_eq!(session.steps[1].shared_tokens, Some(200));
}

#[test]
fn spans_that_only_look_alike_stay_apart_and_those_left_out_are_named() {
    let span = |id: u32, parent: u32, text: Option<&str>, status: &str| {
        let messages = text.map(|text| json!([{"role": "user", "content": text}]));
        json!({"span_id": id, "parent_span_id": parent, "start_time": moment(0.0), "end_time": moment(1.0), "status": {"code": status},
               "attributes": {"gen_ai.usage.input_tokens": 1, "gen_ai.input.messages": messages}})
    };
    let spans = [
        span(1, 0, Some("A"), "ok"),
        span(2, 0, Some("B"), "ok"),
        span(3, 2, None, "ok"),
        span(4, 0, Some("C"), "error"),
    ];
    let workload = file("w", jsonl(spans));
    assert_eq!(transcripts(&sessions(&workload)[0]), ["A", "B"]);
    assert_contains(&workload.notices().concat(), &["a failed model span (first on line 4) is left out"]);
}

#[test]
fn a_placeholder_count_of_claude_code_is_replaced_by_the_size_of_the_reply() {
    let [ask, mut reply] = claude_call("m1", None, (0.0, 1.0), 400, 1);
    reply["message"]["content"][0]["text"] = "x".repeat(2000).into();
    assert_eq!(lengths_sent(&file("w", jsonl([ask, reply])), 0), [(400, 500)]);
}

#[test]
fn a_codex_call_ends_at_its_count_and_a_spawned_thread_is_a_sub_agent() {
    let line = |second: f64, kind: &str, payload: Value| json!({"timestamp": moment(second), "type": kind, "payload": payload});
    let item =
        |second, kind: &str| line(second, "response_item", json!({"type": kind, "output": "zebrafish"}));
    let count = |second, tokens: u32, total: u32| {
        let last = json!({"input_tokens": tokens, "cached_input_tokens": 0, "output_tokens": 12});
        let info = json!({"last_token_usage": last, "total_token_usage": {"input_tokens": total}});
        line(second, "event_msg", json!({"type": "token_count", "info": info}))
    };
    let asks = |second| {
        line(second, "response_item", json!({"type": "message", "role": "user", "content": "zebrafish"}))
    };
    let main = [
        line(0.0, "session_meta", json!({"id": "main"})),
        asks(1.0),
        line(1.1, "event_msg", json!({"type": "token_count", "info": null})),
        item(2.0, "reasoning"),
        item(3.0, "function_call"),
        count(3.1, 300, 300),
        item(8.0, "function_call_output"),
        count(8.1, 300, 300),
        item(9.0, "message"),
        count(9.1, 350, 650),
    ];
    let source = json!({"subagent": {"thread_spawn": {"parent_thread_id": "main"}}});
    let child = [
        line(4.0, "session_meta", json!({"id": "kid", "source": source})),
        asks(4.0),
        item(7.5, "message"),
        count(7.6, 90, 90),
    ];
    let workload =
        try_folder(&[("a.jsonl", jsonl(main)), ("b.jsonl", jsonl(child))], Spec::default()).unwrap();
    assert_eq!(lengths_sent(&workload, 0), [(300, 12), (90, 12), (350, 12)]);
    assert_eq!(
        graph(&sessions(&workload)[0]),
        [(0, vec![], 0.0), (1, vec![0], 1000.0), (0, vec![0, 1], 500.0)]
    );
    assert!(!format!("{:?}", sessions(&workload)).contains("zebra"));
}

#[test]
fn spans_give_the_same_session_in_every_envelope() {
    let text = |role: &str, text: &str| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let call = json!({"role": "assistant", "parts": [{"type": "tool_call", "id": "k", "name": "look", "arguments": {"city": "Oslo"}}]});
    let result =
        json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "k", "response": "rain"}]});
    let attributes = |messages: Value| {
        json!({"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 5, "gen_ai.input.messages": messages.to_string(),
               "gen_ai.system_instructions": r#"[{"type": "text", "content": "Be brief"}]"#})
    };
    let (first, second) = (
        attributes(json!([text("user", "Weather?")])),
        attributes(json!([text("user", "Weather?"), call, result])),
    );
    // The id, the parent, the start and the end in seconds, and the attributes. The first call is recorded three times.
    let spans = [
        (1_u64, 9, 0_u64, 3_u64, &first),
        (2, 1, 1, 2, &first),
        (3, 9, 1, 2, &first),
        (4, 9, 2, 5, &json!({"gen_ai.operation.name": "execute_tool"})),
        (5, 9, 6, 7, &second),
    ];
    let nanos = |second: u64| (1_767_261_600 + second) * 1_000_000_000;
    let flat = spans.map(|(id, parent, start, end, attributes)| {
        json!({"trace_id": "t", "span_id": id.to_string(), "parent_span_id": parent.to_string(), "attributes": attributes,
               "start_time": moment(start as f64).trim_end_matches('Z'), "end_time": moment(end as f64).trim_end_matches('Z')})
    });
    let otlp = spans.map(|(id, parent, start, end, attributes)| {
        let pair = |(key, value): (&String, &Value)| match value {
            Value::Number(number) => json!({"key": key, "value": {"intValue": number.to_string()}}),
            text => json!({"key": key, "value": {"stringValue": text}}),
        };
        json!({"traceId": "t", "spanId": id.to_string(), "parentSpanId": parent.to_string(), "startTimeUnixNano": nanos(start).to_string(),
               "endTimeUnixNano": nanos(end).to_string(), "attributes": Vec::from_iter(attributes.as_object().unwrap().iter().map(pair))})
    });
    let sdk = spans.map(|(id, parent, start, end, attributes)| {
        json!({"context": {"trace_id": "BIG", "span_id": id}, "parent": {"span_id": parent}, "start_time": nanos(start),
               "end_time": nanos(end), "attributes": attributes})
    });
    for content in [
        json!({"trace_id": "t", "spans": flat}).to_string(),
        jsonl(flat),
        jsonl(otlp.chunks(3).map(|spans| json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))),
        json!({"batches": [{"instrumentationLibrarySpans": [{"spans": otlp}]}]}).to_string(),
        json!({"spans": sdk}).to_string().replace("\"BIG\"", "200754113673326459792359196831899614724"),
    ] {
        let workload = file("w", &content);
        let [session] = &sessions(&workload)[..] else { panic!("{content}") };
        assert_eq!(
            transcripts(session),
            ["Be brief|Weather?", r#"Be brief|Weather?|look|{"city":"Oslo"}|rain"#]
        );
        assert_eq!((graph(session)[1].2, session.steps[1].output_tokens), (4000.0, Some(5)), "{content}");
        assert_eq!(prompts(session)[1][3].tool_results[0].name, "look");
    }
}

#[test]
fn field_reads_a_log_with_other_names_in_any_container() {
    let fields = |pairs: &[(&str, &str)]| Spec {
        fields: pairs.iter().map(|&(name, path)| (name.into(), path.into())).collect(),
        ..Spec::default()
    };
    let paths = [
        ("at", "begun"),
        ("session", "who.id"),
        ("input_tokens", "use.0"),
        ("output_tokens", "use.1"),
        ("duration_ms", "took"),
    ];
    let row = |second: f64, who: &str, tokens: u32| json!({"begun": moment(second), "who": {"id": who}, "use": [tokens, 9], "took": 1000, "prompt": "redacted"});
    let lines = jsonl([
        row(0.0, "a", 100),
        json!({"event": "restart"}),
        json!({"who": {"id": "a"}, "error": 429}),
        row(1.0, "b", 70),
        row(3.0, "a", 150),
    ]);
    let cell = |second, who: &str, tokens: u32| {
        format!("{};\"{{\"\"id\"\": \"\"{who}\"\"}}\";[{tokens}, 9];1000\n", moment(second))
    };
    let table = format!(
        "Export\nBegun;Who;Use;Took\n{}{}{}",
        cell(0.0, "a", 100),
        cell(1.0, "b", 70),
        cell(3.0, "a", 150)
    );
    for content in [lines.clone(), table] {
        let workload = try_file("w", &content, fields(&paths)).unwrap();
        assert_eq!(lengths_sent(&workload, 0), [(100, 9), (150, 9)], "{content}");
        let [a, b] = &sessions(&workload)[..] else { panic!() };
        assert_eq!((graph(a)[1].2, b.due.unwrap().ms()), (2000.0, 1000.0));
    }
    let error = |pairs: &[(&str, &str)]| try_file("w", &lines, fields(pairs)).err().unwrap();
    assert_contains(
        &error(&[("input_tokens", "use.0"), ("at", "start")]),
        &["no row has a value at \"start\""],
    );
    assert_contains(&error(&[("tokens", "use.0")]), &["--field tokens: expected one of at,"]);
}
