//! Appends entries to a journal, and holds in memory what the disk refuses.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use record::Entry;

use super::{Reader, body, frame, header};
use crate::error::{At, Result};

const WRITE_AT: usize = 128 << 10;
/// What is kept in memory once the disk refuses it, so that the figures can still be shown.
const MAX_UNSAVED: usize = 256 << 20;

/// The writing end. Clones share one file, which stays locked until the run is closed.
#[derive(Clone)]
pub struct Journal(Arc<Mutex<Writer>>);

struct Writer {
    path: PathBuf,
    file: File,
    /// Opened at the start, so that the figures survive the removal of the folder.
    reading: File,
    /// The file and these bytes together are always the whole journal.
    unsaved: Vec<u8>,
    entries: u64,
}

impl Journal {
    /// Fails if the file exists, so of two runs that race for a folder only one gets it.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        // Some cluster file systems have no locks; a run there is merely unguarded.
        file.try_lock().ok();
        let reading = File::open(path)?;
        let unsaved = header();
        Ok(Self(Arc::new(Mutex::new(Writer { path: path.to_owned(), file, reading, unsaved, entries: 0 }))))
    }

    /// Adds an entry. After an error the entry is still held in memory, and the run should stop.
    pub fn append(&self, entry: &Entry) -> Result<()> {
        // Encoded before the lock is taken, so that a large scrape does not hold up the requests.
        let frame = body::encode(entry).and_then(|(kind, body)| frame::encode(kind, &body));
        let mut writer = self.writer();
        let frame = frame.at(&writer.path, "cannot take an entry")?;
        if writer.unsaved.len() < MAX_UNSAVED {
            writer.unsaved.extend_from_slice(&frame);
            writer.entries += 1;
        }
        if writer.unsaved.len() >= WRITE_AT { writer.flush() } else { Ok(()) }
    }

    /// Hands all entries to the system, after which they outlive this process.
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
            .reading
            .rewind()
            .and_then(|()| writer.reading.try_clone())
            .at(&writer.path, "cannot be read")?;
        Reader::new(&writer.path, file.chain(Cursor::new(writer.unsaved.clone())))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    fn flush(&mut self) -> Result<()> {
        drain(&mut self.unsaved, &mut self.file).at(&self.path, "cannot be written")
    }
}

/// Like `write_all`, but leaves in `bytes` exactly what was not written.
fn drain(bytes: &mut Vec<u8>, to: &mut impl Write) -> io::Result<()> {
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
        assert!(drain(&mut unsaved, &mut disk.as_mut_slice()).is_err());
        assert_eq!([disk.as_slice(), &unsaved].concat(), whole);
    }
}
