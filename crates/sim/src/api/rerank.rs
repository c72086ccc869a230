//! Reranking, in the shape of Cohere and vLLM.

use serde_json::{Value, json};

use super::error::ApiError;
use super::fields::required;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::Reply;
use crate::tokens::Prompt;

pub struct Rerank;

/// Scores the documents in their given order: 1, 1/2, 1/3 and so on.
struct ScoreWriter {
    documents: usize,
}

impl Api for Rerank {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let query = required(body, "query", Value::is_string, "text")?;
        let is_list = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
        let documents =
            required(body, "documents", is_list, "a list of documents")?.as_array().into_iter().flatten();
        // A cross-encoder reads the query again with each document.
        let pairs: Vec<Value> = documents.map(|document| json!([query, document])).collect();
        let writer = ScoreWriter { documents: pairs.len() };
        Ok(ModelRequest {
            longest_input: pairs.iter().map(|pair| Prompt::raw(pair).count()).max(),
            max_tokens: Some(0),
            ..ModelRequest::new(Prompt::raw(&pairs.into()), writer)
        })
    }
}

impl ReplyWriter for ScoreWriter {
    fn body(&self, reply: &Reply) -> Value {
        let result = |index: usize| json!({"index": index, "relevance_score": 1.0 / (index + 1) as f64});
        let results: Vec<_> = (0..self.documents).map(result).collect();
        let usage = json!({"prompt_tokens": reply.prompt_tokens, "total_tokens": reply.prompt_tokens});
        json!({"id": format!("rerank-{}", reply.id), "model": reply.model, "results": results, "usage": usage})
    }
}
