//! The table that has a row of figures for each stage.

use analysis::{Metric, Stat};

use super::stages::{LabelledStage, label_columns};
use crate::document::{Column, Table, Tone};
use crate::numbers::{count, ms, number, percent};

/// A row for each stage, in the order given.
pub fn overview(stages: &[LabelledStage]) -> Table {
    let latency =
        |metric, pick| move |labelled: &LabelledStage| labelled.stage.stat(metric).map(pick).map(ms);
    let [p50, p99]: [fn(Stat) -> f64; 2] = [|stat| stat.p50, |stat| stat.p99];
    // Without streaming, the end-to-end time is the only latency, so its columns are never dropped.
    let droppable = u8::from(stages.iter().any(|labelled| labelled.stage.ttft_ms.is_some()));
    let any_failed =
        stages.iter().any(|labelled| labelled.stage.requests.failed > 0 && labelled.failure().is_none());
    let any_cancelled = stages.iter().any(|labelled| labelled.stage.requests.cancelled > 0);
    let failed = |labelled: &LabelledStage| match labelled.stage.requests.failed {
        0 => any_failed.then(|| "0".into()),
        failed => Some(Tone::Bad.of(count(failed))),
    };
    let verdict =
        |labelled: &LabelledStage| labelled.stage.slo.as_ref().map(|slo| super::verdicts::met(slo.met));
    let good = |labelled: &LabelledStage| labelled.stage.slo.as_ref()?.good_share.map(percent);
    label_columns(stages)
        .or_instead(LabelledStage::failure)
        .column(Column::figure("Requests", "ok").drop_order(4), |labelled| {
            Some(count(labelled.stage.requests.ok))
        })
        .column(Column::figure("Requests", "failed"), failed)
        .column(Column::figure("Requests", "cancelled").drop_order(4), |labelled| {
            any_cancelled.then(|| count(labelled.stage.requests.cancelled))
        })
        .column(Column::figure("Requests", "per s").drop_order(2), |labelled| {
            labelled.stage.requests_per_s.map(number)
        })
        .column(Column::figure("Documents", "per s"), |labelled| labelled.stage.documents_per_s.map(number))
        .column(Column::figure("Input", "tokens/s"), |LabelledStage { stage, .. }| {
            stage.input_tokens_per_s.filter(|_| stage.output_tokens_per_s.is_none()).map(number)
        })
        .column(Column::figure("Output", "tokens/s"), |labelled| {
            labelled.stage.output_tokens_per_s.map(|rate| Tone::Strong.of(number(rate)))
        })
        .column(Column::figure("Output", "per GPU"), |labelled| {
            labelled.stage.output_tokens_per_s_per_gpu.map(number)
        })
        .column(Column::figure("First token", "p50"), latency(Metric::Ttft, p50))
        .column(Column::figure("First token", "p99").drop_order(1), latency(Metric::Ttft, p99))
        .column(Column::figure("Per token", "p50"), latency(Metric::Tpot, p50))
        .column(Column::figure("Per token", "p99").drop_order(5), latency(Metric::Tpot, p99))
        .column(Column::figure("End to end", "p50").drop_order(3 * droppable), latency(Metric::E2e, p50))
        .column(Column::figure("End to end", "p99").drop_order(7 * droppable), latency(Metric::E2e, p99))
        .column(Column::figure("Targets", "within").drop_order(6), good)
        .column(Column::figure("Targets", "verdict"), verdict)
        .finish()
}
