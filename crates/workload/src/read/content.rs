//! Loads a file: decompresses it, decodes its text and normalises its line endings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use super::error::ReadError;
use super::limits::{MAX_FILE_BYTES, MAX_ROW_BYTES, check_memory, file_too_large, row_too_large};

/// A file is read in blocks of this size, and the limits are checked after each.
const BLOCK_BYTES: u64 = 1 << 20;
/// A file is taken for JSON if it has an opening bracket within this many bytes.
const JSON_START_BYTES: usize = 64;
/// A file is binary if more than one byte in this many is a control character, beyond a few stray ones.
const BYTES_PER_CONTROL: usize = 32;
const STRAY_CONTROLS: usize = 2;

/// Files that people mistake for workloads, by their first bytes.
const WRONG_FILE_TYPES: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", "a spreadsheet or a zip archive; save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet; save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (b"BZh91", "compressed with bzip2; unpack it, or use gzip"),
    (b"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull`"),
    (b"<!DOCTYPE html", "a web page; download the raw file"),
    (b"\xff\xfe\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32; save it as UTF-8"),
];

/// A whole file in memory, decompressed.
pub enum FileContent {
    Parquet(Vec<u8>),
    Text(String),
}

/// Reads the whole file, and refuses one that is too large or is neither text nor Parquet.
pub fn load(path: &Path, notices: &mut Vec<String>) -> Result<FileContent, ReadError> {
    let mut file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > MAX_FILE_BYTES {
        return Err(file_too_large());
    }
    let mut bytes = Vec::new();
    read_block(&mut file, &mut bytes)?;
    let mut source: Box<dyn Read> = Box::new(file);
    if bytes.starts_with(b"\x1f\x8b") {
        source = Box::new(MultiGzDecoder::new(io::Cursor::new(std::mem::take(&mut bytes)).chain(source)));
        read_block(&mut source, &mut bytes)?;
    }
    let is_parquet = bytes.starts_with(b"PAR1");
    if !is_parquet {
        check_is_text(&bytes)?;
    }
    // A JSON document may be one long line. In other text, an endless line is refused before it fills the
    // memory.
    let has_short_lines =
        !is_parquet && !bytes.iter().take(JSON_START_BYTES).any(|byte| b"[{".contains(byte));
    loop {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(file_too_large());
        }
        let tail =
            bytes.len().checked_sub(MAX_ROW_BYTES).filter(|_| has_short_lines).map(|start| &bytes[start..]);
        if tail.is_some_and(|tail| memchr::memrchr2(b'\n', b'\r', tail).is_none()) {
            return Err(row_too_large(last_line(&bytes)));
        }
        if read_block(&mut source, &mut bytes)? == 0 {
            break;
        }
    }
    bytes.shrink_to_fit();
    Ok(if is_parquet {
        FileContent::Parquet(bytes)
    } else {
        FileContent::Text(normalise(decode(bytes, notices)?)?)
    })
}

/// Appends the next block to `bytes`, and returns its size.
fn read_block(source: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<usize, ReadError> {
    // With room for more than a block, `read_to_end` never has to allocate.
    bytes.try_reserve(2 * BLOCK_BYTES as usize).map_err(|_| {
        ReadError::in_file(format!(
            "there is not enough memory for more than its first {} MiB; unpacked, a workload file may hold at most \
             {} GiB",
            bytes.len() >> 20,
            MAX_FILE_BYTES >> 30
        ))
    })?;
    source.take(BLOCK_BYTES).read_to_end(bytes).map_err(unreadable)
}

fn unreadable(error: io::Error) -> ReadError {
    ReadError::in_file(format!("the file cannot be read: {error}"))
}

/// The line on which `bytes` end.
fn last_line(bytes: &[u8]) -> u32 {
    1 + memchr::memchr_iter(b'\n', bytes).count() as u32
}

/// Refuses a file whose first block shows that it is not text.
fn check_is_text(head: &[u8]) -> Result<(), ReadError> {
    if let Some((_, what)) = WRONG_FILE_TYPES.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(ReadError::in_file(format!("this is {what}")));
    }
    // In UTF-16, such bytes are halves of ordinary characters.
    let (encoding, _) = record::utf8_reader(head).map_err(unreadable)?;
    let controls = head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=25)).count();
    if encoding.is_ascii_compatible() && controls > STRAY_CONTROLS + head.len() / BYTES_PER_CONTROL {
        return Err(ReadError::in_file("this is binary data; expected JSON, CSV, Parquet or text".into()));
    }
    Ok(())
}

/// The file's text. Damaged text is an error, because replacing characters would change the prompts unnoticed.
fn decode(bytes: Vec<u8>, notices: &mut Vec<String>) -> Result<String, ReadError> {
    let (encoding, reader) = record::utf8_reader(bytes.as_slice()).map_err(unreadable)?;
    if encoding == UTF_8 {
        // The bytes are used in place, as a copy would double the memory for a large file.
        drop(reader);
        return String::from_utf8(bytes).map_err(|error| {
            let line = last_line(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
            ReadError::at_line(line, "this is not valid UTF-8, though the lines before it are".into())
        });
    }
    if encoding == WINDOWS_1252 {
        notices.push("it is not UTF-8, so it is read as Windows-1252.".into());
    }
    let text = io::read_to_string(reader).map_err(unreadable)?;
    // The reader marks damage with U+FFFD, but scraped datasets also hold that character.
    if text.contains(char::REPLACEMENT_CHARACTER)
        && encoding.decode_without_bom_handling_and_without_replacement(&bytes).is_none()
    {
        return Err(ReadError::in_file("its UTF-16 is damaged or cut short".into()));
    }
    Ok(text)
}

/// Makes every line end in `\n`, and removes characters that are not part of the data.
fn normalise(mut text: String) -> Result<String, ReadError> {
    if text.contains('\0') || text.contains('\r') || text.contains("\n\u{feff}") {
        check_memory(2 * text.len() as u64, "a copy of its text").map_err(ReadError::in_file)?;
    }
    // Fixed-width exports pad their fields with NULs.
    if text.contains('\0') {
        text = text.replace('\0', "");
    }
    if text.contains('\r') {
        for ending in ["\r\r\n", "\r\n", "\r"] {
            text = text.replace(ending, "\n");
        }
    }
    // Concatenated files have a byte-order mark where each one began, and DOS ends a file with Ctrl-Z.
    if text.contains("\n\u{feff}") {
        text = text.replace("\n\u{feff}", "\n");
    }
    text.truncate(text.trim_end_matches('\u{1a}').len());
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}
