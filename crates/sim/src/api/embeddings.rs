//! OpenAI's embeddings.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::error::ApiError;
use super::fields::{optional_count, required_text_or_list};
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::Reply;
use crate::tokens::Prompt;

const DEFAULT_DIMENSIONS: u32 = 64;
const MAX_DIMENSIONS: u32 = 4096;
const MAX_INPUTS: usize = 2048;

pub struct Embeddings;

/// Writes `count` copies of one unit vector.
struct VectorWriter {
    count: usize,
    dimensions: u32,
    base64: bool,
}

impl Api for Embeddings {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let input = required_text_or_list(body, "input")?;
        // A list of numbers is one input of token ids. Any other list is a batch.
        let batch = input.as_array().filter(|items| !items.first().is_some_and(Value::is_number));
        let inputs = batch.map_or(std::slice::from_ref(input), Vec::as_slice);
        let dimensions = optional_count(body, "dimensions")?.unwrap_or(DEFAULT_DIMENSIONS);
        if !(1..=MAX_INPUTS).contains(&inputs.len()) || dimensions > MAX_DIMENSIONS {
            let limits =
                format!("expected 1 to {MAX_INPUTS} inputs, and at most {MAX_DIMENSIONS} dimensions");
            return Err(ApiError::new(400, limits));
        }
        let writer =
            VectorWriter { count: inputs.len(), dimensions, base64: body["encoding_format"] == "base64" };
        Ok(ModelRequest {
            longest_input: inputs.iter().map(|input| Prompt::raw(input).count()).max(),
            max_tokens: Some(0),
            ..ModelRequest::new(Prompt::raw(input), writer)
        })
    }
}

impl ReplyWriter for VectorWriter {
    fn body(&self, reply: &Reply) -> Value {
        let Self { count, dimensions, base64 } = *self;
        let unit_vector = vec![(dimensions as f32).sqrt().recip(); dimensions as usize];
        let embedding = if base64 {
            json!(
                BASE64_STANDARD
                    .encode(unit_vector.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
            )
        } else {
            json!(unit_vector)
        };
        let data: Vec<_> = (0..count)
            .map(|index| json!({"object": "embedding", "index": index, "embedding": embedding}))
            .collect();
        let usage = json!({"prompt_tokens": reply.prompt_tokens, "total_tokens": reply.prompt_tokens});
        json!({"id": format!("embd-{}", reply.id), "object": "list", "model": reply.model, "data": data, "usage": usage})
    }
}
