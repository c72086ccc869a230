//! Finds out which shard a cluster's scheduler has made this process.

/// A shard's number from 0, and the number of shards if the scheduler gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ScheduledShard {
    pub index: u32,
    pub count: Option<u32>,
}

/// Reads the variables of a Kubernetes Indexed Job, a Slurm array or a Slurm step. `variable` reads the environment.
pub fn scheduled_shard(variable: impl Fn(&str) -> Option<String>) -> Option<ScheduledShard> {
    let number = |name: &str| variable(name).and_then(|value| value.trim().parse::<u32>().ok());
    let schedulers = [
        ("JOB_COMPLETION_INDEX", "JOB_COMPLETIONS", 0),
        ("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", number("SLURM_ARRAY_TASK_MIN").unwrap_or(0)),
        ("SLURM_PROCID", "SLURM_NTASKS", 0),
    ];
    schedulers.into_iter().find_map(|(index, count, first)| {
        Some(ScheduledShard { index: number(index)?.saturating_sub(first), count: number(count) })
    })
}
