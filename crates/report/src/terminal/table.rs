//! Lays a table out in columns. Unlike a general table library it spans cells, and drops columns to fit.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::Style;
use crate::document::{Table, Tone};
use crate::text::{clip_middle, wrap};

/// The spaces between columns.
const GAP: usize = 2;
/// Labels are not cut to less than this, even if the table then overflows.
const MIN_LABEL_WIDTH: usize = 16;
/// Labels are cut to this before any column is dropped.
const LONG_LABEL_WIDTH: usize = 36;
/// Text that spans a row's missing cells is not wrapped narrower than this.
const MIN_REST_WIDTH: usize = 30;
/// No label or spanning text is wider than this.
const MAX_TEXT_WIDTH: usize = 120;

struct Layout<'a> {
    table: &'a Table,
    /// Each shown column's index in the table, and its width.
    columns: Vec<(usize, usize)>,
}

impl<'a> Layout<'a> {
    /// `widest` is each column's widest cell.
    fn new(table: &'a Table, widest: &[usize], shown: &[usize], label_limit: usize) -> Self {
        let width = |index: usize| {
            let column = &table.columns[index];
            widest[index].min(if column.numeric { usize::MAX } else { label_limit }).max(column.title.width())
        };
        let mut layout = Self { table, columns: shown.iter().map(|&index| (index, width(index))).collect() };
        for (title, range) in layout.groups() {
            layout.columns[range.start].1 += title.width().saturating_sub(layout.span(range.clone()));
        }
        layout
    }

    /// The fullest layout that fits `width`: it shortens labels first, and then drops columns.
    fn fit(table: &'a Table, width: usize) -> Self {
        let mut shown: Vec<_> = (0..table.columns.len()).collect();
        let cells = |index: usize| table.rows.iter().filter_map(move |row| row.cells.get(index));
        let widest = |&index: &usize| cells(index).map(|cell| cell.text().width()).max().unwrap_or(0);
        let widest: Vec<_> = shown.iter().map(widest).collect();
        let fits = |layout: &Self| layout.span(0..layout.columns.len()) <= width;
        loop {
            let drop_order = shown.iter().map(|&index| table.columns[index].drop_order).max().unwrap_or(0);
            let shortest = if drop_order > 0 { LONG_LABEL_WIDTH } else { MIN_LABEL_WIDTH };
            let mut layouts = (shortest..=width.clamp(shortest, MAX_TEXT_WIDTH))
                .rev()
                .map(|limit| Self::new(table, &widest, &shown, limit));
            match layouts.find(fits) {
                Some(layout) => return layout,
                None if drop_order == 0 => return Self::new(table, &widest, &shown, MIN_LABEL_WIDTH),
                None => shown.retain(|&index| table.columns[index].drop_order < drop_order),
            }
        }
    }

    /// The width of a range of shown columns, with the gaps between them.
    fn span(&self, range: Range<usize>) -> usize {
        self.columns[range].iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
    }

    /// The runs of neighbours that share a group's title.
    fn groups(&self) -> Vec<(&'a str, Range<usize>)> {
        let mut groups: Vec<(&str, Range<usize>)> = Vec::new();
        for (at, (index, _)) in self.columns.iter().enumerate() {
            let title = self.table.columns[*index].group.as_str();
            match groups.last_mut() {
                Some((last, range)) if *last == title => range.end = at + 1,
                _ => groups.push((title, at..at + 1)),
            }
        }
        groups
    }
}

fn cell(text: &str, tone: Tone, width: usize, right: bool, style: Style) -> String {
    let text = clip_middle(text, width);
    let (padding, text) = (" ".repeat(width.saturating_sub(text.width())), style.paint(&text, tone));
    if right { padding + &text } else { text + &padding }
}

/// A title over several columns gets a line on each side, to show which columns it covers.
fn group_title(title: &str, columns: usize, width: usize, style: Style) -> String {
    let spare = width.saturating_sub(title.width() + 2);
    if title.is_empty() || columns == 1 || spare < 2 {
        return cell(title, Tone::Plain, width, true, style);
    }
    let rule = |length| style.paint(&"─".repeat(length), Tone::Faint);
    format!("{} {title} {}", rule(spare / 2), rule(spare - spare / 2))
}

pub fn render(table: &Table, style: Style) -> String {
    let layout = Layout::fit(table, style.width);
    let join = |cells: Vec<String>| cells.join(&" ".repeat(GAP));
    let groups = layout.groups().into_iter();
    let titles = layout.columns.iter().map(|&(index, width)| (&table.columns[index], width));
    let mut lines = vec![
        join(
            groups.map(|(title, range)| group_title(title, range.len(), layout.span(range), style)).collect(),
        ),
        join(
            titles
                .map(|(column, width)| cell(&column.title, Tone::Plain, width, column.numeric, style))
                .collect(),
        ),
        style.paint(&"─".repeat(layout.span(0..layout.columns.len())), Tone::Faint),
    ];
    lines.retain(|line| !line.trim().is_empty());

    for row in &table.rows {
        let filled = layout.columns.iter().map_while(|&(index, width)| {
            let span = row.cells.get(index)?;
            Some(cell(span.text(), span.tone(), width, table.columns[index].numeric, style))
        });
        let cells: Vec<_> = filled.collect();
        let indent = layout.span(0..cells.len());
        let mut start = join(cells);
        let Some(rest) = &row.rest else {
            lines.push(start);
            continue;
        };
        for line in wrap(
            rest.text(),
            style.width.min(MAX_TEXT_WIDTH).saturating_sub(indent + GAP).max(MIN_REST_WIDTH),
        ) {
            let start = std::mem::replace(&mut start, " ".repeat(indent));
            lines.push(join(vec![start, style.paint(&line, rest.tone())]));
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
