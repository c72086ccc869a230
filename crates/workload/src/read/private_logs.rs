//! Recognises the logs of Claude Code and Codex, whose text must never be sent, however the file is named or cut.

use super::format::Format;
use super::json::JsonRow;
use super::raw_row::RawRow;

/// A log may open with many lines that hold no call.
const SEARCHED_LINES: usize = 200;

/// The format of a file that starts with `head`, if it is such a log.
pub fn format_of(head: &str) -> Option<Format> {
    let lines =
        head.lines().take(SEARCHED_LINES).filter(|line| line.starts_with('{') && line.contains("\"type\""));
    let mut rows = lines.filter_map(|line| JsonRow::of_line(line).parse_without_surrogates().ok());
    rows.find_map(|row| {
        Format::of_agent_log(&RawRow::of(row.as_object()?)).filter(|format| format.is_private())
    })
}
