//! The warning that a closed loop's first requests, which all come at once, set a percentile of the whole stage.

use super::{Evidence, Warning, WarningCode};
use crate::analyzer::opening::without_burst;
use crate::spool::Sorted;
use crate::wording::ms;
use crate::{Figure, Statistic};

/// The burst matters if it raises a figure by this factor, plus `SLACK_MS`.
const MAX_TARGET_FACTOR: f64 = 1.25;
/// The same for the percentiles of the tables, where it is only a note.
const MAX_SHOWN_FACTOR: f64 = 2.0;
const SLACK_MS: f64 = 10.0;
const SHOWN_PERCENTILES: [f64; 3] = [90.0, 95.0, 99.0];

pub(super) fn opening_burst(evidence: &Evidence) -> Option<Warning> {
    let Evidence { stage, accumulator, record, slo, .. } = *evidence;
    if stage.opening_requests > 0 || record.plan.ramp_up.is_some() || record.plan.schedule.is_some() {
        return None;
    }
    let (rows, later) = (&accumulator.rows, without_burst(&accumulator.rows, record.plan.load)?);
    let warning = |figure: Figure, with: f64, without: f64| {
        let message = format!(
            "All {} streams started at once, and their first requests queued behind one another. {} is {} with them, \
             and {} without.",
            stage.load.concurrency.unwrap_or(0),
            figure.label(),
            ms(with),
            ms(without)
        );
        let remedy = "Add --ramp-up with a few times the duration of a request, or run for longer.";
        Warning::new(WarningCode::OpeningBurst, message, remedy)
    };

    let verdicts = stage.slo.iter().flat_map(|slo| &slo.targets);
    let later_verdicts = slo.into_iter().flat_map(|slo| slo.judge(&later, &accumulator.gaps, true).targets);
    let of_target = verdicts.zip(later_verdicts).find_map(|(verdict, later)| {
        let (with, without) = verdict.value.zip(later.value).filter(|_| verdict.unit == "ms")?;
        let decides = later.met && !verdict.met;
        let found = warning(verdict.figure.parse().ok()?, with, without);
        (decides || with > without * MAX_TARGET_FACTOR + SLACK_MS).then_some(found)
    });
    of_target.or_else(|| {
        let metric = evidence.stage.first_wait();
        let [with, without] = [rows, &later]
            .map(|rows| Sorted::of(rows.scratch(), rows.iter().filter_map(|row| row.value(metric))));
        SHOWN_PERCENTILES.into_iter().find_map(|percent| {
            let (with, without) = (with.percentile(percent)?, without.percentile(percent)?);
            let found = warning(Figure::Latency(metric, Statistic::Percentile(percent)), with, without);
            (with > without * MAX_SHOWN_FACTOR + SLACK_MS).then(|| Warning {
                message: format!("{} --ramp-up avoids that.", found.message),
                ..found.note_unless(false)
            })
        })
    })
}
