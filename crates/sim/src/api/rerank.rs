//! Reranking, in the shapes of vLLM, Cohere and TEI.

use serde_json::{Value, json};

use super::error::ApiError;
use super::fields::{optional_count, required};
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::Reply;
use crate::tokens::Prompt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rerank {
    /// That of vLLM, llama.cpp and Jina.
    Usual,
    /// Version 2, which refuses `return_documents`.
    Cohere,
    /// It takes `texts`, and answers with a bare list.
    Tei,
}

/// Scores the documents in their given order: 1, 1/2, 1/3 and so on.
struct ScoreWriter {
    documents: usize,
    shape: Rerank,
}

impl Api for Rerank {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let query = required(body, "query", Value::is_string, "text")?;
        let is_list = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
        if *self == Self::Cohere && body.get("return_documents").is_some() {
            return Err(ApiError::new(422, "`return_documents` is not a field of this version"));
        }
        let list = if *self == Self::Tei { "texts" } else { "documents" };
        let documents =
            required(body, list, is_list, "a list of documents")?.as_array().into_iter().flatten();
        // A cross-encoder reads the query again with each document.
        let pairs: Vec<Value> = documents.map(|document| json!([query, document])).collect();
        let top = optional_count(body, "top_n")?.map_or(usize::MAX, |count| count as usize);
        let writer = ScoreWriter { documents: pairs.len().min(top), shape: *self };
        Ok(ModelRequest {
            longest_input: pairs.iter().map(|pair| Prompt::raw(pair).count()).max(),
            max_tokens: Some(0),
            ..ModelRequest::new(Prompt::raw(&pairs.into()), writer)
        })
    }
}

impl ReplyWriter for ScoreWriter {
    fn body(&self, reply: &Reply) -> Value {
        let score = if self.shape == Rerank::Tei { "score" } else { "relevance_score" };
        let result = |index: usize| json!({"index": index, score: 1.0 / (index + 1) as f64});
        let results: Value = (0..self.documents).map(result).collect();
        if self.shape == Rerank::Tei {
            return results;
        }
        let usage = json!({"prompt_tokens": reply.prompt_tokens, "total_tokens": reply.prompt_tokens});
        json!({"id": format!("rerank-{}", reply.id), "model": reply.model, "results": results, "usage": usage})
    }
}
