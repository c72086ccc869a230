//! The flags that make a run one machine's share of a larger one.

use anyhow::{Context, bail, ensure};
use record::Shard;

const MOST_SHARDS: u32 = 100_000;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Several machines")]
pub struct ShardFlags {
    /// Send share I of N, from 0. With `auto` or `auto/N`, Slurm's or Kubernetes' variables say which
    #[arg(long, value_name = "I/N")]
    pub shard: Option<String>,

    /// Start the load at this time, as 2026-01-31T12:00:00Z or in Unix seconds. It implies `--shard auto`
    /// under Slurm or Kubernetes
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub start_at: Option<jiff::Timestamp>,
}

impl ShardFlags {
    /// `variable` reads the environment.
    pub fn shard(&self, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Shard>> {
        let number = |name: &str| variable(name).and_then(|value| value.trim().parse::<u32>().ok());
        let scheduled = [
            ("JOB_COMPLETION_INDEX", "JOB_COMPLETIONS", 0),
            ("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", number("SLURM_ARRAY_TASK_MIN").unwrap_or(0)),
            ("SLURM_PROCID", "SLURM_NTASKS", 0),
        ]
        .into_iter()
        .find_map(|(index, count, first)| Some((number(index)?.saturating_sub(first), number(count))));
        let text = match (&self.shard, scheduled) {
            (Some(text), _) => text.trim(),
            (None, Some((_, count))) if self.start_at.is_some() && count != Some(1) => "auto",
            (None, _) => return Ok(None),
        };
        let (index, count) = text.split_once('/').map_or((text, None), |(index, count)| (index, Some(count)));
        let parse =
            |part: &str| part.parse::<u32>().context("--shard: expected I/N such as 0/4, auto, or auto/N");
        let (index, count) = match (index, count.map(parse).transpose()?) {
            ("auto", count) => {
                let (index, found) =
                    scheduled.context("--shard auto: no Slurm or Kubernetes index is set; give I/N")?;
                (index, count.or(found).context("the number of shards is not known; give --shard auto/N")?)
            }
            (index, Some(count)) => (parse(index)?, count),
            (_, None) => bail!("--shard: expected I/N such as 0/4, auto, or auto/N"),
        };
        ensure!((1..=MOST_SHARDS).contains(&count), "--shard: the count is from 1 to {MOST_SHARDS}");
        ensure!(index < count, "--shard {index}/{count}: shards are numbered from 0 to {}", count - 1);
        Ok(Some(Shard { index, count }))
    }
}

fn moment(text: &str) -> Result<jiff::Timestamp, String> {
    let text = text.trim().trim_start_matches('@');
    let unix =
        text.parse::<f64>().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    let moment = match unix {
        Some(unix) => jiff::Timestamp::UNIX_EPOCH.checked_add(unix),
        None => text.parse(),
    };
    moment.map_err(|_| "expected a time with its zone, such as 2026-01-31T12:00:00Z, or Unix seconds".into())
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
    fn a_share_that_cannot_be_is_named() {
        assert!(shard(Some("4/4"), false, "").unwrap_err().contains("from 0 to 3"));
        assert!(shard(None, true, "JOB_COMPLETION_INDEX=1").unwrap_err().contains("auto/N"));
    }

    #[test]
    fn both_spellings_of_a_time_agree() {
        assert_eq!(moment("1970-01-02T01:00:00.5+01:00"), moment("86400.5"));
        assert!(moment("2026-01-31T12:00:00").is_err());
    }
}
