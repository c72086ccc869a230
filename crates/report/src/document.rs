//! What a report says, apart from how it looks. All text is made printable on its way in.

use record::printable;
use serde::Serialize;

use crate::figure::{ABSENT, ms};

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
    /// One of a list: a short lead, what it is about, and perhaps what to do.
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

    /// Named spans in milliseconds as shares of their sum; nothing where that is not positive.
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
    /// In a narrow terminal the columns with the highest number go first; those with 0 always stay.
    #[serde(skip)]
    pub expendable: u8,
}

impl Column {
    pub fn label(title: &str) -> Self {
        Self { numeric: false, ..Self::figure("", title) }
    }

    pub fn figure(group: &str, title: &str) -> Self {
        Self { group: printable(group), title: printable(title), numeric: true, expendable: 0 }
    }

    pub fn expendable(self, expendable: u8) -> Self {
        Self { expendable, ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Row {
    pub cells: Vec<Span>,
    /// Text that takes the place of the cells that the row lacks, such as why it has no figures.
    pub rest: Option<Span>,
}

/// Builds a table column by column, with a row for each item.
pub struct TableOf<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<'a, T> TableOf<'a, T> {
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

    /// Ends the rows for which `rest` has words: those stand in for all later columns.
    pub fn unless(mut self, rest: impl Fn(&T) -> Option<Span>) -> Self {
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
