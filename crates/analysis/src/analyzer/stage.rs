//! One stage's fold, and the summary that is made of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Exchange, Load, Nanos, Prices, RunInfo, StageRecord};

use super::figures::{count, figures, per_second, steady, total};
use super::row::Row;
use super::stream::Stream;
use super::tally::Tally;
use crate::detail::{self, MOST_REQUEST_ROWS, RequestRow, StageDetail};
use crate::estimates::Estimates;
use crate::gaps::Gaps;
use crate::summary::{ClassSummary, ClientSummary, Cost, TurnSummary};
use crate::warning::{self, Evidence, TokenChecks};
use crate::{Metric, Slo, StageSummary, Stat, stat};

const MOST_TURNS: u8 = 32;
const MOST_CLASSES: usize = 256;
const NO_CLASS: u16 = u16::MAX;

#[derive(Default)]
pub(crate) struct StageFold {
    pub rows: Vec<Row>,
    pub gaps: Gaps,
    pub tally: Tally,
    pub token_checks: TokenChecks,
    /// The time that the tokens before each reply's first text took, summed.
    pub held_back_ms: f64,
    classes: BTreeMap<Arc<str>, u16>,
    listed: Vec<RequestRow>,
}

impl StageFold {
    pub(super) fn add(&mut self, exchange: &Exchange) {
        let stream = Stream::of(exchange);
        let class = exchange.request.plan.class.as_ref().map_or(NO_CLASS, |class| self.class(class));
        let row = Row::new(exchange, &stream, class);
        self.tally.add(exchange, &stream);
        self.token_checks.add(&exchange.request);
        if row.ok() {
            self.gaps.add_reply(exchange);
            // With speculation too, a request's first step makes one token.
            let earlier = exchange.chunks.first().and_then(|first| first.tokens?.checked_sub(1));
            self.held_back_ms +=
                earlier.zip(row.value(Metric::Tpot)).map_or(0.0, |(n, tpot)| f64::from(n) * tpot);
        }
        if self.rows.len() < MOST_REQUEST_ROWS {
            self.listed.push(detail::request_row(&row, &exchange.request));
        } else {
            self.listed.clear();
        }
        self.rows.push(row);
    }

    fn class(&mut self, name: &Arc<str>) -> u16 {
        match (self.classes.get(name), self.classes.len()) {
            (Some(&known), _) => known,
            (None, MOST_CLASSES..) => NO_CLASS,
            (None, next) => *self.classes.entry(name.clone()).or_insert(next as u16),
        }
    }

    pub(super) fn finish(&mut self, record: &StageRecord, info: &RunInfo) -> (StageSummary, StageDetail) {
        // Neighbours in this order are neighbours in time, whatever order workers and shards reported in.
        self.rows.sort_unstable_by_key(|row| (row.due, row.index));
        self.listed.sort_by_key(|row| row.index);
        let slo = info.slo.as_deref().and_then(|text| text.parse::<Slo>().ok());
        let slo = slo.as_ref();
        let mut detail = detail::over_time(&self.rows, record, self.listed.clone());
        let mut stage = self.measure(record, info, slo, Metric::ALL, &mut detail);
        if record.plan.max_in_flight.is_none() {
            stage.slot_wait_ms = None;
        }
        self.parts(&mut stage, record.started);
        stage.cost = cost(&stage, info.prices);
        stage.warnings = warning::judge(&Evidence { stage: &stage, fold: self, record, info, slo });
        (stage, detail)
    }

    /// The figures of the whole stage, with their noise.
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
        metrics.iter().for_each(|&metric| self.distribution(metric, &mut stage, detail));
        let good = slo.map(|slo| move |row: &Row| slo.is_good(row, closed_loop));
        let good_count = good.map(|good| self.rows.iter().filter(|row| good(row)).count() as u64);
        stage.goodput_per_s = per_second(good_count, stage.duration_s);
        stage.slo = slo.map(|slo| slo.judge(&self.rows, &self.gaps, closed_loop));
        detail.estimates.add_rates(&self.rows, &stage, closed_loop, good);
        stage.intervals.extend(detail.estimates.rate_intervals());
        stage
    }

    fn totals(&self, record: &StageRecord, info: &RunInfo) -> StageSummary {
        let (plan, rows, tally) = (&record.plan, &self.rows, &self.tally);
        let requests = count(rows.iter());
        let window = self.window().filter(|_| requests.ok > 0);
        let duration_s = window.map(|(from, to)| (to - from).secs());
        let in_flight_s = |to: Nanos| -> f64 {
            rows.iter().filter_map(|row| Some((row.end.min(to) - row.sent.get()?).secs().max(0.0))).sum()
        };
        let [total_input_tokens, total_output_tokens] =
            [Metric::InputTokens, Metric::OutputTokens].map(|metric| total(rows.iter(), metric));
        StageSummary {
            index: plan.index,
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
            turns_not_sent: tally.turns_not_sent,
            requests_per_s: per_second(Some(requests.ok), duration_s),
            input_tokens_per_s: per_second(total_input_tokens, duration_s),
            output_tokens_per_s: per_second(total_output_tokens, duration_s),
            documents_per_s: per_second(tally.documents, duration_s),
            mean_in_flight: window.map(|(from, to)| in_flight_s(to) / (to - from).secs()),
            total_input_tokens,
            total_output_tokens,
            token_sources: tally.sources.clone(),
            prefix_hit_rate: tally.prefix_hit_rate(),
            model_load_ms: info.trials.get(&plan.model).and_then(|trial| trial.model_load).map(Nanos::ms),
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

    /// One metric at a time, so that only one list of values exists beside the rows.
    fn distribution(&self, metric: Metric, stage: &mut StageSummary, detail: &mut StageDetail) {
        if metric == Metric::Itl {
            stage.itl_ms = self.gaps.stat();
            detail.distributions.extend(detail::pooled(&self.gaps).map(|found| (metric, found)));
            return detail.estimates.add_pooled(&self.gaps);
        }
        let values: Vec<f64> = self.rows.iter().filter_map(|row| row.value(metric)).collect();
        let sorted = stat::sorted(values.iter().copied());
        stage.set_stat(metric, Stat::of_sorted(&sorted));
        detail.distributions.extend(detail::distribution(metric, &sorted).map(|found| (metric, found)));
        if metric.is_latency() {
            stage.intervals.extend(detail.estimates.add_latency(metric, &values, &sorted));
        }
    }

    fn parts(&self, stage: &mut StageSummary, started: Nanos) {
        let (rows, seconds) = (&self.rows, stage.duration_s);
        stage.steady =
            stage.e2e_ms.and_then(|e2e| steady(rows, started, Nanos::from_secs_f64(e2e.p50 / 1e3)));
        let turn_of = |row: &Row| row.turn.min(MOST_TURNS - 1);
        if let Some(last @ 1..) = rows.iter().map(turn_of).max() {
            for turn in 0..=last {
                let figures = figures(rows.iter().filter(|row| turn_of(row) == turn), seconds);
                stage.by_turn.push(TurnSummary { turn: u32::from(turn) + 1, figures });
            }
        }
        for (name, &class) in &self.classes {
            let figures = figures(rows.iter().filter(|row| row.class == class), seconds);
            stage.by_class.push(ClassSummary { class: name.to_string(), figures });
        }
    }
}

/// Null without a price, or where something that has a price was not measured.
fn cost(stage: &StageSummary, prices: Prices) -> Option<Cost> {
    let millions = |tokens: Option<u64>| tokens.map(|tokens| tokens as f64 / 1e6);
    let (input, output) = (millions(stage.total_input_tokens), millions(stage.total_output_tokens));
    let priced = [
        (prices.per_hour, stage.duration_s.map(|seconds| seconds / 3600.0)),
        (prices.per_million_input_tokens, input),
        (prices.per_million_output_tokens, output),
    ];
    let mut total = None;
    for (price, amount) in priced {
        if let Some(price) = price {
            *total.get_or_insert(0.0) += price * amount?;
        }
    }
    let total = total?;
    let per = |amount: Option<f64>| amount.filter(|&amount| amount > 0.0).map(|amount| total / amount);
    Some(Cost {
        total,
        per_thousand_requests: per(Some(stage.requests.ok as f64 / 1e3)),
        per_million_output_tokens: per(output),
        per_million_tokens: per(input.map(|input| input + output.unwrap_or(0.0))),
    })
}
