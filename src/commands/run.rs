//! The `run` command.

use crate::exit::Result;

/// Benchmark a server
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`run` is not built yet").into())
}
