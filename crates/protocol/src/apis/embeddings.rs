//! OpenAI's embeddings, which are never streamed.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::openai::Counts;
use super::{Dialect, Route, flat};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::parse;
use crate::reply::{Collector, Usage};

pub(super) const EMBEDDINGS: Dialect = Dialect {
    route: Route::Versioned("/embeddings"),
    framing: Framing::Whole,
    fields: &[],
    ends_with_done: false,
    body: |_, ask| Value::from_iter([("input", flat(ask.prompt))]),
    read,
};

#[derive(Deserialize)]
struct Body {
    data: Option<Vec<Item>>,
    usage: Option<Counts>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Item {
    embedding: Option<IgnoredAny>,
}

fn read(data: &[u8], reply: &mut Collector) -> Result<(), Failure> {
    let body: Body = parse(data)?;
    if body.error.is_some() {
        return Err(stream_error(data));
    }
    let items = body.data.unwrap_or_default();
    reply.has_result = !items.is_empty() && items.iter().all(|item| item.embedding.is_some());
    reply.usage(Usage { output: None, ..body.usage.unwrap_or_default().into() });
    Ok(())
}
