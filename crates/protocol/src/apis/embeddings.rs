//! OpenAI's embeddings, which are never streamed.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::openai::WireUsage;
use super::payloads::{write_list, write_text};
use crate::descriptor::{Descriptor, Feature, Route, Unit};
use crate::failure::stream_error;
use crate::json::parse;
use crate::reply::{ReplyBuilder, Usage};

pub(super) const EMBEDDINGS: Descriptor = Descriptor {
    features: &[Feature::TokenIds, Feature::Batches],
    unit: Unit::Vectors,
    write_inputs: |payload, out| write_list("input", payload, out),
    ..Descriptor::new(
        Route::Versioned("/embeddings"),
        |message, out| write_text("input", message, out),
        |_, _| json!({}),
        read,
    )
};

#[derive(Deserialize)]
struct Body {
    data: Option<Vec<Item>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

/// One input's result. The vector is skipped, because only its presence matters.
#[derive(Deserialize)]
struct Item {
    embedding: Option<IgnoredAny>,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let body: Body = parse(data)?;
    if body.error.is_some() {
        return Err(stream_error(data));
    }
    reply.results(body.data.iter().flatten().filter(|item| item.embedding.is_some()).count());
    reply.usage(Usage { output: None, ..body.usage.unwrap_or_default().into() });
    Ok(())
}
