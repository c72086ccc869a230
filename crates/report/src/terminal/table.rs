//! Lays a table out in columns. Unlike a general table library it spans cells, and drops columns to fit.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::Style;
use crate::document::{Table, Tone};
use crate::text::{clip_middle, wrap};

const GAP: usize = 2;
/// Labels are not cut to less than this, even if the table then overflows.
const MIN_LABEL: usize = 16;
/// Labels are cut to this before any column is dropped.
const LONG_LABEL: usize = 36;
const MIN_REST: usize = 30;

struct Layout<'a> {
    table: &'a Table,
    /// Each shown column's place in the table, and its width.
    columns: Vec<(usize, usize)>,
}

impl<'a> Layout<'a> {
    /// `widest` is each column's widest cell.
    fn new(table: &'a Table, widest: &[usize], shown: &[usize], label_limit: usize) -> Self {
        let width = |place: usize| {
            let column = &table.columns[place];
            widest[place].min(if column.numeric { usize::MAX } else { label_limit }).max(column.title.width())
        };
        let mut layout = Self { table, columns: shown.iter().map(|&place| (place, width(place))).collect() };
        for (title, range) in layout.groups() {
            layout.columns[range.start].1 += title.width().saturating_sub(layout.span(range.clone()));
        }
        layout
    }

    fn fit(table: &'a Table, width: usize) -> Self {
        let mut shown: Vec<_> = (0..table.columns.len()).collect();
        let cells = |place: usize| table.rows.iter().filter_map(move |row| row.cells.get(place));
        let widest = |&place: &usize| cells(place).map(|cell| cell.text().width()).max().unwrap_or(0);
        let widest: Vec<_> = shown.iter().map(widest).collect();
        let fits = |layout: &Self| layout.span(0..layout.columns.len()) <= width;
        loop {
            let expendable = shown.iter().map(|&place| table.columns[place].expendable).max().unwrap_or(0);
            let shortest = if expendable > 0 { LONG_LABEL } else { MIN_LABEL };
            let mut layouts = (shortest..=width.clamp(shortest, 120))
                .rev()
                .map(|limit| Self::new(table, &widest, &shown, limit));
            match layouts.find(fits) {
                Some(layout) => return layout,
                None if expendable == 0 => return Self::new(table, &widest, &shown, MIN_LABEL),
                None => shown.retain(|&place| table.columns[place].expendable < expendable),
            }
        }
    }

    fn span(&self, range: Range<usize>) -> usize {
        self.columns[range].iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
    }

    /// The runs of neighbours that share a group's title.
    fn groups(&self) -> Vec<(&'a str, Range<usize>)> {
        let mut groups: Vec<(&str, Range<usize>)> = Vec::new();
        for (at, (place, _)) in self.columns.iter().enumerate() {
            let title = self.table.columns[*place].group.as_str();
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

/// A title over several columns is ruled, to show which they are.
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
    let titles = layout.columns.iter().map(|&(place, width)| (&table.columns[place], width));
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
        let filled = layout.columns.iter().map_while(|&(place, width)| {
            let span = row.cells.get(place)?;
            Some(cell(span.text(), span.tone(), width, table.columns[place].numeric, style))
        });
        let cells: Vec<_> = filled.collect();
        let indent = layout.span(0..cells.len());
        let mut start = join(cells);
        let Some(rest) = &row.rest else {
            lines.push(start);
            continue;
        };
        for line in wrap(rest.text(), style.width.min(120).saturating_sub(indent + GAP).max(MIN_REST)) {
            let start = std::mem::replace(&mut start, " ".repeat(indent));
            lines.push(join(vec![start, style.paint(&line, rest.tone())]));
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
