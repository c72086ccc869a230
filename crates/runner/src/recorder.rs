//! The one way out of a run: each entry and notice passes the redactor, and then goes to the journal and the sinks.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use record::{Entry, Exchange, Planned};
use store::{Journal, RequestTexts, TextWriter};

use crate::redactor::Redactor;
use crate::sink::{SinkQueue, Status};

/// Shared by the thread that collects requests and those that scrape the server.
pub(crate) struct Recorder {
    redactor: Redactor,
    journal: Journal,
    sinks: Arc<[SinkQueue]>,
    /// How many entries the journal could not take, and why it could not take the first.
    lost_entries: AtomicU64,
    first_loss: OnceLock<store::Error>,
    notes: Mutex<HashSet<String>>,
    /// `None` unless prompts and replies are saved. The first error ends that.
    texts: Mutex<Option<store::Result<TextWriter>>>,
}

impl Recorder {
    pub fn new(redactor: Redactor, journal: Journal, sinks: Arc<[SinkQueue]>) -> Self {
        Self {
            redactor,
            journal,
            sinks,
            lost_entries: AtomicU64::new(0),
            first_loss: OnceLock::new(),
            notes: Mutex::default(),
            texts: Mutex::default(),
        }
    }

    /// Returns the entry as it was saved. A failure shows at the next flush.
    pub fn record(&self, mut entry: Entry) -> Arc<Entry> {
        self.redactor.redact_entry(&mut entry);
        if let Err(error) = self.journal.append(&entry) {
            self.lost_entries.fetch_add(1, Ordering::Relaxed);
            self.first_loss.get_or_init(|| error);
        }
        let entry = Arc::new(entry);
        self.sinks.iter().for_each(|sink| sink.send_entry(&entry));
        entry
    }

    /// Saves a request whose record is not final, in case the process is killed before it is. No sink sees it.
    pub fn record_provisional(&self, exchange: Exchange) {
        let mut entry = Entry::Request(exchange);
        self.redactor.redact_entry(&mut entry);
        if let Entry::Request(exchange) = &entry {
            // The final record follows, and `record` counts it if that is lost too.
            self.journal.append_provisional(exchange).ok();
        }
    }

    pub fn save_texts_to(&self, writer: TextWriter) {
        *self.texts.lock().unwrap_or_else(PoisonError::into_inner) = Some(Ok(writer));
    }

    pub fn record_texts(&self, mut plan: Planned, mut texts: RequestTexts) {
        self.redactor.redact_plan(&mut plan);
        let RequestTexts { prompt, reasoning, reply, tool_calls } = &mut texts;
        [prompt, reasoning, reply, tool_calls].into_iter().for_each(|text| self.redactor.redact(text));
        let mut saving = self.texts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Ok(writer)) = &mut *saving
            && let Err(error) = writer.push(&plan, &texts)
        {
            *saving = Some(Err(error));
        }
    }

    /// Completes the file of texts, or discards it unless it is to be `kept`.
    pub fn finish_texts(&self, kept: bool) -> store::Result<()> {
        let saving = self.texts.lock().unwrap_or_else(PoisonError::into_inner).take();
        saving.filter(|_| kept).map_or(Ok(()), |writer| writer?.commit())
    }

    /// Fails if the disk refuses the entries now, and for good once one has been lost.
    pub fn flush(&self) -> store::Result<()> {
        self.journal.flush()?;
        self.first_loss.get().cloned().map_or(Ok(()), Err)
    }

    /// What to tell the user if any entry was lost.
    pub fn loss_notice(&self) -> Option<String> {
        let (error, count) = (self.first_loss.get()?, self.lost_entries.load(Ordering::Relaxed));
        Some(format!(
            "error: {count} of the run's records could not be saved, and the figures lack them: {error}"
        ))
    }

    /// A note that was given before is left out.
    pub fn note(&self, text: impl Display) {
        if self.notes.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_string()) {
            self.status(Status::Note(text.to_string()));
        }
    }

    pub fn status(&self, mut status: Status) {
        if let Status::Note(text) | Status::Progress(text) = &mut status {
            self.redactor.redact(text);
        }
        self.sinks.iter().for_each(|sink| sink.send_status(status.clone()));
    }
}

#[cfg(test)]
mod tests {
    use record::ServerTiming;
    use store::RunFolder;

    use super::*;

    #[test]
    fn an_entry_that_the_journal_cannot_take_fails_every_later_flush() {
        let parent = tempfile::tempdir().unwrap();
        let folder = RunFolder::create(parent.path()).unwrap();
        let recorder = Recorder::new(Redactor::default(), folder.journal(), Arc::new([]));
        let timing = |id_bytes| Entry::Timing {
            stage: 0,
            timing: ServerTiming { id: Some("x".repeat(id_bytes)), ..Default::default() },
        };
        recorder.record(timing(1));
        assert!(recorder.flush().is_ok() && recorder.loss_notice().is_none());
        recorder.record(timing(256 << 20));
        recorder.record(timing(1));
        assert!(recorder.flush().is_err() && recorder.flush().is_err());
        let notice = recorder.loss_notice().unwrap();
        assert!(
            notice.contains(" 1 of the run's records") && notice.ends_with("it is too large"),
            "{notice}"
        );
    }
}
