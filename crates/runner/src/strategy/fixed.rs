//! Levels that the user chose: one stage for each repeat, pair of lengths and load.

use std::collections::VecDeque;

use record::{ArrivalProcess, Load, LoadSchedule, LoadStep, Nanos, RunInfo};

use super::interface::Strategy;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::observer::Observer;
use crate::spec::{FixedSpec, MAX_STREAMS, RATES, StageLength, Warmup};

/// How long a stage of synthetic prompts lasts where nothing says.
const DEFAULT_DURATION: Nanos = Nanos::from_millis(30_000);
/// How often a prompt of the user's own is sent where nothing says.
const DEFAULT_PROMPT_REQUESTS: u64 = 3;
const MAX_STAGES: usize = 10_000;
const MAX_SCHEDULE_STEPS: usize = 1000;
/// Between the stages of a sharded run: the default drain period, and time to get ready for the next stage.
const SHARD_DRAIN: Nanos = Nanos::from_millis(30_000);
const SHARD_PAUSE: Nanos = Nanos::from_millis(3000);

pub(super) struct Fixed {
    remaining: VecDeque<Level>,
}

impl Fixed {
    pub fn new(levels: Vec<Level>) -> Self {
        Self { remaining: levels.into() }
    }
}

impl Observer for Fixed {}

impl Strategy for Fixed {
    fn levels_to_check(&self) -> Vec<Level> {
        self.remaining.iter().filter(|level| level.repeat == 0).cloned().collect()
    }

    fn stage_count(&self) -> Option<usize> {
        Some(self.remaining.len())
    }

    fn next(&mut self, _: &RunContext<'_>, _: &RunInfo) -> Option<Level> {
        self.remaining.pop_front()
    }
}

/// The stages of each arm; `None` where nothing was said of the load.
pub(super) fn levels(checked: &mut CheckedSpec, spec: &FixedSpec) -> Result<Option<Vec<Level>>> {
    let (workload, mut loads, shard) = (&checked.workload, spec.loads.clone(), checked.spec.load.shard);
    let (grid, repeats) = (workload.grid(), spec.repeats.unwrap_or(1).max(1));
    let (mut requests, mut duration) = (spec.length.requests, spec.length.duration.map(Nanos::from));
    if let Some(schedule) = &spec.schedule {
        check_schedule(checked, schedule, &loads)?;
        duration = Some(duration.map_or(schedule.duration(), |given| given.min(schedule.duration())));
    }
    let is_endless = duration.is_none() && spec.length == StageLength::default() && workload.rows().is_none();
    if !loads.is_empty() {
        require!(
            !checked.has_replay_speed() || loads.contains(&Load::Replay),
            "--speed replays the file's own times, which a load flag replaces"
        );
    } else if workload.has_times() {
        loads.push(Load::Replay);
    } else if spec.max_in_flight.is_some() {
        return Err(Error::input("--max-in-flight needs --rate, or a workload with times"));
    } else if is_endless && checked.spec.workload.is_own_prompt {
        requests = Some(DEFAULT_PROMPT_REQUESTS);
    } else if is_endless && grid.len() == 1 && repeats == 1 && shard.is_none() {
        return Ok(None);
    }
    if loads.is_empty() {
        loads.push(Load::Concurrency(checked.shard().count));
    }
    if is_endless && requests.is_none() {
        duration = Some(DEFAULT_DURATION);
    }
    if let Some((ramp_up, duration)) = checked.spec.load.ramp_up.map(Nanos::from).zip(duration) {
        require!(
            ramp_up < duration,
            "--ramp-up is part of the stage, so it must be shorter than its {} s",
            duration.secs()
        );
    }
    let count = loads.len().saturating_mul(grid.len()).saturating_mul(repeats as usize);
    require!(count <= MAX_STAGES, "these lists make {count} stages; the limit is {MAX_STAGES}");
    loads.iter().try_for_each(|&load| check_load(checked, load, spec.max_in_flight))?;

    // Repeats are the outer loop, so that a slow drift of the server falls on every level alike.
    let mut levels = Vec::new();
    for repeat in 0..repeats {
        for (lengths, &load) in grid.iter().flat_map(|lengths| loads.iter().map(move |load| (lengths, load)))
        {
            let (lengths, max_in_flight) = (lengths.clone(), spec.max_in_flight);
            let level = Level { schedule: spec.schedule.clone(), ..Level::new(load) };
            levels.push(Level { max_in_flight, requests, duration, lengths, repeat, ..level });
        }
    }
    if shard.is_some() {
        give_time_slots(checked, &mut levels)?;
    }
    Ok(Some(levels))
}

fn check_schedule(checked: &CheckedSpec, schedule: &LoadSchedule, loads: &[Load]) -> Result<()> {
    let peak = match loads {
        [Load::Concurrency(streams)] => f64::from(*streams),
        [Load::Rate { rate, ramp_to: None, .. }] => *rate,
        _ => return Err(Error::input("a schedule is one stage, so it cannot be part of a list")),
    };
    let is_valid = |step: &LoadStep| step.duration > Nanos::ZERO && step.from >= 0.0 && step.to >= 0.0;
    require!(
        schedule.steps.iter().all(is_valid) && schedule.peak() == peak,
        "each step of a schedule needs a duration and a level, and the load must be the highest of them"
    );
    require!(schedule.steps.len() <= MAX_SCHEDULE_STEPS, "a schedule has at most {MAX_SCHEDULE_STEPS} steps");
    require!(
        checked.spec.load.ramp_up.is_none(),
        "--ramp-up does not go with a schedule; open it with a ramp instead"
    );
    require!(!checked.spec.load.mid_session, "--mid-session needs a fixed --concurrency, not a schedule");
    Ok(())
}

/// Refuses a load that is out of range, or that this machine cannot send.
fn check_load(checked: &CheckedSpec, load: Load, max_in_flight: Option<u32>) -> Result<()> {
    if let Load::Rate { rate, ramp_to, arrival } = load {
        let is_in_range = RATES.contains(&rate) && RATES.contains(&ramp_to.unwrap_or(rate));
        require!(is_in_range, "a rate is from {} to {} requests a second", RATES.start(), RATES.end());
        arrival.to_string().parse::<ArrivalProcess>().map_err(Error::Input)?;
    }
    require!(
        load != Load::Replay || checked.workload.has_times(),
        "only a workload with times can be replayed"
    );
    require!(
        !checked.spec.load.mid_session || matches!(load, Load::Concurrency(_)),
        "--mid-session needs --concurrency, which says how many sessions are under way"
    );
    require!(
        checked.spec.load.ramp_up.is_none() || load.is_closed_loop(),
        "--ramp-up needs --concurrency; for a rate, give a schedule such as --rate 1..20:30s+20:2m"
    );
    let streams = if let Load::Concurrency(streams) = load { Some(streams) } else { max_in_flight };
    let Some(streams) = streams else { return Ok(()) };
    require!(
        (1..=MAX_STREAMS).contains(&streams),
        "requests in flight are from 1 to {MAX_STREAMS}, not {streams}"
    );
    let shards = checked.shard().count;
    require!(streams >= shards, "{streams} requests in flight cannot be spread over {shards} shards");
    require!(
        checked.share(streams) <= checked.max_connections() || max_in_flight.is_some(),
        "{} streams need more open files than this process's hard limit of {}; raise it (ulimit -Hn, or \
         --ulimit nofile in Docker) or lower --concurrency",
        checked.share(streams),
        checked.open_files.unwrap_or_default(),
    );
    Ok(())
}

/// Shards do not talk to each other, so each stage gets a slot of time that all of them can work out.
fn give_time_slots(checked: &mut CheckedSpec, levels: &mut [Level]) -> Result<()> {
    require!(checked.spec.arms.models.len() <= 1, "a sharded run takes one model");
    if levels.len() == 1 {
        return Ok(());
    }
    let warmup = match checked.spec.load.warmup {
        None => Some(Nanos::ZERO),
        Some(Warmup::Duration(duration)) => Some(duration.into()),
        Some(Warmup::Requests(_)) => None,
    };
    let (Some(duration), Some(warmup)) = (levels[0].duration, warmup) else {
        return Err(Error::input(
            "shards keep several stages in step by the clock; give --duration, and any --warmup as a duration",
        ));
    };
    let drain = checked.spec.load.drain.map_or(SHARD_DRAIN, Nanos::from);
    checked.timeouts.drain = drain;
    let slot =
        duration + drain + SHARD_PAUSE + if warmup > Nanos::ZERO { warmup + drain } else { Nanos::ZERO };
    for (index, level) in (0..).zip(levels) {
        level.offset = Nanos(slot.0.saturating_mul(index));
    }
    Ok(())
}
