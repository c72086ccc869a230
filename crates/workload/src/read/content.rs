//! Loads a file: decompresses it, decodes its text and normalises its line endings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use super::error::ReadError;
use super::limits::{MAX_FILE_BYTES, MAX_ROW_BYTES, row_too_large};

/// A file is read in blocks of this size, and the limits are checked after each.
const BLOCK_BYTES: u64 = 1 << 20;

/// Files that people mistake for workloads, by their first bytes.
const WRONG_FILE_TYPES: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a spreadsheet or a zip archive; save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet; save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (b"BZh91", "compressed with bzip2; unpack it, or use gzip"),
    (b"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull`"),
    (b"<!DOCTYPE html", "a web page; download the raw file"),
];

pub enum FileContent {
    Parquet(Vec<u8>),
    Text(String),
}

/// Reads the whole file, and refuses one that is too large or is neither text nor Parquet.
pub fn load(path: &Path, notices: &mut Vec<String>) -> Result<FileContent, ReadError> {
    let mut file = File::open(path).map_err(unreadable)?;
    let too_large =
        || ReadError::in_file(format!("a workload file may hold at most {} GiB", MAX_FILE_BYTES >> 30));
    if file.metadata().map_err(unreadable)?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    read_block(&mut file, &mut bytes)?;
    let mut source: Box<dyn Read> = Box::new(file);
    if bytes.starts_with(b"\x1f\x8b") {
        source = Box::new(MultiGzDecoder::new(io::Cursor::new(std::mem::take(&mut bytes)).chain(source)));
        read_block(&mut source, &mut bytes)?;
    }
    let encoding = if bytes.starts_with(b"PAR1") { None } else { Some(sniff(&bytes)?) };
    // A JSON document may be one long line. In other text, an endless line is refused before it fills the
    // memory.
    let has_short_lines = encoding.is_some() && !bytes.iter().take(64).any(|byte| b"[{".contains(byte));
    loop {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large());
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
    let Some(encoding) = encoding else { return Ok(FileContent::Parquet(bytes)) };
    Ok(FileContent::Text(normalise(decode(bytes, encoding, notices)?)))
}

/// Appends the next block to `bytes`, and returns its size.
fn read_block(source: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<usize, ReadError> {
    source.take(BLOCK_BYTES).read_to_end(bytes).map_err(unreadable)
}

fn unreadable(error: io::Error) -> ReadError {
    ReadError::in_file(format!("the file cannot be read: {error}"))
}

/// The line on which `bytes` end.
fn last_line(bytes: &[u8]) -> u32 {
    1 + memchr::memchr_iter(b'\n', bytes).count() as u32
}

fn sniff(head: &[u8]) -> Result<&'static Encoding, ReadError> {
    if let Some((_, what)) = WRONG_FILE_TYPES.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(ReadError::in_file(format!("this is {what}")));
    }
    match head {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Err(ReadError::in_file("this is UTF-32; save it as UTF-8".into()))
        }
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Ok(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Ok(UTF_16BE),
        _ if head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=25)).count() > 2 + head.len() / 32 => {
            Err(ReadError::in_file("this is binary data; expected JSON, CSV, Parquet or text".into()))
        }
        _ => Ok(UTF_8),
    }
}

fn decode(
    bytes: Vec<u8>,
    encoding: &'static Encoding,
    notices: &mut Vec<String>,
) -> Result<String, ReadError> {
    if encoding != UTF_8 {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        return text
            .map(String::from)
            .ok_or_else(|| ReadError::in_file("its UTF-16 is damaged or cut short".into()));
    }
    String::from_utf8(bytes).or_else(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        if !valid.is_ascii() {
            return Err(ReadError::at_line(
                last_line(valid),
                "this is not valid UTF-8, though the lines before it are".into(),
            ));
        }
        notices.push("it is not UTF-8, so it is read as Windows-1252.".into());
        Ok(WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned())
    })
}

/// Makes every line end in `\n`, and removes characters that are not part of the data.
fn normalise(mut text: String) -> String {
    // Fixed-width exports pad their fields with NULs.
    if text.contains('\0') {
        text = text.replace('\0', "");
    }
    if text.contains('\r') {
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    // Concatenated files have a byte-order mark where each one began, and DOS ends a file with Ctrl-Z.
    if text.contains("\n\u{feff}") {
        text = text.replace("\n\u{feff}", "\n");
    }
    text.truncate(text.trim_end_matches('\u{1a}').len());
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    text
}
