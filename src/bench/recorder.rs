//! Turns what the driver measured into entries, and hands each to the journal and the display.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use driver::Finished;
use net::SideClient;
use record::{Entry, Exchange, Nanos, Outcome};
use report::live::Live;
use store::Journal;
use workload::Tokenizer;

use super::counts;
use crate::secrets::Secrets;

/// The user's tokenizer. It is large and most runs need it only to start, so it is loaded again on demand.
pub struct LazyTokenizer {
    pub name: Option<String>,
    pub client: SideClient,
    pub loaded: OnceLock<Option<Arc<Tokenizer>>>,
}

impl LazyTokenizer {
    pub fn get(&self) -> Option<&Arc<Tokenizer>> {
        let load = || Tokenizer::load(self.name.as_deref()?, &self.client).ok().map(Arc::new);
        self.loaded.get_or_init(load).as_ref()
    }
}

/// Shared by the thread that collects requests and those that scrape the server.
pub struct Recorder {
    pub journal: Journal,
    pub live: Live,
    pub secrets: Secrets,
    pub tokenizer: Arc<LazyTokenizer>,
    /// Input and output tokens so far, for the budget.
    pub spent: AtomicU64,
}

impl Recorder {
    /// A failed write is kept in memory and shows at the next flush.
    pub fn record(&self, entry: &Entry) {
        self.journal.append(entry).ok();
        self.live.observe(entry);
    }

    pub fn complete(&self, finished: Finished, idle_gap: Option<Nanos>) -> Entry {
        let Finished { mut record, reply, input_counted, .. } = finished;
        counts::fill(&mut record, &reply, input_counted, |text| self.tokenizer.get()?.count(text));
        record.idle_gap = idle_gap;
        record.server = reply.timings.as_deref().and_then(inspect::timings::from_reply).map(Box::new);
        (record.reasoning_chars, record.answer_chars) = (reply.reasoning_chars, reply.answer_chars);
        (record.finish_reason, record.reply_id) = (reply.finish_reason, reply.id);
        let message = if let Outcome::Failed(failure) = &mut record.outcome {
            Some(&mut failure.message)
        } else {
            None
        };
        for text in [message, record.finish_reason.as_mut(), record.reply_id.as_mut()].into_iter().flatten() {
            self.secrets.hide(text);
        }

        let answered = record.output_tokens.is_some() || record.outcome == Outcome::Ok;
        let input =
            record.input_tokens.map(|count| count.tokens).or(record.plan.input_tokens).filter(|_| answered);
        let output = record.output_tokens.map(|count| count.tokens);
        self.spent.fetch_add([input, output].into_iter().flatten().map(u64::from).sum(), Ordering::Relaxed);
        Entry::Request(Exchange { request: record, chunks: reply.chunks })
    }
}
