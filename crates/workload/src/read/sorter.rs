//! Sorts more keys than fit in memory: sorted runs go to a spool, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use crate::spool::{ReadBuffer, Spool};

/// This many keys are sorted in memory at once, which takes 12 MB.
const RUN_KEYS: usize = 500_000;

pub type Key = [u64; 3];

#[derive(Default)]
pub struct Sorter {
    unsorted: Vec<Key>,
    spool: Spool,
    runs: Vec<Run>,
}

/// The part of a sorted run that is not merged yet.
struct Run {
    offsets: std::ops::Range<u64>,
    buffer: ReadBuffer,
}

impl Sorter {
    pub fn push(&mut self, key: Key) -> io::Result<()> {
        self.unsorted.push(key);
        if self.unsorted.len() < RUN_KEYS { Ok(()) } else { self.end_run() }
    }

    fn end_run(&mut self) -> io::Result<()> {
        self.unsorted.sort_unstable();
        let start = self.spool.end();
        self.unsorted.drain(..).try_for_each(|key| self.spool.push(&key).map(drop))?;
        self.runs.push(Run { offsets: start..self.spool.end(), buffer: ReadBuffer::default() });
        Ok(())
    }

    pub fn into_sorted(mut self) -> io::Result<SortedKeys> {
        self.end_run()?;
        let mut sorted = SortedKeys { spool: self.spool, runs: self.runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.take_from(run))?;
        Ok(sorted)
    }
}

/// The keys in rising order.
pub struct SortedKeys {
    spool: Spool,
    runs: Vec<Run>,
    /// The lowest key of each run that has any left.
    heads: BinaryHeap<Reverse<(Key, usize)>>,
}

impl SortedKeys {
    pub fn peek(&self) -> Option<Key> {
        self.heads.peek().map(|Reverse((key, _))| *key)
    }

    pub fn pop(&mut self) -> io::Result<Option<Key>> {
        self.heads.pop().map(|Reverse((key, run))| self.take_from(run).map(|()| key)).transpose()
    }

    fn take_from(&mut self, index: usize) -> io::Result<()> {
        let Run { offsets, buffer } = &mut self.runs[index];
        if !offsets.is_empty() {
            self.heads.push(Reverse((self.spool.record(offsets.start, buffer)?, index)));
            offsets.start = self.spool.after(offsets.start, buffer)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_several_runs_come_out_in_order() {
        let (mut sorter, count) = (Sorter::default(), RUN_KEYS as u64 + 1001);
        // 7,919 has no factor in common with the count, so each number occurs once.
        (0..count).for_each(|index| sorter.push([index * 7919 % count, index, u64::MAX]).unwrap());
        let mut sorted = sorter.into_sorted().unwrap();
        assert!(std::iter::from_fn(|| sorted.pop().unwrap()).map(|key| key[0]).eq(0..count));
    }
}
