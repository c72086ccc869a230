//! Collects the fields of a file that are ignored or altered, so that a notice can name each one once.

use super::raw_row::RawRow;

/// The most fields that are named for each kind of change.
const MAX_NAMES: usize = 40;
/// Longer names are shortened in notices.
const MAX_NAME_CHARS: usize = 60;

/// What became of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Unused,
    PauseOnFirstTurn,
    TimeOnLaterTurn,
    DelayAsMillis,
    HistoryAdded,
    TextsJoined,
    ToolsAsText,
    LaterTurnsLeftOut,
}

impl Change {
    /// The rest of a sentence that opens with the field's name. Unused fields share one sentence.
    fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::Unused => return None,
            Self::PauseOnFirstTurn => {
                "is not used on a conversation's first turn, which has no reply to wait for"
            }
            Self::TimeOnLaterTurn => {
                "is not used on a conversation's later turns, which follow its replies; give `delay` or --think-time"
            }
            Self::DelayAsMillis => "is read as milliseconds before its turn",
            Self::HistoryAdded => "joins rows into a conversation, so each is sent with the turns before it",
            Self::TextsJoined => "holds several texts, which are sent as one prompt with a line each",
            Self::ToolsAsText => "holds tool calls or their results, which are sent as plain text",
            Self::LaterTurnsLeftOut => "holds later turns, which are sent only with --turns",
        })
    }
}

struct ChangedField {
    change: Change,
    name: String,
    first_line: u32,
}

/// The ignored and altered fields of one file.
#[derive(Default)]
pub struct FieldNotices {
    /// The line being read.
    pub line: u32,
    fields: Vec<ChangedField>,
    /// There are more unused names than are kept.
    overflowed: bool,
}

impl FieldNotices {
    /// Records a change to the field `name`, unless it is recorded already.
    pub fn note(&mut self, change: Change, name: &str) {
        let same_change = || self.fields.iter().filter(|field| field.change == change);
        if name.trim().is_empty() || same_change().any(|field| field.name == name) {
            return;
        }
        match same_change().count() < MAX_NAMES {
            true => self.fields.push(ChangedField { change, name: name.into(), first_line: self.line }),
            false => self.overflowed |= change == Change::Unused,
        }
    }

    /// Records the fields of a finished row that nothing used.
    pub fn note_unused(&mut self, raw: &RawRow) {
        raw.unused().for_each(|name| self.note(Change::Unused, name));
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let shown = |name: &str| record::excerpt(name, MAX_NAME_CHARS);
        let unused = self.fields.iter().filter(|field| field.change == Change::Unused);
        let unused: Vec<_> = unused.map(|field| shown(&field.name)).collect();
        let more = if self.overflowed { " and others" } else { "" };
        let unused =
            (!unused.is_empty()).then(|| format!("these fields are not used: {}{more}.", unused.join(", ")));
        let changed = self.fields.iter().filter_map(move |ChangedField { change, name, first_line }| {
            Some(format!("{} (first on line {first_line}) {}.", shown(name), change.explanation()?))
        });
        changed.chain(unused)
    }
}
