//! The prefix cache. It holds whole blocks of tokens, each identified by a hash of the prompt up to the block's end.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher, Hash, Hasher};

/// The hashes of the whole blocks of a prompt, which its reply can extend without hashing the prompt again.
pub struct BlockHashes {
    pub hashes: Vec<u64>,
    hasher: DefaultHasher,
    /// The tokens after the last whole block.
    rest: Vec<u32>,
    block_tokens: usize,
}

impl BlockHashes {
    /// Prompts with different `scope`s share no hash.
    pub fn new(scope: impl Hash, tokens: &[u32], block_tokens: usize) -> Self {
        let mut blocks =
            Self { hashes: Vec::new(), hasher: DefaultHasher::new(), rest: Vec::new(), block_tokens };
        scope.hash(&mut blocks.hasher);
        blocks.hash_blocks(tokens);
        blocks
    }

    pub fn extend(&mut self, tokens: &[u32]) {
        self.hash_blocks(&[&self.rest, tokens].concat());
    }

    /// Hashes `tokens`, which start at the start of a block.
    fn hash_blocks(&mut self, tokens: &[u32]) {
        let blocks = tokens.chunks_exact(self.block_tokens);
        self.rest = blocks.remainder().to_vec();
        self.hashes.extend(blocks.map(|block| {
            block.hash(&mut self.hasher);
            self.hasher.finish()
        }));
    }
}

/// Uses a block's hash as it is. Hashing it again would be most of the cost of a look-up.
#[derive(Default)]
struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A set of block hashes that evicts the least recently used.
pub struct PrefixCache {
    /// In blocks; `None` never evicts.
    capacity: Option<usize>,
    /// For each block's hash, the value of `use_count` at its latest use.
    last_use: HashMap<u64, u64, BuildHasherDefault<IdentityHasher>>,
    /// Each use as a hash and a `use_count`, oldest first. An entry is stale if its block was used again later.
    uses: VecDeque<(u64, u64)>,
    use_count: u64,
}

impl PrefixCache {
    pub fn new(capacity: Option<usize>) -> Self {
        Self { capacity, last_use: HashMap::default(), uses: VecDeque::new(), use_count: 0 }
    }

    /// Returns how many of the leading `blocks` were cached, and then stores them all.
    pub fn look_up_and_store(&mut self, blocks: &[u64]) -> usize {
        let hits = blocks.iter().take_while(|block| self.last_use.contains_key(block)).count();
        let Some(capacity) = self.capacity else {
            self.last_use.extend(blocks[hits..].iter().map(|&block| (block, 0)));
            return hits;
        };
        // A prompt's last blocks are evicted first, since a block is useless without those before it.
        for &block in blocks.iter().take(capacity).rev() {
            self.use_count += 1;
            self.last_use.insert(block, self.use_count);
            self.uses.push_back((block, self.use_count));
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

    fn block_hashes(scope: &str, tokens: &[u32], block_tokens: usize) -> Vec<u64> {
        BlockHashes::new(scope, tokens, block_tokens).hashes
    }

    #[test]
    fn a_block_matches_only_after_the_same_prefix_in_the_same_scope() {
        let mut cache = PrefixCache::new(None);
        cache.look_up_and_store(&block_hashes("a", &[1, 2, 3, 4, 5], 2));
        assert_eq!(cache.look_up_and_store(&block_hashes("a", &[1, 2, 3, 4, 5, 6], 2)), 2);
        assert_eq!(cache.look_up_and_store(&block_hashes("a", &[9, 9, 3, 4], 2)), 0);
        assert_eq!(cache.look_up_and_store(&block_hashes("b", &[1, 2, 3, 4], 2)), 0);
    }

    #[test]
    fn the_tail_of_the_least_recently_used_prompt_is_evicted_first() {
        let mut cache = PrefixCache::new(Some(4));
        cache.look_up_and_store(&[1, 2]);
        cache.look_up_and_store(&[3, 4]);
        for _ in 0..100 {
            assert_eq!(cache.look_up_and_store(&[1, 2]), 2);
        }
        assert!(cache.uses.len() <= 8);
        cache.look_up_and_store(&[5]);
        assert_eq!(cache.look_up_and_store(&[3, 4]), 1);
    }
}
