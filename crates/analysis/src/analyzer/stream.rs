//! What one reply's chunks show: its parts, the tokens whose pace was seen, and how it was delivered.

use record::{Chunk, ChunkKind, Exchange, Nanos, RequestRecord, TokenSource};

/// Chunks closer than this arrived together: it would be 20,000 tokens a second on one stream.
const TOGETHER: Nanos = Nanos(50_000);
/// Speculative decoding sends a few chunks at once. Bursts that average this many come from a buffer.
const BUFFER_BURST: u32 = 8;
/// A stall of the client can have gathered a burst if it lasted this long for each chunk.
const FASTEST_GAP: Nanos = Nanos(1_000_000);

/// A backlog is a reply's opening chunks if they come this many times faster than the server makes them when idle.
/// The lesser factor is enough if the rest of the reply is slower by the greater one.
const BACKLOG_FACTORS: (i64, i64) = (3, 8);
/// A backlog spoils the pace once it is this many chunks, and one part in this many of the reply.
const BACKLOG_CHUNKS: usize = 3;
const BACKLOG_PARTS: usize = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Delivery {
    #[default]
    Paced,
    /// The server or a proxy held the chunks back.
    Buffered,
    /// The chunks piled up while the client was away.
    Missed,
    /// The chunks of several choices came mixed, so their gaps mean nothing.
    Interleaved,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PartShape {
    /// Its first and last chunk.
    pub span: Option<(Nanos, Nanos)>,
    /// The tokens streamed after its first chunk.
    pub paced: u32,
    chunks: u32,
    first_size: u32,
}

impl PartShape {
    fn add(&mut self, chunk: &Chunk) {
        if self.chunks == 0 {
            self.first_size = size(chunk);
        }
        self.span = Some((self.span.map_or(chunk.at, |span| span.0), chunk.at));
        self.chunks = self.chunks.saturating_add(1);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stream {
    pub reasoning: PartShape,
    pub answer: PartShape,
    /// The tokens streamed after the first chunk; after the answer's first if `summarised`.
    pub paced: u32,
    pub summarised: bool,
    pub delivery: Delivery,
    pub longest_gap: Option<Nanos>,
    pub read_lag_us: Option<u32>,
    pub stamped: u32,
    pub shared_reads: u32,
    /// The client was away for long enough to have merged chunks that arrived apart.
    pub blurred: bool,
}

impl Stream {
    pub fn of(exchange: &Exchange) -> Self {
        let mut stream = Self::default();
        let mut bursts = Bursts::default();
        let mut previous: Option<&Chunk> = None;
        for chunk in &exchange.chunks {
            match chunk.kind {
                ChunkKind::Reasoning => stream.reasoning.add(chunk),
                ChunkKind::Answer | ChunkKind::Tool => stream.answer.add(chunk),
            }
            let gap = previous.map(|before| chunk.at - before.at);
            bursts.add(
                previous.is_some_and(|before| before.shared_read) || gap.is_some_and(|gap| gap < TOGETHER),
            );
            stream.longest_gap = stream.longest_gap.max(gap);
            stream.read_lag_us = stream.read_lag_us.max(chunk.read_lag_us);
            stream.stamped += u32::from(chunk.read_lag_us.is_some());
            stream.shared_reads += u32::from(chunk.shared_read);
            previous = Some(chunk);
        }
        if let (Some(first), Some(last)) = (exchange.chunks.first(), exchange.chunks.last()) {
            let running =
                exchange.chunks.iter().try_fold(0u32, |sum, chunk| sum.checked_add(chunk.tokens?.into()));
            stream.count_tokens(&exchange.request, first, running);
            stream.judge_delivery(&bursts, last.at - first.at, exchange.request.client_stall);
            stream.look_for_backlog(exchange);
        }
        if exchange.request.choices.is_some() {
            (stream.delivery, stream.longest_gap) = (Delivery::Interleaved, None);
        }
        stream
    }

    /// `running` is the server's count at the last chunk. Tokens without text that follow it took no time that was seen.
    fn count_tokens(&mut self, request: &RequestRecord, first: &Chunk, running: Option<u32>) {
        let chunks = self.reasoning.chunks.saturating_add(self.answer.chunks);
        let output =
            request.output_tokens.map_or(chunks, |count| count.tokens).min(running.unwrap_or(u32::MAX));
        let counted = request.reasoning_tokens.filter(|count| count.tokens > 0);
        let reasoning = counted.map_or(self.reasoning.chunks, |count| count.tokens).min(output);
        let answer = output - reasoning;
        self.answer.paced = answer.saturating_sub(self.answer.first_size);

        let from_usage = counted.is_some_and(|count| count.source == TokenSource::Usage);
        self.summarised = from_usage && self.hides_reasoning(request, reasoning, answer);
        if self.summarised {
            // The running usage of the first chunk takes in the hidden tokens before it.
            if self.reasoning.chunks == 0 && self.answer.first_size > reasoning {
                self.answer.paced = output.saturating_sub(self.answer.first_size);
            }
            self.paced = self.answer.paced;
        } else {
            self.reasoning.paced = reasoning.saturating_sub(self.reasoning.first_size);
            self.paced = output.saturating_sub(size(first));
        }
        if request.unstreamed_tokens > 0 {
            (self.paced, self.reasoning.paced, self.answer.paced) = (0, 0, 0);
        }
    }

    /// Whether the chunks and the text of the reasoning are both too few for the tokens that the server counted.
    fn hides_reasoning(&self, request: &RequestRecord, reasoning: u32, answer: u32) -> bool {
        let chars_per_token = match (request.answer_chars, answer) {
            (0, _) | (_, 0) => 2.0,
            (chars, tokens) => (f64::from(chars) / f64::from(tokens)).clamp(1.0, 4.0),
        };
        let shown =
            f64::from(self.reasoning.chunks).max(f64::from(request.reasoning_chars) / chars_per_token);
        shown < f64::from(reasoning) / 2.0
    }

    /// An overloaded proxy gets round to a stream late, and then passes on all that has piled up, one chunk after
    /// another. They arrive apart, but far faster than any model made them.
    fn look_for_backlog(&mut self, Exchange { request, chunks }: &Exchange) {
        let (Delivery::Paced, Some(idle), [first, .., last]) = (self.delivery, request.idle_gap, &chunks[..])
        else {
            return;
        };
        let (gaps, (lesser, greater)) = (chunks.len() - 1, BACKLOG_FACTORS);
        let is_backlog = |&count: &usize| {
            let later_gap = (last.at - chunks[count].at).0.checked_div((gaps - count) as i64).unwrap_or(0);
            let fastest = (idle.0.max(later_gap) / greater).min(idle.0 / lesser);
            (chunks[count].at - first.at).0 / (count as i64) < fastest
        };
        if let Some(count) = (BACKLOG_CHUNKS.max(gaps.div_ceil(BACKLOG_PARTS))..=gaps).find(is_backlog) {
            let is_ours = request.client_stall.0 / count as i64 >= idle.0 / 2;
            self.delivery = if is_ours { Delivery::Missed } else { Delivery::Buffered };
        }
    }

    fn judge_delivery(&mut self, bursts: &Bursts, span: Nanos, stall: Nanos) {
        let bunched = bursts.chunks > 1
            && (bursts.count == 1
                || bursts.chunks / bursts.count >= BUFFER_BURST
                || (bursts.chunks >= 4 && bursts.first > bursts.chunks / 2));
        let explained = stall.0 / i64::from(bursts.largest.max(2) - 1) >= FASTEST_GAP.0;
        self.delivery = match (bunched, explained) {
            (false, _) => Delivery::Paced,
            (true, false) => Delivery::Buffered,
            (true, true) => Delivery::Missed,
        };
        // Two chunks share a read through the client's fault only if it was away for about a gap.
        let gap = span.0 / i64::from(bursts.count.max(2) - 1);
        self.blurred = self.shared_reads > 0
            && self.delivery != Delivery::Buffered
            && stall >= FASTEST_GAP
            && stall.0 >= gap / 2;
    }
}

fn size(chunk: &Chunk) -> u32 {
    chunk.tokens.map_or(1, u32::from)
}

/// Runs of chunks that arrived together.
#[derive(Default)]
struct Bursts {
    chunks: u32,
    count: u32,
    first: u32,
    current: u32,
    largest: u32,
}

impl Bursts {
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
