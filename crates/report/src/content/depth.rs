//! The speed of prefill and of decoding against the length of the prompt, for a run with a list of lengths.

use super::distinct;
use super::stages::{LabelledStage, label_columns};
use crate::document::{Block, Column, Tone, section};
use crate::numbers::{amount, number};

/// Whether the stages of one run differ in their prompts' length, and have speeds to show against it.
pub fn varies(stages: &[LabelledStage]) -> bool {
    let timed = || stages.iter().filter(|labelled| labelled.stage.prefill_tokens_per_s.is_some());
    let depths = timed().map(|it| (it.run_index, &it.stage.load.input_tokens, it.stage.load.prefix_tokens));
    distinct(depths).len() > distinct(timed().map(|labelled| labelled.run_index)).len()
}

/// The mean prompt's tokens, and the speeds of prefill and decoding.
pub fn point(labelled: &LabelledStage) -> Option<(f64, f64, Option<f64>)> {
    let stage = labelled.stage;
    Some((stage.input_tokens?.mean, stage.prefill_tokens_per_s?, stage.decode_tokens_per_s))
}

/// A sentence on the first load and model, from its shortest prompts to its longest.
pub fn answer(stages: &[LabelledStage]) -> Vec<Block> {
    let Some(name) = stages.first().filter(|_| varies(stages)).map(LabelledStage::label_without_input) else {
        return vec![];
    };
    let mut points: Vec<_> =
        stages.iter().filter(|labelled| labelled.label_without_input() == name).filter_map(point).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [short, .., long] = points[..] else { return vec![] };
    let decode = short
        .2
        .zip(long.2)
        .map(|(from, to)| format!(", and decoding from {} to {}", number(from), number(to)));
    let name = if name.is_empty() { name } else { format!(" ({name})") };
    let lead = Tone::Strong.of(format!(
        "From {} to {} prompt tokens{name},",
        amount(short.0.round()),
        amount(long.0.round())
    ));
    let prefill = format!("a request's prefill goes from {} to {} tokens/s", number(short.1), number(long.1));
    vec![Block::item(lead, format!("{prefill}{}.", decode.unwrap_or_default()))]
}

pub fn table(stages: &[LabelledStage]) -> Vec<Block> {
    if !varies(stages) {
        return vec![];
    }
    let speed = |rate: Option<f64>| Some(Tone::Strong.of(number(rate?)));
    let table = label_columns(stages)
        .column(Column::figure("Prompt", "tokens").drop_order(1), |it| {
            Some(amount(it.stage.input_tokens?.mean.round()))
        })
        .column(Column::figure("Tokens/s of one request", "prefill"), |it| {
            speed(it.stage.prefill_tokens_per_s)
        })
        .column(Column::figure("Tokens/s of one request", "decode"), |it| {
            speed(it.stage.decode_tokens_per_s)
        });
    let has_queue = stages.iter().any(|labelled| labelled.stage.load.concurrency != Some(1));
    let aside = format!(
        "These are medians. Prefill is the tokens that were not cached over TTFT{}. The output tokens/s of a whole \
         stage fall faster than decoding does, as their time holds the prefill too.",
        if has_queue { ", which holds any wait in a queue" } else { "" }
    );
    section("Speed against context depth", [table.block(), Block::aside(aside)])
}
