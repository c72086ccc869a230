//! The `sim` command.

use crate::exit::Result;

/// Serve the simulator
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`sim` is not built yet").into())
}
