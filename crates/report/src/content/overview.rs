//! The table that has a row of figures for each stage.

use analysis::{Metric, StageSummary, Stat};

use super::depth;
use super::stages::{LabelledStage, label_columns};
use super::targets::{target_columns, verdict};
use crate::document::{Block, Column, Table, Tone};
use crate::numbers::{count, money, ms, number, percent, signed_percent};

/// A row for each stage, in the order given.
pub fn overview(stages: &[LabelledStage]) -> Table {
    let latency =
        |metric, pick| move |labelled: &LabelledStage| labelled.stage.stat(metric).map(pick).map(ms);
    let [p50, p99]: [fn(Stat) -> f64; 2] = [|stat| stat.p50, |stat| stat.p99];
    // Without streaming, the end-to-end time is the only latency, so its columns are never dropped.
    let droppable = u8::from(stages.iter().any(|labelled| labelled.stage.first_wait() != Metric::E2e));
    let any_failed =
        stages.iter().any(|labelled| labelled.stage.requests.failed > 0 && labelled.failure().is_none());
    let any_cancelled = stages.iter().any(|labelled| labelled.stage.requests.cancelled > 0);
    let failed = |labelled: &LabelledStage| match labelled.stage.requests.failed {
        0 => any_failed.then(|| "0".into()),
        failed => Some(Tone::Bad.of(count(failed))),
    };
    let good = |labelled: &LabelledStage| labelled.stage.slo.as_ref()?.good_share.map(percent);
    // With a list of prompt lengths, the speeds against depth are the figures to read.
    let throughput_tone = if depth::varies(stages) { Tone::Plain } else { Tone::Strong };
    let has_targets = stages.iter().any(|labelled| labelled.stage.slo.is_some());
    let is_overlay = stages.iter().any(|labelled| labelled.run_index > 0);
    let change = |value: fn(&StageSummary) -> Option<f64>| {
        move |labelled: &LabelledStage| {
            let base = value(same_in_first_run(labelled, stages)?).filter(|&base| base > 0.0)?;
            Some(signed_percent(value(labelled.stage)? / base - 1.0))
        }
    };
    let table = label_columns(stages)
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
        .column(Column::figure("Audio", "s per s"), |labelled| {
            labelled.stage.audio_seconds_per_s.map(|rate| Tone::Strong.of(number(rate)))
        })
        .column(Column::figure("Audio", "change"), change(|stage| stage.audio_seconds_per_s))
        .column(Column::figure("RTFx", "p50").drop_order(2), |labelled| {
            Some(number(labelled.stage.rtfx?.p50))
        })
        .column(Column::figure("Word", "errors"), |labelled| labelled.stage.word_error_rate.map(percent))
        .column(Column::figure("Input", "tokens/s"), |LabelledStage { stage, .. }| {
            let has_output = stage.output_tokens_per_s.or(stage.audio_seconds_per_s).is_some();
            stage.input_tokens_per_s.filter(|_| !has_output).map(number)
        })
        .column(Column::figure("Output", "tokens/s"), |labelled| {
            labelled.stage.output_tokens_per_s.map(|rate| throughput_tone.of(number(rate)))
        })
        .column(Column::figure("Output", "change"), change(|stage| stage.output_tokens_per_s))
        .column(Column::figure("Output", "per GPU"), |labelled| {
            labelled.stage.output_tokens_per_s_per_gpu.map(number)
        })
        .column(Column::figure("First token", "p50"), latency(Metric::Ttft, p50))
        .column(
            Column::figure("First token", "change").drop_order(3),
            change(|stage| Some(stage.ttft_ms?.p50)),
        )
        .column(
            Column::figure("First token", "p99").drop_order(if has_targets { 8 } else { 1 }),
            latency(Metric::Ttft, p99),
        )
        .column(Column::figure("Per token", "p50"), latency(Metric::Tpot, p50))
        .column(Column::figure("Per token", "p99").drop_order(5), latency(Metric::Tpot, p99))
        .column(Column::figure("First audio", "p50"), latency(Metric::FirstAudio, p50))
        .column(Column::figure("First audio", "p99").drop_order(5), latency(Metric::FirstAudio, p99))
        .column(Column::figure("Underrun", "p99").drop_order(1), latency(Metric::Underrun, p99))
        .column(Column::figure("Replies", "gapless"), |labelled| labelled.stage.gapless_share.map(percent))
        .column(Column::figure("End to end", "p50").drop_order(3 * droppable), latency(Metric::E2e, p50))
        .column(Column::figure("End to end", "p99").drop_order(7 * droppable), latency(Metric::E2e, p99))
        .column(Column::figure("Cost of", "1M tokens").drop_order(1), |labelled| {
            labelled.stage.cost?.per_million_tokens.filter(|_| is_overlay).map(money)
        });
    target_columns(table, stages, |labelled| labelled.stage.slo.as_ref())
        .column(Column::figure("Requests", "in time").drop_order(6), good)
        .column(Column::label("Verdict"), |labelled| verdict(labelled.stage))
        .finish()
}

/// In an overlay, the first run's stage under the same load and sizes. Of several, it is the one of the same model.
fn same_in_first_run<'a>(labelled: &LabelledStage, stages: &[LabelledStage<'a>]) -> Option<&'a StageSummary> {
    let own = Some(labelled.stage).filter(|stage| labelled.run_index > 0 && stage.trial.is_none())?;
    let is_same = |stage: &&StageSummary| {
        (&stage.load.label, stage.load.sizes(), stage.repeat)
            == (&own.load.label, own.load.sizes(), own.repeat)
    };
    let same: Vec<_> =
        stages.iter().filter(|it| it.run_index == 0).map(|it| it.stage).filter(is_same).collect();
    same.iter().find(|stage| same.len() == 1 || (&stage.model, &stage.arm) == (&own.model, &own.arm)).copied()
}

/// What the table's marks and changes mean, where it has any.
pub fn legend(stages: &[LabelledStage]) -> Vec<Block> {
    let has = |test: &dyn Fn(&LabelledStage) -> bool| stages.iter().any(test);
    let lines = [
        has(&|it| same_in_first_run(it, stages).is_some()).then_some(
            "A change is against the first run at the same load. `compare` says whether it is beyond noise.",
        ),
        has(&|it| it.stage.gapless_share.is_some())
            .then_some("A reply is gapless if none of its audio came more than 100 ms too late to be played."),
        has(&|it| it.stage.trial.is_some_and(|trial| trial.outweighed))
            .then_some("‡ Other trials outweigh this one. A short trial can pass or miss by chance."),
        has(&|it| it.stage.trial.is_some() && it.stage.load.rate.is_some())
            .then_some("A trial's throughput includes its ramp-up and drain, so it is below what that load gives in the long run."),
        has(&|it| it.stage.opening_requests > 0 && it.stage.arm.is_none())
            .then_some("Latencies leave out each stream's first request, as those all come at once."),
    ];
    lines.into_iter().flatten().map(Block::aside).collect()
}
