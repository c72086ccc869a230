//! Estimates the load at which a target's margin falls to zero, from all trials at once.
//!
//! The true margin can only fall as the load rises, so a monotone fit gives a rough crossing. The nearest trial on each
//! side whose verdict is significant bounds the answer, and a line through the trials between those refines it.

use super::margin::SIGNIFICANT_ERRORS;
use crate::stat::slope;

/// The half-width of an interval, in standard errors.
const INTERVAL_STANDARD_ERRORS: f64 = 2.2;
/// Where no trial clearly passed, the interval reaches down at most to the estimate divided by this.
const MAX_LOW_DIVISOR: f64 = 4.0;

/// One trial's margin at its load.
#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    pub load: f64,
    pub margin: f64,
    pub standard_error: f64,
    /// Its number of requests. Weighting by standard error would favour trials that missed a queue's busy periods.
    pub weight: f64,
}

/// A load with its interval. It is 0 where even the lowest load fails.
#[derive(Debug, Clone, Copy)]
pub(super) struct Crossing {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// `None` where the margin stays above zero. A load of `n` requests has a relative error of `load_error / √n`.
pub(super) fn crossing(mut points: Vec<Point>, load_error: f64) -> Option<Crossing> {
    points.retain(|point| point.weight > 0.0);
    points.sort_by(|a, b| a.load.total_cmp(&b.load).then(a.margin.total_cmp(&b.margin)));
    let blocks = isotonic_fit(&points);
    let after = blocks.iter().position(|block| block.margin <= 0.0)?;
    let Some(before) = blocks[..after].last() else {
        return Some(Crossing { value: 0.0, low: 0.0, high: blocks[0].load });
    };
    let after = blocks[after];
    let rough = before.load + (after.load - before.load) * before.margin / (before.margin - after.margin);

    let is_clear = |point: &Point, side: f64| {
        side * point.margin > SIGNIFICANT_ERRORS * point.standard_error
            && side * (1.0 - point.load / rough) > load_error / point.weight.sqrt()
    };
    let lower = points.iter().rfind(|point| is_clear(point, 1.0)).map(|point| point.load);
    let upper = points.iter().find(|point| is_clear(point, -1.0)).map(|point| point.load);
    let (low, high) = (lower.unwrap_or(0.0), upper.unwrap_or(f64::INFINITY));
    points.retain(|point| (low..=high).contains(&point.load));
    let (min_load, max_load) = (points.first()?.load, points.last()?.load);
    let bounds = Crossing { value: rough, low: min_load.min(rough), high: max_load.max(rough) };

    // The long trials lie close together and say little of the slope. Square roots give the short ones around them more
    // weight.
    let gradient = slope(points.iter().map(|point| (point.load, point.margin, point.weight.sqrt())));
    points.retain(|point| low < point.load && point.load < high);
    let (Some(gradient), Some(centre)) =
        (gradient.filter(|&gradient| gradient < 0.0), points.iter().copied().reduce(merged))
    else {
        return Some(bounds);
    };
    let value = (centre.load - centre.margin / gradient).clamp(min_load, max_load);
    // An exact load that clearly missed is not the answer, or the search would try it again and again.
    if value >= high && load_error == 0.0 {
        return Some(bounds);
    }
    let variance = |error: &dyn Fn(&Point) -> f64| {
        points.iter().map(|point| (error(point) * point.weight / centre.weight).powi(2)).sum::<f64>()
    };
    let scatter = variance(&|point| point.margin - centre.margin - gradient * (point.load - centre.load));
    let error = variance(&|point| point.standard_error).max(scatter).sqrt() / -gradient;
    // The slope is rough, so half of the distance extrapolated along it is added to the error.
    let half = (INTERVAL_STANDARD_ERRORS * error)
        .max(value * load_error / centre.weight.sqrt())
        .hypot((value - centre.load) / 2.0);
    Some(Crossing {
        value,
        low: (value - half).max(lower.unwrap_or(value / MAX_LOW_DIVISOR)),
        high: (value + half).min(high),
    })
}

/// Pools neighbours until their margins fall (isotonic regression).
fn isotonic_fit(points: &[Point]) -> Vec<Point> {
    let mut blocks: Vec<Point> = Vec::new();
    for &point in points {
        let mut block = point;
        while let Some(before) = blocks.pop_if(|before| before.margin < block.margin) {
            block = merged(before, block);
        }
        blocks.push(block);
    }
    blocks
}

/// The weighted mean of two points.
fn merged(a: Point, b: Point) -> Point {
    let weight = a.weight + b.weight;
    let mean = |ours: f64, theirs: f64| ours + (theirs - ours) * b.weight / weight;
    Point { load: mean(a.load, b.load), margin: mean(a.margin, b.margin), standard_error: 0.0, weight }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(points: &[(f64, f64, f64)]) -> Option<Crossing> {
        crossing(
            points
                .iter()
                .map(|&(load, margin, weight)| Point { load, margin, standard_error: 0.01, weight })
                .collect(),
            0.0,
        )
    }

    #[test]
    fn the_crossing_lies_between_the_last_pass_and_the_first_miss() {
        let findings = fit(&[(5.0, 0.9, 100.0), (20.0, -0.3, 100.0), (10.0, 0.1, 100.0)]).unwrap();
        assert_eq!((findings.low, findings.value, findings.high), (10.0, 12.5, 20.0));
    }

    #[test]
    fn a_short_unlucky_trial_gives_way_to_a_long_one_above_it() {
        let findings = fit(&[(10.0, -0.2, 20.0), (12.0, 0.3, 2000.0), (20.0, -0.5, 100.0)]).unwrap();
        assert_eq!((findings.low, findings.high), (12.0, 20.0));
    }

    #[test]
    fn a_load_that_clearly_missed_is_never_the_answer() {
        let point = |(load, margin, standard_error, weight)| Point { load, margin, standard_error, weight };
        let trials = [(16.0, 0.4, 0.01, 50.0), (45.0, 0.05, 0.04, 250.0), (46.0, -0.06, 0.01, 3000.0)];
        assert!(crossing(trials.map(point).into(), 0.0).unwrap().value < 46.0);
    }

    #[test]
    fn trials_on_one_side_give_no_crossing_or_zero() {
        assert!(fit(&[(1.0, 0.5, 10.0), (2.0, 0.4, 10.0)]).is_none());
        assert_eq!(fit(&[(1.0, -0.1, 10.0), (2.0, -0.4, 10.0)]).unwrap().value, 0.0);
    }
}
