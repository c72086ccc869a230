//! The `job` command.

use crate::exit::Result;

/// Print a Slurm script or Kubernetes Job that runs a scenario in shards
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`job` is not built yet").into())
}
