//! The `capacity` command.

use crate::exit::Result;

/// Find the highest load that meets latency targets
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`capacity` is not built yet").into())
}
