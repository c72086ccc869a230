//! What `run`, `capacity` and `versus` have in common: they hand a specification to the runner, and print what comes of it.

use std::sync::Arc;

use runner::{Benchmark, Invocation, Outcome, Sink, Verdict};

use crate::dashboards::Dashboards;
use crate::exit::{Exit, OrExit, Result};
use crate::flags::bench::BenchFlags;
use crate::flags::settings::Settings;
use crate::terminal::progress::ProgressSink;
use crate::terminal::{dry_run, results};
use crate::{output, signals};

/// `check` makes the benchmark from `flags`. `settings` is the same as it was typed after `command`, to be saved with
/// the run.
pub fn run(
    command: &str,
    check: impl FnOnce() -> runner::Result<Benchmark>,
    flags: &BenchFlags,
    settings: &Settings,
) -> Result {
    let note = |notice| output::note(format_args!("note: {notice}"));
    // The preset may be the cause of an error below.
    flags.workload.preset_notice().into_iter().chain(flags.workload.download_notice()).for_each(note);
    let mut benchmark = check()?;
    benchmark.notices().for_each(note);
    if let Some(warning) = benchmark.disk_warning() {
        output::note(format_args!("warning: {warning}"));
    }
    if flags.dry_run {
        let plans: Vec<_> = benchmark.estimates().iter().map(dry_run::text).collect();
        return output::result(plans.join("\n\n")).map(|()| Exit::Success);
    }
    if let Some(search) = benchmark.search_description().filter(|_| command == "capacity") {
        output::note(format_args!("Looking for {search} (--budget)."));
    }
    let serve =
        settings.0.get("serve").and_then(|serve| Some(benchmark.redactor().redacted(serve.as_str()?)));
    let settings = settings.for_saving(benchmark.redactor());
    benchmark.invocation = Invocation { command: settings.command(command, serve), settings: settings.0 };
    benchmark.load_tokenizer()?;

    let interrupted = signals::watch().or_exit(Exit::Failed)?;
    let mut progress = ProgressSink::new(flags.output.progress, flags.workload.prompt.is_some());
    let mut dashboards = Dashboards::open(&flags.output)?;
    let mut sinks: Vec<&mut dyn Sink> = vec![&mut progress];
    sinks.extend(dashboards.sink());
    let Outcome { info, analysis, verdict, report, notices } =
        benchmark.run(Arc::clone(&interrupted), &mut sinks)?;
    notices.iter().for_each(output::note);
    // The figures are shown even if they could not be saved. After a hangup there may be no terminal to show them on.
    let printed =
        if flags.output.json { output::json(&analysis.summary) } else { results::print(&analysis, &info) };
    report.iter().for_each(|report| output::note(format_args!("\nReport: {}", report.display())));
    let folder = report.as_ref().ok().and_then(|report| report.parent()?.file_name());
    dashboards.close(
        &folder.map_or(info.id.as_str().into(), |name| name.to_string_lossy()),
        &info,
        &analysis,
        &interrupted,
    );
    if verdict != Verdict::Interrupted {
        printed?;
    }
    report?;
    Ok(match verdict {
        Verdict::Passed => Exit::Success,
        Verdict::Failed => Exit::Failed,
        Verdict::NoModelMeasured => Exit::Unreachable,
        Verdict::Interrupted => Exit::Interrupted,
    })
}
