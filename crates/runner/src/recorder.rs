//! The one way out of a run: each entry and notice passes the redactor, and then goes to the journal and the sinks.

use std::fmt::Display;
use std::sync::Arc;

use record::Entry;
use store::Journal;

use crate::redactor::Redactor;
use crate::sink::{SinkQueue, Status};

/// Shared by the thread that collects requests and those that scrape the server.
pub(crate) struct Recorder {
    redactor: Redactor,
    journal: Journal,
    sinks: Arc<[SinkQueue]>,
}

impl Recorder {
    pub fn new(redactor: Redactor, journal: Journal, sinks: Arc<[SinkQueue]>) -> Self {
        Self { redactor, journal, sinks }
    }

    /// Returns the entry as it was saved. A failed write is kept in memory, and shows at the next flush.
    pub fn record(&self, mut entry: Entry) -> Arc<Entry> {
        self.redactor.redact_entry(&mut entry);
        self.journal.append(&entry).ok();
        let entry = Arc::new(entry);
        self.sinks.iter().for_each(|sink| sink.send_entry(&entry));
        entry
    }

    pub fn flush(&self) -> store::Result<()> {
        self.journal.flush()
    }

    pub fn note(&self, text: impl Display) {
        self.status(Status::Note(text.to_string()));
    }

    pub fn status(&self, mut status: Status) {
        if let Status::Note(text) | Status::Progress(text) = &mut status {
            self.redactor.redact(text);
        }
        self.sinks.iter().for_each(|sink| sink.send_status(status.clone()));
    }
}
