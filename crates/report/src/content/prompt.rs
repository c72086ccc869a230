//! One prompt sent a few times: the models side by side, and then each request, in everyday words.

use analysis::Metric;
use analysis::detail::{PhaseRow, RequestRow};

use super::parts::{finish_label, split_note};
use super::stages::{LabelledStage, figure};
use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{count, ms, number};

const LEGEND: &str = "Each figure is the median of that model's replies. Writing speed leaves out the wait for \
                      the first token. A token is about three quarters of an English word.";

/// The table of models, and a table of requests for each.
pub fn tables(stages: &[LabelledStage]) -> Vec<Block> {
    let median = |metric| move |labelled: &LabelledStage| figure(labelled.stage, metric, |stat| stat.p50);
    let thinks = stages.iter().any(|labelled| labelled.stage.reasoning_ttft_ms.is_some());
    let name = |labelled: &LabelledStage| {
        let (label, model) = (labelled.label(), &labelled.stage.model);
        let parts =
            [model.as_str(), label.strip_prefix(model).map_or(&label, |rest| rest.trim_start_matches(", "))];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    };
    let partial = stages
        .iter()
        .any(|labelled| (1..labelled.stage.requests.planned).contains(&labelled.stage.requests.ok));
    let replies = |labelled: &LabelledStage| {
        let requests = labelled.stage.requests;
        let tone = if requests.failed > 0 { Tone::Bad } else { Tone::Plain };
        Some(tone.of(format!("{} of {}", requests.ok, requests.planned)))
    };
    let writing = |labelled: &LabelledStage| {
        let tpot_ms = labelled.stage.tpot_ms.map(|stat| stat.p50).filter(|tpot_ms| *tpot_ms > 0.0)?;
        Some(Tone::Strong.of(number(1000.0 / tpot_ms)))
    };
    let table = TableBuilder::new(stages)
        .column(Column::label("Model"), |labelled| Some(name(labelled)))
        .or_instead(LabelledStage::failure)
        .column(Column::figure("", "Replies").drop_order(if partial { 0 } else { 3 }), replies)
        .column(Column::figure("Wait for", "first token"), median(Metric::Ttft))
        .column(Column::figure("Wait for", "answer"), |labelled| {
            median(Metric::Ttfo)(labelled).filter(|_| thinks)
        })
        .column(Column::figure("Whole reply", "time"), median(Metric::E2e))
        .column(Column::figure("Whole reply", "tokens").drop_order(1), median(Metric::OutputTokens))
        .column(Column::figure("Tokens a second", "writing"), writing)
        .column(Column::figure("Tokens a second", "overall").drop_order(2), median(Metric::OverallRate));
    let mut blocks = vec![table.block()];
    let mut answered = stages.iter().filter(|labelled| labelled.stage.requests.ok > 0).peekable();
    blocks.extend(answered.peek().map(|_| Block::aside(LEGEND)));
    for labelled in answered {
        blocks.extend(section(format!("Each request to {}", name(labelled)), requests(labelled)));
    }
    blocks.extend(split_note(stages));
    blocks
}

/// One line of the table: a whole request, or one of its phases.
struct Line<'a> {
    /// The request's number, on its first line.
    number: Option<usize>,
    part: Option<&'static str>,
    figures: PhaseRow,
    request: &'a RequestRow,
    is_last: bool,
}

fn lines(number: usize, request: &RequestRow) -> Vec<Line<'_>> {
    let (reasoning, answer) = (&request.reasoning, &request.answer);
    let line = |number, part, figures, is_last| Line { number, part, figures, request, is_last };
    if request.outcome == "ok" && (reasoning.chars > 0 || reasoning.tokens.is_some_and(|tokens| tokens > 0)) {
        let thinking = line(Some(number), Some("thinking"), reasoning.clone(), false);
        return vec![thinking, line(None, Some("answer"), answer.clone(), true)];
    }
    let whole = PhaseRow {
        first_token_ms: request.ttft_ms,
        tokens: request.output_tokens,
        tokens_per_s: answer.tokens_per_s,
        ..answer.clone()
    };
    vec![line(Some(number), None, whole, true)]
}

/// Every request of a stage that is small enough to have them listed.
pub fn requests(labelled: &LabelledStage) -> Option<Block> {
    let rows = &labelled.run.detail_of(labelled.stage)?.requests;
    let lines: Vec<_> = rows.iter().zip(1..).flat_map(|(request, number)| lines(number, request)).collect();
    let failure = |line: &Line| {
        let (outcome, error) = (&line.request.outcome, line.request.error.as_deref());
        (outcome != "ok")
            .then(|| Tone::Bad.of(error.map_or(outcome.clone(), |words| format!("{outcome}: {words}"))))
    };
    let at_end =
        |line: &Line, text: Option<String>| if line.is_last { text } else { text.map(|_| String::new()) };
    let table = TableBuilder::new(&lines)
        .column(Column::label("#"), |line| line.number.map(|number| number.to_string()))
        .or_instead(failure)
        .column(Column::label("Phase"), |line| line.part)
        .column(Column::figure("", "Starts at"), |line| line.figures.first_token_ms.map(ms))
        .column(Column::figure("", "Lasts"), |line| line.figures.duration_ms.map(ms))
        .column(Column::figure("", "Tokens"), |line| line.figures.tokens.map(|tokens| count(tokens.into())))
        .column(Column::figure("", "Chars").drop_order(1), |line| Some(count(line.figures.chars.into())))
        .column(Column::figure("", "Tokens/s"), |line| line.figures.tokens_per_s.map(number))
        .column(Column::figure("", "Done at").drop_order(2), |line| at_end(line, line.request.e2e_ms.map(ms)))
        .column(Column::label("Ended by"), |line| {
            at_end(line, line.request.finish_reason.as_deref().map(|reason| finish_label(reason).into()))
        });
    (!lines.is_empty()).then(|| table.block())
}
