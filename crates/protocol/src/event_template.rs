//! Skips JSON parsing for an event that differs from an earlier one only in its text.
//!
//! Most servers send token events that are identical apart from the text. Comparing the bytes before and after the
//! text is then enough to read an event, and much cheaper than parsing it.

use std::hint::black_box;
use std::ops::Range;

use crate::reply::Channel;

/// A longer event carries more than text, so it is unlikely to repeat and is not worth copying.
const MAX_TEMPLATE_BYTES: usize = 1024;
const CACHE_LINE_BYTES: usize = 64;

/// The last event that was parsed and held nothing but text.
#[derive(Default)]
pub(crate) struct EventTemplate {
    event: Vec<u8>,
    /// The text's channel, and its byte range in `event`.
    text: Option<(Channel, Range<usize>)>,
}

impl EventTemplate {
    /// Makes `event` the template. It held only text, which lies in memory at `address`.
    pub fn learn(&mut self, event: &[u8], channel: Channel, address: Range<usize>) {
        let base = event.as_ptr().addr();
        // Text with escapes was copied while parsing. Its address is then outside the event, and its position
        // unknown.
        if base <= address.start && address.end <= base + event.len() && event.len() <= MAX_TEMPLATE_BYTES {
            self.event.clear();
            self.event.extend_from_slice(event);
            self.text = Some((channel, address.start - base..address.end - base));
        }
    }

    /// Brings the template into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        black_box(
            self.event
                .iter()
                .step_by(CACHE_LINE_BYTES)
                .chain(self.event.last())
                .fold(0, |all, byte| all | byte),
        );
    }

    /// The text of `event`, if the rest of it equals the template and the text needs no unescaping.
    pub fn match_text<'a>(&self, event: &'a [u8]) -> Option<(Channel, &'a str)> {
        let (channel, span) = self.text.as_ref()?;
        let text = event.strip_prefix(&self.event[..span.start])?.strip_suffix(&self.event[span.end..])?;
        let is_unescaped = !text.is_empty() && !text.iter().any(|byte| matches!(byte, b'"' | b'\\'));
        Some((*channel, str::from_utf8(text).ok().filter(|_| is_unescaped)?))
    }
}
