//! Sends a measured load's requests to a model.

use record::TimedRequest;

use crate::cache::Block;
use crate::engine::{Engine, Listener, Request};
use crate::model::Model;
use crate::peaks::Peaks;

#[derive(Debug, Clone, Copy)]
pub(super) struct Times {
    pub sent_ms: f64,
    pub first_ms: f64,
    pub last_ms: f64,
}

impl Times {
    pub fn of(request: &TimedRequest) -> Self {
        Self { sent_ms: request.sent_ms, first_ms: request.first_ms, last_ms: request.last_ms }
    }

    pub fn wait_ms(&self) -> f64 {
        self.first_ms - self.sent_ms
    }

    pub fn decode_ms(&self) -> f64 {
        self.last_ms - self.first_ms
    }
}

/// A request, and what sets it off.
struct Send {
    measured: TimedRequest,
    /// In a closed loop it follows the end of a reply: the one with this rank among all ends.
    after_end: Option<usize>,
    /// From that end, or else from the load's start.
    delay_ms: f64,
}

pub(super) struct Script(Vec<Send>);

pub(super) struct Replayed {
    /// For each request.
    pub times: Vec<Times>,
    /// When the replies ended, in that order.
    ends_ms: Vec<f64>,
    pub peaks: Peaks,
}

impl Listener for Replayed {
    fn tokens(&mut self, id: u64, times_ms: &[f64]) {
        let times = &mut self.times[id as usize];
        (times.first_ms, times.last_ms) = (times.first_ms.min(times_ms[0]), times_ms[times_ms.len() - 1]);
    }

    fn finished(&mut self, id: u64) {
        self.ends_ms.push(self.times[id as usize].last_ms);
    }
}

impl Script {
    /// `requests` are in the order of their sends. A closed loop is replayed as one: at its measured times, a model that
    /// is a little too slow would build up a queue that the real load could never have.
    pub fn new(requests: &[TimedRequest], is_closed_loop: bool) -> Self {
        let mut ends_ms: Vec<_> =
            requests.iter().filter(|_| is_closed_loop).map(|request| request.last_ms).collect();
        ends_ms.sort_by(f64::total_cmp);
        let (start_ms, mut unanswered) = (requests.first().map_or(0.0, |first| first.sent_ms), 0);
        let send = |(index, &measured): (usize, &TimedRequest)| {
            // Each end frees one stream, so it sets off at most one request.
            let ended = ends_ms.partition_point(|&end| end < measured.sent_ms).min(index);
            let after_end = (unanswered < ended).then_some(unanswered);
            unanswered += usize::from(after_end.is_some());
            Send {
                measured,
                after_end,
                delay_ms: measured.sent_ms - after_end.map_or(start_ms, |rank| ends_ms[rank]),
            }
        };
        Self(requests.iter().enumerate().map(send).collect())
    }

    pub fn replay(&self, model: &Model) -> Replayed {
        let (times, ends_ms) = (Vec::with_capacity(self.0.len()), Vec::with_capacity(self.0.len()));
        let (mut engine, mut replayed) =
            (Engine::new(*model), Replayed { times, ends_ms, peaks: Peaks::default() });
        let mut now_ms = 0.0;
        loop {
            let id = replayed.times.len();
            let next_send = self.0.get(id).and_then(|send| {
                let from_ms = send.after_end.map_or(Some(&0.0), |rank| replayed.ends_ms.get(rank))?;
                Some((send, (from_ms + send.delay_ms).max(now_ms)))
            });
            match (next_send, engine.next_event_ms()) {
                (Some((send, sent_ms)), event_ms) if event_ms.is_none_or(|event_ms| sent_ms <= event_ms) => {
                    engine.submit(request(id as u64, &send.measured, model), sent_ms);
                    replayed.times.push(Times { sent_ms, first_ms: f64::INFINITY, last_ms: sent_ms });
                    now_ms = sent_ms;
                }
                (_, Some(event_ms)) => {
                    engine.advance(&mut replayed);
                    now_ms = event_ms;
                }
                (_, None) => return Replayed { peaks: engine.take_peaks(), ..replayed },
            }
        }
    }
}

fn request(id: u64, measured: &TimedRequest, model: &Model) -> Request {
    let shared = measured.shared_tokens.min(measured.input_tokens);
    // The records do not say which prefix it is, so those of one length count as one.
    let prefix = Block { key: shared.into(), tokens: shared };
    Request {
        id,
        prompt_tokens: measured.input_tokens,
        output_tokens: measured.output_tokens,
        blocks: Vec::from_iter((shared > 0 && !measured.continues).then_some(prefix)),
        reply_key: None,
        shared_tokens: Some(shared),
        cached_tokens: measured.cached_tokens.or(Some(if model.prefix_cache { shared } else { 0 })),
    }
}
