//! When a run may look at its verdict, and how each look shares the rate of false alarms.

use crate::noise::ALPHA;

/// The numbers of rounds after which a run looks.
const LOOKS: [u32; 7] = [8, 12, 16, 24, 32, 48, 64];

/// Whether a run that may stop early looks at its verdict after this many rounds.
pub fn is_look(rounds: u32) -> bool {
    LOOKS.contains(&rounds)
}

/// How a verdict came to be taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    /// At the end of a run that could not stop early.
    Only,
    Early,
    /// At the end of a run that could have stopped early.
    Last,
}

impl Look {
    /// Its error rate. Those of all the looks of a run add up to `ALPHA`, so the intervals hold wherever it stops.
    pub fn alpha(self) -> f64 {
        match self {
            Self::Only => ALPHA,
            Self::Early => ALPHA / 2.0 / LOOKS.len() as f64,
            Self::Last => ALPHA / 2.0,
        }
    }
}
