//! What charts and per-request tables need. Its size is bounded for each stage, however long the stage.

mod distribution;
mod requests;
mod series;

use std::collections::BTreeMap;

pub use distribution::Distribution;
pub(crate) use distribution::{distribution, itl_distribution};
use record::StageRecord;
pub(crate) use requests::{MAX_REQUEST_ROWS, request_row};
pub use requests::{PhaseRow, RequestRow, ScatterPoint, TimelineRow};
use serde::Serialize;
pub use series::Series;

use crate::analyzer::row::Row;
use crate::server::ServerSeries;
pub use crate::session::{SessionTimeline, TimelineStep};
use crate::spool::Spool;
use crate::{Estimates, Metric};

/// A stage's detail with its time series and timeline filled in. `rows` are in order of due time.
pub(crate) fn over_time(rows: &Spool<Row>, record: &StageRecord, requests: Vec<RequestRow>) -> StageDetail {
    StageDetail {
        index: record.plan.index,
        series: series::series(rows, record.started),
        timeline: requests::timeline(rows, record.started),
        requests,
        ..StageDetail::default()
    }
}

/// The data behind a run's charts.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Detail {
    /// In the order of `Summary::stages`.
    pub stages: Vec<StageDetail>,
}

/// The data behind one stage's charts. Times in seconds count from the stage's start.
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
    /// At most 400 successful requests, with a larger share of the slow ones.
    pub scatter: Vec<ScatterPoint>,
    /// Every request of a stage that has at most 20; otherwise empty.
    pub requests: Vec<RequestRow>,
    /// The longest session, and the one with the most sub-agents. Empty for a stage of single requests.
    pub sessions: Vec<SessionTimeline>,
    #[serde(skip)]
    pub estimates: Estimates,
}
