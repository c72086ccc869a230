//! The `report` command.

use crate::exit::Result;

/// Rebuild the summary and report of saved runs
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`report` is not built yet").into())
}
