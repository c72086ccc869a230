//! The parts of a stage that only some runs have: thinking, turns, classes, caches and cost.

use analysis::summary::{Figures, TurnRangeSummary};
use analysis::{Metric, StageSummary, Stat};
use record::TokenSource;

use super::distinct;
use super::stages::{LabelledStage, figure, label_columns, last_of_each_model, stage_heading};
use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{amount, count, money, ms, number, percent};

/// Ollama reports a few milliseconds of loading even for a model that is in memory.
const NOTABLE_LOAD_MS: f64 = 100.0;
const MAX_FINISH_REASONS: usize = 5;

/// Says how tokens were divided between thinking and the answer.
pub fn split_note(stages: &[LabelledStage]) -> Option<Block> {
    let sources = distinct(stages.iter().flat_map(|labelled| labelled.stage.token_sources.reasoning.keys()));
    let words = sources.iter().map(|source| match source {
        TokenSource::Usage => "the server's own count",
        TokenSource::Tokenizer => "a tokenizer",
        TokenSource::Chunks => "counting streamed chunks",
    });
    let words = words.collect::<Vec<_>>().join(", or else by ");
    (!sources.is_empty()).then(|| Block::aside(format!("Thinking and answer tokens were split by {words}.")))
}

/// A table of the thinking and the answer, for the stages that had any thinking.
pub fn thinking(stages: &[LabelledStage]) -> Vec<Block> {
    let thinks = |stage: &StageSummary| {
        stage.reasoning_ttft_ms.is_some() || stage.reasoning_tokens.is_some_and(|tokens| tokens.max > 0.0)
    };
    let alone = stages.len() == 1;
    let stages: Vec<_> = stages.iter().filter(|labelled| thinks(labelled.stage)).cloned().collect();
    if stages.is_empty() {
        return vec![];
    }
    let phases = [
        (
            "Thinking",
            [Metric::ReasoningTtft, Metric::ReasoningTime, Metric::ReasoningTokens, Metric::ReasoningRate],
        ),
        ("Answer", [Metric::Ttfo, Metric::AnswerTime, Metric::AnswerTokens, Metric::AnswerRate]),
    ];
    let titles = ["starts after", "lasts", "tokens", "tokens/s"];
    let table = if let ([only], true) = (stages.as_slice(), alone) {
        let start = TableBuilder::new(&phases).column(Column::label(""), |(phase, _)| Some(*phase));
        let table = titles.iter().enumerate().fold(start, |table, (index, title)| {
            table
                .column(Column::figure("", title), |(_, row)| figure(only.stage, row[index], |stat| stat.p50))
        });
        table.block()
    } else {
        let mut table = label_columns(&stages);
        for (phase, metrics) in phases {
            for ((metric, title), drop_order) in metrics.into_iter().zip(titles).zip([0, 2, 0, 1]) {
                let drop_order = if metric == Metric::ReasoningTtft { 3 } else { drop_order };
                let column = Column::figure(phase, title).drop_order(drop_order);
                table = table.column(column, |labelled| figure(labelled.stage, metric, |stat| stat.p50));
            }
        }
        table.block()
    };
    let endings =
        finish_reasons(&stages).map(|endings| Block::aside(format!("Replies ended by: {endings}.")));
    section(
        "Thinking and answer (medians)",
        [Some(table), split_note(&stages), endings].into_iter().flatten(),
    )
}

/// The mean request's time as the client saw it, split at the first token and at the first answer token.
pub fn client_time(stage: &StageSummary) -> Vec<Block> {
    let Some((ttft, e2e)) = stage.ttft_ms.zip(stage.e2e_ms) else { return vec![] };
    // A mean over only some requests is scaled to all of them, so that the parts add up.
    let total =
        |stat: Option<Stat>| stat.map_or(0.0, |stat| stat.mean * stat.count as f64 / e2e.count.max(1) as f64);
    let (streaming, answering) = (e2e.mean - ttft.mean, total(stage.answer_ms));
    let mut parts = vec![("Waiting for the first token".to_owned(), ttft.mean)];
    if stage.reasoning_ttft_ms.is_some() {
        parts.extend([("Thinking".into(), streaming - answering), ("Answering".into(), answering)]);
    } else {
        parts.push(("Receiving the reply".into(), streaming));
    }
    section("Time at the client (mean of a request)", Block::bars(parts))
}

/// A finish reason in plain words, whatever the API calls it.
pub fn finish_label(reason: &str) -> &str {
    match reason {
        "length" | "max_tokens" | "max_output_tokens" => "length limit",
        "stop" | "end_turn" | "completed" => "natural stop",
        other => other,
    }
}

fn finish_reasons(stages: &[LabelledStage]) -> Option<String> {
    let all = || stages.iter().flat_map(|labelled| &labelled.stage.finish_reasons);
    let total = |name| {
        all().filter(|(reason, _)| finish_label(reason) == name).fold(0, |sum, (_, n)| n.saturating_add(sum))
    };
    let names = distinct(all().map(|(reason, _)| finish_label(reason)));
    let counts: Vec<_> = names
        .into_iter()
        .take(MAX_FINISH_REASONS)
        .map(|name| format!("{name} ({})", count(total(name))))
        .collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}

/// A row for each part of a stage's requests.
pub fn figures(title: &str, rows: &[(String, &Figures)], rates: bool) -> Block {
    let any_failed = rows.iter().any(|(_, part)| part.requests.failed > 0);
    let rate = |rate: Option<f64>| rate.filter(|_| rates).map(number);
    TableBuilder::new(rows)
        .column(Column::label(title), |(label, _)| Some(label.clone()))
        .column(Column::figure("Requests", "ok"), |(_, part)| Some(count(part.requests.ok)))
        .column(Column::figure("Requests", "failed"), |(_, part)| {
            any_failed.then(|| count(part.requests.failed))
        })
        .column(Column::figure("Requests", "per s").drop_order(5), |(_, part)| rate(part.requests_per_s))
        .column(Column::figure("Output", "tokens/s").drop_order(4), |(_, part)| {
            rate(part.output_tokens_per_s)
        })
        .column(Column::figure("Mean tokens", "input").drop_order(1), |(_, part)| {
            Some(amount(part.input_tokens?.mean))
        })
        .column(Column::figure("Mean tokens", "cached").drop_order(1), |(_, part)| {
            Some(amount(part.cached_tokens?.mean))
        })
        .column(Column::figure("First token", "p50"), |(_, part)| Some(ms(part.ttft_ms?.p50)))
        .column(Column::figure("First token", "p99").drop_order(3), |(_, part)| Some(ms(part.ttft_ms?.p99)))
        .column(Column::figure("Per token", "p50"), |(_, part)| Some(ms(part.tpot_ms?.p50)))
        .column(Column::figure("First audio", "p50"), |(_, part)| Some(ms(part.first_audio_ms?.p50)))
        .column(Column::figure("Underrun", "p99"), |(_, part)| Some(ms(part.underrun_ms?.p99)))
        .column(Column::figure("End to end", "p50").drop_order(2), |(_, part)| Some(ms(part.e2e_ms?.p50)))
        .block()
}

fn turn_range(&TurnRangeSummary { first_turn, last_turn, .. }: &TurnRangeSummary) -> String {
    if first_turn == last_turn { first_turn.to_string() } else { format!("{first_turn} to {last_turn}") }
}

pub fn by_turn_and_class(stages: &[LabelledStage]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for labelled in last_of_each_model(stages) {
        let stage = labelled.stage;
        let turns: Vec<_> = if stage.by_turn_range.is_empty() {
            stage.by_turn.iter().map(|turn| (turn.turn.to_string(), &turn.figures)).collect()
        } else {
            stage.by_turn_range.iter().map(|range| (turn_range(range), &range.figures)).collect()
        };
        let classes: Vec<_> =
            stage.by_class.iter().map(|class| (class.class.clone(), &class.figures)).collect();
        let turns = (!turns.is_empty()).then(|| figures("Turn", &turns, false));
        let classes = (!classes.is_empty()).then(|| figures("Class", &classes, true));
        blocks.extend(section(stage_heading("By turn", labelled, stages), turns));
        blocks.extend(section(stage_heading("By class", labelled, stages), classes));
    }
    blocks
}

/// A figure that only some runs have: its group, its column title, the words that follow it in a sentence, and a
/// function that formats it.
type OptionalFigure = (&'static str, &'static str, &'static str, fn(&StageSummary) -> Option<String>);

/// Each of its figures holds the cost of input, of output and of time.
const WHOLE_COST: &str = "Whole cost, input included";

const OPTIONAL_FIGURES: &[OptionalFigure] = &[
    ("Prefix cache", "planned", "of prompt tokens were planned to repeat", |stage| {
        stage.prefix_hit_rate.planned.filter(|share| *share > 0.0).map(percent)
    }),
    ("Prefix cache", "reported", "were hits by the server's count", |stage| {
        let hits = stage.prefix_hit_rate;
        hits.reported.filter(|_| hits.planned.is_some_and(|share| share > 0.0)).map(percent)
    }),
    ("Energy", "watts", "W on average", |stage| Some(number(stage.server.as_ref()?.energy?.watts))),
    ("Energy", "J/token", "J for each output token", |stage| {
        stage.server.as_ref()?.energy?.joules_per_output_token.map(number)
    }),
    (WHOLE_COST, "the stage", "in all", |stage| stage.cost.map(|cost| money(cost.total))),
    (WHOLE_COST, "1M tokens", "per million tokens", |stage| stage.cost?.per_million_tokens.map(money)),
    (WHOLE_COST, "1M output", "per million output tokens", |stage| {
        stage.cost?.per_million_output_tokens.map(money)
    }),
    (WHOLE_COST, "1k requests", "per thousand requests", |stage| {
        stage.cost?.per_thousand_requests.map(money)
    }),
    ("Turns", "not sent", "were not sent, as an earlier turn failed", |stage| {
        (stage.turns_not_sent > 0).then(|| count(stage.turns_not_sent))
    }),
];

/// Prefix cache hits, energy, cost and unsent turns: sentences for one stage, or a row for each of several.
pub fn optional_figures(stages: &[LabelledStage]) -> Vec<Block> {
    if let [only] = stages {
        let sentence = |group: &[OptionalFigure]| {
            let phrases = group
                .iter()
                .filter_map(|(_, _, words, value)| Some(format!("{} {words}", value(only.stage)?)));
            let phrases = phrases.collect::<Vec<_>>().join("; ");
            (!phrases.is_empty())
                .then(|| Block::item(Tone::Strong.of(format!("{}:", group[0].0)), phrases + "."))
        };
        return OPTIONAL_FIGURES.chunk_by(|a, b| a.0 == b.0).filter_map(sentence).collect();
    }
    let has_any = |labelled: &&LabelledStage| {
        OPTIONAL_FIGURES.iter().any(|(.., value)| value(labelled.stage).is_some())
    };
    let stages: Vec<_> = stages.iter().filter(has_any).cloned().collect();
    let table = OPTIONAL_FIGURES.iter().fold(label_columns(&stages), |table, (group, title, _, value)| {
        table.column(Column::figure(group, title), |labelled| value(labelled.stage))
    });
    if stages.is_empty() { vec![] } else { vec![table.block()] }
}

pub fn model_loading(stages: &[LabelledStage]) -> Vec<Block> {
    let loaded = |model: &String| {
        let loads = stages.iter().filter(|labelled| labelled.stage.model == *model);
        let load = loads
            .filter_map(|labelled| labelled.stage.model_load_ms)
            .find(|load| *load >= NOTABLE_LOAD_MS)?;
        Some(format!("{model} took {}", ms(load)))
    };
    let loads: Vec<_> = distinct(stages.iter().map(|labelled| &labelled.stage.model))
        .into_iter()
        .filter_map(loaded)
        .collect();
    let text = format!("{}. That time is in no other figure.", loads.join(", "));
    if loads.is_empty() { vec![] } else { vec![Block::item(Tone::Strong.of("Model loading:"), text)] }
}
