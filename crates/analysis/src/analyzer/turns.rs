//! Groups requests by their turn: one by one at first, and in ranges that double in length for long sessions.

/// This many turns have a group of their own.
pub(crate) const SINGLE_TURNS: u8 = 32;

/// A turn from 0 in one byte: itself if it is below [`SINGLE_TURNS`], and then one value for each doubling.
pub(super) fn turn_group(turn: u32) -> u8 {
    match u8::try_from(turn) {
        Ok(turn @ ..SINGLE_TURNS) => turn,
        _ => SINGLE_TURNS + (turn / u32::from(SINGLE_TURNS)).ilog2() as u8,
    }
}

/// The index of the range that holds a [`turn_group`].
pub(super) fn range_index(group: u8) -> usize {
    match group.checked_sub(SINGLE_TURNS) {
        Some(doublings) => range_index(SINGLE_TURNS - 1) + 1 + usize::from(doublings),
        None => group.checked_ilog2().map_or(0, |log| log as usize + 1),
    }
}

/// The first and last turn of each range, from 1, for sessions of up to `turns`: 1, 2, 3 to 4, 5 to 8 and so on.
pub(super) fn ranges(turns: u32) -> impl Iterator<Item = (u32, u32)> {
    let next =
        move |&(_, last): &(u32, u32)| (last < turns).then(|| (last + 1, last.saturating_mul(2).min(turns)));
    std::iter::successors(Some((1, 1)), next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_turn_falls_in_the_range_that_names_it() {
        let all: Vec<_> = ranges(u32::MAX).collect();
        for turn in (1..3000).chain([1 << 31, (1 << 31) + 1, u32::MAX]) {
            let (first, last) = all[range_index(turn_group(turn - 1))];
            assert!((first..=last).contains(&turn), "{turn}");
        }
    }
}
