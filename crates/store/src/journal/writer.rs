//! Appends entries to a journal, starts its segments, and holds in memory what the disk refuses.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use record::{Entry, Exchange};

use super::{CONTINUED_FORMAT, MAGIC, Reader, body, frame, header};
use crate::error::{Context, Result};
use crate::layout::{self, JOURNAL, SEGMENTS};

/// Buffered entries are written to the file once they reach this size.
const FLUSH_BYTES: usize = 128 << 10;
/// How much is kept in memory when writes fail, so that the figures can still be shown. Later entries are lost.
const MAX_UNSAVED_BYTES: usize = 256 << 20;
const MIN_SEGMENT_BYTES: u64 = 8 << 20;
const MAX_SEGMENT_BYTES: u64 = 256 << 20;
/// Between those limits a segment is this fraction of the journal before it, so that a long run has few files.
const SEGMENT_ONE_IN: u64 = 256;

/// The size at which a segment is full, after `earlier_bytes` of journal.
pub fn segment_bytes(earlier_bytes: u64) -> u64 {
    (earlier_bytes / SEGMENT_ONE_IN).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES)
}

/// Appends entries to the journal of a run. Clones share one journal, which stays locked until the run is closed.
#[derive(Clone)]
pub struct Journal(Arc<Mutex<Writer>>);

struct Writer {
    folder: PathBuf,
    /// The first segment, whose lock tells readers that the run is in progress.
    locked: File,
    segment: Segment,
    /// The bytes that are not in the segment yet. Its file followed by these is always the whole segment.
    unsaved: Vec<u8>,
    /// The size of all earlier segments.
    earlier_bytes: u64,
    /// Is told the index of each segment that is closed. Without it, the current segment never ends.
    closed: Option<Sender<usize>>,
    entries: u64,
}

/// The segment that is being written.
struct Segment {
    index: usize,
    file: File,
    /// Opened at the start, so that the entries can be read back even if the folder is deleted during the run.
    read_handle: Arc<File>,
    bytes: u64,
}

impl Segment {
    fn new(folder: &Path, index: usize, file: File) -> io::Result<Self> {
        Ok(Self { index, file, read_handle: File::open(layout::segment(folder, index))?.into(), bytes: 0 })
    }
}

impl Journal {
    /// Starts a journal in `folder`. `locked` is its first segment, which is empty.
    pub(crate) fn new(folder: &Path, locked: File) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Writer {
            folder: folder.to_owned(),
            segment: Segment::new(folder, 0, locked.try_clone()?)?,
            locked,
            unsaved: header(),
            earlier_bytes: 0,
            closed: None,
            entries: 0,
        }))))
    }

    /// Adds an entry. An error means that it is lost. One that the disk refuses is held in memory, and `flush` fails.
    pub fn append(&self, entry: &Entry) -> Result<()> {
        self.append_frame(body::encode(entry))
    }

    /// Adds a request whose record is not final. It is read back only if no entry follows for that request.
    pub fn append_provisional(&self, exchange: &Exchange) -> Result<()> {
        self.append_frame(body::encode_provisional(exchange))
    }

    fn append_frame(&self, encoded: io::Result<(u8, Vec<u8>)>) -> Result<()> {
        // Encoded before the lock is taken, so that a large scrape does not hold up the requests.
        let frame = encoded.and_then(|(kind, body)| frame::encode(kind, &body));
        let mut writer = self.writer();
        let frame = frame.context(&writer.folder, "its journal cannot take an entry")?;
        if writer.unsaved.len() >= MAX_UNSAVED_BYTES {
            writer.flush()?;
        }
        writer.unsaved.extend_from_slice(&frame);
        writer.entries += 1;
        if writer.unsaved.len() >= FLUSH_BYTES {
            writer.flush().ok();
        }
        Ok(())
    }

    /// Writes the buffered entries to the file, so that they survive a crash of this process. It does not sync.
    pub fn flush(&self) -> Result<()> {
        self.writer().flush()
    }

    /// From now on a segment is closed when it is full, and its index is sent to the receiver.
    pub(crate) fn start_closing_segments(&self) -> Receiver<usize> {
        let (sender, receiver) = mpsc::channel();
        self.writer().closed = Some(sender);
        receiver
    }

    /// Makes the current segment the last, and disconnects that receiver.
    pub(crate) fn stop_closing_segments(&self) {
        self.writer().closed = None;
    }

    pub(crate) fn current_segment(&self) -> usize {
        self.writer().segment.index
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.writer().entries == 0
    }

    pub(crate) fn unlock(&self) {
        self.writer().locked.unlock().ok();
    }

    /// Reads back every entry of the current segment, also those that the disk refused.
    pub(crate) fn read_current_segment(&self) -> Result<Reader> {
        let mut writer = self.writer();
        writer.flush().ok();
        let file = ReadAt { file: Arc::clone(&writer.segment.read_handle), offset: 0 };
        let input = file.take(writer.segment.bytes).chain(Cursor::new(writer.unsaved.clone()));
        Reader::new(&writer.path(), input)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    fn path(&self) -> PathBuf {
        layout::segment(&self.folder, self.segment.index)
    }

    fn flush(&mut self) -> Result<()> {
        let buffered = self.unsaved.len();
        let written = write_and_remove(&mut self.unsaved, &mut self.segment.file);
        self.segment.bytes += (buffered - self.unsaved.len()) as u64;
        written.context(&self.path(), "cannot be written")?;
        if self.closed.is_some() && self.segment.bytes >= segment_bytes(self.earlier_bytes) {
            // After a failure the segment just goes on, and the next flush tries again.
            self.start_next_segment().ok();
        }
        Ok(())
    }

    fn start_next_segment(&mut self) -> io::Result<()> {
        let index = self.segment.index + 1;
        if !self.folder.join(SEGMENTS).is_dir() {
            fs::create_dir(self.folder.join(SEGMENTS))?;
        }
        let next = Segment::new(&self.folder, index, File::create(layout::segment(&self.folder, index))?)?;
        if index == 1 {
            // The handle that is held may only be able to append.
            let first = File::options().write(true).open(self.folder.join(JOURNAL))?;
            first.write_all_at(&CONTINUED_FORMAT.to_le_bytes(), MAGIC.len() as u64)?;
        }
        let full = std::mem::replace(&mut self.segment, next);
        self.earlier_bytes += full.bytes;
        self.unsaved.extend(header());
        if let Some(closed) = &self.closed {
            closed.send(full.index).ok();
        }
        Ok(())
    }
}

/// Reads a file from its start, however many others read it too.
struct ReadAt {
    file: Arc<File>,
    offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&read| self.offset += read as u64)
    }
}

/// Like `write_all`, but leaves in `bytes` exactly what was not written.
fn write_and_remove(bytes: &mut Vec<u8>, to: &mut impl Write) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => drop(bytes.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_full_disk_refuses_stays_in_memory() {
        let whole: Vec<u8> = (0..100).collect();
        let (mut unsaved, mut disk) = (whole.clone(), [0; 30]);
        assert!(write_and_remove(&mut unsaved, &mut disk.as_mut_slice()).is_err());
        assert_eq!([disk.as_slice(), &unsaved].concat(), whole);
    }
}
