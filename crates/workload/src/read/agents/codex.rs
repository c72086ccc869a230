//! Reads the session logs of Codex. Only counts, ids and times leave this file: never any text.

use std::collections::{HashMap, HashSet};

use record::Nanos;

use super::call::Call;
use super::values;
use crate::random::hash_u64;
use crate::read::raw_row::RawRow;
use crate::row::Output;

const LINE_KINDS: [&str; 4] = ["session_meta", "turn_context", "response_item", "event_msg"];

/// What the lines so far say of those to come.
#[derive(Default)]
pub struct Codex {
    thread: Thread,
    /// The session of each sub-agent's thread.
    sessions: HashMap<u64, u64>,
    /// The running totals of all calls so far. A forked thread repeats the lines of its source.
    totals: HashSet<u64>,
}

/// One file's thread.
#[derive(Default)]
struct Thread {
    session: u64,
    agent: u64,
    is_described: bool,
    is_fork: bool,
    model: u64,
    last_input: Option<Nanos>,
    /// The start of the call that is not counted yet, and its last output.
    open_call: Option<(Nanos, Nanos)>,
    last_total: Option<u64>,
}

impl Codex {
    pub fn start_file(&mut self, file: u32) {
        self.thread = Thread { session: file.into(), ..Thread::default() };
    }

    /// The session and the call, if the line closes one.
    pub fn read(&mut self, raw: &RawRow) -> Result<Option<(u64, Call)>, String> {
        let Some(payload) = raw.take_word("payload").and_then(|payload| payload.object().ok()) else {
            return Ok(None);
        };
        let thread = &mut self.thread;
        match (raw.take_kind("type", &LINE_KINDS), payload.take_text("type")) {
            (Some("session_meta"), _) => self.describe(&payload),
            (Some("turn_context"), _) => thread.model = values::id(&payload, "model"),
            (Some("response_item"), Some(kind)) => {
                let time = values::timestamp(raw)?;
                if kind.ends_with("_output")
                    || payload.take_text("role").is_some_and(|role| role != "assistant")
                {
                    thread.last_input = Some(time);
                } else {
                    let start = thread.open_call.map(|(start, _)| start).or(thread.last_input);
                    thread.open_call = Some((start.unwrap_or(time).min(time), time));
                }
            }
            // A reply that was cut off is never counted.
            (Some("event_msg"), Some("turn_aborted")) => thread.open_call = None,
            (Some("event_msg"), Some("token_count")) => {
                return self.close_call(&payload, values::timestamp(raw)?);
            }
            _ => {}
        }
        Ok(None)
    }

    fn describe(&mut self, meta: &RawRow) {
        let is_fork = meta.word("forkedfromid").is_some();
        // A fork repeats its source's description too. In other files a second one starts another thread.
        if self.thread.is_described && self.thread.is_fork {
            return;
        }
        let id = meta.take_word("id").map_or(self.thread.session, |id| id.id());
        let parent = meta.word("source").and_then(|source| {
            Some(source.item(source.value.pointer("/subagent/thread_spawn/parent_thread_id")?).id())
        });
        let session = parent.map_or(id, |parent| self.sessions.get(&parent).copied().unwrap_or(parent));
        self.sessions.extend(parent.map(|_| (id, session)));
        let agent = if parent.is_some() { id | 1 } else { 0 };
        self.thread = Thread { session, agent, is_described: true, is_fork, ..Thread::default() };
    }

    fn close_call(&mut self, event: &RawRow, time: Nanos) -> Result<Option<(u64, Call)>, String> {
        let Some(info) = event.take_word("info").and_then(|info| info.object().ok()) else { return Ok(None) };
        let (last, thread) = (info.require("last_token_usage")?, &mut self.thread);
        let total = info.take_word("totaltokenusage").map(|total| total.id());
        // The same count is logged again when the rate limits change.
        if total.is_some() && std::mem::replace(&mut thread.last_total, total) == total {
            return Ok(None);
        }
        let (start, end) =
            thread.open_call.take().unwrap_or((thread.last_input.unwrap_or(time).min(time), time));
        thread.last_input = thread.last_input.max(Some(end));
        let is_repeated = !self.totals.insert(hash_u64(total.unwrap_or(0), last.id())) && thread.is_fork;
        let usage = last.object()?;
        let tokens = values::required_tokens(&usage, "input_tokens")?;
        let call = Call {
            start: Some(start),
            duration: Some(end - start),
            is_sequential: true,
            agent: thread.agent,
            model: thread.model,
            tokens: Some(tokens),
            cached_tokens: values::tokens(&usage, "cachedinputtokens")?,
            output: Output::Tokens(values::required_tokens(&usage, "output_tokens")?.max(1)),
            ..Call::default()
        };
        Ok((tokens > 0 && !is_repeated).then_some((thread.session, call)))
    }
}
