//! The `probe` command.

use crate::exit::Result;

/// Name a server's engine, version, models and limits
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`probe` is not built yet").into())
}
