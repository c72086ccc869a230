//! What the prefix cache keeps from one turn to the next.

use serde_json::{Value, json};
use tokometer_sim::{Config, Fault, Faults, ToolConfig};

use crate::agent::*;
use crate::support::*;

/// With blocks of one token, the hits are exactly the shared prefix.
fn exact() -> Config {
    Config { block_tokens: 1, ..Config::instant() }
}

fn cached_tokens(sim: &Sim, count: usize) -> Vec<u64> {
    sim.truth(count).iter().map(|truth| truth.cached_tokens.unwrap().into()).collect()
}

fn assistant(text: &str) -> Vec<Value> {
    vec![json!({"role": "assistant", "content": text})]
}

fn without_tools(api: Api, history: &[Vec<Value>], max_tokens: u32) -> Value {
    with(api.body(history, max_tokens), json!({"tools": null}))
}

#[test]
fn a_turn_hits_on_the_live_text_and_otherwise_only_on_the_prompt() {
    for api in APIS {
        let (sim, question) = (Sim::new(Config::instant()), user(&"word ".repeat(35)));
        let reply = api.send(&sim, without_tools(api, std::slice::from_ref(&question), 30));
        for answer in [api.answer(&reply), &"other ".repeat(30)] {
            api.send(&sim, without_tools(api, &[question.clone(), assistant(answer), user("why")], 1));
        }
        // Whole blocks of 16, out of 40 + 30 tokens and out of 40.
        assert_eq!(cached_tokens(&sim, 3), [0, 64, 32], "{api:?}");
    }
}

#[test]
fn a_turn_hits_on_the_live_calls_up_to_the_first_that_differs() {
    for api in APIS {
        let sim =
            Sim::new(Config { tools: ToolConfig { parallel_calls: 2, ..ToolConfig::default() }, ..exact() });
        let live = api.calls(&api.send(&sim, api.body(&[user("go")], 20)));
        let renamed = [live[0].clone(), Call { name: "rm".into(), ..live[1].clone() }];
        for calls in [&live[..], &renamed, &[api.call("a", "ls")]] {
            api.send(&sim, api.body(&[user("go"), api.calling(calls), api.results(calls)], 1));
        }
        let prompt = api.definition_tokens() + 6;
        assert_eq!(cached_tokens(&sim, 4), [0, prompt + 20, prompt + 10, prompt], "{api:?}");
    }
}

#[test]
fn a_reply_with_reasoning_hits_only_if_the_reasoning_comes_back() {
    for api in APIS {
        let sim = Sim::new(Config { reasoning_tokens: 4, ..exact() });
        let reply = api.send(&sim, without_tools(api, &[user("go")], 10));
        let whole = match api {
            Api::Chat => vec![reply["choices"][0]["message"].clone()],
            Api::Responses => reply["output"].as_array().unwrap().clone(),
            Api::Messages => vec![json!({"role": "assistant", "content": reply["content"]})],
            Api::Ollama => vec![reply["message"].clone()],
        };
        let answer = api.pick(["/0/content", "/1/content/0/text", "/0/content/1/text", "/0/content"]);
        let answer = assistant(json!(whole).pointer(answer).unwrap().as_str().unwrap());
        for turn in [whole, answer] {
            api.send(&sim, without_tools(api, &[user("go"), turn, user("why")], 1));
        }
        assert_eq!(cached_tokens(&sim, 3), [0, 6 + 10, 6], "{api:?}");
    }
}

#[test]
fn definitions_come_first_so_another_order_of_their_keys_misses() {
    let (api, sim) = (Api::Messages, Sim::new(exact()));
    let body = |system| with(api.body(&[user("go")], 1), json!({"system": system}));
    let mut reordered = body("one");
    reordered["tools"][0] = json!({"input_schema": {"type": "object"}, "name": "ls"});
    for body in [body("one"), body("two"), reordered] {
        api.send(&sim, body);
    }
    // Two tokens open a message.
    assert_eq!(cached_tokens(&sim, 3), [0, api.definition_tokens() + 2, 2]);
}

#[test]
fn an_idle_session_is_evicted_from_the_end_of_its_reply() {
    let (api, sim) = (Api::Chat, Sim::new(Config { cache_tokens: Some(50), ..exact() }));
    let reply = api.send(&sim, without_tools(api, &[user("go")], 30));
    api.send(&sim, with(without_tools(api, &[user("go")], 20), json!({"cache_salt": "other"})));
    api.send(&sim, without_tools(api, &[user("go"), assistant(api.answer(&reply)), user("why")], 1));
    assert_eq!(cached_tokens(&sim, 3), [0, 0, 50 - (6 + 20)]);
}

#[test]
fn a_reply_that_failed_is_not_cached() {
    let (api, first) = (Api::Chat, without_tools(Api::Chat, &[user("go")], 10));
    // A simulator's first reply always has the same words.
    let reply = api.send(&Sim::new(exact()), first.clone());
    let next = without_tools(api, &[user("go"), assistant(api.answer(&reply)), user("why")], 1);
    for (share, hits) in [(0.0, 6 + 10), (1.0, 6)] {
        let sim = Sim::new(Config {
            faults: Faults { shares: vec![(Fault::Garbage, share)], after: 0 },
            ..exact()
        });
        sim.post(CHAT, first.clone());
        sim.post(CHAT, next.clone());
        assert_eq!(cached_tokens(&sim, 2), [0, hits]);
    }
}
