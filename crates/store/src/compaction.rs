//! Replaces each full segment of the journal with Parquet files, on a thread of its own, while the run goes on.
//!
//! A segment is removed only after its part and then the checkpoint are on the disk. A kill at any moment therefore
//! leaves each entry in exactly one file that the checkpoint tells a reader to use.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};

use crate::checkpoint::Checkpoint;
use crate::error::{Context, Error, Result};
use crate::journal::{self, HEADER_BYTES, Journal, Loss};
use crate::layout::{self, SEGMENTS};
use crate::{atomic, run_parquet};

pub struct Compactor {
    journal: Journal,
    thread: JoinHandle<Result<()>>,
}

impl Compactor {
    pub fn start(folder: &Path, journal: &Journal) -> io::Result<Self> {
        let (folder, closed) = (folder.to_owned(), journal.start_closing_segments());
        let thread = thread::Builder::new().name("compactor".into()).spawn(move || {
            let (mut checkpoint, mut result) = (Checkpoint::default(), Ok(()));
            // A segment that fails stays as it is, and is tried again when the next one is full.
            for last in closed {
                result =
                    (checkpoint.parts.len()..=last).try_for_each(|_| compact_next(&folder, &mut checkpoint));
            }
            result
        })?;
        Ok(Self { journal: journal.clone(), thread })
    }

    /// Waits for the segments that are full. An error says why some of them were left; no entry is lost by it.
    pub fn finish(self) -> Result<()> {
        self.journal.stop_closing_segments();
        let crashed = |_| Err(Error::new(SEGMENTS.as_ref(), "a thread crashed; this is a bug in Tokometer"));
        self.thread.join().unwrap_or_else(crashed)
    }
}

/// Replaces the first segment that has no part.
fn compact_next(folder: &Path, checkpoint: &mut Checkpoint) -> Result<()> {
    let (index, mut next) = (checkpoint.parts.len(), checkpoint.clone());
    let (segment, part) = (layout::segment(folder, index), layout::part(folder, index));
    let mut items = journal::Reader::open_closed(&segment)?;
    fs::create_dir_all(&part).context(&part, "cannot be created")?;
    let mut parquet = run_parquet::Writer::new(&part)?;
    while let Some(item) = items.next()? {
        next.in_flight.push(item);
        std::iter::from_fn(|| next.in_flight.pop()).try_for_each(|entry| parquet.push(&entry))?;
    }
    if items.loss != Loss::default() {
        // Sealing reports what is lost, and keeps a copy.
        return Err(Error::new(&segment, "is damaged"));
    }
    next.parts.push(parquet.commit()?);
    atomic::sync_folder(&part);
    next.write(folder)?;
    atomic::sync_folder(&folder.join(SEGMENTS));
    *checkpoint = next;
    // The first segment's header stays, as that file holds the run's lock and marks the folder as not sealed.
    let removed = match index {
        0 => File::options().write(true).open(&segment).and_then(|file| file.set_len(HEADER_BYTES)),
        _ => fs::remove_file(&segment),
    };
    removed.context(&segment, "cannot be removed")
}
