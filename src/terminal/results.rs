//! Prints a run's summary and warnings.

use std::io::{self, IsTerminal, Write};

use analysis::Analysis;
use record::RunInfo;
use report::terminal::{self, Style};

use crate::exit::Result;
use crate::output;

/// The summary goes to standard output, and its warnings to standard error.
pub fn print(analysis: &Analysis, info: &RunInfo) -> Result<()> {
    output::result(terminal::summary(analysis, info, style(&io::stdout())))?;
    let warnings = terminal::warnings(analysis, style(&io::stderr()));
    if !warnings.is_empty() {
        // Not through `output::note`, which would spell out the colours.
        writeln!(io::stderr().lock(), "\n{}", warnings.trim_end()).ok();
    }
    Ok(())
}

pub fn style(stream: &impl IsTerminal) -> Style {
    Style::detect(stream.is_terminal(), output::colour(stream))
}
