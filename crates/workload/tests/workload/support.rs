//! Helpers that build workloads, files and tokenizers, and inspect the requests that result.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int16Array, LargeStringArray, RecordBatch, TimestampMicrosecondArray};
use net::{HttpClient, Proxies, Tls};
use record::{ArrivalProcess, Load};
use serde_json::{Map, json};
use session::{Message, Payload, Session, Step};
use tokometer_workload::{
    Lengths, OutputFormat, PromptForm, PromptSizer, Source, Spec, StageSettings, Tokenizer, Turns, Workload,
};

pub fn lengths(text: &str) -> Vec<Lengths> {
    text.split(',').map(|one| one.parse().unwrap()).collect()
}

pub fn turns(text: &str) -> Option<Turns> {
    Some(Turns::Drawn(text.parse().unwrap()))
}

/// A synthetic spec with these length distributions.
pub fn sized(input: &str, output: &str) -> Spec {
    Spec { input_tokens: lengths(input), output_tokens: lengths(output), ..Spec::default() }
}

pub fn open(spec: Spec) -> Workload {
    Workload::open(vec![spec.into()]).unwrap()
}

/// Opens `bytes` as a file of this name. An error is given without the folder.
pub fn try_file(name: &str, bytes: impl AsRef<[u8]>, spec: Spec) -> Result<Workload, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    let opened = Workload::open(vec![Spec { source: Source::File(folder.path().join(name)), ..spec }.into()]);
    opened.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

#[track_caller]
pub fn file(name: &str, bytes: impl AsRef<[u8]>) -> Workload {
    try_file(name, bytes, Spec::default()).unwrap()
}

/// A closed-loop stage of this many requests.
pub fn closed_loop(requests: u64) -> StageSettings {
    StageSettings { requests: Some(requests), ..StageSettings::new(Load::Concurrency(1)) }
}

pub fn at_rate(rate: f64, arrival: ArrivalProcess, requests: u64) -> StageSettings {
    StageSettings { load: Load::Rate { rate, arrival, ramp_to: None }, ..closed_loop(requests) }
}

/// One pass of a file, at its own times if it has any.
pub fn one_pass(workload: &Workload) -> StageSettings {
    StageSettings::new(if workload.has_times() { Load::Replay } else { Load::Concurrency(1) })
}

/// The sessions of one pass over a file.
pub fn sessions(workload: &Workload) -> Vec<Session> {
    workload.stream(one_pass(workload)).map(|session| Session { source: None, ..session }).collect()
}

/// The sessions of a stage as a file of them gives them, which does not say that the last was cut short.
pub fn as_saved(workload: &Workload, settings: StageSettings) -> Vec<Session> {
    workload
        .stream(settings)
        .map(|session| Session { shortening: Default::default(), source: None, ..session })
        .collect()
}

pub fn requests(workload: &Workload, settings: StageSettings) -> Vec<Step> {
    workload.stream(settings).flat_map(|conversation| conversation.steps.into_steps()).collect()
}

pub fn messages(turn: &Step) -> &[Message] {
    match &turn.payload {
        Payload::Messages(messages) => messages,
        other => panic!("{other:?} is not text"),
    }
}

pub fn text(turn: &Step) -> &str {
    &messages(turn)[0].text
}

pub fn texts(workload: &Workload, settings: StageSettings) -> Vec<String> {
    requests(workload, settings).iter().map(|turn| text(turn).to_owned()).collect()
}

/// Each session's due time in milliseconds (-1 if it has none), and its first step's input and output tokens.
pub fn outline(workload: &Workload) -> Vec<(f64, u32, u32)> {
    let line = |it: &Session| {
        (
            it.due.map_or(-1.0, |due| due.ms()),
            it.steps[0].input_tokens.unwrap(),
            it.steps[0].output_tokens.unwrap(),
        )
    };
    sessions(workload).iter().map(line).collect()
}

/// Splits text into words and punctuation marks, which common tokenizers make one token each.
pub fn pieces(text: &str) -> Vec<String> {
    text.replace('.', " .").replace(',', " ,").split_whitespace().map(String::from).collect()
}

/// The number of leading [`pieces`] that two texts have in common.
pub fn common_pieces(one: &str, other: &str) -> usize {
    pieces(one).iter().zip(pieces(other)).take_while(|(a, b)| *a == b).count()
}

pub fn mean_and_deviation(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values: Vec<_> = values.collect();
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
}

/// Asserts that `value` is within a relative `share` of `wanted`.
#[track_caller]
pub fn assert_near(value: f64, wanted: f64, share: f64) {
    assert!(
        (value - wanted).abs() <= wanted.abs() * share + 1e-9,
        "{value} is not within {share} of {wanted}"
    );
}

#[track_caller]
pub fn assert_contains(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// A TensorRT-LLM dataset of three requests, with delays and adapters.
pub const TENSORRT: &str = r#"{"metadata": {}, "samples": [
    {"input_ids": [5, 6], "output_len": 3, "delay": 0.6, "task_id": 1},
    {"input_ids": [7], "output_len": 4, "delay": 0.1, "task_id": -1},
    {"input_ids": [8], "output_len": 5, "delay": 9, "task_id": 0}]}"#;

pub fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A Parquet file of two prompts, 0.5 ms apart, with these output lengths.
pub fn flat_parquet(outputs: [i16; 2]) -> Vec<u8> {
    parquet(vec![
        ("Prompt", Arc::new(LargeStringArray::from(vec!["one", "two"]))),
        ("max_tokens", Arc::new(Int16Array::from(outputs.to_vec()))),
        ("timestamp", Arc::new(TimestampMicrosecondArray::from(vec![5_000_000, 5_000_500]))),
    ])
}

pub fn load_tokenizer(name: &str) -> Result<Tokenizer, String> {
    let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::from_env()).unwrap();
    Tokenizer::load(name, &client).map_err(|error| error.to_string())
}

/// A WordPiece tokenizer with one token for each word that `whole` accepts. It splits other words into
/// letters. Ids 0 to 2 are special tokens. Its file asks for padding and truncation, as some real ones do.
pub fn test_tokenizer(whole: fn(&str) -> bool) -> Tokenizer {
    let letters =
        ('a'..='z').chain('A'..='Z').chain(".,".chars()).flat_map(|c| [c.to_string(), format!("##{c}")]);
    let openers = (0..3000).map(|nonce| PromptSizer::sample(1, nonce));
    let words = pieces(&PromptSizer::sample(20_000, 0)).into_iter().chain(openers).filter(|word| whole(word));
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
    load_tokenizer(folder.path().to_str().unwrap()).unwrap()
}

pub fn with_tokenizer(tokenizer: Tokenizer, settings: StageSettings) -> StageSettings {
    StageSettings { sizer: PromptSizer::exact(&tokenizer), tokenizer: Some(Arc::new(tokenizer)), ..settings }
}

/// The file that `workload` writes.
pub fn written(
    workload: &Workload,
    settings: &StageSettings,
    format: OutputFormat,
    content: Option<PromptForm>,
) -> String {
    let mut bytes = Vec::new();
    workload.write(settings, format, content, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}
