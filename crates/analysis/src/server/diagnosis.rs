//! Names a server's bottleneck from its own figures, and quotes them.

use record::Phase;

use super::client::ClientView;
use super::summary::{BucketStat, Diagnosis, Finding, ServerSummary};
use crate::Stat;

/// A delay is a bottleneck from this share of the mean TTFT.
const MIN_TTFT_SHARE: f64 = 0.4;
/// Prefill is a bottleneck from this share of the server's work on a request.
const MIN_PREFILL_SHARE: f64 = 0.5;
/// Nothing shorter than this is a bottleneck.
const MIN_BOTTLENECK_MS: f64 = 50.0;
/// A KV cache this full counts as full if requests are waiting.
const KV_NEARLY_FULL: f64 = 0.9;
/// A KV cache this full counts as full even if none is.
const KV_FULL: f64 = 0.98;
/// All slots count as taken from this share, as a scrape may fall between one request's end and the next one's start.
const SLOTS_FULL: f64 = 0.9;
/// With fewer scrapes, all of them could have fallen in the opening burst of a closed loop.
const MIN_SCRAPES_FOR_STANDING_QUEUE: u64 = 3;

/// All that a diagnosis may rest on. Times are means for a request, in milliseconds.
pub(super) struct Evidence<'a> {
    pub server: &'a ServerSummary,
    pub client: &'a ClientView,
    pub requests_per_s: Option<f64>,
    /// The KV cache tokens that a finished request takes up.
    pub request_tokens: Option<f64>,
    /// The KV cache's capacity in tokens.
    pub kv_tokens: Option<f64>,
    /// The part of the client's TTFT that is known to be spent outside the server.
    pub outside_ms: Option<f64>,
    /// In most scrapes that show a request waiting, none is running.
    pub waits_while_idle: bool,
}

impl Evidence<'_> {
    /// Every bottleneck that the evidence shows. A queue is listed after the bottlenecks that can cause it.
    pub fn diagnose(&self) -> Vec<Finding> {
        let findings = [
            (Diagnosis::KvCacheFull, self.kv_cache_full()),
            (Diagnosis::TransferBound, self.transfer_bound()),
            (Diagnosis::PrefillBound, self.prefill_bound()),
            (Diagnosis::QueueBound, self.queue_bound()),
            (Diagnosis::OutsideServer, self.outside_server()),
        ];
        findings.into_iter().filter_map(|(kind, message)| Some(Finding { kind, message: message? })).collect()
    }

    /// A phase's mean, from per-request timings or else from its histogram.
    fn phase(&self, phase: Phase, histogram: Option<BucketStat>) -> Option<f64> {
        self.server.timings.mean_of([phase]).or(mean(histogram))
    }

    fn ttft(&self) -> Option<f64> {
        self.client.times.ttft.or(mean(self.server.latencies_ms.ttft))
    }

    fn preemptions(&self) -> Option<u64> {
        self.server.counters.preemptions.filter(|count| *count > 0)
    }

    fn slots_are_full(&self) -> bool {
        let running = self.server.gauges.running.zip(self.client.slots);
        running.is_some_and(|(running, slots)| running.p90 >= SLOTS_FULL * slots)
    }

    /// Whether one more request would overflow the KV cache. SGLang sets room aside for a request's whole reply, so
    /// its gauge can be far from full.
    fn kv_has_no_room(&self) -> bool {
        let Some(running) = self.server.gauges.running.map(|running| running.p90).filter(|n| *n >= 1.0)
        else {
            return false;
        };
        let by_use =
            self.server.gauges.kv_cache_use.is_some_and(|used| used.p90 * (1.0 + 1.0 / running) >= 1.0);
        let sizes = self.request_tokens.zip(self.kv_tokens);
        let by_size = sizes.is_some_and(|(request, room)| (running + 1.0) * request >= KV_NEARLY_FULL * room);
        (by_use || by_size) && !self.slots_are_full()
    }

    /// The number of waiting requests over the stage.
    ///
    /// A front end only knows that a request has no first token yet. It may be in prefill, so it counts only if the
    /// engine has no room. Some engines count a request as queued until its prefill ends, so one that has the engine to
    /// itself does not count either.
    fn waiting(&self) -> Option<Stat> {
        let gauges = self.server.gauges;
        let has_no_room = self.slots_are_full() || self.kv_has_no_room();
        let waiting = gauges.queued.or(gauges.queued_or_prefilling.filter(|_| has_no_room));
        waiting.filter(|waiting| waiting.max != 1.0 || !self.waits_while_idle)
    }

    /// The waiting requests, if at least half of the scrapes saw one.
    fn standing_queue(&self) -> Option<Stat> {
        self.waiting().filter(|waiting| waiting.p50 >= 1.0)
    }

    /// The mean queue time, where the server measures it.
    fn timed_queue_ms(&self) -> Option<f64> {
        self.server
            .timings
            .mean_of([Phase::Queue, Phase::DecodeQueue])
            .or(mean(self.server.latencies_ms.queue))
    }

    /// The mean queue time before the first token: as measured, or else from the queue's length by Little's law. The
    /// latter is wrong after a preemption, as the queue then holds requests that are past their first token.
    fn queue_ms(&self) -> Option<f64> {
        let waiting = self.waiting().filter(|_| self.preemptions().is_none());
        self.timed_queue_ms().or_else(|| Some(waiting?.mean / self.requests_per_s? * 1e3))
    }

    fn queue_bound(&self) -> Option<String> {
        let (ttft, standing) = (self.ttft()?, self.standing_queue());
        let queue_ms = self.queue_ms().filter(|queue_ms| *queue_ms >= MIN_BOTTLENECK_MS)?.min(ttft);
        let is_timed = self.timed_queue_ms().is_some();
        let is_large = queue_ms >= MIN_TTFT_SHARE * ttft && (is_timed || standing.is_some());
        let is_persistent = standing.is_some_and(|waiting| waiting.count >= MIN_SCRAPES_FOR_STANDING_QUEUE);
        let how = if is_timed { "" } else { ", going by the length of the queue" };
        let waiting = self.waiting().filter(|waiting| waiting.max > 0.0);
        let waiting = waiting.map(|waiting| format!("; {}", were_waiting(waiting.max)));
        let slots = self.client.slots.filter(|_| waiting.is_some() && self.slots_are_full());
        (is_large || is_persistent).then(|| {
            format!(
                "Queue-bound: {} is spent in the server's queue{how}{}{}.",
                part_of_ttft(queue_ms, ttft),
                waiting.unwrap_or_default(),
                slots.map(|slots| format!(" for its {slots:.0} slots")).unwrap_or_default()
            )
        })
    }

    fn kv_cache_full(&self) -> Option<String> {
        let gauges = &self.server.gauges;
        let waiting = self.waiting().map(|waiting| waiting.max).filter(|peak| *peak > 0.0);
        let is_full = gauges
            .kv_cache_use
            .is_some_and(|used| used.p50 >= KV_FULL || (used.p90 >= KV_NEARLY_FULL && waiting.is_some()));
        let blocks_queue = self.standing_queue().is_some() && self.kv_has_no_room();
        let room = self.kv_tokens.zip(self.request_tokens).filter(|_| blocks_queue);
        let facts = [
            room.map(|(room, each)| {
                format!("its {room:.0} tokens hold {:.0} requests of {each:.0}", (room / each).floor())
            }),
            gauges.kv_cache_use.map(|used| format!("its use reached {:.0}%", used.max * 100.0)),
            waiting.map(were_waiting),
            self.preemptions().map(|count| format!("the server counted {count} preemption(s)")),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        (is_full || blocks_queue || self.preemptions().is_some())
            .then(|| format!("The KV cache is full: {}.", facts.join("; ")))
    }

    /// The time of prefill and of the KV transfer, without any wait; each `None` where it cannot be told from one.
    fn prefill_and_transfer(&self) -> (Option<f64>, Option<f64>) {
        let latencies = &self.server.latencies_ms;
        let transfer = self.phase(Phase::KvTransfer, latencies.kv_transfer);
        let timed = self.phase(Phase::Prefill, latencies.prefill);
        let with_queue = || Some(mean(latencies.ttft)? - transfer.unwrap_or(0.0));
        if !self.server.phases_include_waits {
            return (timed.or_else(|| Some(with_queue()? - self.queue_ms()?)), transfer);
        }
        let (prefill, gauges) = (timed.or_else(with_queue), self.server.gauges);
        let has_room = self.client.slots.is_some() && self.waiting().is_none();
        let few_wait = gauges
            .queued_or_prefilling
            .zip(gauges.running)
            .is_none_or(|(waiting, running)| waiting.p50 <= 1.0 || running.max <= 1.0);
        let queue_ms = match self.queue_ms() {
            _ if self.preemptions().is_some() => return (None, None),
            Some(queue_ms) => queue_ms,
            None if has_room || few_wait => 0.0,
            None => return (None, None),
        };
        // The queue time is taken to be part of the longer phase. If it is over four fifths of that, the rest is too
        // uncertain to use.
        let without_queue =
            |ms: Option<f64>| ms.map(|ms| (ms - queue_ms).max(0.0)).filter(|rest| *rest >= queue_ms / 4.0);
        if transfer > prefill {
            (prefill, without_queue(transfer))
        } else {
            (without_queue(prefill), transfer)
        }
    }

    /// Prefill is most of a healthy TTFT, so it is judged against all the work on a request.
    fn prefill_bound(&self) -> Option<String> {
        let (latencies, (prefill, transfer)) = (&self.server.latencies_ms, self.prefill_and_transfer());
        let decode = self.phase(Phase::Decode, latencies.decode);
        let decode = decode.or_else(|| Some(mean(latencies.e2e)? - mean(latencies.ttft)?))?;
        let prefill = prefill?;
        let work = prefill + transfer.unwrap_or(0.0) + decode.max(0.0);
        (prefill >= MIN_BOTTLENECK_MS && prefill >= MIN_PREFILL_SHARE * work).then(|| {
            let percent = prefill / work * 100.0;
            format!(
                "Prefill-bound: prefill takes {prefill:.0} ms ({percent:.0}%) of the {work:.0} ms that the \
                 server works on a request."
            )
        })
    }

    fn transfer_bound(&self) -> Option<String> {
        let part = large_part_of_ttft(self.prefill_and_transfer().1?, self.ttft()?)?;
        let timings = &self.server.timings;
        let size = timings.kv_transfer_bytes.zip(timings.kv_transfer_gb_per_s).map(|(bytes, rate)| {
            format!(", at {:.1} MB a request and {:.3} GB/s", bytes.mean / 1e6, rate.p50)
        });
        Some(format!("Transfer-bound: {part} is spent moving the KV cache{}.", size.unwrap_or_default()))
    }

    fn outside_server(&self) -> Option<String> {
        let ttft = self.server.cross_check.ttft_mean_ms?;
        let (part, server) = (large_part_of_ttft(self.outside_ms?, ttft.client)?, ttft.server);
        Some(format!(
            "Delay outside the server: it reports a mean TTFT of {server:.0} ms, and {part} is spent in the \
             network, a proxy, the client, or a queue that it does not time."
        ))
    }
}

fn mean(stat: Option<BucketStat>) -> Option<f64> {
    stat?.mean
}

fn were_waiting(peak: f64) -> String {
    if peak > 1.0 { format!("up to {peak:.0} requests were waiting") } else { "a request was waiting".into() }
}

fn part_of_ttft(ms: f64, ttft: f64) -> String {
    format!("{ms:.0} ms ({:.0}%) of the mean TTFT of {ttft:.0} ms", (ms / ttft * 100.0).min(100.0))
}

/// Words for a delay, if it is a large enough part of the time to first token.
fn large_part_of_ttft(ms: f64, ttft: f64) -> Option<String> {
    (ms >= MIN_BOTTLENECK_MS && ms >= MIN_TTFT_SHARE * ttft).then(|| part_of_ttft(ms, ttft))
}
