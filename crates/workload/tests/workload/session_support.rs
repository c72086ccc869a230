//! Helpers that follow sessions as the driver does, to see the whole prompt of each step.

use serde_json::Value;
use session::{History, Message, Role, Session};
use tokometer_workload::{Error, OutputFormat, Source, Spec, Workload};

use crate::support::*;

/// What stands in for the server's replies.
pub const LIVE: &str = "LIVE";

pub fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// Opens a folder of these files.
pub fn try_folder(files: &[(&str, String)], spec: Spec) -> Result<Workload, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Workload::open(vec![Spec { source: Source::File(folder.path().into()), ..spec }.into()])
}

/// The messages that each step sends.
pub fn prompts(session: &Session) -> Vec<Vec<Message>> {
    let mut prompts: Vec<Vec<Message>> = Vec::new();
    for step in session.steps.iter() {
        let mut prompt = step.extends.map(|other| prompts[other].clone()).unwrap_or_default();
        match step.history {
            History::Kept { messages, .. } => prompt.truncate(messages as usize),
            History::Live => prompt.extend(step.extends.map(|_| Message::new(Role::Assistant, LIVE))),
        }
        prompt.extend_from_slice(step.payload.messages());
        prompts.push(prompt);
    }
    prompts
}

/// Each step's prompt, as the texts of its messages with `|` between them.
pub fn transcripts(session: &Session) -> Vec<String> {
    let line = |prompt: &Vec<Message>| prompt.iter().flat_map(Message::texts).collect::<Vec<_>>().join("|");
    prompts(session).iter().map(line).collect()
}

/// The tokens of each step's synthetic prompt.
pub fn prompt_tokens(session: &Session) -> Vec<Vec<String>> {
    let tokens = |prompt: &Vec<Message>| {
        let texts = prompt
            .iter()
            .flat_map(|message| message.tool_results.iter().map(|it| &it.content).chain([&message.text]));
        texts.flat_map(|text| pieces(&text.replace('\n', " \\n"))).collect()
    };
    prompts(session).iter().map(tokens).collect()
}

pub fn common(one: &[String], other: &[String]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// For each step: its agent, the steps that it waits for, and its pause in milliseconds.
pub fn graph(session: &Session) -> Vec<(u32, Vec<usize>, f64)> {
    let waits = |step: &session::Step| step.dependencies().collect::<std::collections::BTreeSet<_>>();
    session
        .steps
        .iter()
        .map(|step| (step.agent, waits(step).into_iter().collect(), step.pause.ms()))
        .collect()
}

/// Checks that `workload --out` gives a file with the same sessions, which is itself written unchanged.
#[track_caller]
pub fn assert_converts_without_loss(workload: &Workload) {
    let text = written(workload, &one_pass(workload), OutputFormat::Jsonl, None);
    let again = file("w", &text);
    assert_eq!(sessions(&again), sessions(workload), "{text}");
    assert_eq!(written(&again, &one_pass(&again), OutputFormat::Jsonl, None), text);
    assert!(again.notices().iter().all(|notice| !notice.contains("not used")), "{:?}", again.notices());
}
