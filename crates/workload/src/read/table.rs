//! Builds a file's table from its raw rows: reads times and adapters, and joins the rows of a session.

use std::collections::HashMap;
use std::path::Path;

use record::Nanos;
use serde_json::Value;

use super::error::ReadError;
use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, PROMPT_NAMES, member};
use super::format::Format;
use super::images::ImageLoader;
use super::limits::{MAX_ROWS, check_row_count, max_rows};
use super::messages;
use super::number::{NumberParser, SECONDS};
use super::raw_row::{NamedValue, RawRow, is_filled};
use super::time_column::TimeColumn;
use super::turn::TurnReader;
use super::unit::UnitHint;
use crate::row::{Adapter, Input, Output, Row, RowTurn, SuppliedPrompt};
use crate::spec::MAX_CONVERSATION_TOKENS;
use crate::{MAX_TURNS, Spec};

/// A file's rows, in the order of their times, which start at zero. There is at least one.
pub struct Table {
    pub rows: Vec<Row>,
    pub format: Format,
    pub notices: Vec<String>,
}

/// Checks a file's rows one at a time, and collects them into a [`Table`].
pub struct TableBuilder<'a> {
    /// The format to report if the rows match no tool's.
    pub fallback_format: Format,
    pub number_parser: NumberParser,
    pub notices: Vec<String>,
    pub field_notices: FieldNotices,
    spec: &'a Spec,
    /// The file's size before it is unpacked. A pipe has none, and gets the largest.
    disk_bytes: u64,
    /// Decided by the first row.
    format: Option<Format>,
    image_loader: ImageLoader,
    rows: Vec<Row>,
    times: TimeColumn,
    /// The name of the column of times, if the first row has one.
    time_name: Option<String>,
    /// The sum of TensorRT-LLM's delays so far.
    total_delay: Nanos,
    /// The index in `rows` of each session id.
    sessions: HashMap<String, usize>,
    /// The lines that hold no request.
    empty_lines: Vec<u32>,
}

impl<'a> TableBuilder<'a> {
    /// Images are looked for in the folder of `file`.
    pub fn new(spec: &'a Spec, file: &Path) -> Self {
        Self {
            fallback_format: Format::Jsonl,
            number_parser: NumberParser::DECIMAL_POINT,
            notices: Vec::new(),
            field_notices: FieldNotices::default(),
            spec,
            disk_bytes: file.metadata().ok().filter(|it| it.is_file()).map_or(u64::MAX, |it| it.len()),
            format: None,
            image_loader: ImageLoader::new(file.parent().unwrap_or(file)),
            rows: Vec::new(),
            times: TimeColumn::default(),
            time_name: None,
            total_delay: Nanos::ZERO,
            sessions: HashMap::new(),
            empty_lines: Vec::new(),
        }
    }

    /// Counts `rows`, and stops once they are past the limit.
    pub fn count_rows(&self, rows: impl Iterator) -> u64 {
        rows.take(max_rows(self.disk_bytes) as usize + 1).count() as u64
    }

    /// Checks that there is room for `count` more rows, whose prompts take up to `prompt_bytes`.
    pub fn expect_rows(&self, count: u64, prompt_bytes: u64) -> Result<(), ReadError> {
        check_row_count(count, self.disk_bytes, prompt_bytes)
    }

    /// Adds a row that is a JSON value: an object, or a bare prompt.
    pub fn add_value(&mut self, line: u32, value: &Value) -> Result<(), ReadError> {
        // A line of OpenAI's batch format keeps its request under `body`.
        let body = member(value, &["body"]).filter(|body| body.is_object());
        if let (Some(body), Some(envelope)) = (body, value.as_object()) {
            let others = envelope.iter().filter(|(_, other)| is_filled(other) && !std::ptr::eq(*other, body));
            others.for_each(|(name, _)| self.field_notices.note(Change::Unused, name));
        }
        let value = body.unwrap_or(value);
        let Value::Object(object) = value else {
            let bare = value.is_string()
                || value.get(0).is_some_and(|it| it.is_number() || messages::is_message(it));
            let found = || record::excerpt(&value.to_string(), 60);
            return match bare {
                true => self.add(line, &RawRow::prompt("prompt", value)),
                false => Err(ReadError::at_line(
                    line,
                    format!("expected an object or a prompt, found {}", found()),
                )),
            };
        };
        let raw = RawRow::of(object);
        if !raw.entries().any(|entry| entry.key.field.gives_prompt()) {
            let keys = record::excerpt(&format!("{:?}", object.keys().take(20).collect::<Vec<_>>()), 200);
            return Err(ReadError::at_line(
                line,
                format!("expected one of {PROMPT_NAMES}; found the keys {keys}"),
            ));
        }
        self.add(line, &raw)
    }

    /// Adds a row that starts on `line`.
    pub fn add(&mut self, line: u32, raw: &RawRow) -> Result<(), ReadError> {
        raw.check_lists_in_strings().map_err(|what| ReadError::at_line(line, what))?;
        // AIPerf keeps a conversation's time in its first turn.
        let listed = raw.get(Field::Turns).and_then(NamedValue::list);
        let first_turn = listed.as_deref().and_then(|turns| turns.first()?.as_object()).map(RawRow::of);
        let time = raw.get(Field::Time).or_else(|| first_turn?.get(Field::Time));
        if let (Some(first), None, Some(time)) = (self.rows.first(), &self.time_name, time)
            && first.at.is_none()
        {
            let what = format!("{}: expected a time, as on line {line}, found nothing", time.name);
            return Err(ReadError::at_line(first.line, what));
        }
        self.field_notices.line = line;
        self.add_row(line, raw, time).map_err(|what| ReadError::at_line(line, what))
    }

    fn add_row(&mut self, line: u32, raw: &RawRow, time: Option<NamedValue>) -> Result<(), String> {
        if (self.rows.len() + self.empty_lines.len()) as u64 >= MAX_ROWS {
            return Err(format!("a file may hold at most {MAX_ROWS} rows"));
        }
        let format = *self.format.get_or_insert_with(|| Format::of(raw, self.fallback_format));
        let (spec, number_parser) = (self.spec, self.number_parser);
        let has_sessions =
            format == Format::Mooncake || (format == Format::Aiperf && raw.get(Field::Turns).is_some());
        let session = has_sessions.then(|| raw.take(Field::Session)).flatten();
        let id = session.map(|session| session.value.to_string());
        let earlier = id.as_ref().and_then(|id| self.sessions.get(id)).copied();
        let mut reader = TurnReader {
            spec,
            format,
            number_parser,
            image_loader: &mut self.image_loader,
            field_notices: &mut self.field_notices,
        };
        let mut turns = reader.turns(raw, spec.turns.is_some(), earlier.is_some())?;
        if turns.is_empty() {
            self.empty_lines.push(line);
            return Ok(());
        }
        if let (Some(session), Some(row)) = (session, earlier.and_then(|index| self.rows.get_mut(index))) {
            // AIPerf sends such rows in order too, but each without the ones before it.
            if raw.get(Field::Prompt).is_some_and(|prompt| ["text", "texts"].contains(&prompt.key.word)) {
                self.field_notices.note(Change::HistoryAdded, session.name);
            }
            self.field_notices.note_unused(raw);
            row.turns.append(&mut turns);
            return check_turns(&row.turns);
        }
        self.sessions.extend(id.map(|id| (id, self.rows.len())));
        check_turns(&turns)?;
        let mut at = None;
        if format == Format::TrtllmJson {
            at = Some(self.total_delay);
            let delay = raw.named("delay").inspect(|&entry| raw.mark_used(entry));
            let delay = delay.map(|entry| number_parser.pause(entry, SECONDS)).transpose()?;
            self.total_delay = self.total_delay + delay.unwrap_or_default();
        } else {
            self.add_time(line, raw, time, format)?;
        }
        let class = raw.get(Field::Class).filter(|entry| entry.value.is_string());
        let class = class.inspect(|&entry| raw.mark_used(entry)).and_then(|entry| entry.value.as_str());
        turns.shrink_to_fit();
        self.rows.push(Row {
            line,
            at,
            adapter: self.adapter(raw, format)?,
            class: class.map(Into::into),
            turns,
        });
        self.field_notices.note_unused(raw);
        Ok(())
    }

    fn add_time(
        &mut self,
        line: u32,
        raw: &RawRow,
        entry: Option<NamedValue>,
        format: Format,
    ) -> Result<(), String> {
        raw.take(Field::Time);
        if self.rows.is_empty() {
            self.time_name = entry.map(|entry| entry.name.to_owned());
        }
        match (entry, &self.time_name) {
            (Some(entry), Some(_)) => self.times.push(line, entry, UnitHint::of(entry, format)),
            (None, Some(name)) => Err(format!("{name}: expected a time, as in the first row, found nothing")),
            (_, None) => Ok(()),
        }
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
        let known = self.spec.adapters.len();
        match u32::try_from(self.number_parser.whole(entry, -1..=i32::MAX.into())?) {
            Err(_) => Ok(Some(Adapter::Base)),
            Ok(index) if known == 0 || (index as usize) < known => Ok(Some(Adapter::Index(index))),
            Ok(_) => Err(entry.expected(format!("-1 to {}, as --adapters names {known}", known - 1))),
        }
    }

    /// Assigns the times, sorts the rows and applies `--window`.
    pub fn finish(mut self) -> Result<Table, ReadError> {
        let (Some(format), false) = (self.format, self.rows.is_empty()) else {
            return Err(ReadError::in_file("it holds no requests".into()));
        };
        let lines: Vec<u32> = self.rows.iter().map(|row| row.line).collect();
        let times = std::mem::take(&mut self.times).finish(&lines, &mut self.notices)?;
        for (row, time) in self.rows.iter_mut().zip(times) {
            row.at = Some(time);
        }
        // Delays that are all zero are how TensorRT-LLM writes a workload without times.
        if format == Format::TrtllmJson && self.total_delay == Nanos::ZERO {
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

    fn cut_to_window(&mut self) -> Result<(), ReadError> {
        let Some(last) = self.rows.last().and_then(|row| row.at) else {
            let paused = self.rows.iter().flat_map(|row| &row.turns).any(|turn| turn.think_time.is_some());
            return match (self.spec.window, self.spec.speed.filter(|_| !paused)) {
                (None, None) => Ok(()),
                _ => Err(ReadError::in_file("it has no times for --window or --speed to apply to".into())),
            };
        };
        let Some((from, to)) = self.spec.window else { return Ok(()) };
        self.rows.retain(|row| row.at.is_some_and(|at| (from..to).contains(&at)));
        let first = self.rows.first().and_then(|row| row.at);
        let first = first.ok_or_else(|| {
            ReadError::in_file(format!("no row is in the window; its times span {}s", last.secs()))
        })?;
        self.rows.iter_mut().for_each(|row| row.at = row.at.map(|at| at - first));
        Ok(())
    }

    fn add_notices(&mut self, format: Format) {
        let (spec, rows) = (self.spec, &self.rows);
        if let Some(first) = self.empty_lines.first() {
            let why =
                if format.is_log() { "failed requests, with no tokens" } else { "no message from the user" };
            self.notices.push(format!(
                "{} rows are left out ({why}), the first on line {first}.",
                self.empty_lines.len()
            ));
        }
        let turns = || rows.iter().flat_map(|row| &row.turns);
        let indexed = rows.iter().any(|row| matches!(row.adapter, Some(Adapter::Index(_))));
        let notices = [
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
        self.notices.extend(notices.iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_string()));
        self.notices.extend(self.field_notices.notices());
    }
}

/// Refuses a conversation that is too large, or that has token ids in one of several turns.
fn check_turns(turns: &[RowTurn]) -> Result<(), String> {
    let is_ids = |turn: &RowTurn| matches!(turn.input, Input::User(SuppliedPrompt::Ids(_)));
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
