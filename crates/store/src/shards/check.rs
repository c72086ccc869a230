//! Finds the shards that are missing, late, or from another plan.

use analysis::summary::Gate;
use analysis::{Summary, Warning, WarningCode};
use record::{Nanos, Shard, Stop};

use super::{Part, shard_folder};
use crate::error::Error;

/// Above what scheduling and ordinary clock synchronisation account for.
const LATE: Nanos = Nanos::from_millis(250);
const MOST_NAMED: usize = 20;

/// The folders whose records are not in the merge.
pub struct LeftOut {
    pub mismatched: Vec<(Shard, String)>,
    pub unreadable: Vec<(Shard, Error)>,
}

const REQUEST_SETTINGS: [&str; 4] = ["extra-body", "temperature", "think", "no-ignore-eos"];

/// The first thing in which two shards' plans differ.
fn difference(one: &Part, other: &Part) -> Option<&'static str> {
    let (a, b) = (&one.records.info, &other.records.info);
    let differences = [
        (one.shard.count != other.shard.count, "number of shards"),
        (a.seed != b.seed, "seed"),
        (a.salt != b.salt, "salt"),
        (a.workload != b.workload, "workload"),
        (REQUEST_SETTINGS.iter().any(|&key| a.settings.get(key) != b.settings.get(key)), "request body"),
        ((&a.slo, a.max_error_rate) != (&b.slo, b.max_error_rate), "set of targets"),
        (a.stages.iter().zip(&b.stages).any(|(a, b)| a.plan != b.plan), "plan of stages"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

/// Keeps the shards of the plan that most of them share, and says why each other one is out.
pub fn remove_mismatched(parts: &mut Vec<Part>) -> Vec<(Shard, String)> {
    let support = |part: &Part| {
        (
            parts.iter().filter(|other| difference(part, other).is_none()).count(),
            part.records.info.stages.len(),
        )
    };
    // A shard with no stage on record agrees with every plan, so it cannot speak for one.
    let rank = |part: &&Part| (!part.records.info.stages.is_empty(), support(part));
    let Some(reference) = parts.iter().rev().max_by_key(rank) else { return Vec::new() };
    let reasons: Vec<Option<String>> = (parts.iter().enumerate())
        .map(|(at, part)| {
            let twin = |other: &&Part| other.shard == part.shard && difference(reference, other).is_none();
            let reason = match (difference(reference, part), parts[..at].iter().find(twin)) {
                (Some(what), _) => format!("has another {what} than {}", reference.name),
                (None, Some(twin)) => format!("holds the same share as {}", twin.name),
                (None, None) => return None,
            };
            Some(format!("{} {reason}, and is left out", part.name))
        })
        .collect();
    let mut mismatched = Vec::new();
    for (part, reason) in std::mem::take(parts).into_iter().zip(reasons) {
        match reason {
            Some(reason) => mismatched.push((part.shard, reason)),
            None => parts.push(part),
        }
    }
    mismatched
}

pub fn judge(parts: &[Part], left_out: &LeftOut, summary: &mut Summary) {
    let mut fail = |code, message: String, remedy: &str| {
        summary.fail(Gate::MissingShard, &message);
        summary.warnings.push(Warning::new(code, message, remedy));
    };
    if let Some(message) = missing(parts, left_out) {
        let remedy = "Wait for the shards to end, or read their logs. The figures cover only the shards that are here.";
        fail(WarningCode::MissingShard, message, remedy);
    }
    for (_, message) in &left_out.mismatched {
        let remedy = "Give every shard the same flags, --seed and --salt, and each run its own --out.";
        fail(WarningCode::MismatchedShard, message.clone(), remedy);
    }
    for part in parts {
        if let Some(message) = late(part, parts) {
            let remedy =
                "Choose a later --start-at and synchronise the clocks. The load was lower until it joined.";
            summary.warnings.push(Warning::new(WarningCode::LateShard, message, remedy));
        }
        if let Some(stage) = unfinished(part, parts) {
            let message = format!("{} did not finish stage {stage}", part.name);
            let remedy = "Read its log. The load was lower from the moment that it stopped.";
            summary.warnings.push(Warning::new(WarningCode::StoppedEarly, message, remedy));
        }
    }
}

fn missing(parts: &[Part], left_out: &LeftOut) -> Option<String> {
    let count = parts.first()?.shard.count;
    let present =
        || parts.iter().map(|part| part.shard).chain(left_out.mismatched.iter().map(|(shard, _)| *shard));
    let describe = |shard| match left_out.unreadable.iter().find(|(named, _)| *named == shard) {
        Some((_, error)) => format!("{} ({})", shard_folder(shard), error.reason),
        None => shard_folder(shard),
    };
    let absent =
        (0..count).map(|index| Shard { index, count }).filter(|&shard| present().all(|here| here != shard));
    let mut names: Vec<String> = absent.take(MOST_NAMED + 1).map(describe).collect();
    if let Some(last) = names.get_mut(MOST_NAMED) {
        *last = "and more".into();
    }
    (!names.is_empty()).then(|| format!("missing from the run: {}", names.join(", ")))
}

/// The first stage is held against the agreed start, and every stage against the shard that began it first.
fn late(part: &Part, parts: &[Part]) -> Option<String> {
    part.records.info.stages.iter().enumerate().find_map(|(at, stage)| {
        let index = stage.plan.index;
        let agreed =
            part.records.info.start_at.filter(|_| at == 0).map(|start| (stage.started - start, "--start-at"));
        let first = parts.iter().filter_map(|other| other.stage(index)).map(|stage| stage.started).min()?;
        let behind = (stage.started + part.offset - first, "the first shard");
        let (by, what) = agreed.into_iter().chain([behind]).find(|(by, _)| *by > LATE)?;
        Some(format!("{} began stage {index} {:.2} s after {what}", part.name, by.secs()))
    })
}

fn unfinished(part: &Part, parts: &[Part]) -> Option<u32> {
    let indices = parts.iter().flat_map(|other| &other.records.info.stages).map(|stage| stage.plan.index);
    let finished = |index| {
        part.stage(index).is_some_and(|stage| {
            stage.error.is_some()
                || stage.end.is_some_and(|end| !matches!(end.stop, Stop::Interrupted | Stop::StorageFailed))
        })
    };
    indices.filter(|&index| !finished(index)).min()
}
