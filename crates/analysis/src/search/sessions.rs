//! What a capacity search does differently when its load is sessions of several steps.

use super::findings::Findings;
use super::tuning::{SESSION_BUDGET_PARTS, SESSION_TRIAL_MARGIN};
use crate::session::SessionPace;
use crate::wording::ms;
use crate::{Warning, WarningCode};

/// Contexts grow to their full size, and an open loop reaches its full number of sessions, only after one session's
/// time. A trial must last this many.
const MIN_TRIAL_SESSIONS: f64 = 2.0;
/// Sessions that start in their middle have their usual sizes at once, so the time of this many steps is enough.
const MIN_TRIAL_STEPS_FROM_MID_SESSION: f64 = 20.0;
/// A trial supports the answer if it passed at this share of it, or more.
const MIN_SUPPORTING_LOAD_SHARE: f64 = 0.8;

impl Findings {
    /// The pace at the highest load that passed, or else in the latest trial that had sessions.
    pub fn session_pace(&self) -> Option<SessionPace> {
        let latest = || self.trials.iter().rev().find_map(|trial| trial.sessions);
        self.best().and_then(|best| best.sessions).or_else(latest)
    }

    /// How long a trial must last to show the load that such sessions make.
    fn needed_s(&self, pace: SessionPace) -> f64 {
        let from_start = MIN_TRIAL_SESSIONS * pace.session_s();
        if self.mid_session {
            from_start.min(MIN_TRIAL_STEPS_FROM_MID_SESSION * pace.step_s)
        } else {
            from_start
        }
    }

    /// The shortest trial to plan for the sessions, as far as `budget_s` allows; 0 for single requests.
    pub fn min_session_trial_s(&self, budget_s: f64) -> f64 {
        let wanted_s = self.session_pace().map_or(0.0, |pace| SESSION_TRIAL_MARGIN * self.needed_s(pace));
        wanted_s.min(budget_s / SESSION_BUDGET_PARTS)
    }

    /// A warning if no trial that supports a capacity of `value` was long enough.
    pub fn short_trials(&self, value: f64) -> Option<Warning> {
        let lowest = (MIN_SUPPORTING_LOAD_SHARE * value).min(self.best()?.offered);
        let supporting = self.usable_trials().filter(|trial| trial.passed() && trial.offered >= lowest);
        let coverage = |pace: &SessionPace| pace.span_s / self.needed_s(*pace);
        let paces = supporting.filter_map(|trial| trial.sessions);
        let pace =
            paces.max_by(|a, b| coverage(a).total_cmp(&coverage(b))).filter(|pace| coverage(pace) < 1.0)?;
        let budget_minutes =
            (SESSION_BUDGET_PARTS * SESSION_TRIAL_MARGIN * self.needed_s(pace) / 60.0).ceil();
        let mid_session = if self.mid_session { "" } else { ", start sessions with --mid-session" };
        Some(Warning::new(
            WarningCode::ShortTrials,
            format!(
                "The trials near the limit lasted {}, and need {}, as a session takes about {}. They missed large \
                 contexts and long pauses, so the true capacity may be lower.",
                ms(pace.span_s * 1e3),
                ms(self.needed_s(pace) * 1e3),
                ms(pace.session_s() * 1e3)
            ),
            format!("Give --budget {budget_minutes}m{mid_session}, or shorten the pauses with --max-pause."),
        ))
    }
}
