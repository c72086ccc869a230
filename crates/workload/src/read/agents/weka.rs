//! Reads a trace of Weka's kv-cache-tester or of AgentX: one session, as lengths and block hashes.

use record::Nanos;

use super::call::{Call, Join};
use super::values;
use crate::MAX_TOKENS;
use crate::random::{hash_bytes, hash_u64};
use crate::read::field_notices::{Change, FieldNotices};
use crate::read::number::{NumberParser, SECONDS};
use crate::read::raw_row::{NamedValue, RawRow};
use crate::row::{Block, Origin, Output};

/// What all requests of a trace have in common.
struct Trace<'a> {
    origin: Origin,
    block_tokens: u32,
    /// Makes its hash ids differ from those of other traces; `None` if the ids are global.
    scope: Option<u64>,
    calls: Vec<Call>,
    notices: &'a mut FieldNotices,
}

/// The main agent or a sub-agent.
struct Agent {
    id: u64,
    join: Join,
    /// When it started. Times before that count from it.
    start: Nanos,
}

/// The calls of one trace, with each sub-agent's at the place of its marker.
pub fn read(raw: &RawRow, origin: Origin, notices: &mut FieldNotices) -> Result<Vec<Call>, String> {
    let block_tokens = NumberParser::DECIMAL_POINT.count(raw.require("block_size")?, 1..=MAX_TOKENS)?;
    let is_global = match raw.take_word("hashidscope") {
        Some(scope) if *scope.value != "local" && *scope.value != "global" => {
            return Err(scope.expected("local or global"));
        }
        scope => scope.is_some_and(|scope| *scope.value == "global"),
    };
    if is_global {
        notices.note(Change::HashesOnLaterTurn, "hash_id_scope");
    }
    // A whole list of traces may be on one line.
    let scope = hash_u64(values::id(raw, "id"), u64::from(origin.file) << 32 | u64::from(origin.line));
    let mut trace =
        Trace { origin, block_tokens, scope: (!is_global).then_some(scope), calls: Vec::new(), notices };
    trace.add_agent(raw, &Agent { id: 0, join: Join::Next, start: Nanos::ZERO })?;
    Ok(trace.calls)
}

impl Trace<'_> {
    fn add_agent(&mut self, raw: &RawRow, agent: &Agent) -> Result<(), String> {
        // Real users share these, which ids that are local to a trace cannot show.
        let block = |word: &str| {
            let tokens = values::tokens(raw, word)?.filter(|&tokens| tokens > 0 && self.scope.is_some());
            Ok(tokens.map(|tokens| Block { id: hash_bytes(tokens.into(), word.as_bytes()), tokens }))
        };
        let shared_start = ["tooltokens", "systemtokens"].map(block);
        let shared_start: Vec<_> =
            shared_start.into_iter().filter_map(Result::transpose).collect::<Result<_, String>>()?;
        let (mut first_hash, mut offset, mut has_duration) = (None, None, true);
        for (number, entry) in (1..).zip(raw.require("requests")?.items()?) {
            let in_request = |what| format!("{what} (request {number})");
            let request = entry.object().map_err(in_request)?;
            let time = NumberParser::DECIMAL_POINT.pause(request.require("t").map_err(in_request)?, SECONDS);
            let time = time.map_err(in_request)?;
            let start =
                time + *offset.get_or_insert(if time < agent.start { agent.start } else { Nanos::ZERO });
            if request.take_kind("type", &["subagent"]).is_some() {
                let is_awaited = request.take_kind("status", &["async_launched"]).is_none();
                let id = hash_u64(self.calls.len() as u64, values::id(&request, "agentid")) | 1;
                let join = if is_awaited { agent.join } else { Join::Never };
                self.add_agent(&request, &Agent { id, join, start }).map_err(in_request)?;
            } else if let Some(mut call) = self.call(&request).map_err(in_request)? {
                let hash = call.hashes.as_ref().and_then(|(ids, _)| ids.first().copied());
                if *first_hash.get_or_insert(hash) == hash {
                    call.shared_start.clone_from(&shared_start);
                }
                // The times give the pause, unless the call before has no duration.
                call.pause.take_if(|_| has_duration);
                has_duration = call.duration.is_some();
                let join = if agent.id == 0 { Join::ByTime } else { agent.join };
                self.calls.push(Call { start: Some(start), agent: agent.id, join, ..call });
            }
            self.notices.note_unused_in("requests", &request);
        }
        Ok(())
    }

    /// `None` for a request without a prompt.
    fn call(&self, raw: &RawRow) -> Result<Option<Call>, String> {
        let (tokens, output) = (values::required_tokens(raw, "in")?, values::required_tokens(raw, "out")?);
        let id = |entry: NamedValue| {
            let id = entry.value.as_u64().unwrap_or_else(|| entry.id());
            self.scope.map_or(id, |scope| hash_u64(scope, id))
        };
        let ids: Vec<_> = raw
            .take_word("hashids")
            .map(NamedValue::items)
            .transpose()?
            .into_iter()
            .flatten()
            .map(id)
            .collect();
        if ids.len() as u64 > u64::from(tokens.div_ceil(self.block_tokens)) {
            let (count, size) = (ids.len(), self.block_tokens);
            return Err(format!(
                "hash_ids: {count} blocks of {size} tokens are too many for a prompt of {tokens}"
            ));
        }
        let call = Call {
            origin: self.origin,
            duration: values::pause(raw, "apitime", SECONDS)?,
            pause: values::pause(raw, "thinktime", SECONDS)?,
            model: values::id(raw, "model"),
            tokens: Some(tokens),
            hashes: (!ids.is_empty()).then_some((ids, self.block_tokens)),
            output: Output::Tokens(output.max(1)),
            ..Call::default()
        };
        Ok((tokens > 0).then_some(call))
    }
}
