//! Gathers records into rows: their times, sessions and adapters.

use std::collections::HashMap;
use std::path::Path;

use record::Nanos;
use serde_json::Value;

use super::clock::Clock;
use super::dropped::{Change, Dropped};
use super::fields::{Entry, Field, PROMPT_NAMES, Record, is_filled, member};
use super::number::Numbers;
use super::pictures::Pictures;
use super::turn::TurnReader;
use super::unit::Hint;
use super::{Fault, Format, MAX_ROWS, Table, messages};
use crate::row::{Adapter, Given, Input, Output, Row, RowTurn};
use crate::spec::MAX_CONVERSATION_TOKENS;
use crate::{MAX_TURNS, Spec};

pub struct Rows<'a> {
    pub container: Format,
    pub numbers: Numbers,
    pub notices: Vec<String>,
    pub dropped: Dropped,
    spec: &'a Spec,
    format: Option<Format>,
    pictures: Pictures,
    rows: Vec<Row>,
    clock: Clock,
    /// The name of the column of times, if the first row has one.
    time_name: Option<String>,
    /// The sum of TensorRT-LLM's delays so far.
    delayed: Nanos,
    sessions: HashMap<String, usize>,
    /// The lines that hold no request.
    empty: Vec<u32>,
}

impl<'a> Rows<'a> {
    /// Images are looked for in `folder`.
    pub fn new(spec: &'a Spec, folder: &Path) -> Self {
        Self {
            container: Format::Jsonl,
            numbers: Numbers::POINTS,
            notices: Vec::new(),
            dropped: Dropped::default(),
            spec,
            format: None,
            pictures: Pictures::new(folder),
            rows: Vec::new(),
            clock: Clock::default(),
            time_name: None,
            delayed: Nanos::ZERO,
            sessions: HashMap::new(),
            empty: Vec::new(),
        }
    }

    pub fn add_value(&mut self, line: u32, value: &Value) -> Result<(), Fault> {
        // A line of OpenAI's batch format keeps its request under `body`.
        let body = member(value, &["body"]).filter(|body| body.is_object());
        if let (Some(body), Some(envelope)) = (body, value.as_object()) {
            let others = envelope.iter().filter(|(_, other)| is_filled(other) && !std::ptr::eq(*other, body));
            others.for_each(|(name, _)| self.dropped.note(Change::Unused, name));
        }
        let value = body.unwrap_or(value);
        let Value::Object(object) = value else {
            let bare = value.is_string()
                || value.get(0).is_some_and(|it| it.is_number() || messages::is_message(it));
            let found = || record::excerpt(&value.to_string(), 60);
            return match bare {
                true => self.add(line, &Record::prompt("prompt", value)),
                false => Err(Fault(line, format!("expected an object or a prompt, found {}", found()))),
            };
        };
        let record = Record::of(object);
        if !record.entries().any(|entry| entry.key.field.gives_prompt()) {
            let keys = record::excerpt(&format!("{:?}", object.keys().take(20).collect::<Vec<_>>()), 200);
            return Err(Fault(line, format!("expected one of {PROMPT_NAMES}; found the keys {keys}")));
        }
        self.add(line, &record)
    }

    pub fn add(&mut self, line: u32, record: &Record) -> Result<(), Fault> {
        // AIPerf keeps a conversation's time in its first turn.
        let listed = record.get(Field::Turns).and_then(Entry::list);
        let opening = listed.as_deref().and_then(|turns| turns.first()?.as_object()).map(Record::of);
        let time = record.get(Field::Time).or_else(|| opening?.get(Field::Time));
        if let (Some(first), None, Some(time)) = (self.rows.first(), &self.time_name, time)
            && first.at.is_none()
        {
            let what = format!("{}: expected a time, as on line {line}, found nothing", time.name);
            return Err(Fault(first.line, what));
        }
        self.dropped.line = line;
        self.row(line, record, time).map_err(|what| Fault(line, what))
    }

    fn row(&mut self, line: u32, record: &Record, time: Option<Entry>) -> Result<(), String> {
        if (self.rows.len() + self.empty.len()) as u64 >= MAX_ROWS {
            return Err(format!("a file may hold at most {MAX_ROWS} rows"));
        }
        let format = *self.format.get_or_insert_with(|| Format::of(record, self.container));
        let (spec, numbers) = (self.spec, self.numbers);
        let joins =
            format == Format::Mooncake || (format == Format::Aiperf && record.get(Field::Turns).is_some());
        let session = joins.then(|| record.take(Field::Session)).flatten();
        let id = session.map(|session| session.value.to_string());
        let earlier = id.as_ref().and_then(|id| self.sessions.get(id)).copied();
        let mut reader =
            TurnReader { spec, format, numbers, pictures: &mut self.pictures, dropped: &mut self.dropped };
        let mut turns = reader.turns(record, spec.turns.is_some(), earlier.is_some())?;
        if turns.is_empty() {
            self.empty.push(line);
            return Ok(());
        }
        if let (Some(session), Some(row)) = (session, earlier.and_then(|place| self.rows.get_mut(place))) {
            // AIPerf sends such rows in order too, but each without the ones before it.
            if record.get(Field::Prompt).is_some_and(|prompt| ["text", "texts"].contains(&prompt.key.word)) {
                self.dropped.note(Change::HistoryAdded, session.name);
            }
            self.dropped.note_rest(record);
            row.turns.append(&mut turns);
            return check_turns(&row.turns);
        }
        self.sessions.extend(id.map(|id| (id, self.rows.len())));
        check_turns(&turns)?;
        let mut at = None;
        if format == Format::TrtllmJson {
            at = Some(self.delayed);
            let delay = record.named("delay").inspect(|&entry| record.mark_used(entry));
            let delay = delay.map(|entry| numbers.pause(entry, 1.0)).transpose()?;
            self.delayed = self.delayed + delay.unwrap_or_default();
        } else {
            self.time(line, record, time, format)?;
        }
        let class = record.get(Field::Class).filter(|entry| entry.value.is_string());
        let class = class.inspect(|&entry| record.mark_used(entry)).and_then(|entry| entry.value.as_str());
        turns.shrink_to_fit();
        self.rows.push(Row {
            line,
            at,
            adapter: self.adapter(record, format)?,
            class: class.map(Into::into),
            turns,
        });
        self.dropped.note_rest(record);
        Ok(())
    }

    fn time(
        &mut self,
        line: u32,
        record: &Record,
        entry: Option<Entry>,
        format: Format,
    ) -> Result<(), String> {
        record.take(Field::Time);
        if self.rows.is_empty() {
            self.time_name = entry.map(|entry| entry.name.to_owned());
        }
        match (entry, &self.time_name) {
            (Some(entry), Some(_)) => self.clock.push(line, entry, Hint::of(entry, format)),
            (None, Some(name)) => Err(format!("{name}: expected a time, as in the first row, found nothing")),
            (_, None) => Ok(()),
        }
    }

    fn adapter(&self, record: &Record, format: Format) -> Result<Option<Adapter>, String> {
        // In trtllm-bench's files, `task_id` only numbers the rows.
        if format == Format::TrtllmBench {
            record.take(Field::TaskId);
        }
        let task = record.get(Field::TaskId).filter(|_| format == Format::TrtllmJson);
        let Some(entry) = record.get(Field::Adapter).or(task) else { return Ok(None) };
        record.mark_used(entry);
        if let (Field::Adapter, Value::String(name)) = (entry.key.field, entry.value) {
            return Ok(Some(Adapter::Name(name.as_str().into())));
        }
        let known = self.spec.adapters.len();
        match u32::try_from(self.numbers.whole(entry, -1..=i32::MAX.into())?) {
            Err(_) => Ok(Some(Adapter::Base)),
            Ok(index) if known == 0 || (index as usize) < known => Ok(Some(Adapter::Index(index))),
            Ok(_) => Err(entry.expected(format!("-1 to {}, as --adapters names {known}", known - 1))),
        }
    }

    pub fn finish(mut self) -> Result<Table, Fault> {
        let (Some(format), false) = (self.format, self.rows.is_empty()) else {
            return Err(Fault(0, "it holds no requests".into()));
        };
        let lines: Vec<u32> = self.rows.iter().map(|row| row.line).collect();
        let times = std::mem::take(&mut self.clock).finish(&lines, &mut self.notices)?;
        for (row, time) in self.rows.iter_mut().zip(times) {
            row.at = Some(time);
        }
        // Delays that are all zero are how TensorRT-LLM writes a workload without times.
        if format == Format::TrtllmJson && self.delayed == Nanos::ZERO {
            self.rows.iter_mut().for_each(|row| row.at = None);
        }
        if !self.rows.is_sorted_by_key(|row| row.at) {
            self.rows.sort_by_key(|row| row.at);
            self.notices.push("its times are not in order, so the rows are sorted by them.".into());
        }
        self.cut_to_window()?;
        self.add_notices(format);
        Ok(Table { rows: self.rows, format, notices: self.notices })
    }

    fn cut_to_window(&mut self) -> Result<(), Fault> {
        let Some(last) = self.rows.last().and_then(|row| row.at) else {
            let paused = self.rows.iter().flat_map(|row| &row.turns).any(|turn| turn.think_time.is_some());
            return match (self.spec.window, self.spec.speed.filter(|_| !paused)) {
                (None, None) => Ok(()),
                _ => Err(Fault(0, "it has no times for --window or --speed to apply to".into())),
            };
        };
        let Some((from, to)) = self.spec.window else { return Ok(()) };
        self.rows.retain(|row| row.at.is_some_and(|at| (from..to).contains(&at)));
        let first = self.rows.first().and_then(|row| row.at);
        let first = first
            .ok_or_else(|| Fault(0, format!("no row is in the window; its times span {}s", last.secs())))?;
        self.rows.iter_mut().for_each(|row| row.at = row.at.map(|at| at - first));
        Ok(())
    }

    fn add_notices(&mut self, format: Format) {
        let (spec, rows) = (self.spec, &self.rows);
        if let Some(first) = self.empty.first() {
            let why =
                if format.is_log() { "failed requests, with no tokens" } else { "no message from the user" };
            self.notices
                .push(format!("{} rows are left out ({why}), the first on line {first}.", self.empty.len()));
        }
        let turns = || rows.iter().flat_map(|row| &row.turns);
        let indexed = rows.iter().any(|row| matches!(row.adapter, Some(Adapter::Index(_))));
        let remarks = [
            (
                indexed && spec.adapters.is_empty(),
                "its rows pick adapters by number; name them with --adapters, or all go to the base model.",
            ),
            (
                !spec.adapters.is_empty() && rows.iter().all(|row| row.adapter == Some(Adapter::Base)),
                "every task_id is -1, so --adapters has no effect.",
            ),
            (
                spec.turns.is_some() && rows.iter().all(|row| row.turns.len() == 1),
                "each of its conversations has one turn, so --turns has no effect.",
            ),
            (
                spec.output_tokens.is_empty() && turns().any(|turn| matches!(turn.output, Output::Unset)),
                "rows that give no reply length get the default one; --output-tokens sets it for all.",
            ),
        ];
        self.notices.extend(remarks.iter().filter(|remark| remark.0).map(|remark| remark.1.to_owned()));
        self.notices.extend(self.dropped.notices());
    }
}

fn check_turns(turns: &[RowTurn]) -> Result<(), String> {
    let is_ids = |turn: &RowTurn| matches!(turn.input, Input::Given(Given::Ids(_)));
    let synthetic =
        |turn: &RowTurn| if let Input::Length(tokens, _) = turn.input { tokens.into() } else { 0 };
    match turns.len() {
        _ if turns.iter().map(synthetic).sum::<u64>() > MAX_CONVERSATION_TOKENS => {
            Err(format!("the prompts of one conversation may hold at most {MAX_CONVERSATION_TOKENS} tokens"))
        }
        count if count > MAX_TURNS as usize => {
            Err(format!("a conversation may have at most {MAX_TURNS} turns"))
        }
        2.. if turns.iter().any(is_ids) => {
            Err("token ids cannot be part of a conversation with several turns".into())
        }
        _ => Ok(()),
    }
}
