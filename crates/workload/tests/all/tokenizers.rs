//! Exact lengths and random ids, with made-up vocabularies and with real ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use net::{HttpClient, Proxies, Tls};
use serde_json::{Map, Value, json};
use tokometer_workload::{Content, OutFormat, Settings, Sizing, Spec, Tokenizer};

use crate::support::*;
use crate::writing::written;

fn load(name: &str) -> Result<Tokenizer, String> {
    let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::from_env()).unwrap();
    Tokenizer::load(name, &client).map_err(|error| error.to_string())
}

/// Knows the words that `whole` accepts, and spells out the rest. Ids 0 to 2 are markers. It asks to be padded
/// and truncated, as some real files do.
pub fn made_up(whole: fn(&str) -> bool) -> Tokenizer {
    let letters =
        ('a'..='z').chain('A'..='Z').chain(".,".chars()).flat_map(|c| [c.to_string(), format!("##{c}")]);
    let openers = (0..3000).map(|nonce| Sizing::sample(1, nonce));
    let words = pieces(&Sizing::sample(20_000, 0)).into_iter().chain(openers).filter(|word| whole(word));
    let tokens = ["[UNK]", "eos", "<|undeclared|>"]
        .map(String::from)
        .into_iter()
        .chain(words.chain(letters).collect::<BTreeSet<_>>());
    let file = json!({
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"},
        "added_tokens": [{"id": 1, "content": "eos", "special": true, "single_word": true, "lstrip": false, "rstrip": false, "normalized": false}],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            "vocab": tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect::<Map<_, _>>(),
        },
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    load(folder.path().to_str().unwrap()).unwrap()
}

pub fn with(tokenizer: Tokenizer, settings: Settings) -> Settings {
    Settings { sizing: Sizing::exact(&tokenizer), tokenizer: Some(Arc::new(tokenizer)), ..settings }
}

fn assert_exact(tokenizer: Tokenizer, count: u64) {
    let settings = with(tokenizer, closed(count));
    for prefix_tokens in [0, 37] {
        let spec = Spec { prefix_tokens, ..sized("1..40@2+41..600@1", "1") };
        for turn in requests(&open(spec), settings.clone()) {
            assert_eq!(
                settings.tokenizer.as_ref().unwrap().count(text(&turn)),
                turn.input_tokens,
                "{}",
                text(&turn)
            );
            assert!(turn.input_counted);
        }
    }
}

fn random_ids(tokenizer: Tokenizer, count: u64) -> BTreeSet<u64> {
    let file = written(
        &open(sized("1000", "1")),
        &with(tokenizer, closed(count)),
        OutFormat::TrtllmBench,
        Some(Content::Ids),
    );
    let rows = file.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.flat_map(|row| serde_json::from_value::<Vec<u64>>(row["input_ids"].clone()).unwrap()).collect()
}

#[test]
fn words_that_a_vocabulary_splits_are_left_out() {
    assert_exact(made_up(|word| word.len() != 5), 100);
}

#[test]
fn a_vocabulary_without_english_words_gets_close_and_says_so() {
    let settings = with(made_up(|_| false), closed(10));
    for turn in requests(&open(sized("500", "1")), settings.clone()) {
        near(settings.tokenizer.as_ref().unwrap().count(text(&turn)).unwrap().into(), 500.0, 0.05);
        assert!(!turn.input_counted);
    }
}

#[test]
fn random_ids_cover_the_vocabulary_but_for_its_markers() {
    assert!(random_ids(made_up(|_| false), 5).into_iter().eq(3..3 + 2 * 54));
}

#[test]
fn a_files_text_and_stored_answers_are_counted() {
    let workload = file("w", r#"{"prompt": "one, two", "response": "abc de"}"#);
    let turn = &requests(&workload, with(made_up(|_| false), closed(1)))[0];
    assert_eq!((turn.input_tokens, turn.output_tokens, turn.input_counted), (Some(7), Some(5), true));
}

#[test]
fn ids_of_real_text_are_decoded_for_a_server_that_takes_none() {
    let tokenizer = made_up(|_| true);
    let workload = file("w", json!({ "input_ids": tokenizer.encode("The qq river.") }).to_string());
    assert_eq!(
        texts(&workload, with(tokenizer, Settings { ids_as_text: true, ..closed(1) })),
        ["The qq river."]
    );
}

#[test]
fn a_wrong_path_is_explained() {
    says(&load("./no/such/tokenizer.json").err().unwrap(), &["./no/such/tokenizer.json", "cannot be read"]);
    says(&load("./Cargo.toml").err().unwrap(), &["not a Hugging Face tokenizer.json"]);
}

#[test]
#[ignore = "needs three tokenizers from the Hugging Face hub"]
fn a_thousand_prompts_have_their_exact_length_under_real_tokenizers() {
    for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"] {
        assert_exact(load(name).unwrap(), 1000);
    }
}

#[test]
#[ignore = "needs two tokenizers from the Hugging Face hub"]
fn even_without_their_tokenizer_common_models_get_exact_prompts() {
    for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"] {
        let tokenizer = load(name).unwrap();
        for prompt in texts(&open(sized("100", "1")), closed(500)) {
            assert_eq!(tokenizer.count(&prompt), Some(100), "{name}: {prompt}");
        }
    }
}

#[test]
#[ignore = "needs a tokenizer from the Hugging Face hub"]
fn random_ids_hold_none_of_smollm2s_seventeen_special_tokens() {
    let ids = random_ids(load("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap(), 200);
    assert!(ids.len() > 45_000 && ids.iter().all(|id| (17..49_152).contains(id)));
}
