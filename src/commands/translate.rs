//! The `translate` command: another tool's command line as one of ours.

use anyhow::Context;

use crate::exit::{Exit, Result};
use crate::flags::{scenario, secrets};
use crate::output;
use crate::translate::{Translation, translate};

/// Print the Tokometer command for another benchmark tool's
#[derive(clap::Args)]
#[command(after_help = "\
It takes `vllm bench serve`, SGLang's bench_serving, `aiperf profile` and GuideLLM. The command goes to standard
output. Notes on what differs, and the flags that have no counterpart, go to standard error.

Examples:
  tokometer translate -- vllm bench serve --model m --num-prompts 200 --max-concurrency 8
  tokometer translate -- python -m sglang.bench_serving --dataset-name random --request-rate 4")]
pub struct Args {
    /// The whole command line, after `--`, or as one argument in quotes
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

/// `program` checks the translation as it would check what a user typed.
pub fn run(Args { words }: Args, program: clap::Command) -> Result {
    let words = match &words[..] {
        [line] => shlex::split(line).context("the command has a quote that is not closed")?,
        _ => words,
    };
    let Translation { settings, notes, .. } = translate(&words)?;
    let arguments = ["tokometer".to_owned(), "run".to_owned()].into_iter().chain(settings.arguments());
    (program.try_get_matches_from(arguments).map_err(|error| scenario::complaint(error, &settings)))
        .context("its translation would be refused")?;
    let command = settings.command("run", None);
    let shown = secrets::in_settings(&settings).redacted(&command);
    output::result(record::printable(&shown))?;
    let hidden =
        (shown != command).then(|| "A key in the command is hidden. Put it back before you run it.".into());
    notes.into_iter().chain(hidden).for_each(|note| output::note(format_args!("note: {note}")));
    Ok(Exit::Success)
}
