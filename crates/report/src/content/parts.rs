//! The parts of a stage that only some runs have: thinking, turns, classes, caches and cost.

use analysis::summary::Figures;
use analysis::{Metric, StageSummary, Stat};
use record::TokenSource;

use super::distinct;
use super::stages::{Staged, figure, labelled};
use crate::document::{Block, Column, TableOf, Tone, section};
use crate::figure::{amount, count, ms, number, percent};

/// Ollama reports a few milliseconds of loading even for a model that is in memory.
const NOTABLE_LOAD_MS: f64 = 100.0;

/// Says which count split thinking from the answer.
pub fn split_note(stages: &[Staged]) -> Option<Block> {
    let sources = distinct(stages.iter().flat_map(|staged| staged.stage.token_sources.reasoning.keys()));
    let words = sources.iter().map(|source| match source {
        TokenSource::Usage => "the server's own count",
        TokenSource::Tokenizer => "a tokenizer",
        TokenSource::Chunks => "counting streamed chunks",
    });
    let words = words.collect::<Vec<_>>().join(", or else by ");
    (!sources.is_empty()).then(|| Block::aside(format!("Thinking and answer tokens were split by {words}.")))
}

pub fn thinking(stages: &[Staged]) -> Vec<Block> {
    let thinks = |stage: &StageSummary| {
        stage.reasoning_ttft_ms.is_some() || stage.reasoning_tokens.is_some_and(|tokens| tokens.max > 0.0)
    };
    let alone = stages.len() == 1;
    let stages: Vec<_> = stages.iter().filter(|staged| thinks(staged.stage)).cloned().collect();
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
        let start = TableOf::new(&phases).column(Column::label(""), |(phase, _)| Some(*phase));
        let table = titles.iter().enumerate().fold(start, |table, (place, title)| {
            table
                .column(Column::figure("", title), |(_, row)| figure(only.stage, row[place], |stat| stat.p50))
        });
        table.block()
    } else {
        let mut table = labelled(&stages);
        for (phase, metrics) in phases {
            for ((metric, title), expendable) in metrics.into_iter().zip(titles).zip([0, 2, 0, 1]) {
                let expendable = if metric == Metric::ReasoningTtft { 3 } else { expendable };
                let column = Column::figure(phase, title).expendable(expendable);
                table = table.column(column, |staged| figure(staged.stage, metric, |stat| stat.p50));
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

/// The mean request, cut at its first token and at its first token of answer.
pub fn time_seen(stage: &StageSummary) -> Vec<Block> {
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
pub fn ending(reason: &str) -> &str {
    match reason {
        "length" | "max_tokens" | "max_output_tokens" => "length limit",
        "stop" | "end_turn" | "completed" => "natural stop",
        other => other,
    }
}

fn finish_reasons(stages: &[Staged]) -> Option<String> {
    let all = || stages.iter().flat_map(|staged| &staged.stage.finish_reasons);
    let total = |name| {
        all().filter(|(reason, _)| ending(reason) == name).fold(0, |sum, (_, n)| n.saturating_add(sum))
    };
    let names = distinct(all().map(|(reason, _)| ending(reason)));
    let counts: Vec<_> =
        names.into_iter().take(5).map(|name| format!("{name} ({})", count(total(name)))).collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}

/// A row for each part of a stage's requests.
pub fn figures(title: &str, rows: &[(String, &Figures)], rates: bool) -> Block {
    let any_failed = rows.iter().any(|(_, part)| part.requests.failed > 0);
    let rate = |rate: Option<f64>| rate.filter(|_| rates).map(number);
    TableOf::new(rows)
        .column(Column::label(title), |(label, _)| Some(label.clone()))
        .column(Column::figure("Requests", "ok"), |(_, part)| Some(count(part.requests.ok)))
        .column(Column::figure("Requests", "failed"), |(_, part)| {
            any_failed.then(|| count(part.requests.failed))
        })
        .column(Column::figure("Requests", "per s").expendable(5), |(_, part)| rate(part.requests_per_s))
        .column(Column::figure("Output", "tokens/s").expendable(4), |(_, part)| {
            rate(part.output_tokens_per_s)
        })
        .column(Column::figure("Mean tokens", "input").expendable(1), |(_, part)| {
            Some(amount(part.input_tokens?.mean))
        })
        .column(Column::figure("Mean tokens", "cached").expendable(1), |(_, part)| {
            Some(amount(part.cached_tokens?.mean))
        })
        .column(Column::figure("First token", "p50"), |(_, part)| Some(ms(part.ttft_ms?.p50)))
        .column(Column::figure("First token", "p99").expendable(3), |(_, part)| Some(ms(part.ttft_ms?.p99)))
        .column(Column::figure("Per token", "p50"), |(_, part)| Some(ms(part.tpot_ms?.p50)))
        .column(Column::figure("End to end", "p50").expendable(2), |(_, part)| Some(ms(part.e2e_ms?.p50)))
        .block()
}

/// Of many stages, the last of each model: the HTML report has them all.
fn last_of_each_model<'a, 'b>(stages: &'a [Staged<'b>]) -> impl Iterator<Item = &'a Staged<'b>> {
    let models = distinct(stages.iter().map(|staged| &staged.stage.model)).into_iter();
    models.filter_map(|model| {
        stages.iter().rfind(|staged| staged.stage.model == *model && staged.stage.requests.ok > 0)
    })
}

/// `heading`, with the stage that it is about where there is a choice.
fn about(heading: &str, staged: &Staged, stages: &[Staged]) -> String {
    if stages.len() > 1 { format!("{heading} ({})", staged.label()) } else { heading.into() }
}

pub fn by_turn_and_class(stages: &[Staged]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for staged in last_of_each_model(stages) {
        let stage = staged.stage;
        let turns: Vec<_> = stage.by_turn.iter().map(|turn| (turn.turn.to_string(), &turn.figures)).collect();
        let classes: Vec<_> =
            stage.by_class.iter().map(|class| (class.class.clone(), &class.figures)).collect();
        let turns = (!turns.is_empty()).then(|| figures("Turn", &turns, false));
        let classes = (!classes.is_empty()).then(|| figures("Class", &classes, true));
        blocks.extend(section(about("By turn", staged, stages), turns));
        blocks.extend(section(about("By class", staged, stages), classes));
    }
    blocks
}

/// Money, which may be a small part of a cent.
fn money(value: f64) -> String {
    if value >= 1.0 { format!("{value:.2}") } else { number(value) }
}

/// A figure that a few runs have: its group, its title, the words that follow it in a sentence, and its value.
type Fact = (&'static str, &'static str, &'static str, fn(&StageSummary) -> Option<String>);

const FACTS: &[Fact] = &[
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
    ("Cost", "stage", "in all", |stage| stage.cost.map(|cost| money(cost.total))),
    ("Cost", "1M output", "per million output tokens", |stage| {
        stage.cost?.per_million_output_tokens.map(money)
    }),
    ("Cost", "1k requests", "per thousand requests", |stage| stage.cost?.per_thousand_requests.map(money)),
    ("Turns", "not sent", "were not sent, as an earlier turn failed", |stage| {
        (stage.turns_not_sent > 0).then(|| count(stage.turns_not_sent))
    }),
];

/// Sentences for one stage, or a row for each of several.
pub fn facts(stages: &[Staged]) -> Vec<Block> {
    if let [only] = stages {
        let sentence = |group: &[Fact]| {
            let said = group
                .iter()
                .filter_map(|(_, _, words, value)| Some(format!("{} {words}", value(only.stage)?)));
            let said = said.collect::<Vec<_>>().join("; ");
            (!said.is_empty()).then(|| Block::item(Tone::Strong.of(format!("{}:", group[0].0)), said + "."))
        };
        return FACTS.chunk_by(|a, b| a.0 == b.0).filter_map(sentence).collect();
    }
    let has_any = |staged: &&Staged| FACTS.iter().any(|(.., value)| value(staged.stage).is_some());
    let stages: Vec<_> = stages.iter().filter(has_any).cloned().collect();
    let table = FACTS.iter().fold(labelled(&stages), |table, (group, title, _, value)| {
        table.column(Column::figure(group, title), |staged| value(staged.stage))
    });
    if stages.is_empty() { vec![] } else { vec![table.block()] }
}

pub fn model_loading(stages: &[Staged]) -> Vec<Block> {
    let loaded = |model: &String| {
        let loads = stages.iter().filter(|staged| staged.stage.model == *model);
        let load =
            loads.filter_map(|staged| staged.stage.model_load_ms).find(|load| *load >= NOTABLE_LOAD_MS)?;
        Some(format!("{model} took {}", ms(load)))
    };
    let loads: Vec<_> =
        distinct(stages.iter().map(|staged| &staged.stage.model)).into_iter().filter_map(loaded).collect();
    let text = format!("{}. That time is in no other figure.", loads.join(", "));
    if loads.is_empty() { vec![] } else { vec![Block::item(Tone::Strong.of("Model loading:"), text)] }
}
