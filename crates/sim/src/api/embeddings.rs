//! OpenAI's embeddings.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, Ask, Options, Refusal, Reply, count, text_or_list};
use crate::tokens::Prompt;

const DIMENSIONS: u32 = 64;
const MAX_DIMENSIONS: u32 = 4096;
const MAX_INPUTS: usize = 2048;

pub struct Embeddings;

#[derive(Clone, Copy, Default)]
pub struct Vectors {
    count: usize,
    dimensions: u32,
    base64: bool,
}

impl Api for Embeddings {
    fn read(&self, body: &Value) -> Result<Ask, Refusal> {
        let input = text_or_list(body, "input")?;
        let batch = input.as_array().filter(|items| !items.first().is_some_and(Value::is_number));
        let inputs = batch.map_or(std::slice::from_ref(input), Vec::as_slice);
        let dimensions = count(body, "dimensions")?.unwrap_or(DIMENSIONS);
        if !(1..=MAX_INPUTS).contains(&inputs.len()) || dimensions > MAX_DIMENSIONS {
            let limits =
                format!("expected 1 to {MAX_INPUTS} inputs, and at most {MAX_DIMENSIONS} dimensions");
            return Err(Refusal::new(400, limits));
        }
        let vectors =
            Vectors { count: inputs.len(), dimensions, base64: body["encoding_format"] == "base64" };
        Ok(Ask {
            prompt: Prompt::raw(input),
            longest_input: inputs.iter().map(|input| Prompt::raw(input).count()).max(),
            max_tokens: Some(0),
            options: Options { vectors, ..Options::default() },
            ..Ask::default()
        })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let Vectors { count, dimensions, base64 } = reply.options.vectors;
        let unit = vec![(dimensions as f32).sqrt().recip(); dimensions as usize];
        let embedding = if base64 {
            json!(
                BASE64_STANDARD.encode(unit.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
            )
        } else {
            json!(unit)
        };
        let data: Vec<_> = (0..count)
            .map(|index| json!({"object": "embedding", "index": index, "embedding": embedding}))
            .collect();
        let usage = json!({"prompt_tokens": reply.prompt_tokens, "total_tokens": reply.prompt_tokens});
        json!({"id": format!("embd-{}", reply.id), "object": "list", "model": reply.model, "data": data, "usage": usage})
    }
}
