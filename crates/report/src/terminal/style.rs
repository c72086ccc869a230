//! The width and the colours of terminal output.

use crate::document::Tone;

/// The width of output that does not go to a terminal, which is enough for every column.
const FILE_COLUMNS: usize = 160;

/// How text is laid out for one output stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// Tables drop their least important columns to fit this width.
    pub width: usize,
}

impl Style {
    /// The terminal's width if the text goes to one, and otherwise a width that fits every column.
    pub fn detect(is_terminal: bool, colour: bool) -> Self {
        Self { colour, width: if is_terminal { crate::live::terminal_columns() } else { FILE_COLUMNS } }
    }

    pub(super) fn paint(self, text: &str, tone: Tone) -> String {
        let code = match tone {
            _ if !self.colour || text.is_empty() => return text.into(),
            Tone::Plain => return text.into(),
            Tone::Strong => "1",
            Tone::Faint => "2",
            Tone::Good => "32",
            Tone::Warn => "33",
            Tone::Bad => "31",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}
