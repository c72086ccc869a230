//! What the server says of its own work, set beside what the client saw.

mod breakdown;
mod diagnosis;
mod energy;
mod histogram;
mod join;
mod page;
mod pages;
mod summary;
#[cfg(test)]
mod tests;
mod traffic;

use record::{Entry, excerpt};

pub use self::breakdown::BreakdownBuilder;
use self::diagnosis::Evidence;
use self::join::Timings;
use self::pages::Pages;
pub use self::summary::*;
use self::traffic::Traffic;
use crate::{Stat, Warning, WarningCode};

/// The client's figures for a stage. The analyzer counts requests and tokens itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClientView {
    pub ttft_ms: Option<Stat>,
    /// Seconds from the stage's first send to its last token.
    pub span_s: Option<f64>,
    /// The entries are only part of a sharded run, so the server also counts the other shards' requests.
    pub partial: bool,
}

/// Analyses the server's side of one stage.
#[derive(Debug, Default)]
pub struct ServerAnalyzer {
    pages: Pages,
    timings: Timings,
    traffic: Traffic,
}

impl ServerAnalyzer {
    /// Takes every entry of the stage, warm-up too: its ids keep its polled timings out of the phases.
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

    /// There is no summary of a server that said nothing.
    pub fn finish(self, client: &ClientView) -> (Option<ServerSummary>, ServerSeries, Vec<Warning>) {
        let Self { pages, timings, traffic } = self;
        let (timings, timings_matched) = timings.finish();
        let counters = pages.counters();
        let meters = pages.by_url.values().map(|page| (&page.meter, page.is_whole()));
        let mut summary = ServerSummary {
            diagnosis: Vec::new(),
            counters,
            counter_resets: pages.by_url.values().map(|page| page.resets).sum(),
            gauges: pages.gauges(),
            prefix_hit_rate: pages.prefix_hit_rate(),
            speculative_acceptance: pages.speculative_acceptance(),
            latencies_ms: pages.latencies(),
            timings,
            timings_matched,
            cross_check: traffic.cross_check(&counters),
            energy: energy::total(meters, if client.partial { 0 } else { traffic.output_tokens() }),
        };

        // Behind a load balancer each scrape may reach another replica: counters jump, and prove nothing.
        let is_comparable = !client.partial && summary.counter_resets == 0;
        let other_traffic = traffic.other_traffic(&counters, pages.busy_pages()).filter(|_| is_comparable);
        let span_s = client.span_s.filter(|span| *span > 0.0 && traffic.succeeded > 0 && !client.partial);
        let rate = span_s.map(|span| traffic.succeeded as f64 / span);
        let evidence = Evidence::new(&summary, client.ttft_ms.map(|ttft| ttft.mean), rate);
        (summary.cross_check.ttft_mean_ms, summary.diagnosis) =
            (evidence.ttft_pair(), evidence.diagnose(other_traffic.is_none()));

        let warnings = [
            other_traffic,
            inconsistent(&summary.timings),
            unavailable(&pages),
            coarse(summary.energy, &pages),
        ];
        let has_said =
            timings_matched.is_some() || pages.by_url.values().any(|page| page.failures < page.scrapes);
        (has_said.then_some(summary), pages.series(), warnings.into_iter().flatten().collect())
    }
}

fn inconsistent(timings: &Breakdown) -> Option<Warning> {
    let describe = |rule: &RuleCount| format!("{} in {} (such as {})", rule.rule, rule.count, rule.example);
    let rules: Vec<String> = timings.broken_rules.iter().map(describe).collect();
    let (broken, all) = (timings.timings_inconsistent, timings.timings_checked);
    (broken > 0).then(|| {
        Warning::new(
            WarningCode::ServerTimingsInconsistent,
            format!("{broken} of the server's {all} timing records break a rule: {}.", rules.join("; ")),
            "Treat the phases with care. Check that the workers' clocks agree, and that \
             perf_metrics_max_requests is large enough on each of them.",
        )
    })
}

fn unavailable(pages: &Pages) -> Option<Warning> {
    let failed = pages.by_url.iter().filter_map(|(url, page)| {
        let why = excerpt(page.first_failure.as_ref()?, 200);
        Some(format!("{url} could not be read {} time(s): {why}", page.failures))
    });
    let failed: Vec<String> = failed.collect();
    (!failed.is_empty()).then(|| {
        Warning::new(
            WarningCode::MetricsUnavailable,
            format!("{}.", failed.join("; ")),
            "The client's figures stand, but some of the server's may be missing. Check the page with curl, \
             or name the right one with --metrics-url.",
        )
    })
}

fn coarse(energy: Option<Energy>, pages: &Pages) -> Option<Warning> {
    let is_frozen = pages.by_url.values().any(|page| page.meter.is_frozen());
    let updates = if is_frozen { 0 } else { energy.filter(|energy| energy.coarse)?.updates };
    Some(Warning::new(
        WarningCode::CoarseEnergySamples,
        format!(
            "The GPU readings changed {updates} time(s) during the stage, too seldom to give its energy."
        ),
        "Run for longer, or start dcgm-exporter with -c 1000: by default it refreshes every 30 s.",
    ))
}
