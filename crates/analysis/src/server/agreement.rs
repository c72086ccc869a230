//! Compares the server's TTFT and TPOT with the client's, and explains any difference.

use record::Phase;

use super::client::ClientView;
use super::summary::{BucketStat, Matching, Pair, ServerSummary};
use crate::tolerance::Tolerance;
use crate::wording::ms;

/// Within these the two sides agree. Beyond them the run says why, in a note.
const TTFT_AGREES: Tolerance = Tolerance { ms: 3.0, share: 0.05 };
const TPOT_AGREES: Tolerance = Tolerance { ms: 0.5, share: 0.05 };
/// Beyond these, a difference that nothing explains is a warning.
const TTFT_MATTERS: Tolerance = Tolerance { ms: 10.0, share: 0.2 };
const TPOT_MATTERS: Tolerance = Tolerance { ms: 1.0, share: 0.15 };
/// A delay on the whole reply is one that users see too, so it is a warning only once it dominates TTFT.
const DELAY_MATTERS: Tolerance = Tolerance { ms: 50.0, share: 0.4 };
/// A histogram is taken to describe our requests if its count is within this share of theirs.
const COUNT_TOLERANCE: f64 = 0.05;

/// One way in which the two sides differ.
pub(super) struct Disagreement {
    pub sentence: String,
    /// A figure of the run could be wrong by enough to matter.
    pub matters: bool,
}

/// The latencies that both sides measured of the same requests.
pub(super) struct LatencyPairs<'a> {
    client: &'a ClientView,
    pub ttft: Option<Pair>,
    pub tpot: Option<Pair>,
    /// How much later the client has the last token than the server.
    last_token_delay: Option<f64>,
    /// The server's TTFT starts in its engine, after its own front end.
    leaves_out_front_end: bool,
}

/// What the client got, to tell whether the server's figures cover the same requests.
#[derive(Clone, Copy)]
pub(super) struct Received {
    pub requests: u64,
    pub output_tokens: u64,
    /// The mean of the requests' decode times over their tokens after the first, by the server's own timings.
    pub timed_tpot: Option<f64>,
}

impl<'a> LatencyPairs<'a> {
    pub fn new(server: &ServerSummary, client: &'a ClientView, received: Received) -> Self {
        let (histograms, times) = (server.latencies_ms, client.times);
        let covers = |count: u64| count.abs_diff(received.requests) as f64 <= COUNT_TOLERANCE * count as f64;
        let mean = |stat: Option<BucketStat>| stat.filter(|stat| covers(stat.count))?.mean;
        let pair = |server: Option<f64>, client: Option<f64>| Some(Pair { server: server?, client: client? });

        // Per-request timings give a TTFT only if they cover queueing as well as prefill.
        let has = |phase| server.timings.phase(phase).is_some();
        let covers_queue = has(Phase::Prefill) && (has(Phase::Queue) || server.phases_include_waits);
        let from_timings =
            server.timings.mean_of(Phase::ALL.iter().copied().filter(|phase| *phase < Phase::Decode));
        let from_timings = from_timings.filter(|_| covers_queue && !client.model_reloaded);
        // Timings in a reply leave out the time in the server's front end, which its histogram includes.
        let in_reply = server.timings_matched == Some(Matching::InReply);
        let from_histogram = mean(histograms.ttft);
        let ttft = if in_reply { from_histogram.or(from_timings) } else { from_timings.or(from_histogram) };

        // The gaps add up to the time spent decoding, whether an engine counts one for each token or each step.
        let later_tokens = received.output_tokens.saturating_sub(received.requests) as f64;
        let is_ours = histograms.ttft.is_none_or(|ttft| covers(ttft.count)) && later_tokens > 0.0;
        let gaps = histograms
            .itl
            .filter(|gaps| is_ours && gaps.count as f64 <= later_tokens * (1.0 + COUNT_TOLERANCE));
        let pooled = gaps.and_then(|gaps| Some(gaps.mean? * gaps.count as f64 / later_tokens));
        let tpot = pair(mean(histograms.tpot), times.tpot)
            .or(pair(received.timed_tpot, times.tpot))
            .or(pair(pooled, times.pooled_tpot));

        let by_histogram = pair(mean(histograms.e2e), times.e2e).map(|e2e| e2e.client - e2e.server);
        Self {
            client,
            ttft: pair(ttft, times.ttft),
            tpot,
            last_token_delay: by_histogram.or(server.timings.mean_of([Phase::Unexplained])),
            leaves_out_front_end: in_reply && from_histogram.is_none(),
        }
    }

    /// The part of the client's TTFT that is spent outside the server. The network or a proxy delays the last token as
    /// much as the first, so the last token's delay caps it, unless replies were buffered.
    pub fn outside_ms(&self) -> Option<f64> {
        let Pair { server, client } = self.ttft?;
        let delay = client - server - self.client.times.held_back;
        Some(delay.min(self.last_token_delay.filter(|_| !self.client.buffered).unwrap_or(delay)))
    }

    pub fn disagreements(&self) -> impl Iterator<Item = Disagreement> {
        self.of_ttft().into_iter().chain(self.of_tpot())
    }

    fn of_ttft(&self) -> Option<Disagreement> {
        let (Pair { server, client }, view) = (self.ttft?, self.client);
        if !TTFT_AGREES.is_exceeded((client - server).abs(), server) {
            return None;
        }
        let (held_back, round_trip) = (view.times.held_back, view.times.round_trip);
        let unexplained = client - server - held_back - round_trip;
        let first_token_only = self.last_token_delay.map(|last| unexplained - (last - round_trip).max(0.0));
        let (cause, matters) = if client < server {
            let cause = "its figure may cover other requests, or stop later than the first token".to_owned();
            (cause, TTFT_MATTERS.is_exceeded(server - client, server))
        } else if held_back >= round_trip.max(unexplained) {
            let cause = format!(
                "it held its first tokens back for {}, as a reasoning or tool parser does, and ours waits for text",
                ms(held_back)
            );
            (cause, DELAY_MATTERS.is_exceeded(unexplained, client))
        } else if round_trip >= unexplained {
            let cause = format!("a round trip over the network takes {}", ms(round_trip));
            (cause, DELAY_MATTERS.is_exceeded(unexplained, client))
        } else if let Some(only) = first_token_only.filter(|only| *only > unexplained / 2.0) {
            let cause = "the last token is not as late, so a reasoning or tool parser, or a buffer on the way, holds \
                         the first ones back";
            (cause.into(), TTFT_MATTERS.is_exceeded(only, client))
        } else {
            let location = match (view.through_gateway, self.leaves_out_front_end) {
                (true, _) => "in the router or gateway, or before the server's clock starts",
                (_, true) => "in its own front end, which its timings leave out, or on the way",
                _ => "before its clock starts or after it stops: in its HTTP server, a proxy or the network",
            };
            let is_expected = view.through_gateway || self.last_token_delay.is_some();
            let limit = if is_expected { DELAY_MATTERS } else { TTFT_MATTERS };
            (format!("the rest is spent {location}"), limit.is_exceeded(unexplained, client))
        };
        let sentence = format!("Mean TTFT is {} here and {} by the server: {cause}.", ms(client), ms(server));
        Some(Disagreement { sentence, matters })
    }

    fn of_tpot(&self) -> Option<Disagreement> {
        let Pair { server, client } = self.tpot?;
        let difference = (client - server).abs();
        let cause = if client < server {
            "the first tokens reached us late and the rest caught up, so ours is lower than the model's"
        } else {
            "the tokens fell behind on their way to us, in its HTTP server, a proxy or the network"
        };
        TPOT_AGREES.is_exceeded(difference, server).then(|| Disagreement {
            sentence: format!("Mean TPOT is {} here and {} by the server: {cause}.", ms(client), ms(server)),
            matters: TPOT_MATTERS.is_exceeded(difference, server),
        })
    }
}
