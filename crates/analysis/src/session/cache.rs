//! Compares what the server took from its cache with what it had computed earlier in the same session.

use std::collections::HashMap;

use record::Nanos;

use super::graph::Session;
use super::step::Step;
use crate::analyzer::tally::Share;
use crate::spool::{Scratch, Sorted, Spool};
use crate::stat;
use crate::summary::{PauseBin, PrefilledAgain};

/// The lower edges of the bins of `cache_by_pause`, in seconds.
const PAUSE_EDGES_S: [f64; 12] = [0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];
/// Assumed where the cached counts do not show the size of a block.
const USUAL_BLOCK_TOKENS: u32 = 64;
/// A larger common divisor of the cached counts is chance, and not a block.
const MAX_BLOCK_TOKENS: u32 = 4096;
/// A prompt ends with tokens that open the reply, which a chat template may write differently in a history.
const TEMPLATE_TAIL_TOKENS: f64 = 32.0;
/// How far off a planned length may be, where it decides how much of the earlier prompt a step keeps.
const PLANNED_LENGTH_ERROR: f64 = 0.25;
/// The time for a token is estimated from at least this many steps, and must exceed this many standard errors.
const MIN_FIT_STEPS: usize = 6;
const MIN_FIT_STANDARD_ERRORS: f64 = 3.0;

/// Finds the size of the cache's blocks. A server caches whole blocks, so that size divides every cached count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BlockSize {
    divisor: u32,
    largest: u32,
}

impl BlockSize {
    pub fn add(&mut self, mut cached: u32) {
        self.largest = self.largest.max(cached);
        while cached > 0 {
            (self.divisor, cached) = (cached, self.divisor % cached);
        }
    }

    fn tokens(self) -> u32 {
        let counts_differ = self.divisor < self.largest;
        if counts_differ && self.divisor <= MAX_BLOCK_TOKENS { self.divisor } else { USUAL_BLOCK_TOKENS }
    }
}

/// Reads from a step's counts what the cache did for it.
#[derive(Debug, Clone, Copy)]
pub(super) struct CacheReader {
    pub block_size: BlockSize,
    /// The server leaves the cached count out of a reply where it is zero.
    pub omits_zeros: bool,
}

/// A successful step that follows another of the same context.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reuse {
    /// How long that context had lain idle.
    pub idle: Nanos,
    /// The tokens of the earlier prompt that it prefilled again; `None` if that cannot be told.
    pub prefilled_again: Option<u32>,
}

impl CacheReader {
    pub fn cached(self, step: &Step) -> Option<u32> {
        let input = step.input.filter(|_| step.ok())?;
        Some(step.cached.or(self.omits_zeros.then_some(0))?.min(input))
    }

    /// Each step with its reuse of an earlier one: the step that it extends, or else its agent's previous step.
    pub fn reuses(self, session: Session<'_>) -> impl Iterator<Item = (&Step, Option<Reuse>)> {
        let mut latest_of_agent = HashMap::new();
        session.0.iter().map(move |step| {
            let of_agent = latest_of_agent.insert(step.agent, step);
            let earlier = session.extended_by(step).or(of_agent).filter(|earlier| earlier.ok() && step.ok());
            let reuse = earlier.zip(step.sent).filter(|(earlier, sent)| earlier.ended <= *sent);
            let reuse = reuse.map(|(earlier, sent)| Reuse {
                idle: sent - earlier.ended,
                prefilled_again: self.prefilled_again(step, earlier),
            });
            (step, reuse)
        })
    }

    /// It counts in the server's own tokens, so the chat template and our estimates of lengths cancel out. The earlier
    /// reply is left out: a history often holds it in other tokens than were generated, and that miss is no eviction.
    fn prefilled_again(self, step: &Step, earlier: &Step) -> Option<u32> {
        let kept_share = match (step.planned_shared, earlier.planned_input) {
            (Some(shared), Some(planned @ 1..)) => (f64::from(shared) / f64::from(planned)).min(1.0),
            _ => step.extends.map(|_| 1.0)?,
        };
        let earlier_input = f64::from(earlier.input?);
        let kept = (earlier_input * kept_share).min(step.input?.into());
        let doubt = PLANNED_LENGTH_ERROR * earlier_input * kept_share.min(1.0 - kept_share);
        let missed = kept - f64::from(self.cached(step)?);
        let is_explained = missed <= f64::from(self.block_size.tokens()) + TEMPLATE_TAIL_TOKENS + doubt;
        Some(if is_explained { 0 } else { missed.round() as u32 })
    }
}

struct Bin {
    requests: u64,
    planned: Share,
    reported: Share,
    prefilled_again: Option<u64>,
    prefill_ms: Spool<f64>,
}

/// Sums over the steps of a stage.
pub(super) struct CacheSums {
    reader: CacheReader,
    bins: [Bin; PAUSE_EDGES_S.len()],
    uncached_tokens: u64,
    /// Each step's uncached tokens, and the milliseconds of its prefill.
    prefills: Spool<(f64, f64)>,
    evicted_steps: u64,
    /// The milliseconds of prefill for each uncached token, in each step that prefilled tokens again.
    evicted_ms_per_token: Spool<f64>,
}

impl CacheSums {
    pub fn new(reader: CacheReader, scratch: &Scratch) -> Self {
        let bins = PAUSE_EDGES_S.map(|_| {
            let (requests, planned, reported, prefilled_again) = Default::default();
            Bin { requests, planned, reported, prefilled_again, prefill_ms: Spool::new(scratch) }
        });
        let (prefills, evicted_ms_per_token) = (Spool::new(scratch), Spool::new(scratch));
        Self { reader, bins, uncached_tokens: 0, prefills, evicted_steps: 0, evicted_ms_per_token }
    }

    pub fn add(&mut self, session: Session) {
        for (step, reuse) in self.reader.reuses(session) {
            let counts = self.reader.cached(step).zip(step.input);
            let uncached = counts.map(|(cached, input)| input - cached);
            let prefill = uncached.zip(step.prefill()).map(|(tokens, time)| (f64::from(tokens), time.ms()));
            self.uncached_tokens += u64::from(uncached.unwrap_or(0));
            self.prefills.extend(prefill);

            let Some(Reuse { idle, prefilled_again }) = reuse else { continue };
            let bin = &mut self.bins[PAUSE_EDGES_S[1..].partition_point(|&edge| edge <= idle.secs())];
            bin.requests += 1;
            bin.prefill_ms.extend(step.prefill().map(Nanos::ms));
            if let Some((shared, input)) = step.planned_shared.zip(step.planned_input) {
                bin.planned.add(shared, input);
            }
            if let Some((cached, input)) = counts {
                bin.reported.add(cached, input);
            }
            if let Some(tokens) = prefilled_again {
                *bin.prefilled_again.get_or_insert(0) += u64::from(tokens);
            }
            if prefilled_again > Some(0) {
                self.evicted_steps += 1;
                self.evicted_ms_per_token.extend(prefill.map(|(tokens, ms)| ms / tokens));
            }
        }
    }

    /// `None` where no step could be checked.
    pub fn prefilled_again(&self) -> Option<PrefilledAgain> {
        let tokens = self.bins.iter().filter_map(|bin| bin.prefilled_again).reduce(|a, b| a + b)?;
        let ms_per_token = if tokens == 0 { Some(0.0) } else { self.ms_per_token() };
        Some(PrefilledAgain {
            requests: self.evicted_steps,
            tokens,
            share: Share { part: tokens, whole: self.uncached_tokens }.get().unwrap_or(0.0),
            time_s: ms_per_token.map(|ms| ms * tokens as f64 / 1e3),
        })
    }

    /// The least-squares slope of the prefill time against the uncached tokens; `None` if noise could explain it.
    fn ms_per_token(&self) -> Option<f64> {
        let (points, count) = (self.prefills.iter(), self.prefills.len());
        let slope = stat::slope(points.clone().map(|(tokens, ms)| (tokens, ms, 1.0)))?;
        let (_, of_tokens) = stat::moments(points.clone().map(|(tokens, _)| tokens))?;
        let (_, of_residuals) = stat::moments(points.map(|(tokens, ms)| ms - slope * tokens))?;
        let standard_error = (of_residuals / of_tokens / (count as f64 - 2.0)).sqrt();
        // Evictions come with load, so a queue that the server does not time makes the slope too steep. The steps that
        // waited least bound it.
        let bound = Sorted::of(self.prefills.scratch(), self.evicted_ms_per_token.iter()).percentile(25.0);
        (count >= MIN_FIT_STEPS && slope > MIN_FIT_STANDARD_ERRORS * standard_error)
            .then(|| bound.map_or(slope, |bound| slope.min(bound)))
    }

    /// The bins that have a step.
    pub fn by_pause(self) -> Vec<PauseBin> {
        let filled = self.bins.into_iter().enumerate().filter(|(_, bin)| bin.requests > 0);
        let summary = |(index, bin): (usize, Bin)| PauseBin {
            from_s: PAUSE_EDGES_S[index],
            to_s: PAUSE_EDGES_S.get(index + 1).copied(),
            requests: bin.requests,
            planned: bin.planned.get(),
            reported: bin.reported.get(),
            prefilled_again_tokens: bin.prefilled_again,
            prefill_ms: Sorted::new(bin.prefill_ms).stat(),
        };
        filled.map(summary).collect()
    }
}
