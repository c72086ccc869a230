//! Names a server's bottleneck from its own figures, and quotes them.

use record::Phase;

use super::summary::{BucketStat, Diagnosis, Finding, Matching, Pair, ServerSummary};

/// A delay is a bottleneck when it is this share of the time that it belongs to, and long enough to matter.
const SHARE: f64 = 0.4;
const PREFILL_SHARE: f64 = 0.5;
const FLOOR_MS: f64 = 50.0;
/// A cache this full stops admissions if requests are waiting; at the second level it is full regardless.
const KV_TIGHT: f64 = 0.9;
const KV_FULL: f64 = 0.98;

/// Mean milliseconds for each request, from the best source that the server offers.
pub(super) struct Evidence<'a> {
    server: &'a ServerSummary,
    client_ttft: Option<f64>,
    requests_per_s: Option<f64>,
}

impl<'a> Evidence<'a> {
    pub fn new(server: &'a ServerSummary, client_ttft: Option<f64>, requests_per_s: Option<f64>) -> Self {
        Self { server, client_ttft, requests_per_s }
    }

    fn phases(&self, phases: &[Phase]) -> Option<f64> {
        phases.iter().filter_map(|phase| Some(self.server.timings.phase(*phase)?.mean)).reduce(|a, b| a + b)
    }

    /// Per-request timings give a TTFT only if they cover the wait as well as the work.
    fn server_ttft(&self) -> Option<f64> {
        let before_decode: Vec<Phase> =
            Phase::ALL.iter().copied().filter(|phase| *phase < Phase::Decode).collect();
        let timed =
            self.phases(&[Phase::Queue]).and(self.phases(&[Phase::Prefill])).and(self.phases(&before_decode));
        let histogram = mean(self.server.latencies_ms.ttft);
        // Timings in a reply leave out the front end's share, which a histogram holds.
        match self.server.timings_matched {
            Some(Matching::InReply) => histogram.or(timed),
            _ => timed.or(histogram),
        }
    }

    pub fn ttft_pair(&self) -> Option<Pair> {
        Some(Pair { server: self.server_ttft()?, client: self.client_ttft? })
    }

    fn ttft(&self) -> Option<f64> {
        self.client_ttft.or_else(|| self.server_ttft())
    }

    fn timed_queue(&self) -> Option<f64> {
        self.phases(&[Phase::Queue, Phase::DecodeQueue]).or(mean(self.server.latencies_ms.queue))
    }

    /// Failing a timed wait, Little's law gives one from the length of the queue.
    fn queue(&self) -> Option<f64> {
        self.timed_queue().or_else(|| {
            let queued = self.server.gauges.queued.filter(|queued| queued.p50 >= 1.0 || queued.max == 0.0)?;
            Some(queued.mean / self.requests_per_s? * 1e3)
        })
    }

    /// `outside` is false where the server's figures cover other requests than the client's.
    pub fn diagnose(&self, outside: bool) -> Vec<Finding> {
        let findings = [
            (Diagnosis::QueueBound, self.queue_bound()),
            (Diagnosis::KvCacheFull, self.kv_cache_full()),
            (Diagnosis::PrefillBound, self.prefill_bound()),
            (Diagnosis::TransferBound, self.transfer_bound()),
            (Diagnosis::OutsideServer, self.outside_server().filter(|_| outside)),
        ];
        findings.into_iter().filter_map(|(kind, message)| Some(Finding { kind, message: message? })).collect()
    }

    fn queue_bound(&self) -> Option<String> {
        let ttft = self.ttft()?;
        let part = part_of_ttft(self.queue()?.min(ttft), ttft)?;
        let how = if self.timed_queue().is_some() { "" } else { ", going by the length of the queue" };
        let waiting = self.server.gauges.queued.filter(|queued| queued.max > 0.0);
        let waiting = waiting.map(|queued| format!("; up to {:.0} requests were waiting", queued.max));
        Some(format!(
            "Queue-bound: {part} is spent in the server's queue{how}{}.",
            waiting.unwrap_or_default()
        ))
    }

    fn kv_cache_full(&self) -> Option<String> {
        let gauges = &self.server.gauges;
        let queued = gauges.queued.map(|queued| queued.max).filter(|most| *most > 0.0);
        let preempted = self.server.counters.preemptions.filter(|count| *count > 0);
        let is_full = gauges
            .kv_cache_use
            .is_some_and(|used| used.p50 >= KV_FULL || (used.p90 >= KV_TIGHT && queued.is_some()));
        let facts = [
            gauges.kv_cache_use.map(|used| format!("its use reached {:.0}%", used.max * 100.0)),
            queued.map(|most| format!("up to {most:.0} requests were waiting")),
            preempted.map(|count| format!("the server counted {count} preemption(s)")),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        (is_full || preempted.is_some()).then(|| format!("The KV cache is full: {}.", facts.join("; ")))
    }

    /// Prefill is most of a healthy TTFT, so it is judged against all the work on a request.
    fn prefill_bound(&self) -> Option<String> {
        let latencies = &self.server.latencies_ms;
        let (ttft, e2e) = (mean(latencies.ttft), mean(latencies.e2e));
        let prefill = self.phases(&[Phase::Prefill]).or(mean(latencies.prefill));
        let prefill = prefill.or_else(|| Some(ttft? - self.queue()?))?;
        let decode =
            self.phases(&[Phase::Decode]).or(mean(latencies.decode)).or_else(|| Some(e2e? - ttft?))?;
        let work = prefill + decode.max(0.0);
        (prefill >= FLOOR_MS && prefill >= PREFILL_SHARE * work).then(|| {
            let percent = prefill / work * 100.0;
            format!(
                "Prefill-bound: prefill takes {prefill:.0} ms ({percent:.0}%) of the {work:.0} ms that the \
                 server computes on a request."
            )
        })
    }

    fn transfer_bound(&self) -> Option<String> {
        let part = part_of_ttft(self.phases(&[Phase::KvTransfer])?, self.ttft()?)?;
        let timings = &self.server.timings;
        let size = timings.kv_transfer_bytes.zip(timings.kv_transfer_gb_per_s).map(|(bytes, rate)| {
            format!(", at {:.1} MB a request and {:.3} GB/s", bytes.mean / 1e6, rate.p50)
        });
        Some(format!("Transfer-bound: {part} is spent moving the KV cache{}.", size.unwrap_or_default()))
    }

    fn outside_server(&self) -> Option<String> {
        let Pair { server, client } = self.ttft_pair()?;
        let part = part_of_ttft(client - server, client)?;
        Some(format!(
            "Delay outside the server: it reports a mean TTFT of {server:.0} ms, so {part} is spent in the \
             network, a proxy, the client, or a queue that it does not time."
        ))
    }
}

fn mean(stat: Option<BucketStat>) -> Option<f64> {
    stat?.mean
}

/// Words for a delay, if it is a large enough part of the time to first token.
fn part_of_ttft(ms: f64, ttft: f64) -> Option<String> {
    (ms >= FLOOR_MS && ms >= SHARE * ttft).then(|| {
        format!("{ms:.0} ms ({:.0}%) of the mean TTFT of {ttft:.0} ms", (ms / ttft * 100.0).min(100.0))
    })
}
