//! Synthetic text: its length without a tokenizer, and what it shares.

use std::collections::HashSet;

use base64::Engine;
use session::{Image, Payload};
use tokometer_workload::{PromptSizer, Source, Spec, StageSettings};

use crate::support::*;

#[test]
fn a_prompt_has_as_many_words_and_marks_as_tokens() {
    for turn in requests(&open(sized("1..700", "1")), closed_loop(400)) {
        assert_eq!(Some(pieces(text(&turn)).len() as u32), turn.input_tokens);
        assert!(!turn.input_tokens_exact && !text(&turn).contains("..") && !text(&turn).contains(",."));
    }
}

#[test]
fn two_samples_size_prompts_within_five_percent_however_the_server_counts() {
    let servers: [fn(&str) -> usize; 4] =
        [|text| text.split(' ').count(), |text| text.len().div_ceil(4), str::len, |text| pieces(text).len()];
    for (count, nonce) in servers.into_iter().flat_map(|count| (0..40).map(move |nonce| (count, nonce))) {
        let sizer = PromptSizer::calibrate(
            &[16, 150].map(|words| (words, Some(30 + count(&PromptSizer::sample(words, nonce)) as u32))),
        );
        for prompt in texts(&open(sized("500", "1")), StageSettings { sizer, seed: nonce, ..closed_loop(10) })
        {
            assert_near(count(&prompt) as f64, 500.0, 0.05);
        }
    }
}

#[test]
fn a_server_that_splits_at_spaces_gets_exact_prompts() {
    let count = |text: &str| text.split_whitespace().count() as u32;
    let sizer = PromptSizer::calibrate(
        &[16, 150].map(|words| (words, Some(5 + count(&PromptSizer::sample(words, 9))))),
    );
    assert_eq!(sizer.template_tokens(), Some(5));
    let workload = open(Spec { prefix_tokens: vec![13], ..sized("1..50+51..5000", "1") });
    for turn in requests(&workload, StageSettings { sizer, ..closed_loop(500) }) {
        assert_eq!(Some(count(text(&turn))), turn.input_tokens);
    }
}

#[test]
fn template_tokens_are_separated_from_tokens_per_word() {
    let sizer = PromptSizer::calibrate(&[(16, Some(62)), (150, Some(330))]);
    assert_eq!((sizer.tokens_per_word(), sizer.template_tokens()), (Some(2.0), Some(30)));
}

#[test]
fn absent_constant_or_absurd_counts_give_no_calibration() {
    for counts in [
        [None, None],
        [Some(20), None],
        [Some(128), Some(128)],
        [Some(0), Some(150)],
        [Some(90), Some(9)],
        [Some(1), Some(u32::MAX)],
    ] {
        let sizer = PromptSizer::calibrate(&[(16, counts[0]), (150, counts[1])]);
        assert_eq!((sizer.tokens_per_word(), sizer.template_tokens()), (None, None), "{counts:?}");
    }
}

#[test]
fn prompts_diverge_at_the_earliest_word_that_they_can() {
    let prompts = texts(&open(sized("2", "1")), closed_loop(30_000));
    assert_eq!(prompts.iter().collect::<HashSet<_>>().len(), 30_000);
    assert_eq!(prompts[..400].iter().map(|text| text.split(' ').next()).collect::<HashSet<_>>().len(), 400);
}

#[test]
fn prompts_too_short_to_differ_are_marked_as_repeats() {
    let mut seen = HashSet::new();
    for turn in requests(&open(sized("1", "1")), closed_loop(1000)) {
        assert_eq!(turn.repeated, !seen.insert(text(&turn).to_owned()));
    }
}

#[test]
fn another_salt_stage_or_warm_up_keeps_the_lengths_and_shares_no_opening() {
    let workload = open(Spec { prefix_tokens: vec![20], ..sized("20..60", "1") });
    let base = texts(&workload, closed_loop(20));
    for other in [
        StageSettings { salt: "b".into(), ..closed_loop(20) },
        StageSettings { stage: 1, ..closed_loop(20) },
        StageSettings { warmup: true, ..closed_loop(20) },
    ] {
        for (one, other) in base.iter().zip(texts(&workload, other)) {
            assert_eq!(pieces(one).len(), pieces(&other).len());
            assert!(common_pieces(one, &other) < 2);
        }
    }
}

#[test]
fn planned_sharing_is_what_the_texts_share() {
    let spec = Spec { prefix_tokens: vec![50], prefix_groups: Some(3), ..sized("10..40", "1") };
    let trace = [(1100, "1,2,3"), (1024, "1,2"), (700, "1,9"), (800, "1,9"), (600, "2,1"), (900, "1")].map(
        |(length, ids)| format!("{{\"input_length\":{length},\"output_length\":1,\"hash_ids\":[{ids}]}}\n"),
    );
    for (workload, count, planned) in
        [(open(spec), 30, 27 * 50), (file("t", trace.concat()), 12, 2 * (1024 + 512 + 700 + 512))]
    {
        let turns = requests(&workload, closed_loop(count));
        for (index, turn) in turns.iter().enumerate() {
            let longest = turns[..index].iter().map(|earlier| common_pieces(text(earlier), text(turn))).max();
            assert_eq!(Some(longest.unwrap_or(0) as u32), turn.shared_tokens, "request {index}");
        }
        assert_eq!(workload.totals(&closed_loop(count)).unwrap().shared_tokens, planned);
    }
}

#[test]
fn each_adapter_has_its_own_cache() {
    let workload =
        open(Spec { prefix_tokens: vec![50], adapters: vec!["a".into(), "b".into()], ..sized("9", "1") });
    let plan: Vec<_> = workload
        .stream(closed_loop(4))
        .map(|it| (it.adapter.unwrap().to_string(), it.steps[0].shared_tokens.unwrap()))
        .collect();
    assert_eq!(
        plan,
        [("a", 0), ("b", 0), ("a", 50), ("b", 50)].map(|(name, shared)| (name.to_owned(), shared))
    );
}

#[test]
fn a_fixed_prompt_repeats_unless_it_is_cold() {
    let spec = Spec { source: Source::Prompt("Hello".into()), ..Spec::default() };
    let warm = requests(&open(spec.clone()), closed_loop(2));
    assert_eq!(
        warm.iter().map(|turn| (text(turn), turn.repeated, turn.shared_tokens)).collect::<Vec<_>>(),
        [("Hello", false, None), ("Hello", true, None)]
    );
    assert!(requests(&open(spec.clone()), StageSettings { sent_before: true, ..closed_loop(1) })[0].repeated);
    assert!(
        !texts(&open(spec.clone()), StageSettings { warmup: true, ..closed_loop(1) })[0].contains("Hello")
    );

    let cold = requests(&open(Spec { cold: true, ..spec }), closed_loop(2));
    assert!(
        cold.iter()
            .all(|turn| text(turn).ends_with("\nHello") && !turn.repeated && turn.shared_tokens == Some(0))
    );
    assert_eq!(common_pieces(text(&cold[0]), text(&cold[1])), 0);
}

const IDS: &str = "{\"input_ids\":[1,2,3,4,5,6,7,8,9]}\n{\"input_ids\":[1,2,3,4,5,6,7,20,21,22]}";

#[test]
fn ids_as_text_keep_their_length_and_sharing() {
    let prompts = texts(&file("w", IDS), StageSettings { ids_as_text: true, ..closed_loop(2) });
    assert_eq!(
        [pieces(&prompts[0]).len(), pieces(&prompts[1]).len(), common_pieces(&prompts[0], &prompts[1])],
        [9, 10, 7]
    );
}

#[test]
fn cold_ids_keep_their_length_and_use_only_the_files_ids() {
    let turns =
        requests(&try_file("w", IDS, Spec { cold: true, ..Spec::default() }).unwrap(), closed_loop(2));
    let [Payload::TokenIds(one), Payload::TokenIds(other)] = [&turns[0].payload, &turns[1].payload] else {
        panic!("not ids")
    };
    assert_eq!((&one[6..], &other[6..]), (&[7, 8, 9][..], &[7, 20, 21, 22][..]));
    assert!(one[0] != other[0] && one.iter().chain(other).all(|id| matches!(id, 1..=9 | 20..=22)));
}

#[test]
fn images_have_their_size_and_all_differ() {
    let spec = Spec { images: 2, image_size: Some("50x21".parse().unwrap()), ..sized("5", "1") };
    let mut seen = HashSet::new();
    for image in requests(&open(spec), closed_loop(3)).iter().flat_map(|turn| &messages(turn)[0].images) {
        let Image::Inline { base64, .. } = image else { panic!("not inline") };
        let bytes = base64::engine::general_purpose::STANDARD.decode(&**base64).unwrap();
        let mut pixels = vec![0; 50 * 21 * 3];
        let frame = png::Decoder::new(std::io::Cursor::new(bytes))
            .read_info()
            .unwrap()
            .next_frame(&mut pixels)
            .unwrap();
        assert_eq!((frame.width, frame.height), (50, 21));
        seen.insert(pixels);
    }
    assert_eq!(seen.len(), 6);
}

#[test]
fn a_batch_holds_different_inputs_or_the_files_next_rows() {
    let batched = Spec { batch_size: vec![2], ..sized("8", "1") };
    let turn =
        &requests(&open(batched.clone()), StageSettings { has_output_length: false, ..closed_loop(1) })[0];
    assert!(matches!(&turn.payload, Payload::Batch(inputs) if inputs.len() == 2 && inputs[0] != inputs[1]));
    assert_eq!((turn.input_tokens, turn.output_tokens), (Some(16), None));

    let prompts: Vec<_> = sessions(&try_file("p.txt", "a\nb\nc", batched).unwrap())
        .into_iter()
        .map(|it| it.steps[0].payload.clone())
        .collect();
    assert_eq!(prompts, [Payload::Batch(vec!["a".into(), "b".into()]), Payload::text("c")]);
}
