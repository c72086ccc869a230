//! Spreads sessions over the replicas of a server.

/// Each round of `replicas` sessions gives every replica one, in an order that changes from round to round.
///
/// A fixed order would fall into step with whatever else repeats, such as adapters or the rows of a file, and each
/// replica would see only some of them.
pub(crate) fn replica_of(ordinal: u64, replicas: u64) -> u32 {
    // The finalizer of SplitMix64. It maps round 0 to 0.
    let mut shift = ordinal / replicas;
    for (bits, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        shift = (shift ^ (shift >> bits)).wrapping_mul(factor);
    }
    ((ordinal % replicas + shift % replicas) % replicas) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_get_equal_shares_of_anything_that_repeats() {
        for replicas in 2..=8 {
            for round in 0..50 {
                let mut chosen: Vec<u32> =
                    (0..replicas).map(|at| replica_of(round * replicas + at, replicas)).collect();
                chosen.sort_unstable();
                assert!(chosen.into_iter().eq(0..replicas as u32));
            }
            for period in 2..=8 {
                let on_first = (0..1000 * replicas).filter(|n| replica_of(n * period, replicas) == 0).count();
                assert!((850..1150).contains(&on_first), "{on_first} of {replicas} at every {period}");
            }
        }
    }
}
