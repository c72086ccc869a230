//! The append-only file that holds a run's entries until they are in Parquet.
//!
//! It opens with `MAGIC` and the format. Each entry follows as its length, its CRC-32 and its postcard
//! encoding. Numbers outside the encoding are 32 bits, little-endian.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use record::Entry;

use crate::error::{At, Error, Result, check_format};

const MAGIC: &[u8; 12] = b"tokojournal\n";
const FRAME_HEADER: usize = 8;
const WRITE_AT: usize = 128 << 10;
/// What is kept in memory once the disk refuses it, so that the figures can still be shown.
const MOST_UNSAVED: usize = 256 << 20;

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
        let unsaved = [MAGIC.as_slice(), &record::FORMAT.to_le_bytes()].concat();
        Ok(Self(Arc::new(Mutex::new(Writer { path: path.to_owned(), file, reading, unsaved, entries: 0 }))))
    }

    /// Adds an entry. After an error the entry is still held in memory, and the run should stop.
    pub fn append(&self, entry: &Entry) -> Result<()> {
        let mut writer = self.writer();
        if writer.unsaved.len() < MOST_UNSAVED {
            frame(entry, &mut writer.unsaved).at(&writer.path, "cannot take an entry")?;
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

fn frame(entry: &Entry, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.extend([0; FRAME_HEADER]);
    let encoded = postcard::to_io(entry, &mut *out).map(drop).map_err(io::Error::other);
    let length =
        encoded.and_then(|()| u32::try_from(out.len() - start - FRAME_HEADER).map_err(io::Error::other));
    let length = length.inspect_err(|_| out.truncate(start))?;
    let (header, body) = out[start..].split_at_mut(FRAME_HEADER);
    header[..4].copy_from_slice(&length.to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    Ok(())
}

/// The end of a journal that could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loss {
    pub bytes: u64,
    /// It is what a crash leaves: part of one entry, or zeros. Otherwise the file was damaged.
    pub torn: bool,
}

/// The reading end, which stops at the first entry that is not whole.
pub struct Reader {
    path: PathBuf,
    input: BufReader<Box<dyn Read>>,
    body: Vec<u8>,
    pub loss: Option<Loss>,
}

impl Reader {
    /// Opens the journal of a run that is over.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path, "cannot be read")?;
        if let Err(TryLockError::WouldBlock) = file.try_lock_shared() {
            return Err(Error::passing(
                path,
                "the run is still being written; wait for it to end, or stop it",
            ));
        }
        Self::new(path, file)
    }

    fn new(path: &Path, input: impl Read + 'static) -> Result<Self> {
        let input = BufReader::with_capacity(WRITE_AT, Box::new(input) as Box<dyn Read>);
        let mut reader = Self { path: path.to_owned(), input, body: Vec::new(), loss: None };
        reader.fill(MAGIC.len() + 4).at(path, "cannot be read")?;
        match reader.body.strip_prefix(MAGIC).map(<[u8; 4]>::try_from) {
            Some(Ok(format)) => check_format(path, u32::from_le_bytes(format).into())?,
            // The crash came before the header was whole.
            Some(Err(_)) => {}
            None if MAGIC.starts_with(&reader.body) => {}
            None if reader.body.iter().all(|&byte| byte == 0) => {
                reader.give_up(reader.body.len()).at(path, "cannot be read")?;
            }
            None => return Err(Error::new(path, "is not a Tokometer journal")),
        }
        Ok(reader)
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        self.read_entry().at(&self.path, "cannot be read")
    }

    fn read_entry(&mut self) -> io::Result<Option<Entry>> {
        self.fill(FRAME_HEADER)?;
        let [a, b, c, d, sum @ ..] = match <[u8; FRAME_HEADER]>::try_from(self.body.as_slice()) {
            Ok(header) => header,
            Err(_) if self.body.is_empty() => return Ok(None),
            Err(_) => return self.give_up(self.body.len()),
        };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        self.fill(length)?;
        if length == 0 || self.body.len() < length || crc32fast::hash(&self.body) != u32::from_le_bytes(sum) {
            // An entry that is whole before its stated end was not cut off: its length is damaged.
            let overlong = self.body.len() < length
                && postcard::take_from_bytes::<Entry>(&self.body).is_ok_and(|(_, rest)| {
                    crc32fast::hash(&self.body[..self.body.len() - rest.len()]) == u32::from_le_bytes(sum)
                });
            self.give_up(FRAME_HEADER + self.body.len())?;
            self.loss = self.loss.map(|loss| Loss { torn: loss.torn && !overlong, ..loss });
            return Ok(None);
        }
        let entry = postcard::from_bytes(&self.body);
        entry.map(Some).map_err(|_| io::Error::other("it holds an entry that this version does not know"))
    }

    /// Reads up to `length` bytes. Memory follows what the file holds, not what a damaged length claims.
    fn fill(&mut self, length: usize) -> io::Result<()> {
        self.body.clear();
        self.input.by_ref().take(length as u64).read_to_end(&mut self.body).map(drop)
    }

    fn give_up(&mut self, already_read: usize) -> io::Result<Option<Entry>> {
        let mut loss = Loss { bytes: already_read as u64, torn: true };
        loop {
            let rest = self.input.fill_buf()?;
            let length = rest.len();
            if length == 0 {
                self.loss = Some(loss);
                return Ok(None);
            }
            loss.torn &= rest.iter().all(|&byte| byte == 0);
            loss.bytes += length as u64;
            self.input.consume(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use record::{Nanos, Planned};

    use super::*;

    fn sent(index: u64) -> Entry {
        Entry::Sent { plan: Planned { index, ..Planned::default() }, due: Nanos(5), at: Nanos(7) }
    }

    /// A journal of three entries, and the offset at which each ends.
    fn three() -> (Vec<u8>, Vec<usize>) {
        let mut bytes = [MAGIC.as_slice(), &[1, 0, 0, 0]].concat();
        let ends =
            (0..3).map(|index| frame(&sent(index), &mut bytes).map(|()| bytes.len()).unwrap()).collect();
        (bytes, ends)
    }

    fn read(bytes: &[u8]) -> Result<(Vec<Entry>, Option<Loss>)> {
        let mut reader = Reader::new(Path::new("journal"), Cursor::new(bytes.to_vec()))?;
        let entries = std::iter::from_fn(|| reader.next().transpose()).collect::<Result<_>>()?;
        Ok((entries, reader.loss))
    }

    #[test]
    fn a_journal_cut_at_any_byte_keeps_its_whole_entries() {
        let (bytes, ends) = three();
        for cut in 0..=bytes.len() {
            let (entries, loss) = read(&bytes[..cut]).unwrap();
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            assert_eq!(entries, (0..whole as u64).map(sent).collect::<Vec<_>>());
            let extra = cut.saturating_sub(whole.checked_sub(1).map_or(16, |last| ends[last])) as u64;
            assert_eq!(loss, (extra > 0).then_some(Loss { bytes: extra, torn: true }));
        }
    }

    #[test]
    fn a_tail_of_zeros_is_torn_and_not_damage() {
        let (mut bytes, _) = three();
        bytes.extend([0; 4096]);
        assert_eq!(
            read(&bytes).unwrap(),
            ((0..3).map(sent).collect(), Some(Loss { bytes: 4096, torn: true }))
        );
        assert_eq!(read(&[0; 100]).unwrap(), (vec![], Some(Loss { bytes: 100, torn: true })));
    }

    #[test]
    fn a_changed_byte_in_the_middle_is_damage() {
        let (bytes, ends) = three();
        for position in ends[0]..ends[1] {
            let mut changed = bytes.clone();
            changed[position] ^= 0x80;
            let loss = Loss { bytes: (bytes.len() - ends[0]) as u64, torn: false };
            assert_eq!(read(&changed).unwrap(), (vec![sent(0)], Some(loss)), "byte {position}");
        }
    }

    #[test]
    fn a_newer_format_and_another_file_are_refused() {
        let newer = [MAGIC.as_slice(), &[2, 0, 0, 0]].concat();
        assert!(read(&newer).unwrap_err().reason.contains("format 2"));
        assert!(read(b"Dear diary, today was a good day").unwrap_err().reason.contains("not a Tokometer"));
    }

    #[test]
    fn what_a_full_disk_refuses_stays_in_memory() {
        let (whole, _) = three();
        let (mut unsaved, mut disk) = (whole.clone(), [0; 30]);
        assert!(drain(&mut unsaved, &mut disk.as_mut_slice()).is_err());
        assert_eq!([disk.as_slice(), &unsaved].concat(), whole);
    }
}
