//! Sends a stage's load and times the replies.
//!
//! A feeder thread turns sessions into request bytes ahead of their time. Each worker thread runs one event loop over
//! its own connections, and asks its scheduler what is due. The calling thread receives what they measured.

mod backoff;
mod config;
mod connection;
mod control;
mod deadlines;
mod event;
mod event_queue;
mod feed;
mod field_cache;
mod http1;
mod http2;
mod in_flight;
mod poll_delay;
mod pool;
mod prepared;
mod quota;
mod replicas;
mod scheduler;
mod simulation;
mod slots;
mod stage;
mod transport;
mod upload_turns;
mod upstream;
mod worker;

pub use config::{ClassTarget, Pace, StageConfig, StreamPlan, Timeouts};
pub use control::{Control, StopMode};
pub use event::{Event, Finished};
pub use http1::{Http1, ReplyHandler};
pub use quota::Quota;
pub use simulation::{VirtualClock, VirtualServer, simulate};
pub use stage::drive;
pub use upstream::{Upstream, UpstreamError, session_header};
