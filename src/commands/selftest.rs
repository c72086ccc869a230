//! The `selftest` command.

use crate::exit::Result;

/// Measure how many streams this machine can time
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`selftest` is not built yet").into())
}
