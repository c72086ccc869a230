//! The `selftest` command: compares what `run` reports with the simulator's true times, at rising stream counts.

mod cores;
mod findings;
mod level;

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analysis::Summary;
use anyhow::Context;
use record::{Entry, Outcome};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::cores::Cores;
use self::findings::Findings;
use self::level::{Level, Limit, TOKEN_GAP};
use crate::exit::{Exit, OrExit, Result};
use crate::flags::values::positive_duration;
use crate::output;

const FIRST_TOKEN: Duration = Duration::from_millis(200);
/// Open files that each process needs beside its streams.
const SPARE_FILES: u64 = 128;

const EXAMPLES: &str = "\
Examples:
  tokometer selftest                       about a minute; best on an idle machine
  tokometer selftest --streams 500 --json  only as far as a planned run needs";

/// Measure how many streams this machine can time, and with what error
///
/// It benchmarks the built-in simulator, at 50 tokens a second for each stream, and compares the reported
/// time to first token with the simulator's own log of the true times.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The most streams to try
    #[arg(long, value_name = "N", default_value_t = 16_000, value_parser = clap::value_parser!(u32).range(1..))]
    streams: u32,
    /// How long to send requests at each stream count
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = positive_duration)]
    duration: Duration,
    /// Start no further stream count after this long
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = positive_duration)]
    budget: Duration,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted)).or_exit(Exit::Failed)?;
    }
    let files = net::raise_open_files().map_or(u64::MAX, |files| files.saturating_sub(SPARE_FILES).max(1));
    let max_streams = u32::try_from(files).map_or(args.streams, |files| files.min(args.streams));
    let cores = Cores::divide();
    let (started, mut levels) = (Instant::now(), Vec::<Level>::new());
    let mut limit = if max_streams < args.streams { Limit::OpenFiles } else { Limit::Streams };
    for streams in stream_counts(max_streams) {
        if !levels.is_empty() && started.elapsed() >= args.budget {
            limit = Limit::Budget;
            break;
        }
        output::note(format_args!("Timing {streams} streams…"));
        let level = measure(streams, args.duration, cores.as_ref());
        if interrupted.load(Ordering::Relaxed) {
            limit = Limit::Interrupted;
            break;
        }
        levels.push(level.with_context(|| format!("at {streams} streams")).or_exit(Exit::Failed)?);
        // One failed level may be a passing disturbance, so it takes two in a row to stop.
        if levels.iter().rev().take_while(|level| level.failure().is_some()).count() == 2 {
            break;
        }
    }

    let findings = Findings::new(levels, limit, cores.is_some());
    if args.json { output::json(&findings) } else { output::result(findings.text()) }?;
    Ok(match findings.streams {
        _ if limit == Limit::Interrupted => Exit::Interrupted,
        Some(_) => Exit::Success,
        None => Exit::Failed,
    })
}

/// 10, 100, 1,000 and then doubling, up to and including `max_streams`.
fn stream_counts(max_streams: u32) -> impl Iterator<Item = u32> {
    let steps =
        std::iter::successors(Some(10_u32), |&count| count.checked_mul(if count < 1000 { 10 } else { 2 }));
    steps.take_while(move |&count| count < max_streams).chain([max_streams])
}

fn measure(streams: u32, duration: Duration, cores: Option<&Cores>) -> anyhow::Result<Level> {
    let costs =
        sim::Costs { first_token: FIRST_TOKEN, decode: TOKEN_GAP, jitter: 0.1, ..sim::Costs::default() };
    // Threads and children inherit the cores of the thread that starts them.
    cores.map(|cores| Cores::confine(&cores.simulator)).transpose()?;
    let mut server = sim::start(sim::Config { costs, keep_truth: true, ..sim::Config::instant() })?;
    cores.map(|cores| Cores::confine(&cores.client)).transpose()?;

    let scratch = tempfile::tempdir().context("no temporary folder can be made")?;
    let folder = scratch.path().join("run");
    let mut client = Command::new(std::env::current_exe()?);
    client.args(["run", server.url(), "--input-tokens", "128", "--output-tokens", "64", "--timeout", "15s"]);
    client.args([
        "--concurrency",
        &streams.to_string(),
        "--duration",
        &humantime::format_duration(duration).to_string(),
    ]);
    // A key, or a scheduler's shard number, would change what `run` does.
    client.arg("--out").arg(&folder).env_clear().env("TMPDIR", scratch.path()).stdin(Stdio::null());
    let ended = client.output().context("`tokometer run` cannot be started")?;
    server.stop()?;

    let summary = std::fs::read(folder.join(store::SUMMARY)).ok();
    let summary: Summary = serde_json::from_slice(&summary.with_context(|| {
        format!(
            "`tokometer run` left no results ({}):\n{}",
            ended.status,
            String::from_utf8_lossy(&ended.stderr)
        )
    })?)?;
    let stage = summary.stages.first().context("the run has no stage")?;
    Ok(Level::new(streams, stage, &reported_ttfts(&folder, &summary.run_id)?, &server.truth()))
}

/// The TTFT of each successful request in a run folder, by its `x-request-id`.
fn reported_ttfts(folder: &Path, run_id: &str) -> anyhow::Result<HashMap<String, f64>> {
    let (mut records, mut ttfts) = (store::Records::open(folder)?, HashMap::new());
    while let Some(entry) = records.next_entry()? {
        if let Entry::Request(record::Exchange { request, chunks }) = entry
            && let (Outcome::Ok, Some(sent), Some(first)) = (request.outcome, request.sent, chunks.first())
        {
            ttfts.insert(
                format!("{run_id}-{}-{}", request.plan.stage, request.plan.index),
                (first.at - sent).ms(),
            );
        }
    }
    Ok(ttfts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counts_end_at_the_most_streams_allowed() {
        assert_eq!(stream_counts(5000).collect::<Vec<_>>(), [10, 100, 1000, 2000, 4000, 5000]);
        assert_eq!(stream_counts(10).collect::<Vec<_>>(), [10]);
    }
}
