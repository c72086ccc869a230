//! Keeps the few slowest requests of a stage by each latency, as they come.

use record::{Nanos, RequestRecord, excerpt};

use crate::Metric;
use crate::analyzer::row::Row;
use crate::summary::SlowRequest;

const TAIL_METRICS: [Metric; 3] = [Metric::Ttft, Metric::Tpot, Metric::E2e];
const MAX_LISTED: usize = 10;
/// The server chooses its ids, so a longer one is cut.
const MAX_ID_CHARS: usize = 200;

/// A list for each of `TAIL_METRICS`, the slowest first. Its due times count from the run's origin.
#[derive(Default)]
pub(crate) struct SlowestRequests([Vec<(f64, SlowRequest)>; TAIL_METRICS.len()]);

impl SlowestRequests {
    pub fn add(&mut self, request: &RequestRecord, row: &Row) {
        for (list, metric) in self.0.iter_mut().zip(TAIL_METRICS) {
            let Some(ms) = row.value(metric) else { continue };
            // The index settles a tie, so that the order of the records does not matter.
            let position = list.partition_point(|(kept_ms, kept)| (*kept_ms, row.index) > (ms, kept.index));
            if position < MAX_LISTED {
                list.truncate(MAX_LISTED - 1);
                list.insert(position, (ms, describe(request, row)));
            }
        }
    }

    /// Their due times count from `started`.
    pub(super) fn by(&self, metric: Metric, started: Nanos) -> Vec<SlowRequest> {
        let lists = self.0.iter().zip(TAIL_METRICS).filter(|(_, known)| *known == metric);
        let requests = lists.flat_map(|(list, _)| list).map(|(_, request)| request.clone());
        requests.map(|request| SlowRequest { due_s: request.due_s - started.secs(), ..request }).collect()
    }
}

fn describe(request: &RequestRecord, row: &Row) -> SlowRequest {
    let (plan, source) = (&request.plan, request.plan.source.as_deref());
    let server_id = request.server_request_id.as_ref().or(request.reply_id.as_ref());
    SlowRequest {
        index: plan.index,
        source_file: source.map(|source| source.file.to_string()),
        source_row: source.map(|source| source.row),
        source_line: source.map(|source| source.line),
        source_id: source.and_then(|source| source.id.as_deref()).map(str::to_owned),
        server_request_id: server_id.map(|id| excerpt(id, MAX_ID_CHARS)),
        due_s: row.due.secs(),
        ttft_ms: row.value(Metric::Ttft),
        tpot_ms: row.value(Metric::Tpot),
        e2e_ms: row.value(Metric::E2e),
        input_tokens: row.input_tokens.get(),
        cached_tokens: row.cached_tokens.get(),
        output_tokens: row.output_tokens.get(),
        class: plan.class.as_deref().map(str::to_owned),
        replica: plan.replica,
        turn: plan.turn.saturating_add(plan.shortening.skipped_turns).saturating_add(1),
    }
}
