//! Results as GitHub-flavoured Markdown, for a pull request or a job's summary page.

use analysis::definitions::Restatement;
use analysis::{Analysis, Comparison};
use record::RunInfo;

use crate::document::{Block, Column, Span, Table, TableBuilder, Tone, section};
use crate::numbers::percent;
use crate::{RunView, content};

/// A run's results and warnings.
pub fn summary(analysis: &Analysis, info: &RunInfo) -> String {
    overlay(&[RunView::new(&info.id, analysis, info)])
}

/// One run in full, or one table of several runs' stages; then the warnings.
pub fn overlay(runs: &[RunView]) -> String {
    let mut blocks = content::overlay(runs);
    for run in runs {
        let heading = if runs.len() == 1 { "Warnings".into() } else { format!("Warnings for {}", run.name) };
        blocks.extend(section(heading, content::warnings(run.summary, "")));
    }
    render(&blocks)
}

/// The verdict and the tables of `compare`.
pub fn comparison(comparison: &Comparison) -> String {
    render(&content::comparison(comparison))
}

/// A run under another tool's formulas.
pub fn restatement(runs: &[(&str, &Restatement)]) -> String {
    render(&content::restatement(runs))
}

/// `text` with all Markdown syntax and mentions escaped.
fn escape(text: &str) -> String {
    let chars: Vec<char> = text.trim().chars().collect();
    let mut escaped = String::new();
    for (index, &c) in chars.iter().enumerate() {
        let (before, after) = (&chars[..index], chars.get(index + 1));
        let inside_word = before.last().into_iter().chain(after).filter(|c| c.is_alphanumeric()).count() == 2;
        let ends_marker = after.is_none_or(|c| *c == ' ') && before.iter().all(char::is_ascii_digit);
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // GitHub notifies a mentioned user in spite of a backslash, but not after a word joiner.
            '@' => escaped += "@&#8288;",
            '_' if inside_word => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', c]),
            '-' | '+' | '.' | ')' if ends_marker => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn inline(span: &Span) -> String {
    match (escape(span.text()), span.tone()) {
        (text, Tone::Strong | Tone::Warn | Tone::Bad) if !text.is_empty() => format!("**{text}**"),
        (text, _) => text,
    }
}

fn table(table: &Table) -> String {
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut titles: Vec<_> =
        table.columns.iter().map(|c| escape(&format!("{} {}", c.group, c.title))).collect();
    let mut rule: Vec<_> =
        table.columns.iter().map(|c| if c.numeric { "--:" } else { ":--" }.into()).collect();
    // Markdown cannot span cells, so words that stand in for figures get a column of their own.
    let has_errors = table.rows.iter().any(|row| row.rest.is_some());
    titles.extend(has_errors.then(|| "Error".into()));
    rule.extend(has_errors.then(|| ":--".into()));
    let mut text = row(titles) + &row(rule);
    for line in &table.rows {
        let mut cells: Vec<_> = line.cells.iter().map(inline).collect();
        cells.resize(table.columns.len(), String::new());
        cells.extend(
            has_errors.then(|| line.rest.as_ref().map(|rest| escape(rest.text())).unwrap_or_default()),
        );
        text += &row(cells);
    }
    text
}

fn render(blocks: &[Block]) -> String {
    let mut text = String::new();
    for (index, block) in blocks.iter().enumerate() {
        text += &match block {
            Block::Heading { text } => {
                format!("{} {}\n", if index == 0 { "##" } else { "###" }, escape(text.text()))
            }
            Block::Text { spans } => spans.iter().map(inline).collect::<Vec<_>>().join(" ") + "\n",
            Block::Item { lead, text, advice } => {
                let advice =
                    advice.as_ref().map(|advice| format!("\n  - {}", inline(advice))).unwrap_or_default();
                format!("- {} {}{advice}\n", inline(lead), inline(text))
            }
            Block::Table(rows) => table(rows),
            Block::Bars { bars } => table(
                &TableBuilder::new(bars)
                    .column(Column::label("Phase"), |bar| Some(bar.label.clone()))
                    .column(Column::figure("", "Time"), |bar| Some(bar.value.clone()))
                    .column(Column::figure("", "Share"), |bar| Some(percent(bar.share)))
                    .finish(),
            ),
        };
        if !matches!(
            (block, blocks.get(index + 1)),
            (_, None) | (Block::Item { .. }, Some(Block::Item { .. }))
        ) {
            text.push('\n');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn markup_is_escaped_and_plain_names_are_left_alone() {
        assert_eq!(escape("a|b <img> ![x](y) `c` _d_"), r"a\|b &lt;img&gt; !\[x\](y) \`c\` \_d\_");
        assert_eq!([escape("1. x"), escape("- x"), escape("@team")], [r"1\. x", r"\- x", "@&#8288;team"]);
        assert_eq!(escape("http_429 llama-3.1 1.5 s"), "http_429 llama-3.1 1.5 s");
    }
}
