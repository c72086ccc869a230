//! Finds the series of a page that only duplicate another, so that each figure counts once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use record::{MetricKind, Quantity, Sample};

type Labels = BTreeMap<String, String>;
/// A metric's name, the bits of its bucket's bound, and the labels that say what it describes.
type Series = (Arc<str>, Option<u64>, Labels);

/// The way in which an exporter publishes one figure several times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duplication {
    Never,
    /// SGLang: all the parallel ranks that work on one batch report the same figures. With priority scheduling, a
    /// gauge has a series for each priority, and one with an empty priority that holds their total.
    PerRank,
    /// DCGM: a GPU's figures come once for each pod and each MIG instance on it.
    PerNvidiaInstance,
    /// AMD: a GPU's figures come once for each pod, and partition 0 reports those of the whole GPU.
    PerAmdPartition,
}

impl Duplication {
    /// The labels that identify what a series measures, and its parallel ranks. Among series with the same identity,
    /// the one with the lowest ranks counts. `None` for a series that never counts.
    fn identity(self, quantity: Quantity, mut labels: Labels) -> Option<(Labels, Vec<u64>)> {
        // Only memory is split among the parts of a GPU.
        let is_split = quantity == Quantity::GpuMemoryBytes;
        // Drops all other labels, if the series has the first of `names`.
        let keep_only = |labels: &mut Labels, names: &[&str]| {
            if labels.contains_key(names[0]) {
                labels.retain(|name, _| names.contains(&name.as_str()));
            }
        };
        let mut ranks = Vec::new();
        match self {
            Self::Never => {}
            Self::PerRank => {
                let is_gauge = quantity.kind() == MetricKind::Gauge;
                if is_gauge && labels.remove("priority").is_some_and(|priority| !priority.is_empty()) {
                    return None;
                }
                let names = ["pp_rank", "tp_rank", "moe_ep_rank", "attn_cp_rank"];
                ranks.extend(names.map(|name| labels.remove(name).and_then(|n| n.parse().ok()).unwrap_or(0)));
            }
            Self::PerNvidiaInstance if is_split => keep_only(&mut labels, &["UUID", "GPU_I_ID"]),
            Self::PerNvidiaInstance => keep_only(&mut labels, &["UUID"]),
            Self::PerAmdPartition => {
                let partition = labels.get("gpu_partition_id").and_then(|id| id.parse::<u32>().ok());
                if partition.is_some_and(|id| id > 0) && !is_split {
                    return None;
                }
                keep_only(&mut labels, &["gpu_id", "hostname", "gpu_partition_id"]);
            }
        }
        Some((labels, ranks))
    }
}

/// The indexes of the samples that count. `known` gives the index, quantity and duplication of each sample with a
/// known name.
pub(super) fn deduplicate(
    samples: &[Sample],
    known: impl Iterator<Item = (usize, Quantity, Duplication)>,
) -> Vec<usize> {
    let mut chosen: HashMap<Series, (Vec<u64>, usize)> = HashMap::new();
    for (index, quantity, duplication) in known {
        let Sample { name, labels, le, .. } = &samples[index];
        let labels = serde_json::from_str(labels).unwrap_or_default();
        let Some((identity, ranks)) = duplication.identity(quantity, labels) else { continue };
        let candidate = (ranks, index);
        let best = chosen.entry((name.clone(), le.map(f64::to_bits), identity)).or_insert(candidate.clone());
        if candidate < *best {
            *best = candidate;
        }
    }
    chosen.into_values().map(|(_, index)| index).collect()
}
