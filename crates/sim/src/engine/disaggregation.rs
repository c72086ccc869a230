//! The fixed delays of a disaggregated server: a front end, a context (prefill) server and a generation server.

use std::time::Duration;

/// The time to pass a request from one component to the next, within a server or between two.
pub const HOP: Duration = Duration::from_micros(100);
/// From the request's arrival at the front end to the context server's queue.
pub const INTAKE: Duration = HOP.saturating_mul(2);
/// From the end of the prefill to the front end's first token, without the KV transfer itself.
pub const HANDOVER: Duration = HOP.saturating_mul(7);
