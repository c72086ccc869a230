//! What the display knows of the running stage, kept in bounded memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use analysis::Metric;
use record::{
    Chunk, Entry, ErrorKind, Exchange, LoadUnit, Nanos, Outcome, Planned, Quantity, Scrape, StageRecord,
};
use record::{excerpt, printable};

use super::charts::Charts;
use super::line;
use super::status::{Gauges, Status};
use super::trend::Trend;

/// Latencies are the median of this many of the latest requests.
const RECENT_REQUESTS: usize = 200;
/// Throughput is the mean of this many of the latest bins.
const RECENT_BINS: usize = 20;
/// With fewer bins than this, throughput is the mean over the whole stage instead.
const MIN_BINS: usize = 4;
const MAX_ERROR_CHARS: usize = 300;

/// The display's view of the run.
#[derive(Default)]
pub struct State {
    /// How many stages the run has, if that is known.
    pub stages: Option<u32>,
    /// A stage, and how many requests it will measure.
    pub expected: Option<(u32, u64)>,
    /// A line for each stage that ended since these were last taken.
    pub finished: Vec<String>,
    stage: Option<Stage>,
}

/// The latest `RECENT_REQUESTS` values.
#[derive(Default)]
struct Recent(VecDeque<f64>);

impl Recent {
    fn add(&mut self, value: f64) {
        if self.0.len() == RECENT_REQUESTS {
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
    observed: Observed,
}

/// What the entries of the running stage have shown.
#[derive(Default)]
struct Observed {
    warm_up: bool,
    /// A session of several steps has begun.
    has_sessions: bool,
    /// When the first measured request was due.
    measured_from: Option<Nanos>,
    last_success: Nanos,
    /// Send times, keyed by whether the request is a warm-up and by its index.
    in_flight: HashMap<(bool, u64), Nanos>,
    done: u64,
    ok: u64,
    work: f64,
    errors: BTreeMap<ErrorKind, (u64, String)>,
    gauges: BTreeMap<Arc<str>, Gauges>,
    wait_ms: Recent,
    pace_ms: Recent,
    e2e_ms: Recent,
    /// Send lag, read lag and stall.
    client_ms: [Recent; 3],
    throughput: Trend,
    wait: Trend,
    pace: Trend,
    in_flight_trend: Trend,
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
                stage.observed.in_flight.insert((plan.warmup, plan.index), *at);
            }
            Entry::Request(exchange) => stage.request_ended(exchange),
            Entry::Scrape(scrape) => stage.scraped(scrape),
            Entry::Stage(_) | Entry::Timing { .. } => {}
        }
    }

    fn stage_changed(&mut self, record: &StageRecord) {
        let same = self.stage.take().filter(|stage| stage.record.plan.index == record.plan.index);
        let had_ended = same.as_ref().is_some_and(|stage| stage.record.end.is_some());
        self.stage = Some(Stage {
            record: record.clone(),
            observed: same.map(|stage| stage.observed).unwrap_or_default(),
        });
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
        let announced = self.expected.filter(|(stage, _)| *stage == index).map(|(_, requests)| requests);
        let position = match self.stages {
            Some(1) => None,
            Some(stages) => Some(format!("stage {}/{stages}", u64::from(index) + 1)),
            None => Some(format!("stage {}", u64::from(index) + 1)),
        };
        Some(Status { position, ..stage.status(now, announced.or(stage.record.plan.requests)) })
    }
}

impl Stage {
    /// Seconds from the stage's start.
    fn elapsed_s(&self, at: Nanos) -> f64 {
        (at - self.record.started).secs()
    }

    fn came_due(&mut self, plan: &Planned, due: Nanos) {
        self.observed.warm_up |= plan.warmup;
        self.observed.has_sessions |= plan.turns > 1;
        if !plan.warmup {
            self.observed.measured_from = Some(self.observed.measured_from.map_or(due, |from| from.min(due)));
        }
    }

    fn request_ended(&mut self, exchange @ Exchange { request, chunks }: &Exchange) {
        self.came_due(&request.plan, request.due);
        let (started, observed) = (self.record.started, &mut self.observed);
        let elapsed_s = |at: Nanos| (at - started).secs();
        observed.in_flight.remove(&(request.plan.warmup, request.plan.index));
        let measured = !request.plan.warmup;
        observed.done += u64::from(measured);
        if let (Outcome::Failed(failure), true) = (&request.outcome, measured) {
            let (count, message) = observed.errors.entry(failure.kind).or_default();
            *count += 1;
            *message = excerpt(&failure.message, MAX_ERROR_CHARS);
        }
        let (Outcome::Ok, Some(sent)) = (&request.outcome, request.sent) else { return };

        let charts = Charts::of(self.record.plan.api);
        let work = (charts.work)(exchange);
        for chunk in chunks {
            observed.throughput.add(elapsed_s(chunk.at), work / chunks.len() as f64);
        }
        if chunks.is_empty() {
            observed.throughput.add(elapsed_s(request.ended), work);
        }
        let measure = analysis::measures(exchange);
        let time_of = |chunk: Option<&Chunk>| elapsed_s(chunk.map_or(request.ended, |chunk| chunk.at));
        measure(Metric::E2e).into_iter().for_each(|ms| observed.e2e_ms.add(ms));
        if let Some(ms) = measure(charts.wait.0) {
            observed.wait_ms.add(ms);
            observed.wait.add(time_of(chunks.first()), ms);
        }
        if let Some(ms) = measure(charts.pace.0) {
            observed.pace_ms.add(ms);
            observed.pace.add(time_of(chunks.last()), ms);
        }
        let [send_lag, read_lag, stall] = &mut observed.client_ms;
        send_lag.add(
            (sent - request.due - request.slot_wait - request.connect.unwrap_or_default()).ms().max(0.0),
        );
        stall.add(request.client_stall.ms());
        if let Some(lag_us) = chunks.iter().filter_map(|chunk| chunk.read_lag_us).max() {
            read_lag.add(f64::from(lag_us) / 1000.0);
        }
        if measured {
            observed.ok += 1;
            observed.work += work;
            observed.last_success = observed.last_success.max(request.ended);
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
        self.observed.gauges.insert(Arc::clone(&scrape.source), gauges);
        if let Some(queued) = self.gauges().queued {
            self.observed.queue.add(self.elapsed_s(scrape.at), queued);
        }
    }

    /// The gauges of all metrics pages: the sum of their requests, and the fullest KV cache.
    fn gauges(&self) -> Gauges {
        let pages = || self.observed.gauges.values();
        Gauges {
            running: pages().filter_map(|page| page.running).reduce(|a, b| a + b),
            queued: pages().filter_map(|page| page.queued).reduce(|a, b| a + b),
            kv_use: pages().filter_map(|page| page.kv_use).reduce(f64::max),
        }
    }

    /// The share that is done and the seconds left, by whichever of the count and the duration ends first.
    fn progress(&self, now: Nanos, expected: Option<u64>) -> (Option<f64>, Option<f64>) {
        let run_s = self.observed.measured_from.map_or(0.0, |from| (now - from).secs());
        let by_count = expected.map(|total| (self.observed.done as f64 / total.max(1) as f64).min(1.0));
        let duration_s = self.record.plan.duration.map(Nanos::secs).filter(|seconds| *seconds > 0.0);
        let by_time = duration_s.map(|seconds| (run_s / seconds).clamp(0.0, 1.0));
        // The rate is measured up to the last success, so that the estimate counts down between replies.
        let last_success_s =
            self.observed.measured_from.map_or(0.0, |from| (self.observed.last_success - from).secs());
        let left_by_count =
            by_count.filter(|share| *share > 0.0 && last_success_s > 0.0).map(|share| last_success_s / share);
        let total_s =
            left_by_count.filter(|total| *total >= run_s).into_iter().chain(duration_s).reduce(f64::min);
        (by_count.into_iter().chain(by_time).reduce(f64::max), total_s.map(|total| (total - run_s).max(0.0)))
    }

    fn status(&mut self, now: Nanos, expected: Option<u64>) -> Status {
        let now = self.record.end.map_or(now, |end| end.at);
        let ended = self.record.end.is_some();
        if !ended {
            self.observed.in_flight_trend.add(self.elapsed_s(now), self.observed.in_flight.len() as f64);
        }
        let (observed, plan) = (&self.observed, &self.record.plan);
        let oldest = observed.in_flight.values().min().copied();

        // Tokens become known when their request ends, so the latest seconds are still incomplete.
        let longest = Nanos::from_secs_f64(observed.e2e_ms.quantile(1.0).unwrap_or(f64::MAX) / 1000.0);
        let complete_until = oldest.map_or(now, |oldest| oldest.max(now - longest));
        let throughput = if observed.e2e_ms.0.is_empty() {
            vec![]
        } else {
            observed.throughput.rates(self.elapsed_s(complete_until))
        };
        let latest = &throughput[throughput.len().saturating_sub(RECENT_BINS)..];
        let span_s = observed
            .measured_from
            .map(|from| (observed.last_success - from).secs())
            .filter(|span| *span > 0.0);
        let work_per_s = if ended || latest.len() < MIN_BINS {
            span_s.map(|span| observed.work / span)
        } else {
            Some(latest.iter().map(|(_, rate)| rate).sum::<f64>() / latest.len() as f64)
        };

        let mut errors: Vec<_> =
            observed.errors.iter().map(|(kind, (n, text))| (*kind, *n, printable(text))).collect();
        errors.sort_by_key(|(_, count, _)| std::cmp::Reverse(*count));
        let (fraction, left_s) = self.progress(now, expected);
        Status {
            position: None,
            model: printable(&plan.model),
            load: plan.load.in_words_with(plan.schedule.as_ref(), LoadUnit::of(observed.has_sessions)),
            elapsed_s: self.elapsed_s(now).max(0.0),
            warming_up: observed.warm_up && observed.measured_from.is_none(),
            draining: fraction == Some(1.0) && oldest.is_some(),
            ended,
            fraction,
            left_s,
            done: observed.done,
            expected,
            failed: errors.iter().map(|(_, count, _)| count).sum(),
            errors,
            in_flight: observed.in_flight.len(),
            oldest_ms: oldest.map(|sent| (now - sent).ms().max(0.0)),
            charts: Charts::of(plan.api),
            work_per_s: work_per_s.filter(|_| observed.work > 0.0),
            requests_per_s: span_s.map(|span| observed.ok as f64 / span),
            wait_ms: observed.wait_ms.quantile(0.5),
            pace_ms: observed.pace_ms.quantile(0.5),
            e2e_ms: observed.e2e_ms.quantile(0.5),
            server: self.gauges(),
            client_ms: observed.client_ms.each_ref().map(|recent| recent.quantile(0.99)),
            throughput,
            wait: observed.wait.means(),
            pace: observed.pace.means(),
            in_flight_trend: observed.in_flight_trend.means(),
            queue: observed.queue.means(),
        }
    }
}
