//! The requests of a stage that ran in blocks, and the time that each block's work takes.
//!
//! Every block starts on an idle server and ends with a drain. A plain run has only one of each, so a block's time is
//! taken from the part in which the server carried the whole load.

use std::ops::Range;

use itertools::Itertools;
use record::{Load, Nanos, ReplyDigest, RequestRecord};
use serde::{Deserialize, Serialize};

use super::figures::share_within;
use super::row::Row;
use crate::spool::{Scratch, Spool};
use crate::{Metric, stat};

/// A block's rate is taken from its fully loaded part only if that holds this share of its work.
const MIN_LOADED_SHARE: f64 = 0.25;
/// The rate of an open loop's replies is estimated only from this many sessions.
const MIN_OPEN_LOOP_SESSIONS: usize = 10;
/// Replies that seem to come at more than twice the rate of their requests show only noise.
const MIN_STRETCH: f64 = 0.5;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BlockRow {
    pub block: u32,
    pub row: Row,
    pub digest: Option<ReplyDigest>,
}

#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub number: u32,
    /// Its part of the log's rows.
    pub rows: Range<usize>,
    /// From its first request's due time to its last one's end.
    pub span_s: f64,
    /// The time that its work takes under the whole load.
    pub seconds: f64,
}

/// Empty for a stage that did not run in blocks.
#[derive(Default)]
pub(crate) struct BlockLog {
    /// After `sort`, in order of block and request index.
    pub rows: Spool<BlockRow>,
    pub blocks: Vec<Block>,
}

impl BlockLog {
    pub fn new(scratch: &Scratch) -> Self {
        Self { rows: Spool::new(scratch), blocks: Vec::new() }
    }

    pub fn add(&mut self, request: &RequestRecord, row: &Row) {
        self.rows.extend(request.plan.block.map(|block| BlockRow {
            block,
            row: *row,
            digest: request.digest,
        }));
    }

    /// Sorts the rows and finds the blocks.
    pub fn sort(&mut self, load: Load) {
        self.rows.sort_by(|a, b| (a.block, a.row.index).cmp(&(b.block, b.row.index)));
        let (mut blocks, mut start) = (Vec::new(), 0);
        for (count, number) in self.rows.iter().map(|row| row.block).dedup_with_count() {
            let rows = self.rows.range(start..start + count).map(|it| it.row);
            let span = rows.clone().map(|row| row.end).max().zip(rows.clone().map(|row| row.due).min());
            let span_s = span.map_or(0.0, |(end, due)| (end - due).secs());
            let loaded = match load {
                Load::Concurrency(streams) => closed_loop_seconds(rows, streams as usize),
                Load::Rate { .. } | Load::Replay => open_loop_seconds(rows),
            };
            blocks.push(Block {
                number,
                rows: start..start + count,
                span_s,
                seconds: loaded.unwrap_or(span_s),
            });
            start += count;
        }
        self.blocks = blocks;
    }

    pub fn rows_of(&self, block: &Block) -> impl Iterator<Item = Row> + Clone + use<'_> {
        self.rows.range(block.rows.clone()).map(|it| it.row)
    }

    /// The time of all blocks; `None` unless there are several.
    pub fn seconds(&self) -> Option<f64> {
        let seconds: f64 = self.blocks.iter().map(|block| block.seconds).sum();
        (self.blocks.len() > 1 && seconds > 0.0).then_some(seconds)
    }

    /// Each request's even share of its block's time; `None` unless there are several blocks.
    pub fn times_taken(&self) -> Option<Spool<f64>> {
        let shares = self
            .blocks
            .iter()
            .flat_map(|block| std::iter::repeat_n(block.seconds / block.rows.len() as f64, block.rows.len()));
        self.seconds().map(|_| Spool::of(self.rows.scratch(), shares))
    }
}

/// All the work, at the rate between the start of the last stream and the start of the last session.
fn closed_loop_seconds(rows: impl Iterator<Item = Row> + Clone, streams: usize) -> Option<f64> {
    let starts = rows.clone().filter(|row| row.turn == 0).map(|row| row.due);
    let (from, to) = (starts.clone().take(streams).max()?, starts.max()?);
    let served = rows.filter(Row::ok);
    // A request does no work while it is queued. The shortest wait for a reply is taken to hold no queueing.
    let first_reply = |row: &Row| row.first_token().unwrap_or(row.end);
    let shortest_wait = served.clone().map(|row| first_reply(&row) - row.due).min()?;
    let (mut all, mut inside) = (0.0, 0.0);
    for row in served {
        let work = row.value(Metric::OutputTokens).unwrap_or(1.0);
        all += work;
        inside += work * share_within((first_reply(&row) - shortest_wait, row.end), (from, to));
    }
    (to > from && inside > all * MIN_LOADED_SHARE).then(|| (to - from).secs() * all / inside)
}

/// The time over which the sessions came due, stretched by how much more slowly their replies came.
fn open_loop_seconds(rows: impl Iterator<Item = Row> + Clone) -> Option<f64> {
    let starts = rows.filter(|row| row.turn == 0);
    let count = Some(starts.clone().count()).filter(|&count| count >= MIN_OPEN_LOOP_SESSIONS)? as f64;
    let (first, last) = starts.clone().map(|row| row.due).minmax().into_option()?;
    let since_first = |at: Nanos| (at - first).secs();
    let stretch =
        stat::slope(starts.filter(Row::ok).map(|row| (since_first(row.due), since_first(row.end), 1.0)))?;
    Some(since_first(last) * count / (count - 1.0) * stretch.max(MIN_STRETCH))
}
