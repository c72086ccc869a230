//! Skips JSON parsing for an event that differs from the one before only in its text.
//!
//! Most servers repeat every other byte of a token event, so two comparisons stand in for the parser.

use std::hint::black_box;
use std::ops::Range;

use crate::reply::Channel;

/// Longer events carry more than text, and are not worth a copy.
const LONGEST: usize = 1024;
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(crate) struct Shortcut {
    event: Vec<u8>,
    text: Option<(Channel, Range<usize>)>,
}

impl Shortcut {
    /// Remembers `event`, whose only effect was the text that lies in memory at `address`.
    pub fn learn(&mut self, event: &[u8], channel: Channel, address: Range<usize>) {
        let base = event.as_ptr().addr();
        // Text with escapes was copied out of the event, and teaches nothing.
        if base <= address.start && address.end <= base + event.len() && event.len() <= LONGEST {
            self.event.clear();
            self.event.extend_from_slice(event);
            self.text = Some((channel, address.start - base..address.end - base));
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        black_box(
            self.event.iter().step_by(CACHE_LINE).chain(self.event.last()).fold(0, |all, byte| all | byte),
        );
    }

    pub fn apply<'a>(&self, event: &'a [u8]) -> Option<(Channel, &'a str)> {
        let (channel, span) = self.text.as_ref()?;
        let text = event.strip_prefix(&self.event[..span.start])?.strip_suffix(&self.event[span.end..])?;
        let plain = !text.is_empty() && !text.iter().any(|byte| matches!(byte, b'"' | b'\\'));
        Some((*channel, str::from_utf8(text).ok().filter(|_| plain)?))
    }
}
