//! A schedule step by step, and how long the server took to recover from its spikes.

use analysis::summary::StepSummary;

use super::stages::{LabelledStage, last_of_each_model, stage_heading};
use super::targets::{slo_verdict, target_columns};
use crate::document::{Block, Column, Span, TableBuilder, Tone, section};
use crate::numbers::{amount, count, ms, number};

/// Later spikes have their recovery only in the table.
const MAX_SPIKES: usize = 3;

/// A sentence for each spike.
pub fn answer(stages: &[LabelledStage]) -> Vec<Block> {
    let steps = last_of_each_model(stages)
        .flat_map(|labelled| labelled.stage.steps.iter().map(move |step| (labelled, step)));
    let sentence = |(labelled, step): (&LabelledStage, &StepSummary)| {
        let recovery = step.recovery?;
        let spike =
            stage_heading(&format!("the spike that ended at {} s", amount(step.from_s)), labelled, stages);
        let lead = match recovery.after_s {
            Some(0.0) => Tone::Good.of(format!("The server had no backlog after {spike}.")),
            Some(seconds) => {
                Tone::Strong.of(format!("The server took {} to recover from {spike}.", ms(seconds * 1e3)))
            }
            None => Tone::Bad.of(format!("The server did not recover from {spike}.")),
        };
        Some(Block::item(
            lead,
            format!("Recovered means that replies start within {} again.", ms(recovery.limit_ms)),
        ))
    };
    steps.filter_map(sentence).take(MAX_SPIKES).collect()
}

fn recovery(step: &StepSummary) -> Option<Span> {
    Some(step.recovery?.after_s.map_or(Tone::Bad.of("never"), |seconds| ms(seconds * 1e3).into()))
}

pub fn tables(stages: &[LabelledStage]) -> Vec<Block> {
    let of_stage = |labelled: &LabelledStage| {
        let (stage, steps) = (labelled.stage, &labelled.stage.steps);
        let unit = if stage.load.concurrency.is_some() { "at once" } else { stage.load.unit.per_second() };
        let any_failed = stage.requests.failed > 0;
        let table = TableBuilder::new(steps)
            .column(Column::label("Load"), |step| {
                Some(format!("{} {unit}", step.level.replace("..", " to ")))
            })
            .column(Column::figure("", "from").drop_order(2), |step| {
                Some(format!("{} s", amount(step.from_s)))
            })
            .column(Column::figure("Requests", "ok").drop_order(4), |step| {
                Some(count(step.figures.requests.ok))
            })
            .column(Column::figure("Requests", "failed"), |step| {
                any_failed.then(|| count(step.figures.requests.failed))
            })
            .column(Column::figure("Output", "tokens/s").drop_order(1), |step| {
                step.figures.output_tokens_per_s.map(number)
            })
            .column(Column::figure("First token", "p50"), |step| Some(ms(step.figures.ttft_ms?.p50)))
            .column(Column::figure("First token", "p99").drop_order(3), |step| {
                Some(ms(step.figures.ttft_ms?.p99))
            })
            .column(Column::figure("Per token", "p50").drop_order(5), |step| {
                Some(ms(step.figures.tpot_ms?.p50))
            })
            .column(Column::figure("First audio", "p50"), |step| Some(ms(step.figures.first_audio_ms?.p50)))
            .column(Column::figure("Underrun", "p99"), |step| Some(ms(step.figures.underrun_ms?.p99)))
            .column(
                Column::figure("End to end", "p50").drop_order(6 * u8::from(stage.ttft_ms.is_some())),
                |step| Some(ms(step.figures.e2e_ms?.p50)),
            );
        let table = target_columns(table, steps, |step| step.slo.as_ref())
            .column(Column::label("Verdict"), |step| {
                Some(slo_verdict(step.slo.as_ref()?, step.figures.requests.error_rate()))
            })
            .column(Column::figure("", "recovery"), recovery);
        section(stage_heading("By step", labelled, stages), (!steps.is_empty()).then(|| table.block()))
    };
    last_of_each_model(stages).flat_map(of_stage).collect()
}
