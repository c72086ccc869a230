//! Short ways to open a workload and look at its requests.

use record::{Arrival, Load};
use session::{Message, Payload, Session, Step};
use tokometer_workload::{Lengths, Settings, Source, Spec, Turns, Workload};

pub fn lengths(text: &str) -> Vec<Lengths> {
    text.split(',').map(|one| one.parse().unwrap()).collect()
}

pub fn turns(text: &str) -> Option<Turns> {
    Some(Turns::Drawn(text.parse().unwrap()))
}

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

pub fn closed(requests: u64) -> Settings {
    Settings { requests: Some(requests), ..Settings::new(Load::Concurrency(1)) }
}

pub fn at_rate(rate: f64, arrival: Arrival, requests: u64) -> Settings {
    Settings { load: Load::Rate { rate, arrival, ramp_to: None }, ..closed(requests) }
}

/// One pass of a file, at its own times if it has any.
pub fn once(workload: &Workload) -> Settings {
    Settings::new(if workload.has_times() { Load::Replay } else { Load::Concurrency(1) })
}

pub fn all(workload: &Workload) -> Vec<Session> {
    workload.stream(once(workload)).collect()
}

pub fn requests(workload: &Workload, settings: Settings) -> Vec<Step> {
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

pub fn texts(workload: &Workload, settings: Settings) -> Vec<String> {
    requests(workload, settings).iter().map(|turn| text(turn).to_owned()).collect()
}

/// Each conversation's start in milliseconds, and its first turn's lengths.
pub fn outline(workload: &Workload) -> Vec<(f64, u32, u32)> {
    let line = |it: &Session| {
        (
            it.due.map_or(-1.0, |due| due.ms()),
            it.steps[0].input_tokens.unwrap(),
            it.steps[0].output_tokens.unwrap(),
        )
    };
    all(workload).iter().map(line).collect()
}

/// Words and marks, which common tokenizers make one token each.
pub fn pieces(text: &str) -> Vec<String> {
    text.replace('.', " .").replace(',', " ,").split_whitespace().map(String::from).collect()
}

pub fn common_pieces(one: &str, other: &str) -> usize {
    pieces(one).iter().zip(pieces(other)).take_while(|(a, b)| *a == b).count()
}

pub fn mean_and_deviation(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values: Vec<_> = values.collect();
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
}

#[track_caller]
pub fn near(value: f64, wanted: f64, share: f64) {
    assert!(
        (value - wanted).abs() <= wanted.abs() * share + 1e-9,
        "{value} is not within {share} of {wanted}"
    );
}

#[track_caller]
pub fn says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
