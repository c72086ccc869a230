//! An analysis gives the same results however little memory it has.

use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use record::{Entry, ErrorKind, Exchange};
use tokometer_analysis::{Analyzer, Scratch, ScratchFile};

use crate::support::*;

/// A file in memory that counts the blocks read from it.
struct CountingFile(Cursor<Vec<u8>>, Arc<AtomicUsize>);

impl ScratchFile for CountingFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.set_position(offset);
        self.0.write_all(bytes)
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.set_position(offset);
        self.0.read_exact(bytes)
    }
}

/// Requests of several turns and classes, out of order, with a TTFT of each whole millisecond from 1 to `count`.
fn scattered(count: u32) -> impl Iterator<Item = Exchange> {
    (0..count).map(move |at| {
        with(reply(f64::from(at * 7 % count) * 3.0, f64::from(at * 11 % count + 1), 4, 2.0), |it| {
            (it.request.plan.turn, it.request.plan.turns) = (at % 3, 3);
            it.request.plan.conversation = (at / 3).into();
            it.request.plan.class = Some(format!("class {}", at % 20).into());
        })
    })
}

#[test]
fn rows_in_a_file_give_the_same_results_as_rows_in_memory() {
    let failures = (0..30).map(|at| failure(f64::from(at), ErrorKind::Http(500), "down"));
    let run = TestRun::of(rate(300.0), scattered(1201).chain(failures))
        .set(|info| info.slo = Some("ttft.p90<1s,itl.p50<5ms,error_rate<5%".into()));
    let reads = Arc::<AtomicUsize>::default();
    let scratch = Scratch::new(CountingFile(Cursor::default(), Arc::clone(&reads)), 64 << 10);
    let mut analyzer = Analyzer::new(&run.info, &scratch);
    run.entries.iter().for_each(|entry| analyzer.push(entry));
    let analysis = analyzer.finish(&run.info);

    assert!(reads.load(Ordering::Relaxed) > 0 && scratch.failure().is_none());
    let ttft = analysis.summary.stages[0].ttft_ms.unwrap();
    for (got, wanted) in [(ttft.p50, 601.0), (ttft.p90, 1081.0), (ttft.p99, 1189.0)] {
        near(Some(got), wanted);
    }
    assert!(analysis == run.analyse());
}

#[test]
fn a_stage_that_is_finished_on_the_way_has_the_results_that_it_has_at_the_end() {
    let run = TestRun::of(ONE_STREAM, scattered(50)).then("m", rate(9.0), scattered(60));
    let mut analyzer = Analyzer::new(&run.info, &Scratch::default());
    run.entries.iter().for_each(|entry| analyzer.push(entry));
    run.info.stages.iter().for_each(|ended| analyzer.push(&Entry::Stage(ended.clone())));
    assert_eq!(
        [0, 1].map(|stage| analyzer.so_far(stage).is_some()),
        [false, true],
        "the first has no rows left"
    );
    assert!(analyzer.finish(&run.info) == run.analyse());
}
