//! Completes a request's record from its reply. Each token count comes from the best source there is: the server, a
//! tokenizer, or the chunks.

use driver::Finished;
use protocol::Reply;
use record::{ChunkKind, Count, Exchange, Outcome, RequestRecord, TokenSource};

/// `tokenize` is called only where the server's own count is missing.
pub(crate) fn complete(finished: Finished, tokenize: impl Fn(&str) -> Option<u32>) -> Exchange {
    let Finished { mut record, reply, input_tokens_exact, .. } = finished;
    fill(&mut record, &reply, input_tokens_exact, tokenize);
    record.server = reply.timings.as_deref().and_then(inspect::timings::from_reply).map(Box::new);
    (record.reasoning_chars, record.answer_chars) = (reply.reasoning_chars, reply.answer_chars);
    (record.finish_reason, record.reply_id) = (reply.finish_reason, reply.id);
    Exchange { request: record, chunks: reply.chunks }
}

/// What a request takes from the token budget. One that was refused takes nothing.
pub(crate) fn billed_tokens(record: &RequestRecord) -> u64 {
    let was_answered = record.output_tokens.is_some() || record.outcome == Outcome::Ok;
    let input =
        record.input_tokens.map(|count| count.tokens).or(record.plan.input_tokens).filter(|_| was_answered);
    [input, record.output_tokens.map(|count| count.tokens)].into_iter().flatten().map(u64::from).sum()
}

fn fill(
    record: &mut RequestRecord,
    reply: &Reply,
    input_tokens_exact: bool,
    tokenize: impl Fn(&str) -> Option<u32>,
) {
    let from = |source| move |tokens| Count { tokens, source };
    let (usage, texts) = (reply.usage, &reply.texts);
    (record.choices, record.unstreamed_tokens) = (reply.choices, reply.unstreamed_tokens);
    let counted_input =
        record.plan.input_tokens.filter(|_| input_tokens_exact).map(from(TokenSource::Tokenizer));
    record.input_tokens = usage.input.map(from(TokenSource::Usage)).or(counted_input);
    record.cached_tokens = usage.cached;

    let tokenized = |text: &str| if text.is_empty() { None } else { tokenize(text) };
    let chunks = reply.chunks.len() as u32;
    record.output_tokens = (usage.output.map(from(TokenSource::Usage)))
        .or_else(|| tokenized(&[&*texts.reasoning, &texts.answer].concat()).map(from(TokenSource::Tokenizer)))
        .or((chunks > 0).then_some(chunks).map(from(TokenSource::Chunks)));

    let reasoning = || reply.chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning);
    let output = record.output_tokens.map_or(u32::MAX, |count| count.tokens);
    let sized = || reasoning().try_fold(0u32, |sum, chunk| sum.checked_add(chunk.tokens?.into()));
    let by_chunks = || {
        let share = reasoning().count() as f64 / f64::from(chunks);
        (share > 0.0).then(|| (share * f64::from(output)).round() as u32)
    };
    record.reasoning_tokens = (usage.reasoning.filter(|&n| n > 0).or_else(|| sized().filter(|&n| n > 0)))
        .map(from(TokenSource::Usage))
        .or_else(|| tokenized(&texts.reasoning).map(|n| n.min(output)).map(from(TokenSource::Tokenizer)))
        .or_else(|| by_chunks().map(from(TokenSource::Chunks)));
}

#[cfg(test)]
mod tests {
    use protocol::{Texts, Usage};
    use record::TokenSource::{Chunks, Tokenizer, Usage as Server};
    use record::{Chunk, Nanos, Outcome, Planned};

    use super::*;

    /// The output and reasoning counts of one reasoning chunk of five words and three answer chunks of one.
    fn counts(usage: Usage, has_tokenizer: bool) -> [(u32, TokenSource); 2] {
        let chunk =
            |kind| Chunk { at: Nanos::ZERO, read_lag_us: None, tokens: None, kind, shared_read: false };
        let chunks =
            [ChunkKind::Reasoning, ChunkKind::Answer, ChunkKind::Answer, ChunkKind::Answer].map(chunk).into();
        let texts = Texts { reasoning: "a b c d e ".into(), answer: "f g h".into() };
        let plan = Planned { input_tokens: Some(99), ..Planned::default() };
        let mut record = RequestRecord::new(plan, Nanos::ZERO, Outcome::Ok);
        let words = |text: &str| has_tokenizer.then(|| text.split_whitespace().count() as u32);
        fill(&mut record, &Reply { usage, chunks, texts, ..Reply::default() }, false, words);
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
