//! APIs whose replies hold a vector or a score for each input.

use record::{Api, ErrorKind};
use serde_json::{Value, json};
use session::Payload;
use tokometer_protocol::{Decoder, EncodedPrompt, Encoder, Ending, Expectations, ReadTime};

use crate::support::{body_of, stream_of};

/// The body that is sent, and the input tokens of `reply` or the kind of its failure.
fn exchange(encoder: &Encoder, payload: &Payload, reply: Value) -> (Value, Result<Option<u32>, ErrorKind>) {
    let mut prompt = EncodedPrompt::default();
    encoder.append(&mut prompt, payload);
    let body = body_of(encoder, payload, None);
    let results = encoder.expected_results(payload, &prompt);
    let expected = Expectations { stream: false, results, ..stream_of(encoder.api) };
    let mut decoder = Decoder::new(expected, None);
    decoder.feed(reply.to_string().as_bytes(), ReadTime::default()).expect("a small reply");
    let (reply, outcome) = decoder.finish(Ending::Whole);
    (
        serde_json::from_slice(&body).expect("JSON"),
        outcome.map(|()| reply.usage.input).map_err(|failure| failure.kind),
    )
}

fn two_documents() -> Payload {
    Payload::Rerank { query: "q".into(), documents: vec!["a".into(), "b".into()] }
}

#[test]
fn a_rerank_reply_needs_a_score_for_each_document() {
    let [cohere, other] = [0, 1].map(|index| json!({"index": index, "relevance_score": 0.5}));
    let sglang =
        [0, 1].map(|index| json!({"index": index, "score": -2, "meta_info": {"prompt_tokens": 4 + index}}));
    for (reply, wanted) in [
        (json!({"results": [cohere, other], "usage": {"prompt_tokens": 9, "total_tokens": 9}}), Ok(Some(9))),
        (json!({"results": [other, cohere], "usage": {"total_tokens": 7}}), Ok(Some(7))),
        (json!({"results": [cohere, cohere]}), Err(ErrorKind::Incomplete)),
        (json!(sglang), Ok(Some(9))),
        (json!([sglang[0], {"index": 1, "score": 0}]), Ok(None)),
        (json!([sglang[0]]), Err(ErrorKind::Incomplete)),
        (json!(["a", "b"]), Err(ErrorKind::Malformed)),
        (json!({"results": [cohere]}), Err(ErrorKind::Incomplete)),
        (json!({"results": [cohere, {"index": 1, "relevance_score": null}]}), Err(ErrorKind::Incomplete)),
        (json!({"results": []}), Err(ErrorKind::Empty)),
        (json!({"error": {"message": "no room"}}), Err(ErrorKind::StreamError)),
    ] {
        let (body, outcome) = exchange(&Encoder::new(Api::Rerank), &two_documents(), reply.clone());
        assert_eq!(body, json!({"model": "m", "query": "q", "documents": ["a", "b"]}));
        assert_eq!(outcome, wanted, "{reply}");
    }
}

#[test]
fn a_limit_in_the_body_allows_that_few_scores() {
    for (field, limit, wanted) in
        [("top_n", 1, Ok(None)), ("top_k", 1, Ok(None)), ("top_n", 5, Err(ErrorKind::Incomplete))]
    {
        let mut encoder = Encoder::new(Api::Rerank);
        encoder.options.extra.insert(field.into(), limit.into());
        assert_eq!(
            exchange(&encoder, &two_documents(), json!({"results": [{"relevance_score": 1}]})).1,
            wanted
        );
    }
}

#[test]
fn an_embeddings_reply_needs_a_vector_for_each_input() {
    let (batch, vector) = (Payload::Batch(vec!["a".into(), "b".into()]), json!({"embedding": [0.5]}));
    let outcome = |reply| exchange(&Encoder::new(Api::Embeddings), &batch, reply).1;
    assert_eq!(outcome(json!({"data": [vector, vector]})), Ok(None));
    assert_eq!(outcome(json!({"data": [vector]})), Err(ErrorKind::Incomplete));
}
