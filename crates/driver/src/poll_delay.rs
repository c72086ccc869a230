//! How long a busy worker may sleep between polls, so that one wake-up serves many sockets.
//!
//! The delay costs no accuracy as long as the kernel stamps each read and no stream gets two chunks within it.

use record::Nanos;

const MAX_DELAY: Nanos = Nanos(1_000_000);
/// The delay is at most the shortest gap between one stream's chunks, divided by this.
const GAP_DIVISOR: i64 = 4;
/// A delay that would gather fewer reads than this saves nothing.
const MIN_READS: i64 = 2;
/// The delay is chosen anew after each period of this length.
const WINDOW: Nanos = Nanos::from_millis(50);

pub(crate) struct PollDelay {
    length: Nanos,
    window_start: Nanos,
    reads: i64,
    shortest_gap: Option<Nanos>,
}

impl PollDelay {
    pub fn new(now: Nanos) -> Self {
        Self { length: Nanos::ZERO, window_start: now, reads: 0, shortest_gap: None }
    }

    /// Notes a read of token chunks. `gap` is the time since that stream's previous chunk, and zero where
    /// the read held several or had no kernel stamp.
    pub fn observe(&mut self, gap: Option<Nanos>) {
        self.reads += 1;
        if let Some(gap) = gap {
            self.shortest_gap = Some(self.shortest_gap.map_or(gap, |shortest| shortest.min(gap)));
            self.length = self.length.min(Nanos(gap.0 / GAP_DIVISOR));
        }
    }

    pub fn length(&mut self, now: Nanos) -> Nanos {
        let elapsed = now - self.window_start;
        if elapsed >= WINDOW {
            let safe = Nanos(self.shortest_gap.unwrap_or_default().0 / GAP_DIVISOR).min(MAX_DELAY);
            let worthwhile = self.reads * safe.0 / elapsed.0 >= MIN_READS;
            *self = Self { length: if worthwhile { safe } else { Nanos::ZERO }, ..Self::new(now) };
        }
        self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_window(reads: usize, gap_ms: i64) -> PollDelay {
        let mut delay = PollDelay::new(Nanos::ZERO);
        (0..reads).for_each(|_| delay.observe(Some(Nanos::from_millis(gap_ms))));
        delay.length(WINDOW);
        delay
    }

    #[test]
    fn only_many_slow_streams_earn_a_delay() {
        assert_eq!(after_window(2500, 20).length, MAX_DELAY);
        assert_eq!(after_window(2500, 1).length, Nanos(250_000));
        assert_eq!(after_window(25, 20).length, Nanos::ZERO);
    }

    #[test]
    fn chunks_that_share_a_read_end_the_delay_at_once() {
        let mut delay = after_window(2500, 20);
        delay.observe(Some(Nanos::ZERO));
        assert_eq!(delay.length(WINDOW), Nanos::ZERO);
    }
}
