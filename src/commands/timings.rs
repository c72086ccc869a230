//! The `timings` command: checks a saved dump of per-request timings, and shows where the time went.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use analysis::Stat;
use analysis::server::{Breakdown, BreakdownBuilder, ServerShare};
use anyhow::{Context, anyhow, ensure};
use inspect::timings::{CLOCK_TOLERANCE, read_dump};
use record::{Phase, printable};

use crate::exit::{Exit, Result};
use crate::flags::values;
use crate::output;

const MAX_BYTES: u64 = 2 << 30;
const TOO_LARGE: &str = "it is larger than 2 GiB; check it in parts";

const EXAMPLES: &str = "\
Examples:
  curl -s localhost:8000/perf_metrics > perf.json && tokometer timings perf.json
  tokometer timings perf_metrics-disagg.jsonl --clock-tolerance 10ms --json

It exits with 1 if a record breaks a rule or there are none, and with 2 if the file cannot be read.";

/// Check and break down a dump of a server's per-request timings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// JSON or JSON Lines, such as TensorRT-LLM's /perf_metrics; - for standard input
    file: PathBuf,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// How far the clocks of the server's machines may disagree [default: 5ms]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    clock_tolerance: Option<Duration>,
}

pub fn run(args: Args) -> Result {
    let name = args.file.display();
    let bytes = read(&args.file).with_context(|| format!("{name} cannot be read"))?;
    let mut builder = BreakdownBuilder::default();
    read_dump(bytes, args.clock_tolerance.unwrap_or(CLOCK_TOLERANCE), |line, mut timing| {
        for broken in &mut timing.broken {
            broken.example.insert_str(0, &format!("{name}:{line}: "));
        }
        builder.push(&timing);
    })
    .map_err(|error| anyhow!("{name}:{}: {}", error.line, error.reason))?;
    let breakdown = builder.finish();

    if args.json {
        output::json(&breakdown)?;
    } else if breakdown.timings_checked > 0 {
        output::result(describe(&breakdown))?;
    }
    if breakdown.timings_checked == 0 {
        output::note(format_args!(
            "{name} holds no records. TensorRT-LLM keeps them only with return_perf_metrics: true and \
             perf_metrics_max_requests above 0, and each GET of /perf_metrics empties it."
        ));
    }
    let is_sound = breakdown.timings_checked > 0 && breakdown.timings_inconsistent == 0;
    Ok(if is_sound { Exit::Success } else { Exit::Failed })
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    // A pipe's size is not known, and counts as 0 here.
    let size = if path == "-" { 0 } else { path.metadata()?.len() };
    ensure!(size <= MAX_BYTES, TOO_LARGE);
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, TOO_LARGE);
    ensure!(!bytes.starts_with(&[0x1f, 0x8b]), "it is compressed; try `zcat FILE | tokometer timings -`");
    Ok(bytes)
}

fn describe(breakdown: &Breakdown) -> String {
    let figures =
        |stat: Stat| [stat.mean, stat.p50, stat.p90, stat.p99, stat.max].map(|ms| format!("{ms:.2}"));
    let mut phases = vec![row("Phase (ms)", ["records", "mean", "p50", "p90", "p99", "max"])];
    for (phase, stat) in breakdown.phases() {
        phases.push(row(phase.as_str(), [stat.count.to_string()].into_iter().chain(figures(stat))));
    }
    let transfer = breakdown.kv_transfer_bytes.zip(breakdown.kv_transfer_gb_per_s).map(|(bytes, rate)| {
        format!("KV transfer: {:.3} MB a request, at a median of {:.3} GB/s.", bytes.mean / 1e6, rate.p50)
    });
    let generation = [Phase::DecodeQueue, Phase::KvTransfer, Phase::Decode];
    let parts = [
        (phases.len() > 1).then(|| phases.join("\n")),
        transfer,
        by_server("Context", &breakdown.by_context_server, &[Phase::Queue, Phase::Prefill]),
        by_server("Generation", &breakdown.by_generation_server, &generation),
        Some(verdict(breakdown)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// A server's name goes last, as it may be of any width.
fn by_server(role: &str, servers: &BTreeMap<String, ServerShare>, phases: &[Phase]) -> Option<String> {
    let titles = ["records"].into_iter().chain(phases.iter().map(|phase| phase.as_str()));
    let mut lines = vec![row(&format!("{role} (p50 ms)"), titles) + "  server"];
    for (name, share) in servers {
        let median =
            |phase| share.phases_ms.get(phase).copied().flatten().map(|stat| format!("{:.2}", stat.p50));
        let medians = phases.iter().map(|phase| median(phase).unwrap_or_else(|| "-".to_owned()));
        let cells = [share.requests.to_string()].into_iter().chain(medians);
        lines.push(format!("{}  {}", row("", cells), printable(name)));
    }
    (lines.len() > 1).then(|| lines.join("\n"))
}

fn row(label: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let widths = [7, 12, 11, 9, 9, 9];
    let cells = cells.into_iter().zip(widths).map(|(cell, width)| format!(" {:>width$}", cell.as_ref()));
    format!("{label:<19}{}", cells.collect::<String>())
}

fn verdict(breakdown: &Breakdown) -> String {
    let (checked, broken) = (breakdown.timings_checked, breakdown.timings_inconsistent);
    let mut lines = vec![format!("Records checked: {checked}. Breaking a rule: {broken}.")];
    for rule in &breakdown.broken_rules {
        lines.push(format!("  {} in {}, such as {}", rule.rule, rule.count, printable(&rule.example)));
    }
    lines.join("\n")
}
