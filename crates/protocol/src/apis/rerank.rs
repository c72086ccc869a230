//! Reranking, as Cohere and Jina defined it and as vLLM, SGLang and llama.cpp serve it. It is never streamed.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use session::Payload;

use crate::descriptor::{Descriptor, Feature, Route, Unit};
use crate::failure::stream_error;
use crate::json::{OptionalCount, parse, parse_list};
use crate::prompt::EncodedPart;
use crate::reply::{ReplyBuilder, Usage};

pub(super) const RERANK: Descriptor = Descriptor {
    features: &[Feature::Documents],
    unit: Unit::Scores,
    preflight_payload,
    result_limit_fields: &["top_n", "top_k"],
    write_inputs,
    ..Descriptor::new(Route::Versioned("/rerank"), |_, _| {}, |_, _| json!({}), read)
};

/// The query is a part of `text`, so that all that the server counts beyond `text` is what it adds to a pair.
fn preflight_payload(text: String) -> Payload {
    let (query, document) = text.trim().split_once(' ').unwrap_or((&text, &text));
    Payload::Rerank { query: query.into(), documents: vec![document.into()] }
}

fn write_inputs(payload: &Payload, out: &mut EncodedPart) {
    if let Payload::Rerank { query, documents } = payload {
        out.push_text("query", query);
        documents.iter().for_each(|document| out.push_item("documents", document));
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    results: Option<Vec<DocumentScore>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct DocumentScore {
    relevance_score: Option<f64>,
    /// SGLang's name for it.
    score: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    prompt_tokens: OptionalCount,
    total_tokens: OptionalCount,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    // SGLang answers with the bare list.
    let is_list = data.trim_ascii_start().starts_with(b"[");
    let body =
        if is_list { Body { results: Some(parse_list(data)?), ..Body::default() } } else { parse(data)? };
    if body.error.is_some() {
        return Err(stream_error(data));
    }
    let scores = body.results.iter().flatten().filter_map(|result| result.relevance_score.or(result.score));
    reply.results(scores.count());
    let input = body.usage.and_then(|usage| usage.prompt_tokens.0.or(usage.total_tokens.0));
    reply.usage(Usage { input, ..Usage::default() });
    Ok(())
}
