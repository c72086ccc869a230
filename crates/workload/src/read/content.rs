//! Opens a file, decompresses it, and tells text from Parquet.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::error::ReadError;
use super::limits::FileLimits;
use super::text::Text;

/// How much of a file's start shows what it is.
const HEAD_BYTES: u64 = 64 << 10;
/// No real dataset shrinks by more than this, so a file that does is measured before it is read.
const USUAL_COMPRESSION_RATIO: u64 = 20;
/// The ratio is judged on this much of the compressed file.
const RATIO_SAMPLE_BYTES: u64 = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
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

/// A file that is ready to be read, decompressed.
pub enum FileContent {
    Parquet(File),
    Text(Text),
}

/// Opens the file, and refuses one that is too large or is neither text nor Parquet.
pub fn open(path: &Path) -> Result<(FileContent, FileLimits), ReadError> {
    let file = File::open(path).map_err(ReadError::unreadable)?;
    let metadata = file.metadata().map_err(ReadError::unreadable)?;
    let limits = FileLimits { disk_bytes: if metadata.is_file() { metadata.len() } else { u64::MAX } };
    limits.check_unpacked(metadata.len())?;
    let (mut head, mut source) = peek(file.try_clone().map_err(ReadError::unreadable)?)?;
    let is_gzip = head.starts_with(GZIP_MAGIC);
    if is_gzip {
        (head, source) = peek(MultiGzDecoder::new(source))?;
    }
    if !head.starts_with(b"PAR1") {
        check_is_text(&head)?;
        return Ok((FileContent::Text(Text::new(source, limits)), limits));
    }
    if metadata.is_file() && !is_gzip {
        return Ok((FileContent::Parquet(file), limits));
    }
    // Parquet is read from its end, which a stream does not allow.
    let mut copy = tempfile::tempfile().map_err(ReadError::temporary_file)?;
    unpack(source, limits, &mut copy)?;
    Ok((FileContent::Parquet(copy), limits))
}

/// Whether the file is gzip that shrinks far more than real data does. If so, its unpacked size has been checked.
pub fn is_highly_compressed(path: &Path, limits: FileLimits) -> Result<bool, ReadError> {
    if !path.is_file() {
        return Ok(false);
    }
    let open = || File::open(path).map_err(ReadError::unreadable);
    let usual_bytes = limits.disk_bytes.min(RATIO_SAMPLE_BYTES) * USUAL_COMPRESSION_RATIO;
    let mut sample = MultiGzDecoder::new(open()?.take(RATIO_SAMPLE_BYTES)).take(usual_bytes);
    // Copying fails on a file that is not gzip, and where the sample ends first.
    if !io::copy(&mut sample, &mut io::sink()).is_ok_and(|bytes| bytes == usual_bytes && bytes > 0) {
        return Ok(false);
    }
    unpack(MultiGzDecoder::new(open()?), limits, &mut io::sink()).map(|()| true)
}

/// The first bytes of `source`, and a reader of all of it.
fn peek(mut source: impl Read + 'static) -> Result<(Vec<u8>, Box<dyn Read>), ReadError> {
    let mut head = Vec::new();
    (&mut source).take(HEAD_BYTES).read_to_end(&mut head).map_err(ReadError::unreadable)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(source))))
}

/// Copies all of `source` to `out`, within the limit.
fn unpack(mut source: impl Read, limits: FileLimits, out: &mut impl Write) -> Result<(), ReadError> {
    let (mut block, mut total) = (vec![0; 1 << 20], 0);
    while let count @ 1.. = source.read(&mut block).map_err(ReadError::unreadable)? {
        total += count as u64;
        limits.check_unpacked(total)?;
        out.write_all(&block[..count]).map_err(ReadError::temporary_file)?;
    }
    Ok(())
}

/// Refuses a file whose first block shows that it is not text.
fn check_is_text(head: &[u8]) -> Result<(), ReadError> {
    if let Some((_, what)) = WRONG_FILE_TYPES.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(ReadError::in_file(format!("this is {what}")));
    }
    // In UTF-16, such bytes are halves of ordinary characters.
    let encoding = record::encoding_of(head);
    let controls = head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=25)).count();
    if encoding.is_ascii_compatible() && controls > STRAY_CONTROLS + head.len() / BYTES_PER_CONTROL {
        return Err(ReadError::in_file("this is binary data; expected JSON, CSV, Parquet or text".into()));
    }
    Ok(())
}

/// The file's extension in lower case, ignoring a final `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.to_string_lossy().to_ascii_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1.to_owned()
}
