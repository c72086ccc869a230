//! The loads from which a twin is fitted: lengths that vary, middling loads, and two overloads that reach the limits.

use std::time::Duration;

use driver::StopMode;
use record::{ArrivalProcess, Entry, Load, Nanos, Outcome, RunInfo};
use workload::{Lengths, StageLengths};

use super::interface::Strategy;
use crate::arm::Arm;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::error::{Result, require};
use crate::level::Level;
use crate::observer::Observer;

const DEFAULT_BUDGET: Duration = Duration::from_secs(300);
const MIN_BUDGET: Duration = Duration::from_secs(10);
/// The parts of the budget that the loads get, in the order of `Fit::level`.
const WEIGHTS: [f64; 7] = [1.0, 1.0, 1.0, 0.7, 1.0, 1.5, 1.8];
/// A load sends for this share of its time, and then drains. What is left at its end is cancelled.
const SENDING_SHARE: f64 = 0.7;
const OVERLOAD_SENDING_SHARE: f64 = 0.45;
const MAX_REQUESTS: u64 = 600;
const MAX_STREAMS: f64 = 512.0;
/// The longest prompt has at most this many tokens, and takes at most this share of the budget to prefill.
const MAX_PROMPT_TOKENS: u32 = 16_384;
const MAX_PREFILL_SHARE: f64 = 0.004;
/// The open loop's rate, as a share of what 16 streams achieved.
const RATE_SHARE: f64 = 0.6;
/// Time for the server to drop what was cancelled.
const PAUSE: Nanos = Nanos::from_millis(300);

pub(super) struct Fit {
    budget: Nanos,
    longest_prompt: u32,
    longest_reply: u32,
    prefill_s_per_token: f64,
    deadline: Option<Nanos>,
    /// When the current load is cancelled.
    cancel_at: Nanos,
    /// For each load so far: its successful requests, and when it started and ended.
    served: Vec<(u64, Nanos, Nanos)>,
}

pub(super) fn check(checked: &CheckedSpec, budget: Option<Duration>) -> Result<Nanos> {
    let budget = budget.unwrap_or(DEFAULT_BUDGET);
    require!(budget >= MIN_BUDGET, "--budget is at least {} s", MIN_BUDGET.as_secs());
    require!(checked.spec.arms.models.len() <= 1, "`fit` takes one model; run it once for each");
    Ok(budget.into())
}

fn between(low: u32, high: u32) -> Option<Lengths> {
    format!("{}..{}", low.clamp(1, high.max(1)), high.max(1)).parse().ok()
}

impl Fit {
    pub fn new(arm: &Arm, budget: Nanos) -> Self {
        let context = arm.context_tokens().unwrap_or(MAX_PROMPT_TOKENS / 2);
        let prefill_s_per_token = arm.calibration.prefill_per_word.secs().max(1e-6);
        let affordable = (budget.secs() * MAX_PREFILL_SHARE / prefill_s_per_token).max(256.0) as u32;
        let affordable_reply = budget.secs() / 80.0 / arm.calibration.decode_per_token.secs().max(1e-4);
        Self {
            budget,
            longest_prompt: affordable.min(context / 4 * 3).min(MAX_PROMPT_TOKENS),
            longest_reply: (affordable_reply as u32).clamp(16, 128).min(context / 8),
            prefill_s_per_token,
            deadline: None,
            cancel_at: Nanos::MAX,
            served: Vec::new(),
        }
    }

    /// The requests a second of the load at `position`.
    fn achieved_rate(&self, position: usize) -> f64 {
        self.served
            .get(position)
            .map_or(1.0, |&(count, from, to)| count.max(1) as f64 / (to - from).secs().max(0.001))
    }

    fn level(&self, position: usize, seconds: f64) -> Level {
        let (prompt, reply) = (self.longest_prompt, self.longest_reply);
        let streams = |count: f64| Load::Concurrency(count.clamp(24.0, MAX_STREAMS) as u32);
        let rate = RATE_SHARE * self.achieved_rate(2);
        let long_prefill_s = self.prefill_s_per_token * f64::from(prompt) * 0.3;
        let (load, input, output, prefix) = match position {
            0 => (Load::Concurrency(1), (16, prompt), (4, reply / 4), 0),
            1 => (Load::Concurrency(4), (16, prompt / 2), (reply / 4, reply), 0),
            2 => (Load::Concurrency(16), (16, prompt / 8), (reply / 4, reply), 0),
            3 => (Load::Concurrency(3), (16, prompt / 8), (4, reply / 2), prompt / 2),
            4 => (
                Load::Rate { rate, arrival: ArrivalProcess::Poisson, ramp_to: None },
                (16, prompt / 8),
                (reply / 4, reply),
                0,
            ),
            // Short requests fill the slots before the cache, and long ones the cache or the steps before the slots.
            5 => (streams(self.achieved_rate(2) * seconds), (8, 32), (reply / 4, reply), 0),
            _ => (streams(seconds / long_prefill_s / 3.0), (prompt / 8, prompt / 2), (reply / 2, reply), 0),
        };
        let lengths = StageLengths {
            input_tokens: between(input.0, input.1),
            output_tokens: between(output.0, output.1),
            prefix_tokens: Some(prefix).filter(|&tokens| tokens > 0),
            batch_size: None,
        };
        let duration =
            Nanos::from_secs_f64(seconds * if position < 5 { SENDING_SHARE } else { OVERLOAD_SENDING_SHARE });
        Level {
            requests: Some(MAX_REQUESTS),
            duration: Some(duration),
            lengths,
            pause: PAUSE,
            trial: position as u64,
            ..Level::new(load)
        }
    }
}

impl Strategy for Fit {
    fn levels_to_check(&self) -> Vec<Level> {
        vec![self.level(0, 1.0)]
    }

    fn stage_count(&self) -> Option<usize> {
        Some(WEIGHTS.len())
    }

    fn next(&mut self, run: &RunContext<'_>, _: &RunInfo) -> Option<Level> {
        let (position, start) = (self.served.len(), run.now() + PAUSE);
        let left = *self.deadline.get_or_insert(run.now() + self.budget) - start;
        let seconds = left.secs() * WEIGHTS.get(position)? / WEIGHTS[position..].iter().sum::<f64>();
        let level = self.level(position, seconds);
        self.cancel_at = start + Nanos::from_secs_f64(seconds);
        self.served.push((0, start, start));
        (seconds > 0.0).then_some(level)
    }
}

impl Observer for Fit {
    fn observe(&mut self, entry: &Entry) {
        if let (Entry::Request(exchange), Some((count, _, ended))) = (entry, self.served.last_mut()) {
            *count += u64::from(exchange.request.outcome == Outcome::Ok);
            *ended = exchange.request.ended.max(*ended);
        }
    }

    fn stop_early(&mut self, now: Nanos) -> Option<StopMode> {
        (now >= self.cancel_at).then_some(StopMode::Cancel)
    }
}
