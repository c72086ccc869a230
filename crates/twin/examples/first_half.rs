//! Fits a twin to the first half of a load that was timed inside vLLM, and prints its errors on the second half.
//!
//! Each argument is a `requests.jsonl` of LLMServingSim's benchmarks. It exits with 1 if an error is above 10%.

use std::error::Error;
use std::process::ExitCode;

use record::{TimedLoad, TimedRequest};
use serde::Deserialize;
use tokometer_twin::{Limits, Part, fit_model, validate};

const MAX_ERROR: f64 = 0.1;

#[derive(Deserialize)]
struct Row {
    input_toks: u32,
    output_toks: u32,
    queued_ts: f64,
    first_token_ts: f64,
    last_token_ts: f64,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut is_within = true;
    for file in std::env::args().skip(1) {
        let rows: Vec<Row> =
            std::fs::read_to_string(&file)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let load = TimedLoad::default().with_requests(rows.iter().map(|row| TimedRequest {
            sent_ms: row.queued_ts * 1e3,
            first_ms: row.first_token_ts * 1e3,
            last_ms: row.last_token_ts * 1e3,
            input_tokens: row.input_toks,
            output_tokens: row.output_toks,
            ..TimedRequest::default()
        }));
        let count = load.requests.len();
        let model = fit_model(&[Part::new(&load, 0..count / 2)], Limits::default());
        let error = validate(&model, &Part::new(&load, count / 2..count)).error;
        println!("{file}\n  {:?}\n  {error:.3?}", model.limits);
        is_within &= error.ttft_p50.abs() <= MAX_ERROR
            && error.tpot_mean.is_some_and(|error| error.abs() <= MAX_ERROR);
    }
    Ok(if is_within { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
