//! Tests of the server's analysis, on made-up stages whose figures are easy to work out.

mod agreement;
mod bottlenecks;
mod pages;
mod requests;

use record::*;

use super::*;
use crate::{Stat, WarningCode};

/// A stage under construction.
#[derive(Default)]
struct Stage {
    analyzer: ServerAnalyzer,
    client: ClientView,
    /// What each request receives.
    chunks: Vec<Chunk>,
}

impl Stage {
    fn scrape(&mut self, source: &str, moment: Moment, at_s: f64, samples: Result<Vec<Sample>, String>) {
        let at = Nanos::from_secs_f64(at_s);
        self.analyzer.push(&Entry::Scrape(Scrape { stage: 0, moment, at, source: source.into(), samples }));
    }

    /// Readings one second apart, of which the first is before the stage and the last after it.
    fn page(mut self, source: &str, readings: impl IntoIterator<Item = Vec<Sample>>) -> Self {
        let readings: Vec<_> = readings.into_iter().collect();
        let last = readings.len() - 1;
        for (index, samples) in readings.into_iter().enumerate() {
            let moment = if index == last { Moment::After } else { Moment::During };
            self.scrape(source, if index == 0 { Moment::Before } else { moment }, index as f64, Ok(samples));
        }
        self
    }

    /// A page of single series, each with its value in every reading.
    fn series(self, source: &str, rows: &[(Quantity, &[f64])]) -> Self {
        let reading = |index| rows.iter().map(|(of, values)| sample(*of, "", values[index])).collect();
        self.page(source, (0..rows[0].1.len()).map(|index: usize| reading(index)))
    }

    /// A page whose histograms each gain `count` values with a mean in milliseconds.
    fn histograms(self, source: &str, count: f64, means: &[(Quantity, f64)]) -> Self {
        let reading = |count: f64| {
            let parts = |&(of, ms): &(Quantity, f64)| {
                [("t_count", count), ("t_sum", count * ms / 1e3)]
                    .map(|(name, value)| Sample { name: name.into(), ..sample(of, "", value) })
            };
            means.iter().flat_map(parts).collect()
        };
        self.page(source, [reading(0.0), reading(count)])
    }

    fn requests(mut self, count: u64, change: impl Fn(u64, &mut RequestRecord)) -> Self {
        for index in 0..count {
            let usage = |tokens| Some(Count { tokens, source: TokenSource::Usage });
            let plan = Planned { input_tokens: Some(100), output_tokens: Some(20), ..Planned::default() };
            let mut request = RequestRecord {
                sent: Some(Nanos::ZERO),
                ended: Nanos::from_millis(500),
                input_tokens: usage(100),
                output_tokens: usage(20),
                ..RequestRecord::new(plan, Nanos::ZERO, Outcome::Ok)
            };
            change(index, &mut request);
            self.analyzer.push(&Entry::Request(Exchange { request, chunks: self.chunks.clone() }));
        }
        self
    }

    fn polled(mut self, timings: impl IntoIterator<Item = ServerTiming>) -> Self {
        timings.into_iter().for_each(|timing| self.analyzer.push(&Entry::Timing { stage: 0, timing }));
        self
    }

    fn client(mut self, ttft_ms: f64, span_s: f64) -> Self {
        (self.client.times.ttft, self.client.span_s) = (Some(ttft_ms), Some(span_s));
        self
    }

    fn finish(self) -> (ServerSummary, Vec<WarningCode>) {
        let (summary, _, warnings) = self.analyzer.finish(&self.client);
        (summary.unwrap(), warnings.iter().map(|warning| warning.code).collect())
    }
}

fn sample(quantity: Quantity, labels: &str, value: f64) -> Sample {
    Sample {
        name: quantity.as_str().into(),
        labels: labels.into(),
        le: None,
        value,
        quantity: Some(quantity),
    }
}

fn timing(phases: &[(Phase, f64)]) -> ServerTiming {
    ServerTiming { phases_ms: phases.iter().copied().collect(), ..ServerTiming::default() }
}

fn kinds(summary: &ServerSummary) -> Vec<Diagnosis> {
    summary.diagnosis.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_server_that_says_nothing_has_no_summary() {
    let stage = Stage::default().requests(3, |_, _| {});
    assert_eq!(stage.analyzer.finish(&stage.client), (None, ServerSeries::default(), vec![]));
}
