//! The columns of `requests.parquet`.

use std::sync::Arc;

use analysis::Metric;
use record::{
    Count, Exchange, Failure, Nanos, Outcome, Planned, Playback, ReplyDigest, RequestRecord, ServerTiming,
    SourceRow, ToolCalls, WordErrors,
};

use super::timing::{get_timing, put_timing};
use crate::columns::{Row, RowWriter};
use crate::error::Result;

/// The names of the two columns that hold a `Count`.
struct CountColumns {
    tokens: &'static str,
    source: &'static str,
}

const INPUT: CountColumns = CountColumns { tokens: "input_tokens", source: "input_tokens_source" };
const OUTPUT: CountColumns = CountColumns { tokens: "output_tokens", source: "output_tokens_source" };
const REASONING: CountColumns =
    CountColumns { tokens: "reasoning_tokens", source: "reasoning_tokens_source" };

impl CountColumns {
    fn put(&self, row: &mut RowWriter, count: Option<Count>) {
        row.put(self.tokens, count.map(|count| count.tokens));
        row.put(self.source, count.map(|count| count.source.as_str()));
    }

    fn get(&self, row: &Row) -> Result<Option<Count>> {
        let tokens: Option<u32> = row.get(self.tokens)?;
        tokens.map(|tokens| Ok(Count { tokens, source: row.parse(self.source)? })).transpose()
    }
}

pub fn declare_columns(row: &mut RowWriter) {
    let request = RequestRecord::new(Planned::default(), Nanos::ZERO, Outcome::Ok);
    put(row, 0, &Exchange { request, chunks: Vec::new() });
}

pub fn put(row: &mut RowWriter, seq: u64, exchange: &Exchange) {
    let request = &exchange.request;
    row.put("seq", seq);
    put_plan(row, &request.plan);
    let (outcome, failure) = match &request.outcome {
        Outcome::Ok => ("ok", None),
        Outcome::Failed(failure) => ("failed", Some(failure)),
        Outcome::Cancelled => ("cancelled", None),
    };
    row.put("outcome", outcome);
    row.put("error_kind", failure.map(|failure| failure.kind.to_string()).as_deref());
    row.put("error_message", failure.map(|failure| failure.message.as_str()));
    put_latencies(row, exchange);
    row.put("due_ns", request.due);
    row.put("sent_ns", request.sent);
    row.put("ended_ns", request.ended);
    row.put("slot_wait_ns", request.slot_wait);
    row.put("connect_ns", request.connect);
    row.put("upload_ns", request.upload);
    row.put("client_stall_ns", request.client_stall);
    INPUT.put(row, request.input_tokens);
    OUTPUT.put(row, request.output_tokens);
    REASONING.put(row, request.reasoning_tokens);
    row.put("cached_tokens", request.cached_tokens);
    row.put("reasoning_chars", request.reasoning_chars);
    row.put("answer_chars", request.answer_chars);
    row.put("choices", request.choices);
    row.put("unstreamed_tokens", request.unstreamed_tokens);
    row.put("idle_gap_ns", request.idle_gap);
    row.put("tool_calls", request.tool_calls.map(|calls| calls.count));
    row.put("tool_calls_parsed", request.tool_calls.map(|calls| calls.parsed));
    row.put("first_tool_call_ns", request.tool_calls.and_then(|calls| calls.first_whole));
    row.put("finish_reason", request.finish_reason.as_deref());
    row.put("reply_id", request.reply_id.as_deref());
    row.put("server_timed", request.server.is_some());
    put_timing(row, request.server.as_deref().unwrap_or(&ServerTiming::default()));
    row.put("chunks", exchange.chunks.len() as u64);
    row.put("block", request.plan.block);
    row.put("reply_opening_checksum", request.digest.map(|digest| digest.opening));
    row.put("reply_checksum", request.digest.map(|digest| digest.whole));
    row.put("reply_repeated_share", request.digest.map(|digest| digest.repeated_share));
    row.put("server_request_id", request.server_request_id.as_deref());
    row.put("quota_wait_ns", request.plan.quota_wait);
    put_source(row, request.plan.source.as_deref());
    put_audio(row, request);
}

fn put_audio(row: &mut RowWriter, request: &RequestRecord) {
    row.put("input_audio_ns", request.plan.audio);
    row.put("output_audio_ns", request.playback.map(|playback| playback.length));
    row.put("first_audio_ns", request.playback.map(|playback| playback.first));
    row.put("underrun_ns", request.playback.map(|playback| playback.underrun));
    row.put("word_errors", request.word_errors.map(|words| words.errors));
    row.put("reference_words", request.word_errors.map(|words| words.reference_words));
}

fn get_playback(row: &Row) -> Result<Option<Playback>> {
    let Some(length) = row.get("output_audio_ns")? else { return Ok(None) };
    Ok(Some(Playback { length, first: row.get("first_audio_ns")?, underrun: row.get("underrun_ns")? }))
}

fn get_word_errors(row: &Row) -> Result<Option<WordErrors>> {
    let Some(errors) = row.get("word_errors")? else { return Ok(None) };
    Ok(Some(WordErrors { errors, reference_words: row.get("reference_words")? }))
}

/// The request, and the number of its rows in `chunks.parquet`.
pub fn get(row: &Row) -> Result<(RequestRecord, u64)> {
    let request = RequestRecord {
        plan: get_plan(row)?,
        outcome: match row.get("outcome")? {
            "ok" => Outcome::Ok,
            "failed" => Outcome::Failed(Failure {
                kind: row.parse("error_kind")?,
                message: row.get("error_message")?,
            }),
            "cancelled" => Outcome::Cancelled,
            _ => return Err(row.invalid("outcome")),
        },
        due: row.get("due_ns")?,
        sent: row.get("sent_ns")?,
        ended: row.get("ended_ns")?,
        slot_wait: row.get("slot_wait_ns")?,
        upload: row.get("upload_ns")?,
        connect: row.get("connect_ns")?,
        client_stall: row.get("client_stall_ns")?,
        input_tokens: INPUT.get(row)?,
        output_tokens: OUTPUT.get(row)?,
        reasoning_tokens: REASONING.get(row)?,
        cached_tokens: row.get("cached_tokens")?,
        reasoning_chars: row.get("reasoning_chars")?,
        answer_chars: row.get("answer_chars")?,
        choices: row.get("choices")?,
        // Older files lack this column.
        unstreamed_tokens: row.get::<Option<u32>>("unstreamed_tokens")?.unwrap_or(0),
        idle_gap: row.get("idle_gap_ns")?,
        tool_calls: get_tool_calls(row)?,
        finish_reason: row.get("finish_reason")?,
        reply_id: row.get("reply_id")?,
        server_request_id: row.get("server_request_id")?,
        digest: get_digest(row)?,
        playback: get_playback(row)?,
        word_errors: get_word_errors(row)?,
        server: row.get::<bool>("server_timed")?.then(|| get_timing(row).map(Box::new)).transpose()?,
    };
    Ok((request, row.get("chunks")?))
}

pub fn put_source(row: &mut RowWriter, source: Option<&SourceRow>) {
    row.put("source_file", source.map(|source| &*source.file));
    row.put("source_row", source.map(|source| source.row));
    row.put("source_line", source.map(|source| source.line));
    row.put("source_id", source.and_then(|source| source.id.as_deref()));
}

fn get_source(row: &Row) -> Result<Option<Arc<SourceRow>>> {
    let Some(file) = row.get("source_file")? else { return Ok(None) };
    let (number, line, id) = (row.get("source_row")?, row.get("source_line")?, row.get("source_id")?);
    Ok(Some(Arc::new(SourceRow { file, row: number, line, id })))
}

fn get_digest(row: &Row) -> Result<Option<ReplyDigest>> {
    let Some(whole) = row.get("reply_checksum")? else { return Ok(None) };
    Ok(Some(ReplyDigest {
        opening: row.get("reply_opening_checksum")?,
        whole,
        repeated_share: row.get("reply_repeated_share")?,
    }))
}

fn get_tool_calls(row: &Row) -> Result<Option<ToolCalls>> {
    let Some(count) = row.get("tool_calls")? else { return Ok(None) };
    Ok(Some(ToolCalls {
        count,
        parsed: row.get("tool_calls_parsed")?,
        first_whole: row.get("first_tool_call_ns")?,
    }))
}

/// Derived columns, so that common queries need no join with `chunks.parquet`. They are never read back.
fn put_latencies(row: &mut RowWriter, exchange: &Exchange) {
    let measure = analysis::measures(exchange);
    row.put("ttft_ms", measure(Metric::Ttft));
    row.put("ttfo_ms", measure(Metric::Ttfo));
    row.put("tpot_ms", measure(Metric::Tpot));
    row.put("e2e_ms", measure(Metric::E2e));
    row.put("longest_stall_ms", measure(Metric::LongestStall));
    row.put("first_token_ns", exchange.chunks.first().map(|chunk| chunk.at));
    row.put("last_token_ns", exchange.chunks.last().map(|chunk| chunk.at));
}

fn put_plan(row: &mut RowWriter, plan: &Planned) {
    row.put("stage", plan.stage);
    row.put("request", plan.index);
    row.put("warmup", plan.warmup);
    row.put("conversation", plan.conversation);
    row.put("turn", plan.turn);
    row.put("turns", plan.turns);
    row.put("class", plan.class.as_deref());
    row.put("adapter", plan.adapter.as_deref());
    row.put("replica", plan.replica);
    row.put("planned_input_tokens", plan.input_tokens);
    row.put("planned_output_tokens", plan.output_tokens);
    row.put("planned_shared_tokens", plan.shared_tokens);
    row.put("repeated", plan.repeated);
    row.put("documents", plan.documents);
    let waits_for: Vec<String> = plan.waits_for.iter().map(u32::to_string).collect();
    row.put("waits_for", (!waits_for.is_empty()).then(|| waits_for.join(",")).as_deref());
    row.put("extends", plan.extends);
    row.put("pause_ns", plan.pause);
    row.put("pause_cut_ns", plan.pause_cut);
    row.put("agent", plan.agent);
    row.put("live_history", plan.live_history);
    row.put("skipped_turns", plan.shortening.skipped_turns);
    row.put("dropped_turns", plan.shortening.dropped_turns);
    row.put("token_share", plan.shortening.token_share);
}

fn get_plan(row: &Row) -> Result<Planned> {
    let waits_for = row.get::<Option<&str>>("waits_for")?.into_iter().flat_map(|steps| steps.split(','));
    let waits_for = waits_for.map(|step| step.parse().map_err(|_| row.invalid("waits_for")));
    Ok(Planned {
        stage: row.get("stage")?,
        index: row.get("request")?,
        warmup: row.get("warmup")?,
        conversation: row.get("conversation")?,
        turn: row.get("turn")?,
        turns: row.get("turns")?,
        class: row.get("class")?,
        adapter: row.get("adapter")?,
        replica: row.get("replica")?,
        input_tokens: row.get("planned_input_tokens")?,
        output_tokens: row.get("planned_output_tokens")?,
        shared_tokens: row.get("planned_shared_tokens")?,
        repeated: row.get("repeated")?,
        documents: row.get("documents")?,
        // Older files lack the columns from here on.
        waits_for: waits_for.collect::<Result<_>>()?,
        extends: row.get("extends")?,
        block: row.get("block")?,
        source: get_source(row)?,
        audio: row.get("input_audio_ns")?,
        quota_wait: row.get::<Option<_>>("quota_wait_ns")?.unwrap_or_default(),
        pause: row.get::<Option<_>>("pause_ns")?.unwrap_or_default(),
        pause_cut: row.get::<Option<_>>("pause_cut_ns")?.unwrap_or_default(),
        agent: row.get::<Option<_>>("agent")?.unwrap_or_default(),
        live_history: row.get::<Option<_>>("live_history")?.unwrap_or_default(),
        shortening: record::Shortening {
            skipped_turns: row.get::<Option<_>>("skipped_turns")?.unwrap_or_default(),
            dropped_turns: row.get::<Option<_>>("dropped_turns")?.unwrap_or_default(),
            token_share: row.get("token_share")?,
        },
    })
}
