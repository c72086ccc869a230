//! A list that is appended to, sorted and read in order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scratch::{Block, Scratch};

/// A sort orders this many blocks at a time in memory, and then merges this many of those runs at a time.
const SORT_BLOCKS: usize = 128;

/// What a spool can hold. It owns no memory elsewhere, so the budget counts all of it.
pub(crate) trait Item: Copy + Serialize + DeserializeOwned {}

impl<T: Copy + Serialize + DeserializeOwned> Item for T {}

/// A list of any length. Beyond the budget of its [`Scratch`], it keeps one block in memory.
pub(crate) struct Spool<T> {
    scratch: Scratch,
    /// How many items each of `blocks` holds.
    block_len: usize,
    blocks: Vec<Block<T>>,
    /// The items after the last full block.
    tail: Vec<T>,
}

impl<T: Item> Spool<T> {
    pub fn new(scratch: &Scratch) -> Self {
        let block_len = (scratch.block_bytes() / size_of::<T>().max(1)).max(1);
        Self { scratch: scratch.clone(), block_len, blocks: Vec::new(), tail: Vec::new() }
    }

    pub fn of(scratch: &Scratch, items: impl IntoIterator<Item = T>) -> Self {
        let mut spool = Self::new(scratch);
        spool.extend(items);
        spool
    }

    /// For the lists that are derived from this one.
    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn len(&self) -> usize {
        self.blocks.len() * self.block_len + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.tail.push(item);
        if self.tail.len() == self.block_len {
            self.store_tail();
        }
    }

    #[cold]
    fn store_tail(&mut self) {
        let mut full = std::mem::replace(&mut self.tail, Vec::with_capacity(self.block_len));
        full.shrink_to_fit();
        self.blocks.push(self.scratch.store(full));
    }

    /// It may read a whole block, so use `iter` for many items.
    pub fn get(&self, index: usize) -> Option<T> {
        self.range(index..index.saturating_add(1)).next()
    }

    pub fn last(&self) -> Option<T> {
        self.get(self.len().checked_sub(1)?)
    }

    pub fn iter(&self) -> Iter<'_, T> {
        self.range(0..self.len())
    }

    /// The items at those of `indexes` that it has.
    pub fn range(&self, indexes: Range<usize>) -> Iter<'_, T> {
        let unread = indexes.start..indexes.end.min(self.len());
        Iter { spool: self, unread, block: Cow::Borrowed(&[]), in_block: 0..0 }
    }

    /// Its items in `count` consecutive parts of nearly equal length.
    pub fn parts(&self, count: usize) -> impl Iterator<Item = Iter<'_, T>> {
        (0..count).map(move |part| self.range(part * self.len() / count..(part + 1) * self.len() / count))
    }

    /// Frees each block as it is read.
    fn into_items(self) -> impl Iterator<Item = T> {
        let blocks = self.blocks.into_iter().map(|block| match block {
            Block::Memory { items, .. } => items,
            Block::File(extent) => extent.read(),
        });
        blocks.chain([self.tail]).flatten()
    }

    /// An external merge sort, which needs no more room in the file. Items that compare equal may change places.
    pub fn sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering + Copy) {
        if self.blocks.is_empty() {
            return self.tail.sort_unstable_by(compare);
        }
        let (scratch, run_len) = (self.scratch.clone(), self.len().min(self.block_len * SORT_BLOCKS));
        let mut items = std::mem::replace(self, Self::new(&scratch)).into_items().peekable();
        let (mut runs, mut run) = (Vec::new(), Vec::with_capacity(run_len));
        while items.peek().is_some() {
            run.extend(items.by_ref().take(run_len));
            run.sort_unstable_by(compare);
            runs.push(Self::of(&scratch, run.drain(..)).shrunk());
        }
        drop(run);
        while runs.len() > 1 {
            let groups = runs.into_iter().map(Self::into_items).chunks(SORT_BLOCKS);
            let merged = groups.into_iter().map(|group| group.kmerge_by(|a, b| compare(a, b).is_lt()));
            runs = merged.map(|items| Self::of(&scratch, items).shrunk()).collect();
        }
        if let Some(sorted) = runs.pop() {
            *self = sorted;
        }
    }

    fn shrunk(mut self) -> Self {
        self.tail.shrink_to_fit();
        self
    }
}

impl<T: Item> Extend<T> for Spool<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T: Item> Default for Spool<T> {
    fn default() -> Self {
        Self::new(&Scratch::default())
    }
}

impl<T: Item> fmt::Debug for Spool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spool of {}", self.len())
    }
}

/// Reads a spool a block at a time.
#[derive(Clone)]
pub(crate) struct Iter<'a, T: Item> {
    spool: &'a Spool<T>,
    /// The indexes that come after those of `block`.
    unread: Range<usize>,
    block: Cow<'a, [T]>,
    /// The items of `block` that are still to come.
    in_block: Range<usize>,
}

impl<T: Item> Iter<'_, T> {
    #[cold]
    fn load_block(&mut self) -> Option<()> {
        let (spool, start) = (self.spool, self.unread.clone().next()?);
        self.block = match spool.blocks.get(start / spool.block_len) {
            Some(Block::Memory { items, .. }) => Cow::Borrowed(items),
            Some(Block::File(extent)) => Cow::Owned(extent.read()),
            None => Cow::Borrowed(&spool.tail),
        };
        let first = start % spool.block_len;
        self.in_block = first..spool.block_len.min(first + self.unread.len());
        self.unread.start += self.in_block.len();
        Some(())
    }
}

impl<T: Item> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.in_block.start >= self.in_block.end {
            self.load_block()?;
        }
        self.in_block.start += 1;
        self.block.get(self.in_block.start - 1).copied()
    }

    /// Sums and counts come through here, and run over plain slices.
    #[inline]
    fn fold<B, F: FnMut(B, T) -> B>(mut self, mut folded: B, mut step: F) -> B {
        loop {
            let items = self.block.get(self.in_block.clone()).unwrap_or_default();
            folded = items.iter().copied().fold(folded, &mut step);
            if self.load_block().is_none() {
                return folded;
            }
        }
    }
}
