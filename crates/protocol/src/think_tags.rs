//! Finds `<think>…</think>` in answer text that arrives in arbitrary pieces.

const OPEN: &[u8] = b"<think>";
const CLOSE: &[u8] = b"</think>";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing but white space, and this many bytes of the opening tag.
    Opening(usize),
    /// No opening tag came. A chat template may have written it, so a closing tag still counts.
    Unopened,
    Inside,
    /// Only white space has followed the closing tag.
    Closed,
    Answering,
}

/// What a piece of text turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// It holds no answer text.
    pub reasoning: bool,
    /// All earlier pieces, which passed for an answer, were reasoning.
    pub so_were_earlier: bool,
}

pub(crate) struct ThinkTags {
    state: State,
    /// How many bytes of the closing tag the text ends in.
    closing: usize,
    bytes: usize,
    chars: usize,
    /// Where the answer starts, in bytes and characters.
    answer_start: (usize, usize),
    tag_chars: usize,
}

impl ThinkTags {
    pub fn new() -> Self {
        Self { state: State::Opening(0), closing: 0, bytes: 0, chars: 0, answer_start: (0, 0), tag_chars: 0 }
    }

    /// The server separates reasoning itself, so tags in its answer are only text.
    pub fn disable(&mut self) {
        if matches!(self.state, State::Opening(_) | State::Unopened) {
            self.state = State::Answering;
        }
    }

    pub fn push(&mut self, text: &str) -> Verdict {
        let mut so_were_earlier = false;
        for &byte in text.as_bytes() {
            self.bytes += 1;
            self.chars += usize::from(byte & 0xc0 != 0x80);
            if self.state == State::Answering {
                continue;
            }
            self.closing =
                if byte == CLOSE[self.closing] { self.closing + 1 } else { usize::from(byte == b'<') };
            let next = match self.state {
                State::Closed if byte.is_ascii_whitespace() => State::Closed,
                State::Closed => State::Answering,
                _ if self.closing == CLOSE.len() => {
                    (self.closing, self.tag_chars) = (0, self.tag_chars + CLOSE.len());
                    so_were_earlier = true;
                    State::Closed
                }
                State::Opening(0) if byte.is_ascii_whitespace() => State::Opening(0),
                State::Opening(seen) if byte != OPEN[seen] => State::Unopened,
                State::Opening(seen) if seen + 1 < OPEN.len() => State::Opening(seen + 1),
                State::Opening(_) => {
                    self.tag_chars = OPEN.len();
                    so_were_earlier = true;
                    State::Inside
                }
                same => same,
            };
            if matches!(next, State::Inside | State::Closed) {
                self.answer_start = (self.bytes, self.chars);
            }
            self.state = next;
        }
        Verdict { reasoning: matches!(self.state, State::Inside | State::Closed), so_were_earlier }
    }

    /// The bytes before the answer, tags included.
    pub fn reasoning_bytes(&self) -> usize {
        self.answer_start.0
    }

    /// The characters of reasoning, without the tags, and of the answer.
    pub fn split_chars(&self) -> (usize, usize) {
        (self.answer_start.1 - self.tag_chars, self.chars - self.answer_start.1)
    }
}
