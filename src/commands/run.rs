//! The `run` command: one stage for each model, length and load level.

use std::time::Duration;

use anyhow::{bail, ensure};
use record::{Load, Nanos};

use crate::bench::{Config, Level, Session, dry_run, quick_levels, quick_look, sweep};
use crate::exit::Result;
use crate::flags::bench::{BenchFlags, Warmup};
use crate::flags::load::LoadFlags;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;

const DURATION: Duration = Duration::from_secs(30);
/// How often a prompt of the user's own is sent where no count is given.
const PROMPT_REQUESTS: u64 = 3;
const MOST_STAGES: usize = 10_000;
/// Between the stages of a sharded run: the usual drain, and time to get ready for the next.
const SHARD_DRAIN: Nanos = Nanos::from_millis(30_000);
const SHARD_PAUSE: Nanos = Nanos::from_millis(3000);

const EXAMPLES: &str = "\
Examples:
  tokometer run localhost:8000
  tokometer run localhost:8000 --concurrency 1,8,64 --input-tokens 1024 --output-tokens 256
  tokometer run localhost:8000 --sweep
  tokometer run localhost:8000 --rate 20 --duration 2m --slo 'ttft.p99<500ms'
  tokometer run localhost:11434 --model qwen,gemma --prompt 'Why is the sky blue?' --requests 3
  tokometer run localhost:8000 --workload trace.jsonl --speed 2
  tokometer run scenario.toml --tag version=1.2";

/// Benchmark a server
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten, next_help_heading = None)]
    bench: BenchFlags,
    #[command(flatten)]
    shards: ShardFlags,
}

pub fn run(args: Args, settings: &Settings) -> Result {
    let mut config = Config::new("run", args.bench, &args.shards, settings)?;
    if args.load.sweep {
        return sweep(&config, &args.load);
    }
    let Some(mut levels) = levels(&config, &args.load)? else {
        if config.flags.dry_run {
            return dry_run(&config, &quick_levels().collect::<Vec<_>>());
        }
        return Session::open(&config, None)?.each_model(&Level::new(Load::Concurrency(1)), quick_look);
    };
    if config.shard.is_some() {
        keep_in_step(&mut config, &mut levels)?;
    }
    if config.flags.dry_run {
        return dry_run(&config, &levels);
    }
    Session::open(&config, None)?.each_model(&levels[0], |session, subject| {
        levels.iter().filter(|level| level.repeat == 0).try_for_each(|level| session.fit(subject, level))?;
        session.expect_stages(levels.len());
        for level in &levels {
            if !session.is_over() {
                session.stage(subject, level, &mut ())?;
            }
        }
        Ok(())
    })
}

/// The stages of each model; `None` where nothing was said of the load.
fn levels(config: &Config, flags: &LoadFlags) -> anyhow::Result<Option<Vec<Level>>> {
    let (workload, mut loads) = (&config.workload, flags.levels(config.flags.pacing.arrival)?);
    let (grid, repeats) = (workload.grid(), flags.repeat.unwrap_or(1));
    let (mut requests, mut duration) = (flags.requests, flags.duration);
    let endless = requests.is_none() && duration.is_none() && workload.rows().is_none();
    if !loads.is_empty() {
        ensure!(
            config.flags.workload.speed.is_none(),
            "--speed replays the file's own times, which a load flag replaces"
        );
    } else if workload.has_times() {
        loads.push(Load::Replay);
    } else if flags.max_in_flight.is_some() {
        bail!("--max-in-flight needs --rate, or a workload with times");
    } else if endless && config.flags.workload.prompt.is_some() {
        requests = Some(PROMPT_REQUESTS);
    } else if endless && grid.len() == 1 && repeats == 1 && config.shard.is_none() {
        return Ok(None);
    }
    if loads.is_empty() {
        loads.push(Load::Concurrency(config.shard.map_or(1, |shard| shard.count)));
    }
    if endless && requests.is_none() {
        duration = Some(DURATION);
    }
    let count = loads.len() * grid.len() * repeats as usize;
    ensure!(count <= MOST_STAGES, "these lists make {count} stages; the limit is {MOST_STAGES}");

    // Repeats are the outer loop, so that a slow drift of the server falls on every level alike.
    let mut levels = Vec::new();
    for repeat in 0..repeats {
        for (cell, &load) in grid.iter().flat_map(|cell| loads.iter().map(move |load| (cell, load))) {
            let (duration, max_in_flight) = (duration.map(Nanos::from), flags.max_in_flight);
            levels.push(Level {
                max_in_flight,
                requests,
                duration,
                cell: cell.clone(),
                repeat,
                ..Level::new(load)
            });
        }
    }
    levels.iter().try_for_each(|level| config.check_level(level))?;
    Ok(Some(levels))
}

/// Shards do not talk, so each stage gets a slot of time that all of them can work out.
fn keep_in_step(config: &mut Config, levels: &mut [Level]) -> anyhow::Result<()> {
    ensure!(config.flags.request.model.len() <= 1, "a sharded run takes one model");
    if levels.len() == 1 {
        return Ok(());
    }
    let warmup = match config.flags.pacing.warmup {
        None => Some(Nanos::ZERO),
        Some(Warmup::For(duration)) => Some(duration.into()),
        Some(Warmup::Requests(_)) => None,
    };
    let (Some(duration), Some(warmup)) = (levels[0].duration, warmup) else {
        bail!(
            "shards keep several stages in step by the clock; give --duration, and any --warmup as a duration"
        );
    };
    let drain = config.flags.pacing.drain.map_or(SHARD_DRAIN, Nanos::from);
    config.timeouts.drain = drain;
    let slot =
        duration + drain + SHARD_PAUSE + if warmup > Nanos::ZERO { warmup + drain } else { Nanos::ZERO };
    for (place, level) in (0..).zip(levels) {
        level.offset = Nanos(slot.0.saturating_mul(place));
    }
    Ok(())
}
