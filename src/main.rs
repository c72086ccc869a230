//! Tokometer's command line. It turns flags and scenario files into a specification for `runner`, handles signals,
//! prints the results, and chooses the exit code.

mod cli;
mod commands;
mod dashboards;
mod exit;
mod flags;
mod job;
mod output;
mod signals;
mod terminal;
mod translate;

use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::run() {
        Ok(exit) => exit.into(),
        Err(failure) => {
            output::note(format_args!("error: {:#}", failure.error));
            failure.exit.into()
        }
    }
}
