//! The `job` command: a scenario as a Slurm script or a Kubernetes Job.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use clap::value_parser;

use crate::exit::{Exit, Result};
use crate::flags::settings::Settings;
use crate::job::{Out, Sharded, kubernetes, slurm};
use crate::output;

/// Print a Slurm script or Kubernetes Job that runs a scenario in shards
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tokometer job slurm scenario.toml --shards 8 --out /shared/runs/big | sbatch --time 30
  tokometer job kubernetes scenario.toml --shards 8 --out s3://bench/big --image IMAGE | kubectl create -f -")]
pub struct Args {
    #[command(subcommand)]
    scheduler: Scheduler,
}

#[derive(clap::Subcommand)]
enum Scheduler {
    /// Print an sbatch script that runs the shards and merges them
    Slurm {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        flags: slurm::Flags,
    },
    /// Print an Indexed Job. It holds the time of its start, so create it at once
    #[command(alias = "k8s")]
    Kubernetes {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        flags: kubernetes::Flags,
    },
}

#[derive(clap::Args)]
struct Common {
    /// A scenario file, or a saved run to repeat
    scenario: PathBuf,

    /// How many processes share the load
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    shards: u32,

    /// A folder that all shards share, or s3://BUCKET/PATH
    #[arg(long, short, value_name = "DIR", value_parser = Out::parse)]
    out: Out,

    /// The cores to ask for, for each shard
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    cpus: u16,
}

/// `settings_of` gives the settings of a whole command line.
pub fn run(args: Args, settings_of: fn(Vec<OsString>) -> Result<Settings>) -> Result {
    let (Scheduler::Slurm { common, .. } | Scheduler::Kubernetes { common, .. }) = &args.scheduler;
    let job = Sharded { shards: common.shards, cpus: common.cpus, out: common.out.clone() };
    if !is_runnable(&common.scenario, &job)? {
        return Ok(Exit::BadInput);
    }
    let text = match &args.scheduler {
        Scheduler::Slurm { flags, .. } => slurm::script(&job, &common.scenario, flags)?,
        Scheduler::Kubernetes { flags, .. } => {
            let settings =
                settings_of(vec!["tokometer".into(), "run".into(), scenario_flag(&common.scenario)])?;
            kubernetes::manifest(&job, settings, flags)?
        }
    };
    output::result(text).map(|()| Exit::Success)
}

/// Has the first shard do a dry run, so that the scenario meets every check that it will meet on the cluster.
/// What is wrong goes to standard error.
fn is_runnable(scenario: &Path, job: &Sharded) -> anyhow::Result<bool> {
    let status = Command::new(std::env::current_exe()?)
        .args(["run", "--dry-run", "--start-at", "0", "--out", job.out.as_str()])
        .args([format!("--shard=0/{}", job.shards).into(), scenario_flag(scenario)])
        .stdout(Stdio::null())
        .status();
    Ok(status.context("the scenario cannot be checked")?.success())
}

fn scenario_flag(scenario: &Path) -> OsString {
    let mut flag = OsString::from("--scenario=");
    flag.push(scenario);
    flag
}
