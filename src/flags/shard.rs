//! The flags that make a run one machine's share of a larger one.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail};
use record::Shard;
use runner::{ScheduledShard, scheduled_shard};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Several machines")]
pub struct ShardFlags {
    /// Send share I of N, from 0. With `auto` or `auto/N`, Slurm's or Kubernetes' variables say which
    #[arg(long, value_name = "I/N")]
    pub shard: Option<String>,

    /// Start the load at this time, as 2026-01-31T12:00:00Z or in Unix seconds. It implies `--shard auto`
    /// under Slurm or Kubernetes
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub start_at: Option<SystemTime>,
}

impl ShardFlags {
    /// `variable` reads the environment.
    pub fn shard(&self, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Shard>> {
        let scheduled = scheduled_shard(variable);
        let text = match (&self.shard, scheduled) {
            (Some(text), _) => text.trim(),
            (None, Some(ScheduledShard { count, .. })) if self.start_at.is_some() && count != Some(1) => {
                "auto"
            }
            (None, _) => return Ok(None),
        };
        let (index, count) = text.split_once('/').map_or((text, None), |(index, count)| (index, Some(count)));
        let parse =
            |part: &str| part.parse::<u32>().context("--shard: expected I/N such as 0/4, auto, or auto/N");
        let (index, count) = match (index, count.map(parse).transpose()?) {
            ("auto", count) => {
                let ScheduledShard { index, count: found } =
                    scheduled.context("--shard auto: no Slurm or Kubernetes index is set; give I/N")?;
                (index, count.or(found).context("the number of shards is not known; give --shard auto/N")?)
            }
            (index, Some(count)) => (parse(index)?, count),
            (_, None) => bail!("--shard: expected I/N such as 0/4, auto, or auto/N"),
        };
        Ok(Some(Shard { index, count }))
    }
}

fn moment(text: &str) -> Result<SystemTime, String> {
    let text = text.trim().trim_start_matches('@');
    let unix = text.parse::<f64>().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let moment = match unix {
        Some(unix) => jiff::Timestamp::UNIX_EPOCH.checked_add(unix),
        None => text.parse(),
    };
    // A time before 1970 is as long past as 1970 is.
    let since_1970 = |moment: jiff::Timestamp| Duration::try_from(moment.as_duration()).unwrap_or_default();
    moment
        .map(|moment| UNIX_EPOCH + since_1970(moment))
        .map_err(|_| "expected a time with its zone, such as 2026-01-31T12:00:00Z, or Unix seconds".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard(flag: Option<&str>, start: bool, variables: &str) -> Result<Option<(u32, u32)>, String> {
        let flags = ShardFlags { shard: flag.map(Into::into), start_at: start.then(|| moment("1").unwrap()) };
        let variable = |name: &str| {
            variables.split(' ').find_map(|pair| pair.strip_prefix(&format!("{name}="))).map(Into::into)
        };
        flags
            .shard(variable)
            .map(|shard| shard.map(|shard| (shard.index, shard.count)))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_scheduler_gives_the_share_only_when_asked() {
        let tasks = "SLURM_PROCID=2 SLURM_NTASKS=4";
        assert_eq!(shard(None, false, tasks), Ok(None));
        assert_eq!(shard(None, true, tasks), Ok(Some((2, 4))));
        assert_eq!(shard(Some("1/3"), true, tasks), Ok(Some((1, 3))));
        assert_eq!(shard(Some("auto/5"), false, "JOB_COMPLETION_INDEX=4"), Ok(Some((4, 5))));
        let array = "SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_COUNT=8 SLURM_PROCID=0";
        assert_eq!(shard(None, true, array), Ok(Some((0, 8))));
    }

    #[test]
    fn an_unknown_number_of_shards_is_asked_for() {
        assert!(shard(None, true, "JOB_COMPLETION_INDEX=1").unwrap_err().contains("auto/N"));
    }

    #[test]
    fn both_spellings_of_a_time_agree() {
        assert_eq!(moment("1970-01-02T01:00:00.5+01:00"), moment("86400.5"));
        assert!(moment("2026-01-31T12:00:00").is_err());
    }
}
