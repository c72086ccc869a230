//! Tells the formats apart by the names in a file's first row.

use record::words;
use serde_json::Value;

use super::fields::{Field, is_named, member};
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
        AiperfGraph = "aiperf-dag",
        Agentperf = "agentperf",
        Weka = "weka",
        TraceLab = "tracelab",
        Mlperf = "mlperf-agentic",
        OpenTelemetry = "opentelemetry",
        ClaudeCode = "claude-code",
        Codex = "codex",
        Azure = "azure",
        BurstGpt = "burstgpt",
        Audio = "audio",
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
            () if has("targetoutputtokens") && first.word("conversationid").is_some() => Self::Agentperf,
            () if has("contexttokens") => Self::Azure,
            () if has("requesttokens") => Self::BurstGpt,
            () if has("parentchatid") && has("inputlength") => Self::Bailian,
            () if has("inputlength") || has("textinput") || has("outputlength") => Self::Mooncake,
            () if has("sessionid") && has("messages") && (has("timestamp") || has("delay")) => Self::Mooncake,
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

    /// The agent format of a file with this first row, if it has one with a reader of its own.
    pub(super) fn of_agent_log(first: &RawRow) -> Option<Self> {
        let has_any = |words: &[&str]| words.iter().any(|word| first.word(word).is_some());
        let kind = first.word("type").and_then(|entry| entry.value.as_str());
        let is_request = first.entries().any(|entry| entry.key.field.gives_prompt())
            || has_any(&["body", "payload", "payloads"]);
        match kind {
            Some("session_meta" | "response_item" | "event_msg" | "turn_context")
                if has_any(&["payload"]) =>
            {
                Some(Self::Codex)
            }
            _ if is_graph(first) => Some(Self::AiperfGraph),
            Some(_) if !is_request && is_claudes(first) => Some(Self::ClaudeCode),
            _ if is_request && !has_any(&["role", "newlyappendtokens"]) => None,
            _ => Self::of_names(|word| first.word(word).is_some()),
        }
    }

    /// Whether a table with these columns is in an agent format.
    pub(super) fn is_agent_table(names: &[&str]) -> bool {
        let has = |word: &str| names.iter().any(|name| is_named(name, word));
        Self::of_names(has).is_some() || has("targetoutputtokens")
    }

    fn of_names(has: impl Fn(&str) -> bool) -> Option<Self> {
        let is_span = has("attributes") && (has("starttime") || has("starttimeunixnano"));
        Some(match () {
            () if has("blocksize") && has("requests") => Self::Weka,
            () if has("newlyappendtokens") => Self::TraceLab,
            () if has("conversationid") && has("turn") && has("role") => Self::Mlperf,
            () if is_span || ["spans", "resourcespans", "batches"].into_iter().any(&has) => {
                Self::OpenTelemetry
            }
            () => return None,
        })
    }

    /// Whether [`of_agent_log`](Self::of_agent_log) gives it.
    pub(super) fn has_own_reader(self) -> bool {
        self.is_private()
            || matches!(
                self,
                Self::Weka | Self::TraceLab | Self::Mlperf | Self::OpenTelemetry | Self::AiperfGraph
            )
    }

    /// Whether it is a person's own log, none of whose text may be sent or saved.
    pub(super) fn is_private(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Codex)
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

/// AIPerf's graphs list turns of messages under a session's id.
fn is_graph(first: &RawRow) -> bool {
    let turns = first.get(Field::Turns).and_then(|turns| turns.value.as_array());
    let is_of_graph = |turn| member(turn, &["messages", "spawns", "forks"]).is_some();
    first.get(Field::Session).is_some()
        && (turns.is_some_and(|turns| turns.iter().any(is_of_graph)) || first.word("orchestrator").is_some())
}

fn is_claudes(row: &RawRow) -> bool {
    let has_message =
        row.word("message").is_some_and(|message| member(message.value, &["role", "usage"]).is_some());
    ["leafuuid", "parentuuid", "issidechain", "snapshot"].iter().any(|word| row.word(word).is_some())
        || (has_message && row.word("sessionid").is_some())
}
