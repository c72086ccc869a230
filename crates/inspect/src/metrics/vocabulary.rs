//! Marks the samples of a page with the quantities that they stand for, so that nothing counts twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use record::{MetricKind, Quantity, Sample};

use super::dialects::{DCGM, DIALECTS, Dialect, Layer, dcgm_value};

/// Translates all the pages of one deployment.
///
/// It remembers the best layer that any page has shown for each quantity, and leaves the others raw.
#[derive(Debug, Default)]
pub struct Vocabulary {
    best_rank: BTreeMap<Quantity, u8>,
}

impl Vocabulary {
    /// Sets `quantity` on the samples that count, and puts their values in its unit.
    pub fn translate(&mut self, samples: &mut [Sample]) {
        let present: HashSet<&str> = samples.iter().map(|sample| &*sample.name).collect();
        let mut found = Vec::new();
        for dialect in DIALECTS {
            for &(quantity, names) in dialect.names {
                if let Some(series) = first_present(dialect, quantity, names, &present) {
                    let rank = rank(dialect.layer, quantity);
                    self.best_rank.entry(quantity).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
                    found.extend(series.into_iter().map(|name| (name, quantity, rank)));
                }
            }
        }
        let meanings: HashMap<String, Quantity> = found
            .into_iter()
            .filter(|(_, quantity, rank)| self.best_rank.get(quantity) == Some(rank))
            .map(|(name, quantity, _)| (name, quantity))
            .collect();

        let mut seen = HashSet::new();
        for sample in samples {
            let Some(&quantity) = meanings.get(&*sample.name) else { continue };
            let is_gpu = sample.name.starts_with(DCGM);
            let value = if is_gpu { dcgm_value(quantity, sample.value) } else { Some(sample.value) };
            let Some(value) = value.filter(|value| value.is_finite()) else { continue };
            let gpu = is_gpu.then(|| gpu(quantity, &sample.labels)).flatten();
            let series = gpu.unwrap_or_else(|| sample.labels.clone());
            if seen.insert((sample.name.clone(), series, sample.le.map(f64::to_bits))) {
                (sample.quantity, sample.value) = (Some(quantity), value);
            }
        }
    }
}

/// The series behind the first of `names` that the page holds.
fn first_present(
    dialect: &Dialect,
    quantity: Quantity,
    names: &[&str],
    present: &HashSet<&str>,
) -> Option<Vec<String>> {
    let suffixes: &[&str] =
        if quantity.kind() == MetricKind::Histogram { &["_bucket", "_sum", "_count"] } else { &[""] };
    let families =
        names.iter().flat_map(|name| dialect.prefixes.iter().map(move |prefix| format!("{prefix}{name}")));
    families
        .map(|family| suffixes.iter().map(|suffix| format!("{family}{suffix}")).collect::<Vec<_>>())
        .find(|series| series.iter().any(|name| present.contains(name.as_str())))
}

/// The lowest rank wins. A front end counts requests best, but only an engine knows its own state.
fn rank(layer: Layer, quantity: Quantity) -> u8 {
    match layer {
        Layer::FrontEnd if quantity.kind() != MetricKind::Gauge => 0,
        Layer::Engine => 1,
        Layer::Bare => 2,
        Layer::Mirror => 3,
        Layer::FrontEnd => 4,
    }
}

/// The exporter repeats a GPU's figures for each pod and each MIG instance on it; only memory is split.
fn gpu(quantity: Quantity, labels: &str) -> Option<Arc<str>> {
    let labels: BTreeMap<String, String> = serde_json::from_str(labels).ok()?;
    let instance = labels.get("GPU_I_ID").filter(|_| quantity == Quantity::GpuMemoryBytes);
    Some(format!("{}/{}", labels.get("UUID")?, instance.map_or("", String::as_str)).into())
}

#[cfg(test)]
mod tests {
    use record::Quantity::*;

    use super::*;
    use crate::metrics::parse;

    fn known_by(vocabulary: &mut Vocabulary, lines: &[&str]) -> Vec<(Quantity, f64)> {
        let mut samples = parse(lines.join("\n").as_bytes()).unwrap();
        vocabulary.translate(&mut samples);
        assert_eq!(samples.len(), lines.len(), "what is not known stays, raw");
        samples.iter().filter_map(|sample| Some((sample.quantity?, sample.value))).collect()
    }

    fn known(lines: &[&str]) -> Vec<(Quantity, f64)> {
        known_by(&mut Vocabulary::default(), lines)
    }

    #[test]
    fn every_engine_speaks_the_same_words() {
        let table: [(Quantity, &str); 7] = [
            (
                TpotSeconds,
                "trtllm_time_per_output_token_seconds_sum tgi_request_mean_time_per_token_duration_sum",
            ),
            (
                Queued,
                "vllm:num_requests_waiting sglang:num_queue_reqs trtllm_num_requests_waiting tgi_queue_size \
                 llamacpp:requests_deferred num_requests_waiting gpustack:num_requests_waiting",
            ),
            (
                KvCacheUse,
                "vllm:kv_cache_usage_perc vllm:gpu_cache_usage_perc sglang:token_usage npu_cache_usage_perc \
                 trtllm_kv_cache_utilization dynamo_component_gpu_cache_usage_percent \
                 gpustack:kv_cache_usage_ratio llamacpp:kv_cache_usage_ratio",
            ),
            (
                OutputTokens,
                "vllm:generation_tokens_total sglang:generation_tokens_total trtllm_generation_tokens_total \
                 tgi_request_generated_tokens_sum dynamo_frontend_output_tokens_total \
                 llamacpp:tokens_predicted_total generation_tokens_total",
            ),
            (Preemptions, "vllm:num_preemptions_total sglang:num_retracted_requests_total"),
            (Requests, "vllm:request_success_total total_requests_total dynamo_frontend_requests_total"),
            (
                TtftSeconds,
                "time_to_first_token_seconds_sum dynamo_frontend_time_to_first_token_seconds_count",
            ),
        ];
        for (quantity, names) in table {
            for name in names.split_whitespace() {
                assert_eq!(known(&[&format!("{name} 1")]), [(quantity, 1.0)], "{name}");
            }
        }
    }

    #[test]
    fn an_old_name_beside_its_new_one_is_left_raw() {
        let page = [
            "vllm:gpu_cache_usage_perc 0.1",
            "vllm:kv_cache_usage_perc 0.2",
            "vllm:time_per_output_token_seconds_count 3",
            "vllm:inter_token_latency_seconds_count 4",
            "vllm:inter_token_latency_seconds_created 5",
        ];
        assert_eq!(known(&page), [(KvCacheUse, 0.2), (ItlSeconds, 4.0)]);
        assert_eq!(known(&["request_success_total 1", "trtllm_request_success_total 2"]), [(Requests, 2.0)]);
    }

    #[test]
    fn a_front_end_counts_tokens_and_its_workers_count_running_requests() {
        let mut vocabulary = Vocabulary::default();
        let front = ["dynamo_frontend_output_tokens_total 1", "dynamo_frontend_inflight_requests 2"];
        let worker = [
            "vllm:generation_tokens_total 3",
            "vllm:num_requests_running 4",
            "vllm:kv_cache_usage_perc 0.5",
            "dynamo_component_gpu_cache_usage_percent 0.6",
        ];
        assert_eq!(known_by(&mut vocabulary, &front), [(OutputTokens, 1.0), (Running, 2.0)]);
        assert_eq!(known_by(&mut vocabulary, &worker), [(Running, 4.0), (KvCacheUse, 0.5)]);
        assert_eq!(known_by(&mut vocabulary, &front), [(OutputTokens, 1.0)]);
    }

    #[test]
    fn a_mirror_of_an_engine_and_a_repeated_line_do_not_count_again() {
        let page =
            ["gpustack:prompt_tokens_total 1", "vllm:prompt_tokens_total 2", "vllm:prompt_tokens_total 3"];
        assert_eq!(known(&page), [(InputTokens, 2.0)]);
    }

    #[test]
    fn dcgm_readings_are_converted_once_for_each_gpu_and_sentinels_are_not() {
        let page = [
            r#"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{UUID="a"} 5000000000"#,
            r#"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{UUID="b"} 9223372036854775794"#,
            r#"DCGM_FI_DEV_POWER_USAGE{UUID="a",GPU_I_ID="1"} 300"#,
            r#"DCGM_FI_DEV_POWER_USAGE{UUID="a",GPU_I_ID="2"} 300"#,
            r#"DCGM_FI_DEV_POWER_USAGE{UUID="b"} 140737488355330"#,
            r#"DCGM_FI_DEV_GPU_UTIL{UUID="a"} 75"#,
            r#"DCGM_FI_DEV_GPU_UTIL{UUID="b"} 2147483634"#,
            r#"DCGM_FI_DEV_FB_USED{UUID="a"} 2"#,
        ];
        assert_eq!(
            known(&page),
            [(EnergyJoules, 5e6), (PowerWatts, 300.0), (GpuUse, 0.75), (GpuMemoryBytes, 2097152.0)]
        );
    }
}
