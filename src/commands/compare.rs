//! The `compare` command.

use crate::exit::Result;

/// Say whether a change made the server worse
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result {
    Err(anyhow::anyhow!("`compare` is not built yet").into())
}
