//! Takes the raw rows of a workload's files, gives each to the reader of its format, and collects the results.

use std::path::{Path, PathBuf};

use record::Nanos;
use serde_json::{Map, Value};
use session::ToolCall;

use super::agents::call::Call;
use super::agents::claude_code::ClaudeCode;
use super::agents::codex::Codex;
use super::agents::graph::Graph;
use super::agents::{graph_rows, mlperf, otel, tracelab, weka};
use super::collected::{Collected, Ordering};
use super::error::ReadError;
use super::field_map::FieldMap;
use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, PROMPT_NAMES, is_named};
use super::format::Format;
use super::images::ImageLoader;
use super::limits::{FileLimits, check_json_values};
use super::messages::{self, MessageReader};
use super::number::NumberParser;
use super::piece::{Piece, RowTime, check_turns, turns_of_calls};
use super::raw_row::{NamedValue, RawRow};
use super::request_rows::{ReadRow, RowReader};
use super::review::{LeftOut, Review, Table};
use super::time_column::TimeColumn;
use super::turn::TurnReader;
use crate::row::{Origin, Row, RowTurn};
use crate::{Filler, Spec};

/// Checks rows one at a time, and collects them into a [`Table`].
pub struct TableBuilder<'a> {
    /// The format to report if this file's rows match no tool's.
    pub fallback_format: Format,
    pub number_parser: NumberParser,
    pub field_notices: FieldNotices,
    pub left_out: LeftOut,
    spec: &'a Spec,
    field_map: &'a FieldMap,
    files: &'a [PathBuf],
    is_folder: bool,
    /// The file being read, with its limits, its rows so far and its format, which its first row decides.
    file: u32,
    limits: FileLimits,
    rows: u64,
    format: Option<Format>,
    first_format: Option<Format>,
    /// What the user should know of single files, each with the first file that it is true of.
    notices: Vec<(u32, String)>,
    collected: Collected,
    image_loader: ImageLoader,
    times: TimeColumn,
    total_delay: Nanos,
    claude_code: ClaudeCode,
    codex: Codex,
    graph: Graph,
    /// The tool calls without a result, in a format whose results come on a later row.
    open_calls: Vec<ToolCall>,
}

impl<'a> TableBuilder<'a> {
    pub fn new(spec: &'a Spec, field_map: &'a FieldMap, files: &'a [PathBuf], is_folder: bool) -> Self {
        Self {
            fallback_format: Format::Jsonl,
            number_parser: NumberParser::DECIMAL_POINT,
            field_notices: FieldNotices::default(),
            left_out: LeftOut::default(),
            spec,
            field_map,
            files,
            is_folder,
            file: 0,
            limits: FileLimits { disk_bytes: 0 },
            rows: 0,
            format: None,
            first_format: None,
            notices: Vec::new(),
            collected: Collected::default(),
            image_loader: ImageLoader::default(),
            times: TimeColumn::default(),
            total_delay: Nanos::ZERO,
            claude_code: ClaudeCode::default(),
            codex: Codex::default(),
            graph: Graph::default(),
            open_calls: Vec::new(),
        }
    }

    /// The rows that follow are those of the file with this index.
    pub fn start_file(&mut self, file: u32, limits: FileLimits) {
        (self.file, self.limits, self.rows, self.format) = (file, limits, 0, None);
        (self.fallback_format, self.number_parser) = (Format::Jsonl, NumberParser::DECIMAL_POINT);
        self.image_loader.folder = self.files[file as usize].parent().unwrap_or(Path::new("")).into();
        self.claude_code.start_file();
        self.codex.start_file(file);
    }

    pub fn field_map(&self) -> &'a FieldMap {
        self.field_map
    }

    pub fn origin(&self, line: u32) -> Origin {
        Origin { file: self.file, line, row: self.rows.try_into().unwrap_or(u32::MAX) }
    }

    /// Whether the file is a log that its program may have been killed in the middle of writing.
    pub fn is_private_log(&self) -> bool {
        self.format.is_some_and(Format::is_private)
    }

    /// Makes the file a person's log, whatever its first row is.
    pub fn set_private_format(&mut self, format: Format) -> Result<(), ReadError> {
        self.format = Some(format);
        match self.field_map.is_empty() {
            true => Ok(()),
            false => Err(ReadError::in_file(format!(
                "this is a {format} log, whose text is never read; leave out --field"
            ))),
        }
    }

    /// Adds a notice about the file being read, unless another file has had the same.
    pub fn note(&mut self, notice: String) {
        if self.notices.iter().all(|(_, known)| *known != notice) {
            self.notices.push((self.file, notice));
        }
    }

    /// Adds a row that is a JSON value: an object, or a bare prompt.
    pub fn add_value(&mut self, line: u32, value: &Value) -> Result<(), ReadError> {
        let Value::Object(object) = value else {
            if self.is_private_log() {
                return Ok(());
            }
            if value.is_string() || value.get(0).is_some_and(|it| it.is_number() || messages::is_message(it))
            {
                return self.add(line, &RawRow::prompt("prompt", value));
            }
            let found = record::excerpt(&value.to_string(), 60);
            return Err(ReadError::at_line(line, format!("expected an object or a prompt, found {found}")));
        };
        if self.field_map.is_empty() {
            return self.add(line, &RawRow::of(object));
        }
        match self.field_map.apply(object) {
            Some(mapped) => self.add(line, &RawRow::of(&mapped)),
            None => {
                self.rows += 1;
                let origin = self.origin(line);
                self.left_out.without_fields.add(origin);
                Ok(())
            }
        }
    }

    /// Adds a row that starts on `line`.
    pub fn add(&mut self, line: u32, raw: &RawRow) -> Result<(), ReadError> {
        self.rows += 1;
        self.limits.check_rows(self.rows)?;
        let origin = self.origin(line);
        self.field_notices.origin = origin;
        if self.format.is_none() && self.field_map.is_empty() {
            self.format = Format::of_agent_log(raw);
        }
        let added = match self.format {
            Some(format) if format.has_own_reader() => self.add_agent_row(origin, format, raw),
            _ => self.add_requests(origin, raw),
        };
        self.first_format = self.first_format.or(self.format);
        added
    }

    /// Adds the request of a row, or those in its envelope.
    fn add_requests(&mut self, origin: Origin, raw: &RawRow) -> Result<(), ReadError> {
        let at_row = |what| ReadError::at(origin, what);
        if let Some(payloads) = raw.word("payloads").filter(|payloads| payloads.value.is_array()) {
            raw.mark_used(payloads);
            for payload in payloads.items().map_err(at_row)? {
                let body = payload
                    .value
                    .as_object()
                    .ok_or_else(|| at_row(payload.expected("a list of requests")))?;
                self.add_request(origin, &RawRow::with_envelope(body, raw))?;
            }
            return Ok(());
        }
        let Some(entry) = raw.word("body").or_else(|| raw.word("payload")) else {
            return self.add_request(origin, raw);
        };
        let parsed = parse_object(entry).map_err(at_row)?;
        let has_prompt =
            |body: &&Map<_, _>| RawRow::of(body).entries().any(|entry| entry.key.field.gives_prompt());
        let is_body = is_named(entry.name, "body");
        match parsed.as_ref().unwrap_or(entry.value).as_object().filter(|body| is_body || has_prompt(body)) {
            Some(body) => {
                // Only Mooncake's dialect has this name.
                self.format = self.format.or((!is_body).then_some(Format::Mooncake));
                raw.mark_used(entry);
                self.add_request(origin, &RawRow::with_envelope(body, raw))
            }
            None => self.add_request(origin, raw),
        }
    }

    fn add_request(&mut self, origin: Origin, raw: &RawRow) -> Result<(), ReadError> {
        if !raw.entries().any(|entry| entry.key.field.gives_prompt()) {
            if self.field_map.gives_prompt() {
                self.left_out.failed.add(origin);
                return Ok(());
            }
            let keys: Vec<_> = raw.entries().map(|entry| entry.name).take(20).collect();
            let keys = record::excerpt(&format!("{keys:?}"), 200);
            let what =
                format!("expected one of {PROMPT_NAMES}; found the keys {keys}; --field reads other names");
            return Err(ReadError::at(origin, what));
        }
        let (fallback, is_mapped) = (self.fallback_format, !self.field_map.is_empty());
        let format =
            *self.format.get_or_insert_with(|| if is_mapped { fallback } else { Format::of(raw, fallback) });
        // A Mooncake file may open with a session of whole requests, which has none of these names.
        let is_increment = raw.get(Field::Session).is_some()
            && raw.named("inputlength").or(raw.named("textinput")).is_some();
        let format = if format == Format::OpenAi && is_increment { Format::Mooncake } else { format };
        // LiteLLM keeps its own record of a call beside the messages.
        let is_json =
            matches!(fallback, Format::Jsonl | Format::Json) && !is_mapped && raw.word("calltype").is_none();
        let reader = RowReader {
            origin,
            turns: TurnReader {
                spec: self.spec,
                format,
                number_parser: self.number_parser,
                messages: MessageReader {
                    image_loader: &mut self.image_loader,
                    field_notices: &mut self.field_notices,
                    open_calls: Vec::new(),
                },
                api: None,
                sends_unknown_keys: is_json
                    && matches!(format, Format::OpenAi | Format::Jsonl | Format::Json),
                is_log: format.is_log() || format == Format::Agentperf || is_mapped || raw.has_envelope(),
                is_whole_request: false,
                has_failed: false,
            },
            times: &mut self.times,
            total_delay: &mut self.total_delay,
            field_map: self.field_map,
            // In a folder of AIPerf's raw payloads, each file is a session.
            default_session: (self.is_folder && format == Format::OpenAi && fallback == Format::Jsonl)
                .then_some(self.file.into()),
        };
        match reader.read(raw).map_err(|what| ReadError::at(origin, what))? {
            ReadRow::Failed => self.left_out.failed.add(origin),
            ReadRow::Empty => self.left_out.empty.add(origin),
            ReadRow::Whole(time, row) => self.collected.add_row(time, &row)?,
            ReadRow::Piece(session, time, piece) => {
                self.collected.add_piece(origin, session, time, &piece)?
            }
        }
        Ok(())
    }

    fn add_agent_row(&mut self, origin: Origin, format: Format, raw: &RawRow) -> Result<(), ReadError> {
        let at_row = |what| ReadError::at(origin, what);
        let mut messages = MessageReader {
            image_loader: &mut self.image_loader,
            field_notices: &mut self.field_notices,
            open_calls: std::mem::take(&mut self.open_calls),
        };
        // The sessions of these logs are a coding agent's.
        let of_code = || Row { origin, filler: Some(Filler::Code), ..Row::default() };
        let as_piece = |(session, call): (u64, Call)| (session, Piece::Call(of_code(), Box::new(call)));
        let mut pieces = Vec::new();
        match format {
            Format::ClaudeCode => pieces.extend(self.claude_code.read(raw).map_err(at_row)?.map(as_piece)),
            Format::Codex => pieces.extend(self.codex.read(raw).map_err(at_row)?.map(as_piece)),
            Format::TraceLab => pieces.extend(tracelab::read(raw).map_err(at_row)?.map(as_piece)),
            Format::Mlperf => {
                let (session, entry) = mlperf::read(raw, &mut messages).map_err(at_row)?;
                pieces.push((session, Piece::Message(entry)));
                if raw.word("toolcalls").is_some() {
                    self.open_calls = messages.open_calls;
                }
            }
            Format::OpenTelemetry => {
                let mut spans = Vec::new();
                otel::read(raw, origin.file.into(), &mut messages, &mut spans).map_err(at_row)?;
                pieces.extend(spans.into_iter().map(|(trace, span)| (trace, Piece::Span(Box::new(span)))));
            }
            Format::Weka => {
                let calls = weka::read(raw, origin, messages.field_notices).map_err(at_row)?;
                let turns = turns_of_calls(calls, messages.field_notices).map_err(at_row)?;
                self.add_session(Row { turns, ..of_code() })?;
            }
            _ => {
                let (spec, number_parser) = (self.spec, self.number_parser);
                let mut reader = TurnReader {
                    spec,
                    format,
                    number_parser,
                    messages,
                    api: None,
                    sends_unknown_keys: false,
                    is_log: false,
                    is_whole_request: false,
                    has_failed: false,
                };
                let (name, chain) = graph_rows::read(raw, origin, &mut reader).map_err(at_row)?;
                self.graph.add(&name, &chain)?;
            }
        }
        // A person's log has many kinds of lines that are no calls.
        if !(format.is_private() && pieces.is_empty()) {
            self.field_notices.note_unused(raw);
        }
        pieces
            .iter()
            .try_for_each(|(session, piece)| self.collected.add_piece(origin, *session, RowTime::None, piece))
    }

    /// Adds a whole session that has no time.
    fn add_session(&mut self, mut row: Row) -> Result<(), ReadError> {
        check_turns(&row.turns).map_err(|what| ReadError::at(row.origin, what))?;
        if row.turns.is_empty() {
            self.left_out.empty.add(row.origin);
            return Ok(());
        }
        // A session starts with its first request, so a pause before that is taken off all that wait for no turn.
        if let Some(lead) = row.turns[0].think_time.filter(|&pause| pause > Nanos::ZERO) {
            self.field_notices.origin = row.origin;
            self.field_notices.note(Change::PauseOnFirstTurn, "a delay");
            let is_root = |turn: &&mut RowTurn| {
                turn.link.as_ref().is_some_and(|it| it.after.is_empty() && it.extends.is_none())
            };
            for turn in row.turns.iter_mut().filter(is_root) {
                turn.think_time = turn.think_time.map(|pause| pause.max(lead) - lead);
            }
        }
        self.collected.add_row(RowTime::None, &row)
    }

    /// Joins the sessions, sorts them by their times and applies `--window`. Notices start with `path`.
    pub fn finish(mut self, path: &Path) -> Result<Table, ReadError> {
        self.field_map.check_all_found().map_err(ReadError::in_file)?;
        std::mem::take(&mut self.graph).sessions(|row| self.add_session(row))?;
        let format = self.first_format.ok_or_else(|| ReadError::in_file("it holds no requests".into()))?;
        let (time_name, mut notices) = (self.times.name().map(String::from), Vec::new());
        let ordered = self.collected.into_order(Ordering {
            scale: self.times.finish(&mut notices)?,
            // Delays that are all zero are how TensorRT-LLM writes a workload without times.
            has_times: self.total_delay > Nanos::ZERO,
            window: self.spec.window,
            images: self.image_loader.files,
            notices: &mut self.field_notices,
        })?;
        let review =
            Review { spec: self.spec, format, files: self.files, time_name, left_out: self.left_out };
        review.check(&ordered)?;
        notices.extend(review.notices(&ordered));
        notices.extend(self.field_notices.notices(self.files));
        let of_files =
            self.notices.iter().map(|(file, notice)| (self.files[*file as usize].as_path(), notice));
        let all = of_files.chain(notices.iter().map(|notice| (path, notice)));
        Ok(Table {
            notices: all.map(|(path, notice)| format!("{}: {notice}", path.display())).collect(),
            rows: ordered.rows,
            facts: ordered.facts,
            format,
            files: self.files.into(),
        })
    }
}

/// The object in a string, as logs and tables store a request's body.
fn parse_object(entry: NamedValue) -> Result<Option<Value>, String> {
    let Some(json) = entry.value.as_str().filter(|json| json.trim_start().starts_with('{')) else {
        return Ok(None);
    };
    check_json_values(json).map(|()| serde_json::from_str(json).ok())
}
