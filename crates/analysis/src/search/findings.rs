//! What the trials of a capacity search show together. The next trial and the answer both come from it.

use record::{By, Load, RunInfo};

use super::fit::{Crossing, Point, crossing};
use super::trial::Trial;
use crate::{Figure, Slo, SloTarget};

/// `n` random arrivals place a rate only within this many times `1 / √n` of itself.
const BLUR: f64 = 1.5;
/// A server is gone after this many failed checks in a row; one that asks for a pause gets the second number.
const CHECKS: [usize; 2] = [3, 7];
/// A check that waited this long, and this many times as long as a request takes, was not answered.
const SILENCE: (f64, f64) = (5.0, 10.0);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Its place in the list of targets.
    Target(usize),
    Queue,
    Client,
}

pub(super) struct Findings {
    pub by: By,
    pub targets: Vec<SloTarget>,
    pub trials: Vec<Trial>,
}

impl Findings {
    /// `--max-error-rate` is one more target.
    pub fn new(by: By, info: &RunInfo) -> Self {
        let slo = info.slo.as_deref().and_then(|text| text.parse::<Slo>().ok());
        let errors =
            info.max_error_rate.map(|limit| SloTarget { figure: Figure::ErrorRate, limit, inclusive: true });
        Self {
            by,
            targets: slo.into_iter().flat_map(|slo| slo.targets).chain(errors).collect(),
            trials: Vec::new(),
        }
    }

    /// The trials with one request at a time that open the search.
    pub fn baselines(&self) -> &[Trial] {
        let count =
            self.trials.iter().take_while(|trial| trial.load == Load::Concurrency(1) && !trial.check).count();
        &self.trials[..count]
    }

    /// How long a request takes on the idle server.
    pub fn request_s(&self) -> Option<f64> {
        self.baselines().iter().rev().find_map(|trial| trial.request_s).map(|seconds| seconds.max(1e-4))
    }

    /// The target that is missed beyond doubt with nothing else on the server, and the trial that shows it.
    pub fn hopeless(&self) -> Option<(usize, &Trial)> {
        let last = self.baselines().last()?;
        let target = last
            .margins
            .iter()
            .position(|margin| margin.missed() && (margin.is_sure() || margin.late == margin.requests));
        target.filter(|_| self.evidence().all(|trial| !trial.held())).map(|target| (target, last))
    }

    /// The checks at the end that no request survived.
    pub fn failed_checks(&self) -> &[Trial] {
        let count = self.trials.iter().rev().take_while(|trial| trial.check && trial.ok == 0).count();
        &self.trials[self.trials.len() - count..]
    }

    /// Whether the search ended on a server that does not answer.
    pub fn is_down(&self) -> bool {
        let silence = SILENCE.0.max(SILENCE.1 * self.request_s().unwrap_or(0.0));
        self.failed_checks()
            .last()
            .is_some_and(|check| !check.throttled && (check.failed > 0 || check.seconds > silence))
    }

    pub fn may_check_again(&self) -> bool {
        let checks = self.failed_checks();
        checks.last().is_none_or(|check| !check.cut && checks.len() < CHECKS[usize::from(check.throttled)])
    }

    /// The trial during which the server went down.
    pub fn fatal(&self) -> Option<&Trial> {
        self.trials.iter().rfind(|trial| !trial.check).filter(|_| self.is_down())
    }

    /// The trials that say something of the capacity.
    pub fn evidence(&self) -> impl Iterator<Item = &Trial> + Clone {
        let fatal = self.fatal().map(|trial| trial.stage);
        self.trials.iter().filter(move |trial| {
            let closed_loop = matches!(trial.load, Load::Concurrency(_));
            !trial.check
                && trial.requests > 0
                && closed_loop == (self.by == By::Concurrency)
                && fatal != Some(trial.stage)
        })
    }

    /// The highest load that the server carried within the targets.
    pub fn best(&self) -> Option<&Trial> {
        self.evidence().filter(|trial| trial.held()).max_by(|a, b| a.offered.total_cmp(&b.offered))
    }

    pub fn blur(&self) -> f64 {
        if self.by == By::Rate { BLUR } else { 0.0 }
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
        // Once the server is seen to miss, a client that gives out at about the same load changes nothing.
        let client =
            self.client_limit().filter(|client| server.is_none_or(|(_, server)| client.high < server.low));
        client.map(|client| (Cause::Client, client)).or(server)
    }

    fn target_limit(&self, target: usize) -> Option<Crossing> {
        let points = self.evidence().filter(|trial| !trial.client_bound).filter_map(|trial| {
            let margin = trial.margins.get(target)?;
            let point = Point {
                load: trial.offered,
                margin: margin.value,
                noise: margin.noise,
                weight: margin.requests as f64,
            };
            match trial.saturated_at() {
                // Any rate above the one served would miss too, given time.
                Some(load) => margin.missed().then_some(Point { load, noise: 0.0, ..point }),
                None => Some(point),
            }
        });
        crossing(points.collect(), self.blur())
    }

    /// The most that the server can serve at all, which holds however loose the targets are.
    fn saturation(&self) -> Option<Crossing> {
        let trials = || {
            self.evidence()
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
        let shown = steady.map(|(trial, backlog)| {
            backlog.served.min(trial.offered) / (1.0 + 1.0 / (backlog.requests as f64).sqrt())
        });
        // A longer trial that was served in full outweighs a short spell of slow service.
        let (shown, doubt) = (shown.fold(0.0, f64::max), 1.0 + BLUR / requests.sqrt());
        Some(Crossing {
            value: (measured / doubt.sqrt()).max(shown * doubt.sqrt()),
            low: (measured / doubt).max(shown),
            high: measured.max(shown) * doubt,
        })
    }

    fn client_limit(&self) -> Option<Crossing> {
        let point = |trial: &Trial| {
            let margin = if trial.client_bound { -1.0 } else { 1.0 };
            Point { load: trial.offered, margin, noise: 0.0, weight: trial.requests as f64 }
        };
        crossing(self.evidence().map(point).collect(), 0.0)
    }
}
