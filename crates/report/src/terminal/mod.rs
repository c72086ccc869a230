//! Results as text for a terminal.

mod table;

use analysis::definitions::Restatement;
use analysis::{Analysis, Comparison};
use record::RunInfo;
use unicode_width::UnicodeWidthStr;

use crate::document::{Bar, Block, Span, Tone};
use crate::text::wrap;
use crate::{RunView, content};

/// Prose is hard to read in longer lines.
const PROSE_COLUMNS: usize = 100;
const BAR_COLUMNS: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// Tables give up their least needed columns to fit in this many.
    pub width: usize,
}

impl Style {
    /// As wide as the terminal where the text goes to one, and otherwise wide enough for every column.
    pub fn detect(is_terminal: bool, colour: bool) -> Self {
        Self { colour, width: if is_terminal { crate::live::terminal_columns() } else { 160 } }
    }

    fn paint(self, text: &str, tone: Tone) -> String {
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

    /// `spans` as wrapped lines, of which all but the first are indented by `indent`.
    fn prose(self, spans: &[&Span], indent: usize) -> String {
        let columns = self.width.clamp(20, PROSE_COLUMNS);
        let (mut text, mut used) = (String::new(), 0);
        for span in spans {
            let mut piece = String::new();
            for word in wrap(span.text(), 0) {
                if used > 0 && used + 1 + word.width() > columns {
                    text += &self.paint(&std::mem::take(&mut piece), span.tone());
                    text += &format!("\n{:indent$}", "");
                    used = indent;
                } else if used > 0 {
                    if piece.is_empty() { &mut text } else { &mut piece }.push(' ');
                    used += 1;
                }
                used += word.width();
                piece += &word;
            }
            text += &self.paint(&piece, span.tone());
        }
        text + "\n"
    }

    fn bars(self, bars: &[Bar]) -> String {
        let labels = bars.iter().map(|bar| bar.label.text().width()).max().unwrap_or(0);
        let values = bars.iter().map(|bar| bar.value.text().width()).max().unwrap_or(0);
        let columns = self.width.saturating_sub(labels + values + 11).min(BAR_COLUMNS);
        let line = |bar: &Bar| {
            let filled = "█".repeat((bar.share.clamp(0.0, 1.0) * columns as f64).round() as usize);
            let (label, value, share) =
                (bar.label.text(), bar.value.text(), crate::figure::percent(bar.share));
            format!("{label:<labels$}  {value:>values$}  {share:>5}  {filled}").trim_end().to_owned() + "\n"
        };
        bars.iter().map(line).collect()
    }

    fn render(self, blocks: &[Block]) -> String {
        let mut text = String::new();
        for (place, block) in blocks.iter().enumerate() {
            let apart = match (place.checked_sub(1).map(|before| &blocks[before]), block) {
                (None | Some(Block::Heading { .. }), _) => false,
                (_, Block::Heading { .. } | Block::Table(_)) => true,
                (Some(Block::Item { .. }), Block::Item { .. }) => false,
                (_, Block::Item { .. }) | (Some(Block::Table(_) | Block::Item { .. }), _) => true,
                _ => false,
            };
            text += if apart { "\n" } else { "" };
            text += &match block {
                Block::Heading { text } => self.prose(&[text], 0),
                Block::Text { spans } => self.prose(&spans.iter().collect::<Vec<_>>(), 0),
                Block::Item { lead, text, advice: None } => self.prose(&[lead, text], 2),
                Block::Item { lead, text, advice: Some(advice) } => {
                    let narrower = Self { width: self.width.min(PROSE_COLUMNS).saturating_sub(2), ..self };
                    let advice = narrower.prose(&[&Tone::Faint.of("→"), advice], 2);
                    self.prose(&[lead, text], 2)
                        + &advice.lines().map(|l| format!("  {l}\n")).collect::<String>()
                }
                Block::Table(table) => table::render(table, self),
                Block::Bars { bars } => self.bars(bars),
            };
        }
        text
    }
}

/// A run's results, with its errors and any gates that failed, but without its warnings.
pub fn summary(analysis: &Analysis, info: &RunInfo, style: Style) -> String {
    style.render(&content::run(RunView::new(&info.id, analysis, info)))
}

/// Each kind of warning once, with its remedy; empty where there are none.
///
/// The text is already safe to print, and holds colour codes if `style` asks for them.
pub fn warnings(analysis: &Analysis, style: Style) -> String {
    style.render(&content::warnings(&analysis.summary, "warning "))
}

/// One table of every stage of several runs.
pub fn overlay(runs: &[RunView], style: Style) -> String {
    style.render(&content::overlay(runs))
}

pub fn comparison(comparison: &Comparison, style: Style) -> String {
    style.render(&content::comparison(comparison))
}

/// A run under another tool's formulas.
pub fn restatement(runs: &[(&str, &Restatement)], style: Style) -> String {
    style.render(&content::restatement(runs))
}
