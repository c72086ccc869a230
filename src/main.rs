//! Tokometer's command line: flags become one checked configuration, which wires the library crates together.

mod bench;
mod commands;
mod exit;
mod flags;
mod job;
mod output;
mod results;
mod secrets;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run() {
        Ok(exit) => exit.into(),
        Err(fault) => {
            output::note(format_args!("error: {:#}", fault.error));
            fault.exit.into()
        }
    }
}
