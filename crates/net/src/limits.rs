//! The process's limit on open files, which bounds its connections.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Tried in order if the hard limit is refused. macOS refuses an unlimited soft limit, and may refuse more than
/// 10,240.
const FALLBACK_LIMITS: [u64; 2] = [1 << 20, 10_240];

/// Raises the limit as far as the system allows, and returns it.
pub fn raise_open_files() -> Option<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    let raised = [hard]
        .into_iter()
        .chain(FALLBACK_LIMITS)
        .filter(|&wanted| soft < wanted && wanted <= hard)
        .find(|&wanted| setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok());
    Some(raised.unwrap_or(soft))
}
