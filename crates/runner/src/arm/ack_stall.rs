//! Finds out whether ordinary clients get the first token later than Tokometer does.
//!
//! A server that uses Nagle's algorithm holds its first token until the client has acknowledged the reply's headers.
//! On a reused connection Linux delays that acknowledgement by 40 ms. The load is sent without that delay, so that it
//! measures the server; these preflight requests are sent with it.

use std::ops::RangeInclusive;

use record::Nanos;
use session::Payload;

use super::preflight::Preflight;

/// The wait from the headers to the first token that a delayed acknowledgement leaves, with room for a round trip.
const DELAYED: RangeInclusive<Nanos> = Nanos::from_millis(35)..=Nanos::from_millis(100);
/// A smaller difference could be noise.
const MIN_STALL: Nanos = Nanos::from_millis(5);

/// How much later the first token comes with delayed acknowledgements, if it does in two tries of two.
pub(super) fn measure(preflight: &mut Preflight<'_>, payload: &Payload) -> Option<Nanos> {
    if !cfg!(target_os = "linux") || !preflight.stage.encoder.options.stream {
        return None;
    }
    stall(|quick_acks| {
        preflight.stage.upstreams[0].quick_acks = quick_acks;
        let finished = preflight.send_once(payload, 0);
        preflight.stage.upstreams[0].quick_acks = true;
        let finished = finished.ok()?;
        Some(finished.reply.chunks.first()?.at - finished.first_byte?)
    })
}

/// `wait` sends one request, with quick acknowledgements or without.
fn stall(mut wait: impl FnMut(bool) -> Option<Nanos>) -> Option<Nanos> {
    let first = wait(false).filter(|wait| DELAYED.contains(wait))?;
    let quick = wait(true).filter(|wait| wait < DELAYED.start())?;
    let second = wait(false).filter(|wait| DELAYED.contains(wait))?;
    Some(first.min(second) - quick).filter(|&stall| stall >= MIN_STALL)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stall_ms(waits: &[i64]) -> Option<f64> {
        let mut waits = waits.iter();
        stall(|_| Some(Nanos::from_millis(*waits.next().expect("no further request")))).map(Nanos::ms)
    }

    #[test]
    fn only_a_wait_that_quick_acknowledgements_remove_is_a_stall() {
        assert_eq!(stall_ms(&[44, 18, 41]), Some(23.0));
        assert_eq!(stall_ms(&[18]), None, "the token was not held");
        assert_eq!(stall_ms(&[300]), None, "the server is slower than the delay");
        assert_eq!(stall_ms(&[42, 41]), None, "the server itself takes that long");
        assert_eq!(stall_ms(&[42, 18, 19]), None, "the first was slow by chance");
    }
}
