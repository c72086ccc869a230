//! One class of a workload, with its file read into rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use record::Nanos;

use crate::read::{self, Format};
use crate::row::{CountedText, Input, Row, RowTurn, SuppliedPrompt};
use crate::{Class, Error, Source, Spec, Turns};

/// Collecting a file's distinct token ids stops once there are this many.
const ENOUGH_KNOWN_IDS: usize = 1024;
/// How often a file repeats if all of its rows have the same time.
const BURST_PERIOD: Nanos = Nanos::from_millis(1000);

/// A [`Class`] that has been checked and read.
pub(crate) struct LoadedClass {
    pub name: Option<Arc<str>>,
    pub weight: f64,
    pub spec: Spec,
    /// Never empty: synthetic text and a fixed prompt are one row that repeats. Times start at zero and rise.
    pub rows: Vec<Row>,
    /// `None` unless the rows come from a file.
    pub format: Option<Format>,
    pub adapters: Vec<Arc<str>>,
    /// Token ids that the file uses, which its model must therefore know. Synthetic segments of its prompts
    /// are drawn from these.
    pub known_ids: Vec<u32>,
    pub notices: Vec<String>,
}

impl LoadedClass {
    pub fn new(Class { name, weight, spec }: Class) -> Result<Self, Error> {
        spec.check()?;
        let repeating =
            |input| vec![Row { turns: vec![RowTurn { input, ..RowTurn::default() }], ..Row::default() }];
        let (rows, format, notices) = match &spec.source {
            Source::Synthetic => (repeating(Input::Drawn), None, Vec::new()),
            Source::Prompt(text) => {
                (repeating(Input::User(SuppliedPrompt::Text(CountedText::plain(text)))), None, Vec::new())
            }
            Source::File(path) => {
                let table = read::file(path, &spec)?;
                (table.rows, Some(table.format), table.notices)
            }
        };
        let adapters = spec.adapters.iter().map(|name| name.as_str().into()).collect();
        let name = name.map(Arc::from);
        let mut class = Self { name, weight, spec, rows, format, adapters, known_ids: Vec::new(), notices };
        class.known_ids = class.collect_known_ids();
        if class.has_only_user_prompts() && !class.spec.input_tokens.is_empty() {
            class.notices.push("--input-tokens has no effect, since the prompts are given.".into());
        }
        Ok(class)
    }

    pub fn is_file(&self) -> bool {
        self.format.is_some()
    }

    /// When the next row is due, after `taken` rows. A new pass over the file starts one mean gap after its
    /// last row.
    pub fn due(&self, taken: u64) -> Option<Nanos> {
        let count = self.rows.len() as u64;
        let (at, span) = (self.rows[(taken % count) as usize].at?, self.rows.last()?.at?);
        let period = if span.0 > 0 { span + Nanos(span.0 / (count as i64 - 1)) } else { BURST_PERIOD };
        Some(self.apply_speed(at + Nanos(period.0.saturating_mul((taken / count) as i64))))
    }

    /// A time from the file, adjusted for `--speed`.
    pub fn apply_speed(&self, time: Nanos) -> Nanos {
        self.spec.speed.map_or(time, |speed| Nanos((time.0 as f64 / speed).round() as i64))
    }

    pub fn turns(&self) -> impl Iterator<Item = &RowTurn> {
        self.rows.iter().flat_map(|row| &row.turns)
    }

    pub fn has_only_user_prompts(&self) -> bool {
        self.turns().all(|turn| matches!(turn.input, Input::User(_)))
    }

    pub fn mean_turns(&self) -> f64 {
        let wanted = match &self.spec.turns {
            Some(Turns::Drawn(count)) => Some(count.mean()),
            _ => None,
        };
        let of_row = |row: &Row| wanted.unwrap_or(f64::MAX).min(row.turns.len() as f64);
        match self.is_file() {
            true => self.rows.iter().map(of_row).sum::<f64>() / self.rows.len() as f64,
            false => wanted.unwrap_or(1.0),
        }
    }

    fn collect_known_ids(&self) -> Vec<u32> {
        let mut found = BTreeSet::new();
        for turn in self.turns() {
            if let (Input::User(SuppliedPrompt::Ids(ids)), true) =
                (&turn.input, found.len() < ENOUGH_KNOWN_IDS)
            {
                found.extend(ids.iter().copied());
            }
        }
        found.into_iter().collect()
    }
}
