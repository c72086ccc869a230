//! Reads the session logs of Claude Code. Only counts, ids and times leave this file: never any text.

use std::collections::HashMap;

use record::Nanos;
use serde_json::Value;

use super::call::Call;
use super::values;
use crate::MAX_TOKENS;
use crate::random::hash_u64;
use crate::read::raw_row::RawRow;
use crate::row::Output;

/// What the lines so far say of those to come.
#[derive(Default)]
pub struct ClaudeCode {
    /// For each session and agent of this file, the time of its last line.
    last_times: HashMap<u64, Nanos>,
    /// The agent of each of this file's sub-agent lines, for versions that do not name it.
    agents: HashMap<u64, u64>,
    /// The session that first had each reply. A resumed session repeats the lines of the one before it.
    sessions: HashMap<u64, u64>,
}

impl ClaudeCode {
    pub fn start_file(&mut self) {
        self.last_times.clear();
        self.agents.clear();
    }

    /// The session and the call, if the line is a part of a model's reply.
    pub fn read(&mut self, raw: &RawRow) -> Result<Option<(u64, Call)>, String> {
        let (kind, agent) = (raw.take_kind("type", &["user", "assistant"]), self.agent(raw));
        let (Some(_), Some(message)) = (kind, raw.take_word("message")) else {
            return Ok(None);
        };
        let (session, time) = (values::id(raw, "sessionid"), values::timestamp(raw)?);
        // No send time is logged, so a call starts at the line before its reply.
        let start = self.last_times.insert(hash_u64(session, agent), time).unwrap_or(time).min(time);
        let Some(message) = message.value.as_object().map(RawRow::of).filter(|_| kind == Some("assistant"))
        else {
            return Ok(None);
        };
        let Some(usage) = message.take_word("usage").and_then(|usage| usage.object().ok()) else {
            return Ok(None);
        };
        let count = |word| values::tokens(&usage, word).map(Option::unwrap_or_default);
        let cached = count("cachereadinputtokens")?;
        let tokens = (count("inputtokens")? + count("cachecreationinputtokens")? + cached).min(MAX_TOKENS);
        let id = message.take_word("id").map(|id| id.id());
        let is_repeated = id.is_some_and(|id| *self.sessions.entry(id).or_insert(session) != session);
        if tokens == 0
            || is_repeated
            || message.word("model").is_some_and(|model| *model.value == "<synthetic>")
        {
            return Ok(None);
        }
        let call = Call {
            id,
            start: Some(start),
            duration: Some(time - start),
            is_sequential: true,
            agent,
            model: values::id(&message, "model"),
            tokens: Some(tokens),
            cached_tokens: Some(cached),
            output: Output::Tokens(count("outputtokens")?.max(1)),
            reply_bytes: message.word("content").map_or(0, |content| reply_bytes(content.value)),
            ..Call::default()
        };
        Ok(Some((session, call)))
    }

    /// The line's agent; 0 for the main one.
    fn agent(&mut self, raw: &RawRow) -> u64 {
        let (uuid, parent, named) =
            (values::id(raw, "uuid"), values::id(raw, "parentuuid"), raw.take_word("agentid"));
        if raw.take_word("issidechain").is_none_or(|entry| *entry.value != true) {
            return 0;
        }
        named.map_or_else(
            || {
                let agent = self.agents.get(&parent).copied().unwrap_or(uuid);
                self.agents.insert(uuid, agent);
                agent
            },
            |named| named.id(),
        ) | 1
    }
}

/// The size of what the model wrote in these blocks.
fn reply_bytes(content: &Value) -> u32 {
    let of_block = |block: &Value| match block.get("text").or(block.get("thinking")).or(block.get("input")) {
        Some(Value::String(text)) => text.len(),
        other => other.map_or(0, |input| input.to_string().len()),
    };
    content.as_array().into_iter().flatten().map(of_block).sum::<usize>().try_into().unwrap_or(u32::MAX)
}
