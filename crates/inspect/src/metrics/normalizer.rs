//! Labels the samples of a page with the quantities that they measure, so that nothing counts twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use record::{MetricKind, Quantity, Sample};

use super::duplicates::deduplicate;
use super::naming::{Layer, NAMING_SCHEMES, NamingScheme};

/// Maps the metrics of one deployment to quantities, across all its pages.
///
/// Several layers may publish one quantity. It remembers the best layer that any page has shown for each quantity,
/// and leaves the samples of other layers unlabelled.
#[derive(Debug, Default)]
pub struct Normalizer {
    best_precedence: BTreeMap<Quantity, u8>,
}

impl Normalizer {
    /// Sets `quantity` on the samples that count, and puts their values in its unit.
    pub fn translate(&mut self, samples: &mut [Sample]) {
        let present: HashSet<&str> = samples.iter().map(|sample| &*sample.name).collect();
        let mut found = Vec::new();
        for scheme in NAMING_SCHEMES {
            for &(quantity, names) in scheme.names {
                if let Some(series) = first_present(scheme, quantity, names, &present) {
                    let precedence = precedence(scheme.layer, quantity);
                    self.best_precedence
                        .entry(quantity)
                        .and_modify(|best| *best = precedence.min(*best))
                        .or_insert(precedence);
                    found.extend(series.into_iter().map(|name| (name, quantity, precedence, scheme)));
                }
            }
        }
        let meanings: HashMap<String, (Quantity, &NamingScheme)> = found
            .into_iter()
            .filter(|(_, quantity, precedence, _)| self.best_precedence.get(quantity) == Some(precedence))
            .map(|(name, quantity, _, scheme)| (name, (quantity, scheme)))
            .collect();

        let converted = |sample: &Sample| {
            let &(quantity, scheme) = meanings.get(&*sample.name)?;
            let convert = |value| (scheme.convert)(quantity, value);
            // Of a histogram, only the sum and the buckets' bounds have a unit.
            let is_count = quantity.kind() == MetricKind::Histogram && !sample.name.ends_with("_sum");
            let value = if is_count { sample.value } else { convert(sample.value)? };
            let le = sample.le.map(|bound| convert(bound).unwrap_or(bound));
            value
                .is_finite()
                .then(|| (Sample { quantity: Some(quantity), value, le, ..sample.clone() }, scheme))
        };
        let known = samples.iter().enumerate().filter_map(|(index, sample)| {
            let (sample, scheme) = converted(sample)?;
            Some((index, sample.quantity?, scheme.duplication))
        });
        for index in deduplicate(samples, known) {
            if let Some((sample, _)) = converted(&samples[index]) {
                samples[index] = sample;
            }
        }
    }
}

/// The series behind the first of `names` that the page holds.
fn first_present(
    scheme: &NamingScheme,
    quantity: Quantity,
    names: &[&str],
    present: &HashSet<&str>,
) -> Option<Vec<String>> {
    let suffixes: &[&str] =
        if quantity.kind() == MetricKind::Histogram { &["_bucket", "_sum", "_count"] } else { &[""] };
    let families =
        names.iter().flat_map(|name| scheme.prefixes.iter().map(move |prefix| format!("{prefix}{name}")));
    families
        .map(|family| suffixes.iter().map(|suffix| format!("{family}{suffix}")).collect::<Vec<_>>())
        .find(|series| series.iter().any(|name| present.contains(name.as_str())))
}

/// The lowest number wins. A front end has the best counters and histograms, because it sees each request once. Only
/// an engine knows its own state, so it has the best gauges.
fn precedence(layer: Layer, quantity: Quantity) -> u8 {
    match layer {
        Layer::FrontEnd if quantity.kind() != MetricKind::Gauge => 0,
        Layer::Engine => 1,
        Layer::Unprefixed => 2,
        Layer::SecondHand => 3,
        Layer::FrontEnd => 4,
    }
}

#[cfg(test)]
mod tests {
    use record::Quantity::*;

    use super::*;
    use crate::metrics::parse;

    fn known_by(normalizer: &mut Normalizer, lines: &[&str]) -> Vec<(Quantity, f64)> {
        let mut samples = parse(lines.join("\n").as_bytes()).unwrap();
        normalizer.translate(&mut samples);
        assert_eq!(samples.len(), lines.len(), "what is not known stays, raw");
        samples.iter().filter_map(|sample| Some((sample.quantity?, sample.value))).collect()
    }

    fn known(lines: &[&str]) -> Vec<(Quantity, f64)> {
        known_by(&mut Normalizer::default(), lines)
    }

    #[test]
    fn each_engines_names_map_to_the_same_quantities() {
        let table: [(Quantity, &str); 7] = [
            (
                TpotSeconds,
                "trtllm_time_per_output_token_seconds_sum tgi_request_mean_time_per_token_duration_sum \
                 sglang:request_time_per_output_token_seconds_sum",
            ),
            (
                Queued,
                "vllm:num_requests_waiting sglang:num_queue_reqs trtllm_num_requests_waiting tgi_queue_size \
                 llamacpp:requests_deferred num_requests_waiting gpustack:num_requests_waiting \
                 lmdeploy:num_requests_waiting lmdeploy:num_api_requests_waiting ray_vllm:num_requests_waiting",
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
                 llamacpp:tokens_predicted_total generation_tokens_total lmdeploy:generation_tokens_total \
                 ray_vllm_generation_tokens_total litellm_output_tokens_metric_total",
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
        let mut normalizer = Normalizer::default();
        let front = ["dynamo_frontend_output_tokens_total 1", "dynamo_frontend_inflight_requests 2"];
        let worker = [
            "vllm:generation_tokens_total 3",
            "vllm:num_requests_running 4",
            "vllm:kv_cache_usage_perc 0.5",
            "dynamo_component_gpu_cache_usage_percent 0.6",
        ];
        assert_eq!(known_by(&mut normalizer, &front), [(OutputTokens, 1.0), (InFlight, 2.0)]);
        assert_eq!(known_by(&mut normalizer, &worker), [(Running, 4.0), (KvCacheUse, 0.5)]);
        assert_eq!(known_by(&mut normalizer, &front), [(OutputTokens, 1.0), (InFlight, 2.0)]);
    }

    #[test]
    fn a_republished_metric_and_a_repeated_line_do_not_count_again() {
        let page =
            ["gpustack:prompt_tokens_total 1", "vllm:prompt_tokens_total 2", "vllm:prompt_tokens_total 3"];
        assert_eq!(known(&page), [(InputTokens, 2.0)]);
    }

    #[test]
    fn sglangs_ranks_count_once_for_each_replica_and_its_priorities_once_in_all() {
        let retracted = |dp, tp| {
            format!(r#"sglang:num_retracted_requests_total{{dp_rank="{dp}",tp_rank="{tp}"}} {}"#, 3 + dp)
        };
        let page: Vec<_> = (0..16).rev().map(|rank| retracted(rank / 8, rank)).collect();
        let page: Vec<_> = page.iter().map(String::as_str).collect();
        assert_eq!(known(&page), [(Preemptions, 4.0), (Preemptions, 3.0)]);

        let page = [
            r#"sglang:num_queue_reqs{priority="5"} 1"#,
            r#"sglang:num_queue_reqs{priority=""} 3"#,
            r#"sglang:num_requests_total{priority="5"} 7"#,
            r#"sglang:num_requests_total{priority=""} 9"#,
        ];
        assert_eq!(known(&page), [(Queued, 3.0), (Requests, 7.0), (Requests, 9.0)]);
    }

    #[test]
    fn a_histogram_in_milliseconds_keeps_its_counts() {
        let page = "sglang:kv_transfer_latency_ms_bucket{le=\"50\"} 4\nsglang:kv_transfer_latency_ms_sum 120";
        let mut samples = parse(page.as_bytes()).unwrap();
        Normalizer::default().translate(&mut samples);
        assert_eq!(
            [(samples[0].le, samples[0].value), (samples[1].le, samples[1].value)],
            [(Some(0.05), 4.0), (None, 0.12)]
        );
    }

    #[test]
    fn a_negative_figure_is_no_measurement() {
        assert_eq!(known(&["vllm:gpu_prefix_cache_hit_rate -1", "vllm:num_requests_running -1"]), []);
    }

    #[test]
    fn amds_readings_are_converted_once_for_each_gpu() {
        let page = [
            r#"amd_gpu_power_usage{gpu_id="0",gpu_partition_id="0",pod="a"} 640"#,
            r#"amd_gpu_power_usage{gpu_id="0",gpu_partition_id="0",pod="b"} 640"#,
            r#"amd_gpu_power_usage{gpu_id="1",gpu_partition_id="1"} 640"#,
            r#"amd_gpu_power_usage{gpu_id="8",gpu_partition_id="NA"} 65535"#,
            r#"amd_gpu_package_power{gpu_id="0",gpu_partition_id="0"} 655"#,
            r#"amd_gpu_energy_consumed{gpu_id="0"} 5000000"#,
            r#"amd_gpu_gfx_activity{gpu_id="0"} 50"#,
            r#"amd_gpu_used_vram{gpu_id="1",gpu_partition_id="1"} 2"#,
        ];
        assert_eq!(
            known(&page),
            [(PowerWatts, 640.0), (EnergyJoules, 5.0), (GpuUse, 0.5), (GpuMemoryBytes, 2097152.0)]
        );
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
