//! One class of a workload, with its file read into rows.

use std::path::PathBuf;
use std::sync::Arc;

use record::{Nanos, SourceRow};

use crate::clips::Clips;
use crate::facts::Facts;
use crate::read::{self, Format, Table};
use crate::row::{CountedText, Input, Origin, Row, RowTurn, SuppliedPrompt};
use crate::rows::{Cursor, Rows};
use crate::{Class, Error, Source, Spec, Turns};

/// How often a file repeats if all of its rows have the same time.
const BURST_PERIOD: Nanos = Nanos::from_millis(1000);

/// A [`Class`] that has been checked and read.
pub(crate) struct LoadedClass {
    pub name: Option<Arc<str>>,
    pub weight: f64,
    pub spec: Spec,
    /// Never empty: synthetic text and a fixed prompt are one row that repeats.
    pub rows: Rows,
    pub facts: Facts,
    /// The recordings that its rows name.
    pub clips: Clips,
    /// The time of the last row.
    pub span: Option<Nanos>,
    /// `None` unless the rows come from a file.
    pub format: Option<Format>,
    /// The file, or those of a folder.
    files: Vec<PathBuf>,
    file_names: Vec<Arc<str>>,
    pub adapters: Vec<Arc<str>>,
    /// Token ids that the file uses. Synthetic segments of its prompts are drawn from these.
    pub known_ids: Vec<u32>,
    pub notices: Vec<String>,
}

impl LoadedClass {
    pub fn new(Class { name, weight, spec }: Class) -> Result<Self, Error> {
        spec.check()?;
        let repeating = |input| {
            let row = Row { turns: vec![RowTurn { input, ..RowTurn::default() }], ..Row::default() };
            let mut facts = Facts::default();
            facts.add(&row);
            (Rows::single(row), facts, None, Vec::new(), Vec::new())
        };
        let of_table =
            |table: Table| (table.rows, table.facts, Some(table.format), table.files, table.notices);
        let mut clips = Clips::default();
        let (rows, facts, format, files, mut notices) = match &spec.source {
            Source::Synthetic => repeating(Input::Drawn),
            Source::Prompt(text) => repeating(Input::User(SuppliedPrompt::Text(CountedText::plain(text)))),
            Source::File(path) => of_table(read::path(path, &spec)?),
            Source::Audio(path) => {
                let table;
                (table, clips) = read::audio(path, &spec)?;
                of_table(table)
            }
        };
        if facts.supplied_turns == facts.turns && !spec.input_tokens.is_empty() {
            notices.push("--input-tokens has no effect, since the prompts are given.".into());
        }
        Ok(Self {
            name: name.map(Arc::from),
            weight,
            adapters: spec.adapters.iter().map(|name| name.as_str().into()).collect(),
            known_ids: facts.known_ids.iter().copied().collect(),
            span: rows.at(rows.count() - 1, &mut Cursor::default()),
            spec,
            rows,
            facts,
            clips,
            format,
            file_names: files
                .iter()
                .map(|file| file.file_name().unwrap_or_default().to_string_lossy().into())
                .collect(),
            files,
            notices,
        })
    }

    pub fn is_file(&self) -> bool {
        self.format.is_some()
    }

    /// A row's place, as `FILE:LINE`; `None` unless it is from a file.
    pub fn location(&self, origin: Origin) -> Option<String> {
        self.files.get(origin.file as usize).map(|file| format!("{}:{}", file.display(), origin.line))
    }

    /// What the records say of where `row` came from; `None` unless it is from a file.
    pub fn source(&self, row: &Row) -> Option<Arc<SourceRow>> {
        let file = Arc::clone(self.file_names.get(row.origin.file as usize)?);
        Some(Arc::new(SourceRow { file, row: row.origin.row, line: row.origin.line, id: row.id.clone() }))
    }

    /// When the next row is due, after `taken` rows. A new pass over the file starts one mean gap after its
    /// last row.
    pub fn due(&self, taken: u64, cursor: &mut Cursor) -> Option<Nanos> {
        let (count, span) = (self.rows.count(), self.span?);
        let at = self.rows.at(taken % count, cursor)?;
        let period = if span.0 > 0 { span + Nanos(span.0 / (count as i64 - 1)) } else { BURST_PERIOD };
        Some(self.apply_speed(at + Nanos(period.0.saturating_mul((taken / count) as i64))))
    }

    /// A time from the file, adjusted for `--speed`.
    pub fn apply_speed(&self, time: Nanos) -> Nanos {
        self.spec.speed.map_or(time, |speed| Nanos((time.0 as f64 / speed).round() as i64))
    }

    pub fn has_only_user_prompts(&self) -> bool {
        self.facts.supplied_turns == self.facts.turns
    }

    pub fn mean_turns(&self) -> f64 {
        let wanted = match &self.spec.turns {
            Some(Turns::Drawn(count)) => Some(count.mean()),
            _ => None,
        };
        match self.is_file() {
            true => self.facts.mean_turns(wanted.unwrap_or(f64::MAX)),
            false => self.spec.agent.mean_steps(wanted.unwrap_or(1.0)),
        }
    }
}
