//! `texts.parquet`: the prompts and replies of a run that asks for them. Nothing reads it back.

use std::path::Path;

use record::Planned;

use super::file::ParquetFile;
use super::request::put_source;
use crate::columns::RowWriter;
use crate::error::Result;
use crate::layout::TEXTS;

/// What one request added to its history, and what came back.
#[derive(Debug, Clone, Default)]
pub struct RequestTexts {
    pub prompt: String,
    pub reasoning: String,
    pub reply: String,
    pub tool_calls: String,
}

pub struct TextWriter(ParquetFile);

impl TextWriter {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let declare_columns = |row: &mut RowWriter| put(row, &Planned::default(), &RequestTexts::default());
        ParquetFile::new(folder.join(TEXTS), declare_columns).map(Self)
    }

    pub fn push(&mut self, plan: &Planned, texts: &RequestTexts) -> Result<()> {
        self.0.write_row(|row| put(row, plan, texts))
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        self.0.commit().map(drop)
    }
}

fn put(row: &mut RowWriter, plan: &Planned, texts: &RequestTexts) {
    row.put("stage", plan.stage);
    row.put("request", plan.index);
    row.put("conversation", plan.conversation);
    row.put("turn", plan.turn);
    put_source(row, plan.source.as_deref());
    row.put("prompt", &*texts.prompt);
    row.put("reasoning", &*texts.reasoning);
    row.put("reply", &*texts.reply);
    row.put("tool_calls", &*texts.tool_calls);
}
