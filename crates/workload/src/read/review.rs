//! Looks over a workload that has been read whole: refuses what cannot be run, and says what the user should know.

use std::path::PathBuf;

use record::Nanos;

use super::collected::{Ordered, TimePresence};
use super::error::ReadError;
use super::field_notices::place;
use super::format::Format;
use crate::Spec;
use crate::facts::Facts;
use crate::row::Origin;
use crate::rows::Rows;

/// A replay of a log that spans more than this gets a notice, since it takes as long.
const LONG_SPAN: Nanos = Nanos::from_millis(3_600_000);

/// A workload's rows, of which there is at least one.
pub struct Table {
    pub rows: Rows,
    pub facts: Facts,
    pub format: Format,
    pub files: Vec<PathBuf>,
    pub notices: Vec<String>,
}

/// The number of rows of some kind, and the first of them.
#[derive(Default)]
pub struct RowCount(Option<(u64, Origin)>);

impl RowCount {
    pub fn add(&mut self, origin: Origin) {
        self.0.get_or_insert((0, origin)).0 += 1;
    }
}

/// The rows that give no request.
#[derive(Default)]
pub struct LeftOut {
    pub failed: RowCount,
    pub empty: RowCount,
    pub without_fields: RowCount,
    pub damaged: RowCount,
}

pub struct Review<'a> {
    pub spec: &'a Spec,
    pub format: Format,
    pub files: &'a [PathBuf],
    /// The name of the column of times.
    pub time_name: Option<String>,
    pub left_out: LeftOut,
}

impl Review<'_> {
    pub fn check(&self, Ordered { facts, presence, span, .. }: &Ordered) -> Result<(), ReadError> {
        if let (TimePresence { timed: Some(timed), untimed: Some(untimed) }, Some(name)) =
            (*presence, &self.time_name)
        {
            let what = format!("{name}: expected a time, as on {}, found nothing", place(timed, self.files));
            return Err(ReadError::at(untimed, what));
        }
        let needs_times = self.spec.window.is_some() || (self.spec.speed.is_some() && !facts.has_pauses);
        Err(ReadError::in_file(match span {
            Some(span) if facts.rows == 0 => {
                format!("no row is in the window; its times span {}s", span.secs())
            }
            None if facts.rows == 0 => "it holds no requests".into(),
            None if needs_times => "it has no times for --window or --speed to apply to".into(),
            _ => return Ok(()),
        }))
    }

    pub fn notices(&self, ordered: &Ordered) -> Vec<String> {
        let (spec, facts, is_agent_log) = (self.spec, &ordered.facts, self.format.has_own_reader());
        let left_out = [
            (&self.left_out.failed, "failed requests, with no tokens"),
            (&self.left_out.empty, "no message from the user"),
            (&self.left_out.without_fields, "no path of --field is in them"),
            (&self.left_out.damaged, "not valid JSON"),
        ];
        let left_out = left_out.into_iter().filter_map(|(RowCount(rows), why)| {
            rows.map(|(count, first)| {
                format!("{count} rows are left out ({why}), the first on {}.", place(first, self.files))
            })
        });
        let simple = [
            (
                !ordered.was_in_order && !is_agent_log,
                "its times are not in order, so the rows are sorted by them.",
            ),
            (
                ordered.presence.timed.is_some() && ordered.span.is_none(),
                "some of its sessions have no time, so no session's start is replayed.",
            ),
            (
                self.format.is_private(),
                "only its lengths, shared prefixes and pauses are replayed. None of its text is sent or saved.",
            ),
            (
                facts.has_indexed_adapters && spec.adapters.is_empty(),
                "its rows pick adapters by number; name them with --adapters, or all go to the base model.",
            ),
            (
                !spec.adapters.is_empty() && facts.base_model_rows == facts.rows,
                "every task_id is -1, so --adapters has no effect.",
            ),
            (
                spec.turns.is_some() && facts.turns == facts.rows,
                "each of its conversations has one turn, so --turns has no effect.",
            ),
            (
                spec.output_tokens.is_empty() && facts.turns_without_output > 0,
                "rows that give no reply length get the default one; --output-tokens sets it for all.",
            ),
        ];
        let simple = simple.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        let cap = facts.high_cap.filter(|_| spec.output_tokens.is_empty()).map(|cap| {
            format!(
                "its requests have caps of up to {cap} tokens, and no real reply lengths. A cap is not a length, but \
                 each reply is forced to reach it. --output-tokens sets a length, and --no-ignore-eos lets replies end."
            )
        });
        let is_long =
            |span: &Nanos| is_agent_log && *span > LONG_SPAN && spec.window.is_none() && spec.speed.is_none();
        let span = ordered.span.filter(is_long).map(|span| {
            format!(
                "its sessions start over {:.1} hours, and a run without --concurrency or --rate takes that long.",
                span.secs() / 3600.0
            )
        });
        simple.chain(left_out).chain(cap).chain(span).collect()
    }
}
