//! Finds the shards that are missing, late, or from another plan.

use std::collections::BTreeMap;

use analysis::summary::Gate;
use analysis::{Summary, Warning, WarningCode};
use record::{Nanos, Shard, Stop};

use super::reader::ShardReader;
use crate::error::Error;
use crate::layout::shard_folder;

/// A shard that starts later than this is reported. Scheduling and ordinary clock skew explain less.
const MAX_START_DELAY: Nanos = Nanos::from_millis(250);
/// How many missing shards a message lists.
const MAX_LISTED_SHARDS: usize = 20;

/// The folders whose records are not in the merge.
pub struct LeftOut {
    /// Shards of another plan, and duplicates, each with a message.
    pub mismatched: Vec<(Shard, String)>,
    pub unreadable: Vec<(Shard, Error)>,
}

/// The flags that change the body of a request, and so must be the same in all shards.
const REQUEST_SETTINGS: [&str; 5] = ["extra-body", "temperature", "top-p", "think", "no-ignore-eos"];

/// The first thing in which two shards' plans differ.
fn difference(one: &ShardReader, other: &ShardReader) -> Option<&'static str> {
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
pub fn remove_mismatched(readers: &mut Vec<ShardReader>) -> Vec<(Shard, String)> {
    // The reference is the shard that most others agree with. Ties go to more stages, then to the lower index.
    let agreement = |reader: &ShardReader| {
        (
            readers.iter().filter(|other| difference(reader, other).is_none()).count(),
            reader.records.info.stages.len(),
        )
    };
    // A shard with no stage on record agrees with every plan, so it ranks last.
    let rank = |reader: &&ShardReader| (!reader.records.info.stages.is_empty(), agreement(reader));
    let Some(reference) = readers.iter().rev().max_by_key(rank) else { return Vec::new() };
    let reasons: Vec<Option<String>> = (readers.iter().enumerate())
        .map(|(index, reader)| {
            let same_share =
                |other: &&ShardReader| other.shard == reader.shard && difference(reference, other).is_none();
            let reason = match (difference(reference, reader), readers[..index].iter().find(same_share)) {
                (Some(what), _) => format!("has another {what} than {}", reference.name),
                (None, Some(earlier)) => format!("holds the same share as {}", earlier.name),
                (None, None) => return None,
            };
            Some(format!("{} {reason}, and is left out", reader.name))
        })
        .collect();
    let mut mismatched = Vec::new();
    for (reader, reason) in std::mem::take(readers).into_iter().zip(reasons) {
        match reason {
            Some(reason) => mismatched.push((reader.shard, reason)),
            None => readers.push(reader),
        }
    }
    mismatched
}

/// A missing or mismatched shard fails the run. A late or unfinished one is only a warning.
pub fn add_warnings(readers: &[ShardReader], left_out: &LeftOut, summary: &mut Summary) {
    let mut fail = |code, message: String, remedy: &str| {
        summary.fail(Gate::MissingShard, &message);
        summary.warnings.push(Warning::new(code, message, remedy));
    };
    if let Some(message) = missing_shards(readers, left_out) {
        let remedy = "Wait for the shards to end, or read their logs. The figures cover only the shards that are here.";
        fail(WarningCode::MissingShard, message, remedy);
    }
    for (_, message) in &left_out.mismatched {
        let remedy = "Give every shard the same flags, --seed and --salt, and each run its own --out.";
        fail(WarningCode::MismatchedShard, message.clone(), remedy);
    }
    let first_starts = first_starts(readers);
    for reader in readers {
        if let Some(message) = late_start(reader, &first_starts) {
            let remedy =
                "Choose a later --start-at and synchronise the clocks. The load was lower until it joined.";
            summary.warnings.push(Warning::new(WarningCode::LateShard, message, remedy));
        }
        if let Some(stage) = unfinished_stage(reader, &first_starts) {
            let message = format!("{} did not finish stage {stage}", reader.name);
            let remedy = "Read its log. The load was lower from the moment that it stopped.";
            summary.warnings.push(Warning::new(WarningCode::StoppedEarly, message, remedy));
        }
    }
}

/// A message that lists the shards that are absent or unreadable.
fn missing_shards(readers: &[ShardReader], left_out: &LeftOut) -> Option<String> {
    let count = readers.first()?.shard.count;
    let present = || {
        readers.iter().map(|reader| reader.shard).chain(left_out.mismatched.iter().map(|(shard, _)| *shard))
    };
    let describe = |shard| match left_out.unreadable.iter().find(|(named, _)| *named == shard) {
        Some((_, error)) => format!("{} ({})", shard_folder(shard), error.reason),
        None => shard_folder(shard),
    };
    let absent =
        (0..count).map(|index| Shard { index, count }).filter(|&shard| present().all(|here| here != shard));
    let mut names: Vec<String> = absent.take(MAX_LISTED_SHARDS + 1).map(describe).collect();
    if let Some(last) = names.get_mut(MAX_LISTED_SHARDS) {
        *last = "and more".into();
    }
    (!names.is_empty()).then(|| format!("missing from the run: {}", names.join(", ")))
}

/// When each stage, by its index, began in the shard that began it first.
fn first_starts(readers: &[ShardReader]) -> BTreeMap<u32, Nanos> {
    let mut starts = BTreeMap::new();
    for reader in readers {
        for stage in &reader.records.info.stages {
            let started = stage.started + reader.offset;
            let first = starts.entry(stage.plan.index).or_insert(started);
            *first = started.min(*first);
        }
    }
    starts
}

/// A message for the first stage that the shard began late. Its first stage is compared with `--start-at`, and
/// every stage with the shard that began it first.
fn late_start(reader: &ShardReader, first_starts: &BTreeMap<u32, Nanos>) -> Option<String> {
    let info = &reader.records.info;
    info.stages.iter().enumerate().find_map(|(position, stage)| {
        let index = stage.plan.index;
        let after_start_at =
            info.start_at.filter(|_| position == 0).map(|start| (stage.started - start, "--start-at"));
        let first = *first_starts.get(&index)?;
        let after_first = (stage.started + reader.offset - first, "the first shard");
        let (delay, reference) =
            after_start_at.into_iter().chain([after_first]).find(|(delay, _)| *delay > MAX_START_DELAY)?;
        Some(format!("{} began stage {index} {:.2} s after {reference}", reader.name, delay.secs()))
    })
}

/// The first stage that some shard began and this shard did not finish.
fn unfinished_stage(reader: &ShardReader, first_starts: &BTreeMap<u32, Nanos>) -> Option<u32> {
    let finished = |index| {
        reader.stage(index).is_some_and(|stage| {
            stage.error.is_some()
                || stage.end.is_some_and(|end| !matches!(end.stop, Stop::Interrupted | Stop::StorageFailed))
        })
    };
    first_starts.keys().copied().find(|&index| !finished(index))
}
