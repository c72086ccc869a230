//! Whether an open loop's queue grows without bound, and the rate that the server kept up meanwhile.

use record::Nanos;

use super::margin::select;
use crate::analyzer::row::Row;

const FEWEST: usize = 6;
/// A queue at its limit wanders by about the square root of its arrivals. Growth must exceed this many times that.
const WANDER: f64 = 1.5;
/// Ending a trial on a spell of slow service would understate the server, so that takes more.
const RUNAWAY: f64 = 2.5;
/// Whole replies also slow down while a batch fills, so their growth counts only over this many of them.
const REPLIES: f64 = 8.0;

#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    /// Conversations that the server took up each second.
    pub served: f64,
    pub growing: bool,
    /// It grew too much for any doubt.
    pub runaway: bool,
    pub requests: usize,
}

impl Backlog {
    /// A queue shows in the wait for the first token; a server that admits everything slows whole replies.
    pub fn of(rows: &[Row]) -> Option<Self> {
        let end = |row: &Row| row.ok().then_some(row.end);
        let started = Self::by(rows, 0.0, |row| row.first_token().or(end(row)))?;
        if started.growing {
            return Some(started);
        }
        Self::by(rows, REPLIES, end).filter(|ended| ended.growing).or(Some(started))
    }

    fn by(rows: &[Row], least_waits: f64, reached: impl Fn(&Row) -> Option<Nanos>) -> Option<Self> {
        // Counted from the send, so that a late client does not look like a slow server.
        let openings = rows.iter().filter(|row| row.turn == 0).enumerate();
        let points: Vec<(f64, f64, f64)> = openings
            .filter_map(|(place, row)| Some((place as f64, row.sent.get()?.secs(), reached(row)?.secs())))
            .collect();
        let count = Some(points.len()).filter(|&count| count >= FEWEST)?;
        let served = 1.0 / slope(points.iter().map(|&(place, _, at)| (place, at, 1.0)))?;
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|quarter| {
            let points = &points[quarter * count / 4..(quarter + 1) * count / 4];
            select(points.iter().map(|(_, sent, at)| at - sent).collect(), 50.0)
        });
        let span = points[count - 1].1 - points[0].1;
        let gained = (fourth - first) * count as f64 / span;
        let rising =
            third > first * 1.5 && fourth > second * 1.3 && fourth > first * 2.0 && fourth > third * 0.95;
        let wander = (count as f64).sqrt();
        let growing = rising && gained > WANDER * wander && span >= least_waits * first;
        let runaway = growing && (fourth - first) * served > RUNAWAY * wander;
        (served.is_finite() && served > 0.0).then_some(Self { served, growing, runaway, requests: count })
    }
}

/// The least-squares slope of `(x, y, weight)` points.
pub(super) fn slope(points: impl Iterator<Item = (f64, f64, f64)> + Clone) -> Option<f64> {
    let sum = |term: &dyn Fn(f64, f64) -> f64| {
        points.clone().map(|(x, y, weight)| weight * term(x, y)).sum::<f64>()
    };
    let weight = sum(&|_, _| 1.0);
    let (mean_x, mean_y) = (sum(&|x, _| x) / weight, sum(&|_, y| y) / weight);
    Some(sum(&|x, y| (x - mean_x) * (y - mean_y)) / sum(&|x, _| (x - mean_x).powi(2)))
        .filter(|slope| slope.is_finite())
}
