//! Other tools' formulas, against figures that follow from simple arithmetic.

use record::Exchange;
use tokometer_analysis::Scratch;
use tokometer_analysis::definitions::{RestatedStage, Restater, Tool};

use crate::support::*;

fn restated(tool: Tool, exchanges: impl IntoIterator<Item = Exchange>) -> RestatedStage {
    let (run, mut restater) = (TestRun::of(ONE_STREAM, exchanges), Restater::new(tool, &Scratch::default()));
    run.entries.iter().for_each(|entry| restater.push(entry));
    restater.finish(&run.info).stages.remove(0)
}

fn mean_of(stage: &RestatedStage, name: &str) -> Option<f64> {
    mean(stage.measure(name).unwrap().ms)
}

#[test]
fn one_reply_reads_differently_under_each_tool() {
    // 40 reasoning and 60 answer tokens 10 ms apart after 500 ms, and the stream ends 110 ms after the last.
    let [vllm, aiperf, guidellm, benchmarker] =
        [Tool::Vllm, Tool::Aiperf, Tool::Guidellm, Tool::InferenceBenchmarker].map(|tool| {
            let exchange = with(reply(0.0, 500.0, 100, 10.0), |it| think(it, 40));
            restated(tool, [with(exchange, |it| it.request.ended = ms(1600.0))])
        });
    near(mean_of(&vllm, "tpot"), 10.0);
    near(mean_of(&vllm, "e2el"), 1490.0);
    near(vllm.output_tokens_per_s, 100.0 / 1.6);
    near(vllm.total_tokens_per_s, 200.0 / 1.6);
    assert_eq!(vllm.measure("itl").unwrap().ms.unwrap().count, 99);
    near(mean_of(&aiperf, "time_to_first_output_token"), 900.0);
    near(aiperf.output_tokens_per_s, 100.0 / 1.49);
    near(mean_of(&guidellm, "time_per_output_token"), 14.9);
    near(mean_of(&guidellm, "request_latency"), 1600.0);
    near(guidellm.output_tokens_per_s, 100.0 / 1.6);
    near(guidellm.total_tokens_per_s, 200.0 / 1.6);
    near(mean_of(&benchmarker, "time_to_first_token"), 900.0);
    near(benchmarker.output_tokens_per_s, 60.0 / 1.6);
}

#[test]
fn guidellm_weights_by_tokens_does_not_interpolate_and_enters_zero() {
    let exchanges = || [with(reply(0.0, 100.0, 11, 30.0), |it| think(it, 11)), reply(0.0, 300.0, 91, 10.0)];
    let guidellm = restated(Tool::Guidellm, exchanges());
    let pace = guidellm.measure("inter_token_latency").unwrap();
    assert_eq!([50, 90, 91].map(|percent| pace.percentile(percent)), [10.0, 10.0, 30.0].map(Some));
    assert_eq!(pace.ms.map(|stat| (stat.mean, stat.std)), Some((12.0, 6.0)));
    near(mean_of(&guidellm, "time_to_first_output_token"), 150.0);
    near(restated(Tool::Aiperf, exchanges()).measure("inter_token_latency").unwrap().percentile(60), 22.0);
}

#[test]
fn inference_benchmarker_starts_with_the_first_to_finish_and_counts_a_lone_token() {
    let exchanges = || [reply(0.0, 1900.0, 11, 10.0), reply(1000.0, 100.0, 1, 0.0)];
    let benchmarker = restated(Tool::InferenceBenchmarker, exchanges());
    near(benchmarker.duration_s, 1.0);
    near(mean_of(&benchmarker, "inter_token_latency"), 5.0);
    near(mean_of(&restated(Tool::Vllm, exchanges()), "tpot"), 10.0);
}
