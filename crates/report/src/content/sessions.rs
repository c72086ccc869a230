//! A stage's sessions: their outcomes, where their time went, and what the cache kept during their pauses.

use analysis::StageSummary;
use analysis::summary::PauseBin;

use super::stages::{LabelledStage, label_columns, last_of_each_model, stage_heading};
use crate::document::{Block, Column, Span, TableBuilder, Tone, section};
use crate::numbers::{amount, count, long_time, ms, number, percent, plural};

/// Failed and unfinished sessions, where there were any.
fn unsuccessful(stage: &StageSummary) -> Vec<String> {
    let outcomes =
        stage.sessions.iter().flat_map(|all| [(all.failed, "failed"), (all.cancelled, "unfinished")]);
    outcomes.filter(|(n, _)| *n > 0).map(|(n, how)| format!("{} {how}", count(n))).collect()
}

/// The outcomes and the rate of a stage's sessions, in one line.
pub fn totals(stage: &StageSummary) -> Option<Block> {
    let sessions = stage.sessions?;
    let tone = if sessions.failed > 0 { Tone::Bad } else { Tone::Warn };
    let rate = stage.sessions_per_s.filter(|_| sessions.ok > 0);
    let figures = [
        rate.map(|rate| format!("{} sessions/s", number(rate))),
        stage.mean_open_sessions.map(|open| format!("{} open on average", number(open))),
    ];
    let mut spans: Vec<Span> =
        vec![format!("{} of {} succeeded", count(sessions.ok), plural(sessions.planned, "session")).into()];
    spans.extend(unsuccessful(stage).iter().flat_map(|phrase| ["·".into(), tone.of(phrase)]));
    spans.extend(figures.into_iter().flatten().flat_map(|phrase| ["·".into(), phrase.into()]));
    Some(Block::Text { spans })
}

/// A row for each stage that had sessions.
pub fn overview(stages: &[LabelledStage]) -> Vec<Block> {
    let stages: Vec<_> =
        stages.iter().filter(|labelled| labelled.stage.sessions.is_some()).cloned().collect();
    let outcome = |pick: fn(analysis::summary::Sessions) -> u64| {
        let any = stages.iter().any(|labelled| labelled.stage.sessions.map(pick) > Some(0));
        move |labelled: &LabelledStage| labelled.stage.sessions.filter(|_| any).map(pick).map(count)
    };
    let table = label_columns(&stages)
        .column(Column::figure("Sessions", "ok"), |labelled| Some(count(labelled.stage.sessions?.ok)))
        .column(Column::figure("Sessions", "failed"), outcome(|sessions| sessions.failed))
        .column(Column::figure("Sessions", "unfinished"), outcome(|sessions| sessions.cancelled))
        .column(Column::figure("Sessions", "per s").drop_order(3), |labelled| {
            labelled.stage.sessions_per_s.map(number)
        })
        .column(Column::figure("Whole session", "p50"), |labelled| Some(ms(labelled.stage.session_ms?.p50)))
        .column(Column::figure("Whole session", "p90").drop_order(4), |labelled| {
            Some(ms(labelled.stage.session_ms?.p90))
        })
        .column(Column::figure("Tool call", "p50").drop_order(2), |labelled| {
            Some(ms(labelled.stage.tool_call_ms?.p50))
        })
        .column(Column::figure("Prefill", "repeated").drop_order(1), |labelled| {
            Some(percent(labelled.stage.prefilled_again?.share))
        });
    section("Sessions", (!stages.is_empty()).then(|| table.block()))
}

/// The mean session's time along its longest path.
pub fn longest_path(stages: &[LabelledStage]) -> Vec<Block> {
    let of_stage = |labelled: &LabelledStage| {
        let path = labelled.stage.session_path?;
        let parts = [
            ("Queue", path.queue_ms),
            (if path.queue_ms.is_some() { "Prefill" } else { "Queue and prefill" }, path.prefill_ms),
            ("Decode", path.decode_ms),
            ("Replies that came whole", path.unsplit_ms),
            ("Tools and pauses", Some(path.pause_ms).filter(|&ms| ms > 0.0)),
            ("In the client", Some(path.client_ms)),
        ];
        let bars = Block::bars(parts.into_iter().filter_map(|(name, ms)| Some((name.to_owned(), ms?))));
        let heading = format!("The mean session's longest path, of {} steps", amount(path.steps));
        Some(section(stage_heading(&heading, labelled, stages), bars))
    };
    last_of_each_model(stages).filter_map(of_stage).flatten().collect()
}

/// The pauses that a bin holds, such as `1 to 3 s`.
pub fn pause_label(bin: &PauseBin) -> String {
    let in_unit = |seconds: f64| if seconds >= 60.0 { (seconds / 60.0, "min") } else { (seconds, "s") };
    let (from, from_unit) = in_unit(bin.from_s);
    match bin.to_s.map(in_unit) {
        None => format!("over {from} {from_unit}"),
        Some((to, unit)) if from == 0.0 => format!("under {to} {unit}"),
        Some((to, unit)) if unit == from_unit => format!("{from} to {to} {unit}"),
        Some((to, unit)) => format!("{from} {from_unit} to {to} {unit}"),
    }
}

/// Cache hits against the pause before a step. One bin alone says no more than the stage's hit rate.
pub fn cache_by_pause(stages: &[LabelledStage]) -> Vec<Block> {
    let of_stage = |labelled: &LabelledStage| {
        let bins = &labelled.stage.cache_by_pause;
        let table = TableBuilder::new(bins)
            .column(Column::label("Pause"), |bin| Some(pause_label(bin)))
            .column(Column::figure("", "steps"), |bin| Some(count(bin.requests)))
            .column(Column::figure("Cache hits", "planned"), |bin| bin.planned.map(percent))
            .column(Column::figure("Cache hits", "reported"), |bin| {
                Some(Tone::Strong.of(percent(bin.reported?)))
            })
            .column(Column::figure("Tokens", "prefilled again").drop_order(1), |bin| {
                bin.prefilled_again_tokens.map(count)
            })
            .column(Column::figure("Prefill", "p50").drop_order(2), |bin| Some(ms(bin.prefill_ms?.p50)));
        let no_counts = bins.iter().all(|bin| bin.reported.is_none()).then(|| {
            Block::aside(
                "The replies give no cached counts. A prefill that grows with the pause suggests eviction.",
            )
        });
        let blocks = [table.block()].into_iter().chain(no_counts).filter(|_| bins.len() > 1);
        section(stage_heading("Cache hits by the pause before a step", labelled, stages), blocks)
    };
    last_of_each_model(stages).flat_map(of_stage).collect()
}

/// A sentence each on tokens prefilled again, on tool calls and on shortened pauses, where a stage had any.
pub fn findings(stages: &[LabelledStage]) -> Vec<Block> {
    let of_stage = |labelled: &LabelledStage| {
        let stage = labelled.stage;
        let sentences = [
            ("Prefilled again", prefilled_again(stage)),
            ("Tool calls", tool_calls(stage)),
            ("Pauses", pauses(stage)),
        ];
        let item = |(lead, sentence): (&str, Option<String>)| {
            Some(Block::item(Tone::Strong.of(stage_heading(lead, labelled, stages) + ":"), sentence?))
        };
        sentences.into_iter().filter_map(item).collect::<Vec<_>>()
    };
    last_of_each_model(stages).flat_map(of_stage).collect()
}

fn prefilled_again(stage: &StageSummary) -> Option<String> {
    let again = stage.prefilled_again.filter(|again| again.tokens > 0)?;
    let cost = again.time_s.map(|seconds| {
        let each = ms(seconds * 1e3 / again.requests as f64);
        format!(" That cost about {} in all, or {each} for each of those steps.", long_time(seconds))
    });
    Some(format!(
        "{} tokens in {}, or {} of all prefill, had been computed earlier in their session. The server evicted \
         them, does not cache, or sent the step to another replica.{}",
        count(again.tokens),
        plural(again.requests, "step"),
        percent(again.share),
        cost.unwrap_or_default()
    ))
}

fn tool_calls(stage: &StageSummary) -> Option<String> {
    let calls = stage.tool_calls?;
    Some(format!(
        "{} of {} ({}) have a name and valid JSON arguments.",
        count(calls.parsed),
        count(calls.count),
        percent(calls.parsed_share)
    ))
}

fn pauses(stage: &StageSummary) -> Option<String> {
    let pauses = stage.pauses.filter(|pauses| pauses.cut > 0)?;
    Some(format!(
        "--max-pause shortened {}, by {} of {} in all. So each session makes more load, and the cache need not keep \
         it as long.",
        plural(pauses.cut, "pause"),
        long_time(pauses.cut_s),
        long_time(pauses.total_s + pauses.cut_s)
    ))
}
