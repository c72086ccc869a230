//! The KV cache. Running requests hold a part of it, and the rest keeps the prefixes that were used last.

use std::collections::{HashMap, VecDeque};

use crate::model::UNLIMITED;

/// A run of tokens that requests can share. Its key stands for it and for all that comes before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    pub key: u64,
    pub tokens: u32,
}

/// Engines hand out the cache in pages of about this many tokens.
pub(crate) const PAGE_TOKENS: u32 = 16;

/// The part of a chat template that every prompt shares: its whole pages, less the few tokens that follow the prompt.
pub fn shared_template(template_tokens: u32) -> u32 {
    template_tokens.saturating_sub(5) / PAGE_TOKENS * PAGE_TOKENS
}

struct Stored {
    tokens: u64,
    users: u32,
    /// `released_tokens` as it stood when the last user let go of it.
    released_at: u64,
}

pub(crate) struct KvCache {
    capacity: u64,
    /// What running requests hold. A shared block counts once.
    pub used: u64,
    /// What is kept although no request holds it.
    idle: u64,
    blocks: HashMap<u64, Stored>,
    /// The keys of idle blocks with their `released_at`, the oldest first. An entry is stale once its block is used again.
    by_age: VecDeque<(u64, u64)>,
    released_tokens: u64,
    /// The most room that was needed for an idle block to last until it was used again.
    pub peak_reuse_tokens: u64,
}

impl KvCache {
    pub fn new(capacity: u64) -> Self {
        let (used, idle, blocks, by_age, released_tokens, peak_reuse_tokens) = Default::default();
        Self { capacity, used, idle, blocks, by_age, released_tokens, peak_reuse_tokens }
    }

    /// What running requests can still take.
    pub fn room(&self) -> u64 {
        self.capacity.saturating_sub(self.used)
    }

    /// The tokens of `blocks` that running requests hold already.
    pub fn held(&self, blocks: &[Block]) -> u64 {
        let held =
            blocks.iter().map_while(|block| self.blocks.get(&block.key).filter(|stored| stored.users > 0));
        held.map(|stored| stored.tokens).sum()
    }

    /// Holds `blocks`, and returns the tokens of the leading ones that were stored already.
    pub fn acquire(&mut self, blocks: &[Block]) -> u32 {
        let (mut found_tokens, mut is_unbroken) = (0u32, true);
        for block in blocks {
            match self.blocks.get_mut(&block.key) {
                Some(stored) => {
                    if stored.users == 0 {
                        let needed = (self.released_tokens - stored.released_at).min(self.idle) + self.used;
                        self.peak_reuse_tokens = self.peak_reuse_tokens.max(needed);
                        (self.idle, self.used) = (self.idle - stored.tokens, self.used + stored.tokens);
                    }
                    stored.users += 1;
                    found_tokens = found_tokens.saturating_add(if is_unbroken { block.tokens } else { 0 });
                }
                None => {
                    self.blocks
                        .insert(block.key, Stored { tokens: block.tokens.into(), users: 1, released_at: 0 });
                    (self.used, is_unbroken) = (self.used + u64::from(block.tokens), false);
                }
            }
        }
        found_tokens
    }

    /// Takes room for tokens that only one request uses, and evicts idle blocks to make it.
    pub fn grow(&mut self, tokens: u64) {
        self.used += tokens;
        while self.used + self.idle > self.capacity
            && let Some(entry) = self.by_age.pop_front()
        {
            if is_current(&self.blocks, entry)
                && let Some(evicted) = self.blocks.remove(&entry.0)
            {
                self.idle -= evicted.tokens;
            }
        }
    }

    /// Lets go of a request's blocks and of its own tokens. The end of a prefix is evicted before its start.
    pub fn release(&mut self, blocks: &[Block], own_tokens: u64) {
        self.used -= own_tokens;
        for block in blocks.iter().rev() {
            let Some(stored) = self.blocks.get_mut(&block.key) else { continue };
            stored.users -= 1;
            if stored.users == 0 {
                (self.used, self.idle) = (self.used - stored.tokens, self.idle + stored.tokens);
                self.released_tokens += stored.tokens;
                stored.released_at = self.released_tokens;
                self.by_age.extend((self.capacity != UNLIMITED).then_some((block.key, stored.released_at)));
            }
        }
        if self.by_age.len() > 4 * self.blocks.len() {
            self.by_age.retain(|&entry| is_current(&self.blocks, entry));
        }
    }
}

fn is_current(blocks: &HashMap<u64, Stored>, (key, released_at): (u64, u64)) -> bool {
    blocks.get(&key).is_some_and(|stored| stored.users == 0 && stored.released_at == released_at)
}
