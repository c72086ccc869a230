//! The warning that a stage's blocks were too short to give the figures of a plain run.

use super::{Evidence, Warning, WarningCode};
use crate::noise::{ALPHA, mean_and_margin};
use crate::spool::Sorted;
use crate::wording::{number, percent};

/// A block should last this many times as long as a request, or as a session of several steps.
const MIN_WAVES: f64 = 4.0;
/// With fewer requests in flight than this there is no queue to form.
const MAX_UNQUEUED_IN_FLIGHT: f64 = 1.5;
/// The wait may grow by this factor from the middle third of a block to its last.
const MAX_WAIT_GROWTH: f64 = 1.2;

pub(super) fn short_blocks(evidence: &Evidence) -> Option<Warning> {
    evidence.accumulator.blocks.seconds()?;
    growing_queue(evidence).or_else(|| few_waves(evidence))
}

fn growing_queue(evidence: &Evidence) -> Option<Warning> {
    let (log, metric) = (&evidence.accumulator.blocks, evidence.stage.first_wait());
    let growths = log.blocks.iter().filter_map(|block| {
        let waits =
            log.rows_of(block).filter(|row| row.turn == 0).filter_map(|row| row.value(metric.since_due()));
        let third = waits.clone().count() / 3;
        let median = |part: usize| {
            Sorted::of(log.rows.scratch(), waits.clone().skip(part * third).take(third)).percentile(50.0)
        };
        Some(libm::log(median(2)? / median(1)?))
    });
    let (growth, margin) = mean_and_margin(&growths.collect::<Vec<_>>(), ALPHA)?;
    (growth > margin && libm::exp(growth) > MAX_WAIT_GROWTH).then(|| {
        let message = format!(
            "The queue was still growing when each block ended: {} rose by {} from a block's middle third to its \
             last. A plain run would show longer waits.",
            metric.label(),
            percent(libm::expm1(growth)),
        );
        let remedy = "If the load is more than this arm can carry, lower it. Otherwise use --repeat 4, whose blocks \
                      are whole runs.";
        Warning::new(WarningCode::ShortBlocks, message, remedy)
    })
}

fn few_waves(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let blocks = &accumulator.blocks.blocks;
    let block_s = blocks.iter().map(|block| block.span_s).sum::<f64>() / blocks.len() as f64;
    let waves = block_s * 1e3 / stage.session_ms.or(stage.e2e_ms)?.mean;
    (waves < MIN_WAVES && stage.mean_in_flight? > MAX_UNQUEUED_IN_FLIGHT).then(|| {
        let unit = if stage.sessions.is_some() { "session" } else { "request" };
        let message = format!(
            "A block lasted only {} times as long as a {unit}, so much of it was ramp-up and drain. A plain run may \
             show other figures.",
            number(waves)
        );
        Warning::new(WarningCode::ShortBlocks, message, "Raise --requests, --duration or --budget.")
    })
}
