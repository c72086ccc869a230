//! `run --sweep`: a curve of latency against throughput for each model and pair of lengths.

use analysis::search::next_level;
use analysis::{Analyzer, StageSummary};
use anyhow::ensure;
use record::{Entry, Load, Nanos, Search};

use super::{Config, Judge, Level, Session, dry_run_of_search};
use crate::exit::Result;
use crate::flags::load::{LoadFlags, MAX_STREAMS};

/// Where no flag says, a level lasts this long, or as long as this many requests of the level before.
const STAGE: Nanos = Nanos::from_millis(10_000);
const TURNOVERS: f64 = 8.0;
/// A fast server has shown enough after this many requests, and this many on each stream.
const REQUESTS: (u64, u64) = (200, 20);

impl Judge for Analyzer {
    fn observe(&mut self, entry: &Entry) {
        self.push(entry);
    }
}

pub fn sweep(config: &Config, flags: &LoadFlags) -> Result {
    check(config, flags)?;
    let grid = config.workload.grid();
    if config.flags.dry_run {
        let curves = if grid.len() > 1 {
            format!(", for each of {} pairs of lengths", grid.len())
        } else {
            String::new()
        };
        return dry_run_of_search(
            config,
            &format!("concurrency 1, 2, 4 and so on until past saturation{curves}"),
            None,
        );
    }
    // With fewer than two requests for each stream, a level is all ramp-up and drain.
    let most =
        flags.requests.map_or(u64::MAX, |requests| requests / 2).min(config.max_connections() as u64 / 3 * 2);
    let most = most.min(MAX_STREAMS as u64) as u32;
    let first = Level::new(Load::Concurrency(1));
    Session::open(config, Some(Search::Sweep))?.each_model(&first, |session, subject| {
        let curves: Vec<_> = grid.iter().map(|cell| Level { cell: cell.clone(), ..first.clone() }).collect();
        curves.iter().try_for_each(|curve| session.fit(subject, curve))?;
        for curve in curves {
            let mut stages = Vec::new();
            while let Some(streams) = next_level(&stages, most).filter(|_| !session.is_over()) {
                let (requests, duration) = length(flags, streams, &stages);
                let level = Level { load: Load::Concurrency(streams), requests, duration, ..curve.clone() };
                let (mut analyzer, index) = (Analyzer::new(&session.info), session.info.stages.len() as u32);
                session.stage(subject, &level, &mut analyzer)?;
                let Some(stage) = analyzer.so_far(index) else { break };
                stages.push(stage);
            }
        }
        Ok(())
    })
}

fn check(config: &Config, flags: &LoadFlags) -> anyhow::Result<()> {
    ensure!(
        config.shard.is_none(),
        "shards cannot agree on the levels of a sweep; list them with --concurrency"
    );
    ensure!(
        config.flags.workload.speed.is_none(),
        "--speed replays the file's own times, which --sweep replaces"
    );
    flags.levels(config.flags.pacing.arrival).map(drop)
}

fn length(flags: &LoadFlags, streams: u32, earlier: &[StageSummary]) -> (Option<u64>, Option<Nanos>) {
    if flags.requests.is_some() || flags.duration.is_some() {
        return (flags.requests, flags.duration.map(Nanos::from));
    }
    let below = earlier.iter().rfind(|stage| stage.load.concurrency < Some(streams));
    let request_ms = below.and_then(|stage| stage.e2e_ms).map_or(0.0, |e2e| e2e.mean);
    let duration = STAGE.max(Nanos::from_secs_f64(request_ms / 1e3 * TURNOVERS));
    (Some(REQUESTS.0.max(REQUESTS.1 * u64::from(streams))), Some(duration))
}
