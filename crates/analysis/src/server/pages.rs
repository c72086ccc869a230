//! Adds up all the metrics pages of a stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Nanos, Quantity, Scrape};

use super::client::ClientView;
use super::gauges::GaugeHistory;
use super::histogram::Histogram;
use super::page::Page;
use super::summary::{BucketStat, Counters, Latencies};
use super::traffic::Traffic;
use crate::spool::Scratch;

/// Pages that counted this share of our output have seen all of our requests.
const ALL_TRAFFIC_SHARE: f64 = 0.95;

#[derive(Debug, Default)]
pub(super) struct Pages {
    pub by_url: BTreeMap<Arc<str>, Page>,
    /// When the first page was asked for.
    began: Option<Nanos>,
    scratch: Scratch,
}

impl Pages {
    pub fn new(scratch: &Scratch) -> Self {
        Self { scratch: scratch.clone(), ..Self::default() }
    }

    pub fn push(&mut self, scrape: &Scrape) {
        self.began.get_or_insert(scrape.at);
        self.by_url.entry(scrape.source.clone()).or_insert_with(|| Page::new(&self.scratch)).push(scrape);
    }

    /// Takes out the pages that several servers answered in turn, and returns their URLs.
    pub fn remove_mixed(&mut self, traffic: &Traffic) -> Vec<String> {
        let mixed = self
            .by_url
            .extract_if(.., |_, page| page.is_mixed(traffic.has_failures(), traffic.max_output_tokens()));
        mixed.map(|(url, _)| url.to_string()).collect()
    }

    /// Takes out the page at the load's own URL if other pages already count all of our work. It is then a load
    /// balancer's, and would count one worker twice.
    pub fn remove_balancer(&mut self, client: &ClientView, our_tokens: u64) {
        let tokens = |page: &Page| page.change(Quantity::OutputTokens).unwrap_or(0.0);
        let others = self.by_url.iter().filter(|(url, _)| !client.is_own_page(url));
        let elsewhere: f64 = others.map(|(_, page)| tokens(page)).sum();
        if our_tokens > 0 && elsewhere >= ALL_TRAFFIC_SHARE * our_tokens as f64 {
            self.by_url.retain(|url, page| !client.is_own_page(url) || tokens(page) == 0.0);
        }
    }

    pub fn gauge_history(&self) -> GaugeHistory {
        let pages = self.by_url.values().map(|page| &page.readings);
        GaugeHistory::of(pages, self.began.unwrap_or_default(), &self.scratch)
    }

    /// A counter's change over the stage; `None` if a page that has it missed either end.
    fn change(&self, quantity: Quantity) -> Option<f64> {
        let changes = self
            .by_url
            .values()
            .filter_map(|page| page.change(quantity).map(|change| page.spans_stage().then_some(change)));
        changes.reduce(|a, b| Some(a? + b?))?
    }

    /// How many pages saw generated tokens.
    pub fn busy_pages(&self) -> usize {
        let busy = |page: &&Page| page.change(Quantity::OutputTokens).is_some_and(|tokens| tokens > 0.0);
        self.by_url.values().filter(busy).count()
    }

    pub fn counters(&self) -> Counters {
        let count = |quantity| self.change(quantity).map(|change| change.round() as u64);
        Counters {
            requests: count(Quantity::Requests),
            input_tokens: self.input_tokens().map(|tokens| tokens.round() as u64),
            output_tokens: count(Quantity::OutputTokens),
            preemptions: count(Quantity::Preemptions),
            draft_tokens: count(Quantity::DraftTokens),
            accepted_tokens: count(Quantity::AcceptedTokens),
        }
    }

    fn input_tokens(&self) -> Option<f64> {
        Some(
            self.change(Quantity::InputTokens)? + self.change(Quantity::UncountedCachedTokens).unwrap_or(0.0),
        )
    }

    pub fn prefix_hit_rate(&self) -> Option<f64> {
        let hits = self.change(Quantity::PrefixHits);
        let lookups = || Some(hits? + self.change(Quantity::PrefixMisses)?);
        let cached = self.change(Quantity::CachedTokens).or(self.change(Quantity::UncountedCachedTokens));
        ratio(hits, self.change(Quantity::PrefixQueries))
            .or_else(|| ratio(cached, self.input_tokens()))
            .or_else(|| ratio(hits, lookups()))
    }

    pub fn speculative_acceptance(&self) -> Option<f64> {
        ratio(self.change(Quantity::AcceptedTokens), self.change(Quantity::DraftTokens))
    }

    pub fn latencies(&self) -> Latencies {
        Latencies {
            ttft: self.latency(Quantity::TtftSeconds),
            itl: self.latency(Quantity::ItlSeconds),
            tpot: self.latency(Quantity::TpotSeconds),
            e2e: self.latency(Quantity::E2eSeconds),
            queue: self.latency(Quantity::QueueSeconds),
            prefill: self.latency(Quantity::PrefillSeconds),
            decode: self.latency(Quantity::DecodeSeconds),
            kv_transfer: self.latency(Quantity::KvTransferSeconds),
        }
    }

    fn latency(&self, quantity: Quantity) -> Option<BucketStat> {
        let mut histogram = Histogram::default();
        for (name, le, change) in self.by_url.values().flat_map(|page| page.changes(quantity)) {
            histogram.add(name, le, change);
        }
        histogram.stat_ms()
    }
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole?).filter(|ratio| ratio.is_finite())
}
