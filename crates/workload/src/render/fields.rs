//! Builds the body fields of steps: those that a file holds, and made-up tool definitions.

use std::collections::HashMap;
use std::sync::Arc;

use record::Api;
use serde_json::{Map, Value, json};
use session::{RequestFields, Text, ToolCall};

use crate::plan::Tools;
use crate::random::{hash_bytes, hash_u64};
use crate::row::{BodyFields, estimate_tokens};
use crate::text::PassageSeed;
use crate::{Filler, PromptSizer};

/// The names of made-up tools. Further ones repeat them with a number.
const TOOL_NAMES: [&str; 8] = ["read", "edit", "shell", "search", "write", "list", "fetch", "task"];
/// About the size of a coding agent's definition of one tool.
const TOKENS_PER_TOOL: u32 = 650;
/// What a definition takes beside its description, as a chat template prints it.
const TOOL_SCHEMA_TOKENS: u32 = 50;
/// The cache is emptied at this size. A file rarely has more than a few different sets of fields.
const MAX_CACHED_FIELDS: usize = 64;

/// Steps with the same fields get the same value, so that it is parsed and encoded once.
pub struct FieldCache {
    sizer: PromptSizer,
    /// Selects the text of made-up definitions.
    key: u64,
    built: HashMap<(Option<BodyFields>, Option<Tools>), Arc<RequestFields>>,
}

impl FieldCache {
    pub fn new(sizer: PromptSizer, key: u64) -> Self {
        Self { sizer, key, built: HashMap::new() }
    }

    pub fn get(&mut self, fields: Option<&BodyFields>, tools: Option<&Tools>) -> Option<Arc<RequestFields>> {
        if fields.is_none() && tools.is_none() {
            return None;
        }
        let key = (fields.cloned(), tools.cloned());
        if let Some(built) = self.built.get(&key) {
            return Some(Arc::clone(built));
        }
        if self.built.len() >= MAX_CACHED_FIELDS {
            self.built.clear();
        }
        let definitions = tools.map(|tools| match tools {
            Tools::Supplied(json) => (serde_json::from_str(json).unwrap_or_default(), estimate_tokens(json)),
            Tools::Synthetic(tokens) => (self.definitions(*tokens), *tokens),
        });
        let (definitions, tool_tokens) = definitions.unzip();
        let mut all: Map<_, _> = definitions.map(|list| ("tools".to_owned(), list)).into_iter().collect();
        let others = fields.and_then(|fields| serde_json::from_str::<Map<_, _>>(&fields.json).ok());
        all.extend(others.unwrap_or_default());
        let built = Arc::new(RequestFields {
            api: fields.map_or(Api::Chat, |fields| fields.dialect),
            fields: all,
            is_whole_request: fields.is_some_and(|fields| fields.is_whole_request),
            tool_tokens,
        });
        self.built.insert(key, Arc::clone(&built));
        Some(built)
    }

    /// Definitions of about `tokens` tokens in all, as the chat API has them.
    fn definitions(&self, tokens: u32) -> Value {
        let count = tool_count(tokens);
        let words = self.sizer.words((tokens / count).saturating_sub(TOOL_SCHEMA_TOKENS));
        let define = |index: u32| {
            let mut description = Text::default();
            let seed = PassageSeed { key: hash_bytes(self.key, b"tools"), serial: index.into() };
            self.sizer.corpus(Filler::Prose).write(&mut description, seed, words, false);
            let parameters =
                json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
            json!({"type": "function",
                   "function": {"name": tool_name(index), "description": description, "parameters": parameters}})
        };
        (0..count).map(define).collect()
    }
}

fn tool_count(tokens: u32) -> u32 {
    tokens.div_ceil(TOKENS_PER_TOOL).max(1)
}

fn tool_name(index: u32) -> String {
    match (TOOL_NAMES[index as usize % TOOL_NAMES.len()], index as usize / TOOL_NAMES.len()) {
        (name, 0) => name.into(),
        (name, round) => format!("{name}_{round}"),
    }
}

/// A made-up call, selected by `key`, of one of the `tools`.
pub fn synthetic_call(tools: Option<&Tools>, key: u64) -> ToolCall {
    let count = if let Some(Tools::Synthetic(tokens)) = tools { tool_count(*tokens) } else { 1 };
    ToolCall {
        // Mistral's templates take only ids of nine letters and digits.
        id: format!("{:09x}", key >> 28),
        name: tool_name((hash_u64(key, 0) % u64::from(count)) as u32),
        arguments: r#"{"path": "src"}"#.into(),
    }
}
