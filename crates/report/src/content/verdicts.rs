//! What went wrong in a run: the gates that failed, errors and warnings.

use std::collections::BTreeMap;

use analysis::{Level, Summary, Warning};
use record::{Stop, excerpt};

use super::distinct;
use super::stages::{LabelledStage, label_stages, location};
use crate::RunView;
use crate::document::{Block, Tone, section};
use crate::numbers::count;

const MAX_ERROR_GROUPS: usize = 8;
const MAX_FAILURES: usize = 5;
const MAX_ERROR_CHARS: usize = 400;

/// Whether the run was cut short, and the gates that did not hold.
pub fn result(summary: &Summary) -> Vec<Block> {
    let interrupted = summary.stages.iter().any(|stage| stage.stop == Some(Stop::Interrupted));
    let interrupted =
        interrupted.then(|| Block::item(Tone::Warn.of("Interrupted:"), "these are the results so far."));
    interrupted.into_iter().chain(failures(summary)).collect()
}

fn failures(summary: &Summary) -> Vec<Block> {
    let reasons = distinct(summary.reasons());
    let shown = reasons.iter().take(MAX_FAILURES).map(|reason| Block::item(Tone::Bad.of("FAILED:"), reason));
    shown.chain(left_out(reasons.len(), MAX_FAILURES)).collect()
}

fn left_out(total: usize, shown: usize) -> Option<Block> {
    (total > shown).then(|| Block::aside(format!("{} more are in summary.json.", total - shown)))
}

/// Failures by kind, in the server's own words, the commonest first.
pub fn errors(stages: &[LabelledStage]) -> Vec<Block> {
    let mut groups: BTreeMap<(&str, String), (u64, &str)> = BTreeMap::new();
    for LabelledStage { stage, .. } in stages {
        let with_messages =
            stage.error_groups.iter().map(|group| (group.kind.as_str(), group.message.as_str(), group.count));
        // Other tools' results have counts and no words.
        let counts_only = stage.errors.iter().filter(|_| stage.error_groups.is_empty());
        for (kind, message, times) in
            with_messages.chain(counts_only.map(|(kind, times)| (kind.as_str(), "", *times)))
        {
            let wording = message.chars().filter(|c| !c.is_ascii_digit()).collect();
            let (total, _) = groups.entry((kind, wording)).or_insert((0, message));
            *total = total.saturating_add(times);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (times, _))| std::cmp::Reverse(*times));
    let items = groups.iter().take(MAX_ERROR_GROUPS).map(|((kind, _), (times, message))| {
        let colon = if message.is_empty() { "" } else { ":" };
        Block::item(
            Tone::Bad.of(format!("{} × {kind}{colon}", count(*times))),
            excerpt(message, MAX_ERROR_CHARS),
        )
    });
    section("Errors", items.chain(left_out(groups.len(), MAX_ERROR_GROUPS)))
}

/// Each warning code once, with the message of the last stage that raised it at its highest level. Notes come last, and
/// take one line. `prefix` goes before the code of a warning.
pub fn warnings(summary: &Summary, prefix: &str) -> Vec<Block> {
    let stages = label_stages(&[RunView { name: "", summary, detail: None, info: None, started_ms: None }]);
    let all = || {
        stages
            .iter()
            .flat_map(|labelled| labelled.stage.warnings.iter().map(move |warning| (labelled, warning)))
    };
    let by_code = distinct(all().map(|(_, warning)| warning.code)).into_iter().filter_map(|code| {
        let of_code = || all().filter(|(_, warning)| warning.code == code);
        let level = of_code().map(|(_, warning)| warning.level).max()?;
        let (seen_in, warnings): (Vec<_>, Vec<_>) =
            of_code().filter(|(_, warning)| warning.level == level).unzip();
        Some((*warnings.last()?, location(&seen_in)))
    });
    let mut shown: Vec<_> =
        summary.warnings.iter().map(|warning| (warning, String::new())).chain(by_code).collect();
    shown.sort_by_key(|(warning, _)| std::cmp::Reverse(warning.level));
    let item = |(warning, location): (&Warning, String)| match warning.level {
        Level::Note => {
            Block::item(Tone::Faint.of(format!("note {}{location}:", warning.code)), &warning.message)
        }
        Level::Warning => Block::Item {
            lead: Tone::Warn.of(format!("{prefix}{}{location}:", warning.code)),
            text: (&warning.message).into(),
            advice: (!warning.remedy.is_empty()).then(|| (&warning.remedy).into()),
        },
    };
    shown.into_iter().map(item).collect()
}
