//! The two output streams: results on standard output, and all else on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use serde::Serialize;

use crate::exit::{Exit, OrExit, Result};

/// Prints a result as it is, ending it with a newline. A closed pipe is no error.
pub fn result(text: impl Display) -> Result<()> {
    let text = text.to_string();
    match writeln!(io::stdout().lock(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("standard output cannot be written").or_exit(Exit::Failed),
    }
}

/// Prints a result as indented JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    result(record::printable_json(&serde_json::to_string_pretty(value).or_exit(Exit::Failed)?))
}

/// Prints progress, a notice or an error. These may quote a file or a server, so control characters are shown.
pub fn note(text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(record::printable).collect();
    writeln!(io::stderr().lock(), "{}", lines.join("\n")).ok();
}

/// Whether `stream` is a terminal whose user has not asked for plain text.
pub fn colour(stream: &impl IsTerminal) -> bool {
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    stream.is_terminal() && !plain && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}
