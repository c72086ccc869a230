//! The tool calls in replies, whole and streamed.

use serde_json::{Value, json};
use tokometer_sim::{Config, Costs, ToolConfig};

use crate::agent::*;
use crate::support::*;

fn sim_with(tools: ToolConfig) -> Sim {
    Sim::new(Config { tools, ..Config::instant() })
}

fn parallel(parallel_calls: u32) -> ToolConfig {
    ToolConfig { parallel_calls, ..ToolConfig::default() }
}

fn body(api: Api, max_tokens: u32) -> Value {
    api.body(&[user("go")], max_tokens)
}

/// The pieces of arguments in a stream of one of the APIs that send them as text.
fn pieces(api: Api, events: &[Value]) -> Vec<&str> {
    let pointer =
        api.pick(["/choices/0/delta/tool_calls/0/function/arguments", "/delta", "/delta/partial_json", ""]);
    events
        .iter()
        .filter_map(|event| event.pointer(pointer)?.as_str())
        .filter(|piece| !piece.is_empty())
        .collect()
}

#[test]
fn a_reply_is_a_call_with_exactly_the_planned_tokens_and_the_apis_finish_reason() {
    let sim = sim_with(ToolConfig::default());
    for (api, length) in APIS.into_iter().flat_map(|api| [1, 2, 3, 9].map(|length| (api, length))) {
        let reply = api.send(&sim, body(api, length));
        let calls = api.calls(&reply);
        assert_eq!(calls.iter().map(Call::tokens).collect::<Vec<_>>(), [length as usize], "{api:?}");
        assert_eq!(calls[0].arguments.is_string(), api.pick([true, true, false, false]));
        assert_eq!(api.finish_reason(&reply), api.pick(["tool_calls", "completed", "tool_use", "stop"]));
        assert_eq!(api.answer(&reply), "");
    }
}

#[test]
fn streamed_arguments_come_token_by_token_and_join_into_json() {
    let sim = sim_with(ToolConfig::default());
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let events = api.stream(&sim, body(api, 6));
        let pieces = pieces(api, &events);
        assert_eq!(pieces.iter().map(|piece| word_count(piece)).collect::<Vec<_>>(), [1; 6], "{api:?}");
        let arguments: Value = serde_json::from_str(&pieces.concat()).unwrap();
        assert_eq!(word_count(arguments["input"].as_str().unwrap()), 5);
    }
}

#[test]
fn chat_streams_each_call_by_its_index_with_its_id_and_name_first() {
    let events = Api::Chat.stream(&sim_with(parallel(2)), body(Api::Chat, 4));
    let deltas: Vec<_> = events.iter().filter_map(|it| it.pointer("/choices/0/delta/tool_calls/0")).collect();
    assert_eq!(deltas.iter().map(|delta| &delta["index"]).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1]);
    let function = json!({"name": "cat", "arguments": ""});
    assert_eq!(deltas[3], &json!({"index": 1, "id": "call_1_1", "type": "function", "function": function}));
    assert_eq!(deltas[4], &json!({"index": 1, "function": {"arguments": "{\"input\":"}}));
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");
}

#[test]
fn responses_streams_an_item_for_each_call() {
    let events = Api::Responses.stream(&sim_with(parallel(2)), body(Api::Responses, 2));
    let item =
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done";
    assert_eq!(
        types(&events).join(" ").replace("response.", ""),
        format!("created in_progress {item} {item} completed")
    );
    let (added, delta, done) = (&events[6], &events[7], &events[9]);
    assert_eq!(
        [&added["item"]["type"], &added["item"]["name"], &added["item"]["arguments"]],
        ["function_call", "cat", ""]
    );
    assert_eq!((&delta["item_id"], &delta["output_index"]), (&added["item"]["id"], &json!(1)));
    assert_eq!(done["item"], events[10]["response"]["output"][1]);
}

#[test]
fn messages_streams_a_block_for_each_call_after_the_thinking() {
    let sim = Sim::new(Config { reasoning_tokens: 3, tools: parallel(2), ..Config::instant() });
    let events = Api::Messages.stream(&sim, body(Api::Messages, 7));
    let starts: Vec<_> = events.iter().filter(|event| event["type"] == "content_block_start").collect();
    assert_eq!(starts.iter().map(|start| &start["index"]).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(
        starts[2]["content_block"],
        json!({"type": "tool_use", "id": "toolu_1_1", "name": "cat", "input": {}})
    );
    assert_eq!(events.iter().filter(|event| event["delta"]["type"] == "input_json_delta").count(), 7 - 3);
    assert_eq!(joined(&events, "/delta/stop_reason"), "tool_use");
}

#[test]
fn ollama_sends_a_whole_call_in_one_line() {
    let lines = Api::Ollama.stream(&sim_with(ToolConfig::default()), body(Api::Ollama, 8));
    assert_eq!((lines.len(), Api::Ollama.calls(&lines[0])[0].tokens()), (2, 8));
    assert_eq!((Api::Ollama.finish_reason(&lines[1]), &lines[1]["eval_count"]), ("stop", &json!(8)));
}

#[test]
fn a_held_call_comes_whole_and_is_the_first_token_in_the_truth_log() {
    let (costs, tools) =
        (Costs { decode: MS, ..Costs::default() }, ToolConfig { hold_calls: true, ..parallel(1) });
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let sim = Sim::new(Config { costs, tools, chunk_tokens: 2, ..Config::instant() });
        let events = api.stream(&sim, body(api, 6));
        assert_eq!(pieces(api, &events).into_iter().map(word_count).collect::<Vec<_>>(), [6], "{api:?}");
        let truth = sim.truth(1).remove(0);
        assert_eq!((truth.first_token_ns.unwrap(), truth.output_tokens), (truth.last_token_ns.unwrap(), 6));
    }
}

#[test]
fn parallel_calls_share_the_tokens_unless_the_request_wants_one_at_a_time() {
    let sim = sim_with(parallel(3));
    for api in APIS {
        let lengths = |body| api.calls(&api.send(&sim, body)).iter().map(Call::tokens).collect::<Vec<_>>();
        assert_eq!((lengths(body(api, 10)), lengths(body(api, 2))), (vec![4, 3, 3], vec![1, 1]));
        let single = match api {
            Api::Chat | Api::Responses => json!({"parallel_tool_calls": false}),
            Api::Messages => json!({"tool_choice": {"type": "auto", "disable_parallel_tool_use": true}}),
            Api::Ollama => continue,
        };
        assert_eq!(lengths(with(body(api, 10), single)), [10]);
    }
}

#[test]
fn tool_choice_forces_a_tool_or_any_call_or_text() {
    let sim = sim_with(ToolConfig { call_share: 0.0, ..parallel(2) });
    for (api, [none, any, one]) in [
        (
            Api::Chat,
            [json!("none"), json!("required"), json!({"type": "function", "function": {"name": "cat"}})],
        ),
        (Api::Responses, [json!("none"), json!("required"), json!({"type": "function", "name": "cat"})]),
        (
            Api::Messages,
            [json!({"type": "none"}), json!({"type": "any"}), json!({"type": "tool", "name": "cat"})],
        ),
    ] {
        let choosing = |choice: &Value| with(body(api, 4), json!({"tool_choice": choice}));
        let names = |choice| {
            Vec::from_iter(api.calls(&api.send(&sim, choosing(choice))).into_iter().map(|it| it.name))
        };
        assert_eq!([names(&one), names(&one)], [["cat"], ["cat"]]);
        assert_eq!(names(&any).len(), 2);
        let reply = api.send(&sim_with(ToolConfig::default()), choosing(&none));
        assert_eq!((word_count(api.answer(&reply)), api.calls(&reply).len()), (4, 0));

        api.assert_refused(&sim, with(choosing(&one), json!({"tools": [api.tool("ls")]})), "not in `tools`");
        api.assert_refused(&sim, with(choosing(&any), json!({"tools": null})), "not in `tools`");
        api.assert_refused(&sim, choosing(&json!("any")), "`tool_choice` cannot be");
    }
}

#[test]
fn the_seed_decides_which_share_of_the_replies_call() {
    let calling = |seed| {
        let sim = Sim::new(Config {
            seed,
            tools: ToolConfig { call_share: 0.25, ..parallel(1) },
            ..Config::instant()
        });
        Vec::from_iter(
            (0..200).filter(|_| !Api::Chat.calls(&Api::Chat.send(&sim, body(Api::Chat, 1))).is_empty()),
        )
    };
    let first = calling(1);
    // Within three standard deviations of 50: 3 √(200 × 0.25 × 0.75) = 18.
    assert!((32..=68).contains(&first.len()), "{}", first.len());
    assert_eq!(first, calling(1));
    assert_ne!(first, calling(2));
}

#[test]
fn a_cut_call_is_broken_json_and_ends_as_at_the_cap() {
    let sim = sim_with(ToolConfig { cut_share: 1.0, ..parallel(2) });
    for api in APIS {
        let reply = api.send(&sim, body(api, 8));
        assert_eq!(api.finish_reason(&reply), api.pick(["length", "incomplete", "max_tokens", "length"]));
        let calls = api.calls(&reply);
        assert_eq!(calls[0].tokens(), 4);
        let cut = match api {
            Api::Chat | Api::Responses => calls[1].arguments.as_str().unwrap().to_owned(),
            Api::Messages => pieces(api, &api.stream(&sim, body(api, 8)))[4..].concat(),
            Api::Ollama => api.answer(&reply).to_owned(),
        };
        assert_eq!(word_count(&cut), 4);
        assert!(serde_json::from_str::<Value>(&cut).unwrap_err().is_eof(), "{cut}");
    }
}

#[test]
fn a_call_takes_only_the_tokens_after_the_reasoning() {
    let sim = Sim::new(Config { reasoning_tokens: 4, inline_think: true, ..Config::instant() });
    let reply = Api::Chat.send(&sim, body(Api::Chat, 7));
    assert!(Api::Chat.answer(&reply).ends_with("</think>"));
    assert_eq!((word_count(Api::Chat.answer(&reply)), Api::Chat.calls(&reply)[0].tokens()), (4, 3));
    let reply = Api::Chat.send(&sim, body(Api::Chat, 4));
    assert_eq!((Api::Chat.calls(&reply).len(), Api::Chat.finish_reason(&reply)), (0, "length"));
}

#[test]
fn an_engine_without_a_tool_parser_refuses_only_a_choice_left_to_the_model() {
    let sim = sim_with(ToolConfig { refuse_auto: true, ..ToolConfig::default() });
    let fields = [
        json!({}),
        json!({"tool_choice": "auto"}),
        json!({"tool_choice": "none"}),
        json!({"tool_choice": "required"}),
        json!({"tools": null}),
    ];
    assert_eq!(
        fields.map(|more| sim.post(CHAT, with(body(Api::Chat, 1), more)).status),
        [400, 400, 200, 200, 200]
    );
}
