//! Reads one reply's chunks: when its reasoning and its answer came, how many tokens were timed, and whether anything
//! buffered them.

use record::{Chunk, ChunkKind, Exchange, Nanos, RequestRecord, TokenSource};

/// Chunks closer than this are one burst. No model decodes that fast: it is 20,000 tokens a second.
const MAX_GAP_IN_BURST: Nanos = Nanos(50_000);
/// Speculative decoding sends a few chunks at once. Bursts that average this many come from a buffer.
const MIN_BUFFERED_BURST: u32 = 8;
/// The shortest plausible gap between chunks. A stall of the client explains a burst only if it lasted this long for
/// each chunk in it.
const MIN_TOKEN_GAP: Nanos = Nanos(1_000_000);
/// A reply of at least this many chunks is also buffered if over half of them are in its first burst.
const MIN_CHUNKS_FOR_OPENING_BURST: u32 = 4;
/// A reply's first chunks had piled up on the way if they came this many times faster than the idle server makes them.
const BACKLOG_SPEEDUP: i64 = 8;
/// This factor is enough if they also came `BACKLOG_SPEEDUP` times faster than the rest of the reply.
const BACKLOG_SPEEDUP_IF_REST_IS_SLOW: i64 = 3;
/// A backlog spoils TPOT once it has this many chunks, and one in `MIN_BACKLOG_ONE_IN` of the reply's.
const MIN_BACKLOG_CHUNKS: usize = 3;
const MIN_BACKLOG_ONE_IN: usize = 5;
/// A call that comes in one burst was held back if it has this many tokens.
const MIN_HELD_CALL_TOKENS: u32 = 4;
/// A tool parser sends nothing until it has a call's name, which takes up to about this many tokens.
const CALL_OPENING_TOKENS: u32 = 20;
/// Tokens that were made before the first chunk spoil TPOT once they are one in this many of the reply's.
const MAX_HELD_ONE_IN: u32 = 10;
/// A call whose chunks average more tokens than this was held back in large parts.
const MAX_TOKENS_PER_CALL_CHUNK: u32 = 8;
/// Assumed for the reasoning of a reply that has no answer to measure it on.
const DEFAULT_CHARS_PER_TOKEN: f64 = 2.0;
const MAX_CHARS_PER_TOKEN: f64 = 4.0;

/// Whether the chunks' arrival times show when the server made them, and if not, why.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// They do.
    #[default]
    AsGenerated,
    /// The server or a proxy held the chunks back.
    Buffered,
    /// The reply had tool calls of which the server's parser held back too much to time their tokens.
    HeldCalls,
    /// The chunks piled up while the client was too busy to read.
    ClientStalled,
    /// The chunks of several choices came mixed, so their gaps mean nothing.
    Interleaved,
}

/// The chunks of a reply's reasoning, or of its answer.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PartChunks {
    /// Its first and last chunk.
    pub span: Option<(Nanos, Nanos)>,
    /// The tokens streamed after its first chunk.
    pub timed_tokens: u32,
    chunks: u32,
    first_chunk_tokens: u32,
}

impl PartChunks {
    fn add(&mut self, chunk: &Chunk) {
        if self.chunks == 0 {
            self.first_chunk_tokens = tokens_in(chunk);
        }
        self.span = Some((self.span.map_or(chunk.at, |span| span.0), chunk.at));
        self.chunks = self.chunks.saturating_add(1);
    }
}

/// What one reply's chunks show.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReplyShape {
    pub reasoning: PartChunks,
    pub answer: PartChunks,
    /// The tokens streamed after the first chunk; after the answer's first if `reasoning_hidden`.
    pub timed_tokens: u32,
    /// The server counted much more reasoning than it streamed.
    pub reasoning_hidden: bool,
    pub delivery: Delivery,
    pub longest_gap: Option<Nanos>,
    /// The longest read lag of any chunk.
    pub read_lag_us: Option<u32>,
    /// The chunks that have a kernel timestamp.
    pub stamped: u32,
    /// The chunks that were read together with a later one.
    pub shared_reads: u32,
    /// The client stalled for long enough to have merged chunks that arrived apart.
    pub merged_by_stall: bool,
}

impl ReplyShape {
    pub fn of(exchange: &Exchange) -> Self {
        let mut shape = Self::default();
        let bursts = Bursts::of(&exchange.chunks);
        let mut previous: Option<&Chunk> = None;
        for chunk in &exchange.chunks {
            match chunk.kind {
                ChunkKind::Reasoning => shape.reasoning.add(chunk),
                ChunkKind::Answer | ChunkKind::Tool => shape.answer.add(chunk),
            }
            let gap = previous.map(|before| chunk.at - before.at);

            shape.longest_gap = shape.longest_gap.max(gap);
            shape.read_lag_us = shape.read_lag_us.max(chunk.read_lag_us);
            shape.stamped += u32::from(chunk.read_lag_us.is_some());
            shape.shared_reads += u32::from(chunk.shared_read);
            previous = Some(chunk);
        }
        if let (Some(first), Some(last)) = (exchange.chunks.first(), exchange.chunks.last()) {
            let running =
                exchange.chunks.iter().try_fold(0u32, |sum, chunk| sum.checked_add(chunk.tokens?.into()));
            shape.count_tokens(&exchange.request, first, running);
            shape.classify_delivery(&bursts, last.at - first.at, exchange.request.client_stall);
            shape.detect_backlog(exchange);
            shape.detect_held_calls(exchange, &bursts);
        }
        if exchange.request.choices.is_some() {
            (shape.delivery, shape.longest_gap) = (Delivery::Interleaved, None);
        }
        shape
    }

    /// Counts the timed tokens. `running` is the server's running count at the last chunk. Tokens without text that
    /// came after that chunk were not timed, and are left out.
    fn count_tokens(&mut self, request: &RequestRecord, first: &Chunk, running: Option<u32>) {
        let chunks = self.reasoning.chunks.saturating_add(self.answer.chunks);
        let output =
            request.output_tokens.map_or(chunks, |count| count.tokens).min(running.unwrap_or(u32::MAX));
        let counted = request.reasoning_tokens.filter(|count| count.tokens > 0);
        let reasoning = counted.map_or(self.reasoning.chunks, |count| count.tokens).min(output);
        let answer = output - reasoning;
        self.answer.timed_tokens = answer.saturating_sub(self.answer.first_chunk_tokens);

        let from_usage = counted.is_some_and(|count| count.source == TokenSource::Usage);
        self.reasoning_hidden = from_usage && self.hides_reasoning(request, reasoning, answer);
        if self.reasoning_hidden {
            // The first chunk's running count includes the hidden tokens before it.
            if self.reasoning.chunks == 0 && self.answer.first_chunk_tokens > reasoning {
                self.answer.timed_tokens = output.saturating_sub(self.answer.first_chunk_tokens);
            }
            self.timed_tokens = self.answer.timed_tokens;
        } else {
            self.reasoning.timed_tokens = reasoning.saturating_sub(self.reasoning.first_chunk_tokens);
            self.timed_tokens = output.saturating_sub(tokens_in(first));
        }
        let is_uncounted_transcript = request.plan.audio.is_some() && request.output_tokens.is_none();
        if request.unstreamed_tokens > 0 || is_uncounted_transcript {
            (self.timed_tokens, self.reasoning.timed_tokens, self.answer.timed_tokens) = (0, 0, 0);
        }
    }

    /// Whether the chunks and the text of the reasoning are both too few for the tokens that the server counted.
    fn hides_reasoning(&self, request: &RequestRecord, reasoning: u32, answer: u32) -> bool {
        let chars_per_token = match (request.answer_chars, answer) {
            (0, _) | (_, 0) => DEFAULT_CHARS_PER_TOKEN,
            (chars, tokens) => (f64::from(chars) / f64::from(tokens)).clamp(1.0, MAX_CHARS_PER_TOKEN),
        };
        let shown =
            f64::from(self.reasoning.chunks).max(f64::from(request.reasoning_chars) / chars_per_token);
        shown < f64::from(reasoning) / 2.0
    }

    /// Detects an overloaded proxy, which starts on a stream late and then forwards all that has piled up. Those chunks
    /// arrive apart, but far faster than the model made them.
    fn detect_backlog(&mut self, Exchange { request, chunks }: &Exchange) {
        let (Delivery::AsGenerated, Some(idle), [first, .., last]) =
            (self.delivery, request.idle_gap, &chunks[..])
        else {
            return;
        };
        let gaps = chunks.len() - 1;
        let is_backlog = |&count: &usize| {
            let later_gap = (last.at - chunks[count].at).0.checked_div((gaps - count) as i64).unwrap_or(0);
            let min_plausible_gap =
                (idle.0.max(later_gap) / BACKLOG_SPEEDUP).min(idle.0 / BACKLOG_SPEEDUP_IF_REST_IS_SLOW);
            (chunks[count].at - first.at).0 / (count as i64) < min_plausible_gap
        };
        if let Some(count) =
            (MIN_BACKLOG_CHUNKS.max(gaps.div_ceil(MIN_BACKLOG_ONE_IN))..=gaps).find(is_backlog)
        {
            let client_stalled = request.client_stall.0 / count as i64 >= idle.0 / 2;
            self.delivery = if client_stalled { Delivery::ClientStalled } else { Delivery::Buffered };
        }
    }

    /// A tool parser may hold a call back until it is whole. Only the text before the calls can then show a buffer.
    fn detect_held_calls(&mut self, Exchange { request, chunks }: &Exchange, bursts: &Bursts) {
        let Some(first_call) = chunks.iter().position(|chunk| chunk.kind == ChunkKind::Tool) else { return };
        let text = Bursts::of(&chunks[..first_call]);
        let calls = request.tool_calls.map_or(1, |calls| calls.count);
        let tokens = request.output_tokens.map_or(0, |count| count.tokens);
        let came_whole = bursts.count <= calls && tokens / bursts.count.max(1) >= MIN_HELD_CALL_TOKENS;
        let may_be_held = match tokens.saturating_sub(bursts.chunks) {
            // The server's running count says how many tokens the first chunk stands for.
            _ if chunks[first_call].tokens.is_some() => 0,
            beyond_chunks if tokens / bursts.chunks > MAX_TOKENS_PER_CALL_CHUNK => beyond_chunks,
            beyond_chunks => beyond_chunks.min(CALL_OPENING_TOKENS),
        };
        let began_late = came_whole || may_be_held > tokens / MAX_HELD_ONE_IN;
        self.delivery = match self.delivery {
            Delivery::Buffered if text.chunks >= MIN_CHUNKS_FOR_OPENING_BURST && text.is_bursty() => {
                Delivery::Buffered
            }
            Delivery::Buffered if text.count > 1 => Delivery::AsGenerated,
            Delivery::Buffered => Delivery::HeldCalls,
            Delivery::AsGenerated if first_call == 0 && began_late => Delivery::HeldCalls,
            // The tokens that enclose a call have no text of their own.
            Delivery::AsGenerated if request.unstreamed_tokens > 0 => Delivery::HeldCalls,
            other => other,
        };
    }

    /// Detects chunks that came in bursts, and decides whether the client's `stall` explains them.
    fn classify_delivery(&mut self, bursts: &Bursts, span: Nanos, stall: Nanos) {
        let explained = stall.0 / i64::from(bursts.largest.max(2) - 1) >= MIN_TOKEN_GAP.0;
        self.delivery = match (bursts.is_bursty(), explained) {
            (false, _) => Delivery::AsGenerated,
            (true, false) => Delivery::Buffered,
            (true, true) => Delivery::ClientStalled,
        };
        // The client is to blame for a shared read only if it stalled for at least half of a typical gap.
        let gap = span.0 / i64::from(bursts.count.max(2) - 1);
        self.merged_by_stall = self.shared_reads > 0
            && self.delivery != Delivery::Buffered
            && stall >= MIN_TOKEN_GAP
            && stall.0 >= gap / 2;
    }
}

/// The tokens in a chunk: one, unless the server said otherwise.
fn tokens_in(chunk: &Chunk) -> u32 {
    chunk.tokens.map_or(1, u32::from)
}

/// Runs of chunks that arrived together.
#[derive(Default)]
struct Bursts {
    chunks: u32,
    /// The number of bursts. A chunk that arrived alone is a burst of one.
    count: u32,
    /// The sizes of the first, the latest and the largest burst.
    first: u32,
    current: u32,
    largest: u32,
}

impl Bursts {
    fn of(chunks: &[Chunk]) -> Self {
        let (mut bursts, mut previous) = (Self::default(), None::<&Chunk>);
        for chunk in chunks {
            bursts.add(
                previous.is_some_and(|before| before.shared_read || chunk.at - before.at < MAX_GAP_IN_BURST),
            );
            previous = Some(chunk);
        }
        bursts
    }

    fn is_bursty(&self) -> bool {
        self.chunks > 1
            && (self.count == 1
                || self.chunks / self.count >= MIN_BUFFERED_BURST
                || (self.chunks >= MIN_CHUNKS_FOR_OPENING_BURST && self.first > self.chunks / 2))
    }

    fn add(&mut self, with_previous: bool) {
        self.chunks += 1;
        self.count += u32::from(!with_previous);
        self.current = if with_previous { self.current + 1 } else { 1 };
        self.largest = self.largest.max(self.current);
        if self.count == 1 {
            self.first = self.current;
        }
    }
}
