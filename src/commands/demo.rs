//! The `demo` command: `run` against the built-in simulator.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::exit::{Exit, OrExit, Result};

/// The load passes the simulator's 64 slots, so that the last stage shows a queue.
const FLAGS: &str = "--concurrency 1,8,32,96 --duration 3s --input-tokens 256 --output-tokens 48";

/// Benchmark the built-in simulated server and write a report
#[derive(clap::Args)]
pub struct Args {
    /// The run folder [default: runs/TIME]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// `dispatch` runs a whole command line.
pub fn run(args: Args, dispatch: fn(Vec<OsString>) -> Result) -> Result {
    let server = sim::start(sim::Config::default()).or_exit(Exit::Failed)?;
    let mut arguments: Vec<_> =
        ["tokometer", "run", server.url()].into_iter().chain(FLAGS.split(' ')).map(Into::into).collect();
    arguments.extend(args.out.into_iter().flat_map(|out| ["--out".into(), out.into_os_string()]));
    dispatch(arguments)
}
