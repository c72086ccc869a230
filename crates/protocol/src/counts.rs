//! Reconciles a server's token counts with the chunks that it streamed, once the reply has ended.
//!
//! The two often differ. A chunk may hold several tokens, a token may have no text, and some servers count only the
//! newest tokens in each event. No rule here may make tokens seem to have been generated faster than they were.

use record::{Chunk, ChunkKind, Nanos};

/// Prose has about four bytes for each token. A count that implies more than this is too low to cover the whole
/// reply.
const MAX_BYTES_PER_TOKEN: usize = 8;
/// The same limit where there are no per-chunk counts as further evidence. It allows for long runs of white space.
const MAX_BYTES_PER_TOKEN_LENIENT: usize = 32;
/// When there are no gaps between chunks to compare with, a finish must come this long after the text to count as late.
const MIN_FINISH_DELAY_MS: i64 = 1;

/// A stream event that held no text: a token without text, a keep-alive, or the finish.
#[derive(Debug, Clone, Copy)]
pub(crate) struct EmptyEvent {
    /// How many text chunks came before it.
    pub position: usize,
    pub chunk: Chunk,
    /// The server's count of output tokens in the same event.
    pub count: Option<u32>,
    /// It carried the finish reason.
    pub has_finish_reason: bool,
}

/// What a stream said of its tokens, apart from its text chunks.
#[derive(Debug, Default)]
pub(crate) struct StreamCounts {
    /// The server's count of output tokens in each text chunk that had one.
    pub text_chunk_counts: Vec<u32>,
    pub empty_events: Vec<EmptyEvent>,
    pub text_bytes: usize,
}

/// A reply's token counts after they were checked against its chunks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReconciledCounts {
    /// `None` if the server gave no count, or one that cannot be true.
    pub output_tokens: Option<u32>,
    /// Tokens that no chunk can have carried, and whose time is unknown.
    pub unstreamed_tokens: u32,
}

impl StreamCounts {
    /// Sets the number of tokens in each of `chunks` where it is known, and inserts the empty events that were
    /// tokens. `total` and `reasoning` are the server's last counts.
    ///
    /// The first chunk always holds text. Any tokens before it are added to its size.
    pub fn reconcile(
        self,
        chunks: &mut Vec<Chunk>,
        total: Option<u32>,
        reasoning: Option<u32>,
    ) -> ReconciledCounts {
        let reconciled = |output_tokens| ReconciledCounts { output_tokens, unstreamed_tokens: 0 };
        let Some(total) = total.filter(|_| !chunks.is_empty()) else { return reconciled(total) };
        if self.text_chunk_counts.len() == chunks.len() {
            let non_increases = self.text_chunk_counts.windows(2).filter(|pair| pair[1] <= pair[0]).count();
            let sum = self.text_chunk_counts.iter().fold(0u32, |sum, &count| sum.saturating_add(count));
            // The counts are per chunk, not running totals, if they add up to the total. The same holds if a quarter
            // of them fail to rise and the total is too low for the text.
            if non_increases > 0
                && (sum == total
                    || (!self.can_hold_text(total, MAX_BYTES_PER_TOKEN) && non_increases * 4 >= chunks.len()))
            {
                set_sizes(chunks, self.text_chunk_counts);
                return reconciled(Some(sum));
            }
            // They are running totals if they never fall and fewer than half of them stay level.
            if self.text_chunk_counts.is_sorted() && non_increases * 2 < chunks.len() {
                self.follow_running_count(chunks);
                return reconciled(Some(total));
            }
        }
        // A total far below both the number of chunks and the length of the text is discarded.
        if chunks.len() > 2 * total as usize && !self.can_hold_text(total, MAX_BYTES_PER_TOKEN_LENIENT) {
            return reconciled(None);
        }
        // Reasoning tokens that were counted but not streamed are left out here, because the analysis handles them.
        let reasoning_chunks = chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning).count();
        let hidden = (reasoning.unwrap_or(0) as usize).saturating_sub(reasoning_chunks);
        let unstreamed = self.account_for_missing_tokens(chunks, (total as usize).saturating_sub(hidden));
        ReconciledCounts { output_tokens: Some(total), unstreamed_tokens: unstreamed as u32 }
    }

    /// Whether `tokens` tokens of at most `bytes_per_token` each could make up the streamed text.
    fn can_hold_text(&self, tokens: u32, bytes_per_token: usize) -> bool {
        self.text_bytes <= (tokens as usize).saturating_mul(bytes_per_token)
    }

    /// Sizes each chunk by the rise in the server's running count. An empty event that raised the count becomes a
    /// chunk.
    fn follow_running_count(self, chunks: &mut Vec<Chunk>) {
        let mut events = self.empty_events.iter().filter(|event| event.position > 0).peekable();
        let (mut all, mut sizes, mut counted) = (Vec::with_capacity(chunks.len()), Vec::new(), 0);
        for (position, (text, count)) in (1..).zip(chunks.iter().zip(self.text_chunk_counts)) {
            all.push(*text);
            sizes.push(count.saturating_sub(counted));
            counted = counted.max(count);
            while let Some(event) = events.next_if(|event| event.position == position) {
                if let Some(count) = event.count.filter(|&count| count > counted) {
                    all.push(Chunk { kind: text.kind, ..event.chunk });
                    sizes.push(count - std::mem::replace(&mut counted, count));
                }
            }
        }
        set_sizes(&mut all, sizes);
        *chunks = all;
    }

    /// For a stream without a running count and with more `tokens` than chunks: finds the events that carried the
    /// extra tokens. Returns how many tokens neither the text nor the timing can account for.
    fn account_for_missing_tokens(self, chunks: &mut Vec<Chunk>, tokens: usize) -> usize {
        let mut missing = tokens.saturating_sub(chunks.len());
        let (finishes, events): (Vec<_>, Vec<_>) =
            self.empty_events.into_iter().partition(|event| event.has_finish_reason);
        let leading = events.iter().take_while(|event| event.position == 0).count();
        let mut kept: Vec<EmptyEvent> = events.into_iter().skip(leading).take(missing).collect();
        missing -= kept.len();

        // Empty events before the first text are taken as keep-alives, unless their number is exactly what is
        // missing.
        if leading > 0 && missing == leading {
            insert_empty_events(chunks, &kept);
            set_sizes(chunks, std::iter::once(1 + leading as u32).chain(std::iter::repeat(1)));
            return 0;
        }
        // A token with text has at least one byte.
        let too_little_text = tokens > self.text_bytes + kept.len() + 1;
        let late_finish = finishes.first().filter(|finish| {
            let latest = kept.last().map(|event| event.chunk.at).max(chunks.last().map(|chunk| chunk.at));
            let (first, latest) = (chunks[0].at, latest.unwrap_or_default());
            let (waited, gaps) = (finish.chunk.at - latest, chunks.len() + kept.len() - 1);
            match (latest - first).0.checked_div(gaps as i64).filter(|&gap| gap > 0) {
                Some(gap) => missing >= 2 && waited.0 >= gap.saturating_mul(missing as i64) / 2,
                None => too_little_text && waited >= Nanos::from_millis(MIN_FINISH_DELAY_MS),
            }
        });
        // If the finish came late by at least half the time that the missing tokens would take, they were generated
        // after the last text. The finish then counts as their chunk.
        kept.extend(late_finish);
        insert_empty_events(chunks, &kept);
        if too_little_text && late_finish.is_none() { missing } else { 0 }
    }
}

/// Inserts `events` among `chunks`. Each takes the kind of the text chunk before it.
fn insert_empty_events(chunks: &mut Vec<Chunk>, events: &[EmptyEvent]) {
    if events.is_empty() {
        return;
    }
    let mut events = events.iter().peekable();
    for (position, text) in (1..).zip(std::mem::take(chunks)) {
        chunks.push(text);
        while let Some(event) = events.next_if(|event| event.position <= position) {
            chunks.push(Chunk { kind: text.kind, ..event.chunk });
        }
    }
}

/// Gives every chunk its size, or none of them if one is too large to store.
fn set_sizes(chunks: &mut [Chunk], sizes: impl IntoIterator<Item = u32>) {
    for (chunk, size) in chunks.iter_mut().zip(sizes) {
        chunk.tokens = size.try_into().ok();
    }
    if chunks.iter().any(|chunk| chunk.tokens.is_none()) {
        chunks.iter_mut().for_each(|chunk| chunk.tokens = None);
    }
}
