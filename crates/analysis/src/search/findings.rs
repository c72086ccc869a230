//! Combines the trials of a capacity search into an estimate of the limit. Both the next trial and the answer come from
//! it.

use record::{By, Load, RunInfo};

use super::fit::{Crossing, Point, crossing};
use super::trial::Trial;
use crate::slo::Scope;
use crate::{Figure, Slo, SloTarget};

/// `n` random arrivals determine a rate only to within this share of it, divided by `√n`.
const RATE_ERROR: f64 = 1.5;
/// The search gives up after this many failed health checks in a row.
const MAX_HEALTH_CHECKS: usize = 3;
/// The same for a server that answers 429, which may only need a longer pause.
const MAX_THROTTLED_HEALTH_CHECKS: usize = 7;
/// A health check is unanswered once it has waited this long, and `UNANSWERED_AFTER_LATENCIES` idle latencies.
const UNANSWERED_AFTER_S: f64 = 5.0;
const UNANSWERED_AFTER_LATENCIES: f64 = 10.0;
/// Keeps the rates that are derived from the idle latency finite.
const MIN_LATENCY_S: f64 = 1e-4;

/// What limits the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The target at this index is missed.
    Target(usize),
    /// The queue grows without bound.
    Queue,
    /// The client cannot send any more.
    Client,
}

/// The targets of a search, and its trials so far.
pub(super) struct Findings {
    pub by: By,
    pub targets: Vec<SloTarget>,
    pub trials: Vec<Trial>,
    /// The first sessions of each trial start at a drawn step.
    pub mid_session: bool,
}

impl Findings {
    /// `--max-error-rate` is one more target.
    pub fn new(by: By, info: &RunInfo) -> Self {
        let slo = Slo::of_run(info);
        let errors = info.max_error_rate.map(|limit| SloTarget {
            figure: Figure::ErrorRate,
            limit,
            inclusive: true,
            scope: Scope::All,
        });
        Self {
            by,
            targets: slo.into_iter().flat_map(|slo| slo.targets).chain(errors).collect(),
            trials: Vec::new(),
            mid_session: info.starts_mid_session(),
        }
    }

    /// The trials with one request at a time that open the search.
    pub fn baselines(&self) -> &[Trial] {
        let count = self
            .trials
            .iter()
            .take_while(|trial| trial.load == Load::Concurrency(1) && !trial.is_health_check)
            .count();
        &self.trials[..count]
    }

    /// How long a request takes on the idle server.
    pub fn idle_latency_s(&self) -> Option<f64> {
        self.baselines()
            .iter()
            .rev()
            .find_map(|trial| trial.latency_s)
            .map(|seconds| seconds.max(MIN_LATENCY_S))
    }

    /// The index of a target that even the idle server clearly misses, and the trial that shows it.
    pub fn missed_when_idle(&self) -> Option<(usize, &Trial)> {
        let last = self.baselines().last()?;
        let target = last.margins.iter().position(|margin| {
            margin.missed() && (margin.is_significant() || margin.late == margin.requests)
        });
        target.filter(|_| self.usable_trials().all(|trial| !trial.passed())).map(|target| (target, last))
    }

    /// The latest health checks in a row in which no request succeeded.
    pub fn failed_health_checks(&self) -> &[Trial] {
        let count =
            self.trials.iter().rev().take_while(|trial| trial.is_health_check && trial.ok == 0).count();
        &self.trials[self.trials.len() - count..]
    }

    /// Whether the search ended on a server that does not answer.
    pub fn is_down(&self) -> bool {
        let timeout_s =
            UNANSWERED_AFTER_S.max(UNANSWERED_AFTER_LATENCIES * self.idle_latency_s().unwrap_or(0.0));
        self.failed_health_checks()
            .last()
            .is_some_and(|check| !check.throttled && (check.failed > 0 || check.seconds > timeout_s))
    }

    pub fn may_check_again(&self) -> bool {
        let checks = self.failed_health_checks();
        checks.last().is_none_or(|check| {
            let max_checks = if check.throttled { MAX_THROTTLED_HEALTH_CHECKS } else { MAX_HEALTH_CHECKS };
            !check.cut_short && checks.len() < max_checks
        })
    }

    /// The trial during which the server went down.
    pub fn fatal_trial(&self) -> Option<&Trial> {
        self.trials.iter().rfind(|trial| !trial.is_health_check).filter(|_| self.is_down())
    }

    /// The trials that count towards the capacity. That leaves out health checks, trials with the other kind of load,
    /// and one during which the server went down.
    pub fn usable_trials(&self) -> impl Iterator<Item = &Trial> + Clone {
        let fatal_trial = self.fatal_trial().map(|trial| trial.stage);
        self.trials.iter().filter(move |trial| {
            let closed_loop = matches!(trial.load, Load::Concurrency(_));
            !trial.is_health_check
                && trial.requests > 0
                && closed_loop == (self.by == By::Concurrency)
                && fatal_trial != Some(trial.stage)
        })
    }

    /// The highest load that the server carried within the targets.
    pub fn best(&self) -> Option<&Trial> {
        self.usable_trials().filter(|trial| trial.passed()).max_by(|a, b| a.offered.total_cmp(&b.offered))
    }

    /// The error of a trial's load, as in `RATE_ERROR`. A concurrency is exact.
    pub fn load_error(&self) -> f64 {
        if self.by == By::Rate { RATE_ERROR } else { 0.0 }
    }

    /// The lowest of the limits that the targets, the queue and the client set; `None` until one shows.
    pub fn limit(&self) -> Option<(Cause, Crossing)> {
        let targets =
            (0..self.targets.len()).map(|target| (Cause::Target(target), self.target_limit(target)));
        let all = targets.chain([(Cause::Queue, self.saturation())]);
        let limits: Vec<_> = all.filter_map(|(cause, limit)| Some((cause, limit?))).collect();
        let lowest = |end: fn(&Crossing) -> f64| {
            limits.iter().map(|(_, limit)| end(limit)).fold(f64::INFINITY, f64::min)
        };
        let server = limits.iter().min_by(|a, b| a.1.value.total_cmp(&b.1.value)).map(|&(cause, limit)| {
            let (low, high) = (lowest(|limit| limit.low), lowest(|limit| limit.high));
            // A target that fails about where the server saturates is the more useful thing to name.
            let target = limits.iter().find(|(_, other)| cause == Cause::Queue && other.value <= limit.high);
            (target.map_or(cause, |target| target.0), Crossing { low, high, ..limit })
        });
        // The client is the limit only if it gives out clearly below the server's own limit.
        let client =
            self.client_limit().filter(|client| server.is_none_or(|(_, server)| client.high < server.low));
        client.map(|client| (Cause::Client, client)).or(server)
    }

    /// The load at which the target at this index starts to be missed.
    fn target_limit(&self, target: usize) -> Option<Crossing> {
        let points = self.usable_trials().filter(|trial| !trial.client_bound).filter_map(|trial| {
            let margin = trial.margins.get(target)?;
            let point = Point {
                load: trial.offered,
                margin: margin.value,
                standard_error: margin.standard_error,
                weight: margin.requests as f64,
            };
            match trial.saturated_at() {
                // Any rate above the one that the server sustained would miss too, in a long enough trial.
                Some(load) => margin.missed().then_some(Point { load, standard_error: 0.0, ..point }),
                None => Some(point),
            }
        });
        crossing(points.collect(), self.load_error())
    }

    /// The highest rate that the server can sustain, however loose the targets are.
    fn saturation(&self) -> Option<Crossing> {
        let trials = || {
            self.usable_trials()
                .filter(|trial| !trial.client_bound)
                .filter_map(|trial| Some((trial, trial.backlog?)))
        };
        let (mut sum, mut requests) = (0.0, 0.0);
        for (trial, backlog) in trials() {
            if let Some(served) = trial.saturated_at() {
                sum += served * backlog.requests as f64;
                requests += backlog.requests as f64;
            }
        }
        let measured = Some(sum / requests).filter(|rate| rate.is_finite())?;
        let steady = trials().filter(|(_, backlog)| !backlog.growing && backlog.requests as f64 > requests);
        let proven = steady.map(|(trial, backlog)| {
            backlog.served.min(trial.offered) / (1.0 + 1.0 / (backlog.requests as f64).sqrt())
        });
        // A longer trial that was served in full proves its rate, and outweighs short trials that saturated.
        let (proven, error_factor) = (proven.fold(0.0, f64::max), 1.0 + RATE_ERROR / requests.sqrt());
        Some(Crossing {
            value: (measured / error_factor.sqrt()).max(proven * error_factor.sqrt()),
            low: (measured / error_factor).max(proven),
            high: measured.max(proven) * error_factor,
        })
    }

    /// The load from which the client could not keep up.
    fn client_limit(&self) -> Option<Crossing> {
        let point = |trial: &Trial| {
            let margin = if trial.client_bound { -1.0 } else { 1.0 };
            Point { load: trial.offered, margin, standard_error: 0.0, weight: trial.requests as f64 }
        };
        crossing(self.usable_trials().map(point).collect(), 0.0)
    }
}
