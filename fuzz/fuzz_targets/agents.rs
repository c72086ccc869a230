//! An agent's log is refused by name, or gives graphs that can be sent and that convert without loss.
//!
//! The first byte picks the options, and the rest is the file.

#![no_main]

use record::Load;
use workload::{Answers, ContextLimits, OutputFormat, Source, Spec, StageSettings, TooLong, Workload};

/// A log may validly ask for millions of tokens, and making their text would only slow the fuzzer.
const MAX_TOKENS: u64 = 50_000;
const CONTEXT: ContextLimits = ContextLimits { tokens: 120, template_tokens: 4, prompt_tokens: None };

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, content @ ..] = input else { return };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let open = |name: &str, content: &[u8], spec: Spec| {
        let path = folder.path().join(name);
        std::fs::write(&path, content).expect("a temporary file");
        Workload::open(vec![Spec { source: Source::File(path), ..spec }.into()])
    };
    let fields = [("session", "s"), ("input_tokens", "use.0"), ("at_ms", "t")];
    let spec = Spec {
        history: [None, None, Some(Answers::Live), Some(Answers::Recorded)][usize::from(options & 3)],
        too_long: Some(if options & 4 == 0 { TooLong::Scale } else { TooLong::Clip }),
        fields: fields
            .iter()
            .filter(|_| options & 64 != 0)
            .map(|&(name, path)| (name.into(), path.into()))
            .collect(),
        ..Spec::default()
    };
    let workload = match open("log.jsonl", content, spec) {
        Ok(workload) => workload,
        Err(error) => return assert!(error.to_string().contains("log.jsonl"), "no file is named: {error}"),
    };
    let whole = StageSettings::new(Load::Concurrency(1));
    let totals = workload.totals(&whole).expect("a file ends");
    if totals.input_tokens > MAX_TOKENS || workload.has_images() {
        return;
    }
    let (context, mid_sessions) = ((options & 8 != 0).then_some(CONTEXT), u64::from(options & 16));
    let settings = StageSettings { context, mid_sessions, ..whole.clone() };
    let steps: usize = workload.stream(settings.clone()).map(|session| session.steps.len()).sum();
    assert_eq!(steps as u64, workload.totals(&settings).expect("a file ends").requests);
    assert!(workload.context_warmups(settings).count() as u64 <= mid_sessions);

    let mut written = Vec::new();
    workload.write(&whole, OutputFormat::Jsonl, None, &mut written).expect("JSONL holds any workload");
    let again = open("again.jsonl", &written, Spec::default()).expect("what was written can be read");
    let converted = again.totals(&whole).expect("a file ends");
    assert_eq!((converted.requests, converted.output_tokens), (totals.requests, totals.output_tokens));
});
