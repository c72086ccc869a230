//! What one row of a file adds to a workload, and how the pieces of one session become its row.

use record::Nanos;
use serde::{Deserialize, Serialize};

use super::agents::call::Call;
use super::agents::{mlperf, otel, replay};
use super::error::ReadError;
use super::field_notices::{Change, FieldNotices};
use super::time_column::Readings;
use crate::MAX_TURNS;
use crate::row::{Input, Origin, Reply, Row, RowTurn, SuppliedPrompt};
use crate::spec::MAX_CONVERSATION_TOKENS;

/// A row's time, as far as it is known before the whole file is read.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub enum RowTime {
    #[default]
    None,
    Known(Nanos),
    /// Its style and its unit depend on the other rows.
    InColumn(Readings),
}

/// A part of a session whose rows may lie anywhere in the workload.
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    /// Turns that follow those of the session's earlier rows.
    Turns(Row),
    /// A logged call, and a row without turns for what the whole session has.
    Call(Row, Box<Call>),
    Span(Box<otel::Span>),
    Message(mlperf::Entry),
}

/// A piece with its place and its time.
pub struct PlacedPiece {
    pub origin: Origin,
    pub time: Option<Nanos>,
    pub piece: Piece,
}

/// The session of `pieces`, which are in the order of their rows, and when it starts. It may have no turns.
pub fn join(pieces: Vec<PlacedPiece>, notices: &mut FieldNotices) -> Result<(Option<Nanos>, Row), ReadError> {
    let (origin, mut start) = (pieces[0].origin, pieces[0].time);
    let kind = std::mem::discriminant(&pieces[0].piece);
    let (mut row, mut last_time) = (None::<Row>, None);
    let (mut calls, mut spans, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    for PlacedPiece { origin, time, piece } in pieces {
        notices.origin = origin;
        if std::mem::discriminant(&piece) != kind {
            let what = "a session cannot mix rows that are whole requests with rows that add to its history";
            return Err(ReadError::at(origin, what.into()));
        }
        match piece {
            Piece::Turns(more) => {
                let gap = time
                    .zip(std::mem::replace(&mut last_time, time))
                    .map(|(time, last)| time.max(last) - last);
                append(&mut row, more, gap, notices);
            }
            Piece::Call(shared, call) => {
                row.get_or_insert(shared);
                calls.push(Call { origin, start: call.start.or(time), ..*call });
            }
            Piece::Span(span) => spans.push(*span),
            Piece::Message(entry) => entries.push(entry),
        }
    }
    notices.origin = origin;
    let mut row = Row { origin, ..row.unwrap_or_default() };
    calls.extend(otel::calls(spans).into_iter().map(|call| Call { origin, ..call }));
    let calls = replay::merge_and_sort(calls);
    if !calls.is_empty() {
        start = calls.iter().find_map(|call| call.start);
        row.turns = turns_of_calls(calls, notices).map_err(|what| ReadError::at(origin, what))?;
    }
    row.turns.extend(mlperf::turns(entries));
    check_turns(&row.turns).map_err(|what| ReadError::at(origin, what))?;
    Ok((start, row))
}

/// Adds the turns of `more` to its session. `gap` is the time since the session's row before it.
fn append(row: &mut Option<Row>, mut more: Row, gap: Option<Nanos>, notices: &mut FieldNotices) {
    let Some(first) = more.turns.first_mut() else { return };
    let Some(row) = row else {
        if first.think_time.take().is_some_and(|pause| pause > Nanos::ZERO) {
            notices.note(Change::PauseOnFirstTurn, "delay");
        }
        return *row = Some(more);
    };
    match (first.think_time, gap) {
        (None, Some(_)) => notices.note(Change::PauseFromStart, "timestamp"),
        (Some(_), Some(_)) => notices.note(Change::TimeOnLaterTurn, "timestamp"),
        (_, None) => {}
    }
    first.think_time = first.think_time.or(gap);
    if matches!(&first.input, Input::Length(_, blocks) if !blocks.is_empty()) {
        notices.note(Change::HashesOnLaterTurn, "hash_ids");
    }
    // The indexes in its links count from its own first turn.
    let before = row.turns.len() as u32;
    for link in more.turns.iter_mut().filter_map(|turn| turn.link.as_mut()) {
        link.after.iter_mut().chain(&mut link.extends).for_each(|index| *index += before);
    }
    row.turns.append(&mut more.turns);
}

/// The turns of a session's calls, which are in order.
pub fn turns_of_calls(calls: Vec<Call>, notices: &mut FieldNotices) -> Result<Vec<RowTurn>, String> {
    check_count(calls.len()).map(|()| replay::turns(calls, notices))
}

fn check_count(turns: usize) -> Result<(), String> {
    match turns > MAX_TURNS as usize {
        true => Err(format!("a session may have at most {MAX_TURNS} turns")),
        false => Ok(()),
    }
}

/// Refuses a session that is too large, or that has token ids in one of several turns.
pub fn check_turns(turns: &[RowTurn]) -> Result<(), String> {
    let is_ids = |turn: &RowTurn| matches!(turn.input, Input::User(SuppliedPrompt::Ids(_)));
    let synthetic = |turn: &RowTurn| {
        let input = if let Input::Length(tokens, _) = turn.input { tokens } else { 0 };
        let reply = if let Some(Reply::Tokens(tokens)) = turn.link.as_ref().map(|link| &link.reply) {
            *tokens
        } else {
            0
        };
        u64::from(input) + u64::from(reply) + u64::from(turn.tool_tokens)
    };
    if turns.iter().map(synthetic).sum::<u64>() > MAX_CONVERSATION_TOKENS {
        return Err(format!("the prompts of one session may hold at most {MAX_CONVERSATION_TOKENS} tokens"));
    }
    if turns.len() > 1 && turns.iter().any(is_ids) {
        return Err("token ids cannot be part of a conversation with several turns".into());
    }
    check_count(turns.len())
}
