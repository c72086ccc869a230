//! Computes a stage's summary and detail from its accumulated requests.

use record::{Load, Nanos, RunInfo, StageRecord};

use super::accumulator::StageAccumulator;
use super::figures::{Totals, by_group, per_second, steady};
use super::opening::{good_requests, without_block_openings, without_burst};
use super::row::{Row, sort_by_due};
use super::steps;
use super::turns::{self, SINGLE_TURNS};
use crate::cost::Work;
use crate::detail::{self, StageDetail};
use crate::estimates::{Estimates, times_taken};
use crate::spool::{Sorted, Spool};
use crate::summary::{ClassSummary, ClientSummary, TurnRangeSummary, TurnSummary};
use crate::warning::{self, Evidence};
use crate::{Figure, Metric, Slo, StageSummary, tail};

/// Sessions with more turns than this also get figures for ranges of turns.
const MAX_TURNS_WITHOUT_RANGES: u32 = 12;
/// Taking more metrics from one pass over the rows saves time, but needs more room.
const METRICS_PER_PASS: usize = 4;

impl StageAccumulator {
    /// The stage's summary, with its warnings, and its detail. It leaves the rows in order of due time.
    pub(super) fn finish(&mut self, record: &StageRecord, info: &RunInfo) -> (StageSummary, StageDetail) {
        sort_by_due(&mut self.rows);
        self.sessions.sort();
        self.blocks.sort(record.plan.load);
        self.request_rows.sort_by_key(|row| row.index);
        let slo = Slo::of_run(info);
        let slo = slo.as_ref();
        let mut detail = detail::over_time(&self.rows, record, self.request_rows.clone());
        let mut stage = self.measure(record, info, slo, Metric::ALL, &mut detail);
        if record.plan.max_in_flight.is_none() {
            stage.slot_wait_ms = None;
        }
        let full_until =
            self.sessions.add_figures(record, self.tally.omits_zero_cached(), &mut stage, &mut detail);
        self.add_breakdowns(&mut stage, record, full_until);
        stage.steps = steps::of_schedule(self, record, slo);
        tail::add(self, record, &mut stage, &mut detail);
        let prefill_rates = self.rows.iter().filter_map(|row| row.prefill_tokens_per_s());
        stage.prefill_tokens_per_s = Sorted::of(self.rows.scratch(), prefill_rates).percentile(50.0);
        stage.decode_tokens_per_s = stage.tpot_ms.map(|tpot| 1e3 / tpot.p50).filter(|rate| rate.is_finite());
        stage.cost = Work::of(&stage).cost(info.prices);
        detail.estimates.add_cost(&stage, info.prices);
        stage.warnings = warning::of_stage(&Evidence { stage: &stage, accumulator: self, record, info, slo });
        (stage, detail)
    }

    /// The figures of the whole stage for `metrics`, with their confidence intervals.
    pub(super) fn measure(
        &self,
        record: &StageRecord,
        info: &RunInfo,
        slo: Option<&Slo>,
        metrics: &[Metric],
        detail: &mut StageDetail,
    ) -> StageSummary {
        let closed_loop = matches!(record.plan.load, Load::Concurrency(_));
        let mut stage = self.totals(record, info);
        detail.estimates = Estimates::new(info.seed, self.rows.len());
        // A search is after what the server can sustain, and blocks stand for one unbroken run.
        let after_opening = match info.search {
            Some(_) => without_burst(&self.rows, record.plan.load),
            None => without_block_openings(&self.blocks, record.plan.load),
        };
        let timed = after_opening.as_ref().unwrap_or(&self.rows);
        stage.opening_requests = (self.rows.len() - timed.len()) as u64;
        let (latencies, others): (Vec<_>, Vec<_>) = metrics.iter().partition(|metric| metric.is_latency());
        for (rows, metrics) in [(timed, latencies), (&self.rows, others)] {
            for (metric, values) in metrics.chunks(METRICS_PER_PASS).flat_map(|some| values_of(rows, some)) {
                self.add_distribution(metric, &values, &mut stage, detail);
            }
        }
        let is_good = slo.map(|slo| move |row: &Row| slo.is_good(row, closed_loop));
        let good_count = is_good.map(|is_good| good_requests(timed.iter(), self.rows.len(), is_good));
        stage.goodput_per_s =
            good_count.zip(per_second(Some(1), stage.duration_s)).map(|(good, rate)| good * rate);
        stage.slo = slo.map(|slo| slo.judge(timed, &self.gaps, closed_loop));
        let back_to_back = closed_loop && self.sessions.planned_pauses == Nanos::ZERO;
        let times = self.blocks.times_taken().unwrap_or_else(|| times_taken(&self.rows, back_to_back));
        detail.estimates.add_rates(&self.rows, &stage, &times, is_good);
        stage.intervals.extend(detail.estimates.rate_intervals());
        stage
    }

    /// The counts and rates, which need no distribution.
    fn totals(&self, record: &StageRecord, info: &RunInfo) -> StageSummary {
        let (plan, rows, tally) = (&record.plan, &self.rows, &self.tally);
        let mut totals = Totals::default();
        rows.iter().for_each(|row| totals.add(&row));
        let Totals { requests, input_tokens: total_input_tokens, output_tokens: total_output_tokens } =
            totals;
        let window = self.window().filter(|_| requests.ok > 0);
        let duration_s = window.map(|(from, to)| self.blocks.seconds().unwrap_or((to - from).secs()));
        let output_tokens_per_s = per_second(total_output_tokens, duration_s);
        let in_flight_s = |to: Nanos| -> f64 {
            rows.iter().filter_map(|row| Some((row.end.min(to) - row.sent.get()?).secs().max(0.0))).sum()
        };
        StageSummary {
            index: plan.index,
            arm: plan.arm.clone(),
            model: plan.model.clone(),
            api: Some(plan.api),
            streamed: plan.streamed,
            load: plan.into(),
            repeat: plan.repeat,
            error: record.error.clone(),
            stop: record.end.map(|end| end.stop),
            started_s: record.started.secs(),
            duration_s,
            requests,
            errors: tally.errors.iter().map(|(kind, count)| (kind.to_string(), *count)).collect(),
            error_rate: requests.error_rate(),
            error_groups: tally.error_groups(),
            finish_reasons: tally.finish_reasons.clone(),
            tool_calls: tally.tool_calls,
            requests_per_s: per_second(Some(requests.ok), duration_s),
            input_tokens_per_s: per_second(total_input_tokens, duration_s),
            output_tokens_per_s,
            output_tokens_per_s_per_gpu: output_tokens_per_s
                .zip(info.gpus)
                .map(|(rate, gpus)| rate / f64::from(gpus)),
            documents_per_s: per_second(tally.documents, duration_s),
            audio_seconds_per_s: tally.audio.zip(duration_s).map(|(audio, seconds)| audio.secs() / seconds),
            gapless_share: tally.gapless.get(),
            word_error_rate: tally.word_error_rate(),
            mean_in_flight: window.zip(duration_s).map(|((_, to), seconds)| in_flight_s(to) / seconds),
            total_input_tokens,
            total_output_tokens,
            token_sources: tally.sources.clone(),
            prefix_hit_rate: tally.prefix_hit_rate(),
            model_load_ms: info.preflight.get(&plan.model).and_then(|trial| trial.model_load).map(Nanos::ms),
            client: ClientSummary {
                timestamps: tally.timestamps(),
                workers: record.end.map(|end| end.client.workers).filter(|&workers| workers > 0),
                busy: record.end.filter(|end| end.client.workers > 0).map(|end| end.client.busy),
                shared_reads: tally.shared_reads.get(),
            },
            ..StageSummary::default()
        }
    }

    /// From the first send to the last token chunk, or the last successful reply that was not streamed.
    fn window(&self) -> Option<(Nanos, Nanos)> {
        let from = self.rows.iter().filter_map(|row| row.sent.get()).min()?;
        let to = self
            .rows
            .iter()
            .filter_map(|row| if row.ok() { Some(row.end) } else { row.last_token() })
            .max()?;
        (to > from).then_some((from, to))
    }

    /// Adds the statistics of one metric.
    fn add_distribution(
        &self,
        metric: Metric,
        values: &Spool<f64>,
        stage: &mut StageSummary,
        detail: &mut StageDetail,
    ) {
        if metric == Metric::Itl {
            stage.itl_ms = self.gaps.stat();
            detail.distributions.extend(detail::itl_distribution(&self.gaps).map(|found| (metric, found)));
            return detail.estimates.add_itl(&self.gaps);
        }
        let sorted = Sorted::of(values.scratch(), values.iter());
        stage.set_stat(metric, sorted.stat());
        detail.distributions.extend(detail::distribution(metric, &sorted).map(|found| (metric, found)));
        if metric.is_latency() {
            let figure = |statistic| Figure::Latency(metric, statistic);
            stage.intervals.extend(detail.estimates.add_distribution(figure, values, &sorted));
        }
    }

    /// Adds the figures for the steady state, for each turn and for each class.
    fn add_breakdowns(&self, stage: &mut StageSummary, record: &StageRecord, full_until: Option<Nanos>) {
        let (rows, seconds) = (&self.rows, stage.duration_s);
        stage.steady = stage
            .e2e_ms
            .filter(|_| self.blocks.seconds().is_none() && record.plan.schedule.is_none())
            .and_then(|e2e| steady(rows, record, Nanos::from_secs_f64(e2e.p50 / 1e3), full_until));
        let turn_of = |row: &Row| usize::from(row.turn.min(SINGLE_TURNS - 1));
        if let Some(last @ 1..) = rows.iter().map(|row| turn_of(&row)).max() {
            let turns = (1..).zip(by_group(rows, last + 1, turn_of, seconds));
            stage.by_turn = turns.map(|(turn, figures)| TurnSummary { turn, figures }).collect();
        }
        if self.sessions.last_turn >= MAX_TURNS_WITHOUT_RANGES {
            let ranges: Vec<_> = turns::ranges(self.sessions.last_turn.saturating_add(1)).collect();
            let figures = by_group(rows, ranges.len(), |row| turns::range_index(row.turn), seconds);
            let summary =
                |((first_turn, last_turn), figures)| TurnRangeSummary { first_turn, last_turn, figures };
            stage.by_turn_range = ranges.into_iter().zip(figures).map(summary).collect();
        }
        let classes = by_group(rows, self.classes.len(), |row| row.class.into(), seconds);
        for (name, &class) in &self.classes {
            let figures = classes.get(usize::from(class)).cloned();
            stage.by_class.extend(
                figures
                    .filter(|it| it.requests.planned > 0)
                    .map(|figures| ClassSummary { class: name.to_string(), figures }),
            );
        }
    }
}

/// The values of each of `metrics`, in the order of `rows`.
fn values_of(rows: &Spool<Row>, metrics: &[Metric]) -> Vec<(Metric, Spool<f64>)> {
    let mut all: Vec<_> = metrics.iter().map(|&metric| (metric, Spool::new(rows.scratch()))).collect();
    rows.iter().for_each(|row| {
        all.iter_mut().for_each(|(metric, values)| values.extend(row.value(*metric)));
    });
    all
}
