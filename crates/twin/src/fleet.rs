//! Several replicas of an engine behind a router.

use record::words;

use crate::engine::{Engine, Listener, Request};
use crate::model::Model;
use crate::peaks::Peaks;

words! {
    /// How a router chooses a replica.
    #[derive(Default)]
    Routing {
        #[default]
        RoundRobin = "round-robin",
        /// The one with the fewest open requests.
        LeastLoaded = "least-loaded",
        /// By a hash of the session, so that all of its steps meet the same cache.
        Session = "session",
    }
}

pub struct Fleet {
    /// Never empty.
    engines: Vec<Engine>,
    routing: Routing,
    routed: usize,
}

impl Fleet {
    pub fn new(model: Model, replicas: u32, routing: Routing) -> Self {
        Self { engines: (0..replicas.max(1)).map(|_| Engine::new(model)).collect(), routing, routed: 0 }
    }

    /// Returns the replica that gets it.
    pub fn submit(&mut self, request: Request, session_hash: u64, sent_ms: f64) -> u32 {
        let (count, turn) = (self.engines.len(), self.routed % self.engines.len());
        let open = |&replica: &usize| self.engines[replica].running() + self.engines[replica].waiting();
        let replica = match self.routing {
            Routing::RoundRobin => turn,
            Routing::LeastLoaded => (turn..count).chain(0..turn).min_by_key(open).unwrap_or(turn),
            Routing::Session => (session_hash % count as u64) as usize,
        };
        self.routed += 1;
        self.engines[replica].submit(request, sent_ms);
        replica as u32
    }

    pub fn cancel(&mut self, replica: u32, id: u64, at_ms: f64, listener: &mut impl Listener) {
        self.engines[replica as usize].cancel(id, at_ms, listener);
    }

    /// Handles the earliest event, unless that comes after `until_ms`, and returns its time.
    pub fn advance(&mut self, until_ms: f64, listener: &mut impl Listener) -> Option<f64> {
        let events = self.engines.iter_mut().filter_map(|engine| Some((engine.next_event_ms()?, engine)));
        let (at_ms, engine) =
            events.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(at_ms, _)| *at_ms <= until_ms)?;
        engine.advance(listener);
        Some(at_ms)
    }

    /// The peaks of any one replica since the last call.
    pub fn take_peaks(&mut self) -> Peaks {
        self.engines.iter_mut().map(Engine::take_peaks).fold(Peaks::default(), Peaks::max)
    }
}
