//! What charts are drawn from.

use record::{Entry, ErrorKind, Moment, Quantity, Sample, Scrape};
use tokometer_analysis::Metric;

use crate::support::*;

#[test]
fn series_and_histograms_add_up_to_the_stage() {
    let change = |at, it: &mut record::Exchange| match at % 100 {
        50 => *it = failure(f64::from(at) * 300.0, ErrorKind::Empty, ""),
        early => it.chunks[0].at = it.chunks[0].at - ms(f64::from(early)),
    };
    let analysis = TestRun::of(ONE_STREAM, back_to_back(1000, change)).analyse();
    let (detail, series) = (&analysis.detail.stages[0], &analysis.detail.stages[0].series);
    let total = |rates: &[f64]| rates.iter().sum::<f64>() * series.step_s;
    near(total(&series.requests_per_s), 990.0);
    near(total(&series.output_tokens_per_s), 990.0 * 21.0);
    near(total(&series.in_flight), 990.0 * 0.3 + 10.0 * 0.005);
    assert_eq!(series.errors.iter().sum::<u64>(), 10);
    assert_eq!((series.at_s.len(), detail.timeline.len(), detail.requests.len()), (120, 200, 0));
    near(detail.timeline[199].due_s, 995.0 * 0.3);
    let counted = |metric| detail.distributions[&metric].counts.iter().sum::<u64>();
    assert_eq!([counted(Metric::Ttft), counted(Metric::Itl)], [990, 990 * 20]);
}

#[test]
fn a_small_stage_has_a_row_for_each_request() {
    let exchanges =
        [with(reply(0.0, 100.0, 21, 10.0), |it| think(it, 11)), failure(400.0, ErrorKind::Http(500), "oom")];
    let rows = TestRun::of(ONE_STREAM, exchanges).analyse().detail.stages.remove(0).requests;
    let (reasoning, answer) = (&rows[0].reasoning, &rows[0].answer);
    assert_eq!((reasoning.first_token_ms, reasoning.tokens, reasoning.chars), (Some(100.0), Some(11), 44));
    assert_eq!(
        (answer.first_token_ms, answer.duration_ms, answer.tokens_per_s),
        (Some(210.0), Some(90.0), Some(100.0))
    );
    assert_eq!(rows[0].finish_reason.as_deref(), Some("length"));
    assert_eq!(
        (rows[1].outcome.as_str(), rows[1].error.as_deref(), rows[1].e2e_ms),
        ("http_500", Some("oom"), None)
    );
}

#[test]
fn the_servers_gauges_count_from_the_stages_start() {
    let mut run =
        TestRun::of(ONE_STREAM, back_to_back(4, |_, _| ())).set(|it| it.stages[0].started = ms(-500.0));
    for (moment, at, value) in [(Moment::Before, -2500.0, 0.0), (Moment::During, 500.0, 7.0)] {
        let queued = Sample {
            name: "queued".into(),
            labels: "{}".into(),
            le: None,
            value,
            quantity: Some(Quantity::Queued),
        };
        let samples = Ok(vec![queued]);
        run.entries.push(Entry::Scrape(Scrape {
            stage: 0,
            moment,
            at: ms(at),
            source: "page".into(),
            samples,
        }));
    }
    let analysis = run.analyse();
    let points: Vec<_> =
        analysis.detail.stages[0].server.points.iter().map(|it| (it.at_s, it.queued)).collect();
    assert_eq!(points, [(1.0, Some(7.0))]);
    assert!(analysis.summary.stages[0].server.is_some());
}
