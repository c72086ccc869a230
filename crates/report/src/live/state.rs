//! What the display knows of the running stage, kept in bounded memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use analysis::Metric;
use record::{Entry, ErrorKind, Exchange, Nanos, Outcome, Planned, Quantity, Scrape, StageRecord};
use record::{excerpt, printable};

use super::line;
use super::trend::{Points, Trend};

/// Latencies are the median of this many of the latest requests.
const RECENT: usize = 200;
/// Throughput is the mean of this many of the latest bins.
const RECENT_BINS: usize = 20;

#[derive(Default)]
pub struct State {
    pub stages: Option<u32>,
    /// A stage, and how many requests it will measure.
    pub expected: Option<(u32, u64)>,
    /// A line for each stage that ended since these were last taken.
    pub finished: Vec<String>,
    stage: Option<Stage>,
}

/// Everything that one frame shows.
#[derive(Debug, Default)]
pub struct Status {
    /// Such as `stage 2/5`; `None` for a run's only stage.
    pub position: Option<String>,
    pub model: String,
    pub load: String,
    pub elapsed_s: f64,
    pub warming_up: bool,
    /// Its duration is over, and requests are still in flight.
    pub draining: bool,
    pub ended: bool,
    pub fraction: Option<f64>,
    pub left_s: Option<f64>,
    pub done: u64,
    pub expected: Option<u64>,
    pub failed: u64,
    /// Each kind's count and latest message, the commonest first.
    pub errors: Vec<(ErrorKind, u64, String)>,
    pub in_flight: usize,
    /// How long the oldest request in flight has been.
    pub oldest_ms: Option<f64>,
    pub tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub server: Gauges,
    /// The 99th percentiles of the latest requests' send lag, read lag and stall.
    pub client_ms: [Option<f64>; 3],
    pub throughput: Points,
    pub ttft: Points,
    pub tpot: Points,
    pub flight: Points,
    pub queue: Points,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Gauges {
    pub running: Option<f64>,
    pub queued: Option<f64>,
    pub kv_use: Option<f64>,
}

#[derive(Default)]
struct Recent(VecDeque<f64>);

impl Recent {
    fn add(&mut self, value: f64) {
        if self.0.len() == RECENT {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        let mut values = Vec::from(self.0.clone());
        values.sort_by(f64::total_cmp);
        values.get((values.len().saturating_sub(1) as f64 * share).round() as usize).copied()
    }
}

struct Stage {
    record: StageRecord,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    warm_up: bool,
    /// When the first measured request was due.
    measured_from: Option<Nanos>,
    last_success: Nanos,
    in_flight: HashMap<(bool, u64), Nanos>,
    done: u64,
    ok: u64,
    tokens: f64,
    errors: BTreeMap<ErrorKind, (u64, String)>,
    gauges: BTreeMap<Arc<str>, Gauges>,
    ttft_ms: Recent,
    tpot_ms: Recent,
    e2e_ms: Recent,
    client_ms: [Recent; 3],
    throughput: Trend,
    ttft: Trend,
    tpot: Trend,
    flight: Trend,
    queue: Trend,
}

impl State {
    pub fn observe(&mut self, entry: &Entry) {
        let index = match entry {
            Entry::Stage(record) => return self.stage_changed(record),
            Entry::Sent { plan, .. } => plan.stage,
            Entry::Request(exchange) => exchange.request.plan.stage,
            Entry::Scrape(scrape) => scrape.stage,
            Entry::Timing { .. } => return,
        };
        let Some(stage) = self.stage.as_mut().filter(|stage| stage.record.plan.index == index) else {
            return;
        };
        match entry {
            Entry::Sent { plan, due, at } => {
                stage.came_due(plan, *due);
                stage.seen.in_flight.insert((plan.warmup, plan.index), *at);
            }
            Entry::Request(exchange) => stage.request_ended(exchange),
            Entry::Scrape(scrape) => stage.scraped(scrape),
            Entry::Stage(_) | Entry::Timing { .. } => {}
        }
    }

    fn stage_changed(&mut self, record: &StageRecord) {
        let same = self.stage.take().filter(|stage| stage.record.plan.index == record.plan.index);
        let had_ended = same.as_ref().is_some_and(|stage| stage.record.end.is_some());
        self.stage =
            Some(Stage { record: record.clone(), seen: same.map(|stage| stage.seen).unwrap_or_default() });
        if let Some(end) = record.end.filter(|_| !had_ended && record.error.is_none())
            && let Some(status) = self.status(end.at).filter(|status| status.position.is_some())
        {
            self.finished.push(line::plain(&status));
        }
    }

    /// `None` before the first stage.
    pub fn status(&mut self, now: Nanos) -> Option<Status> {
        let stage = self.stage.as_mut()?;
        let index = stage.record.plan.index;
        let told = self.expected.filter(|(stage, _)| *stage == index).map(|(_, requests)| requests);
        let position = match self.stages {
            Some(1) => None,
            Some(stages) => Some(format!("stage {}/{stages}", u64::from(index) + 1)),
            None => Some(format!("stage {}", u64::from(index) + 1)),
        };
        Some(Status { position, ..stage.status(now, told.or(stage.record.plan.requests)) })
    }
}

impl Stage {
    fn second(&self, at: Nanos) -> f64 {
        (at - self.record.started).secs()
    }

    fn came_due(&mut self, plan: &Planned, due: Nanos) {
        self.seen.warm_up |= plan.warmup;
        if !plan.warmup {
            self.seen.measured_from = Some(self.seen.measured_from.map_or(due, |from| from.min(due)));
        }
    }

    fn request_ended(&mut self, exchange @ Exchange { request, chunks }: &Exchange) {
        self.came_due(&request.plan, request.due);
        let (started, seen) = (self.record.started, &mut self.seen);
        let second = |at: Nanos| (at - started).secs();
        seen.in_flight.remove(&(request.plan.warmup, request.plan.index));
        let measured = !request.plan.warmup;
        seen.done += u64::from(measured);
        if let (Outcome::Failed(failure), true) = (&request.outcome, measured) {
            let (count, message) = seen.errors.entry(failure.kind).or_default();
            *count += 1;
            *message = excerpt(&failure.message, 300);
        }
        let (Outcome::Ok, Some(sent)) = (&request.outcome, request.sent) else { return };

        let tokens = request.output_tokens.map_or(chunks.len() as f64, |count| f64::from(count.tokens));
        for chunk in chunks {
            seen.throughput.add(second(chunk.at), tokens / chunks.len() as f64);
        }
        if chunks.is_empty() {
            seen.throughput.add(second(request.ended), tokens);
        }
        let measure = analysis::measures(exchange);
        measure(Metric::E2e).into_iter().for_each(|ms| seen.e2e_ms.add(ms));
        if let Some((first, ms)) = chunks.first().zip(measure(Metric::Ttft)) {
            seen.ttft_ms.add(ms);
            seen.ttft.add(second(first.at), ms);
        }
        if let Some((last, ms)) = chunks.last().zip(measure(Metric::Tpot)) {
            seen.tpot_ms.add(ms);
            seen.tpot.add(second(last.at), ms);
        }
        let [send_lag, read_lag, stall] = &mut seen.client_ms;
        send_lag.add(
            (sent - request.due - request.slot_wait - request.connect.unwrap_or_default()).ms().max(0.0),
        );
        stall.add(request.client_stall.ms());
        if let Some(lag_us) = chunks.iter().filter_map(|chunk| chunk.read_lag_us).max() {
            read_lag.add(f64::from(lag_us) / 1000.0);
        }
        if measured {
            seen.ok += 1;
            seen.tokens += tokens;
            seen.last_success = seen.last_success.max(request.ended);
        }
    }

    fn scraped(&mut self, scrape: &Scrape) {
        let values = |quantity| {
            let samples =
                scrape.samples.iter().flatten().filter(move |sample| sample.quantity == Some(quantity));
            samples.map(|sample| sample.value).filter(|value| value.is_finite())
        };
        let gauges = Gauges {
            running: values(Quantity::Running).reduce(|a, b| a + b),
            queued: values(Quantity::Queued).reduce(|a, b| a + b),
            kv_use: values(Quantity::KvCacheUse).reduce(f64::max),
        };
        self.seen.gauges.insert(Arc::clone(&scrape.source), gauges);
        if let Some(queued) = self.gauges().queued {
            self.seen.queue.add(self.second(scrape.at), queued);
        }
    }

    /// Requests add up over metrics pages; the fullest cache is the one that binds.
    fn gauges(&self) -> Gauges {
        let pages = || self.seen.gauges.values();
        Gauges {
            running: pages().filter_map(|page| page.running).reduce(|a, b| a + b),
            queued: pages().filter_map(|page| page.queued).reduce(|a, b| a + b),
            kv_use: pages().filter_map(|page| page.kv_use).reduce(f64::max),
        }
    }

    /// The share that is done and the seconds left, by whichever of the count and the duration ends first.
    fn progress(&self, now: Nanos, expected: Option<u64>) -> (Option<f64>, Option<f64>) {
        let run_s = self.seen.measured_from.map_or(0.0, |from| (now - from).secs());
        let by_count = expected.map(|total| (self.seen.done as f64 / total.max(1) as f64).min(1.0));
        let duration_s = self.record.plan.duration.map(Nanos::secs).filter(|seconds| *seconds > 0.0);
        let by_time = duration_s.map(|seconds| (run_s / seconds).clamp(0.0, 1.0));
        // The pace is taken at the last success, so that the estimate counts down between replies.
        let paced_s = self.seen.measured_from.map_or(0.0, |from| (self.seen.last_success - from).secs());
        let left_by_count =
            by_count.filter(|share| *share > 0.0 && paced_s > 0.0).map(|share| paced_s / share);
        let total_s =
            left_by_count.filter(|total| *total >= run_s).into_iter().chain(duration_s).reduce(f64::min);
        (by_count.into_iter().chain(by_time).reduce(f64::max), total_s.map(|total| (total - run_s).max(0.0)))
    }

    fn status(&mut self, now: Nanos, expected: Option<u64>) -> Status {
        let now = self.record.end.map_or(now, |end| end.at);
        let ended = self.record.end.is_some();
        if !ended {
            self.seen.flight.add(self.second(now), self.seen.in_flight.len() as f64);
        }
        let (seen, plan) = (&self.seen, &self.record.plan);
        let oldest = seen.in_flight.values().min().copied();

        // Tokens become known when their request ends, so the latest seconds are still incomplete.
        let longest = Nanos::from_secs_f64(seen.e2e_ms.quantile(1.0).unwrap_or(f64::MAX) / 1000.0);
        let settled = oldest.map_or(now, |oldest| oldest.max(now - longest));
        let throughput =
            if seen.e2e_ms.0.is_empty() { vec![] } else { seen.throughput.rates(self.second(settled)) };
        let latest = &throughput[throughput.len().saturating_sub(RECENT_BINS)..];
        let span_s =
            seen.measured_from.map(|from| (seen.last_success - from).secs()).filter(|span| *span > 0.0);
        let tokens_per_s = if ended || latest.len() < 4 {
            span_s.map(|span| seen.tokens / span)
        } else {
            Some(latest.iter().map(|(_, rate)| rate).sum::<f64>() / latest.len() as f64)
        };

        let mut errors: Vec<_> =
            seen.errors.iter().map(|(kind, (n, text))| (*kind, *n, printable(text))).collect();
        errors.sort_by_key(|(_, count, _)| std::cmp::Reverse(*count));
        let (fraction, left_s) = self.progress(now, expected);
        Status {
            position: None,
            model: printable(&plan.model),
            load: plan.load.to_string(),
            elapsed_s: self.second(now).max(0.0),
            warming_up: seen.warm_up && seen.measured_from.is_none(),
            draining: fraction == Some(1.0) && oldest.is_some(),
            ended,
            fraction,
            left_s,
            done: seen.done,
            expected,
            failed: errors.iter().map(|(_, count, _)| count).sum(),
            errors,
            in_flight: seen.in_flight.len(),
            oldest_ms: oldest.map(|sent| (now - sent).ms().max(0.0)),
            tokens_per_s: tokens_per_s.filter(|_| seen.tokens > 0.0),
            requests_per_s: span_s.map(|span| seen.ok as f64 / span),
            ttft_ms: seen.ttft_ms.quantile(0.5),
            tpot_ms: seen.tpot_ms.quantile(0.5),
            e2e_ms: seen.e2e_ms.quantile(0.5),
            server: self.gauges(),
            client_ms: seen.client_ms.each_ref().map(|recent| recent.quantile(0.99)),
            throughput,
            ttft: seen.ttft.means(),
            tpot: seen.tpot.means(),
            flight: seen.flight.means(),
            queue: seen.queue.means(),
        }
    }
}
