//! The `collect` command.

use crate::exit::Result;

/// Gather many runs into one table
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`collect` is not built yet").into())
}
