//! Counts replies' tokens on a thread of its own, so that a long reply never keeps other records from the journal.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{Builder, Scope};
use std::time::Instant;

use record::{Chunk, Exchange};

use crate::counts::{Tokenized, Uncounted, count_output};

/// Beyond this, a reply keeps the counts that its chunks give, and the stage warns of `estimated_tokens`.
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// Requests that wait for the tokenizer, which takes them in order.
pub(crate) struct TokenizerQueue {
    texts: Sender<Uncounted>,
    counts: Receiver<Tokenized>,
    /// Each with the memory that it and its text hold.
    waiting: VecDeque<(Exchange, usize)>,
    bytes: usize,
    /// How many at the front of `waiting` have been given out by `take_unseen`.
    seen: usize,
}

impl TokenizerQueue {
    /// The thread ends once the queue is dropped and its current reply is counted.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        count: impl Fn(&str) -> Option<u32> + Send + 'scope,
    ) -> io::Result<Self> {
        let ((texts, inbox), (outbox, counts)) = (mpsc::channel::<Uncounted>(), mpsc::channel());
        Builder::new().name("tokenizer".into()).spawn_scoped(scope, move || {
            let count = |text: &str| record::catch_panic(|| count(text)).flatten();
            inbox.into_iter().try_for_each(|texts| outbox.send(texts.tokenize(count))).ok();
        })?;
        Ok(Self { texts, counts, waiting: VecDeque::new(), bytes: 0, seen: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Gives the request back if there is no room for it.
    pub fn push(&mut self, exchange: Exchange, texts: Uncounted) -> Option<Exchange> {
        let bytes = size_of::<(Exchange, Uncounted)>()
            + exchange.chunks.capacity() * size_of::<Chunk>()
            + texts.output.capacity()
            + texts.reasoning.capacity();
        if self.bytes >= MAX_QUEUED_BYTES || self.texts.send(texts).is_err() {
            return Some(exchange);
        }
        self.bytes += bytes;
        self.waiting.push_back((exchange, bytes));
        None
    }

    /// The oldest request, if it has been counted by `deadline`.
    pub fn pop(&mut self, deadline: Instant) -> Option<Exchange> {
        self.waiting.front()?;
        let tokenized = match self.counts.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout) => return None,
            received => received.ok(),
        };
        let (mut exchange, bytes) = self.waiting.pop_front()?;
        (self.bytes, self.seen) = (self.bytes - bytes, self.seen.saturating_sub(1));
        tokenized.into_iter().for_each(|tokenized| count_output(&mut exchange, tokenized));
        Some(exchange)
    }

    /// The waiting requests that no earlier call has returned, with the counts that their chunks give.
    pub fn take_unseen(&mut self) -> impl Iterator<Item = &Exchange> {
        let seen = std::mem::replace(&mut self.seen, self.waiting.len());
        self.waiting.range(seen..).map(|(exchange, _)| exchange)
    }

    /// Gives up on all that wait, and returns them as they are.
    pub fn abandon(&mut self) -> Vec<Exchange> {
        // The thread ends when nobody takes its counts, and then `push` refuses everything.
        (self.texts, self.counts) = (mpsc::channel().0, mpsc::channel().1);
        (self.bytes, self.seen) = (0, 0);
        self.waiting.drain(..).map(|(exchange, _)| exchange).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use record::{Nanos, Outcome, Planned, RequestRecord};

    use super::*;

    /// Its text has `index` letters. Two of these fill the queue.
    fn push(queue: &mut TokenizerQueue, index: u64) -> Option<u64> {
        let request = RequestRecord::new(Planned { index, ..Planned::default() }, Nanos::ZERO, Outcome::Ok);
        let mut output = String::with_capacity(MAX_QUEUED_BYTES / 2);
        output.push_str(&"a".repeat(index as usize));
        let texts = Uncounted { usage: Default::default(), output, reasoning: String::new() };
        queue.push(Exchange { request, chunks: Vec::new() }, texts).map(|refused| refused.request.plan.index)
    }

    #[test]
    fn a_stuck_tokenizer_holds_up_nothing_and_its_queue_has_a_limit() {
        std::thread::scope(|scope| {
            let (release, gate) = mpsc::channel();
            let count = move |text: &str| gate.recv().ok().map(|()| text.len() as u32);
            let mut queue = TokenizerQueue::start(scope, count).unwrap();
            let unseen = |queue: &mut TokenizerQueue| {
                Vec::from_iter(queue.take_unseen().map(|it| it.request.plan.index))
            };
            assert_eq!([1, 2, 3].map(|index| push(&mut queue, index)), [None, None, Some(3)]);
            assert_eq!((queue.pop(Instant::now()), unseen(&mut queue)), (None, vec![1, 2]));

            release.send(()).unwrap();
            let counted = queue.pop(Instant::now() + Duration::from_secs(600)).unwrap().request;
            assert_eq!((counted.plan.index, counted.output_tokens.map(|count| count.tokens)), (1, Some(1)));
            assert_eq!((push(&mut queue, 4), unseen(&mut queue)), (None, vec![4]));

            let left: Vec<_> =
                queue.abandon().iter().map(|it| (it.request.plan.index, it.request.output_tokens)).collect();
            assert_eq!((left, push(&mut queue, 5)), (vec![(2, None), (4, None)], Some(5)));
        });
    }
}
