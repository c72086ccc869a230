//! Runs requests through an engine.

use std::collections::BTreeMap;

use tokometer_twin::{Engine, Limits, Listener, Model, Prefill, Request, StepTimes, UNLIMITED};

/// A step takes 10 ms, and 1 ms for each token.
pub fn plain_model() -> Model {
    let step = StepTimes { base_ms: 10.0, token_ms: 1.0, ..StepTimes::default() };
    Model { step, prefill: Prefill::Chunked, limits: Limits::from_fn(|_| UNLIMITED), prefix_cache: true }
}

pub fn request(prompt_tokens: u32, output_tokens: u32) -> Request {
    Request { prompt_tokens, output_tokens, ..Request::default() }
}

/// By each request's position.
#[derive(Default)]
pub struct Served {
    pub times: BTreeMap<u64, Vec<f64>>,
    pub cached: BTreeMap<u64, u32>,
    pub finished: usize,
}

impl Listener for Served {
    fn admitted(&mut self, id: u64, _: f64, cached_tokens: u32) {
        self.cached.insert(id, cached_tokens);
    }

    fn tokens(&mut self, id: u64, times_ms: &[f64]) {
        self.times.entry(id).or_default().extend(times_ms);
    }

    fn finished(&mut self, _: u64) {
        self.finished += 1;
    }
}

pub fn serve(engine: &mut Engine, requests: impl IntoIterator<Item = (f64, Request)>) -> Served {
    let mut served = Served::default();
    for (id, (at_ms, request)) in (0..).zip(requests) {
        while engine.next_event_ms().is_some_and(|event_ms| event_ms < at_ms) {
            engine.advance(&mut served);
        }
        engine.submit(Request { id, ..request }, at_ms);
    }
    while engine.next_event_ms().is_some() {
        engine.advance(&mut served);
    }
    served
}
