//! Reads the entries of a journal of any format.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use record::Entry;

use super::{FORMAT, Loss, MAGIC, body, format1, frame, header};
use crate::error::{Context, Error, Result};

const BUFFER_BYTES: usize = 128 << 10;

enum Frames {
    Format1(format1::Reader<Box<dyn BufRead>>),
    Format2(frame::Reader<Box<dyn BufRead>>),
}

/// Reads a journal's entries in order. What it cannot read is skipped and counted in `loss`.
pub struct Reader {
    path: PathBuf,
    frames: Frames,
    /// Complete once all entries have been read.
    pub loss: Loss,
}

impl Reader {
    /// Opens the journal of a run that is over.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).context(path, "cannot be read")?;
        if let Err(TryLockError::WouldBlock) = file.try_lock_shared() {
            return Err(Error::unavailable(
                path,
                "the run is still being written; wait for it to end, or stop it",
            ));
        }
        Self::new(path, file)
    }

    /// Whether the journal is known to end before its first whole entry. A damaged one may have had entries.
    pub fn has_no_entries(path: &Path) -> bool {
        let Some(mut reader) = File::open(path).ok().and_then(|file| Self::new(path, file).ok()) else {
            return false;
        };
        matches!(reader.next(), Ok(None)) && Loss { torn_bytes: 0, ..reader.loss } == Loss::default()
    }

    pub(super) fn new(path: &Path, input: impl Read + 'static) -> Result<Self> {
        let mut input: Box<dyn BufRead> = Box::new(BufReader::with_capacity(BUFFER_BYTES, input));
        let mut start = Vec::new();
        input.by_ref().take(header().len() as u64).read_to_end(&mut start).context(path, "cannot be read")?;
        let format = match start.strip_prefix(MAGIC).map(<[u8; 4]>::try_from) {
            Some(Ok(format)) => Some(u32::from_le_bytes(format)),
            // The crash came before the header was whole.
            Some(Err(_)) => Some(FORMAT),
            None if MAGIC.starts_with(&start) => Some(FORMAT),
            // The header never reached the disk. Its zeros are put back, so that they are counted as lost bytes.
            None if start.iter().all(|&byte| byte == 0) => {
                input = Box::new(Cursor::new(start).chain(input));
                Some(FORMAT)
            }
            None => None,
        };
        let frames = match format {
            Some(1) => Frames::Format1(format1::Reader::new(input)),
            Some(FORMAT) => Frames::Format2(frame::Reader::new(input)),
            None | Some(0) => {
                return Err(Error::new(path, "is not a Tokometer journal, or its header is damaged"));
            }
            Some(newer) => {
                let reason = format!(
                    "has journal format {newer}, but this Tokometer reads up to format {FORMAT}; a newer \
                    version is needed, or its header is damaged"
                );
                return Err(Error::unavailable(path, reason));
            }
        };
        Ok(Self { path: path.to_owned(), frames, loss: Loss::default() })
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        self.read_entry().context(&self.path, "cannot be read")
    }

    fn read_entry(&mut self) -> io::Result<Option<Entry>> {
        let frames = match &mut self.frames {
            Frames::Format1(reader) => return reader.next(&mut self.loss),
            Frames::Format2(frames) => frames,
        };
        while let Some((kind, body)) = frames.next(&mut self.loss)? {
            match body::decode(kind, body) {
                Some(entry) => return Ok(Some(entry)),
                None => self.loss.unknown_entries += 1,
            }
        }
        Ok(None)
    }
}
