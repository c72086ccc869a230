//! The answer of a capacity search: one server's limit, the fleet that a demand takes, and what that costs.

use analysis::summary::{CapacityLimit, CapacityUnit};
use analysis::{Capacity, Summary, WarningCode};
use record::{By, LoadUnit};

use crate::document::{Block, Tone};
use crate::numbers::{amount, money, number, plural};

/// Such as `4.2 sessions/s` or `concurrency 8`.
pub fn load(by: By, unit: LoadUnit, value: f64) -> String {
    match (by, unit) {
        (By::Rate, _) => format!("{} {unit}/s", amount(value)),
        (By::Concurrency, LoadUnit::Requests) => format!("concurrency {}", amount(value)),
        (By::Concurrency, LoadUnit::Sessions) => {
            format!("{} session{} at once", amount(value), if value == 1.0 { "" } else { "s" })
        }
    }
}

fn unit(capacity: &Capacity) -> LoadUnit {
    LoadUnit::of(capacity.unit == Some(CapacityUnit::Sessions))
}

/// What the loads of a search count, for an axis.
pub fn load_unit(capacity: &Capacity) -> &'static str {
    match (capacity.by, unit(capacity)) {
        (By::Rate, LoadUnit::Requests) => "requests/s",
        (By::Rate, LoadUnit::Sessions) => "sessions/s",
        (By::Concurrency, LoadUnit::Requests) => "requests at once",
        (By::Concurrency, LoadUnit::Sessions) => "sessions at once",
    }
}

/// `value` with its unit, and with the rate of requests where that is something else.
fn both_rates(capacity: &Capacity, value: f64, requests_per_s: Option<f64>) -> String {
    let other = requests_per_s.filter(|_| capacity.unit != Some(CapacityUnit::Requests));
    let other = other.map(|rate| format!(" ({} requests/s)", amount(rate))).unwrap_or_default();
    load(capacity.by, unit(capacity), value) + &other
}

/// Such as `, or 2.5 for each of its 8 GPUs`; empty where their number is unknown.
fn per_gpu(capacity: &Capacity) -> String {
    match capacity.per_gpu.zip(capacity.gpus) {
        None => String::new(),
        Some((_, 1)) => " on 1 GPU".into(),
        Some((each, gpus)) => {
            format!(", or {} {} for each of {gpus} GPUs", amount(each), load_unit(capacity))
        }
    }
}

/// The opening sentences. Nothing for a run that is no capacity search.
pub fn answer(summary: &Summary) -> Vec<Block> {
    let Some(capacity) = &summary.capacity else { return vec![] };
    let note = capacity.note.as_ref().map(|note| Block::item(Tone::Warn.of("Note:"), note));
    [Some(limit(capacity, summary)), fleet(capacity), cost(capacity), note].into_iter().flatten().collect()
}

fn limit(capacity: &Capacity, summary: &Summary) -> Block {
    let at_least = if capacity.high.is_none() { "at least " } else { "" };
    let are_agents = capacity.by == By::Concurrency && unit(capacity) == LoadUnit::Sessions;
    let lead = match capacity.value {
        None if are_agents => {
            Tone::Bad.of("This server was not shown to carry even one agent within the targets.")
        }
        None => Tone::Bad.of("Capacity: none."),
        Some(value) if are_agents => Tone::Strong.of(format!(
            "This server can carry {at_least}{} (sessions at once) within the targets{}.",
            plural(value as u64, "agent"),
            per_gpu(capacity).replace(" sessions at once", "")
        )),
        Some(value) => {
            let rates = both_rates(capacity, value, capacity.requests_per_s);
            Tone::Strong.of(format!("Capacity: {at_least}{rates}{}.", per_gpu(capacity)))
        }
    };
    let rate = capacity
        .requests_per_s
        .filter(|_| are_agents)
        .map(|rate| format!("They send {} requests/s.", amount(rate)));
    let bounds = match (capacity.low, capacity.high) {
        (None, _) => "No load that was tried met the targets.".into(),
        (_, None) => "No higher load was shown to miss.".into(),
        (Some(low), Some(high)) => {
            format!("The limit lies between {} and {} {}.", amount(low), amount(high), load_unit(capacity))
        }
    };
    let cause = capacity.binding.as_ref().map(|target| match capacity.limited_by {
        Some(CapacityLimit::RateLimit) => {
            format!("The server's 429s set it, not its speed: refused requests miss {target}.")
        }
        Some(CapacityLimit::Failures) => {
            format!("Failures set it, not the server's speed: they miss {target}.")
        }
        _ => format!("The target that binds is {target}."),
    });
    let short_trials = summary.warnings.iter().any(|warning| warning.code == WarningCode::ShortTrials);
    let doubt =
        short_trials.then(|| "It may be lower, as the trials were too short for these sessions.".into());
    Block::item(lead, [rate, Some(bounds), cause, doubt].into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn fleet(capacity: &Capacity) -> Option<Block> {
    let (demand, replicas, low) = (capacity.demand?, capacity.replicas?, capacity.low?);
    let requests_for_each =
        capacity.demand_requests_per_s.filter(|_| !capacity.demand_in_requests).map(|rate| rate / demand);
    let (carried, each) = match capacity.demand_in_requests {
        true => {
            let sessions = capacity.value.zip(capacity.requests_per_s).filter(|_| capacity.by == By::Rate);
            let sessions = sessions.filter(|_| unit(capacity) == LoadUnit::Sessions);
            let sessions =
                sessions.map(|(value, rate)| format!(" ({} sessions/s)", number(demand * value / rate)));
            (format!("{} requests/s{}", amount(demand), sessions.unwrap_or_default()), None)
        }
        false => (both_rates(capacity, demand, capacity.demand_requests_per_s), requests_for_each),
    };
    let at_most = if capacity.high.is_none() { "at most " } else { "" };
    let mut text = format!(
        "That allows {} for each, the low end of the limit.",
        both_rates(capacity, low, each.map(|each| each * low))
    );
    if capacity.by == By::Rate && unit(capacity) == LoadUnit::Sessions && !capacity.demand_in_requests {
        text += &format!(" A bare --demand counts sessions; for requests, write {demand}req/s.");
    }
    Some(Block::item(
        Tone::Strong.of(format!("To carry {carried} takes {at_most}{}.", plural(replicas, "replica"))),
        text,
    ))
}

fn cost(capacity: &Capacity) -> Option<Block> {
    let cost = capacity.cost?;
    let whose = if capacity.replicas.is_some() { "The fleet costs" } else { "At its capacity it costs" };
    let tokens = [(cost.per_million_tokens, "tokens"), (cost.per_million_output_tokens, "output tokens")];
    let tokens =
        tokens.into_iter().filter_map(|(cost, of)| Some(format!("{} for a million {of}", money(cost?))));
    let tokens = tokens.collect::<Vec<_>>().join(", or ");
    let tokens = if tokens.is_empty() { tokens } else { format!(" That is {tokens}.") };
    let lead = Tone::Strong.of(format!("{whose} {} an hour,", money(cost.per_hour)));
    Some(Block::item(lead, format!("and {} a month.{tokens}", money(cost.per_month))))
}

/// What the server's own figures say of the limit.
pub fn evidence(summary: &Summary) -> Vec<Block> {
    let lines = summary.capacity.iter().flat_map(|capacity| &capacity.evidence);
    lines.map(|line| Block::item(Tone::Strong.of("Evidence:"), line)).collect()
}
