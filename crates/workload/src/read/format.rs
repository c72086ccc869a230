//! Tells the formats apart by the names in a file's first row.

use record::words;
use serde_json::Value;

use super::fields::{Field, member};
use super::raw_row::RawRow;

words! {
    /// What a file was read as. The last five are plain containers, for files that match no tool's format.
    Format {
        TrtllmJson = "trtllm-json",
        TrtllmBench = "trtllm-bench",
        ShareGpt = "sharegpt",
        InferenceBenchmarker = "inference-benchmarker",
        OpenAi = "openai-messages",
        Mooncake = "mooncake",
        Bailian = "bailian",
        Aiperf = "aiperf",
        Azure = "azure",
        BurstGpt = "burstgpt",
        Jsonl = "jsonl",
        Json = "json",
        Csv = "csv",
        Parquet = "parquet",
        Text = "text",
    }
}

impl Format {
    /// The format of a file with this first row, or `fallback_format` if no tool's format matches.
    pub(super) fn of(first: &RawRow, fallback_format: Self) -> Self {
        let has = |word| first.named(word).is_some();
        let speaker = first.get(Field::Messages).and_then(|entry| member(entry.value.get(0)?, &["from"]));
        match () {
            () if has("contexttokens") => Self::Azure,
            () if has("requesttokens") => Self::BurstGpt,
            () if has("parentchatid") && has("inputlength") => Self::Bailian,
            () if has("inputlength") || has("textinput") || has("outputlength") => Self::Mooncake,
            () if has("inputids") && (has("outputlen") || has("delay")) => Self::TrtllmJson,
            () if has("outputlen") && has("taskid") => Self::TrtllmJson,
            () if has("outputtokens") && has("taskid") => Self::TrtllmBench,
            () if speaker.is_some() => Self::ShareGpt,
            () if has("conversations") => Self::InferenceBenchmarker,
            () if has("messages") && !has("outputtokens") => Self::OpenAi,
            () if matches!(fallback_format, Self::Jsonl | Self::Json) && is_aiperf(first) => Self::Aiperf,
            () => fallback_format,
        }
    }

    /// Whether it logs real traffic, in which a request without tokens is one that failed.
    pub(super) fn is_log(self) -> bool {
        matches!(self, Self::Azure | Self::BurstGpt)
    }
}

/// Many datasets have a `text` key, so a row counts as AIPerf's only with another of its keys.
fn is_aiperf(first: &RawRow) -> bool {
    let first_turn = first.get(Field::Turns).and_then(|turns| turns.value.get(0));
    let is_number = |word| first.named(word).is_some_and(|entry| entry.value.is_number());
    let has_text =
        first.get(Field::Prompt).is_some_and(|prompt| ["text", "texts"].contains(&prompt.key.word));
    let is_timed = |turn| member(turn, &["timestamp"]).is_some_and(Value::is_number);
    first_turn.is_some_and(|turn| member(turn, &["text", "texts"]).is_some() || is_timed(turn))
        || (has_text && (is_number("timestamp") || is_number("delay")))
}
