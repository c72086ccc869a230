//! Analyses what the server reports of its own work, and compares it with what the client saw.

mod agreement;
mod breakdown;
mod client;
mod diagnosis;
mod energy;
mod gauges;
mod histogram;
mod join;
mod page;
mod pages;
mod readings;
mod summary;
#[cfg(test)]
mod tests;
mod traffic;
mod warnings;

use record::{Entry, Phase, Quantity};

use self::agreement::{Disagreement, Received};
pub use self::breakdown::BreakdownBuilder;
pub use self::client::{ClientTimes, ClientView};
use self::diagnosis::Evidence;
use self::join::Timings;
use self::pages::Pages;
pub use self::summary::*;
use self::traffic::Traffic;
use crate::Warning;
use crate::spool::Scratch;

/// Analyses the server's side of one stage.
#[derive(Debug, Default)]
pub struct ServerAnalyzer {
    pages: Pages,
    timings: Timings,
    traffic: Traffic,
}

impl ServerAnalyzer {
    pub fn new(scratch: &Scratch) -> Self {
        Self { pages: Pages::new(scratch), timings: Timings::new(scratch), traffic: Traffic::default() }
    }

    /// Takes every entry of the stage. The ids of warm-up requests are needed to leave out their polled timings.
    pub fn push(&mut self, entry: &Entry) {
        match entry {
            Entry::Request(exchange) => {
                self.traffic.push(&exchange.request);
                self.timings.push_request(exchange);
            }
            Entry::Scrape(scrape) => self.pages.push(scrape),
            Entry::Timing { timing, .. } => self.timings.push_polled(timing),
            Entry::Stage(_) | Entry::Sent { .. } => {}
        }
    }

    /// The server's summary, its gauges over time, and warnings. The summary is `None` if it reported nothing.
    pub fn finish(self, client: &ClientView) -> (Option<ServerSummary>, ServerSeries, Vec<Warning>) {
        let Self { mut pages, timings, traffic } = self;
        let mixed = pages.remove_mixed(&traffic);
        pages.remove_balancer(client, traffic.output_tokens());
        let timed_tpot = timings.mean_tpot();
        let (timings, timings_matched) = timings.finish();
        let (counters, history) = (pages.counters(), pages.gauge_history());
        let (gauges, meters) =
            (history.summary(), pages.by_url.values().map(|page| (&page.meter, page.spans_stage())));
        let is_routed = timings.phase(Phase::Routing).is_some() && timings.phase(Phase::Queue).is_none();
        // SGLang shows its gauge as zero when it does not speculate.
        let shown_acceptance = history.stat(Quantity::SpeculativeAcceptance).filter(|rate| rate.mean > 0.0);
        let mut summary = ServerSummary {
            diagnosis: Vec::new(),
            counters,
            counter_resets: pages.by_url.values().map(|page| page.resets).sum(),
            gauges,
            // Counters cover exactly the stage, so they are preferred to the server's own moving averages.
            prefix_hit_rate: pages
                .prefix_hit_rate()
                .or(history.stat(Quantity::PrefixHitRate).map(|rate| rate.mean)),
            speculative_acceptance: pages.speculative_acceptance().or(shown_acceptance.map(|rate| rate.mean)),
            latencies_ms: pages.latencies(),
            phases_include_waits: is_routed || gauges.queued_or_prefilling.is_some(),
            timings,
            timings_matched,
            cross_check: traffic.cross_check(&counters),
            energy: energy::total(meters, if client.partial { 0 } else { traffic.output_tokens() }),
        };

        // After a restart the counters have lost a part of the stage.
        let is_comparable = !client.partial && summary.counter_resets == 0;
        let other_traffic = traffic.other_traffic(&counters, pages.busy_pages()).filter(|_| is_comparable);
        let miscounts = traffic
            .miscounts(&counters, pages.busy_pages())
            .filter(|_| is_comparable && other_traffic.is_none());
        let is_only_our_traffic = is_comparable && other_traffic.is_none();
        let received =
            Received { requests: traffic.succeeded, output_tokens: traffic.output_tokens(), timed_tpot };
        let latencies = agreement::LatencyPairs::new(&summary, client, received);
        (summary.cross_check.ttft_mean_ms, summary.cross_check.tpot_mean_ms) =
            (latencies.ttft, latencies.tpot);

        let span_s = client.span_s.filter(|span| *span > 0.0 && traffic.succeeded > 0 && !client.partial);
        let evidence = Evidence {
            server: &summary,
            client,
            requests_per_s: span_s.map(|span| traffic.succeeded as f64 / span),
            request_tokens: traffic.mean_kv_tokens(summary.prefix_hit_rate),
            kv_tokens: history.stat(Quantity::KvCapacityTokens).map(|tokens| tokens.max).or(client.kv_tokens),
            waits_while_idle: history.mostly_waits_while_idle(),
            outside_ms: latencies.outside_ms().filter(|_| other_traffic.is_none()),
        };
        if !(is_comparable && traffic.missed_our_traffic(&counters)) {
            summary.diagnosis = evidence.diagnose();
        }

        let disagreements =
            miscounts.into_iter().chain(latencies.disagreements().filter(|_| is_only_our_traffic));
        let restart = (summary.counter_resets > 0 && traffic.succeeded > 0).then(|| Disagreement {
            sentence: "The server's counters began again during the stage, as after a restart, so they miss a part of it."
                .into(),
            matters: true,
        });
        let warnings = [
            warnings::disagrees(disagreements.chain(restart).collect()),
            warnings::unplanned_cache_hits(pages.prefix_hit_rate(), client.expected_cache_share)
                .filter(|_| is_only_our_traffic),
            other_traffic,
            // If the workers' own pages gave the counts, nothing was lost with the load balancer's page.
            warnings::mixed_metrics(&mixed, &client.workers).filter(|_| counters.output_tokens.is_none()),
            warnings::inconsistent(&summary.timings),
            warnings::unavailable(&pages),
            warnings::coarse(summary.energy, &pages),
        ];
        let has_reported =
            timings_matched.is_some() || pages.by_url.values().any(|page| page.failures < page.scrapes);
        (has_reported.then_some(summary), history.series(), warnings.into_iter().flatten().collect())
    }
}
