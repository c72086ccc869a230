//! Sets a server's token counts against the chunks that it streamed, once the reply has ended.
//!
//! The two often differ. A chunk may hold several tokens, a token may have no text, and some servers count only
//! the newest tokens in each event. Whatever is decided here, no token is credited to a shorter time than it took.

use record::{Chunk, ChunkKind, Nanos};

/// Prose has about four bytes to a token. A count that leaves more than this for each is not the whole reply's.
const MAX_BYTES_PER_TOKEN: usize = 8;
/// With no count for each chunk to back that up, the limit allows for long runs of white space.
const MAX_BYTES_PER_TOKEN_ALONE: usize = 32;

/// A step of the stream that held no text: a token that has none, or just a sign of life.
#[derive(Debug, Clone, Copy)]
pub(crate) struct EmptyStep {
    /// How many text chunks came before it.
    pub position: usize,
    pub chunk: Chunk,
    /// The server's count in the same event.
    pub count: Option<u32>,
    /// It carried the finish reason.
    pub is_last: bool,
}

/// What a stream said of its tokens, apart from its text chunks.
#[derive(Debug, Default)]
pub(crate) struct StreamCounts {
    /// The server's count in each text chunk that had one.
    pub at_text: Vec<u32>,
    pub empty_steps: Vec<EmptyStep>,
    pub text_bytes: usize,
}

/// The counts of a reply as they can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Settled {
    pub output_tokens: Option<u32>,
    /// Tokens that no chunk can have carried, and whose time is unknown.
    pub unstreamed_tokens: u32,
}

impl StreamCounts {
    /// Sizes `chunks`, and adds those of the empty steps that were tokens. The first chunk always holds text: the
    /// tokens before it count towards its size.
    pub fn settle(self, chunks: &mut Vec<Chunk>, total: Option<u32>, reasoning: Option<u32>) -> Settled {
        let settled = |output_tokens| Settled { output_tokens, unstreamed_tokens: 0 };
        let Some(total) = total.filter(|_| !chunks.is_empty()) else { return settled(total) };
        if self.at_text.len() == chunks.len() {
            let stalls = self.at_text.windows(2).filter(|pair| pair[1] <= pair[0]).count();
            let sum = self.at_text.iter().fold(0u32, |sum, &count| sum.saturating_add(count));
            if stalls > 0
                && (sum == total || (!self.fits(total, MAX_BYTES_PER_TOKEN) && stalls * 4 >= chunks.len()))
            {
                set_sizes(chunks, self.at_text);
                return settled(Some(sum));
            }
            if self.at_text.is_sorted() && stalls * 2 < chunks.len() {
                self.follow_running_count(chunks);
                return settled(Some(total));
            }
        }
        if chunks.len() > 2 * total as usize && !self.fits(total, MAX_BYTES_PER_TOKEN_ALONE) {
            return settled(None);
        }
        // Reasoning that is counted but hidden has its own rule in the analysis.
        let reasoning_chunks = chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning).count();
        let hidden = (reasoning.unwrap_or(0) as usize).saturating_sub(reasoning_chunks);
        let unstreamed = self.place_missing_tokens(chunks, (total as usize).saturating_sub(hidden));
        Settled { output_tokens: Some(total), unstreamed_tokens: unstreamed as u32 }
    }

    fn fits(&self, tokens: u32, bytes_per_token: usize) -> bool {
        self.text_bytes <= (tokens as usize).saturating_mul(bytes_per_token)
    }

    /// Every step that raised the running count is a token chunk.
    fn follow_running_count(self, chunks: &mut Vec<Chunk>) {
        let mut steps = self.empty_steps.iter().filter(|step| step.position > 0).peekable();
        let (mut all, mut sizes, mut counted) = (Vec::with_capacity(chunks.len()), Vec::new(), 0);
        for (position, (text, count)) in (1..).zip(chunks.iter().zip(self.at_text)) {
            all.push(*text);
            sizes.push(count.saturating_sub(counted));
            counted = counted.max(count);
            while let Some(step) = steps.next_if(|step| step.position == position) {
                if let Some(count) = step.count.filter(|&count| count > counted) {
                    all.push(Chunk { kind: text.kind, ..step.chunk });
                    sizes.push(count - std::mem::replace(&mut counted, count));
                }
            }
        }
        set_sizes(&mut all, sizes);
        *chunks = all;
    }

    /// Without a running count, finds when the tokens beyond one for each chunk were made. Returns how many of them
    /// neither the text nor the timing can account for.
    fn place_missing_tokens(self, chunks: &mut Vec<Chunk>, tokens: usize) -> usize {
        let mut missing = tokens.saturating_sub(chunks.len());
        let (last, steps): (Vec<_>, Vec<_>) = self.empty_steps.into_iter().partition(|step| step.is_last);
        let leading = steps.iter().take_while(|step| step.position == 0).count();
        let mut kept: Vec<EmptyStep> = steps.into_iter().skip(leading).take(missing).collect();
        missing -= kept.len();

        // Empty steps before the first text are usually keep-alives, unless they make the count come out.
        if leading > 0 && missing == leading {
            insert(chunks, &kept);
            set_sizes(chunks, std::iter::once(1 + leading as u32).chain(std::iter::repeat(1)));
            return 0;
        }
        // A token with text has at least one byte.
        let too_little_text = tokens > self.text_bytes + kept.len() + 1;
        let silence = last.first().filter(|last| {
            let latest = kept.last().map(|step| step.chunk.at).max(chunks.last().map(|chunk| chunk.at));
            let (first, latest) = (chunks[0].at, latest.unwrap_or_default());
            let (waited, gaps) = (last.chunk.at - latest, chunks.len() + kept.len() - 1);
            match (latest - first).0.checked_div(gaps as i64).filter(|&gap| gap > 0) {
                Some(gap) => missing >= 2 && waited.0 >= gap.saturating_mul(missing as i64) / 2,
                None => too_little_text && waited >= Nanos::from_millis(1),
            }
        });
        // The stream fell silent for about as long as the missing tokens take, so they were made last.
        kept.extend(silence);
        insert(chunks, &kept);
        if too_little_text && silence.is_none() { missing } else { 0 }
    }
}

/// Puts `steps` among `chunks`. Each continues the reasoning or the answer that it follows.
fn insert(chunks: &mut Vec<Chunk>, steps: &[EmptyStep]) {
    if steps.is_empty() {
        return;
    }
    let mut steps = steps.iter().peekable();
    for (position, text) in (1..).zip(std::mem::take(chunks)) {
        chunks.push(text);
        while let Some(step) = steps.next_if(|step| step.position <= position) {
            chunks.push(Chunk { kind: text.kind, ..step.chunk });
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
