//! The `selftest` command: holds `run` against the simulator's true times, at rising stream counts.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analysis::{StageSummary, Stat, Summary, WarningCode};
use anyhow::Context;
use record::{Entry, Outcome};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use sim::Truth;

use crate::exit::{Exit, OrExit, Result};
use crate::flags::values::positive_duration;
use crate::output;

const FIRST_TOKEN: Duration = Duration::from_millis(200);
const TOKEN_GAP: Duration = Duration::from_millis(20);
const MEAN_LIMIT_MS: f64 = 0.1;
const P99_LIMIT_MS: f64 = 0.25;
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

/// The findings at one stream count. An error is the reported figure less the true one.
#[derive(Debug, Clone, Default, Serialize)]
struct Level {
    streams: u32,
    requests: u64,
    failed: u64,
    chunks_per_s: Option<f64>,
    ttft_error_mean_ms: Option<f64>,
    ttft_error_p99_ms: Option<f64>,
    /// The largest error of any one request, in either direction.
    ttft_error_worst_ms: Option<f64>,
    client_overloaded: bool,
    /// The median of how far behind its own plan the simulator ended a reply.
    simulator_late_ms: Option<f64>,
}

/// Why no more streams were shown to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Limit {
    Client,
    Simulator,
    OpenFiles,
    Streams,
    Budget,
    Interrupted,
}

impl Level {
    /// `reported` and `truth` hold the same stage's successful requests, by id.
    fn new(streams: u32, stage: &StageSummary, reported: &HashMap<String, f64>, truth: &[Truth]) -> Self {
        let pairs: Vec<_> =
            truth.iter().filter_map(|it| Some((it, *reported.get(it.request_id.as_ref()?)?))).collect();
        let stat = |value: fn(&Truth, f64) -> Option<f64>| {
            Stat::of(pairs.iter().filter_map(|&(it, ttft)| value(it, ttft)))
        };
        let both =
            stage.ttft_ms.zip(stat(|it, _| it.ttft_ms)).filter(|(ours, truth)| ours.count == truth.count);
        Self {
            streams,
            requests: stage.requests.planned,
            failed: stage.requests.planned - stage.requests.ok,
            chunks_per_s: stage.output_tokens_per_s,
            ttft_error_mean_ms: both.map(|(ours, truth)| ours.mean - truth.mean),
            ttft_error_p99_ms: both.map(|(ours, truth)| ours.p99 - truth.p99),
            ttft_error_worst_ms: stat(|it, ttft| Some((ttft - it.ttft_ms?).abs())).map(|stat| stat.max),
            client_overloaded: stage
                .warnings
                .iter()
                .any(|warning| warning.code == WarningCode::ClientOverloaded),
            simulator_late_ms: stat(|it, _| it.late_ms).map(|stat| stat.p50),
        }
    }

    /// What kept this level from holding, and in a few words how.
    fn miss(&self) -> Option<(Limit, &'static str)> {
        let within = |error: Option<f64>, limit| error.is_some_and(|error| error.abs() <= limit);
        // The client is not to blame for a load that did not come as planned.
        if self.simulator_late_ms.is_some_and(|late| late > TOKEN_GAP.as_secs_f64() * 1e3) {
            Some((Limit::Simulator, "simulator behind"))
        } else if self.failed > 0 {
            Some((Limit::Client, "requests failed"))
        } else if !within(self.ttft_error_mean_ms, MEAN_LIMIT_MS)
            || !within(self.ttft_error_p99_ms, P99_LIMIT_MS)
        {
            Some((Limit::Client, "error too large"))
        } else {
            self.client_overloaded.then_some((Limit::Client, "client overloaded"))
        }
    }
}

pub fn run(args: Args) -> Result {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted)).or_exit(Exit::Failed)?;
    }
    let files = net::raise_open_files().map_or(u64::MAX, |files| files.saturating_sub(SPARE_FILES).max(1));
    let most = u32::try_from(files).map_or(args.streams, |files| files.min(args.streams));
    let cores = Cores::divide();
    let (started, mut levels) = (Instant::now(), Vec::<Level>::new());
    let mut limit = if most < args.streams { Limit::OpenFiles } else { Limit::Streams };
    for streams in ladder(most) {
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
        // One miss may be a passing disturbance.
        if levels.iter().rev().take_while(|level| level.miss().is_some()).count() == 2 {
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

/// 10, 100, 1,000 and then doubling, up to and with `most`.
fn ladder(most: u32) -> impl Iterator<Item = u32> {
    let steps =
        std::iter::successors(Some(10_u32), |&count| count.checked_mul(if count < 1000 { 10 } else { 2 }));
    steps.take_while(move |&count| count < most).chain([most])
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

/// One core for the simulator, and the rest for the client.
struct Cores {
    simulator: Vec<usize>,
    client: Vec<usize>,
}

#[cfg(target_os = "linux")]
impl Cores {
    fn divide() -> Option<Self> {
        let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).ok()?;
        let mut client: Vec<_> =
            (0..nix::sched::CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let simulator = vec![client.pop()?];
        (!client.is_empty() && Self::confine(&simulator).is_ok()).then_some(Self { simulator, client })
    }

    /// Keeps the calling thread on `cores`.
    fn confine(cores: &[usize]) -> nix::Result<()> {
        let mut set = nix::sched::CpuSet::new();
        cores.iter().try_for_each(|&core| set.set(core))?;
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &set)
    }
}

#[cfg(not(target_os = "linux"))]
impl Cores {
    fn divide() -> Option<Self> {
        None
    }

    fn confine(_cores: &[usize]) -> nix::Result<()> {
        Ok(())
    }
}

#[derive(Serialize)]
struct Findings {
    /// The most streams that held.
    streams: Option<u32>,
    limit: Limit,
    separate_cores: bool,
    verdict: String,
    levels: Vec<Level>,
}

impl Findings {
    /// `ended_by` is the limit if the last level held.
    fn new(levels: Vec<Level>, ended_by: Limit, separate_cores: bool) -> Self {
        let held = levels.iter().rposition(|level| level.miss().is_none());
        let next = levels.get(held.map_or(0, |index| index + 1));
        let limit = next.and_then(Level::miss).map_or(ended_by, |(limit, _)| limit);
        let best = held.map(|index| &levels[index]);
        let found = match best {
            Some(level) => format!(
                "This machine can time {} streams at once, with a TTFT error of {} ms at the mean and {} ms at p99.",
                level.streams,
                signed(level.ttft_error_mean_ms),
                signed(level.ttft_error_p99_ms),
            ),
            None => format!(
                "No stream count held. That takes a client that keeps up, with an error within \
                 {MEAN_LIMIT_MS} ms at the mean and {P99_LIMIT_MS} ms at p99."
            ),
        };
        let next = next.map_or(0, |level| level.streams);
        let beyond = match limit {
            Limit::Client => {
                format!("At {next} the client was the limit; close other programs, or give it more cores.")
            }
            Limit::Simulator => {
                format!("At {next} the simulator was the limit, so the client may manage more.")
            }
            Limit::OpenFiles => "The limit on open files allows no more; raise it with `ulimit -n`.".into(),
            Limit::Streams => "No more were tried; see --streams.".into(),
            Limit::Budget => "There was no time to try more; see --budget.".into(),
            Limit::Interrupted => "The test was interrupted.".into(),
        };
        let shared = if separate_cores {
            ""
        } else {
            "\nThe client and the simulator shared cores, which adds error."
        };
        let verdict = format!("{found}\n{beyond}{shared}");
        Self { streams: best.map(|level| level.streams), limit, separate_cores, verdict, levels }
    }

    fn text(&self) -> String {
        let mut text = format!("{:36}TTFT error (ms)\n", "");
        text += "Streams  Requests  Chunks/s      mean       p99     worst  Result\n";
        for level in &self.levels {
            text += &format!(
                "{:>7}  {:>8}  {:>8}  {:>8}  {:>8}  {:>8}  {}\n",
                level.streams,
                level.requests,
                level.chunks_per_s.map_or("–".into(), |rate| format!("{rate:.0}")),
                signed(level.ttft_error_mean_ms),
                signed(level.ttft_error_p99_ms),
                level.ttft_error_worst_ms.map_or("–".into(), |error| format!("{error:.3}")),
                level.miss().map_or("ok", |(_, how)| how),
            );
        }
        format!("{text}\n{}", self.verdict)
    }
}

fn signed(ms: Option<f64>) -> String {
    ms.map_or("–".into(), |ms| format!("{ms:+.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(streams: u32, error: f64, late: f64) -> Level {
        let error = Some(error);
        Level {
            streams,
            ttft_error_mean_ms: error,
            ttft_error_p99_ms: error,
            simulator_late_ms: Some(late),
            ..Level::default()
        }
    }

    fn verdict(levels: &[Level]) -> (Option<u32>, Limit) {
        let findings = Findings::new(levels.to_vec(), Limit::Streams, true);
        (findings.streams, findings.limit)
    }

    #[test]
    fn the_ladder_ends_at_the_most_streams_allowed() {
        assert_eq!(ladder(5000).collect::<Vec<_>>(), [10, 100, 1000, 2000, 4000, 5000]);
        assert_eq!(ladder(10).collect::<Vec<_>>(), [10]);
    }

    #[test]
    fn errors_are_taken_over_the_same_requests_without_the_trials() {
        let truth = [("trial", 900.0), ("a", 200.0), ("b", 210.0)].map(|(id, ttft)| Truth {
            request_id: Some(id.into()),
            ttft_ms: Some(ttft),
            ..Truth::default()
        });
        let reported = HashMap::from([("a".to_owned(), 199.5), ("b".to_owned(), 211.5)]);
        let stage = StageSummary { ttft_ms: Stat::of([199.5, 211.5]), ..StageSummary::default() };
        let level = Level::new(2, &stage, &reported, &truth);
        assert_eq!((level.ttft_error_mean_ms, level.ttft_error_worst_ms), (Some(0.5), Some(1.5)));
        assert_eq!(Level::new(2, &stage, &reported, &truth[..2]).ttft_error_mean_ms, None);
    }

    #[test]
    fn the_verdict_names_the_most_streams_that_held_and_what_stopped_the_next() {
        let good = level(10, 0.02, 0.1);
        assert_eq!(verdict(&[good.clone(), level(100, -0.2, 0.1)]), (Some(10), Limit::Client));
        assert_eq!(verdict(&[good.clone(), level(100, 0.02, 500.0)]), (Some(10), Limit::Simulator));
        assert_eq!(verdict(&[level(10, 0.2, 0.1), level(100, 0.02, 0.1)]), (Some(100), Limit::Streams));
        for bad in
            [Level { failed: 1, ..good.clone() }, Level { client_overloaded: true, ..good }, Level::default()]
        {
            assert_eq!(verdict(&[bad]), (None, Limit::Client));
        }
    }
}
