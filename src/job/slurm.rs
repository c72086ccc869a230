//! An sbatch script with one task for each shard.
//!
//! It names the scenario file and holds nothing of it, so no key gets into Slurm's copy of the script.

use std::path::Path;
use std::time::Duration;

use super::{Sharded, absolute};
use crate::flags::values;

#[derive(clap::Args)]
#[group(id = "slurm")]
pub struct Flags {
    /// From the allocation to the start of the load: time for every shard to get ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::positive_duration)]
    start_in: Duration,
}

pub fn script(job: &Sharded, scenario: &Path, flags: &Flags) -> anyhow::Result<String> {
    let word = |path: &Path| anyhow::Ok(shlex::try_quote(&absolute(path)?)?.into_owned());
    let (program, folder) = (word(&std::env::current_exe()?)?, word(&std::env::current_dir()?)?);
    let (scenario, out) = (word(scenario)?, shlex::try_quote(job.out.as_str())?);
    let (Sharded { shards, cpus, .. }, lead) = (job, flags.start_in.as_secs_f64().ceil());
    Ok(format!(
        r#"#!/bin/sh
#SBATCH --job-name=tokometer
#SBATCH --ntasks={shards}
#SBATCH --nodes=1-{shards}
#SBATCH --cpus-per-task={cpus}
#SBATCH --no-requeue

# Every node must see these paths, and the files that the scenario names.
# Keys and AWS variables come from the environment in which sbatch is called.
tokometer={program}
scenario={scenario}
out={out}
cd {folder} || exit

# One shard's failure must not end the others before they have saved their records.
start=$(($(date +%s) + {lead}))
srun --ntasks={shards} --cpus-per-task={cpus} --kill-on-bad-exit=0 --wait=0 --label \
    "$tokometer" run --scenario "$scenario" --shard auto/{shards} --start-at "$start" --out "$out"
status=$?

"$tokometer" report "$out" && exit "$status"
"#
    ))
}
