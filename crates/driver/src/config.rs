//! What the driver is told about a stage.

use protocol::Encoder;
use record::Nanos;

use crate::upstream::Upstream;

/// What makes a session start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Each of `streams` starts a session when its last one ends.
    Closed { streams: usize },
    /// Sessions start at their due times. Requests beyond `max_in_flight` wait for a slot.
    Open { max_in_flight: Option<usize> },
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// From the send to the end of the reply.
    pub request: Nanos,
    /// From the send to the first token chunk, and between token chunks.
    pub idle: Option<Nanos>,
    /// From the last request that came due to the end of the stage.
    pub drain: Nanos,
}

/// Where a stage's requests go, how they are encoded, and how they are paced.
#[derive(Clone)]
pub struct StageConfig {
    pub run_id: String,
    pub index: u32,
    pub warmup: bool,
    pub model: String,
    pub encoder: Encoder,
    /// One for each replica; never empty.
    pub upstreams: Vec<Upstream>,
    pub pace: Pace,
    /// In a closed loop, how long each stream waits before its first session, in ascending order. Streams beyond the
    /// list do not wait.
    pub stream_delays: Vec<Nanos>,
    /// Nothing comes due after this long.
    pub duration: Option<Nanos>,
    pub timeouts: Timeouts,
    /// The server is known to give finish reasons, so a stream without one was cut short.
    pub expect_finish_reason: bool,
    /// Keep the text of every reply, for a tokenizer to count.
    pub keep_text: bool,
    /// The most threads to use.
    pub workers: usize,
    pub max_connections: usize,
    /// The stage's clock starts no earlier than this.
    pub not_before: Nanos,
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// One stream of chat requests to `address`, with timeouts of a minute.
    pub fn stage_config(address: &str) -> StageConfig {
        let (endpoint, tls) = (net::Endpoint::parse(address).unwrap(), net::Tls::new(None, true).unwrap());
        let minute = Nanos::from_millis(60_000);
        StageConfig {
            run_id: "run".into(),
            index: 0,
            warmup: false,
            model: "m".into(),
            encoder: Encoder::new(record::Api::Chat),
            upstreams: vec![
                Upstream::new(&endpoint, "/", &Default::default(), tls.config(false), None).unwrap(),
            ],
            pace: Pace::Closed { streams: 1 },
            stream_delays: Vec::new(),
            duration: None,
            timeouts: Timeouts { request: minute, idle: None, drain: minute },
            expect_finish_reason: false,
            keep_text: false,
            workers: 1,
            max_connections: 100,
            not_before: Nanos::ZERO,
        }
    }
}
