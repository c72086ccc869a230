//! Records that are written once and read many times, in a temporary file as soon as they are many.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// This much stays in memory, so a small workload never touches the disk.
const MAX_BUFFERED_BYTES: usize = 4 << 20;
/// How much is read at once while records are read in order, and after a jump.
const READ_AHEAD_BYTES: usize = 64 << 10;
const JUMP_READ_BYTES: usize = 512;
/// Each record follows its length.
const LENGTH_BYTES: usize = size_of::<u32>();

/// Bytes that grow at the end. The file has no name, so not even a kill leaves it behind.
#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    file_bytes: u64,
    /// The bytes after those in the file. No record lies partly in each.
    tail: Vec<u8>,
}

/// The part of a spool's file that one reader saw last.
#[derive(Default)]
pub struct ReadBuffer {
    offset: u64,
    bytes: Vec<u8>,
}

impl Spool {
    /// The offset of the next record.
    pub fn end(&self) -> u64 {
        self.file_bytes + self.tail.len() as u64
    }

    pub fn is_in_memory(&self) -> bool {
        self.file.is_none()
    }

    /// Appends a record, and returns its offset.
    pub fn push(&mut self, record: &impl Serialize) -> io::Result<u64> {
        let offset = self.push_bytes(&[0; LENGTH_BYTES])?;
        let start = self.tail.len();
        self.tail = postcard::to_extend(record, std::mem::take(&mut self.tail)).map_err(io::Error::other)?;
        let length = u32::try_from(self.tail.len() - start).map_err(io::Error::other)?;
        self.tail[start - LENGTH_BYTES..start].copy_from_slice(&length.to_le_bytes());
        Ok(offset)
    }

    /// Appends bytes without a length, and returns their offset.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> io::Result<u64> {
        if self.tail.len() >= MAX_BUFFERED_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&self.tail)?;
            self.file_bytes += self.tail.len() as u64;
            self.tail.clear();
        }
        let offset = self.end();
        self.tail.extend_from_slice(bytes);
        Ok(offset)
    }

    /// The record at `offset`.
    pub fn record<T: DeserializeOwned>(&self, offset: u64, buffer: &mut ReadBuffer) -> io::Result<T> {
        let length = self.length(offset, buffer)?;
        postcard::from_bytes(self.bytes(offset + LENGTH_BYTES as u64, length, buffer)?)
            .map_err(io::Error::other)
    }

    /// The offset of the record after the one at `offset`.
    pub fn after(&self, offset: u64, buffer: &mut ReadBuffer) -> io::Result<u64> {
        Ok(offset + (LENGTH_BYTES + self.length(offset, buffer)?) as u64)
    }

    fn length(&self, offset: u64, buffer: &mut ReadBuffer) -> io::Result<usize> {
        Ok(u32::from_le_bytes(self.array(offset, buffer)?) as usize)
    }

    pub fn array<const N: usize>(&self, offset: u64, buffer: &mut ReadBuffer) -> io::Result<[u8; N]> {
        self.bytes(offset, N, buffer)?.try_into().map_err(io::Error::other)
    }

    pub fn bytes<'a>(
        &'a self,
        offset: u64,
        count: usize,
        buffer: &'a mut ReadBuffer,
    ) -> io::Result<&'a [u8]> {
        let (bytes, start) = match &self.file {
            Some(file) if offset < self.file_bytes => {
                let buffered = buffer.offset..=buffer.offset + buffer.bytes.len() as u64;
                if !buffered.contains(&offset) || !buffered.contains(&(offset + count as u64)) {
                    // The rest of a long record after a jump is no sign that the next one is wanted.
                    let is_in_order =
                        buffered.contains(&offset) && offset > buffer.offset + LENGTH_BYTES as u64;
                    let ahead = if is_in_order { READ_AHEAD_BYTES } else { JUMP_READ_BYTES };
                    buffer.bytes.resize(((count + ahead) as u64).min(self.file_bytes - offset) as usize, 0);
                    buffer.offset = offset;
                    file.read_exact_at(&mut buffer.bytes, offset)?;
                }
                (&buffer.bytes, offset - buffer.offset)
            }
            _ => (&self.tail, offset - self.file_bytes),
        };
        bytes.get(start as usize..start as usize + count).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_back_in_any_order_from_the_file_and_from_memory() {
        let text = |index: usize| index.to_string().repeat(index * index % 5000);
        let mut spool = Spool::default();
        let offsets: Vec<_> = (0..2000).map(|index| spool.push(&text(index)).unwrap()).collect();
        assert!(!spool.is_in_memory() && !spool.tail.is_empty());
        let mut buffer = ReadBuffer::default();
        for index in (0..2000).chain((0..2000).map(|step| step * 777 % 2000)) {
            assert_eq!(spool.record::<String>(offsets[index], &mut buffer).unwrap(), text(index));
            let next = offsets.get(index + 1).copied().unwrap_or(spool.end());
            assert_eq!(spool.after(offsets[index], &mut buffer).unwrap(), next);
        }
    }
}
