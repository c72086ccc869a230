//! A run's counts and latencies so far, as Prometheus metrics. Warm-up requests are left out, as in the summary.

use std::collections::{HashMap, HashSet};

use analysis::{Metric, Summary};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};
use record::{Count, Entry, Exchange, Outcome, RunInfo, StagePlan};

const STAGE_LABELS: [&str; 4] = ["stage", "model", "arm", "load"];
const OUTCOMES: [&str; 3] = ["ok", "failed", "cancelled"];
const LATENCIES: [(Metric, &str); 6] = [
    (Metric::Ttft, "From the send to the first token."),
    (Metric::Tpot, "Each request's mean time for a token after the first."),
    (Metric::E2e, "From the send to the end of the reply."),
    (Metric::FirstAudio, "From the send to the first audio."),
    (Metric::Underrun, "The most by which a reply's audio came too late to be played."),
    (Metric::SendLag, "How long after it was due a request was sent."),
];
/// The buckets reach from 1 ms to 17 minutes, each 26% wider than the one before.
const BUCKETS_PER_DOUBLING: f64 = 3.0;
const BUCKET_COUNT: usize = 61;

pub struct LiveMetrics {
    registry: Registry,
    run_info: IntGaugeVec,
    requests: IntCounterVec,
    errors: IntCounterVec,
    input_tokens: IntCounterVec,
    output_tokens: IntCounterVec,
    in_flight: IntGaugeVec,
    latencies: Vec<HistogramVec>,
    stages: HashMap<u32, StageSeries>,
}

/// One stage's series. They exist from its start, so that `rate()` sees them rise from zero.
struct StageSeries {
    labels: Vec<String>,
    requests: [IntCounter; 3],
    input_tokens: IntCounter,
    output_tokens: IntCounter,
    in_flight: IntGauge,
    open_requests: HashSet<u64>,
    /// Each is made with its first value, as most APIs lack some of them.
    latencies: [Option<Histogram>; LATENCIES.len()],
}

impl LiveMetrics {
    pub fn new() -> prometheus::Result<Self> {
        fn added<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> prometheus::Result<T> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some("tokometer".into()), None)?;
        let counter = |name: &str, help: &str, more_labels: &[&str]| {
            added(
                &registry,
                IntCounterVec::new(Opts::new(name, help), &[&STAGE_LABELS, more_labels].concat())?,
            )
        };
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            added(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?)
        };
        let bound = |index| (1e3 * (index as f64 / BUCKETS_PER_DOUBLING).exp2()).round() / 1e6;
        let histogram = |(metric, help): (Metric, &str)| {
            let options = HistogramOpts::new(format!("{}_seconds", metric.stem()), help);
            let options = options.buckets((0..BUCKET_COUNT).map(bound).collect());
            added(&registry, HistogramVec::new(options, &STAGE_LABELS)?)
        };
        Ok(Self {
            run_info: gauge("run_info", "The run that this page describes.", &["run_id", "version"])?,
            requests: counter("requests_total", "Requests that have ended.", &["outcome"])?,
            errors: counter("errors_total", "Failed requests, by the kind of error.", &["kind"])?,
            input_tokens: counter("input_tokens_total", "Prompt tokens of successful requests.", &[])?,
            output_tokens: counter("output_tokens_total", "Output tokens of successful requests.", &[])?,
            in_flight: gauge(
                "requests_in_flight",
                "Requests that were sent and have not ended.",
                &STAGE_LABELS,
            )?,
            latencies: LATENCIES.into_iter().map(histogram).collect::<Result<_, _>>()?,
            stages: HashMap::new(),
            registry,
        })
    }

    pub(crate) fn registry(&self) -> Registry {
        self.registry.clone()
    }

    pub fn describe(&self, info: &RunInfo) {
        self.run_info.with_label_values(&[&info.id, &info.version]).set(1);
    }

    pub fn push(&mut self, entry: &Entry) {
        match entry {
            Entry::Stage(record) => self.add_stage(&record.plan),
            Entry::Sent { plan, .. } if !plan.warmup => {
                if let Some(stage) = self.stages.get_mut(&plan.stage) {
                    stage.open_requests.insert(plan.index);
                    stage.in_flight.set(stage.open_requests.len() as i64);
                }
            }
            Entry::Request(exchange) if !exchange.request.plan.warmup => self.add_request(exchange),
            _ => {}
        }
    }

    /// Raises the counters to the run's own, in case this page fell behind and missed some entries.
    pub fn finish(&mut self, info: &RunInfo, summary: &Summary) {
        info.stages.iter().for_each(|record| self.add_stage(&record.plan));
        let raise = |counter: &IntCounter, total: u64| counter.inc_by(total.saturating_sub(counter.get()));
        for stage in &summary.stages {
            let Some(series) = self.stages.get(&stage.index) else { continue };
            let counts = [stage.requests.ok, stage.requests.failed, stage.requests.cancelled];
            series.requests.iter().zip(counts).for_each(|(counter, count)| raise(counter, count));
            for (kind, &count) in &stage.errors {
                raise(&counter_of(&self.errors, &series.labels, kind), count);
            }
            raise(&series.input_tokens, stage.total_input_tokens.unwrap_or(0));
            raise(&series.output_tokens, stage.total_output_tokens.unwrap_or(0));
            series.in_flight.set(0);
        }
    }

    fn add_stage(&mut self, plan: &StagePlan) {
        self.stages.entry(plan.index).or_insert_with(|| {
            let load = analysis::summary::LoadSummary::from(plan).label;
            let labels =
                vec![plan.index.to_string(), plan.model.clone(), plan.arm.clone().unwrap_or_default(), load];
            StageSeries {
                requests: OUTCOMES.map(|outcome| counter_of(&self.requests, &labels, outcome)),
                input_tokens: self.input_tokens.with_label_values(&labels),
                output_tokens: self.output_tokens.with_label_values(&labels),
                in_flight: self.in_flight.with_label_values(&labels),
                open_requests: HashSet::new(),
                latencies: Default::default(),
                labels,
            }
        });
    }

    fn add_request(&mut self, exchange: &Exchange) {
        let request = &exchange.request;
        let Some(stage) = self.stages.get_mut(&request.plan.stage) else { return };
        stage.open_requests.remove(&request.plan.index);
        stage.in_flight.set(stage.open_requests.len() as i64);
        let [ok, failed, cancelled] = &stage.requests;
        match &request.outcome {
            Outcome::Ok => {
                let tokens = |count: Option<Count>| count.map_or(0, |count| count.tokens.into());
                stage.input_tokens.inc_by(tokens(request.input_tokens));
                stage.output_tokens.inc_by(tokens(request.output_tokens));
                ok.inc();
            }
            Outcome::Failed(failure) => {
                counter_of(&self.errors, &stage.labels, &failure.kind.to_string()).inc();
                failed.inc();
            }
            Outcome::Cancelled => cancelled.inc(),
        }
        let value_of = analysis::measures(exchange);
        for (((metric, _), family), own) in LATENCIES.iter().zip(&self.latencies).zip(&mut stage.latencies) {
            if let Some(ms) = value_of(*metric) {
                own.get_or_insert_with(|| family.with_label_values(&stage.labels)).observe(ms / 1e3);
            }
        }
    }
}

/// A stage's counter in a family that has one further label.
fn counter_of(family: &IntCounterVec, stage_labels: &[String], further: &str) -> IntCounter {
    family.with_label_values(&[stage_labels, &[further.to_owned()]].concat())
}

#[cfg(test)]
mod tests {
    use analysis::StageSummary;
    use analysis::summary::Requests;
    use record::{Api, Load, Nanos, Planned, RequestRecord, StageRecord};

    use super::*;

    #[test]
    fn a_page_that_missed_entries_ends_with_the_runs_own_counts() {
        let plan = StagePlan::new(0, "a \"model\"\n", Api::Chat, Load::Concurrency(2));
        let record = StageRecord { plan, started: Nanos::ZERO, end: None, error: None };
        let mut metrics = LiveMetrics::new().unwrap();
        metrics.push(&Entry::Stage(record.clone()));
        for warmup in [true, false] {
            let request =
                RequestRecord::new(Planned { warmup, ..Planned::default() }, Nanos::ZERO, Outcome::Ok);
            metrics.push(&Entry::Request(Exchange { request, chunks: Vec::new() }));
        }
        let page = |metrics: &LiveMetrics| {
            prometheus::TextEncoder.encode_to_string(&metrics.registry.gather()).unwrap()
        };
        let ok = r#"tokometer_requests_total{arm="",load="concurrency 2",model="a \"model\"\n",outcome="ok",stage="0"}"#;
        assert!(page(&metrics).contains(&format!("{ok} 1\n")), "{}", page(&metrics));

        let stage =
            StageSummary { requests: Requests { ok: 9, ..Requests::default() }, ..StageSummary::default() };
        let info = RunInfo { stages: vec![record], ..RunInfo::default() };
        metrics.finish(&info, &Summary { stages: vec![stage], ..Summary::default() });
        assert!(page(&metrics).contains(&format!("{ok} 9\n")));
    }
}
