//! Puts the figures of a stage's sessions into its summary and its detail.

use record::{LoadUnit, Nanos, StageRecord};

use super::cache::{CacheReader, CacheSums};
use super::graph::Ending;
use super::log::SessionLog;
use super::timeline::Timelines;
use crate::spool::{Sorted, Spool};
use crate::{Figure, StageDetail, StageSummary};

impl SessionLog {
    /// Adds nothing to a stage of single requests. `omits_zeros` says that a reply without a cached count had no hit.
    ///
    /// Returns the time until which a closed loop had a session on every stream.
    pub fn add_figures(
        &self,
        record: &StageRecord,
        omits_zeros: bool,
        stage: &mut StageSummary,
        detail: &mut StageDetail,
    ) -> Option<Nanos> {
        if !self.has_sessions() {
            return None;
        }
        let (scratch, reader) = (self.scratch(), CacheReader { block_size: self.block_size, omits_zeros });
        let (mut cache, mut timelines) = (CacheSums::new(reader, scratch), Timelines::new(reader));
        let (mut times, mut full_until) = (Spool::of(scratch, self.single_times.iter()), self.last_send);
        let totals = self.read(record, |session| {
            cache.add(session);
            timelines.add(session);
            let (ending, start, end) = (session.ending(), session.start(), session.end());
            times.extend(self.is_timed(session).then(|| (start, (end - start).ms())));
            if ending != Ending::CutOff && Some(end) > self.last_start {
                full_until = full_until.min(Some(end));
            }
        });
        times.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let in_order = Spool::of(scratch, times.iter().map(|(_, ms)| ms));
        let sorted = Sorted::of(scratch, in_order.iter());

        stage.load.unit = LoadUnit::Sessions;
        stage.sessions = Some(totals.sessions);
        stage.turns_not_sent = totals.turns_not_sent;
        stage.sessions_per_s = stage.duration_s.map(|seconds| totals.whole_sessions / seconds);
        stage.mean_open_sessions = totals.mean_open(stage.duration_s.filter(|_| stage.arm.is_some()));
        stage.session_ms = sorted.stat();
        stage.intervals.extend(detail.estimates.add_distribution(Figure::SessionTime, &in_order, &sorted));
        stage.session_path = totals.path.means();
        stage.pauses = Some(totals.pauses);
        stage.prefilled_again = cache.prefilled_again();
        stage.cache_by_pause = cache.by_pause();
        detail.sessions = timelines.finish();
        full_until.filter(|_| stage.load.concurrency.is_some())
    }
}
