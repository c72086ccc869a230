//! The `workload` command.

use crate::exit::Result;

/// Generate, convert and describe workload files
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`workload` is not built yet").into())
}
