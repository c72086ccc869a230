//! Waiting on sockets until a deadline, without the millisecond rounding of `epoll_wait`.

use std::io;
use std::time::Duration;

use mio::{Events, Poll, Token};

use crate::Clock;

/// Wakes a `Poll` at a deadline. Linux needs a timerfd for that; elsewhere, kqueue's own timeout is precise enough.
pub struct Timer {
    clock: Clock,
    #[cfg(target_os = "linux")]
    fd: nix::sys::timerfd::TimerFd,
    /// The deadline that the timerfd is set to. Remembering it saves a system call when the deadline is unchanged.
    #[cfg(target_os = "linux")]
    armed_for: Duration,
}

impl Timer {
    /// The timer's own events carry `token`, and need no handling.
    pub fn new(poll: &Poll, token: Token, clock: Clock) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::{AsFd, AsRawFd};

            use nix::sys::timerfd::{ClockId, TimerFd, TimerFlags};

            let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
            let fd = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
            let source = &mut mio::unix::SourceFd(&fd.as_fd().as_raw_fd());
            poll.registry().register(source, token, mio::Interest::READABLE)?;
            // Sleeps on this thread would otherwise run up to 50 µs over.
            nix::sys::prctl::set_timerslack(1).ok();
            Ok(Self { clock, fd, armed_for: Duration::ZERO })
        }
        #[cfg(not(target_os = "linux"))]
        {
            let _ = (poll, token);
            Ok(Self { clock })
        }
    }

    /// Fills `events`, waiting for one no later than `deadline` on the clock. It may return early.
    pub fn wait(&mut self, poll: &mut Poll, events: &mut Events, deadline: Duration) -> io::Result<()> {
        let remaining = deadline.saturating_sub(self.clock.now());
        let timeout = if remaining.is_zero() { Some(remaining) } else { self.arm(deadline, remaining)? };
        match poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                events.clear();
                Ok(())
            }
            other => other,
        }
    }

    /// Sets the timer, and returns the timeout that the poll still needs.
    #[cfg(target_os = "linux")]
    fn arm(&mut self, deadline: Duration, remaining: Duration) -> io::Result<Option<Duration>> {
        use nix::sys::timerfd::{Expiration, TimerSetTimeFlags};

        if self.armed_for != deadline {
            self.fd.set(Expiration::OneShot(remaining.into()), TimerSetTimeFlags::empty())?;
            self.armed_for = deadline;
        }
        Ok(None)
    }

    #[cfg(not(target_os = "linux"))]
    fn arm(&mut self, _deadline: Duration, remaining: Duration) -> io::Result<Option<Duration>> {
        Ok(Some(remaining))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_deadline_ends_a_wait_with_no_sockets() {
        let clock = Clock::start();
        let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(4));
        let mut timer = Timer::new(&poll, Token(0), clock).unwrap();
        for deadline in [2, 4, 6].map(Duration::from_millis) {
            timer.wait(&mut poll, &mut events, deadline).unwrap();
            assert!(clock.now() >= deadline);
        }
    }
}
