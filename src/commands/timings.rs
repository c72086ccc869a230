//! The `timings` command.

use crate::exit::Result;

/// Check and break down a dump of a server's per-request timings
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`timings` is not built yet").into())
}
