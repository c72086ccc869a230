//! Completes a request's record from its reply. Each token count comes from the best source there is: the server, a
//! tokenizer, or the chunks.

use driver::Finished;
use protocol::{Texts, Usage};
use record::{ChunkKind, Count, Exchange, Outcome, RequestRecord, TokenSource};

use crate::word_errors::word_errors;

/// What a tokenizer is needed for, because the server gave no count of it.
pub(crate) struct Uncounted {
    pub usage: Usage,
    /// Empty if the server counted the whole output.
    pub output: String,
    /// Likewise for the reasoning.
    pub reasoning: String,
}

/// A tokenizer's counts of an [`Uncounted`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Tokenized {
    usage: Usage,
    output: Option<u32>,
    reasoning: Option<u32>,
}

impl Uncounted {
    pub fn tokenize(&self, count: impl Fn(&str) -> Option<u32>) -> Tokenized {
        let count = |text: &str| if text.is_empty() { None } else { count(text) };
        Tokenized { usage: self.usage, output: count(&self.output), reasoning: count(&self.reasoning) }
    }
}

/// The record without a tokenizer's help, and the text whose counts would improve it.
pub(crate) fn complete(finished: Finished) -> (Exchange, Option<Uncounted>) {
    let Finished { mut record, reply, input_tokens_exact, reference_text, .. } = finished;
    let reference_text = reference_text.filter(|_| record.outcome == Outcome::Ok);
    record.word_errors = reference_text.map(|reference| word_errors(&reference, &reply.texts.answer));
    let (usage, from) = (reply.usage, |source| move |tokens| Count { tokens, source });
    let counted_input =
        record.plan.input_tokens.filter(|_| input_tokens_exact).map(from(TokenSource::Tokenizer));
    record.input_tokens = usage.input.map(from(TokenSource::Usage)).or(counted_input);
    record.cached_tokens = usage.cached;
    (record.choices, record.unstreamed_tokens) = (reply.choices, reply.unstreamed_tokens);
    record.server = reply.timings.as_deref().and_then(inspect::timings::from_reply).map(Box::new);
    (record.reasoning_chars, record.answer_chars) = (reply.reasoning_chars, reply.answer_chars);
    (record.finish_reason, record.reply_id) = (reply.finish_reason, reply.id);
    let mut exchange = Exchange { request: record, chunks: reply.chunks };
    count_output(&mut exchange, Tokenized { usage, ..Tokenized::default() });

    let is_missing = |count: Option<Count>| count.is_none_or(|count| count.source != TokenSource::Usage);
    let Texts { reasoning, answer, tools } = reply.texts;
    let output = if is_missing(exchange.request.output_tokens) {
        [&*reasoning, &answer, &tools].concat()
    } else {
        String::new()
    };
    let reasoning = if is_missing(exchange.request.reasoning_tokens) { reasoning } else { String::new() };
    let has_text = !output.is_empty() || !reasoning.is_empty();
    (exchange, has_text.then_some(Uncounted { usage, output, reasoning }))
}

/// What a request takes from the token budget. One that was refused takes nothing.
pub(crate) fn billed_tokens(record: &RequestRecord) -> u64 {
    let was_answered = record.output_tokens.is_some() || record.outcome == Outcome::Ok;
    let input =
        record.input_tokens.map(|count| count.tokens).or(record.plan.input_tokens).filter(|_| was_answered);
    [input, record.output_tokens.map(|count| count.tokens)].into_iter().flatten().map(u64::from).sum()
}

/// Sets the counts of the output and of the reasoning.
pub(crate) fn count_output(exchange: &mut Exchange, tokenized: Tokenized) {
    let from = |source| move |tokens| Count { tokens, source };
    let (record, usage, chunks) = (&mut exchange.request, tokenized.usage, exchange.chunks.len() as u32);
    record.output_tokens = (usage.output.map(from(TokenSource::Usage)))
        .or(tokenized.output.map(from(TokenSource::Tokenizer)))
        // A transcript may come in words or in whole segments.
        .or((chunks > 0 && record.plan.audio.is_none()).then_some(chunks).map(from(TokenSource::Chunks)));

    let reasoning = || exchange.chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning);
    let output = record.output_tokens.map_or(u32::MAX, |count| count.tokens);
    let sized = || reasoning().try_fold(0u32, |sum, chunk| sum.checked_add(chunk.tokens?.into()));
    let by_chunks = || {
        let share = reasoning().count() as f64 / f64::from(chunks);
        (share > 0.0).then(|| (share * f64::from(output)).round() as u32)
    };
    record.reasoning_tokens = (usage.reasoning.filter(|&n| n > 0).or_else(|| sized().filter(|&n| n > 0)))
        .map(from(TokenSource::Usage))
        .or(tokenized.reasoning.map(|n| n.min(output)).map(from(TokenSource::Tokenizer)))
        .or_else(|| by_chunks().map(from(TokenSource::Chunks)));
}

#[cfg(test)]
mod tests {
    use protocol::Reply;
    use record::TokenSource::{Chunks, Tokenizer, Usage as Server};
    use record::{Chunk, Nanos, Outcome, Planned};

    use super::*;

    /// The output and reasoning counts of one reasoning chunk of five words and three answer chunks of one.
    fn counts(usage: Usage, has_tokenizer: bool) -> [(u32, TokenSource); 2] {
        let chunk =
            |kind| Chunk { at: Nanos::ZERO, read_lag_us: None, tokens: None, kind, shared_read: false };
        let chunks =
            [ChunkKind::Reasoning, ChunkKind::Answer, ChunkKind::Answer, ChunkKind::Answer].map(chunk).into();
        let texts = Texts { reasoning: "a b c d e ".into(), answer: "f g".into(), tools: " h".into() };
        let plan = Planned { input_tokens: Some(99), ..Planned::default() };
        let record = RequestRecord::new(plan, Nanos::ZERO, Outcome::Ok);
        let words = |text: &str| has_tokenizer.then(|| text.split_whitespace().count() as u32);
        let (reply, first_byte, retry_after) =
            (Reply { usage, chunks, texts, ..Reply::default() }, None, None);
        let (mut exchange, uncounted) = complete(Finished {
            record,
            reply,
            input_tokens_exact: false,
            prompt_text: None,
            reference_text: None,
            first_byte,
            retry_after,
        });
        uncounted.into_iter().for_each(|texts| count_output(&mut exchange, texts.tokenize(words)));
        let record = exchange.request;
        assert_eq!(record.input_tokens, None, "a planned length is no measurement");
        [record.output_tokens, record.reasoning_tokens]
            .map(|count| count.map(|c| (c.tokens, c.source)).unwrap())
    }

    #[test]
    fn each_count_comes_from_the_best_source_and_names_it() {
        let total = Usage { output: Some(12), ..Usage::default() };
        assert_eq!(counts(Usage { reasoning: Some(7), ..total }, true), [(12, Server), (7, Server)]);
        assert_eq!(counts(total, true), [(12, Server), (5, Tokenizer)]);
        assert_eq!(counts(total, false), [(12, Server), (3, Chunks)]);
        assert_eq!(counts(Usage::default(), true), [(8, Tokenizer), (5, Tokenizer)]);
        assert_eq!(counts(Usage::default(), false), [(4, Chunks), (1, Chunks)]);
    }
}
