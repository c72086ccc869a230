//! Makes `-h` fit a screen for the commands that have many flags. `--help` still lists them all.

use clap::{Arg, Command};

use super::settings::key;

/// The flags that `-h` shows for each of those commands.
const SHOWN: [(&str, &str); 4] = [
    (
        "run",
        "url model concurrency rate sweep requests duration input-tokens output-tokens preset workload slo out",
    ),
    ("capacity", "url model slo by budget demand input-tokens output-tokens preset workload out"),
    ("versus", "url model vary serve budget concurrency rate input-tokens output-tokens preset workload out"),
    (
        "predict",
        "twin replicas set concurrency rate duration slo input-tokens output-tokens preset workload out",
    ),
];

/// One line for each flag whose own help is longer.
const BRIEF: [(&str, &str); 14] = [
    ("url", "The server, or a scenario file"),
    ("model", "A model's name, or a part of it"),
    ("concurrency", "Requests in flight; a comma list runs each"),
    ("rate", "Requests a second; a comma list runs each"),
    ("sweep", "Find the knee of the curve"),
    ("duration", "How long each stage sends"),
    ("input-tokens", "Prompt length, such as 512 or 100..900"),
    ("output-tokens", "Reply length"),
    ("preset", "A common job, such as chat or coding-agent"),
    ("workload", "A dataset, a trace or a log"),
    ("slo", "Targets such as 'ttft.p99<500ms'"),
    ("out", "The run folder"),
    ("vary", "An arm for each value, as in temperature=0,1"),
    ("serve", "Start each arm's server with this command"),
];

pub fn shorten(command: Command) -> Command {
    let Some((name, shown)) = SHOWN.iter().find(|(name, _)| *name == command.get_name()) else {
        return command;
    };
    let examples = command.get_after_help().cloned().unwrap_or_default();
    let text = examples.to_string();
    let example = text.lines().find(|line| line.starts_with("  tokometer")).unwrap_or_default().trim();
    let ending = format!("Example: {example}\nAll flags and more examples: tokometer {name} --help");
    command.after_help(ending).after_long_help(examples).mut_args(|arg| {
        let is_shown = shown.split(' ').any(|flag| flag == key(&arg));
        let (Some(whole), false) = (arg.get_help().cloned(), arg.is_hide_set()) else { return arg };
        match BRIEF.iter().find(|(flag, _)| *flag == key(&arg)) {
            _ if !is_shown => arg.hide_short_help(true),
            // The list of presets would take three lines of `-h`.
            Some((_, brief)) => with_values_in_long_help(arg.help(*brief), whole.to_string()),
            None => arg,
        }
    })
}

fn with_values_in_long_help(arg: Arg, help: String) -> Arg {
    let takes_values = arg.get_action().takes_values();
    let line = |value: &clap::builder::PossibleValue| {
        Some(format!("\n- {}: {}", value.get_name(), value.get_help()?))
    };
    let values: String = arg.get_possible_values().iter().filter_map(line).collect();
    arg.long_help(help + &values).hide_possible_values(takes_values)
}
