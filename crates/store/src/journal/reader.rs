//! Reads the entries of one segment of a journal of any format.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::{CONTINUED_FORMAT, FORMAT, HEADER_BYTES, Item, Loss, MAGIC, body, format1, frame};
use crate::error::{Context, Error, Result};

const BUFFER_BYTES: usize = 128 << 10;

enum Frames {
    Format1(format1::Reader<Box<dyn BufRead>>),
    Format2(frame::Reader<Box<dyn BufRead>>),
}

/// Reads a journal's entries in order. What it cannot read is skipped and counted in `loss`.
pub struct Reader {
    path: PathBuf,
    /// It is the first of several segments.
    pub is_continued: bool,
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
        let Ok(mut reader) = Self::open_closed(path) else { return false };
        !reader.is_continued
            && matches!(reader.next(), Ok(None))
            && Loss { torn_bytes: 0, ..reader.loss } == Loss::default()
    }

    /// Opens a segment that is no longer written, whether or not its run is over.
    pub fn open_closed(path: &Path) -> Result<Self> {
        Self::new(path, File::open(path).context(path, "cannot be read")?)
    }

    pub(super) fn new(path: &Path, input: impl Read + 'static) -> Result<Self> {
        let mut input: Box<dyn BufRead> = Box::new(BufReader::with_capacity(BUFFER_BYTES, input));
        let mut start = Vec::new();
        input.by_ref().take(HEADER_BYTES).read_to_end(&mut start).context(path, "cannot be read")?;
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
            Some(FORMAT | CONTINUED_FORMAT) => Frames::Format2(frame::Reader::new(input)),
            None | Some(0) => {
                return Err(Error::new(path, "is not a Tokometer journal, or its header is damaged"));
            }
            Some(newer) => {
                let reason = format!(
                    "has journal format {newer}, but this Tokometer reads up to format {CONTINUED_FORMAT}; a \
                    newer version is needed, or its header is damaged"
                );
                return Err(Error::unavailable(path, reason));
            }
        };
        let is_continued = format == Some(CONTINUED_FORMAT);
        Ok(Self { path: path.to_owned(), is_continued, frames, loss: Loss::default() })
    }

    pub fn next(&mut self) -> Result<Option<Item>> {
        self.read_entry().context(&self.path, "cannot be read")
    }

    fn read_entry(&mut self) -> io::Result<Option<Item>> {
        let frames = match &mut self.frames {
            Frames::Format1(reader) => return Ok(reader.next(&mut self.loss)?.map(Item::Entry)),
            Frames::Format2(frames) => frames,
        };
        while let Some((kind, body)) = frames.next(&mut self.loss)? {
            match body::decode(kind, body) {
                Some(item) => return Ok(Some(item)),
                None => self.loss.unknown_entries += 1,
            }
        }
        Ok(None)
    }
}
