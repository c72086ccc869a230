//! The prefix cache: whole blocks of tokens, each known by a hash of everything up to its end.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The hashes of the whole blocks of `tokens`. Prompts with different `scope`s share none.
pub fn block_hashes(scope: impl Hash, tokens: &[u32], block_tokens: usize) -> Vec<u64> {
    let mut hasher = DefaultHasher::new();
    scope.hash(&mut hasher);
    let hashes = tokens.chunks_exact(block_tokens).map(|block| {
        block.hash(&mut hasher);
        hasher.finish()
    });
    hashes.collect()
}

pub struct PrefixCache {
    capacity: Option<usize>,
    last_use: HashMap<u64, u64>,
    /// Each use of a block, oldest first. One that is not the block's last is stale.
    uses: VecDeque<(u64, u64)>,
    count: u64,
}

impl PrefixCache {
    pub fn new(capacity: Option<usize>) -> Self {
        Self { capacity, last_use: HashMap::new(), uses: VecDeque::new(), count: 0 }
    }

    /// Returns how many leading blocks were there, and stores them all.
    pub fn visit(&mut self, blocks: &[u64]) -> usize {
        let hits = blocks.iter().take_while(|block| self.last_use.contains_key(block)).count();
        let Some(capacity) = self.capacity else {
            self.last_use.extend(blocks[hits..].iter().map(|&block| (block, 0)));
            return hits;
        };
        // The tail counts as older, since a block is useless without those before it.
        for &block in blocks.iter().take(capacity).rev() {
            self.count += 1;
            self.last_use.insert(block, self.count);
            self.uses.push_back((block, self.count));
        }
        while self.last_use.len() > capacity
            && let Some((block, used)) = self.uses.pop_front()
        {
            if self.last_use.get(&block) == Some(&used) {
                self.last_use.remove(&block);
            }
        }
        if self.uses.len() > 2 * self.last_use.len() {
            self.uses.retain(|(block, used)| self.last_use.get(block) == Some(used));
        }
        hits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_matches_only_after_the_same_prefix_in_the_same_scope() {
        let mut cache = PrefixCache::new(None);
        cache.visit(&block_hashes("a", &[1, 2, 3, 4, 5], 2));
        assert_eq!(cache.visit(&block_hashes("a", &[1, 2, 3, 4, 5, 6], 2)), 2);
        assert_eq!(cache.visit(&block_hashes("a", &[9, 9, 3, 4], 2)), 0);
        assert_eq!(cache.visit(&block_hashes("b", &[1, 2, 3, 4], 2)), 0);
    }

    #[test]
    fn the_tail_of_the_least_recently_used_prompt_is_evicted_first() {
        let mut cache = PrefixCache::new(Some(4));
        cache.visit(&[1, 2]);
        cache.visit(&[3, 4]);
        for _ in 0..100 {
            assert_eq!(cache.visit(&[1, 2]), 2);
        }
        assert!(cache.uses.len() <= 8);
        cache.visit(&[5]);
        assert_eq!(cache.visit(&[3, 4]), 1);
    }
}
