//! Tool definitions, calls and results in a request: what they count, and what is refused.

use serde_json::{Value, json};
use tokometer_sim::{Config, ToolConfig};

use crate::agent::*;
use crate::support::*;

fn input_tokens(config: Config, api: Api, body: Value) -> u64 {
    let sim = Sim::new(config);
    api.send(&sim, body);
    sim.truth(1)[0].input_tokens.unwrap().into()
}

#[test]
fn definitions_parallel_calls_and_their_results_count_in_the_prompt() {
    for api in APIS {
        let calls = [api.call("a", "ls"), api.call("b", "cat")];
        let reversed = [calls[1].clone(), calls[0].clone()];
        let history = [user("go"), api.calling(&calls), api.results(&reversed), user("go on")];
        let messages = (3 + 1) + (3 + 2 * 5) + 2 * (3 + 2) + (3 + 2) + 2;
        let counted = input_tokens(Config::instant(), api, api.body(&history, 1));
        assert_eq!(counted, api.definition_tokens() + messages, "{api:?}");
    }
}

#[test]
fn the_tokenize_route_counts_definitions() {
    let reply = Sim::new(Config::instant()).post("/tokenize", Api::Chat.body(&[user("go")], 1));
    assert_eq!(json_body(&reply)["count"], Api::Chat.definition_tokens() + 6);
}

#[test]
fn structured_output_fields_are_accepted_and_count_nothing() {
    let format = json!({"type": "json_schema", "name": "a", "schema": {"type": "object"}});
    for api in APIS {
        let field = api.pick([
            json!({"response_format": {"type": "json_object"}}),
            json!({"text": {"format": format}}),
            json!({"output_config": {"format": format}}),
            json!({"format": "json"}),
        ]);
        let counted = input_tokens(Config::instant(), api, with(api.body(&[user("go")], 1), field));
        assert_eq!(counted, api.definition_tokens() + 6);
    }
}

#[test]
fn responses_takes_custom_tools_and_calls_only_functions() {
    let history = vec![
        json!({"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "x y z"}),
        json!({"type": "custom_tool_call_output", "call_id": "a", "output": "done"}),
    ];
    let (api, sim) = (Api::Responses, Sim::new(Config::instant()));
    let tools = json!({"tools": [{"type": "custom", "name": "patch"}]});
    let reply = api.send(&sim, with(api.body(&[history], 2), tools));
    assert_eq!(reply["usage"]["input_tokens"], (3 + 4) + (3 + 3) + (3 + 1) + 2);
    assert_eq!(word_count(api.answer(&reply)), 2);
}

#[test]
fn an_engine_may_leave_the_definitions_out_only_when_no_tool_may_be_called() {
    let count = |exclude_when_none, choice| {
        let config =
            Config { tools: ToolConfig { exclude_when_none, ..ToolConfig::default() }, ..Config::instant() };
        input_tokens(
            config,
            Api::Chat,
            with(Api::Chat.body(&[user("go")], 1), json!({"tool_choice": choice})),
        )
    };
    let all = Api::Chat.definition_tokens() + 6;
    assert_eq!([count(false, "none"), count(true, "auto"), count(true, "none")], [all, all, 6]);
}

#[test]
fn calls_and_results_that_do_not_pair_up_are_refused() {
    let sim = Sim::new(Config::instant());
    for api in APIS {
        let calls = [api.call("a", "ls"), api.call("b", "cat")];
        let (first, second) = calls.split_at(1);
        let (orphan, unanswered) = ("answers no earlier call", "is not followed by its result");
        for (history, cause) in [
            (vec![user("go"), api.results(first)], orphan),
            (vec![api.calling(first), api.results(second)], orphan),
            (vec![api.calling(first), api.results(first), api.results(first)], orphan),
            (vec![api.calling(first), user("go"), api.results(first)], unanswered),
            (vec![api.calling(&calls), api.results(first), user("go")], unanswered),
            (vec![user("go"), api.calling(first)], unanswered),
        ] {
            api.assert_refused(&sim, api.body(&history, 1), cause);
        }
    }
}

#[test]
fn tools_in_the_shape_of_another_api_are_refused() {
    let sim = Sim::new(Config::instant());
    for (api, other) in APIS.into_iter().flat_map(|api| APIS.map(|other| (api, other))) {
        if api.tool("ls") != other.tool("ls") {
            let body =
                with(api.body(&[user("go")], 1), json!({"tools": [api.tool("ls"), other.tool("cat")]}));
            api.assert_refused(&sim, body, "tools[1]: a tool of this API must be");
        }
    }
    for (api, other) in [(Api::Chat, Api::Messages), (Api::Messages, Api::Chat), (Api::Responses, Api::Chat)]
    {
        let calls = [other.call("a", "ls")];
        api.assert_refused(
            &sim,
            api.body(&[other.calling(&calls), other.results(&calls)], 1),
            "belong to the",
        );
    }
}

#[test]
fn arguments_of_the_wrong_type_or_with_broken_json_are_refused() {
    let sim = Sim::new(Config::instant());
    for api in APIS {
        let cases = match api {
            Api::Chat | Api::Responses => {
                vec![(json!({}), "must be JSON in a string"), (json!("{\"a\":"), "is not JSON")]
            }
            Api::Messages | Api::Ollama => vec![(json!("{}"), "must be an object")],
        };
        for (arguments, cause) in cases {
            let calls = [Call { arguments, ..api.call("a", "ls") }];
            api.assert_refused(&sim, api.body(&[api.calling(&calls), api.results(&calls)], 1), cause);
        }
    }
}

#[test]
fn messages_takes_four_cache_marks_which_change_no_token_and_refuses_a_fifth() {
    let (api, sim) = (Api::Messages, Sim::new(Config { block_tokens: 1, ..Config::instant() }));
    let calls = [api.call("a", "ls")];
    let system = json!({"system": [{"type": "text", "text": "be brief"}]});
    let mut body = with(api.body(&[api.calling(&calls), api.results(&calls)], 1), system);
    let input = api.send(&sim, body.clone())["usage"]["input_tokens"].as_u64().unwrap();
    let mark = json!({"type": "ephemeral"});
    for block in ["/tools/1", "/system/0", "/messages/0/content/0", "/messages/1/content/0/content/0"] {
        body.pointer_mut(block).unwrap()["cache_control"] = mark.clone();
    }
    assert_eq!(api.send(&sim, body.clone())["usage"]["cache_read_input_tokens"], input - 1);
    body["tools"][0]["cache_control"] = mark;
    api.assert_refused(&sim, body, "but 5 do");
}

/// The JSON pointers of everything within `value`.
fn pointers(value: &Value, path: &str) -> Vec<String> {
    let keys: Vec<_> = match value {
        Value::Array(list) => (0..list.len()).map(|index| format!("/{index}")).collect(),
        Value::Object(fields) => fields.keys().map(|key| format!("/{key}")).collect(),
        _ => Vec::new(),
    };
    let within = |key: &String| {
        let path = format!("{path}{key}");
        [pointers(value.pointer(key).unwrap(), &path), vec![path]].concat()
    };
    keys.iter().flat_map(within).collect()
}

#[test]
fn no_wrong_value_in_a_request_with_tools_brings_the_server_down() {
    let sim = Sim::new(Config { stop_after: Some(2), ..Config::instant() });
    for api in APIS {
        let calls = [api.call("a", "ls")];
        let body =
            with(api.body(&[api.calling(&calls), api.results(&calls)], 2), json!({"tool_choice": null}));
        for pointer in pointers(&body, "") {
            for value in [Value::Null, json!(-1.5), json!(""), json!([[]]), json!({})] {
                let mut body = body.clone();
                *body.pointer_mut(&pointer).unwrap() = value;
                assert!([200, 400].contains(&sim.post(api.path(), body).status), "{api:?} {pointer}");
            }
        }
    }
}
