//! The order of one shuffled pass over a file.

use crate::random::{Random, hash_u64};

/// A list of more rows than this would take too much memory.
const MAX_LISTED_ROWS: u64 = 4_000_000;
const FEISTEL_ROUNDS: u64 = 6;

/// A permutation of the positions of a file's rows.
pub enum Shuffle {
    Listed(Vec<u32>),
    /// Worked out for each position, by a Feistel network with this key.
    Computed {
        key: u64,
        rows: u64,
    },
}

impl Shuffle {
    pub fn new(rows: u64, random: &mut Random) -> Self {
        if rows > MAX_LISTED_ROWS {
            return Self::Computed { key: random.below(u64::MAX), rows };
        }
        let mut order: Vec<_> = (0..rows as u32).collect();
        random.shuffle(&mut order);
        Self::Listed(order)
    }

    /// The row that is sent at `position`.
    pub fn row_at(&self, position: u64) -> u64 {
        let (key, rows) = match self {
            Self::Listed(order) => return order[position as usize].into(),
            Self::Computed { key, rows } => (*key, *rows),
        };
        // The network permutes a range of whole bits, so it is applied again until the result is a row.
        let half_bits = rows.next_power_of_two().ilog2().div_ceil(2);
        let mask = (1 << half_bits) - 1;
        let mut row = position;
        loop {
            let (left, right) = (0..FEISTEL_ROUNDS)
                .fold((row >> half_bits, row & mask), |(left, right), round| {
                    (right, left ^ (hash_u64(hash_u64(key, round), right) & mask))
                });
            row = left << half_bits | right;
            if row < rows {
                return row;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_computed_order_holds_each_row_once_and_mixes_them() {
        for rows in [1, 2, 1000, 4096, 5001] {
            let shuffle = Shuffle::Computed { key: 7, rows };
            let mut order: Vec<_> = (0..rows).map(|position| shuffle.row_at(position)).collect();
            let rises = order.windows(2).filter(|pair| pair[0] < pair[1]).count() as f64;
            assert!(rows < 1000 || (rises / rows as f64 - 0.5).abs() < 0.05);
            order.sort_unstable();
            assert!(order.into_iter().eq(0..rows));
        }
    }
}
