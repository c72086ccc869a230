//! Sessions that files give as graphs: AIPerf's, and Tokometer's own.

use record::Nanos;
use serde_json::{Value, json};
use tokometer_workload::{Spec, StageSettings};

use crate::session_support::*;
use crate::support::*;

/// An AIPerf turn with this text and these further keys.
fn turn(text: &str, more: Value) -> Value {
    let mut turn = json!({"messages": [{"role": "user", "content": text}], "max_tokens": 5});
    turn.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    turn
}

fn chain(name: &str, turns: &[Value]) -> Value {
    json!({"session_id": name, "turns": turns})
}

fn leaf(name: &str) -> Value {
    chain(name, &[turn(name, Value::Null)])
}

#[test]
fn spawns_start_empty_and_join_and_forks_inherit() {
    let first = json!({"spawns": [{"children": ["a"], "join_at": 2}, "b"], "forks": [{"child": "c", "background": true}],
                       "tools": [{"type": "function"}], "extra": {"top_k": 1}});
    let mut main = chain(
        "main",
        &[turn("one", first), turn("two", json!({"delay": 300})), turn("three", json!({"forks": ["d"]}))],
    );
    main["pre_session_spawns"] = json!(["e"]);
    let workload = file("w", jsonl([leaf("a"), main, leaf("b"), leaf("c"), leaf("d"), leaf("e")]));
    let [session] = &sessions(&workload)[..] else { panic!() };
    let later = ["one|LIVE|two", "one|LIVE|two|LIVE|three", "one|LIVE|two|LIVE|three|LIVE|d"];
    assert_eq!(transcripts(session), [&["one", "e", "a", "b", "one|LIVE|c"][..], &later].concat());
    let waits = [vec![], vec![], vec![0], vec![0], vec![0], vec![0, 3], vec![2, 5], vec![6]];
    assert_eq!(graph(session).into_iter().map(|step| step.1).collect::<Vec<_>>(), waits);
    assert_eq!((session.steps[5].pause.ms(), session.steps[5].agent, session.steps[7].agent), (300.0, 0, 5));
    let has_tools =
        |step: &session::Step| step.fields.as_ref().is_some_and(|it| it.fields.contains_key("tools"));
    assert_eq!(
        session.steps.iter().map(has_tools).collect::<Vec<_>>(),
        [true, false, false, false, true, true, true, true]
    );
    assert_converts_without_loss(&workload);
}

#[test]
fn each_round_of_an_orchestrator_waits_for_all_of_the_last() {
    let rounds = json!([{"spawns": ["a", "b"]}, {"spawns": ["a"], "think_time_ms": 40}]);
    let listed = json!({"session_id": "o", "orchestrator": true, "rounds": rounds});
    let session = &sessions(&file("w", jsonl([listed, leaf("a"), leaf("b")])))[0];
    assert_eq!(graph(session), [(0, vec![], 0.0), (1, vec![], 0.0), (2, vec![0, 1], 40.0)]);
    let counted = json!({"session_id": "o", "orchestrator": true, "rounds": 3, "spawns": ["a"], "turns": []});
    assert_eq!(transcripts(&sessions(&file("w", jsonl([counted, leaf("a")])))[0]), ["a"; 3]);
}

#[test]
fn a_first_rounds_siblings_start_together_and_a_misspelt_key_is_named() {
    let spawns = json!([{"children": ["a", "b"], "join_att": 2}]);
    let root =
        json!({"session_id": "o", "orchestrator": true, "rounds": 2, "spawns": spawns, "think_time_ms": 500});
    let workload = file("w", jsonl([root, leaf("a"), leaf("b")]));
    assert_eq!(
        graph(&sessions(&workload)[0]).iter().map(|step| step.2).collect::<Vec<_>>(),
        [0.0, 0.0, 500.0, 500.0]
    );
    assert_contains(&workload.notices().concat(), &["not used: spawns.join_att", "first turn"]);
}

#[test]
fn the_context_mode_says_what_a_turns_messages_hold() {
    let list = |texts: &[&str]| {
        let message = |(at, text)| json!({"role": if (texts.len() - at) % 2 == 1 { "user" } else { "assistant" }, "content": text});
        json!({"messages": Vec::from_iter(texts.iter().enumerate().map(message))})
    };
    for (mode, second) in
        [("deltas_with_responses", &["A", "two"][..]), ("message_array_with_responses", &["one", "A", "two"])]
    {
        let row = json!({"session_id": "s", "context_mode": mode, "turns": [list(&["one"]), list(second)]});
        assert_eq!(transcripts(&sessions(&file("w", row.to_string()))[0]), ["one", "one|A|two"], "{mode}");
    }
}

#[test]
fn a_turn_that_does_not_end_with_the_users_words_converts_too() {
    for (role, text) in [("system", "S"), ("assistant", "A"), ("user", "")] {
        let odd = json!({"messages": [{"role": role, "content": text}], "max_tokens": 5});
        let rows =
            [chain("alone", std::slice::from_ref(&odd)), chain("first", &[odd, turn("B", Value::Null)])];
        assert_converts_without_loss(&file("w", jsonl(rows)));
    }
}

#[test]
fn a_graph_that_cannot_run_is_refused_with_its_line() {
    let starts = |name: &str, more: Value| chain(name, &[turn("x", more), turn("y", Value::Null)]);
    let own = |second: Value| json!({"turns": [{"prompt": "A"}, second]});
    for (rows, said) in [
        (
            vec![leaf("a"), starts("b", json!({"spawns": ["gone"]}))],
            "w:2: it starts \"gone\", which no line defines",
        ),
        (
            vec![leaf("a"), starts("b", json!({"spawns": ["c"]})), starts("c", json!({"spawns": ["b"]}))],
            "w:3: it starts \"b\", which leads back",
        ),
        (vec![starts("b", json!({"spawns": ["b"]}))], "w:1: it starts \"b\", which leads back"),
        (
            vec![leaf("a"), starts("b", json!({"spawns": [{"children": ["a"], "join_at": 0}]}))],
            "w:2: join_at: expected a turn after turn 0",
        ),
        (
            vec![leaf("a"), starts("b", json!({"spawns": [{"children": ["a"], "join_at": 2}]}))],
            "whose last is 1",
        ),
        (vec![leaf("a"), starts("b", json!({"forks": ["a"]}))], "w:2: forks: \"a\" ends its parent"),
        (vec![leaf("a"), leaf("a")], "w:2: session_id: \"a\" is on an earlier line too"),
        (
            vec![own(json!({"prompt": "B", "after": [1]}))],
            "w:1: after: expected the index of a turn before this one",
        ),
        (vec![own(json!({"prompt": "B", "extends": 7}))], "w:1: extends: expected the index"),
        (vec![own(json!({"prompt": "B", "extends": null, "keep_tokens": 3}))], "extends no turn"),
    ] {
        assert_contains(&try_file("w", jsonl(rows), Spec::default()).err().unwrap(), &[said]);
    }
}

#[test]
fn chains_that_double_at_each_level_are_refused_before_they_are_built() {
    let level =
        |depth: u32| chain(&depth.to_string(), &[turn("x", json!({"spawns": [depth + 1, depth + 1]}))]);
    let rows = (0..60).map(level).chain([leaf("60")]);
    assert_contains(&try_file("w", jsonl(rows), Spec::default()).err().unwrap(), &["at most 10000 turns"]);
}

/// A session of lengths with a sub-agent, a join and a compaction.
const OWN: &str = r#"{"turns": [
    {"input_tokens": 100, "output_tokens": 10},
    {"previous_reply_tokens": 10, "input_tokens": 40, "output_tokens": 10, "think_time_ms": 9000},
    {"agent": 1, "after": [1], "extends": -1, "input_tokens": 50, "output_tokens": 10},
    {"after": [2], "extends": 1, "input_tokens": 30, "output_tokens": 10, "think_time_ms": 500},
    {"keep_tokens": 105, "input_tokens": 20, "output_tokens": 10}]}"#;

#[test]
fn our_own_keys_give_a_graph_and_max_pause_says_what_it_cut() {
    let workload =
        try_file("w", OWN, Spec { max_pause: Some(Nanos::from_millis(2000)), ..Spec::default() }).unwrap();
    let session = &sessions(&workload)[0];
    let wanted = [
        (0, vec![], 0.0),
        (0, vec![0], 2000.0),
        (1, vec![1], 0.0),
        (0, vec![1, 2], 500.0),
        (0, vec![3], 0.0),
    ];
    assert_eq!((graph(session), session.steps[1].pause_cut.ms()), (wanted.into(), 7000.0));
    // The live reply is one word here.
    assert_eq!(prompt_tokens(session).iter().map(Vec::len).collect::<Vec<_>>(), [100, 150, 50, 181, 125]);
    assert_eq!(workload.totals(&one_pass(&workload)).unwrap().input_tokens, 100 + 150 + 50 + 190 + 125);
    assert_converts_without_loss(&file("w", OWN));
}

#[test]
fn a_session_that_starts_in_the_middle_sends_what_it_would_have_sent_there() {
    let workload = try_file("w", OWN, Spec { history: "recorded".parse().ok(), ..Spec::default() }).unwrap();
    let mut starts = std::collections::BTreeSet::new();
    for seed in 0..20 {
        let whole = StageSettings { seed, ..one_pass(&workload) };
        let wanted = transcripts(&workload.stream(whole.clone()).next().unwrap());
        let settings = StageSettings { mid_sessions: 1, ..whole };
        let session = workload.stream(settings.clone()).next().unwrap();
        let skipped = wanted.len() - session.steps.len();
        assert_eq!(transcripts(&session), wanted[skipped..]);
        assert_eq!(workload.totals(&settings).unwrap().requests, session.steps.len() as u64);
        let warmed: Vec<_> = workload
            .context_warmups(settings)
            .flat_map(|it| (it.key == session.key).then(|| transcripts(&it)))
            .flatten()
            .collect();
        let extended = [None, Some(0), None, Some(1), Some(3)][skipped];
        assert_eq!(warmed, Vec::from_iter(extended.map(|step: usize| wanted[step].clone())));
        starts.insert(skipped);
    }
    assert_eq!(Vec::from_iter(starts), [0, 1, 3, 4], "any step of the main agent");
}
