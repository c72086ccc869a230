//! A monotonic clock that counts from the start of a run, and converts the kernel's wall-clock timestamps to its
//! time.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// If reading both clocks takes longer than this, the thread was preempted in between, and they are read again.
const MAX_READING_SPREAD: Duration = Duration::from_micros(20);
const MAX_READING_TRIES: u32 = 4;

/// Monotonic time since an origin. Copies share the origin, so their times can be compared.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    origin: Instant,
    origin_unix: Duration,
}

impl Clock {
    /// A clock whose origin is now.
    pub fn start() -> Self {
        let (origin, origin_unix) = read_both_clocks();
        Self { origin, origin_unix }
    }

    /// The time since the origin.
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// The origin, as time since 1970.
    pub fn origin_unix(&self) -> Duration {
        self.origin_unix
    }

    /// What to subtract from a recent wall-clock timestamp to get its time on this clock.
    ///
    /// It differs from `origin_unix` only once the wall clock has been stepped.
    pub fn wall_offset(&self) -> Duration {
        let (now, unix) = read_both_clocks();
        unix.saturating_sub(now.duration_since(self.origin))
    }
}

/// The monotonic time and the time since 1970, at as nearly the same instant as possible.
fn read_both_clocks() -> (Instant, Duration) {
    let mut tries = 0;
    loop {
        let before = Instant::now();
        let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let spread = before.elapsed();
        tries += 1;
        if spread < MAX_READING_SPREAD || tries == MAX_READING_TRIES {
            return (before + spread / 2, unix);
        }
    }
}
