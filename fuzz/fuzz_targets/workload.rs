//! A workload file is refused by name, or gives sessions in the order in which they are due.
//!
//! The first byte picks the file's extension and the options, and the rest is the file.

#![no_main]

use record::Load;
use workload::{Source, Spec, StageSettings, Turns, Workload};

const NAMES: [&str; 8] = ["w", "w.json", "w.jsonl", "w.csv", "w.tsv", "w.txt", "w.parquet", "w.csv.gz"];
const REQUESTS: u64 = 8;
/// A row may validly ask for millions of tokens, and making their text would only slow the fuzzer.
const MAX_TOKENS: u64 = 20_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, content @ ..] = input else { return };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join(NAMES[usize::from(options & 7)]);
    std::fs::write(&path, content).expect("a temporary file");
    let spec = Spec {
        source: Source::File(path),
        turns: (options & 8 != 0).then_some(Turns::All),
        shuffle: options & 16 != 0,
        adapters: if options & 32 != 0 { vec!["a".into(), "b".into()] } else { Vec::new() },
        ..Spec::default()
    };
    let workload = match Workload::open(vec![spec.into()]) {
        Ok(workload) => workload,
        Err(error) => {
            let message = error.to_string();
            return assert!(
                message.contains(&*folder.path().to_string_lossy()),
                "no file is named: {message}"
            );
        }
    };
    let load = if workload.has_times() { Load::Replay } else { Load::Concurrency(1) };
    let settings = StageSettings { requests: Some(REQUESTS), ..StageSettings::new(load) };
    let totals = workload.totals(&settings).expect("a count ends the stage");
    if totals.input_tokens <= MAX_TOKENS {
        let sessions: Vec<_> = workload.stream(settings).collect();
        assert_eq!(sessions.iter().map(|session| session.steps.len() as u64).sum::<u64>(), totals.requests);
        assert!(sessions.is_sorted_by_key(|session| session.due));
    }
});
