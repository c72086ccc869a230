//! The plan for a bare URL: a few levels of concurrency, sized so that the answer comes in about a minute.

use inspect::engines::profile;
use record::{Entry, Load, Nanos, Outcome};

use super::{Judge, Level, Session, Subject};
use crate::exit::Result;

const LEVELS: [u32; 3] = [1, 4, 16];
const STAGE: Nanos = Nanos::from_millis(12_000);
const BUDGET: Nanos = Nanos::from_millis(65_000);
/// A fast server has shown enough after this many requests on each stream.
const REQUESTS_PER_STREAM: u64 = 50;
/// Input and output lengths, of which the first that a request takes at most `REQUEST` for is used.
const LENGTHS: [(u32, u32); 3] = [(512, 128), (128, 32), (64, 16)];
const REQUEST: Nanos = Nanos::from_millis(5000);

/// The slowest successful request of a stage, and whether any failed.
#[derive(Default)]
struct Slowest {
    time: Nanos,
    failures: bool,
}

impl Judge for Slowest {
    fn observe(&mut self, entry: &Entry) {
        if let Entry::Request(exchange) = entry {
            self.time = self.time.max(exchange.request.ended - exchange.request.due);
            self.failures |= matches!(exchange.request.outcome, Outcome::Failed(_));
        }
    }
}

pub fn quick_levels() -> impl Iterator<Item = Level> {
    LEVELS.into_iter().map(|streams| Level {
        requests: Some(REQUESTS_PER_STREAM * u64::from(streams)),
        duration: Some(STAGE),
        ..Level::new(Load::Concurrency(streams))
    })
}

pub fn quick_look(session: &mut Session<'_>, subject: &mut Subject) -> Result<()> {
    let (prefill, decode) = subject.pace;
    let quick = |&(input, output): &(u32, u32)| {
        prefill.secs() * f64::from(input) + decode.secs() * f64::from(output) <= REQUEST.secs()
    };
    subject.default_lengths =
        (!quick(&LENGTHS[0])).then(|| LENGTHS.into_iter().find(quick).unwrap_or(LENGTHS[2]));
    let hosted = profile(session.info.target.engine).hosted;
    let levels: Vec<_> = quick_levels().take(LEVELS.len() - usize::from(hosted)).collect();
    session.fit(subject, &levels[0])?;
    session
        .notice("note: no load was given, so this is a quick look; choose one with --concurrency or --rate");

    let began = session.now();
    for level in &levels {
        let mut slowest = Slowest::default();
        session.stage(subject, level, &mut slowest)?;
        // Where nothing is batched, four times the streams take four times as long.
        let next = STAGE + Nanos(slowest.time.0.saturating_mul(4));
        if session.is_over() || slowest.failures || session.now() - began + next > BUDGET {
            break;
        }
    }
    Ok(())
}
