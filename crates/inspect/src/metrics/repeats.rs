//! Finds the series of a page that only repeat another, so that each figure counts once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use record::{MetricKind, Quantity, Sample};

type Labels = BTreeMap<String, String>;
/// A metric's name, the bits of its bucket's bound, and the labels that say what it describes.
type Series = (Arc<str>, Option<u64>, Labels);

/// How an exporter repeats its figures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    Never,
    /// SGLang: every rank of one batch reports that batch. With priorities, a gauge's total has an empty priority,
    /// and stands beside its parts.
    PerRank,
    /// DCGM: a GPU's figures come once for each pod and each MIG instance on it.
    PerNvidiaInstance,
    /// AMD: a GPU's figures come once for each pod, and its first partition speaks for the whole.
    PerAmdPartition,
}

impl Repeats {
    /// What a series describes, and its rank among the series that describe the same. The lowest rank counts.
    fn subject(self, quantity: Quantity, mut labels: Labels) -> Option<(Labels, Vec<u64>)> {
        // Only memory is split among the parts of a GPU.
        let is_split = quantity == Quantity::GpuMemoryBytes;
        let only = |labels: &mut Labels, names: &[&str]| {
            if labels.contains_key(names[0]) {
                labels.retain(|name, _| names.contains(&name.as_str()));
            }
        };
        let mut rank = Vec::new();
        match self {
            Self::Never => {}
            Self::PerRank => {
                let is_gauge = quantity.kind() == MetricKind::Gauge;
                if is_gauge && labels.remove("priority").is_some_and(|priority| !priority.is_empty()) {
                    return None;
                }
                let names = ["pp_rank", "tp_rank", "moe_ep_rank", "attn_cp_rank"];
                rank.extend(names.map(|name| labels.remove(name).and_then(|n| n.parse().ok()).unwrap_or(0)));
            }
            Self::PerNvidiaInstance if is_split => only(&mut labels, &["UUID", "GPU_I_ID"]),
            Self::PerNvidiaInstance => only(&mut labels, &["UUID"]),
            Self::PerAmdPartition => {
                let partition = labels.get("gpu_partition_id").and_then(|id| id.parse::<u32>().ok());
                if partition.is_some_and(|id| id > 0) && !is_split {
                    return None;
                }
                only(&mut labels, &["gpu_id", "hostname", "gpu_partition_id"]);
            }
        }
        Some((labels, rank))
    }
}

/// The indexes of the `known` samples that count.
pub(super) fn first_of_each(
    samples: &[Sample],
    known: impl Iterator<Item = (usize, Quantity, Repeats)>,
) -> Vec<usize> {
    let mut chosen: HashMap<Series, (Vec<u64>, usize)> = HashMap::new();
    for (index, quantity, repeats) in known {
        let Sample { name, labels, le, .. } = &samples[index];
        let labels = serde_json::from_str(labels).unwrap_or_default();
        let Some((subject, rank)) = repeats.subject(quantity, labels) else { continue };
        let candidate = (rank, index);
        let best = chosen.entry((name.clone(), le.map(f64::to_bits), subject)).or_insert(candidate.clone());
        if candidate < *best {
            *best = candidate;
        }
    }
    chosen.into_values().map(|(_, index)| index).collect()
}
