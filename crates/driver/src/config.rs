//! What the driver is told about a stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::Encoder;
use record::{LoadSchedule, Nanos, Planned, Shard};

use crate::quota::Quota;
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

/// When each stream of a closed loop is at work.
#[derive(Debug, Clone, Default)]
pub enum StreamPlan {
    /// All start at once.
    #[default]
    Together,
    /// Each waits this long before its first session, in ascending order. Streams beyond the list do not wait.
    Delayed(Vec<Nanos>),
    /// A stream starts sessions only while the level, which counts the streams of all shards, includes it.
    Scheduled(LoadSchedule, Shard),
}

impl StreamPlan {
    /// The first time, from `earliest` on, at which `stream` may start a session. Times count from the stage's start.
    pub(crate) fn next_start(&self, stream: u32, earliest: Nanos) -> Option<Nanos> {
        match self {
            Self::Together => Some(earliest),
            Self::Delayed(delays) => {
                Some(delays.get(stream as usize).map_or(earliest, |&delay| delay.max(earliest)))
            }
            Self::Scheduled(schedule, Shard { index, count }) => schedule
                .next_reaching(f64::from(stream) * f64::from(*count) + f64::from(*index) + 0.5, earliest),
        }
    }
}

/// What replaces the stage's fields of the same names, for the requests of one class.
#[derive(Clone)]
pub struct ClassTarget {
    pub model: String,
    pub encoder: Encoder,
    pub upstreams: Vec<Upstream>,
    pub expect_finish_reason: bool,
}

/// Where one request goes, and in which form.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub model: &'a str,
    pub encoder: &'a Encoder,
    pub upstream: &'a Upstream,
    pub expect_finish_reason: bool,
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
    pub streams: StreamPlan,
    /// The classes that have a model or an API of their own, by name.
    pub classes: BTreeMap<Arc<str>, ClassTarget>,
    pub quota: Option<Arc<Quota>>,
    /// Nothing comes due after this long.
    pub duration: Option<Nanos>,
    pub timeouts: Timeouts,
    /// The server is known to give finish reasons, so a stream without one was cut short.
    pub expect_finish_reason: bool,
    /// Keep the text of every reply, for a tokenizer to count.
    pub keep_text: bool,
    /// Also hand back the text of every prompt.
    pub keep_prompts: bool,
    /// The most threads to use.
    pub workers: usize,
    pub max_connections: usize,
    /// The stage's clock starts no earlier than this.
    pub not_before: Nanos,
}

impl StageConfig {
    pub(crate) fn target(&self, plan: &Planned) -> Target<'_> {
        let (model, encoder, upstreams, expect_finish_reason) =
            match plan.class.as_ref().and_then(|class| self.classes.get(class)) {
                Some(own) => (&own.model, &own.encoder, &own.upstreams, own.expect_finish_reason),
                None => (&self.model, &self.encoder, &self.upstreams, self.expect_finish_reason),
            };
        Target { model, encoder, upstream: &upstreams[plan.replica as usize], expect_finish_reason }
    }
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
            streams: StreamPlan::Together,
            classes: BTreeMap::new(),
            quota: None,
            keep_prompts: false,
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
