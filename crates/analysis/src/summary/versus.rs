//! The answer of a `versus` run in `summary.json`.

use record::{ArmOrder, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::change::Change;

/// How the arms compare.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Versus {
    /// The first arm that was measured.
    pub baseline: String,
    /// The arm with the most throughput within the targets, or without targets the lowest end-to-end time. Null if no
    /// arm is clearly ahead of all others.
    pub best: Option<String>,
    /// Every other arm against the baseline, at each load.
    pub arms: Vec<ArmComparison>,
    /// What `best` rests on, or why it is null.
    pub ranking: Ranking,
    pub order: ArmOrder,
    /// The smallest relative change that counts, from 0 to 1, for figures that have none of their own.
    pub threshold: f64,
    /// Some load ended before its time, as the verdict was clear.
    pub stopped_early: bool,
}

/// One arm against the baseline, at one load.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ArmComparison {
    pub arm: String,
    /// The `label` of the load.
    pub load: String,
    /// The `index` of its stage, and of the baseline's.
    pub stage: u32,
    pub baseline_stage: u32,
    pub verdict: ArmVerdict,
    pub changes: Vec<Change>,
    /// The requests that succeeded on both arms, and the number of blocks that they were in.
    pub pairs: u64,
    pub blocks: u32,
    /// Null unless both arms were sent the same text at temperature 0.
    pub agreement: Option<Agreement>,
}

words! {
    /// How an arm stands against another, over all gated figures.
    ArmVerdict {
        Better = "better",
        Worse = "worse",
        /// Every interval lies within its threshold.
        Same = "same",
        Inconclusive = "inconclusive",
    }
}

/// How far two arms gave the same replies to the same prompts. Shares are from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agreement {
    /// The pairs of replies that were compared.
    pub replies: u64,
    pub identical: f64,
    /// The share whose first 40 characters are the same.
    pub same_opening: f64,
}

/// The leading arm against its nearest rival.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ranking {
    pub outcome: RankingOutcome,
    /// The `index` of the leading arm's stage, and of its rival's.
    pub stage: Option<u32>,
    pub rival_stage: Option<u32>,
    /// The deciding figure, with the rival as its base.
    pub lead: Option<Change>,
}

words! {
    /// What came of ranking the arms.
    #[derive(Default)]
    RankingOutcome {
        /// The leader is ahead of every other arm, beyond both the noise and the threshold.
        Clear = "clear",
        /// No other arm met the targets.
        OnlyOneWithinTargets = "only_one_within_targets",
        /// The leader and its rival are within the threshold of each other.
        Tied = "tied",
        /// Noise hides the winner.
        Unclear = "unclear",
        /// Different arms lead at different loads.
        DependsOnLoad = "depends_on_load",
        NoneWithinTargets = "none_within_targets",
        /// Fewer than two arms were measured.
        #[default]
        TooFewArms = "too_few_arms",
    }
}
