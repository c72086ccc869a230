//! The entries that a run produces. The journal saves them, and every analysis is made from them.

use serde::{Deserialize, Serialize};

use crate::{Exchange, Nanos, Planned, Scrape, ServerTiming, StageRecord};

/// One fact of a run, in the order that it became known.
///
/// The journal stores fields and variants by name, in every type inside. Their order is free, a new field needs
/// `#[serde(default)]` unless it is an `Option`, and a renamed one needs `#[serde(alias)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one, so a box would only add an allocation"
)]
pub enum Entry {
    /// A stage began or ended. The first such entry precedes the stage's other entries, and a later one
    /// replaces it.
    Stage(StageRecord),
    /// A request was sent. Its `Request` entry follows, unless the client crashes first.
    Sent { plan: Planned, due: Nanos, at: Nanos },
    /// A request reached its outcome.
    Request(Exchange),
    /// A metrics page was read.
    Scrape(Scrape),
    /// A server's timing of one request, fetched separately from the reply.
    Timing { stage: u32, timing: ServerTiming },
}
