//! The workers behind one URL: where they are, and how many of them share the requests.

use net::Endpoint;
use serde_json::Value;

use super::pages::Pages;
use crate::engines::Page;

const MAX_WORKERS: usize = 1024;
/// How much is kept of a worker's address that is not a valid URL.
const MAX_URL_CHARS: usize = 200;

/// The URLs that a router lists for its workers, without credentials.
pub(super) fn urls(pages: &Pages) -> Vec<String> {
    let url = |worker: &Value| {
        // A router lists each data-parallel rank of a worker as `URL@RANK`.
        let text = worker["url"].as_str()?;
        let ranked = text.rsplit_once('@').filter(|(_, rank)| rank.parse::<u32>().is_ok());
        let text = ranked.map_or(text, |(url, _)| url);
        Some(
            Endpoint::parse(text)
                .map_or_else(|_| record::excerpt(text, MAX_URL_CHARS), |endpoint| endpoint.to_string()),
        )
    };
    let mut urls: Vec<String> =
        pages.items((Page::Workers, "/workers")).iter().take(MAX_WORKERS).filter_map(url).collect();
    urls.sort();
    urls.dedup();
    urls
}

/// How many of Dynamo's workers decode for each model. The front end states its limits for one worker, so they are
/// multiplied by this. The list does not say which model a worker serves, so the count is unknown if there are
/// several models and more workers than models.
pub(super) fn decode_worker_count(pages: &Pages, models: usize) -> Option<u64> {
    let decodes = |instance: &&Value| {
        let component = instance["component"].as_str().unwrap_or_default();
        instance["endpoint"] == "generate"
            && !["prefill", "encode", "router", "processor"].iter().any(|role| component.contains(role))
    };
    match pages.items((Page::Instances, "/instances")).iter().filter(decodes).count() {
        count if count <= models => Some(1),
        count => (models == 1).then_some(count as u64),
    }
}
