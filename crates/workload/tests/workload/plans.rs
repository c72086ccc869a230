//! Counts, shards, turns, mixes and the ways to trim or repeat a file.

use record::{ArrivalProcess, Load, Nanos, Shard};
use tokometer_workload::{Class, Spec, StageLengths, StageSettings, Totals, Workload};

use crate::support::*;

const TRACE: &str = "at_s,input_tokens,output_tokens\n100,10,1\n101,20,2\n104,30,3\n106,40,4\n";

fn seconds(count: i64) -> Nanos {
    Nanos::from_millis(count * 1000)
}

#[test]
fn shards_together_send_exactly_the_unsharded_plan() {
    let spec = Spec {
        turns: turns("1..4"),
        prefix_tokens: vec![9],
        prefix_groups: Some(5),
        cancel_share: 0.3,
        ..sized("5..50", "2..9")
    };
    let (workload, settings) = (open(spec), at_rate(10.0, ArrivalProcess::Poisson, 101));
    let shard =
        |index| workload.stream(StageSettings { shard: Shard { index, count: 3 }, ..settings.clone() });
    let mut merged: Vec<_> = (0..3).flat_map(shard).collect();
    merged.sort_by_key(|conversation| conversation.ordinal);
    assert_eq!(merged, workload.stream(settings.clone()).collect::<Vec<_>>());
}

#[test]
fn the_count_is_of_turns_and_cuts_the_last_conversation() {
    let workload =
        open(Spec { turns: turns("3"), think_time: Some((seconds(2), seconds(2))), ..sized("10", "5") });
    let plan: Vec<_> = workload.stream(closed_loop(7)).collect();
    assert_eq!(
        plan.iter().map(|it| (it.first_index, it.steps.len())).collect::<Vec<_>>(),
        [(0, 3), (3, 3), (6, 1)]
    );
    assert_eq!(plan[0].steps.iter().map(|turn| turn.pause.secs()).collect::<Vec<_>>(), [0.0, 2.0, 2.0]);
    // The turns of a conversation send 10, 25 and 40 tokens, of which 15 and 30 are history.
    let totals = Totals {
        conversations: 3,
        requests: 7,
        input_tokens: 160,
        output_tokens: 35,
        shared_tokens: 90,
        span: None,
    };
    assert_eq!(workload.totals(&closed_loop(7)), Some(totals));
}

#[test]
fn a_huge_count_of_long_conversations_is_extrapolated() {
    let workload = open(Spec { turns: turns("10000"), ..sized("1", "1") });
    let totals = workload.totals(&at_rate(2.0, ArrivalProcess::Constant, 10_u64.pow(12))).unwrap();
    assert_eq!((totals.conversations, totals.requests), (10_u64.pow(8), 10_u64.pow(12)));
    // The turns send 1, 3, 5 and so on, and the first n odd numbers add up to n².
    assert_near(totals.input_tokens as f64, 1e16, 1e-12);
    assert_near(totals.span.unwrap().secs(), 5e7, 1e-5);
}

#[test]
fn extrapolated_conversations_keep_their_exact_arrivals() {
    let settings = StageSettings {
        requests: None,
        duration: Some(seconds(500)),
        ..at_rate(10.0, ArrivalProcess::Poisson, 1)
    };
    let short = open(sized("1", "1")).totals(&settings).unwrap();
    let long = open(Spec { turns: turns("10000"), ..sized("1", "1") }).totals(&settings).unwrap();
    assert_eq!((long.conversations, long.requests), (short.conversations, short.conversations * 10_000));
    assert_near(long.span.unwrap().secs(), short.span.unwrap().secs(), 1e-9);
}

#[test]
fn a_stage_that_only_the_clock_ends_has_no_totals_and_no_end() {
    let (workload, settings) = (
        file("t.csv", TRACE),
        StageSettings { duration: Some(seconds(1)), ..StageSettings::new(Load::Concurrency(2)) },
    );
    assert_eq!(workload.totals(&settings), None);
    assert_eq!(workload.stream(settings).take(50).count(), 50);
}

#[test]
fn a_huge_plan_starts_at_once() {
    assert_eq!(
        open(sized("128", "1")).stream(at_rate(1e6, ArrivalProcess::Poisson, u64::MAX)).take(3).count(),
        3
    );
}

#[test]
fn the_cancelled_share_hangs_up_inside_the_reply() {
    let turns = requests(&open(Spec { cancel_share: 0.2, ..sized("1", "10") }), closed_loop(5000));
    let cancels: Vec<_> = turns.iter().filter_map(|turn| turn.cancel_after_chunks).collect();
    assert_near(cancels.len() as f64, 1000.0, 0.1);
    assert_eq!((cancels.iter().min(), cancels.iter().max()), (Some(&1), Some(&9)));
}

#[test]
fn a_mix_follows_its_weights_and_each_class_its_lengths() {
    let class =
        |name: &str, weight, input| Class { name: Some(name.into()), weight, spec: sized(input, "1") };
    let workload = Workload::open(vec![class("short", 3.0, "4"), class("long", 1.0, "9")]).unwrap();
    let plan: Vec<_> = workload.stream(closed_loop(4000)).collect();
    assert!(
        plan.iter().all(|it| (it.class.as_deref() == Some("long")) == (it.steps[0].input_tokens == Some(9)))
    );
    assert_near(plan.iter().filter(|it| it.class.as_deref() == Some("long")).count() as f64, 1000.0, 0.1);
    assert!(Workload::open(vec![class("none", f64::NAN, "4")]).is_err());
}

#[test]
fn lists_of_lengths_form_a_grid() {
    let workload = open(sized("10,20", "1,2"));
    let first =
        |lengths: StageLengths| requests(&workload, StageSettings { lengths, ..closed_loop(1) }).remove(0);
    let found: Vec<_> = workload
        .grid()
        .into_iter()
        .map(first)
        .map(|it| (it.input_tokens.unwrap(), it.output_tokens.unwrap()))
        .collect();
    assert_eq!(found, [(10, 1), (10, 2), (20, 1), (20, 2)]);
}

#[test]
fn a_file_is_sent_once_unless_more_is_asked_and_then_repeats_at_its_pace() {
    let workload = file("t.csv", TRACE);
    let times = |settings| workload.stream(settings).map(|it| it.due.unwrap().secs()).collect::<Vec<_>>();
    assert_eq!(times(one_pass(&workload)), [0.0, 1.0, 4.0, 6.0]);
    assert_eq!(
        times(StageSettings { requests: Some(6), ..one_pass(&workload) }),
        [0.0, 1.0, 4.0, 6.0, 8.0, 9.0]
    );
    assert_eq!(times(StageSettings { duration: Some(seconds(4)), ..one_pass(&workload) }), [0.0, 1.0]);
    assert_eq!(
        times(StageSettings { requests: None, ..at_rate(2.0, ArrivalProcess::Constant, 0) }),
        [0.0, 0.5, 1.0, 1.5]
    );
    assert_eq!(workload.lengths(&one_pass(&workload)), StageLengths::default());
}

#[test]
fn the_window_is_in_the_files_time_and_the_speed_applies_after() {
    let spec =
        |from, to| Spec { window: Some((seconds(from), seconds(to))), speed: Some(2.0), ..Spec::default() };
    assert_eq!(outline(&try_file("t.csv", TRACE, spec(1, 6)).unwrap()), [(0.0, 20, 2), (1500.0, 30, 3)]);
    assert_contains(
        &try_file("t.csv", TRACE, spec(60, 70)).err().unwrap(),
        &["no row is in the window", "6s"],
    );
    assert_contains(&try_file("p.txt", "Hi", spec(0, 1)).err().unwrap(), &["no times"]);
}

#[test]
fn shuffling_moves_the_rows_and_leaves_the_times() {
    let rows: String = (1..=30)
        .map(|row| format!("{{\"at_ms\":{row},\"input_tokens\":{row},\"output_tokens\":1}}\n"))
        .collect();
    let plan = outline(&try_file("w", rows, Spec { shuffle: true, ..Spec::default() }).unwrap());
    let mut lengths: Vec<_> = plan.iter().map(|row| row.1).collect();
    assert!(plan.iter().map(|row| row.0).eq((0..30).map(f64::from)) && !lengths.is_sorted());
    lengths.sort_unstable();
    assert!(lengths.into_iter().eq(1..=30));
}

#[test]
fn flags_win_over_the_files_lengths_and_defaults_do_not() {
    let spec = Spec { output_tokens: lengths("7"), ..Spec::default() };
    assert_eq!(outline(&try_file("t.csv", TRACE, spec).unwrap())[1], (1000.0, 20, 7));
}

#[test]
fn sizes_that_are_absurd_together_are_refused() {
    for spec in [
        Spec { turns: turns("1000"), ..sized("1000000", "1") },
        Spec { turns: turns("20000"), ..sized("1", "1") },
        Spec { images: 1000, image_size: Some("8000".parse().unwrap()), ..Spec::default() },
    ] {
        assert_contains(&Workload::open(vec![spec.into()]).err().unwrap().to_string(), &["at most"]);
    }
}
