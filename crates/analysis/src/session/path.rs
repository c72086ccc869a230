//! Splits the time of successful sessions along their longest paths.

use record::Nanos;

use super::graph::Session;
use crate::summary::SessionPath;

/// The queue is shown apart from the prefill if the server timed it for this share of the steps.
const MIN_TIMED_SHARE: f64 = 0.95;

/// Sums over the steps on the longest paths. Times are in milliseconds.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PathSums {
    sessions: u64,
    steps: u64,
    /// The steps whose prefill and decoding can be told apart, and those of them that have a queue time.
    split_steps: u64,
    steps_with_queue: u64,
    queue: f64,
    prefill: f64,
    decode: f64,
    unsplit: f64,
    pause: f64,
    client: f64,
}

impl PathSums {
    pub fn add(&mut self, session: Session) {
        self.sessions += 1;
        for step in session.longest_path() {
            let sent = step.sent.unwrap_or(step.due);
            self.steps += 1;
            match step.first_token.zip(step.prefill()) {
                Some((first_token, prefill)) => {
                    self.split_steps += 1;
                    self.steps_with_queue += u64::from(step.queue.is_some());
                    self.queue += step.queue.map_or(0.0, Nanos::ms);
                    self.prefill += prefill.ms();
                    self.decode += (step.last_token - first_token).ms();
                }
                None => self.unsplit += (step.last_token - sent).ms(),
            }
            match session.waited_for(step) {
                Some(before) => {
                    self.pause += (step.due - before.ended).ms();
                    self.client += (before.ended - before.last_token).ms() + (sent - step.due).ms();
                }
                // A path may begin with a step that started later than the session's first.
                None => self.pause += (sent - session.start()).ms(),
            }
        }
    }

    /// The means for a session; `None` without one.
    pub fn means(&self) -> Option<SessionPath> {
        let mean = |sum: f64| sum / self.sessions as f64;
        let is_split = self.split_steps > 0;
        let has_queue = is_split && self.steps_with_queue as f64 >= MIN_TIMED_SHARE * self.split_steps as f64;
        (self.sessions > 0).then(|| SessionPath {
            steps: mean(self.steps as f64),
            queue_ms: has_queue.then(|| mean(self.queue)),
            prefill_ms: is_split.then(|| mean(self.prefill + if has_queue { 0.0 } else { self.queue })),
            decode_ms: is_split.then(|| mean(self.decode)),
            unsplit_ms: (self.split_steps < self.steps).then(|| mean(self.unsplit)),
            pause_ms: mean(self.pause),
            client_ms: mean(self.client),
        })
    }
}
