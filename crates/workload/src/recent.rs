//! A map that forgets its oldest keys, so that a plan of any length fits in memory.

use std::collections::HashMap;

/// The keys in each of the two generations. It just fits a hash table of 2²⁰ buckets, which takes 18 MB.
const GENERATION_KEYS: usize = 900_000;

/// Remembers at least the last 900,000 keys that were used.
#[derive(Default)]
pub struct RecentMap<V> {
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
}

impl<V: Default> RecentMap<V> {
    /// The value of `key`, which is the default if it is new or forgotten.
    pub fn entry(&mut self, key: u64) -> &mut V {
        if self.newer.len() >= GENERATION_KEYS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or_default())
    }
}

impl RecentMap<bool> {
    /// Whether `key` was seen before this call.
    pub fn has_seen(&mut self, key: u64) -> bool {
        std::mem::replace(self.entry(key), true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_used_again_outlives_those_that_are_not() {
        let (mut map, generation) = (RecentMap::default(), GENERATION_KEYS as u64);
        assert!((0..generation + 10).all(|key| !map.has_seen(key)));
        assert!(map.has_seen(0));
        assert!((generation + 10..2 * generation + 10).all(|key| !map.has_seen(key)));
        assert!(map.has_seen(0) && !map.has_seen(1));
    }
}
