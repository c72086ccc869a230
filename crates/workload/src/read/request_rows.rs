//! Reads the rows of datasets, traces and request logs: their turns, times, adapters and sessions.

use std::sync::Arc;

use record::Nanos;
use serde_json::Value;

use super::agents::call::Call;
use super::agents::values;
use super::field_map::FieldMap;
use super::field_notices::Change;
use super::fields::Field;
use super::format::Format;
use super::number::{MILLISECONDS, SECONDS};
use super::piece::{Piece, RowTime, check_turns};
use super::raw_row::{NamedValue, RawRow};
use super::request_fields::{ROW_IDS, named_api};
use super::time_column::TimeColumn;
use super::turn::{ListUse, Position, TurnReader};
use super::unit::UnitHint;
use crate::row::{Adapter, Input, Origin, Row, RowTurn, SuppliedPrompt};

/// A longer id is cut.
const MAX_ID_CHARS: usize = 200;

/// What a row turned out to be.
pub enum ReadRow {
    /// It logs a request without tokens.
    Failed,
    /// It is valid, but holds no request.
    Empty,
    Whole(RowTime, Row),
    /// A piece of the session with this id.
    Piece(u64, RowTime, Piece),
}

/// Reads one row.
pub struct RowReader<'a> {
    pub origin: Origin,
    pub turns: TurnReader<'a>,
    pub times: &'a mut TimeColumn,
    /// The sum of TensorRT-LLM's delays so far.
    pub total_delay: &'a mut Nanos,
    pub field_map: &'a FieldMap,
    /// The session of a whole request that names none.
    pub default_session: Option<u64>,
}

impl RowReader<'_> {
    pub fn read(mut self, raw: &RawRow) -> Result<ReadRow, String> {
        raw.check_lists_in_strings()?;
        let (format, spec) = (self.turns.format, self.turns.spec);
        // AIPerf keeps a conversation's time in its first turn.
        let listed = raw.get(Field::Turns).and_then(NamedValue::list);
        let first_turn = listed.as_deref().and_then(|turns| turns.first()?.as_object()).map(RawRow::of);
        let time = raw.take(Field::Time).or_else(|| first_turn?.get(Field::Time));
        let time = time.or_else(|| self.field_map.likely_time(raw));
        let named =
            if format == Format::Agentperf { raw.word("conversationid") } else { raw.get(Field::Session) };
        let has_sessions = self.field_map.gives(Field::Session)
            || raw.has_envelope()
            || matches!(format, Format::Mooncake | Format::Agentperf)
            || (format == Format::Aiperf && listed.is_some());
        let is_in_session = has_sessions && named.is_some();
        let list_use = match () {
            () if is_in_session => ListUse::AsItIs,
            () if spec.turns.is_some() && self.default_session.is_none() => ListUse::Split,
            () => ListUse::OneTurn,
        };
        self.turns.api = named_api(raw);
        // A row of messages may turn out to be a request of a session, and these must not go into its body.
        let may_be_in_session = is_in_session || (named.is_some() && raw.get(Field::Messages).is_some());
        let call = may_be_in_session.then(|| self.logged_timing(raw)).transpose()?;
        let session_id = named.filter(|_| may_be_in_session).inspect(|&entry| raw.mark_used(entry));
        let class = raw.get(Field::Class).filter(|entry| entry.value.is_string());
        let class = class.inspect(|&entry| raw.mark_used(entry)).and_then(|entry| entry.value.as_str());
        let filler = raw
            .word("filler")
            .and_then(|entry| entry.value.as_str()?.parse().ok().inspect(|_| raw.mark_used(entry)));
        let adapter = self.adapter(raw, format)?;

        let earlier_reply = raw.take_word("previousresponseid").filter(|_| raw.get(Field::Prompt).is_some());
        if let Some(entry) = earlier_reply {
            let change = if is_in_session { Change::HistoryAdded } else { Change::HistoryIsMissing };
            self.turns.notices().note(change, entry.name);
        }
        let call = call.map(|call| Call { adds_to_history: earlier_reply.is_some(), ..call });
        let position = if may_be_in_session { Position::Unknown } else { Position::First };
        let turns = self.turns.turns(raw, list_use, position)?;
        if turns.is_empty() {
            return Ok(if self.turns.has_failed { ReadRow::Failed } else { ReadRow::Empty });
        }
        check_turns(&turns)?;
        let time = match time {
            _ if format == Format::TrtllmJson => self.after_delays(raw)?,
            Some(entry) => {
                RowTime::InColumn(self.times.push(self.origin, entry, UnitHint::of(entry, format))?)
            }
            None => RowTime::None,
        };
        let mut row = Row {
            origin: self.origin,
            id: row_id(raw, named),
            adapter,
            class: class.map(Into::into),
            filler,
            api: self.turns.api,
            prefers_live_history: list_use == ListUse::Split && listed.is_none(),
            turns,
        };
        let is_whole = self.turns.is_whole_request;
        self.turns.notices().note_unused(raw);
        let session = match session_id {
            Some(entry) if is_in_session || is_whole => Some(entry.id()),
            Some(entry) => {
                self.turns.notices().note(Change::Unused, entry.name);
                None
            }
            None => self.default_session.filter(|_| is_whole && !raw.has_envelope()).inspect(|_| {
                self.turns.notices().note(Change::FileIsSession, "messages");
            }),
        };
        let Some(session) = session else { return Ok(ReadRow::Whole(time, row)) };
        // In a log, a length is that of the whole prompt. AIPerf's formats give what each turn adds.
        let is_logged_length = !matches!(format, Format::Mooncake | Format::Aiperf)
            && matches!(&row.turns[..], [RowTurn { input: Input::Length(..), .. }]);
        let piece = match row.turns.pop_if(|_| is_whole || is_logged_length || raw.has_envelope()) {
            Some(turn) => Piece::Call(row, Box::new(as_call(turn, call.unwrap_or_default())?)),
            None => {
                // AIPerf sends such rows in order too, but each without the ones before it.
                if raw.get(Field::Prompt).is_some_and(|prompt| ["text", "texts"].contains(&prompt.key.word)) {
                    self.turns
                        .notices()
                        .note(Change::HistoryAdded, session_id.map_or("", |entry| entry.name));
                }
                Piece::Turns(row)
            }
        };
        Ok(ReadRow::Piece(session, time, piece))
    }

    /// What a row of a session says of its call, beside its request.
    fn logged_timing(&self, raw: &RawRow) -> Result<Call, String> {
        let parser = self.turns.number_parser;
        let duration = raw.take(Field::Duration).map(|entry| {
            parser.pause(entry, if entry.key.word == "durationms" { MILLISECONDS } else { SECONDS })
        });
        let cached = raw.take(Field::CachedTokens).map(|entry| parser.count(entry, 0..=u32::MAX));
        let call =
            Call { duration: duration.transpose()?, cached_tokens: cached.transpose()?, ..Call::default() };
        if self.turns.format != Format::Agentperf {
            let agent = raw
                .word("agent")
                .filter(|_| self.field_map.gives(Field::Session))
                .inspect(|&entry| raw.mark_used(entry));
            return Ok(Call { agent: agent.map_or(0, NamedValue::id), ..call });
        }
        Ok(Call {
            order: raw
                .take_word("conversationidx")
                .map(|entry| parser.whole(entry, 0..=i64::MAX))
                .transpose()?,
            pause_after: values::pause(raw, "simulatedtooldelaymsafter", MILLISECONDS)?,
            tokens: values::tokens(raw, "recordedprompttokens")?,
            ..call
        })
    }

    /// In TensorRT-LLM's files a delay follows its request, and sets the next row's time.
    fn after_delays(&mut self, raw: &RawRow) -> Result<RowTime, String> {
        let delay = raw.named("delay").inspect(|&entry| raw.mark_used(entry));
        let delay = delay.map(|entry| self.turns.number_parser.pause(entry, SECONDS)).transpose()?;
        let next = *self.total_delay + delay.unwrap_or_default();
        Ok(RowTime::Known(std::mem::replace(self.total_delay, next)))
    }

    fn adapter(&self, raw: &RawRow, format: Format) -> Result<Option<Adapter>, String> {
        // In trtllm-bench's files, `task_id` only numbers the rows.
        if format == Format::TrtllmBench {
            raw.take(Field::TaskId);
        }
        let task = raw.get(Field::TaskId).filter(|_| format == Format::TrtllmJson);
        let Some(entry) = raw.get(Field::Adapter).or(task) else { return Ok(None) };
        raw.mark_used(entry);
        if let (Field::Adapter, Value::String(name)) = (entry.key.field, entry.value) {
            return Ok(Some(Adapter::Name(name.as_str().into())));
        }
        let known = self.turns.spec.adapters.len();
        match u32::try_from(self.turns.number_parser.whole(entry, -1..=i32::MAX.into())?) {
            Err(_) => Ok(Some(Adapter::Base)),
            Ok(index) if known == 0 || (index as usize) < known => Ok(Some(Adapter::Index(index))),
            Ok(_) => Err(entry.expected(format!("-1 to {}, as --adapters names {known}", known - 1))),
        }
    }
}

/// The id of a row, or else that of its `session`.
fn row_id(raw: &RawRow, session: Option<NamedValue>) -> Option<Arc<str>> {
    let is_plain = |entry: &NamedValue| entry.value.is_string() || entry.value.is_number();
    let own = ROW_IDS.iter().find_map(|word| raw.word(word).filter(is_plain));
    let value = own.inspect(|&entry| raw.mark_used(entry)).or(session.filter(is_plain))?.value;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Some(record::excerpt(&text, MAX_ID_CHARS).into())
}

/// `call` with the request of `turn`.
fn as_call(turn: RowTurn, call: Call) -> Result<Call, String> {
    let RowTurn { input, output, think_time: pause, cancel_after, fields, tools, .. } = turn;
    let call = Call { output, pause, cancel_after, fields, tools, ..call };
    match input {
        Input::User(SuppliedPrompt::Text(text)) => Ok(Call { messages: Some(text.messages.clone()), ..call }),
        Input::Length(tokens, blocks) => {
            let hashes =
                blocks.first().map(|first| (blocks.iter().map(|block| block.id).collect(), first.tokens));
            Ok(Call { tokens: Some(tokens), hashes, ..call })
        }
        _ => Err("token ids cannot be part of a conversation with several turns".into()),
    }
}
