//! What the server asks of an engine.

use std::time::Duration;

use super::request::{EngineOutput, EngineRequest};
use super::stats::Stats;

pub trait Engine: Send {
    /// Queues a request, and returns false if the queue is full. Its prompt and output must fit in the KV cache.
    #[must_use]
    fn submit(&mut self, request: EngineRequest) -> bool;

    /// Drops a request, if it is still waiting or running.
    fn cancel(&mut self, id: u64, now: Duration);

    /// Stores the blocks of a prompt and its finished reply. The prompt's count as used again, so that they are not
    /// evicted before the reply's.
    fn cache_finished(&mut self, blocks: &[u64]);

    /// The earliest time at which `next_output` may have anything.
    fn next_due(&self) -> Option<Duration>;

    /// The earliest output that is due by `now`.
    fn next_output(&mut self, now: Duration) -> Option<EngineOutput>;

    fn running(&self) -> usize;

    fn waiting(&self) -> usize;

    /// The share of the KV cache that running requests hold.
    fn kv_use(&self) -> f64;

    fn is_loaded(&self, model: usize) -> bool;

    fn stats(&self) -> &Stats;
}
