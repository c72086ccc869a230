//! A capacity search: trials at loads that the analysis chooses, within a budget of time.

use std::time::Duration;

use analysis::search::{CapacitySearch, SearchSettings, TrialControl, TrialMonitor};
use driver::StopMode;
use humantime::format_duration;
use record::{ArrivalProcess, By, Entry, Nanos, RunInfo};

use super::interface::Strategy;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::error::{Result, require};
use crate::level::Level;
use crate::observer::Observer;
use crate::sink::Status;
use crate::spec::{CapacitySpec, MAX_STREAMS, RATES};

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
const MIN_BUDGET: Duration = Duration::from_secs(1);

pub(super) struct Capacity {
    bounds: SearchSettings,
    /// The next trial, but for its load and length.
    level: Level,
    /// The search and its deadline, from the first trial on.
    search: Option<(CapacitySearch, Nanos)>,
    /// Follows the trial that is running.
    running: Option<TrialMonitor>,
}

pub(super) fn bounds(checked: &CheckedSpec, spec: &CapacitySpec) -> Result<SearchSettings> {
    let (by, budget) = (spec.by.unwrap_or(By::Rate), spec.budget.unwrap_or(DEFAULT_BUDGET));
    require!(checked.targets().is_some(), "`capacity` needs targets, such as --slo 'ttft.p99<500ms'");
    require!(budget >= MIN_BUDGET, "--budget is at least {}", format_duration(MIN_BUDGET));
    require!(checked.spec.arms.models.len() <= 1, "`capacity` takes one model; run it once for each");
    require!(checked.spec.load.shard.is_none(), "shards cannot agree on the trials of a capacity search");
    require!(
        checked.workload.grid().len() == 1,
        "`capacity` takes one input and one output length; `run --sweep` takes lists"
    );
    require!(!checked.has_replay_speed(), "--speed replays the file's own times, which a search replaces");
    require!(spec.arrival.is_none() || by == By::Rate, "--arrival needs --by rate");
    require!(!checked.spec.load.mid_session || by == By::Concurrency, "--mid-session needs --by concurrency");
    require!(
        checked.spec.load.ramp_up.is_none(),
        "`capacity` needs no --ramp-up, as it leaves each trial's opening requests out of its verdict"
    );
    require!(
        checked.quota().is_none() || by == By::Rate,
        "under --limit-rpm or --limit-tpm, search --by rate"
    );
    let (min_load, max_load) = match by {
        By::Rate => (*RATES.start(), spec.max_load.unwrap_or(f64::MAX).min(*RATES.end())),
        By::Concurrency => (1.0, spec.max_load.unwrap_or(f64::MAX).floor().min(MAX_STREAMS.into())),
    };
    require!(max_load >= min_load, "--max-load is at least {min_load}");
    Ok(SearchSettings {
        by,
        arrival: spec.arrival.unwrap_or(ArrivalProcess::Poisson),
        budget: budget.into(),
        max_load,
        session_steps: checked.workload.mean_turns(),
    })
}

pub(super) fn description(checked: &CheckedSpec, bounds: &SearchSettings) -> String {
    let targets = checked.targets().map(|slo| slo.to_string()).unwrap_or_default();
    let load = match (bounds.by, checked.workload.has_turns()) {
        (By::Concurrency, true) => "number of sessions at once",
        (By::Rate, true) => "rate of sessions",
        (by, false) => by.as_str(),
    };
    format!(
        "the highest {load} that meets {targets}, in at most {}",
        format_duration(bounds.budget.duration())
    )
}

impl Capacity {
    pub fn new(checked: &CheckedSpec, bounds: SearchSettings) -> Self {
        let lengths = checked.workload.grid().into_iter().next().unwrap_or_default();
        Self { bounds, level: Level { lengths, ..Level::one_stream() }, search: None, running: None }
    }
}

impl Strategy for Capacity {
    fn levels_to_check(&self) -> Vec<Level> {
        vec![self.level.clone()]
    }

    fn next(&mut self, run: &RunContext<'_>, info: &RunInfo) -> Option<Level> {
        // Waiting for the server and loading its model come before the budget.
        let (search, deadline) = self
            .search
            .get_or_insert_with(|| (CapacitySearch::new(self.bounds, info), run.now() + self.bounds.budget));
        if let Some(finished) = self.running.take() {
            search.record_trial(finished);
            self.level.trial += 1;
            if let Some(progress) = search.progress() {
                let left = Duration::from_secs((*deadline - run.now()).duration().as_secs());
                run.recorder.status(Status::Progress(format!("{progress} ({} left)", format_duration(left))));
            }
        }
        let plan = search.next(*deadline - run.now())?;
        self.running = Some(search.monitor(plan, *deadline, &run.scratch));
        Some(Level {
            load: plan.load,
            requests: plan.requests,
            duration: plan.duration,
            pause: plan.pause,
            ..self.level.clone()
        })
    }
}

impl Observer for Capacity {
    fn observe(&mut self, entry: &Entry) {
        self.running.iter_mut().for_each(|trial| trial.observe(entry));
    }

    fn stop_early(&mut self, now: Nanos) -> Option<StopMode> {
        match self.running.as_mut()?.control(now) {
            TrialControl::Continue => None,
            TrialControl::Drain => Some(StopMode::Drain),
            TrialControl::Cancel => Some(StopMode::Cancel),
        }
    }
}
