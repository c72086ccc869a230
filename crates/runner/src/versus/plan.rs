//! Checks a comparison's specification, and works out each arm's loads.

use std::time::Duration;

use analysis::compare::{Thresholds, parse_gate};
use analysis::versus::{BlockSettings, DEFAULT_THRESHOLD};
use record::{ArmInfo, ArmOrder, Load, Nanos, VersusInfo};

use crate::access::server_endpoint;
use crate::checked::CheckedSpec;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::redactor::Redactor;
use crate::spec::{FixedSpec, StageLength, StrategySpec, VersusArm, VersusSpec};
use crate::strategy::LoadPlan;

const MAX_ARMS: usize = 256;
/// Where nothing says: the concurrency, and the time for each arm at each load.
const DEFAULT_CONCURRENCY: u32 = 4;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// A sweep cannot follow each arm's own curve, as all arms need the same loads.
const SWEEP_CONCURRENCIES: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];
/// How often each arm's server is started, and how long it may take to answer, where nothing says.
const DEFAULT_STARTS: u32 = 4;
const DEFAULT_START_WAIT: Duration = Duration::from_secs(15 * 60);

pub(crate) struct VersusPlan {
    /// What `run.json` saves, before any server has been asked.
    pub info: VersusInfo,
    pub arms: Vec<ArmPlan>,
    /// One for each load.
    pub blocks: Vec<BlockSettings>,
}

pub(crate) struct ArmPlan {
    pub levels: Vec<Level>,
    pub serve: Vec<String>,
    /// Arms with the same number get the same synthetic text. Those on one server have different numbers.
    pub text_set: u32,
    /// Another arm sends the user's own prompts to the same server and model.
    pub shares_cache: bool,
}

/// The stages of one arm, before they are divided into blocks.
struct Loads {
    levels: Vec<Level>,
    repeats: Option<u32>,
    /// The user gave no count and no duration, so time is only a limit.
    is_open_ended: bool,
}

impl VersusPlan {
    /// Also returns each arm's checked specification.
    pub fn new(spec: VersusSpec) -> Result<(Vec<CheckedSpec>, Self)> {
        let count = spec.arms.len();
        require!(count >= 2, "there is nothing to compare; give two URLs, two [[arm]] tables, or --vary");
        require!(count <= MAX_ARMS, "this makes {count} arms; the limit is {MAX_ARMS}");
        let order = match (spec.arms.iter().any(|arm| !arm.serve.is_empty()), spec.together) {
            (true, true) => {
                return Err(Error::input("--together needs servers that run already, not --serve"));
            }
            (true, false) => ArmOrder::Restarted,
            (false, true) => ArmOrder::Together,
            (false, false) => ArmOrder::Interleaved,
        };
        let mut checked = check_arms(&spec.arms)?;
        let in_turn = if spec.together { 1 } else { count as u32 };
        let budget = spec.budget.map(|budget| budget / in_turn);
        let loads = checked.iter_mut().map(|arm| loads(arm, budget)).collect::<Result<Vec<_>>>()?;
        let (load_count, repeats) = (loads[0].levels.len(), loads[0].repeats);
        require!(
            loads.iter().all(|it| it.levels.len() == load_count),
            "every arm needs the same number of loads"
        );

        let rounds = repeats.or((order == ArmOrder::Restarted).then_some(DEFAULT_STARTS));
        let of_load = |position: usize| {
            let levels = checked.iter().zip(&loads).map(|(arm, loads)| (arm, &loads.levels[position]));
            BlockSettings {
                rounds,
                ..block_settings(levels.collect(), loads[0].is_open_ended || budget.is_some())
            }
        };
        let blocks = (0..load_count).map(of_load).collect();
        let thresholds =
            spec.thresholds.as_deref().map(str::parse::<Thresholds>).transpose().map_err(Error::Input)?;
        spec.gates.iter().try_for_each(|gate| parse_gate(gate).map(drop)).map_err(Error::Input)?;
        let info = VersusInfo {
            arms: checked.iter().map(arm_info).collect(),
            loads: load_count as u32,
            order,
            gates: spec.gates,
            thresholds: thresholds.unwrap_or_default().or_general(DEFAULT_THRESHOLD).to_string(),
            sequential: rounds.is_none() && loads.iter().all(|loads| loads.is_open_ended),
        };
        let arm_plan = |(position, (arm, loads)): (usize, (VersusArm, Loads))| {
            let (text_set, shares_cache) =
                if order == ArmOrder::Restarted { (0, false) } else { shared_server(&checked, position) };
            ArmPlan { levels: loads.levels, serve: arm.serve, text_set, shares_cache }
        };
        let arms: Vec<_> = spec.arms.into_iter().zip(loads).enumerate().map(arm_plan).collect();
        if arms.iter().any(|arm| arm.shares_cache) {
            let notice = "these arms send the same prompts of your own to one server, so each may find the other's in \
                          its cache; turn its prefix cache off, or use --serve";
            checked[0].notices.push(notice.into());
        }
        Ok((checked, Self { info, arms, blocks }))
    }

    /// How many arms are under load at once.
    pub fn parallel_loads(&self) -> usize {
        if self.info.order == ArmOrder::Together { self.arms.len() } else { 1 }
    }
}

/// Checks each arm, and gives all of them the first one's identity and folder, and one redactor.
fn check_arms(arms: &[VersusArm]) -> Result<Vec<CheckedSpec>> {
    let origin = |arm: &VersusArm| {
        server_endpoint(arm.run.arms.server.urls.first().map(String::as_str))
            .map(|endpoint| endpoint.origin())
    };
    let origins = arms.iter().map(origin).collect::<Result<Vec<_>>>()?;
    let (mut checked, mut redactor) = (Vec::new(), Redactor::default());
    for arm in arms {
        let mut spec = arm.run.clone();
        require!(spec.load.shard.is_none() && spec.load.start_at.is_none(), "`versus` cannot be sharded");
        require!(spec.arms.models.len() <= 1, "an arm has one model");
        spec.arms.server.is_one_of_several = origins.iter().any(|origin| *origin != origins[0]);
        if !arm.serve.is_empty() && spec.arms.server.wait.is_zero() {
            spec.arms.server.wait = DEFAULT_START_WAIT;
        }
        let one = CheckedSpec::new(spec, &checked)?;
        redactor.merge(&one.redactor);
        redactor.add_command(&arm.serve);
        checked.push(one);
    }
    let (run_id, salt, folder) =
        (checked[0].run_id.clone(), checked[0].salt.clone(), checked[0].folder.clone());
    let mut names: Vec<String> = Vec::new();
    for (checked, arm) in checked.iter_mut().zip(arms) {
        let given = redactor.redacted(&arm.name);
        let numbered = (2..).map(|number| format!("{given} ({number})"));
        names.extend([given.clone()].into_iter().chain(numbered).find(|name| !names.contains(name)));
        (checked.run_id, checked.salt, checked.folder) = (run_id.clone(), salt.clone(), folder.clone());
        (checked.arm_name, checked.redactor) = (names.last().cloned(), redactor.clone());
    }
    Ok(checked)
}

fn arm_info(checked: &CheckedSpec) -> ArmInfo {
    ArmInfo {
        name: checked.arm_name.clone().unwrap_or_default(),
        urls: checked.urls(),
        prices: checked.spec.arms.prices,
        gpus: checked.spec.arms.gpus.filter(|&gpus| gpus > 0),
        ..ArmInfo::default()
    }
}

/// The levels that a plain run would have, each with all of its repeats in one. `budget` is this arm's part.
fn loads(checked: &mut CheckedSpec, budget: Option<Duration>) -> Result<Loads> {
    let mut fixed = match checked.spec.load.strategy.clone() {
        StrategySpec::Fixed(fixed) => fixed,
        StrategySpec::Sweep(length) => FixedSpec {
            loads: SWEEP_CONCURRENCIES.map(Load::Concurrency).into(),
            length,
            ..FixedSpec::default()
        },
        StrategySpec::Capacity(_) | StrategySpec::Fit { .. } => {
            return Err(Error::input("`versus` needs given loads, not a search"));
        }
    };
    require!(
        fixed.schedule.is_none(),
        "`versus` needs steady loads, as a schedule cannot be cut into blocks"
    );
    let (repeats, length, has_end) =
        (fixed.repeats.take(), fixed.length, fixed.length != StageLength::default());
    let is_own_prompt = checked.spec.workload.is_own_prompt && fixed.loads.is_empty() && budget.is_none();
    if fixed.loads.is_empty()
        && fixed.max_in_flight.is_none()
        && !checked.workload.has_times()
        && !is_own_prompt
    {
        fixed.loads.push(Load::Concurrency(if checked.spec.workload.is_own_prompt {
            1
        } else {
            DEFAULT_CONCURRENCY
        }));
    }
    checked.spec.load.strategy = StrategySpec::Fixed(fixed);
    let mut levels = LoadPlan::new(checked)?.known_levels(checked);

    let (times, is_file) = (repeats.unwrap_or(1), checked.workload.rows().is_some());
    let budget = budget.map(|budget| budget / levels.len() as u32);
    let usual = (!has_end && !is_file && !is_own_prompt && budget.is_none()).then_some(DEFAULT_TIME);
    let time =
        length.duration.or(usual).map(|time| time.saturating_mul(times)).into_iter().chain(budget).min();
    for level in &mut levels {
        if is_file && !has_end && (times > 1 || time.is_some()) {
            // A time would make the file start again, and its prompts would then be in the cache.
            level.requests = checked.totals(level).map(|totals| totals.requests);
        }
        level.requests = level.requests.map(|requests| requests.saturating_mul(times.into()));
        level.duration = time.map(Nanos::from);
    }
    Ok(Loads { levels, repeats, is_open_ended: !has_end && time.is_some() })
}

/// Blocks that suit the heaviest of the arms' `levels`. An open loop's schedule already fills its duration, so its time
/// needs watching only if that `is_budget`, which must also hold the drains.
fn block_settings(levels: Vec<(&CheckedSpec, &Level)>, is_budget: bool) -> BlockSettings {
    let streams = |(_, level): &(_, &Level)| {
        if let Load::Concurrency(streams) = level.load { Some(streams) } else { None }
    };
    let streams = levels.iter().filter_map(streams).max();
    let requests: Option<Vec<_>> =
        levels.iter().map(|(arm, level)| Some(arm.totals(level)?.requests)).collect();
    let time = levels.iter().filter_map(|(_, level)| level.duration).max();
    BlockSettings {
        arms: levels.len(),
        streams,
        steps_per_session: levels.iter().map(|(arm, _)| arm.workload.mean_turns()).fold(1.0, f64::max),
        requests: requests.and_then(|requests| requests.into_iter().max()),
        seconds: time.filter(|_| streams.is_some() || is_budget).map(Nanos::secs),
        rounds: None,
    }
}

/// How many earlier arms are on the same server as this one, and whether any other arm could warm its cache all the
/// same.
fn shared_server(arms: &[CheckedSpec], position: usize) -> (u32, bool) {
    let (own, origin) = (&arms[position], |arm: &CheckedSpec| arm.access.first().endpoint.origin());
    let neighbours =
        || arms.iter().enumerate().filter(|(at, arm)| *at != position && origin(arm) == origin(own));
    let has_own_prompts = own.workload.has_text() || own.workload.has_ids();
    let shares_cache =
        has_own_prompts && neighbours().any(|(_, arm)| arm.spec.arms.models == own.spec.arms.models);
    (neighbours().filter(|(at, _)| *at < position).count() as u32, shares_cache)
}
