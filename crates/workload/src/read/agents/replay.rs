//! Turns a session's logged calls into turns, each with only what it adds to an earlier one.

use std::collections::HashMap;

use record::Nanos;
use session::{Message, Role};

use super::call::Call;
use super::chains::{self, Place, common_prefix};
use crate::MAX_TOKENS;
use crate::random::hash_u64;
use crate::read::field_notices::{Change, FieldNotices};
use crate::read::number::MAX_PAUSE;
use crate::row::{
    Block, CountedText, Input, Keep, Link, Output, Reply, RowTurn, SuppliedPrompt, estimate_tokens,
};

/// The most of a chain's first cached tokens that are taken for tool definitions and a system prompt, which other
/// sessions share. More than that is the session's own, from before it was resumed.
const MAX_SHARED_START_TOKENS: u32 = 32_000;
/// Where a recorded reply is longer than the prompt's growth, as when its reasoning was dropped, the new input
/// still gets up to this much.
const MIN_INPUT_TOKENS: u32 = 16;
const MAX_CALLS_TO_OTHER_MODELS: usize = 256;
/// No token has more bytes than this on average, so a lower count is a placeholder.
const MAX_BYTES_PER_TOKEN: u32 = 10;
const USUAL_BYTES_PER_TOKEN: u32 = 4;

/// Puts calls that a log has in any order, and in parts, into the order of their starts.
pub fn merge_and_sort(parts: Vec<Call>) -> Vec<Call> {
    let (mut calls, mut positions) = (Vec::<Call>::new(), HashMap::new());
    for part in parts {
        let position = part.id.map_or(calls.len(), |id| *positions.entry(id).or_insert(calls.len()));
        let Some(call) = calls.get_mut(position) else {
            calls.push(part);
            continue;
        };
        call.duration = call.end().max(part.end()).zip(call.start).map(|(end, start)| end - start);
        call.reply_bytes = call.reply_bytes.saturating_add(part.reply_bytes);
        call.tokens = call.tokens.max(part.tokens);
        if let (Output::Tokens(known), Output::Tokens(other)) = (&mut call.output, part.output) {
            *known = other.max(*known);
        }
    }
    for call in &mut calls {
        if let Output::Tokens(tokens) = &mut call.output
            && *tokens < call.reply_bytes / MAX_BYTES_PER_TOKEN
        {
            *tokens = (call.reply_bytes / USUAL_BYTES_PER_TOKEN).min(MAX_TOKENS);
        }
    }
    if calls.iter().all(|call| call.order.is_some()) {
        calls.sort_by_key(|call| call.order);
    } else if calls.iter().all(|call| call.start.is_some()) {
        calls.sort_by_key(|call| call.start);
    }
    calls
}

/// The turns of `calls`, which are in order. They are text if every call has its messages, and otherwise lengths.
pub fn turns(mut calls: Vec<Call>, notices: &mut FieldNotices) -> Vec<RowTurn> {
    settle_form(&mut calls, notices);
    let places = chains::find(&calls);
    let logged_units: Vec<_> = calls.iter().map(|call| chains::units(call, true)).collect();
    let mut turns: Vec<RowTurn> = Vec::with_capacity(calls.len());
    // The main agent is the one with the most calls, as a session may open with a small call on the side.
    let mut own_calls = vec![0; calls.len()];
    calls
        .iter()
        .zip(&places)
        .filter(|(call, _)| call.agent == 0)
        .for_each(|(_, place)| own_calls[place.chain] += 1);
    let main = (0..calls.len()).rev().max_by_key(|&chain| own_calls[chain]).unwrap_or(0);
    let agent_of = |chain: usize| if chain == main { 0 } else { chain as u32 + u32::from(chain < main) };
    // For each chain, how much of its prompts' start is shared with other sessions.
    let mut start_tokens = Vec::new();
    for (index, (call, place)) in calls.iter().zip(&places).enumerate() {
        if place.chain == start_tokens.len() {
            start_tokens.push(call.cached_tokens.unwrap_or(0).min(MAX_SHARED_START_TOKENS));
        }
        // An agent that returns to a model finds there what it last sent to it.
        let mut earlier =
            std::iter::successors(place.base, |&other| places[other].base).take(MAX_CALLS_TO_OTHER_MODELS);
        let base = earlier.find(|&other| calls[other].model == call.model);
        let shared = base.map_or(0, |base| common_prefix(&logged_units[index], &logged_units[base]));
        let base_call = base.map(|base| &calls[base]);
        let (input, carried) = match &call.messages {
            Some(messages) if call.adds_to_history && base.is_some() => {
                let new =
                    messages.iter().filter(|message| message.role != Role::System || messages.len() == 1);
                let text = CountedText::new(new.cloned().collect(), None);
                (Input::User(SuppliedPrompt::Text(text)), Some((Keep::All, Reply::NotStored)))
            }
            Some(messages) => split_text(messages, base_call, shared),
            None => split_lengths(call, base_call, shared, start_tokens[place.chain]),
        };
        let extends = base.filter(|_| carried.is_some());
        let (keep, reply) = carried.unwrap_or_default();
        // The next request holds this one's reply, which is the only record of its length in a log of requests.
        if let (Some(base), Reply::Text(reply)) = (extends, &reply)
            && (matches!(turns[base].output, Output::Unset) || turns[base].output.is_high_cap())
        {
            turns[base].output = Output::LikeAnswer(reply.clone());
        }
        let after =
            place.waits_for.iter().filter(|&&other| Some(other) != extends).map(|&other| other as u32);
        let (agent, extends) = (agent_of(place.chain), extends.map(|base| base as u32));
        turns.push(RowTurn {
            input,
            output: call.output.clone(),
            think_time: pause(&calls, index, place, notices),
            cancel_after: call.cancel_after,
            link: Some(Box::new(Link { agent, after: after.collect(), extends, keep, reply })),
            fields: call.fields.clone(),
            tools: call.tools.clone(),
            ..RowTurn::default()
        });
    }
    turns
}

/// Leaves every call with its messages, or none with any.
fn settle_form(calls: &mut [Call], notices: &mut FieldNotices) {
    let estimate = |call: &Call| {
        let texts = call.messages.iter().flatten().flat_map(Message::texts).chain(call.tools.as_deref());
        texts.map(estimate_tokens).fold(0, u32::saturating_add)
    };
    if calls.iter().all(|call| call.messages.is_some()) {
        let counted =
            calls.iter().filter_map(|call| Some((u64::from(estimate(call)), u64::from(call.tokens?))));
        let (estimated, logged) = counted.fold((0, 0), |sums, call| (sums.0 + call.0, sums.1 + call.1));
        if estimated < logged * 3 / 4 {
            notices.note(Change::TextIsShorter, "the text of the requests");
        }
        return;
    }
    for call in calls.iter_mut().filter(|call| call.messages.is_some()) {
        notices.note(Change::TextIsMissing, "the text of the requests");
        call.tokens = call.tokens.or(Some(estimate(call).clamp(1, MAX_TOKENS)));
        call.messages = None;
    }
    // A count includes the definitions, so they cannot be sent on top of it.
    calls.iter_mut().for_each(|call| (call.tools, call.fields) = (None, None));
}

/// The pause from the recorded end of what call `index` waited for to its recorded start.
fn pause(calls: &[Call], index: usize, place: &Place, notices: &mut FieldNotices) -> Option<Nanos> {
    let (call, waited) = (&calls[index], || place.waits_for.iter().map(|&other| &calls[other]));
    let stated = call.pause.or_else(|| waited().filter_map(|other| other.pause_after).max());
    if stated.is_some() || index == 0 {
        return stated.filter(|_| index > 0);
    }
    let from = if place.waits_for.is_empty() { calls[0].start } else { waited().filter_map(Call::end).max() };
    let pause = (call.start? - from?).clamp(Nanos::ZERO, MAX_PAUSE);
    if waited().any(|other| other.duration.is_none()) {
        notices.origin = call.origin;
        notices.note(Change::PauseFromStart, "the time of a call");
    }
    Some(pause)
}

/// What a turn carries of the one that it extends; `None` if it starts empty.
type Carried = Option<(Keep, Reply)>;

/// Splits a prompt whose first `shared` messages are those of `base`.
fn split_text(messages: &[Message], base: Option<&Call>, shared: usize) -> (Input, Carried) {
    let input = |own: &[Message]| Input::User(SuppliedPrompt::Text(CountedText::new(own.into(), None)));
    let shared = shared.min(messages.len().saturating_sub(1));
    let keeps_all = base.and_then(|base| base.messages.as_ref()).is_some_and(|all| all.len() == shared);
    match &messages[shared..] {
        own if shared == 0 => (input(own), None),
        own if !keeps_all => (input(own), Some((Keep::Messages(shared as u32), Reply::NotStored))),
        [reply, own @ ..] if reply.role == Role::Assistant && !own.is_empty() => {
            (input(own), Some((Keep::All, Reply::Text(CountedText::new(vec![reply.clone()], None)))))
        }
        own => (input(own), Some((Keep::All, Reply::Tokens(0)))),
    }
}

/// Splits a prompt of which only the length is known, and perhaps that its first `shared` blocks are those of `base`.
fn split_lengths(call: &Call, base: Option<&Call>, shared: usize, start_tokens: u32) -> (Input, Carried) {
    let (tokens, base_tokens) = (call.tokens.unwrap_or(1), base.and_then(|base| base.tokens).unwrap_or(0));
    let kept = match (&call.hashes, base.and_then(|base| base.hashes.as_ref())) {
        // A prompt's last tokens fill no block, so they have no id.
        (Some(_), Some((ids, _))) if shared == ids.len() && shared > 0 => base_tokens,
        (Some((_, size)), Some(_)) => size.saturating_mul(shared as u32),
        // What the logged server's cache missed of a growing prompt was most likely evicted, and could be shared.
        _ if tokens > base_tokens => base_tokens,
        _ => call.cached_tokens.unwrap_or(0).max(start_tokens),
    };
    let kept = kept.min(base_tokens).min(tokens - 1);
    if kept == 0 {
        return (Input::Length(tokens, opening_blocks(call, start_tokens).into()), None);
    }
    let growth = tokens - kept;
    let replied = if let Some(Output::Tokens(tokens)) = base.map(|base| &base.output) { *tokens } else { 0 };
    let reply = replied.min(growth - growth.div_ceil(2).min(MIN_INPUT_TOKENS));
    let keep = if kept == base_tokens { Keep::All } else { Keep::Tokens(kept) };
    (Input::Length(growth - reply, Box::default()), Some((keep, Reply::Tokens(reply))))
}

/// The blocks of a prompt that extends no other: first what all sessions share, and then its own.
fn opening_blocks(call: &Call, start_tokens: u32) -> Vec<Block> {
    let Some((ids, size)) = &call.hashes else {
        if !call.shared_start.is_empty() {
            return call.shared_start.clone();
        }
        return vec![Block { id: hash_u64(call.model, (call.agent == 0).into()), tokens: start_tokens }];
    };
    let mut covered = call.shared_start.iter().map(|block| block.tokens).fold(0, u32::saturating_add);
    let own = ids.iter().map(|&id| {
        let overlap = covered.min(*size);
        covered -= overlap;
        Block { id, tokens: size - overlap }
    });
    call.shared_start.iter().copied().chain(own.filter(|block| block.tokens > 0)).collect()
}
