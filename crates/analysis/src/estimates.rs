//! A stage's figures with their sampling error, in constant memory. Confidence intervals and `compare` use them.

use record::Prices;

use crate::analyzer::row::Row;
use crate::gap_histogram::GapHistogram;
use crate::noise::{ALPHA, Projections, Proportion, Sample};
use crate::spool::{Sorted, Spool};
use crate::{Figure, Interval, Metric, StageSummary, Statistic};

/// The percentiles that can be compared, beside the mean.
pub(crate) const COMPARABLE_PERCENTILES: [f64; 4] = [50.0, 90.0, 95.0, 99.0];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Estimate {
    pub value: f64,
    /// The error of the value's logarithm; `None` where the stage has too little data to estimate it.
    pub projections: Option<Projections>,
}

/// What `compare` needs of a stage.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Estimates {
    /// The seed and the number of requests. Stages that share both have the same arrival times and lengths.
    pub(crate) seed_and_requests: (u64, usize),
    pub(crate) errors: Option<Proportion>,
    /// The share of requests that met every limit of the targets.
    pub(crate) good: Option<Proportion>,
    figures: Vec<(Figure, Estimate)>,
}

impl Estimates {
    pub(crate) fn new(seed: u64, requests: usize) -> Self {
        Self { seed_and_requests: (seed, requests), ..Self::default() }
    }

    pub(crate) fn get(&self, figure: Figure) -> Option<&Estimate> {
        self.figures.iter().find(|(known, _)| *known == figure).map(|(_, estimate)| estimate)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(Figure) -> bool) {
        self.figures.retain(|(figure, _)| keep(*figure));
    }

    pub(crate) fn forget_noise_of_rates(&mut self) {
        let rates = self.figures.iter_mut().filter(|(figure, _)| !figure.more_is_worse());
        rates.for_each(|(_, estimate)| estimate.projections = None);
    }

    fn add(&mut self, figure: Figure, value: Option<f64>, projections: Option<Projections>) {
        self.figures.extend(value.map(|value| (figure, Estimate { value, projections })));
    }

    /// Adds a distribution's statistics, and returns their intervals by key.
    pub(crate) fn add_distribution(
        &mut self,
        figure: impl Fn(Statistic) -> Figure,
        in_order: &Spool<f64>,
        sorted: &Sorted,
    ) -> Vec<(String, Interval)> {
        let sample = Sample::new(in_order, sorted);
        let mean = (Statistic::Mean, sorted.mean(), sample.mean());
        let percentiles = COMPARABLE_PERCENTILES.map(|percent| {
            (Statistic::Percentile(percent), sorted.percentile(percent), sample.percentile(percent))
        });
        let mut intervals = Vec::new();
        for (statistic, value, uncertainty) in [mean].into_iter().chain(percentiles) {
            let (figure, uncertainty) = (figure(statistic), uncertainty.unwrap_or_default());
            intervals.extend(uncertainty.interval.map(|interval| (figure.to_string(), interval)));
            self.add(figure, value, uncertainty.projections);
        }
        intervals
    }

    /// Adds the ITL figures. The histogram loses the order of gaps, so only repeated runs can show their error.
    pub(crate) fn add_itl(&mut self, gaps: &GapHistogram) {
        self.add(Figure::Latency(Metric::Itl, Statistic::Mean), gaps.stat().map(|stat| stat.mean), None);
        for (percent, value) in
            COMPARABLE_PERCENTILES.into_iter().zip(gaps.percentiles(&COMPARABLE_PERCENTILES))
        {
            self.add(Figure::Latency(Metric::Itl, Statistic::Percentile(percent)), Some(value), None);
        }
    }

    /// Adds throughput, goodput and the error rate. A rate is total work over total time, so its error is that of a
    /// ratio of two sums (the delta method). `times` has the part of the stage's time that each row accounts for.
    pub(crate) fn add_rates(
        &mut self,
        rows: &Spool<Row>,
        stage: &StageSummary,
        times: &Spool<f64>,
        is_good: Option<impl Fn(&Row) -> bool>,
    ) {
        let mut add = |figure, value, work: &dyn Fn(&Row) -> f64| {
            let (all_work, all_time) =
                (rows.iter().map(|row| work(&row)).sum::<f64>(), times.iter().sum::<f64>());
            let parts =
                rows.iter().zip(times.iter()).map(|(row, time)| work(&row) / all_work - time / all_time);
            self.add(
                figure,
                value,
                Projections::of(rows.len(), parts).map(|projections| projections.scaled(rows.len() as f64)),
            );
        };
        let tokens = |row: &Row| row.value(Metric::OutputTokens).unwrap_or(0.0);
        add(Figure::OutputTokensPerS, stage.output_tokens_per_s, &tokens);
        add(Figure::RequestsPerS, stage.requests_per_s, &|row| f64::from(row.ok()));
        if let Some(is_good) = &is_good {
            add(Figure::Goodput, stage.goodput_per_s, &|row| f64::from(is_good(row)));
        }
        let ended = rows.iter().filter(|row| row.ok() || row.failed());
        self.good =
            is_good.as_ref().and_then(|is_good| Proportion::of(ended.clone().map(|row| is_good(&row))));
        self.errors = Proportion::of(ended.map(|row| row.failed()));
    }

    /// Adds the cost of a million tokens. The part of it that is paid by the hour is as uncertain as the throughput.
    pub(crate) fn add_cost(&mut self, stage: &StageSummary, prices: Prices) {
        let Some(cost) = stage.cost.filter(|cost| cost.total > 0.0) else { return };
        let hourly =
            prices.per_hour.zip(stage.duration_s).map_or(0.0, |(price, seconds)| price * seconds / 3600.0);
        let rate = self.get(Figure::OutputTokensPerS).or(self.get(Figure::RequestsPerS));
        let projections = rate.and_then(|rate| rate.projections.clone());
        self.add(
            Figure::Cost,
            cost.per_million_tokens,
            projections.map(|it| it.scaled(-hourly / cost.total)),
        );
    }

    pub(crate) fn rate_intervals(&self) -> Vec<(String, Interval)> {
        let rates = [Figure::OutputTokensPerS, Figure::RequestsPerS, Figure::Goodput].map(|figure| {
            (
                figure,
                self.get(figure)
                    .and_then(|estimate| estimate.projections.as_ref()?.interval_around(estimate.value)),
            )
        });
        let errors = (Figure::ErrorRate, self.errors.map(|errors| errors.interval(ALPHA)));
        let all = rates.into_iter().chain([errors]);
        all.filter_map(|(figure, interval)| Some((figure.to_string(), interval?))).collect()
    }
}

/// The part of the stage's time that each request accounts for. Where streams send `back_to_back`, that is how long
/// it occupied its stream. Otherwise it is the time since the previous request ended.
pub(crate) fn times_taken(rows: &Spool<Row>, back_to_back: bool) -> Spool<f64> {
    let scratch = rows.scratch();
    if back_to_back {
        return Spool::of(scratch, rows.iter().map(|row| (row.end - row.due).secs()));
    }
    let ends = Sorted::of(scratch, rows.iter().map(|row| row.end.secs()));
    let (Some(first), Some(last)) = (ends.percentile(0.0), ends.percentile(100.0)) else {
        return Spool::new(scratch);
    };
    let mut previous = first - (last - first) / (ends.len().max(2) - 1) as f64;
    Spool::of(scratch, ends.iter().map(|end| end - std::mem::replace(&mut previous, end)))
}
