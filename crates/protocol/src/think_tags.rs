//! Finds `<think>…</think>` in answer text that arrives in arbitrary pieces.

const OPENING_TAG: &[u8] = b"<think>";
const CLOSING_TAG: &[u8] = b"</think>";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// So far there was only white space, and then this many bytes of the opening tag.
    Opening(usize),
    /// No opening tag came. A chat template may have written it, so a closing tag still counts.
    Unopened,
    /// Between the tags.
    Inside,
    /// Only white space has followed the closing tag.
    Closed,
    /// The rest is answer text, including any tags.
    Answering,
}

/// What a piece of text turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TextClass {
    /// It holds no answer text.
    pub is_reasoning: bool,
    /// All earlier pieces, which were classed as answer text, turn out to be reasoning.
    pub earlier_was_reasoning: bool,
}

/// Tracks where a reply's inline reasoning ends and its answer starts.
pub(crate) struct ThinkTags {
    state: State,
    /// How many bytes of the closing tag the text ends in.
    closing_tag_matched: usize,
    bytes: usize,
    chars: usize,
    /// Where the answer starts, in bytes and characters.
    answer_start: (usize, usize),
    /// How many of the characters before the answer belong to the tags.
    tag_chars: usize,
}

impl ThinkTags {
    pub fn new() -> Self {
        Self {
            state: State::Opening(0),
            closing_tag_matched: 0,
            bytes: 0,
            chars: 0,
            answer_start: (0, 0),
            tag_chars: 0,
        }
    }

    /// The server separates reasoning itself, so tags in its answer are only text.
    pub fn disable(&mut self) {
        if matches!(self.state, State::Opening(_) | State::Unopened) {
            self.state = State::Answering;
        }
    }

    /// A tool call has begun, so any inline reasoning is over.
    pub fn end_reasoning(&mut self) {
        self.state = State::Answering;
    }

    /// Reads the next piece of text.
    pub fn push(&mut self, text: &str) -> TextClass {
        let mut earlier_was_reasoning = false;
        for &byte in text.as_bytes() {
            self.bytes += 1;
            // Every byte but a UTF-8 continuation byte starts a character.
            self.chars += usize::from(byte & 0xc0 != 0x80);
            if self.state == State::Answering {
                continue;
            }
            self.closing_tag_matched = if byte == CLOSING_TAG[self.closing_tag_matched] {
                self.closing_tag_matched + 1
            } else {
                usize::from(byte == b'<')
            };
            let next = match self.state {
                State::Closed if byte.is_ascii_whitespace() => State::Closed,
                State::Closed => State::Answering,
                _ if self.closing_tag_matched == CLOSING_TAG.len() => {
                    (self.closing_tag_matched, self.tag_chars) = (0, self.tag_chars + CLOSING_TAG.len());
                    earlier_was_reasoning = true;
                    State::Closed
                }
                State::Opening(0) if byte.is_ascii_whitespace() => State::Opening(0),
                State::Opening(seen) if byte != OPENING_TAG[seen] => State::Unopened,
                State::Opening(seen) if seen + 1 < OPENING_TAG.len() => State::Opening(seen + 1),
                State::Opening(_) => {
                    self.tag_chars = OPENING_TAG.len();
                    earlier_was_reasoning = true;
                    State::Inside
                }
                same => same,
            };
            if matches!(next, State::Inside | State::Closed) {
                self.answer_start = (self.bytes, self.chars);
            }
            self.state = next;
        }
        TextClass { is_reasoning: matches!(self.state, State::Inside | State::Closed), earlier_was_reasoning }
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
