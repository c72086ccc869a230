//! Appends entries to a journal, and holds in memory what the disk refuses.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use record::Entry;

use super::{Reader, body, frame, header};
use crate::error::{Context, Result};

/// Buffered entries are written to the file once they reach this size.
const FLUSH_BYTES: usize = 128 << 10;
/// How much is kept in memory when writes fail, so that the figures can still be shown. Later entries are dropped.
const MAX_UNSAVED_BYTES: usize = 256 << 20;

/// Appends entries to the journal of a run. Clones share one file, which stays locked until the run is closed.
#[derive(Clone)]
pub struct Journal(Arc<Mutex<Writer>>);

struct Writer {
    path: PathBuf,
    file: File,
    /// Opened at the start, so that the entries can be read back even if the folder is deleted during the run.
    read_handle: File,
    /// The bytes that are not in the file yet. The file followed by these is always the whole journal.
    unsaved: Vec<u8>,
    entries: u64,
}

impl Journal {
    /// Starts a journal in `file`, the empty file at `path`. Its lock tells readers that the run is in progress.
    pub(crate) fn new(path: &Path, file: File) -> io::Result<Self> {
        let read_handle = File::open(path)?;
        let unsaved = header();
        Ok(Self(Arc::new(Mutex::new(Writer {
            path: path.to_owned(),
            file,
            read_handle,
            unsaved,
            entries: 0,
        }))))
    }

    /// Adds an entry. After an error the entry is still held in memory, and the run should stop.
    pub fn append(&self, entry: &Entry) -> Result<()> {
        // Encoded before the lock is taken, so that a large scrape does not hold up the requests.
        let frame = body::encode(entry).and_then(|(kind, body)| frame::encode(kind, &body));
        let mut writer = self.writer();
        let frame = frame.context(&writer.path, "cannot take an entry")?;
        if writer.unsaved.len() < MAX_UNSAVED_BYTES {
            writer.unsaved.extend_from_slice(&frame);
            writer.entries += 1;
        }
        if writer.unsaved.len() >= FLUSH_BYTES { writer.flush() } else { Ok(()) }
    }

    /// Writes the buffered entries to the file, so that they survive a crash of this process. It does not sync.
    pub fn flush(&self) -> Result<()> {
        self.writer().flush()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.writer().entries == 0
    }

    pub(crate) fn unlock(&self) {
        self.writer().file.unlock().ok();
    }

    /// Reads back every entry, also those that the disk refused.
    pub(crate) fn read(&self) -> Result<Reader> {
        let mut writer = self.writer();
        writer.flush().ok();
        let file = writer
            .read_handle
            .rewind()
            .and_then(|()| writer.read_handle.try_clone())
            .context(&writer.path, "cannot be read")?;
        Reader::new(&writer.path, file.chain(Cursor::new(writer.unsaved.clone())))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    fn flush(&mut self) -> Result<()> {
        write_and_remove(&mut self.unsaved, &mut self.file).context(&self.path, "cannot be written")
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
