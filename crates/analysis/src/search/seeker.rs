//! Chooses each trial of a capacity search: one request at a time, then up until a target fails, then closer.

use record::{Arrival, By, Load, Nanos, RunInfo};

use super::findings::{Cause, Findings};
use super::fit::Crossing;
use super::trial::Trial;
use super::watch::Watch;

/// The search ends once its interval is within this share of the answer, to each side.
const PRECISE: f64 = 0.015;
/// After this many requests the second figure is good enough.
const ENOUGH: (usize, f64) = (24_000, 0.15);
/// The client's own limit is only worth finding roughly.
const PRECISE_FOR_CLIENT: f64 = 0.15;
/// So many trials must lie in or next to the final interval, and twice as many if they are short.
const WITNESSES: usize = 4;
const MOST_TRIALS: usize = 100;
/// Trials grow from the first number of requests to the second as the search closes in.
const REQUESTS: (f64, f64) = (250.0, 3500.0);
const BRACKET_REQUESTS: f64 = 60.0;
const BASELINE_REQUESTS: u64 = 20;
const CHECK_REQUESTS: u64 = 2;
/// No trial is planned shorter than this, however fast the server is.
const SHORTEST_S: f64 = 0.4;
/// At a rate that keeps the server busy for less than this share of the time, requests hardly ever meet.
const IDLE: f64 = 0.02;

/// What the search may do.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub by: By,
    pub arrival: Arrival,
    pub budget: Nanos,
    /// The highest load to send.
    pub most: f64,
}

/// One trial.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Plan {
    pub load: Load,
    /// It sends until it reaches either of these, unless its verdict is clear before.
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// The time to leave the server alone first.
    pub pause: Nanos,
    /// From its start: when it may end as met, and when whatever is still in flight is cancelled.
    pub(super) earliest: Nanos,
    pub(super) latest: Nanos,
    /// How long a trial that has missed waits for its requests.
    pub(super) grace: Nanos,
}

pub struct Seeker {
    bounds: Bounds,
    pub(super) findings: Findings,
    /// The trials planned since a load that holds and one that does not were both known.
    narrowings: u32,
}

impl Seeker {
    pub fn new(bounds: Bounds, info: &RunInfo) -> Self {
        Self { bounds, findings: Findings::new(bounds.by, info), narrowings: 0 }
    }

    /// Follows the trial of `plan`, which has to be over by `deadline` on the run's clock.
    pub fn watch(&self, plan: Plan, deadline: Nanos) -> Watch {
        Watch::new(plan, deadline, self.findings.targets.clone(), self.findings.request_s().unwrap_or(0.0))
    }

    pub fn learn(&mut self, watch: Watch) {
        self.findings.trials.extend(watch.finish());
    }

    /// How the last trial went, in a few words.
    pub fn progress(&self) -> Option<String> {
        super::answer::progress(&self.findings)
    }

    /// The next trial, with `left` of the budget; `None` once the search is over.
    pub fn next(&mut self, left: Nanos) -> Option<Plan> {
        let (found, left_s) = (&self.findings, left.secs());
        let Some(last) = found.trials.last() else { return Some(self.baseline(1.0, left)) };
        let request_s = found.request_s();
        // The first requests may have met a cold server.
        if found.trials.len() == 1 && last.missed() && left_s > request_s.unwrap_or(0.0) * 2.0 {
            return Some(self.baseline(3.0, left));
        }
        let in_doubt = if last.check { last.ok == 0 } else { last.failed > 0 || last.cut };
        if in_doubt && request_s.is_some() {
            return self.check(left).filter(|_| found.may_check_again());
        }
        if found.hopeless().is_some() || found.trials.len() >= MOST_TRIALS {
            return None;
        }
        self.load(left_s)
    }

    fn baseline(&self, times: f64, left: Nanos) -> Plan {
        let duration = Nanos::from_secs_f64(self.bounds.budget.secs() * times / 30.0).min(left);
        let requests = Some(BASELINE_REQUESTS * times as u64);
        Plan { requests, duration: Some(duration.max(Nanos::from_millis(50))), ..one_at_a_time(left) }
    }

    /// A request sent alone waits behind whatever the server still has to do, and shows whether it is alive.
    fn check(&self, left: Nanos) -> Option<Plan> {
        let (request_s, failures) = (self.findings.request_s()?, self.findings.failed_checks().len());
        let pause = Nanos::from_millis(if failures == 0 { 0 } else { 500 << failures.min(6) });
        let latest = Nanos::from_secs_f64((request_s * 30.0).max(60.0)).min(left - pause);
        let requests = if request_s * 50.0 < self.bounds.budget.secs() { CHECK_REQUESTS } else { 1 };
        (latest > Nanos::ZERO).then_some(Plan { requests: Some(requests), pause, ..one_at_a_time(latest) })
    }

    fn load(&mut self, left_s: f64) -> Option<Plan> {
        let (idle_s, budget_s) = (self.findings.request_s()?, self.bounds.budget.secs());
        let best = self.findings.best();
        let request_s = best.and_then(|best| best.request_s).unwrap_or(idle_s).max(idle_s);
        let narrowing = self.findings.limit().filter(|(_, limit)| best.is_some() && limit.value > 0.0);
        let (load, requests, share_s) = match narrowing {
            Some((cause, limit)) => {
                let requests = self.narrowing_requests(cause, limit)?;
                let trials_to_come = f64::from(6u32.saturating_sub(self.narrowings).max(1));
                (self.closer(cause, limit, requests), requests, left_s / trials_to_come)
            }
            None => (self.further(idle_s)?, BRACKET_REQUESTS, budget_s / 20.0),
        };
        let load = rounded(load).min(self.bounds.most);

        let narrowing = narrowing.is_some();
        let plan = self.timed(load, requests, narrowing, (share_s, left_s), request_s)?;
        self.narrowings += u32::from(narrowing);
        Some(plan)
    }

    /// A trial of about `requests` at `load`, in its share of the time that is left; `None` if that is too little.
    fn timed(
        &self,
        load: f64,
        requests: f64,
        narrowing: bool,
        (share_s, left_s): (f64, f64),
        request_s: f64,
    ) -> Option<Plan> {
        let (budget_s, streams) = (self.bounds.budget.secs(), load.round().max(1.0));
        let (load, rate, count) = match self.bounds.by {
            By::Rate => (Load::Rate { rate: load, arrival: self.bounds.arrival, ramp_to: None }, load, None),
            // A closed loop's rate is only a guess, so a count bounds it too.
            By::Concurrency => {
                let rate = self.findings.best().map_or(1.0, |best| best.offered.min(streams)) / request_s;
                (Load::Concurrency(streams as u32), rate, Some(requests.max(streams * 10.0) as u64))
            }
        };
        // A trial has to outlast several requests before the server carries its whole load.
        let turnovers = if narrowing { 3.0 + f64::from(self.narrowings.min(7)) } else { 3.0 };
        let least_s = (request_s * turnovers).min(share_s).max(request_s * 2.0).max(SHORTEST_S);
        let (wanted_s, room_s) =
            ((requests / rate).min(share_s).max(least_s), left_s - request_s * 1.5 - 0.1);
        // A short trial ends before a queue has formed, so one long trial says more than a last, short one.
        let shortest_s = if narrowing {
            least_s.max(budget_s / 20.0).min(requests / rate).max(request_s * 2.5)
        } else {
            least_s
        };
        let seconds = if narrowing && room_s - wanted_s < shortest_s + request_s * 1.5 {
            room_s.min((requests / rate).max(wanted_s))
        } else {
            wanted_s.min(room_s)
        };
        let needed_s = if self.findings.evidence().count() == 0 { SHORTEST_S } else { shortest_s };
        if room_s < needed_s {
            return None;
        }
        let earliest_s = if narrowing { (seconds / 3.0).max(least_s) } else { seconds };
        Some(Plan {
            load,
            requests: count,
            duration: Some(Nanos::from_secs_f64(seconds)),
            pause: Nanos::from_secs_f64((request_s / 10.0).min(budget_s / 600.0)),
            earliest: Nanos::from_secs_f64(earliest_s),
            latest: Nanos::from_secs_f64(seconds + (request_s * 20.0).max(budget_s / 5.0)),
            grace: Nanos::from_secs_f64((request_s * 2.0).max(budget_s / 60.0)),
        })
    }

    /// The next load while no trial has held, or none has failed.
    fn further(&self, idle_s: f64) -> Option<f64> {
        let (found, by) = (&self.findings, self.bounds.by);
        if let Some(best) = found.best().filter(|_| found.limit().is_none()) {
            let tried = found.evidence().map(|trial| trial.offered).fold(best.offered, f64::max);
            let step = match best.request_s.unwrap_or(idle_s) / idle_s {
                ..1.3 if by == By::Rate => 6.0,
                ..2.0 => 3.0,
                _ => 2.0,
            };
            let at_most = found.evidence().any(|trial| super::level(trial.load) >= self.bounds.most);
            return (!at_most).then_some(tried * (step + f64::from(by == By::Concurrency)));
        }
        let lowest = found
            .evidence()
            .map(|trial| trial.saturated_at().unwrap_or(super::level(trial.load)))
            .reduce(f64::min);
        match (by, lowest) {
            (By::Concurrency, _) => (found.evidence().count() < 4).then_some(1.0),
            (By::Rate, None) if self.bounds.budget.secs() < idle_s * 20.0 => Some(0.5 / idle_s),
            (By::Rate, None) => Some(2.0 / idle_s),
            (By::Rate, Some(lowest)) => Some(lowest / 2.5).filter(|rate| rate * idle_s > IDLE),
        }
    }

    /// The size of the next trial inside the bracket; `None` once the interval is narrow enough.
    fn narrowing_requests(&self, cause: Cause, limit: Crossing) -> Option<f64> {
        let found = &self.findings;
        let step = f64::from(self.bounds.by == By::Concurrency);
        let within = |share: f64| limit.high - limit.low <= (2.0 * share * limit.value).max(step);
        let near = |trial: &&Trial| (limit.low * 0.95..=limit.high * 1.05).contains(&trial.offered);
        let (witnesses, seen) = found
            .evidence()
            .filter(near)
            .fold((0, 0), |(count, sum), trial| (count + 1, sum + trial.requests));
        let witnessed = witnesses >= WITNESSES * 2 || witnesses >= WITNESSES && seen as f64 >= REQUESTS.1;
        let used: usize = found.trials.iter().map(|trial| trial.requests).sum();
        let room = ENOUGH.0.saturating_sub(used) as f64;
        let settled = match cause {
            Cause::Client => {
                within(PRECISE_FOR_CLIENT) && found.evidence().filter(|trial| trial.client_bound).count() > 1
            }
            _ => within(PRECISE) && witnessed || within(ENOUGH.1) && room < REQUESTS.0 * 2.0,
        };
        let requests = (used as f64 / 2.0).clamp(REQUESTS.0, REQUESTS.1);
        (!settled).then_some(if room < REQUESTS.0 * 2.0 { requests } else { requests.min(room) })
    }

    /// Near the estimate, on the side that the last trial was not, so that one unlucky trial is found out.
    fn closer(&self, cause: Cause, limit: Crossing, requests: f64) -> f64 {
        let Crossing { value, low, high } = limit;
        let up = self.findings.evidence().last().is_some_and(Trial::held);
        let inside = value.clamp(low + (high - low) * 0.3, low + (high - low) * 0.7);
        let chance = 1.0 / requests.sqrt();
        match (self.bounds.by, up) {
            (By::Concurrency, _) if high - low > 3.0 => inside,
            (By::Concurrency, true) => value.floor() + 1.0,
            (By::Concurrency, false) => value.floor(),
            // Only a rate well above the most that is served measures that.
            (By::Rate, true) if cause == Cause::Queue => value * (1.0 + 6.0 * chance).max(high / value),
            (By::Rate, false) if cause == Cause::Queue => value * 0.95,
            (By::Rate, true) => inside * (1.0 + chance),
            (By::Rate, false) => inside / (1.0 + chance),
        }
    }
}

fn one_at_a_time(latest: Nanos) -> Plan {
    let (load, pause) = (Load::Concurrency(1), Nanos::ZERO);
    Plan { load, requests: None, duration: None, pause, earliest: Nanos::MAX, latest, grace: latest }
}

/// Three significant digits, as a person would type a load.
pub(super) fn rounded(load: f64) -> f64 {
    format!("{load:.2e}").parse().unwrap_or(load)
}
