//! What the readers of text formats share: line numbers, and the lines that hold no data.

/// A Markdown code fence, as is left around data that was copied from a chat or a README.
pub const CODE_FENCE: &str = "```";

/// Turns byte offsets into line numbers in one pass over a text.
pub struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    line: u32,
}

impl<'a> LineCounter<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    /// The line that holds `offset`, from 1. Offsets must not decrease between calls.
    pub fn at(&mut self, offset: usize) -> u32 {
        let passed = self.text.as_bytes().get(self.offset..offset).unwrap_or_default();
        self.line += memchr::memchr_iter(b'\n', passed).count() as u32;
        self.offset += passed.len();
        self.line
    }
}
