//! The change in a figure between two arms that ran the same blocks.
//!
//! Requests of one block share a queue, so they are not independent. Blocks are, as the server drains between them. Each
//! block therefore gives one ratio between the arms, over the requests that succeeded on both, and the interval comes
//! from the spread of those ratios.

use std::ops::Range;

use itertools::{EitherOrBoth, Itertools};
use record::{Load, Prices, RunInfo};

use super::stage::ArmStage;
use crate::analyzer::blocks::{Block, BlockRow};
use crate::analyzer::figures::{Totals, per_second};
use crate::analyzer::opening::{after_opening, good_requests};
use crate::analyzer::row::Row;
use crate::compare::difference::{Difference, difference};
use crate::cost::Work;
use crate::noise::mean_and_margin;
use crate::spool::Sorted;
use crate::{Figure, Interval, Metric, Slo, Statistic};

/// With this many rounds, each cycle is taken as one value, in which a steady drift cancels. Fewer would leave too few
/// values to show the noise.
const MIN_ROUNDS_FOR_CYCLES: usize = 8;
/// Blocks are taken together until they have this many values beyond a percentile.
const MIN_TAIL_VALUES: f64 = 2.0;

pub(super) struct Paired<'a> {
    /// The base, and then the arm that is compared with it.
    sides: [ArmStage<'a>; 2],
    prices: [Prices; 2],
    slo: Option<Slo>,
    /// The blocks that both ran.
    rounds: Vec<[&'a Block; 2]>,
}

impl<'a> Paired<'a> {
    pub fn new(base: ArmStage<'a>, new: ArmStage<'a>, info: &RunInfo) -> Self {
        let rounds = base.log.blocks.iter().merge_join_by(&new.log.blocks, |a, b| a.number.cmp(&b.number));
        Self {
            sides: [base, new],
            prices: [base, new].map(|side| side.arm(info).map(|arm| arm.prices).unwrap_or_default()),
            slo: Slo::of_run(info),
            rounds: rounds.filter_map(EitherOrBoth::both).map(<[_; 2]>::from).collect(),
        }
    }

    pub fn rounds(&self) -> usize {
        self.rounds.len()
    }

    /// The requests that succeeded on both arms.
    pub fn pairs(&self) -> impl Iterator<Item = [BlockRow; 2]> + use<'a> {
        self.pairs_in(self.sides.map(|side| 0..side.log.rows.len()))
    }

    fn pairs_in(&self, [base, new]: [Range<usize>; 2]) -> impl Iterator<Item = [BlockRow; 2]> + use<'a> {
        let key = |it: &BlockRow| (it.block, it.row.index);
        let rows = self.sides[0].log.rows.range(base);
        rows.merge_join_by(self.sides[1].log.rows.range(new), move |a, b| key(a).cmp(&key(b)))
            .filter_map(EitherOrBoth::both)
            .map(<[_; 2]>::from)
            .filter(|pair| pair.iter().all(|it| it.row.ok()))
    }

    /// Where blocks cannot give a ratio, as with one round or a figure of whole sessions, whole stages are compared.
    pub fn difference(&self, figure: Figure, alpha: f64) -> Difference {
        let whole = difference(&self.sides[0].as_side(), &self.sides[1].as_side(), figure, alpha);
        let paired = self.log_ratios(figure).and_then(|ratios| mean_and_margin(&ratios, alpha));
        let Some((mean, margin)) = paired.filter(|_| whole.absolute.is_none()) else { return whole };
        let interval = Interval { low: libm::expm1(mean - margin), high: libm::expm1(mean + margin) };
        let interval = interval.high.is_finite().then_some(interval);
        Difference { change: Some(libm::expm1(mean)), interval, ..whole }
    }

    /// The logarithm of the ratio between the arms, for each independent part of the run.
    fn log_ratios(&self, figure: Figure) -> Option<Vec<f64>> {
        let in_cycles = self.rounds.len() >= MIN_ROUNDS_FOR_CYCLES;
        let rounds_together = match figure {
            Figure::ErrorRate | Figure::SessionTime(_) => return None,
            Figure::Latency(Metric::Itl, Statistic::Percentile(_)) => return None,
            Figure::Latency(_, Statistic::Percentile(percent)) if percent > 50.0 => {
                let block_requests = self.sides[0].log.rows.len() as f64 / self.rounds.len() as f64;
                (MIN_TAIL_VALUES / (1.0 - percent / 100.0) / block_requests).ceil().max(1.0) as usize
            }
            _ => 1,
        };
        if rounds_together > 1 {
            // An even number of rounds has each arm first as often as last.
            let parts = self.rounds.chunks_exact(rounds_together.checked_next_multiple_of(2)?);
            return Some(parts.filter_map(|rounds| self.log_ratio(rounds, figure)).collect());
        }
        let parts = self.rounds.chunks_exact(if in_cycles { 2 } else { 1 });
        let mean = |part: &[[&Block; 2]]| {
            let sum: Option<f64> = part.chunks(1).map(|round| self.log_ratio(round, figure)).sum();
            Some(sum? / part.len() as f64)
        };
        Some(parts.filter_map(mean).collect())
    }

    fn log_ratio(&self, rounds: &[[&Block; 2]], figure: Figure) -> Option<f64> {
        let (first, last) = (rounds.first()?, rounds.last()?);
        let [base, new] = [0, 1].map(|side| match figure {
            Figure::Latency(metric, statistic) => {
                let pairs = self.pairs_in([0, 1].map(|side| first[side].rows.start..last[side].rows.end));
                let values = pairs
                    .filter_map(|pair| pair[1 - side].row.value(metric).and(pair[side].row.value(metric)));
                let sorted = Sorted::of(self.sides[side].log.rows.scratch(), values);
                match statistic {
                    Statistic::Mean => sorted.mean(),
                    Statistic::Percentile(percent) => smoothed_percentile(&sorted, percent),
                }
            }
            _ => self.block_figure(side, first[side], figure),
        });
        Some(libm::log(new? / base?)).filter(|ratio| ratio.is_finite())
    }

    /// A rate or the cost of one side's block.
    fn block_figure(&self, side: usize, block: &Block, figure: Figure) -> Option<f64> {
        let (stage, seconds, mut totals) = (self.sides[side], Some(block.seconds), Totals::default());
        stage.log.rows_of(block).for_each(|row| totals.add(&row));
        let Totals { requests, input_tokens, output_tokens } = totals;
        match figure {
            Figure::OutputTokensPerS => per_second(output_tokens, seconds),
            Figure::RequestsPerS => per_second(Some(requests.ok), seconds),
            Figure::Goodput => {
                let (slo, load) = (
                    self.slo.as_ref()?,
                    stage.summary.load.concurrency.map_or(Load::Replay, Load::Concurrency),
                );
                let is_good = |row: &Row| slo.is_good(row, load.is_closed_loop());
                Some(
                    good_requests(after_opening(stage.log, block, load), block.rows.len(), is_good)
                        * per_second(Some(1), seconds)?,
                )
            }
            Figure::Cost => {
                let cached = stage.log.rows_of(block).filter_map(|row| row.value(Metric::CachedTokens));
                let cached_tokens = cached.sum::<f64>() as u64;
                let work =
                    Work { requests: requests.ok, input_tokens, cached_tokens, output_tokens, seconds };
                work.cost(self.prices[side])?.per_million_tokens
            }
            Figure::Latency(..) | Figure::SessionTime(_) | Figure::ErrorRate => None,
        }
    }
}

/// A geometric mean of the values near a percentile, each weighted by how likely it is to be that percentile, as in
/// Harrell and Davis's estimator. In a short block it is far steadier than the one value at that rank.
fn smoothed_percentile(sorted: &Sorted, percent: f64) -> Option<f64> {
    let (count, share) = (sorted.len() as f64, percent / 100.0);
    let variance = share * (1.0 - share) / (count + 2.0);
    let (mut sum, mut weights) = (0.0, 0.0);
    for (rank, value) in sorted.iter().enumerate().filter(|(_, value)| *value > 0.0) {
        let weight = libm::exp(-((rank as f64 + 0.5) / count - share).powi(2) / (2.0 * variance));
        sum += weight * libm::log(value);
        weights += weight;
    }
    (weights > 0.0).then(|| libm::exp(sum / weights))
}
