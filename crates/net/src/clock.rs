//! A monotonic clock that counts from a run's origin and can place the kernel's wall-clock stamps on itself.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Two readings of the clocks that lie further apart than this were split by a preemption.
const PAIRING_LIMIT: Duration = Duration::from_micros(20);

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    origin: Instant,
    origin_unix: Duration,
}

impl Clock {
    /// A clock whose origin is now.
    pub fn start() -> Self {
        let (origin, origin_unix) = read_both();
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

    /// What to subtract from a wall-clock stamp taken about now to put it on this clock.
    ///
    /// It differs from `origin_unix` only once the wall clock has been stepped.
    pub fn wall_offset(&self) -> Duration {
        let (now, unix) = read_both();
        unix.saturating_sub(now.duration_since(self.origin))
    }
}

fn read_both() -> (Instant, Duration) {
    let mut tries = 0;
    loop {
        let before = Instant::now();
        let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let spread = before.elapsed();
        tries += 1;
        if spread < PAIRING_LIMIT || tries == 4 {
            return (before + spread / 2, unix);
        }
    }
}
