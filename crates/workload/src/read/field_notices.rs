//! Collects the fields of a file that are ignored or altered, so that a notice can name each one once.

use std::path::PathBuf;

use super::raw_row::RawRow;
use crate::row::Origin;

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
    SentInBody,
    OnlyInOwnApi,
    PauseFromStart,
    TextIsShorter,
    TextIsMissing,
    FileIsSession,
    Credential,
    HistoryIsMissing,
    HashesOnLaterTurn,
    CallsLeftOut,
    UnreadableText,
}

impl Change {
    /// The rest of a sentence that opens with the field's name. `None` for fields that share one sentence.
    fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::Unused | Self::SentInBody => return None,
            Self::OnlyInOwnApi => "is sent only to the API that it was logged for",
            Self::Credential => "may hold a key, so it is neither sent nor saved",
            Self::HistoryIsMissing => {
                "names a history that the logged server kept, so the prompt is shorter than the real one; a \
                 session_id joins such rows"
            }
            Self::HashesOnLaterTurn => {
                "shares blocks between sessions only in a prompt that starts empty; a later step adds text of its own"
            }
            Self::UnreadableText => "is no whole list of messages, so only the counts of its call are used",
            Self::CallsLeftOut => "is left out, as are others like it",
            Self::PauseFromStart => {
                "has no duration beside it, so each pause runs from the start of the call before and is too long by \
                 that call's time; give `delay` or `duration_ms`"
            }
            Self::TextIsShorter => {
                "holds under three quarters of the tokens that the log counted, so the replay is lighter than the \
                 original; tool definitions are often missing"
            }
            Self::TextIsMissing => {
                "is missing from some calls of a session, so all of its calls are replayed as lengths"
            }
            Self::FileIsSession => {
                "holds whole requests, so each file of the folder is replayed as one session"
            }
            Self::PauseOnFirstTurn => {
                "is not used on a conversation's first turn, which has no reply to wait for"
            }
            Self::TimeOnLaterTurn => {
                "is not used on a conversation's later turns, which follow its replies; give `delay` or --think-time"
            }
            Self::DelayAsMillis => "is read as milliseconds before its turn",
            Self::HistoryAdded => "joins rows into a conversation, so each is sent with the turns before it",
            Self::TextsJoined => "holds several texts, which are sent as one prompt with a line each",
            Self::ToolsAsText => "holds tool calls or results without ids, which are sent as plain text",
            Self::LaterTurnsLeftOut => "holds later turns, which are sent only with --turns",
        })
    }
}

struct ChangedField {
    change: Change,
    name: String,
    first: Origin,
}

/// The ignored and altered fields of one file.
#[derive(Default)]
pub struct FieldNotices {
    /// The row being read.
    pub origin: Origin,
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
            true => self.fields.push(ChangedField { change, name: name.into(), first: self.origin }),
            false => self.overflowed |= change == Change::Unused,
        }
    }

    /// Records the fields of a finished row that nothing used.
    pub fn note_unused(&mut self, raw: &RawRow) {
        raw.unused().for_each(|entry| self.note(Change::Unused, entry.name));
    }

    /// The same for an object inside a row, under the key `parent`.
    pub fn note_unused_in(&mut self, parent: &str, raw: &RawRow) {
        raw.unused().for_each(|entry| self.note(Change::Unused, &format!("{parent}.{}", entry.name)));
    }

    /// `files` are those of the workload, which notices name if there are several.
    pub fn notices(&self, files: &[PathBuf]) -> Vec<String> {
        let shown = |name: &str| record::excerpt(name, MAX_NAME_CHARS);
        let list = |change: Change| {
            let names =
                self.fields.iter().filter(|field| field.change == change).map(|field| shown(&field.name));
            Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
        };
        let changed = self.fields.iter().filter_map(|ChangedField { change, name, first }| {
            Some(format!("{} (first on {}) {}.", shown(name), place(*first, files), change.explanation()?))
        });
        let more = if self.overflowed { " and others" } else { "" };
        let lists = [
            list(Change::SentInBody)
                .map(|names| format!("these fields are sent in each request's body: {names}.")),
            list(Change::Unused).map(|names| format!("these fields are not used: {names}{more}.")),
        ];
        changed.chain(lists.into_iter().flatten()).collect()
    }
}

/// A row's line, with its file's name if the workload has several `files`.
pub fn place(Origin { file, line, .. }: Origin, files: &[PathBuf]) -> String {
    match files.get(file as usize).and_then(|file| file.file_name()).filter(|_| files.len() > 1) {
        Some(name) => format!("line {line} of {}", name.display()),
        None => format!("line {line}"),
    }
}
