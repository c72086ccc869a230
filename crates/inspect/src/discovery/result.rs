//! The result of discovery.

use record::Target;

/// What discovery learned about a server, and why it could not learn more.
#[derive(Debug, Clone)]
pub struct Discovery {
    pub target: Target,
    /// Sentences for the user. They may quote the server.
    pub notes: Vec<String>,
    /// Some page was refused for lack of a valid key.
    pub asks_for_key: bool,
    /// The server lists no models, and may only be starting. Waiting could give a better result.
    pub(super) maybe_starting: bool,
}
