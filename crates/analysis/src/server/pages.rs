//! Adds up all the metrics pages of a stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Moment, Nanos, Quantity, Scrape};

use super::histogram::Histogram;
use super::page::Page;
use super::summary::{BucketStat, Counters, Gauges, Latencies, ServerPoint, ServerSeries};
use crate::Stat;

const MAX_POINTS: usize = 600;

#[derive(Debug, Default)]
pub(super) struct Pages {
    pub by_url: BTreeMap<Arc<str>, Page>,
    /// When the first page was asked for.
    began: Option<Nanos>,
    /// The values of each gauge while the load ran.
    gauges: BTreeMap<Quantity, Vec<f64>>,
    points: Vec<ServerPoint>,
}

impl Pages {
    pub fn push(&mut self, scrape: &Scrape) {
        let began = *self.began.get_or_insert(scrape.at);
        let page = self.by_url.entry(scrape.source.clone()).or_default();
        if !page.push(scrape) {
            return;
        }
        let mut fresh: Vec<Quantity> = page.gauges.iter().map(|(quantity, _)| *quantity).collect();
        fresh.sort_unstable();
        fresh.dedup();
        let charted =
            [Quantity::Running, Quantity::Queued, Quantity::QueuedOrPrefilling, Quantity::KvCacheUse];
        if charted.iter().any(|quantity| fresh.contains(quantity)) {
            self.points.push(ServerPoint {
                at_s: (scrape.at - began).secs().max(0.0),
                queued: self.now(Quantity::Queued).or_else(|| self.now(Quantity::QueuedOrPrefilling)),
                running: self.now(Quantity::Running),
                kv_cache_use: self.now(Quantity::KvCacheUse),
            });
        }
        if scrape.moment == Moment::During {
            for quantity in fresh {
                let value = self.now(quantity);
                self.gauges.entry(quantity).or_default().extend(value);
            }
        }
    }

    /// A gauge's latest value over all labels and pages.
    fn now(&self, quantity: Quantity) -> Option<f64> {
        let series = self.by_url.values().flat_map(|page| &page.gauges);
        let values = series.filter(|(of, _)| *of == quantity).map(|(_, value)| *value);
        match quantity {
            // One full cache holds up its requests however empty the others are.
            Quantity::KvCacheUse => values.reduce(f64::max),
            Quantity::GpuUse | Quantity::PrefixHitRate | Quantity::SpeculativeAcceptance => {
                Stat::of(values).map(|stat| stat.mean)
            }
            _ => values.reduce(|a, b| a + b),
        }
    }

    fn gauge(&self, quantity: Quantity) -> Option<Stat> {
        Stat::of(self.gauges.get(&quantity)?.iter().copied())
    }

    /// A counter's change over the stage; `None` if a page that has it missed either end.
    fn change(&self, quantity: Quantity) -> Option<f64> {
        let changes = self
            .by_url
            .values()
            .filter_map(|page| page.change(quantity).map(|change| page.is_whole().then_some(change)));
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
            input_tokens: count(Quantity::InputTokens),
            output_tokens: count(Quantity::OutputTokens),
            preemptions: count(Quantity::Preemptions),
            draft_tokens: count(Quantity::DraftTokens),
            accepted_tokens: count(Quantity::AcceptedTokens),
        }
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            running: self.gauge(Quantity::Running),
            queued: self.gauge(Quantity::Queued),
            queued_or_prefilling: self.gauge(Quantity::QueuedOrPrefilling),
            kv_cache_use: self.gauge(Quantity::KvCacheUse),
            gpu_use: self.gauge(Quantity::GpuUse),
            gpu_memory_bytes: self.gauge(Quantity::GpuMemoryBytes),
        }
    }

    /// Counters cover exactly the stage, so they go before the server's own running figure.
    pub fn prefix_hit_rate(&self) -> Option<f64> {
        let hits = self.change(Quantity::PrefixHits);
        let lookups = || Some(hits? + self.change(Quantity::PrefixMisses)?);
        ratio(hits, self.change(Quantity::PrefixQueries))
            .or_else(|| ratio(self.change(Quantity::CachedTokens), self.change(Quantity::InputTokens)))
            .or_else(|| ratio(hits, lookups()))
            .or_else(|| Some(self.gauge(Quantity::PrefixHitRate)?.mean))
    }

    pub fn speculative_acceptance(&self) -> Option<f64> {
        ratio(self.change(Quantity::AcceptedTokens), self.change(Quantity::DraftTokens))
            // SGLang shows this gauge as zero when it does not speculate.
            .or_else(|| Some(self.gauge(Quantity::SpeculativeAcceptance)?.mean).filter(|rate| *rate > 0.0))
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
        }
    }

    fn latency(&self, quantity: Quantity) -> Option<BucketStat> {
        let mut histogram = Histogram::default();
        for (name, le, change) in self.by_url.values().flat_map(|page| page.changes(quantity)) {
            histogram.add(name, le, change);
        }
        histogram.stat_ms()
    }

    pub fn series(mut self) -> ServerSeries {
        let highest = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
        let merge = |a: ServerPoint, b: ServerPoint| ServerPoint {
            at_s: a.at_s,
            queued: highest(a.queued, b.queued),
            running: highest(a.running, b.running),
            kv_cache_use: highest(a.kv_cache_use, b.kv_cache_use),
        };
        self.points.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        let groups = self.points.chunks(self.points.len().div_ceil(MAX_POINTS).max(1));
        ServerSeries { points: groups.filter_map(|group| group.iter().copied().reduce(merge)).collect() }
    }
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole?).filter(|ratio| ratio.is_finite())
}
