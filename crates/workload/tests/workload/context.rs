//! Requests that do not fit the model.

use session::Payload;
use tokometer_workload::{ContextLimits, Spec, StageSettings, TooLong, Workload};

use crate::support::*;

const ROWS: &str = "input_tokens,output_tokens\n70,20\n71,20\n500,30\n10,400\n";

fn within(workload: &Workload, requests: Option<u64>) -> StageSettings {
    StageSettings {
        context: Some(ContextLimits { tokens: 100, template_tokens: 10, prompt_tokens: None }),
        requests,
        ..one_pass(workload)
    }
}

fn choosing(too_long: TooLong) -> Spec {
    Spec { too_long: Some(too_long), ..Spec::default() }
}

#[test]
fn rows_that_are_too_long_are_counted_and_the_longest_is_named() {
    let workload = file("t.csv", ROWS);
    let error = workload.check_context(&within(&workload, None)).unwrap_err().to_string();
    assert_contains(&error, &["3 of 4 rows", "context of 100", "t.csv:4", "needs 540", "--too-long"]);
    assert_eq!(
        workload.check_context(&within(&workload, Some(1))),
        Ok(vec![]),
        "rows that are not sent do not matter"
    );
}

#[test]
fn the_choice_is_to_skip_clip_or_send_them() {
    for (choice, said, lengths) in [
        (TooLong::Skip, "skipped", vec![(70, 20)]),
        (TooLong::Clip, "clipped", vec![(70, 20), (70, 20), (60, 30), (10, 80)]),
        (TooLong::Send, "sent", vec![(70, 20), (71, 20), (500, 30), (10, 400)]),
    ] {
        let workload = try_file("t.csv", ROWS, choosing(choice)).unwrap();
        assert_contains(&workload.check_context(&within(&workload, None)).unwrap()[0], &["3 of 4", said]);
        let turns = requests(&workload, within(&workload, None));
        let found: Vec<_> =
            turns.iter().map(|turn| (pieces(text(turn)).len(), turn.output_tokens.unwrap())).collect();
        assert_eq!(found, lengths);
    }
}

#[test]
fn skipping_everything_is_an_error_and_not_an_endless_search() {
    let workload = open(Spec { too_long: Some(TooLong::Skip), ..sized("200", "1") });
    assert_contains(
        &workload.check_context(&within(&workload, Some(5))).unwrap_err().to_string(),
        &["leaves nothing", "--input-tokens"],
    );
    assert_eq!(workload.stream(within(&workload, Some(5))).count(), 0);
}

#[test]
fn a_clipped_conversation_ends_before_its_history_overflows() {
    let workload = open(Spec { turns: turns("5"), too_long: Some(TooLong::Clip), ..sized("20", "10") });
    // The turns need 40, 80 and then 120 tokens.
    assert_eq!(workload.stream(within(&workload, Some(9))).next().unwrap().steps.len(), 2);
}

#[test]
fn the_users_text_and_ids_are_clipped_at_their_end() {
    let rows = format!(
        "{{\"prompt\":\"{}\",\"max_tokens\":10}}\n{{\"input_ids\":{:?},\"max_tokens\":10}}",
        "世界".repeat(400),
        Vec::from_iter(0..200)
    );
    let workload = try_file("w", rows, choosing(TooLong::Clip)).unwrap();
    let turns = requests(&workload, within(&workload, None));
    assert!(text(&turns[0]).starts_with("世界") && (50..=80).contains(&text(&turns[0]).chars().count()));
    assert_eq!(turns[1].payload, Payload::TokenIds((0..80).collect()));
}

#[test]
fn a_lower_limit_on_the_prompt_alone_counts_too() {
    let context = Some(ContextLimits { tokens: 100, template_tokens: 10, prompt_tokens: Some(60) });
    let workload = file("t.csv", "input_tokens,output_tokens\n50,5\n51,5\n");
    let error =
        workload.check_context(&StageSettings { context, ..one_pass(&workload) }).unwrap_err().to_string();
    assert_contains(&error, &["1 of 2 rows", "t.csv:3", "limits a prompt to 60"]);
}
