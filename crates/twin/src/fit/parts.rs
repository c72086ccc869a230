//! A set of measured requests that is fitted or left out as a whole, and how far a model is from it.

use std::ops::Range;

use record::{TimedLoad, TimedRequest};

use super::replay::{Replayed, Script, Times};
use crate::file::Figures;
use crate::model::Model;

/// A load is replayed up to this many requests, and up to this many output tokens if that leaves enough for its parts.
const MAX_REQUESTS: usize = 600;
const MAX_OUTPUT_TOKENS: u64 = 300_000;
const MIN_REQUESTS: usize = 3;
/// Fewer loads than this are cut in time, so that there is something to leave out.
const MIN_PARTS: usize = 3;
/// A shorter time counts as this long, so that its logarithm is finite.
const MIN_MS: f64 = 0.01;

pub struct Part<'a> {
    pub(super) label: String,
    /// All of its load's requests, as the others took a share of the server.
    pub(super) load: &'a [TimedRequest],
    /// The positions of its own.
    own: Vec<usize>,
    script: Script,
    /// The logarithms of their measured waits and decoding times.
    measured: [LogTimes; 2],
}

struct LogTimes {
    in_order: Vec<f64>,
    sorted: Vec<f64>,
}

impl LogTimes {
    fn of(times_ms: impl Iterator<Item = f64>) -> Self {
        let in_order: Vec<_> = times_ms.map(|ms| ms.max(MIN_MS).ln()).collect();
        let mut sorted = in_order.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        Self { in_order, sorted }
    }

    /// The mean of the distance request by request and rank by rank. The second does not mind which request was the
    /// unlucky one, which in a queue is chance.
    fn distance(&self, other: &Self) -> f64 {
        let sum = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f64>();
        sum(&self.in_order, &other.in_order).midpoint(sum(&self.sorted, &other.sorted))
            / self.sorted.len().max(1) as f64
    }
}

impl<'a> Part<'a> {
    /// The requests of `load` at the positions in `range`.
    pub fn new(load: &'a TimedLoad, range: Range<usize>) -> Self {
        let replayed = &load.requests[..replayed_requests(load)];
        // Requests that ran beside some that are not replayed would look too slow.
        let cut_ms = load.requests.get(replayed.len()).map_or(f64::INFINITY, |next| next.sent_ms);
        let is_whole = |&index: &usize| replayed.get(index).is_some_and(|request| request.last_ms <= cut_ms);
        let own =
            Some(range.clone().filter(is_whole).collect::<Vec<_>>()).filter(|own| own.len() >= MIN_REQUESTS);
        let own = own.unwrap_or_else(|| range.filter(|&index| index < replayed.len() / 2).collect());
        let measured = log_times(replayed, &own, |index| Times::of(&replayed[index]));
        Self {
            label: load.label.clone(),
            load: replayed,
            own,
            script: Script::new(replayed, load.is_closed_loop),
            measured,
        }
    }

    /// `None` if that gives fewer than two.
    pub(super) fn split(loads: &'a [TimedLoad]) -> Option<Vec<Self>> {
        let loads: Vec<_> = loads.iter().filter(|load| load.requests.len() >= MIN_REQUESTS).collect();
        let pieces = |load: &'a TimedLoad| {
            let requests = replayed_requests(load);
            let count = MIN_PARTS.div_ceil(loads.len()).min(requests / MIN_REQUESTS);
            (0..count).map(move |piece| {
                let part = Self::new(load, requests * piece / count..requests * (piece + 1) / count);
                if count == 1 {
                    part
                } else {
                    Self { label: format!("{}, part {} of {count}", load.label, piece + 1), ..part }
                }
            })
        };
        let parts: Vec<_> =
            loads.iter().copied().flat_map(pieces).filter(|part| !part.own.is_empty()).collect();
        (parts.len() > 1).then_some(parts)
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &'a TimedRequest> + Clone {
        self.own.iter().map(|&index| &self.load[index])
    }

    pub(super) fn replay(&self, model: &Model) -> Replayed {
        self.script.replay(model)
    }

    /// About the mean relative error of the waits for a first token, plus that of the decoding times.
    pub(super) fn loss(&self, model: &Model) -> f64 {
        let times = self.replay(model).times;
        let predicted = log_times(self.load, &self.own, |index| times[index]);
        predicted.iter().zip(&self.measured).map(|(predicted, measured)| predicted.distance(measured)).sum()
    }

    pub(super) fn measured_figures(&self) -> Figures {
        self.figures(|index| Times::of(&self.load[index]))
    }

    pub(super) fn predicted_figures(&self, model: &Model) -> Figures {
        let times = self.replay(model).times;
        self.figures(|index| times[index])
    }

    fn figures(&self, times_of: impl Fn(usize) -> Times) -> Figures {
        let all = || self.own.iter().map(|&index| (times_of(index), self.load[index].output_tokens));
        let mean = |values: Vec<f64>| {
            (!values.is_empty()).then(|| (values.iter().sum::<f64>() / values.len() as f64).max(MIN_MS))
        };
        let ttft =
            |share| quantile(all().map(|(times, _)| times.wait_ms()), share).unwrap_or(0.0).max(MIN_MS);
        let tpots = all()
            .filter(|&(_, tokens)| tokens > 1)
            .map(|(times, tokens)| times.decode_ms() / f64::from(tokens - 1));
        Figures {
            ttft_p50_ms: ttft(0.5),
            ttft_p90_ms: ttft(0.9),
            tpot_mean_ms: mean(tpots.collect()),
            e2e_mean_ms: mean(all().map(|(times, _)| times.last_ms - times.sent_ms).collect())
                .unwrap_or(MIN_MS),
        }
    }
}

fn replayed_requests(load: &TimedLoad) -> usize {
    let sums = load.requests.iter().scan(0, |sum, request| {
        *sum += u64::from(request.output_tokens);
        Some(*sum)
    });
    let affordable = sums.take_while(|&sum| sum <= MAX_OUTPUT_TOKENS).count();
    affordable.clamp(2 * MIN_PARTS * MIN_REQUESTS, MAX_REQUESTS).min(load.requests.len())
}

fn log_times(load: &[TimedRequest], own: &[usize], times_of: impl Fn(usize) -> Times) -> [LogTimes; 2] {
    let decoding = own.iter().filter(|&&index| load[index].output_tokens > 1);
    [
        LogTimes::of(own.iter().map(|&index| times_of(index).wait_ms())),
        LogTimes::of(decoding.map(|&index| times_of(index).decode_ms())),
    ]
}

/// It interpolates linearly, as the summary's percentiles do.
pub(super) fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * share;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}
