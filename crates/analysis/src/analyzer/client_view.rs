//! Gathers what the analysis of the server's side needs to know of the client's.

use record::RunInfo;

use super::accumulator::StageAccumulator;
use super::tally::MAX_BUFFERED_SHARE;
use crate::server::{ClientTimes, ClientView};
use crate::{Metric, StageSummary, Stat};

pub(super) fn client_view(
    accumulator: &StageAccumulator,
    stage: &StageSummary,
    info: &RunInfo,
) -> ClientView {
    let mean = |stat: Option<Stat>| stat.map(|stat| stat.mean);
    let tpots = accumulator
        .rows
        .iter()
        .filter_map(|row| Some((row.value(Metric::Tpot)?, f64::from(row.timed_tokens()))));
    let (decode_ms, tokens) = tpots.fold((0.0, 0.0), |sums, (tpot, n)| (sums.0 + tpot * n, sums.1 + n));
    // Setting up TLS takes a second round trip.
    let round_trips = if info.urls.iter().any(|url| url.starts_with("https:")) { 2.0 } else { 1.0 };
    // A call that is held back comes long after the server's first token, and has no TPOT to compare.
    let shows_tokens = !accumulator.tally.held_calls.exceeds(MAX_BUFFERED_SHARE);
    let times = ClientTimes {
        ttft: mean(stage.ttft_ms).filter(|_| shows_tokens),
        e2e: mean(stage.e2e_ms),
        tpot: mean(stage.tpot_ms).filter(|_| shows_tokens),
        pooled_tpot: (shows_tokens && tokens > 0.0).then(|| decode_ms / tokens),
        held_back: accumulator.held_back_ms / stage.requests.ok.max(1) as f64,
        round_trip: stage.connect_ms.map_or(0.0, |connect| connect.min / round_trips),
    };
    // Replicas are taken to be alike, as only the first is probed.
    let model = info.target.models.iter().find(|model| model.id == stage.model);
    let of_all_replicas = |each: Option<u64>| Some(each? as f64 * info.urls.len().max(1) as f64);
    ClientView {
        times,
        span_s: stage.duration_s,
        partial: info.shard.is_some_and(|shard| shard.count > 1),
        buffered: accumulator.tally.buffered.exceeds(MAX_BUFFERED_SHARE),
        model_reloaded: accumulator.rows.iter().any(|row| row.model_load.get().is_some()),
        expected_cache_share: accumulator.token_checks.expected_cache_share(),
        urls: info.urls.clone(),
        workers: info.target.workers.clone(),
        through_gateway: info.client.proxy.is_some() || info.target.engine.is_gateway(),
        slots: of_all_replicas(model.and_then(|model| model.max_concurrency)),
        kv_tokens: of_all_replicas(model.and_then(|model| model.meta.get("kv_cache_tokens")?.as_u64())),
    }
}
