//! The fields of a file that are not sent as they stand, so that a notice can name each once.

use super::fields::Record;

const MAX_NAMES: usize = 40;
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
    fn words(self) -> Option<&'static str> {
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

#[derive(Default)]
pub struct Dropped {
    /// The line being read.
    pub line: u32,
    /// Each with the first line where it was seen.
    fields: Vec<(Change, String, u32)>,
    /// There are more unused names than are kept.
    overflowed: bool,
}

impl Dropped {
    pub fn note(&mut self, change: Change, name: &str) {
        let alike = || self.fields.iter().filter(|field| field.0 == change);
        if name.trim().is_empty() || alike().any(|field| field.1 == name) {
            return;
        }
        match alike().count() < MAX_NAMES {
            true => self.fields.push((change, name.into(), self.line)),
            false => self.overflowed |= change == Change::Unused,
        }
    }

    /// Notes whatever was not taken from a record that has been read.
    pub fn note_rest(&mut self, record: &Record) {
        record.unused().for_each(|name| self.note(Change::Unused, name));
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let shown = |name: &str| record::excerpt(name, MAX_NAME_CHARS);
        let unused = self.fields.iter().filter(|field| field.0 == Change::Unused);
        let unused: Vec<_> = unused.map(|field| shown(&field.1)).collect();
        let more = if self.overflowed { " and others" } else { "" };
        let unused =
            (!unused.is_empty()).then(|| format!("these fields are not used: {}{more}.", unused.join(", ")));
        let changed = self.fields.iter().filter_map(move |(change, name, line)| {
            Some(format!("{} (first on line {line}) {}.", shown(name), change.words()?))
        });
        changed.chain(unused)
    }
}
