//! The one stream of facts that a run produces, saves and is analysed from.

use serde::{Deserialize, Serialize};

use crate::{Exchange, Nanos, Planned, Scrape, ServerTiming, StageRecord};

/// One fact of a run, in the order that it became known.
///
/// The journal stores fields and variants by name, in every type inside. Their order is free, a new field needs
/// `#[serde(default)]` unless it is an `Option`, and a renamed one needs `#[serde(alias)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// A stage began, or ended. It precedes the stage's other entries, and a later one replaces it.
    Stage(StageRecord),
    /// A request went out. Only a crash leaves one without its `Request`.
    Sent {
        plan: Planned,
        due: Nanos,
        at: Nanos,
    },
    Request(Exchange),
    Scrape(Scrape),
    /// A timing that was fetched apart from its reply.
    Timing {
        stage: u32,
        timing: ServerTiming,
    },
}
