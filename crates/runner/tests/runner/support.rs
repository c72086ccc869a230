//! A small specification, a simulator to run it against, and a sink that keeps all it gets.

use std::path::Path;
use std::sync::Arc;

use record::{Entry, Load};
use tokometer_runner::{
    Benchmark, Error, FixedSpec, Outcome, RunSpec, Sink, StageLength, Status, StrategySpec,
};
use workload::{Lengths, Spec};

/// Requests of 20 tokens in and 5 out.
pub fn spec(url: &str, folder: &Path, loads: &[Load], requests: u64) -> RunSpec {
    let mut spec = RunSpec::default();
    spec.arms.server.urls.push(url.into());
    let lengths = Spec {
        input_tokens: vec![Lengths::exact(20)],
        output_tokens: vec![Lengths::exact(5)],
        ..Spec::default()
    };
    spec.workload.classes.push(lengths.into());
    let length = StageLength { requests: Some(requests), duration: None };
    spec.load.strategy =
        StrategySpec::Fixed(FixedSpec { loads: loads.into(), length, ..FixedSpec::default() });
    spec.output.folder = Some(folder.join("run"));
    spec
}

pub fn simulator() -> (sim::Server, tempfile::TempDir) {
    (sim::start(sim::Config::instant()).expect("a simulator"), tempfile::tempdir().expect("a folder"))
}

pub fn run(spec: RunSpec, sink: &mut dyn Sink) -> Result<Outcome, Error> {
    Benchmark::new(spec)?.run(Arc::default(), &mut [sink])
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    pub statuses: Vec<Status>,
}

impl Sink for Log {
    fn entry(&mut self, entry: &Entry) {
        self.entries.push(entry.clone());
    }

    fn status(&mut self, status: &Status) {
        self.statuses.push(status.clone());
    }
}
