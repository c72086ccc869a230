//! Finds what a stage's slow requests have, and the others lack.

use std::cell::Cell;

use itertools::Itertools;
use record::{Nanos, StageRecord};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::Metric;
use crate::analyzer::accumulator::StageAccumulator;
use crate::analyzer::row::Row;
use crate::analyzer::turns::SINGLE_TURNS;
use crate::spool::{Sorted, Spool};
use crate::summary::{SharedTrait, TraitKind};
use crate::wording::{number, percent};

/// A trait is shared if this share of the slow requests have it, and at most `MAX_OTHER_SHARE` of the others.
const MIN_SLOW_SHARE: f64 = 0.75;
const MAX_OTHER_SHARE: f64 = 0.55;
/// It must also be this unlikely that as many would have it by chance.
const MAX_CHANCE: f64 = 0.002;
/// Slow requests are long if their median length is this many times that of the others.
const MIN_LENGTH_FACTOR: f64 = 1.25;
/// A prompt of this many times the median length may hold up others.
const BLOCKING_LENGTH_FACTOR: f64 = 4.0;
/// A moment takes at most this share of the other requests.
const MAX_MOMENT_SHARE: f64 = 0.25;

/// A stage's successful requests, divided into the slow ones and the others.
pub(super) struct Split<'a> {
    pub accumulator: &'a StageAccumulator,
    pub record: &'a StageRecord,
    pub metric: Metric,
    pub above_ms: f64,
}

impl Split<'_> {
    /// In order of due time.
    pub fn timed(&self) -> impl Iterator<Item = Row> + Clone {
        self.accumulator.rows.iter().filter(|row| row.value(self.metric).is_some())
    }

    pub fn is_slow(&self, row: &Row) -> bool {
        row.value(self.metric).is_some_and(|ms| ms > self.above_ms)
    }

    pub fn slow(&self) -> impl Iterator<Item = Row> + Clone {
        self.accumulator.rows.iter().filter(|row| self.is_slow(row))
    }

    pub fn shared_traits(&self) -> Vec<SharedTrait> {
        if self.slow().nth(1).is_none() {
            return Vec::new();
        }
        let slow = Spool::of(self.accumulator.rows.scratch(), self.slow());
        let class_name = |class| self.accumulator.classes.iter().find(|(_, index)| **index == class);
        let turn = |turn: u16| {
            (turn < u16::from(SINGLE_TURNS) - 1).then(|| format!("were turn {} of their session", turn + 1))
        };
        let long_prompt = self.length(&slow, Metric::InputTokens, "prompts");
        let traits = [
            (TraitKind::BehindLongPrompt, long_prompt.is_none().then(|| self.behind_long_prompt()).flatten()),
            (TraitKind::LongPrompt, long_prompt),
            (
                TraitKind::LongReply,
                self.length(&slow, Metric::OutputTokens, "replies").filter(|_| self.metric == Metric::E2e),
            ),
            (TraitKind::CacheMiss, self.cache_miss()),
            (
                TraitKind::Class,
                self.commonest(
                    &slow,
                    |row| row.class,
                    |it| Some(format!("were of the class {}", class_name(it)?.0)),
                ),
            ),
            (
                TraitKind::Replica,
                self.commonest(
                    &slow,
                    |row| row.replica,
                    |it| Some(format!("went to URL {}", u32::from(it) + 1)),
                ),
            ),
            (TraitKind::Turn, self.commonest(&slow, |row| row.turn.into(), turn)),
            (TraitKind::Moment, self.moment(&slow)),
        ];
        traits
            .into_iter()
            .filter_map(|(kind, message)| Some(SharedTrait { kind, message: message? }))
            .collect()
    }

    /// A sentence that says how many did `what`, if they share it. It was the best of `candidates` like it.
    fn test(
        &self,
        what: String,
        candidates: usize,
        max_other_share: f64,
        has: impl Fn(&Row) -> bool,
    ) -> Option<String> {
        let [mut others, mut slow] = [(0, 0); 2];
        for row in self.timed() {
            let (with, all) = if self.is_slow(&row) { &mut slow } else { &mut others };
            (*with, *all) = (*with + u64::from(has(&row)), *all + 1);
        }
        let [other_share, slow_share] = [others, slow].map(|(with, all)| with as f64 / all as f64);
        // One is added to each side, as a share of zero would make any count impossible.
        let by_chance = Binomial::new((others.0 + 1) as f64 / (others.1 + 2) as f64, slow.1).ok()?;
        let chance = by_chance.sf(slow.0.checked_sub(1)?) * candidates as f64;
        (slow_share >= MIN_SLOW_SHARE && other_share <= max_other_share && chance <= MAX_CHANCE).then(|| {
            format!("{} of the {} {what}, against {} of the others.", slow.0, slow.1, percent(other_share))
        })
    }

    fn length(&self, slow: &Spool<Row>, metric: Metric, noun: &str) -> Option<String> {
        let lengths = Sorted::of(slow.scratch(), slow.iter().filter_map(|row| row.value(metric)));
        let others = self.timed().filter(|row| !self.is_slow(row)).filter_map(|row| row.value(metric));
        if lengths.percentile(50.0)?
            < MIN_LENGTH_FACTOR * Sorted::of(slow.scratch(), others).percentile(50.0)?
        {
            return None;
        }
        let shortest = lengths.iter().nth(lengths.len() / 10)?;
        let what = format!("had {noun} of {} tokens or more", number(shortest));
        self.test(what, 1, MAX_OTHER_SHARE, |row| row.value(metric).is_some_and(|tokens| tokens >= shortest))
    }

    fn behind_long_prompt(&self) -> Option<String> {
        let lengths = self.timed().filter_map(|row| row.value(Metric::InputTokens));
        let long =
            Sorted::of(self.accumulator.rows.scratch(), lengths).percentile(50.0)? * BLOCKING_LENGTH_FACTOR;
        // The test asks about each request once, in order of due time.
        let prefilled_at = Cell::new(Nanos::ZERO);
        let is_behind = |row: &Row| {
            let wait_ms =
                row.value(Metric::TtftFromDue).filter(|_| row.value(Metric::InputTokens) > Some(long));
            wait_ms.inspect(|ms| prefilled_at.update(|at| at.max(row.due + Nanos::from_secs_f64(ms / 1e3))));
            row.due < prefilled_at.get()
        };
        let what = format!("had a prompt of over {} tokens or came while one was in prefill", number(long));
        self.test(what, 1, MAX_OTHER_SHARE, is_behind)
    }

    fn cache_miss(&self) -> Option<String> {
        let is_miss = |row: &Row| {
            2.0 * row.cached_tokens.float().unwrap_or(0.0) < row.input_tokens.float().unwrap_or(0.0)
        };
        self.test("found less than half of their prompt in the cache".into(), 1, MAX_OTHER_SHARE, is_miss)
    }

    fn commonest(
        &self,
        slow: &Spool<Row>,
        value_of: fn(&Row) -> u16,
        in_words: impl Fn(u16) -> Option<String>,
    ) -> Option<String> {
        let counts = slow.iter().map(|row| value_of(&row)).counts();
        let (&value, _) = counts.iter().max_by_key(|&(value, count)| (count, value))?;
        self.test(in_words(value)?, counts.len(), MAX_OTHER_SHARE, |row| value_of(row) == value)
    }

    /// The shortest time in which enough of the slow requests came due.
    fn moment(&self, slow: &Spool<Row>) -> Option<String> {
        let (needed, dues) =
            ((MIN_SLOW_SHARE * slow.len() as f64).ceil() as usize, slow.iter().map(|row| row.due));
        let (from, to) =
            dues.clone().zip(dues.clone().skip(needed - 1)).min_by_key(|&(from, to)| to - from)?;
        // Those just outside of it belong to the same moment.
        let near = |due: &Nanos| (from - (to - from)..=to + (to - from)).contains(due);
        let (from, to) = dues.filter(near).minmax().into_option()?;
        let seconds = |at: Nanos| number(((at - self.record.started).ms().max(0.0)).round() / 1e3);
        let what = match [seconds(from), seconds(to)] {
            [from, to] if from == to => format!("came due {from} s into the stage"),
            [from, to] => format!("came due between {from} s and {to} s into the stage"),
        };
        // The window is placed on the slow requests themselves, so chance has as many tries as there are requests.
        self.test(what, self.accumulator.rows.len(), MAX_MOMENT_SHARE, |row| (from..=to).contains(&row.due))
    }
}
