//! Reranking, as Cohere defined it and as vLLM, SGLang, llama.cpp, Infinity and TEI serve it. It is never streamed.

use std::collections::BTreeSet;

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use session::Payload;

use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route, Unit};
use crate::failure::stream_error;
use crate::json::{OptionalCount, parse, parse_list};
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::EncodedPart;
use crate::reply::{ReplyBuilder, Usage};

const AS_COHERE: Descriptor = Descriptor {
    features: &[Feature::Documents],
    unit: Unit::Scores,
    preflight_payload,
    optional_fields: &[Field::NoDocuments],
    result_limit_fields: &["top_n", "top_k"],
    write_inputs: |payload, out| write_inputs("documents", payload, out),
    read_header,
    ..Descriptor::new(Route::Versioned("/rerank"), |_, _| {}, settings, read)
};
const AS_TEI: Descriptor = Descriptor {
    optional_fields: &[],
    write_inputs: |payload, out| write_inputs("texts", payload, out),
    ..AS_COHERE
};

pub(super) const RERANK: Descriptor = Descriptor {
    // Infinity's, TEI's, and TEI's behind a gateway.
    variants: &[
        Descriptor { route: Route::Root("/rerank"), ..AS_COHERE },
        Descriptor { route: Route::Root("/rerank"), ..AS_TEI },
        AS_TEI,
    ],
    ..AS_COHERE
};

fn settings(options: &RequestOptions, _: Generation) -> Value {
    let mut body = json!({});
    set(&mut body, Field::NoDocuments.name(), options.has(Field::NoDocuments).then_some(false));
    body
}

/// The query is a part of `text`, so that all that the server counts beyond `text` is what it adds to a pair.
fn preflight_payload(text: String) -> Payload {
    let (query, document) = text.trim().split_once(' ').unwrap_or((&text, &text));
    Payload::Rerank { query: query.into(), documents: vec![document.into()] }
}

fn write_inputs(list: &'static str, payload: &Payload, out: &mut EncodedPart) {
    if let Payload::Rerank { query, documents } = payload {
        out.push_text("query", query);
        documents.iter().for_each(|document| out.push_item(list, document));
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    results: Option<Vec<DocumentScore>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DocumentScore {
    index: OptionalCount,
    relevance_score: Option<f64>,
    /// SGLang's and TEI's name for it.
    score: Option<f64>,
    /// SGLang's counts of this one pair.
    meta_info: Option<WireUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    prompt_tokens: OptionalCount,
    total_tokens: OptionalCount,
}

/// TEI gives its count in a header.
fn read_header(name: &str, value: &[u8], reply: &mut ReplyBuilder) {
    if name == "x-compute-tokens" {
        reply.usage(Usage { input: String::from_utf8_lossy(value).trim().parse().ok(), ..Usage::default() });
    }
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    // SGLang and TEI answer with the bare list.
    let is_list = data.trim_ascii_start().starts_with(b"[");
    let body =
        if is_list { Body { results: Some(parse_list(data)?), ..Body::default() } } else { parse(data)? };
    if body.error.is_some() {
        return Err(stream_error(data));
    }
    let results = body.results.unwrap_or_default();
    let scored = (0..).zip(&results).filter(|(_, result)| result.relevance_score.or(result.score).is_some());
    let documents: BTreeSet<u32> =
        scored.map(|(position, result)| result.index.0.unwrap_or(position)).collect();
    reply.results(documents.len());
    let of_pairs = || {
        results
            .iter()
            .try_fold(0u32, |sum, result| sum.checked_add(result.meta_info.as_ref()?.prompt_tokens.0?))
    };
    let input = body.usage.and_then(|usage| usage.prompt_tokens.0.or(usage.total_tokens.0)).or_else(of_pairs);
    reply.usage(Usage { input, ..Usage::default() });
    Ok(())
}
