//! Renders a report's blocks as wrapped text.

use unicode_width::UnicodeWidthStr;

use super::{Style, table};
use crate::document::{Bar, Block, Span, Tone};
use crate::text::wrap;

/// Prose is hard to read in longer lines.
const MAX_PROSE_COLUMNS: usize = 100;

const MAX_BAR_COLUMNS: usize = 30;

impl Style {
    /// `spans` as wrapped lines, of which all but the first are indented by `indent`.
    fn prose(self, spans: &[&Span], indent: usize) -> String {
        let columns = self.width.clamp(20, MAX_PROSE_COLUMNS);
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
        let columns = self.width.saturating_sub(labels + values + 11).min(MAX_BAR_COLUMNS);
        let line = |bar: &Bar| {
            let filled = "█".repeat((bar.share.clamp(0.0, 1.0) * columns as f64).round() as usize);
            let (label, value, share) =
                (bar.label.text(), bar.value.text(), crate::numbers::percent(bar.share));
            format!("{label:<labels$}  {value:>values$}  {share:>5}  {filled}").trim_end().to_owned() + "\n"
        };
        bars.iter().map(line).collect()
    }

    pub(super) fn render(self, blocks: &[Block]) -> String {
        let mut text = String::new();
        for (index, block) in blocks.iter().enumerate() {
            let needs_blank_line = match (index.checked_sub(1).map(|before| &blocks[before]), block) {
                (None | Some(Block::Heading { .. }), _) => false,
                (_, Block::Heading { .. } | Block::Table(_)) => true,
                (Some(Block::Item { .. }), Block::Item { .. }) => false,
                (_, Block::Item { .. }) | (Some(Block::Table(_) | Block::Item { .. }), _) => true,
                _ => false,
            };
            text += if needs_blank_line { "\n" } else { "" };
            text += &match block {
                Block::Heading { text } => self.prose(&[text], 0),
                Block::Text { spans } => self.prose(&spans.iter().collect::<Vec<_>>(), 0),
                Block::Item { lead, text, advice: None } => self.prose(&[lead, text], 2),
                Block::Item { lead, text, advice: Some(advice) } => {
                    let narrower =
                        Self { width: self.width.min(MAX_PROSE_COLUMNS).saturating_sub(2), ..self };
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
