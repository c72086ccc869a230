//! Parses the command line, and hands it to the command that it names.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};
use record::printable;

use crate::commands::{
    capacity, collect, compare, demo, fit, job, manual, predict, probe, report, run, selftest, sim, timings,
    translate, versus, workload,
};
use crate::exit::{Exit, OrExit, Result};
use crate::flags::settings::Settings;
use crate::flags::{foreign, scenario, secrets, short_help};
use crate::output;

const EXAMPLES: &str = "\
Examples:
  tokometer demo
  tokometer run localhost:8000
  tokometer capacity localhost:8000 --slo 'ttft.p99<500ms'
  tokometer versus localhost:8000 localhost:8001
  tokometer compare runs/before runs/after";

/// Benchmarks LLM inference servers. Give it a URL.
#[derive(Parser)]
#[command(name = "tokometer", version, max_term_width = 110, after_help = EXAMPLES)]
enum Command {
    Demo(Box<demo::Args>),
    Probe(Box<probe::Args>),
    Run(Box<run::Args>),
    Capacity(Box<capacity::Args>),
    Versus(Box<versus::Args>),
    Fit(Box<fit::Args>),
    Predict(Box<predict::Args>),
    Workload(Box<workload::Args>),
    Report(Box<report::Args>),
    Compare(Box<compare::Args>),
    Collect(Box<collect::Args>),
    Timings(Box<timings::Args>),
    Translate(translate::Args),
    Sim(Box<sim::Args>),
    Selftest(Box<selftest::Args>),
    Job(Box<job::Args>),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn run() -> Result {
    dispatch(std::env::args_os().collect())
}

fn program() -> clap::Command {
    Command::command().mut_subcommands(short_help::shorten)
}

fn dispatch(arguments: Vec<OsString>) -> Result {
    let (command, settings) = parse(arguments)?;
    match command {
        Command::Demo(args) => demo::run(*args, dispatch),
        Command::Probe(args) => probe::run(*args),
        Command::Run(args) => run::run(*args, &settings),
        Command::Capacity(args) => capacity::run(*args, &settings),
        Command::Versus(args) => versus::run(*args, &settings),
        Command::Fit(args) => fit::run(*args),
        Command::Predict(args) => predict::run(*args, &settings),
        Command::Workload(args) => workload::run(*args),
        Command::Report(args) => report::run(*args),
        Command::Compare(args) => compare::run(*args),
        Command::Collect(args) => collect::run(*args),
        Command::Timings(args) => timings::run(*args),
        Command::Translate(args) => translate::run(args, program()),
        Command::Sim(args) => sim::run(*args),
        Command::Selftest(args) => selftest::run(*args),
        Command::Job(args) => job::run(*args, |arguments| Ok(parse(arguments)?.1)),
        Command::Completions(args) => manual::completions(args, program()),
        Command::Man(args) => manual::man(args, program()),
    }
}

/// The command, with any scenario file's settings beneath its flags, and those settings together.
fn parse(arguments: Vec<OsString>) -> Result<(Command, Settings)> {
    let mut program = program();
    let typed: Vec<String> =
        arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let mut matches =
        program.try_get_matches_from_mut(arguments).unwrap_or_else(|error| refuse(error, &typed));
    let mut settings = Settings::default();
    if let Some((name, given)) = matches.subcommand().filter(|(name, _)| sends_load(name))
        && let Some(command) = program.find_subcommand(name)
    {
        let given = Settings::given(command, given);
        settings = scenario::apply(command, given.clone())?;
        if scenario::is_named_in(&given) {
            let arguments = ["tokometer".into(), name.into()].into_iter().chain(settings.arguments());
            matches = program
                .try_get_matches_from(arguments)
                .unwrap_or_else(|error| refuse(error, &settings.arguments()));
        }
    }
    Ok((Command::from_arg_matches(&matches).or_exit(Exit::BadInput)?, settings))
}

/// Whether this command takes the flags of a benchmark.
fn sends_load(command: &str) -> bool {
    matches!(command, "run" | "capacity" | "versus" | "predict")
}

/// Prints clap's help or its complaint about `arguments`, and exits. Another tool's flag gets a pointer to ours.
fn refuse(mut error: clap::Error, arguments: &[String]) -> ! {
    let flags = [ContextKind::InvalidArg, ContextKind::PriorArg]
        .map(|kind| error.get(kind).map(ToString::to_string).unwrap_or_default());
    // Clap's line of usage holds its guesses at the flag, and misleads.
    error.remove(ContextKind::Usage);
    let mut advice = Vec::from_iter(foreign::pointer(&flags[0]).or_else(|| foreign::on_conflict(&flags)));
    if error.kind() == ErrorKind::UnknownArgument && flags[0].starts_with("--") {
        let guess = error.get(ContextKind::SuggestedArg).map(ToString::to_string);
        if !advice.is_empty() || !guess.is_some_and(|guess| foreign::is_slip(&flags[0], &guess)) {
            error.remove(ContextKind::SuggestedArg);
            error.remove(ContextKind::Suggested);
            advice
                .extend(arguments.get(1).is_some_and(|name| sends_load(name)).then_some(foreign::TRANSLATE));
        }
    }
    if !advice.is_empty() {
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(advice.into_iter().map(Into::into).collect()),
        );
    }
    // Clap repeats what was typed, which may hold a key or a control character.
    let text = error.render().to_string();
    let redacted = secrets::in_arguments(arguments).redacted(&text);
    if error.use_stderr() && (redacted != text || arguments.iter().any(|word| printable(word) != *word)) {
        output::note(redacted);
        std::process::exit(Exit::BadInput as i32);
    }
    error.exit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        program().debug_assert();
    }
}
