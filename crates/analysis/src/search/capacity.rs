//! Chooses each trial of a capacity search.
//!
//! It starts with a baseline of one request at a time. It then brackets the limit, by multiplying the load until a
//! target fails. Last it narrows the interval, with ever longer trials near the estimate. After a trial with failed or
//! cancelled requests, a health check makes sure that the server has recovered.

use record::{By, Load, Nanos, RunInfo};

use super::findings::{Cause, Findings};
use super::fit::Crossing;
use super::load::{level, rounded};
use super::monitor::TrialMonitor;
use super::plan::{SearchSettings, TrialPlan};
use super::trial::Trial;
use super::tuning::*;
use crate::spool::Scratch;

/// A capacity search in progress. Call `next` for a trial, follow it with `monitor`, and pass that to `record_trial`.
pub struct CapacitySearch {
    settings: SearchSettings,
    pub(super) findings: Findings,
    /// The number of narrowing trials planned so far.
    narrowings: u32,
}

impl CapacitySearch {
    /// A search for the targets in `info`.
    pub fn new(settings: SearchSettings, info: &RunInfo) -> Self {
        Self { settings, findings: Findings::new(settings.by, info), narrowings: 0 }
    }

    /// Follows the trial of `plan`, which has to be over by `deadline` on the run's clock.
    pub fn monitor(&self, plan: TrialPlan, deadline: Nanos, scratch: &Scratch) -> TrialMonitor {
        TrialMonitor::new(
            plan,
            deadline,
            self.findings.targets.clone(),
            self.findings.idle_latency_s().unwrap_or(0.0),
            scratch,
        )
    }

    /// Adds a trial that has ended to the findings.
    pub fn record_trial(&mut self, monitor: TrialMonitor) {
        self.findings.trials.extend(monitor.finish());
    }

    /// How the last trial went, in a few words.
    pub fn progress(&self) -> Option<String> {
        super::answer::progress(&self.findings)
    }

    /// The next trial, with `left` of the budget; `None` once the search is over.
    pub fn next(&mut self, left: Nanos) -> Option<TrialPlan> {
        let (findings, left_s) = (&self.findings, left.secs());
        let Some(last) = findings.trials.last() else { return Some(self.baseline(1.0, left)) };
        let latency_s = findings.idle_latency_s();
        // The first requests may have met a cold server.
        if findings.trials.len() == 1
            && last.missed()
            && left_s > latency_s.unwrap_or(0.0) * MIN_TRIAL_LATENCIES
        {
            return Some(self.baseline(BASELINE_RETRY_SCALE, left));
        }
        let needs_health_check =
            if last.is_health_check { last.ok == 0 } else { last.failed > 0 || last.cut_short };
        if needs_health_check && latency_s.is_some() {
            return self.health_check(left).filter(|_| findings.may_check_again());
        }
        if findings.missed_when_idle().is_some() || findings.trials.len() >= MAX_TRIALS {
            return None;
        }
        self.loaded_trial(left_s)
    }

    fn has_sessions(&self) -> bool {
        self.settings.session_steps > 1.0 || self.findings.trials.iter().any(|trial| trial.sessions.is_some())
    }

    /// A trial of one request at a time, at `scale` times the usual length.
    fn baseline(&self, scale: f64, left: Nanos) -> TrialPlan {
        let duration =
            Nanos::from_secs_f64(self.settings.budget.secs() * scale / BASELINE_BUDGET_PARTS).min(left);
        let steps = (BASELINE_SESSIONS * self.settings.session_steps) as u64;
        let requests = Some(BASELINE_REQUESTS.max(steps).saturating_mul(scale as u64));
        TrialPlan { requests, duration: Some(duration.max(MIN_BASELINE_DURATION)), ..one_at_a_time(left) }
    }

    /// A health check: requests sent alone, which wait behind any work that is left and show that the server is alive.
    fn health_check(&self, left: Nanos) -> Option<TrialPlan> {
        let (latency_s, failures) =
            (self.findings.idle_latency_s()?, self.findings.failed_health_checks().len());
        let pause = Nanos::from_millis(if failures == 0 {
            0
        } else {
            BACKOFF_MS << failures.min(MAX_BACKOFF_DOUBLINGS)
        });
        let cancel_after =
            Nanos::from_secs_f64((latency_s * HEALTH_CHECK_TIMEOUT_LATENCIES).max(HEALTH_CHECK_TIMEOUT_S))
                .min(left - pause);
        // A second request of a session could follow a long pause.
        let requests =
            if !self.has_sessions() && latency_s * SHORT_BUDGET_LATENCIES < self.settings.budget.secs() {
                HEALTH_CHECK_REQUESTS
            } else {
                1
            };
        (cancel_after > Nanos::ZERO).then_some(TrialPlan {
            requests: Some(requests),
            pause,
            ..one_at_a_time(cancel_after)
        })
    }

    /// The next trial under load: one that narrows the interval if there is one, and otherwise one that brackets it.
    fn loaded_trial(&mut self, left_s: f64) -> Option<TrialPlan> {
        let (idle_s, budget_s) = (self.findings.idle_latency_s()?, self.settings.budget.secs());
        let best = self.findings.best();
        let latency_s = best.and_then(|best| best.latency_s).unwrap_or(idle_s).max(idle_s);
        let narrowing = self.findings.limit().filter(|(_, limit)| best.is_some() && limit.value > 0.0);
        let (load, requests, share_s) = match narrowing {
            Some((cause, limit)) => {
                let requests = self.narrowing_requests(cause, limit)?;
                let trials_to_come = f64::from(PLANNED_NARROWINGS.saturating_sub(self.narrowings).max(1));
                (self.narrowing_load(cause, limit, requests), requests, left_s / trials_to_come)
            }
            None => (self.bracketing_load(idle_s)?, BRACKET_REQUESTS, budget_s / BRACKET_BUDGET_PARTS),
        };
        let load = rounded(load).min(self.settings.max_load);

        let narrowing = narrowing.is_some();
        let plan = self.plan_trial(load, requests, narrowing, (share_s, left_s), latency_s)?;
        self.narrowings += u32::from(narrowing);
        Some(plan)
    }

    /// Plans a trial of about `requests` at `load`, aiming for `share_s` of the `left_s` seconds that remain. `None` if
    /// too little time remains.
    fn plan_trial(
        &self,
        load: f64,
        requests: f64,
        narrowing: bool,
        (share_s, left_s): (f64, f64),
        latency_s: f64,
    ) -> Option<TrialPlan> {
        let (budget_s, streams) = (self.settings.budget.secs(), load.round().max(1.0));
        let (load, rate, count) = match self.settings.by {
            By::Rate => {
                (Load::Rate { rate: load, arrival: self.settings.arrival, ramp_to: None }, load, None)
            }
            // A count of requests would be used up by the first few sessions, and leave the other streams idle.
            By::Concurrency if self.has_sessions() => {
                let step_s = self.findings.session_pace().map_or(latency_s, |pace| pace.step_s);
                (Load::Concurrency(streams as u32), streams / step_s, None)
            }
            // A closed loop's rate is only a guess, so a count bounds it too.
            By::Concurrency => {
                let rate = self.findings.best().map_or(1.0, |best| best.offered.min(streams)) / latency_s;
                (
                    Load::Concurrency(streams as u32),
                    rate,
                    Some(requests.max(streams * MIN_REQUESTS_PER_STREAM) as u64),
                )
            }
        };
        let latencies = if narrowing {
            STEADY_LATENCIES + f64::from(self.narrowings.min(MAX_EXTRA_LATENCIES))
        } else {
            STEADY_LATENCIES
        };
        let for_sessions_s = self.findings.min_session_trial_s(budget_s);
        let min_s = (latency_s * latencies)
            .min(share_s)
            .max(latency_s * MIN_TRIAL_LATENCIES)
            .max(MIN_TRIAL_S)
            .max(for_sessions_s);
        let wanted_s = (requests / rate).min(share_s).max(min_s);
        let drain_s = latency_s * DRAIN_LATENCIES;
        let available_s = left_s - drain_s - DRAIN_SLACK_S;
        // A narrowing trial that is shorter than this ends before a queue has formed.
        let min_useful_s = if narrowing {
            min_s
                .max(budget_s / BRACKET_BUDGET_PARTS)
                .min(requests / rate)
                .max(latency_s * MIN_NARROWING_LATENCIES)
                .max(for_sessions_s)
        } else {
            min_s
        };
        // If no useful trial would fit after this one, this one takes the rest of the time.
        let seconds = if narrowing && available_s - wanted_s < min_useful_s + drain_s {
            available_s.min((requests / rate).max(wanted_s))
        } else {
            wanted_s.min(available_s)
        };
        let needed_s = if self.findings.usable_trials().count() == 0 { MIN_TRIAL_S } else { min_useful_s };
        if available_s < needed_s {
            return None;
        }
        let earliest_s = if narrowing { (seconds / EARLY_PASS_PARTS).max(min_s) } else { seconds };

        Some(TrialPlan {
            load,
            requests: count,
            duration: Some(Nanos::from_secs_f64(seconds)),
            pause: Nanos::from_secs_f64((latency_s / PAUSE_LATENCY_PARTS).min(budget_s / PAUSE_BUDGET_PARTS)),
            earliest: Nanos::from_secs_f64(earliest_s),
            cancel_after: Nanos::from_secs_f64(
                seconds + (latency_s * OVERRUN_LATENCIES).max(budget_s / OVERRUN_BUDGET_PARTS),
            ),
            grace: Nanos::from_secs_f64((latency_s * GRACE_LATENCIES).max(budget_s / GRACE_BUDGET_PARTS)),
        })
    }

    /// The next load while the limit is not bracketed: higher if no trial has failed, and lower if none has passed.
    fn bracketing_load(&self, idle_s: f64) -> Option<f64> {
        let (findings, by) = (&self.findings, self.settings.by);
        if let Some(best) = findings.best().filter(|_| findings.limit().is_none()) {
            let tried = findings.usable_trials().map(|trial| trial.offered).fold(best.offered, f64::max);
            let step = match best.latency_s.unwrap_or(idle_s) / idle_s {
                ..LARGE_STEP_BELOW_SLOWDOWN if by == By::Rate => LARGE_STEP,
                ..MEDIUM_STEP_BELOW_SLOWDOWN => MEDIUM_STEP,
                _ => SMALL_STEP,
            };
            // A quota holds the offered load down, however much more is planned.
            let is_highest = |trial: &Trial| {
                level(trial.load) >= self.settings.max_load
                    || trial.offered < level(trial.load) / MAX_SHORTFALL
            };
            let reached_max = findings.usable_trials().any(is_highest);
            return (!reached_max).then_some(tried * (step + f64::from(by == By::Concurrency)));
        }
        let lowest = findings
            .usable_trials()
            .map(|trial| trial.saturated_at().unwrap_or(level(trial.load)))
            .reduce(f64::min);
        // A rate counts sessions, and each keeps the server busy for all of its steps.
        let idle_s = idle_s * findings.session_pace().map_or(1.0, |pace| pace.steps);
        match (by, lowest) {
            (By::Concurrency, _) => (findings.usable_trials().count() < MAX_ONE_STREAM_TRIALS).then_some(1.0),
            (By::Rate, None) if self.settings.budget.secs() < idle_s * TINY_BUDGET_LATENCIES => {
                Some(CAUTIOUS_FIRST_IN_FLIGHT / idle_s)
            }
            (By::Rate, None) => Some(FIRST_IN_FLIGHT / idle_s),
            (By::Rate, Some(lowest)) => {
                Some(lowest / STEP_DOWN).filter(|rate| rate * idle_s > MIN_UTILISATION)
            }
        }
    }

    /// The size of the next trial inside the bracket; `None` once the interval is narrow enough.
    fn narrowing_requests(&self, cause: Cause, limit: Crossing) -> Option<f64> {
        let findings = &self.findings;
        let step = f64::from(self.settings.by == By::Concurrency);
        let within = |share: f64| limit.high - limit.low <= (2.0 * share * limit.value).max(step);
        let near = |trial: &&Trial| {
            (limit.low * (1.0 - NEAR_SHARE)..=limit.high * (1.0 + NEAR_SHARE)).contains(&trial.offered)
        };
        let (near_trials, near_requests) = findings
            .usable_trials()
            .filter(near)
            .fold((0, 0), |(count, sum), trial| (count + 1, sum + trial.requests));
        let is_confirmed = near_trials >= MIN_NEAR_TRIALS * 2
            || near_trials >= MIN_NEAR_TRIALS && near_requests as f64 >= MAX_NARROWING_REQUESTS;
        let used: usize = findings.trials.iter().map(|trial| trial.requests).sum();
        let requests_left = REQUEST_BUDGET.saturating_sub(used) as f64;
        let is_spent = requests_left < MIN_NARROWING_REQUESTS * 2.0;
        let settled = match cause {
            Cause::Client => {
                within(CLIENT_LIMIT_PRECISION)
                    && findings.usable_trials().filter(|trial| trial.client_bound).count() > 1
            }
            _ => within(TARGET_PRECISION) && is_confirmed || within(FALLBACK_PRECISION) && is_spent,
        };
        let requests = (used as f64 / 2.0).clamp(MIN_NARROWING_REQUESTS, MAX_NARROWING_REQUESTS);
        (!settled).then_some(if is_spent { requests } else { requests.min(requests_left) })
    }

    /// The load of a narrowing trial. It is just above the estimate after a pass and just below it after a miss, so
    /// that a verdict that was due to chance gets contradicted.
    fn narrowing_load(&self, cause: Cause, limit: Crossing, requests: f64) -> f64 {
        let Crossing { value, low, high } = limit;
        let go_up = self.findings.usable_trials().last().is_some_and(Trial::passed);
        let inside = value
            .clamp(low + (high - low) * MIN_INTERVAL_POSITION, low + (high - low) * MAX_INTERVAL_POSITION);
        let relative_error = 1.0 / requests.sqrt();
        match (self.settings.by, go_up) {
            (By::Concurrency, _) if high - low > NARROW_INTERVAL_STREAMS => inside,
            (By::Concurrency, true) => value.floor() + 1.0,
            (By::Concurrency, false) => value.floor(),
            (By::Rate, true) if cause == Cause::Queue => {
                value * (1.0 + OVERLOAD_STANDARD_ERRORS * relative_error).max(high / value)
            }
            (By::Rate, false) if cause == Cause::Queue => value * BELOW_SATURATION_SHARE,
            (By::Rate, true) => inside * (1.0 + relative_error),
            (By::Rate, false) => inside / (1.0 + relative_error),
        }
    }
}

/// A trial with one stream, which runs to its end whatever its verdict.
fn one_at_a_time(cancel_after: Nanos) -> TrialPlan {
    let (load, pause) = (Load::Concurrency(1), Nanos::ZERO);
    TrialPlan {
        load,
        requests: None,
        duration: None,
        pause,
        earliest: Nanos::MAX,
        cancel_after,
        grace: cancel_after,
    }
}
