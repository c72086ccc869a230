//! What charts and per-request tables need. Its size is bounded for each stage, however long the stage.

mod distribution;
mod requests;
mod series;

use std::collections::BTreeMap;

pub(crate) use distribution::{distribution, pooled};
use record::StageRecord;
pub(crate) use requests::{MOST_REQUEST_ROWS, request_row};
use serde::Serialize;

use crate::analyzer::row::Row;
use crate::server::ServerSeries;
use crate::{Estimates, Metric};

/// The parts of a stage's detail that follow the clock. `rows` are in order of due time.
pub(crate) fn over_time(rows: &[Row], record: &StageRecord, requests: Vec<RequestRow>) -> StageDetail {
    StageDetail {
        index: record.plan.index,
        series: series::series(rows, record.started),
        timeline: requests::timeline(rows, record.started),
        requests,
        ..StageDetail::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Detail {
    /// In the order of `Summary::stages`.
    pub stages: Vec<StageDetail>,
}

/// Times in seconds count from the stage's start.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct StageDetail {
    pub index: u32,
    /// The main metrics, where they were measured.
    pub distributions: BTreeMap<Metric, Distribution>,
    pub series: Series,
    /// The server's gauges, moved onto the axis of `series`.
    pub server: ServerSeries,
    /// At most 200 requests, spread evenly over the stage in order of due time.
    pub timeline: Vec<TimelineRow>,
    /// Every request of a stage that has at most 20; otherwise empty.
    pub requests: Vec<RequestRow>,
    #[serde(skip)]
    pub estimates: Estimates,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Distribution {
    /// `(percent, value)`, ascending from 0 to 100, denser in the upper tail.
    pub quantiles: Vec<(f64, f64)>,
    /// Bin `i` spans `edges[i]` to `edges[i + 1]`. The last bin also holds the tail beyond the 99.5th percentile.
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
}

/// The stage in at most 120 equal steps. Every list has one value a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Series {
    pub step_s: f64,
    /// The middle of each step.
    pub at_s: Vec<f64>,
    /// Successful requests, counted when they end.
    pub requests_per_s: Vec<f64>,
    /// Each successful request's tokens, spread evenly from its first chunk to its last.
    pub output_tokens_per_s: Vec<f64>,
    /// Of the requests whose first token came in the step.
    pub ttft_p50_ms: Vec<Option<f64>>,
    pub ttft_p99_ms: Vec<Option<f64>>,
    /// Of the requests that ended in the step.
    pub tpot_p50_ms: Vec<Option<f64>>,
    pub tpot_p99_ms: Vec<Option<f64>>,
    /// The mean over the step.
    pub in_flight: Vec<f64>,
    /// Requests that failed in the step.
    pub errors: Vec<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TimelineRow {
    pub index: u64,
    pub due_s: f64,
    pub sent_s: Option<f64>,
    pub first_s: Option<f64>,
    pub first_answer_s: Option<f64>,
    /// Its last token, or the moment that it failed or was cancelled.
    pub last_s: f64,
    /// `ok`, `cancelled` or an error kind.
    pub outcome: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct RequestRow {
    pub index: u64,
    /// From 1.
    pub turn: u32,
    /// `ok`, `cancelled` or an error kind.
    pub outcome: String,
    /// The server's words, for a request that failed.
    pub error: Option<String>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    /// Time that the server spent loading the model, which the other times leave out.
    pub model_load_ms: Option<f64>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub overall_tokens_per_s: Option<f64>,
    pub reasoning: PhaseRow,
    pub answer: PhaseRow,
    pub finish_reason: Option<String>,
}

/// The reasoning or the answer of one request.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PhaseRow {
    /// From the send to the phase's first token.
    pub first_token_ms: Option<f64>,
    pub duration_ms: Option<f64>,
    pub tokens: Option<u32>,
    pub tokens_per_s: Option<f64>,
    pub chars: u32,
}
