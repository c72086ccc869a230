//! The size of the KV cache, which vLLM states only in the labels of one series.

use record::Sample;
use serde_json::Value;

/// `None` unless the page describes exactly one engine.
pub fn stated_kv_tokens(page: &[Sample]) -> Option<u64> {
    let mut configs = page.iter().filter(|sample| &*sample.name == "vllm:cache_config_info");
    let config = configs.next().filter(|_| configs.next().is_none())?;
    let labels: Value = serde_json::from_str(&config.labels).ok()?;
    let number = |name: &str| labels[name].as_str()?.parse::<u64>().ok();
    let of_blocks = || number("num_gpu_blocks")?.checked_mul(number("block_size")?);
    number("kv_cache_size_tokens").or_else(of_blocks).filter(|&tokens| tokens > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stated(engines: &[&str]) -> Option<u64> {
        let name = "vllm:cache_config_info";
        let sample = |labels: &&str| Sample {
            name: name.into(),
            labels: (*labels).into(),
            le: None,
            value: 1.0,
            quantity: None,
        };
        stated_kv_tokens(&engines.iter().map(sample).collect::<Vec<_>>())
    }

    #[test]
    fn the_size_is_stated_or_is_that_of_the_blocks() {
        let blocks = r#"{"block_size": "16", "num_gpu_blocks": "400", "kv_cache_size_tokens": "None"}"#;
        assert_eq!([stated(&[blocks]), stated(&[&blocks.replace("None", "900")])], [Some(6400), Some(900)]);
        assert_eq!([stated(&[]), stated(&[blocks, blocks])], [None, None]);
    }
}
