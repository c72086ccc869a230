//! Exact lengths and random ids, with made-up vocabularies and with real ones.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokometer_workload::{OutputFormat, PromptForm, Spec, StageSettings, Tokenizer};

use crate::support::*;

fn assert_exact(tokenizer: Tokenizer, count: u64) {
    let settings = with_tokenizer(tokenizer, closed_loop(count));
    for prefix_tokens in [0, 37] {
        let spec = Spec { prefix_tokens: vec![prefix_tokens], ..sized("1..40@2+41..600@1", "1") };
        for turn in requests(&open(spec), settings.clone()) {
            assert_eq!(
                settings.tokenizer.as_ref().unwrap().count(text(&turn)),
                turn.input_tokens,
                "{}",
                text(&turn)
            );
            assert!(turn.input_tokens_exact);
        }
    }
}

fn random_ids(tokenizer: Tokenizer, count: u64) -> BTreeSet<u64> {
    let file = written(
        &open(sized("1000", "1")),
        &with_tokenizer(tokenizer, closed_loop(count)),
        OutputFormat::TrtllmBench,
        Some(PromptForm::Ids),
    );
    let rows = file.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.flat_map(|row| serde_json::from_value::<Vec<u64>>(row["input_ids"].clone()).unwrap()).collect()
}

#[test]
fn words_that_a_vocabulary_splits_are_left_out() {
    assert_exact(test_tokenizer(|word| word.len() != 5), 100);
}

#[test]
fn a_vocabulary_without_english_words_gets_close_and_says_so() {
    let settings = with_tokenizer(test_tokenizer(|_| false), closed_loop(10));
    for turn in requests(&open(sized("500", "1")), settings.clone()) {
        assert_near(settings.tokenizer.as_ref().unwrap().count(text(&turn)).unwrap().into(), 500.0, 0.05);
        assert!(!turn.input_tokens_exact);
    }
}

#[test]
fn random_ids_cover_the_vocabulary_except_its_special_tokens() {
    assert!(random_ids(test_tokenizer(|_| false), 5).into_iter().eq(3..3 + 2 * 54));
}

#[test]
fn a_files_text_and_stored_answers_are_counted() {
    let workload = file("w", r#"{"prompt": "one, two", "response": "abc de"}"#);
    let turn = &requests(&workload, with_tokenizer(test_tokenizer(|_| false), closed_loop(1)))[0];
    assert_eq!((turn.input_tokens, turn.output_tokens, turn.input_tokens_exact), (Some(7), Some(5), true));
}

#[test]
fn ids_of_real_text_are_decoded_for_a_server_that_takes_none() {
    let tokenizer = test_tokenizer(|_| true);
    let workload = file("w", json!({ "input_ids": tokenizer.encode("The qq river.") }).to_string());
    assert_eq!(
        texts(&workload, with_tokenizer(tokenizer, StageSettings { ids_as_text: true, ..closed_loop(1) })),
        ["The qq river."]
    );
}

#[test]
fn a_wrong_path_is_explained() {
    assert_contains(
        &load_tokenizer("./no/such/tokenizer.json").err().unwrap(),
        &["./no/such/tokenizer.json", "cannot be read"],
    );
    assert_contains(&load_tokenizer("./Cargo.toml").err().unwrap(), &["not a Hugging Face tokenizer.json"]);
}

#[test]
#[ignore = "needs three tokenizers from the Hugging Face hub"]
fn a_thousand_prompts_have_their_exact_length_under_real_tokenizers() {
    for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"] {
        assert_exact(load_tokenizer(name).unwrap(), 1000);
    }
}

#[test]
#[ignore = "needs two tokenizers from the Hugging Face hub"]
fn even_without_their_tokenizer_common_models_get_exact_prompts() {
    for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"] {
        let tokenizer = load_tokenizer(name).unwrap();
        for prompt in texts(&open(sized("100", "1")), closed_loop(500)) {
            assert_eq!(tokenizer.count(&prompt), Some(100), "{name}: {prompt}");
        }
    }
}

#[test]
#[ignore = "needs a tokenizer from the Hugging Face hub"]
fn random_ids_hold_none_of_smollm2s_seventeen_special_tokens() {
    let ids = random_ids(load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap(), 200);
    assert!(ids.len() > 45_000 && ids.iter().all(|id| (17..49_152).contains(id)));
}
