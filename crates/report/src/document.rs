//! The blocks that a report is made of, independent of any output format. Control characters in text are escaped as it
//! enters.

use record::printable;
use serde::Serialize;

use crate::numbers::{ABSENT, ms};

/// The emphasis of a piece of text, which each format turns into its own colours or markup.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Warn,
    Bad,
}

impl Tone {
    /// `text` in this tone.
    pub fn of(self, text: impl AsRef<str>) -> Span {
        Span(printable(text.as_ref()), self)
    }
}

/// Text in one tone.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Span(String, Tone);

impl Span {
    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn tone(&self) -> Tone {
        self.1
    }
}

impl<T: AsRef<str>> From<T> for Span {
    fn from(text: T) -> Self {
        Tone::Plain.of(text)
    }
}

/// One element of a report.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Block {
    Heading {
        text: Span,
    },
    /// Sentences or phrases, joined by spaces.
    Text {
        spans: Vec<Span>,
    },
    /// A list item: a short lead such as `Note:`, its text, and perhaps what to do about it.
    Item {
        lead: Span,
        text: Span,
        advice: Option<Span>,
    },
    Table(Table),
    /// The parts of a whole.
    Bars {
        bars: Vec<Bar>,
    },
}

impl Block {
    pub fn heading(text: impl AsRef<str>) -> Self {
        Self::Heading { text: Tone::Strong.of(text) }
    }

    pub fn text(span: impl Into<Span>) -> Self {
        Self::Text { spans: vec![span.into()] }
    }

    /// An explanation that a reader may skip.
    pub fn aside(text: impl AsRef<str>) -> Self {
        Self::text(Tone::Faint.of(text))
    }

    /// Bars for named durations in milliseconds, as shares of their sum; `None` unless that is positive.
    pub fn bars(parts: impl IntoIterator<Item = (String, f64)>) -> Option<Self> {
        let parts: Vec<_> = parts.into_iter().collect();
        let total: f64 = parts.iter().map(|(_, part)| part.max(0.0)).sum();
        let bar = |(label, part): (String, f64)| Bar {
            label: label.into(),
            value: ms(part).into(),
            share: part.max(0.0) / total,
        };
        (total > 0.0).then(|| Self::Bars { bars: parts.into_iter().map(bar).collect() })
    }

    pub fn item(lead: impl Into<Span>, text: impl Into<Span>) -> Self {
        Self::Item { lead: lead.into(), text: text.into(), advice: None }
    }
}

/// `blocks` under a heading, or nothing where there are none.
pub fn section(heading: impl AsRef<str>, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut blocks: Vec<_> = blocks.into_iter().collect();
    if !blocks.is_empty() {
        blocks.insert(0, Block::heading(heading));
    }
    blocks
}

/// One part of a whole.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Bar {
    pub label: Span,
    pub value: Span,
    /// From 0 to 1.
    pub share: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Column {
    /// A title above this one's, which neighbours may share.
    pub group: String,
    pub title: String,
    pub numeric: bool,
    /// In a narrow terminal the columns with the highest number are dropped first. Those with 0 are never dropped.
    /// On a phone they come last.
    pub drop_order: u8,
}

impl Column {
    /// A left-aligned column of text.
    pub fn label(title: &str) -> Self {
        Self { numeric: false, ..Self::figure("", title) }
    }

    /// A right-aligned column of numbers. `group` may be empty.
    pub fn figure(group: &str, title: &str) -> Self {
        Self { group: printable(group), title: printable(title), numeric: true, drop_order: 0 }
    }

    pub fn drop_order(self, drop_order: u8) -> Self {
        Self { drop_order, ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Row {
    pub cells: Vec<Span>,
    /// Text that spans the columns for which the row has no cells, such as why it has no figures.
    pub rest: Option<Span>,
}

/// Builds a table column by column, with a row for each item.
pub struct TableBuilder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<'a, T> TableBuilder<'a, T> {
    pub fn new(items: &'a [T]) -> Self {
        Self { items, table: Table { columns: vec![], rows: vec![Row::default(); items.len()] } }
    }

    /// Adds a column, unless no item has a value for it.
    pub fn column<S: Into<Span>>(mut self, column: Column, cell: impl Fn(&T) -> Option<S>) -> Self {
        let open = self.items.iter().zip(&mut self.table.rows).filter(|(_, row)| row.rest.is_none());
        // Other tools' results mark a percentile that they lack as not a number.
        let value = |item| cell(item).map(Into::into).filter(|span: &Span| span.text() != ABSENT);
        let cells: Vec<_> = open.map(|(item, row)| (value(item), row)).collect();
        if cells.iter().any(|(cell, _)| cell.is_some()) {
            let absent = if column.numeric { Tone::Faint.of(ABSENT) } else { Span::default() };
            for (cell, row) in cells {
                row.cells.push(cell.unwrap_or_else(|| absent.clone()));
            }
            self.table.columns.push(column);
        }
        self
    }

    /// For each item that `rest` gives a text for, that text replaces all later columns.
    pub fn or_instead(mut self, rest: impl Fn(&T) -> Option<Span>) -> Self {
        self.items.iter().zip(&mut self.table.rows).for_each(|(item, row)| row.rest = rest(item));
        self
    }

    pub fn finish(self) -> Table {
        self.table
    }

    pub fn block(self) -> Block {
        Block::Table(self.table)
    }
}
