//! Reads the entries of a folder that is not sealed: its Parquet parts, and then the journal's other segments.

use std::fs;
use std::path::{Path, PathBuf};

use record::Entry;

use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::journal::{self, HEADER_BYTES, Journal, Loss};
use crate::layout::{self, JOURNAL, SEGMENTS};
use crate::recovery::InFlight;
use crate::{files, run_parquet};

/// Where the entries are.
#[derive(Clone)]
struct Contents {
    folder: PathBuf,
    checkpoint: Checkpoint,
    last_segment: usize,
    /// This process's own journal, which has the last segment.
    own_journal: Option<Journal>,
}

enum Source {
    Part(Box<run_parquet::Reader>),
    Segment(journal::Reader),
}

/// A part or a segment that is missing is an error, and so is a damaged part. Damage in a segment is skipped.
pub struct Reader {
    contents: Contents,
    /// The part or segment that is being read, and the index of the one after it.
    source: Option<Source>,
    next_index: usize,
    in_flight: InFlight,
    /// What was left out of each segment, by its index. Complete once all entries have been read.
    pub losses: Vec<(usize, Loss)>,
}

impl Reader {
    /// Reads a run that is over. `first` is its first segment, and `is_segmented` says whether there are others.
    pub fn open(folder: &Path, first: journal::Reader, is_segmented: bool) -> Result<Self> {
        let (mut checkpoint, mut last_segment) = (Checkpoint::default(), 0);
        if is_segmented {
            let names = files::list(&folder.join(SEGMENTS))?.unwrap_or_default().files;
            checkpoint = Checkpoint::read(folder)?;
            // A segment is closed only after the next has been created.
            let at_least = checkpoint.parts.len().max(first.is_continued.into());
            last_segment =
                names.iter().filter_map(|name| layout::parse_segment(name)).fold(at_least, usize::max);
        }
        let mut reader =
            Self::new(Contents { folder: folder.to_owned(), checkpoint, last_segment, own_journal: None })?;
        if reader.contents.checkpoint.parts.is_empty() {
            (reader.source, reader.next_index) = (Some(Source::Segment(first)), 1);
        }
        Ok(reader)
    }

    /// Reads back what this process has appended to `journal`, whose segments are no longer being closed.
    pub fn of_own(folder: &Path, journal: &Journal) -> Result<Self> {
        let (checkpoint, last_segment) = (Checkpoint::read(folder)?, journal.current_segment());
        Self::new(Contents {
            folder: folder.to_owned(),
            checkpoint,
            last_segment,
            own_journal: Some(journal.clone()),
        })
    }

    fn new(contents: Contents) -> Result<Self> {
        let Contents { folder, checkpoint, last_segment, .. } = &contents;
        let first_is_emptied =
            || fs::metadata(folder.join(JOURNAL)).is_ok_and(|file| file.len() <= HEADER_BYTES);
        if *last_segment > 0 && checkpoint.parts.is_empty() && first_is_emptied() {
            return Err(Error::new(&layout::checkpoint(folder), "is missing"));
        }
        let in_flight = checkpoint.in_flight.clone();
        Ok(Self { contents, source: None, next_index: 0, in_flight, losses: Vec::new() })
    }

    /// Another reader of the same entries, from the first.
    pub fn reopen(&self) -> Result<Self> {
        Self::new(self.contents.clone())
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            match (self.in_flight.pop(), &mut self.source) {
                (Some(entry), _) => return Ok(Some(entry)),
                (None, Some(Source::Part(part))) => match part.next()? {
                    Some(entry) => return Ok(Some(entry)),
                    None => self.source = None,
                },
                (None, Some(Source::Segment(segment))) => match segment.next()? {
                    Some(item) => self.in_flight.push(item),
                    None => {
                        self.losses.push((self.next_index - 1, segment.loss));
                        self.source = None;
                    }
                },
                (None, None) if self.next_index <= self.contents.last_segment => {
                    self.source = Some(self.contents.open(self.next_index)?);
                    self.next_index += 1;
                }
                (None, None) => {
                    self.in_flight.finish();
                    return Ok(self.in_flight.pop());
                }
            }
        }
    }

    /// A message for each of `losses`.
    pub fn notices(&self) -> Vec<String> {
        let of_segment = |&(index, loss): &(usize, Loss)| {
            let path = layout::segment(&self.contents.folder, index);
            loss.notices().into_iter().map(move |notice| format!("{}: {notice}", path.display()))
        };
        self.losses.iter().flat_map(of_segment).collect()
    }
}

impl Contents {
    fn open(&self, index: usize) -> Result<Source> {
        if let Some(checksums) = self.checkpoint.parts.get(index) {
            let part = layout::part(&self.folder, index);
            return run_parquet::Reader::open(&part, &part, checksums).map(Box::new).map(Source::Part);
        }
        let segment = match &self.own_journal {
            Some(journal) if index == self.last_segment => journal.read_current_segment(),
            _ => journal::Reader::open_closed(&layout::segment(&self.folder, index)),
        };
        segment.map(Source::Segment)
    }
}
