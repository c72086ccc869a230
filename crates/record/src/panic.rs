//! Turns a panic in a library that decodes a damaged file into an ordinary failure.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// Runs `decode`, and returns `None` if it panics. The panic's message is not printed, because the caller
/// reports a bad file instead.
pub fn catch_panic<T>(decode: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !DECODING.get() {
                previous_hook(info);
            }
        }));
    });
    let was_decoding = DECODING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(was_decoding);
    result.ok()
}
