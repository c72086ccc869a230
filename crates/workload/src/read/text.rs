//! A window that slides over a text file, with its encoding and its line endings made uniform.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::error::ReadError;
use super::limits::{FileLimits, MAX_ROW_BYTES, check_row_size, row_too_large};

/// A Markdown code fence, as is left around data that was copied from a chat or a README.
pub const CODE_FENCE: &str = "```";

/// The file is read in blocks of this size.
const BLOCK_BYTES: u64 = 256 << 10;
/// How much of a file's start is searched for its header.
const HEAD_BYTES: usize = 1 << 20;
/// The most characters that wait at the end of a block for the next one to show what they are.
const MAX_HELD_CHARS: usize = 64;

/// The text of a file from some position on, as far as it has been read. Every line ends in `\n`.
pub struct Text {
    source: Box<dyn Read>,
    limits: FileLimits,
    unpacked_bytes: u64,
    has_ended: bool,
    /// `None` while all has been ASCII, which every encoding but UTF-16 reads alike.
    decoder: Option<Decoder>,
    /// The end of the last block, if it may be a part of a line ending or of the file's padding.
    held: String,
    /// Whether the next block starts a line.
    is_at_line_start: bool,
    window: String,
    /// The position in `window`, and in the file's lines.
    start: usize,
    line: u32,
    column: usize,
}

impl Text {
    pub fn new(source: Box<dyn Read>, limits: FileLimits) -> Self {
        Self {
            source,
            limits,
            unpacked_bytes: 0,
            has_ended: false,
            decoder: None,
            held: String::new(),
            is_at_line_start: true,
            window: String::new(),
            start: 0,
            line: 1,
            column: 0,
        }
    }

    /// The text from the position to the end of what has been read.
    pub fn rest(&self) -> &str {
        &self.window[self.start..]
    }

    /// The line of the position, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The bytes on that line before the position.
    pub fn column(&self) -> usize {
        self.column
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.decoder.as_ref().map_or(UTF_8, Decoder::encoding)
    }

    /// Moves the position forward within [`rest`](Self::rest).
    pub fn advance(&mut self, bytes: usize) {
        let passed = &self.window.as_bytes()[self.start..self.start + bytes];
        self.line = self.line.saturating_add(count_lines(passed));
        self.column = memchr::memrchr(b'\n', passed).map_or(self.column + bytes, |at| bytes - at - 1);
        self.start += bytes;
    }

    /// [`rest`](Self::rest), with at least `bytes` in it unless the file ends first.
    pub fn at_least(&mut self, bytes: usize) -> Result<&str, ReadError> {
        while self.rest().len() < bytes && !self.has_ended {
            self.read_block()?;
        }
        Ok(self.rest())
    }

    pub fn head(&mut self) -> Result<&str, ReadError> {
        self.at_least(HEAD_BYTES)
    }

    /// Reads more for a row that does not end within [`rest`](Self::rest). Returns whether there was any.
    ///
    /// The text grows by half, so that parsing a long row again each time costs little.
    pub fn extend_row(&mut self) -> Result<bool, ReadError> {
        let known = self.rest().len();
        if known > MAX_ROW_BYTES {
            return Err(row_too_large(self.line));
        }
        Ok(self.at_least((known + known / 2).min(MAX_ROW_BYTES) + 1)?.len() > known)
    }

    /// The length of the line at the position, with its ending; 0 at the end of the file.
    pub fn line_length(&mut self) -> Result<usize, ReadError> {
        loop {
            if let Some(at) = memchr::memchr(b'\n', self.rest().as_bytes()) {
                return check_row_size(self.line, &self.rest()[..at]).map(|()| at + 1);
            }
            if !self.extend_row()? {
                return Ok(self.rest().len());
            }
        }
    }

    /// Moves past all characters that `is_skipped`, and returns the next one.
    pub fn skip(&mut self, is_skipped: impl Fn(char) -> bool) -> Result<Option<char>, ReadError> {
        loop {
            let rest = self.at_least(1)?;
            let after = rest.trim_start_matches(&is_skipped);
            let (skipped, next) = (rest.len() - after.len(), after.chars().next());
            self.advance(skipped);
            if next.is_some() || skipped == 0 {
                return Ok(next);
            }
        }
    }

    fn read_block(&mut self) -> Result<(), ReadError> {
        let (mut bytes, is_first) = (Vec::with_capacity(BLOCK_BYTES as usize), self.unpacked_bytes == 0);
        let mut read = |bytes: &mut _, count| {
            (&mut self.source).take(count).read_to_end(bytes).map_err(ReadError::unreadable)
        };
        self.has_ended = read(&mut bytes, BLOCK_BYTES)? < BLOCK_BYTES as usize;
        if self.decoder.is_none() && (is_first || !bytes.is_ascii()) {
            // The character that decides the encoding may start at the very end.
            read(&mut bytes, 3)?;
            let encoding =
                record::encoding_of(&bytes[if is_first { 0 } else { Encoding::ascii_valid_up_to(&bytes) }..]);
            let is_decided = !encoding.is_ascii_compatible()
                || Encoding::ascii_valid_up_to(&bytes) < bytes.len().min(BLOCK_BYTES as usize);
            match is_decided {
                true => self.decoder = Some(encoding.new_decoder_without_bom_handling()),
                false => self.put_back(bytes.split_off(bytes.len().min(BLOCK_BYTES as usize))),
            }
        }
        self.unpacked_bytes += bytes.len() as u64;
        self.limits.check_unpacked(self.unpacked_bytes)?;
        let text = self.decode(&bytes)?;
        let text = self.normalise(text);
        self.window.drain(..std::mem::take(&mut self.start));
        self.window.push_str(&text);
        Ok(())
    }

    fn put_back(&mut self, bytes: Vec<u8>) {
        let source = std::mem::replace(&mut self.source, Box::new(std::io::empty()));
        self.source = Box::new(std::io::Cursor::new(bytes).chain(source));
    }

    /// Damaged text is an error, because replacing characters would change the prompts unnoticed.
    fn decode(&mut self, bytes: &[u8]) -> Result<String, ReadError> {
        let mut text = std::mem::take(&mut self.held);
        let Some(decoder) = &mut self.decoder else {
            return Ok(text + &String::from_utf8_lossy(bytes));
        };
        text.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default());
        match decoder.decode_to_string_without_replacement(bytes, &mut text, self.has_ended).0 {
            DecoderResult::InputEmpty => Ok(text),
            _ if self.encoding() == UTF_8 => {
                let lines = count_lines(self.rest().as_bytes()) + count_lines(text.as_bytes());
                let what = "this is not valid UTF-8, though the lines before it are";
                Err(ReadError::at_line(self.line.saturating_add(lines), what.into()))
            }
            _ => Err(ReadError::in_file("its UTF-16 is damaged or cut short".into())),
        }
    }

    /// Makes every line end in `\n`, and removes characters that are not part of the data.
    fn normalise(&mut self, mut text: String) -> String {
        // Fixed-width exports pad their fields with NULs.
        if text.contains('\0') {
            text = text.replace('\0', "");
        }
        // DOS ends a file with Ctrl-Z.
        let undecided = text.len() - text.trim_end_matches(['\r', '\u{1a}']).len();
        match self.has_ended {
            true => text.truncate(text.trim_end_matches('\u{1a}').len()),
            false => self.held = text.split_off(text.len() - undecided.min(MAX_HELD_CHARS)),
        }
        if text.contains('\r') {
            for ending in ["\r\r\n", "\r\n", "\r"] {
                text = text.replace(ending, "\n");
            }
        }
        // Concatenated files have a byte-order mark where each one began.
        if !text.is_ascii() {
            let text_of_lines =
                if self.is_at_line_start { text.trim_start_matches('\u{feff}') } else { &text };
            text = text_of_lines.replace("\n\u{feff}", "\n");
        }
        self.is_at_line_start = text.ends_with('\n') || (text.is_empty() && self.is_at_line_start);
        text
    }
}

pub fn count_lines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(bytes: Vec<u8>) -> String {
        let mut text = Text::new(Box::new(std::io::Cursor::new(bytes)), FileLimits { disk_bytes: u64::MAX });
        text.at_least(usize::MAX).unwrap().to_owned()
    }

    #[test]
    fn the_end_of_a_block_changes_nothing_wherever_it_falls() {
        let cases: [(&[u8], &str); 6] = [
            (b"\r\r\nb\r\n\r\nc\r", "\nb\n\nc\n"),
            ("\n\u{feff}世界".as_bytes(), "\n世界"),
            ("😀 é".as_bytes(), "😀 é"),
            (b"\xa35 caf\xe9", "£5 café"),
            (b"b\0\0\r\0\nc\x1a\x1a", "b\nc"),
            (b"\x1ab", "\u{1a}b"),
        ];
        for (bytes, wanted) in cases {
            for before in
                (1..=2).flat_map(|blocks| (0..12).map(move |back| blocks * BLOCK_BYTES as usize + 4 - back))
            {
                let text = read_all([&vec![b'a'; before], bytes].concat());
                assert_eq!(&text[before - 1..], format!("a{wanted}"), "after {before} bytes");
            }
        }
    }

    #[test]
    fn utf16_is_decoded_across_blocks() {
        let text = "ab 世界 😀\n".repeat(50_000);
        assert!(read_all(text.encode_utf16().flat_map(u16::to_le_bytes).collect()) == text);
    }
}
