//! The process's limit on open files, which bounds its connections.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// macOS refuses an unlimited soft limit, and may refuse anything above the second value.
const FALLBACKS: [u64; 2] = [1 << 20, 10_240];

/// Raises the limit as far as the system allows, and returns it.
pub fn raise_open_files() -> Option<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    let raised = [hard]
        .into_iter()
        .chain(FALLBACKS)
        .filter(|&wanted| soft < wanted && wanted <= hard)
        .find(|&wanted| setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok());
    Some(raised.unwrap_or(soft))
}
