//! The `demo` command.

use crate::exit::Result;

/// Benchmark the built-in simulated server and write a report
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`demo` is not built yet").into())
}
