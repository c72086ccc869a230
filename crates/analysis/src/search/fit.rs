//! The load at which a margin falls to zero, from all trials at once.
//!
//! A margin can only fall as the load rises, so a monotone fit says roughly where it crosses zero. The nearest
//! trials on each side that leave no doubt bound the answer, and those between them are averaged.

use super::backlog::slope;
use super::margin::SURE;

/// An interval reaches this many standard errors to each side.
const REACH: f64 = 2.2;

#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    pub load: f64,
    pub margin: f64,
    pub noise: f64,
    /// Its requests. Weighing by noise instead would favour the trials that missed a queue's bad spells.
    pub weight: f64,
}

/// A load with its interval. It is 0 where even the lowest load fails.
#[derive(Debug, Clone, Copy)]
pub(super) struct Crossing {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// `None` where the margin stays above zero. `n` requests place a load only within `blur / √n` of itself.
pub(super) fn crossing(mut points: Vec<Point>, blur: f64) -> Option<Crossing> {
    points.retain(|point| point.weight > 0.0);
    points.sort_by(|a, b| a.load.total_cmp(&b.load).then(a.margin.total_cmp(&b.margin)));
    let blocks = falling(&points);
    let after = blocks.iter().position(|block| block.margin <= 0.0)?;
    let Some(before) = blocks[..after].last() else {
        return Some(Crossing { value: 0.0, low: 0.0, high: blocks[0].load });
    };
    let after = blocks[after];
    let rough = before.load + (after.load - before.load) * before.margin / (before.margin - after.margin);

    let sure = |point: &Point, side: f64| {
        side * point.margin > SURE * point.noise
            && side * (1.0 - point.load / rough) > blur / point.weight.sqrt()
    };
    let lower = points.iter().rfind(|point| sure(point, 1.0)).map(|point| point.load);
    let upper = points.iter().find(|point| sure(point, -1.0)).map(|point| point.load);
    let (low, high) = (lower.unwrap_or(0.0), upper.unwrap_or(f64::INFINITY));
    points.retain(|point| (low..=high).contains(&point.load));
    let (least, most) = (points.first()?.load, points.last()?.load);
    let bounds = Crossing { value: rough, low: least.min(rough), high: most.max(rough) };

    // The long trials lie close together, so the slope has to come more from the short ones around them.
    let fall = slope(points.iter().map(|point| (point.load, point.margin, point.weight.sqrt())));
    points.retain(|point| low < point.load && point.load < high);
    let (Some(fall), Some(centre)) = (fall.filter(|&fall| fall < 0.0), points.iter().copied().reduce(merged))
    else {
        return Some(bounds);
    };
    let value = (centre.load - centre.margin / fall).clamp(least, most);
    let variance = |error: &dyn Fn(&Point) -> f64| {
        points.iter().map(|point| (error(point) * point.weight / centre.weight).powi(2)).sum::<f64>()
    };
    let scatter = variance(&|point| point.margin - centre.margin - fall * (point.load - centre.load));
    let error = variance(&|point| point.noise).max(scatter).sqrt() / -fall;
    // The slope is a rough one, so half of the way that was gone along it is in doubt too.
    let half = (REACH * error).max(value * blur / centre.weight.sqrt()).hypot((value - centre.load) / 2.0);
    Some(Crossing {
        value,
        low: (value - half).max(lower.unwrap_or(value / 4.0)),
        high: (value + half).min(high),
    })
}

/// Pools neighbours until their margins fall (isotonic regression).
fn falling(points: &[Point]) -> Vec<Point> {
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

fn merged(a: Point, b: Point) -> Point {
    let weight = a.weight + b.weight;
    let mean = |ours: f64, theirs: f64| ours + (theirs - ours) * b.weight / weight;
    Point { load: mean(a.load, b.load), margin: mean(a.margin, b.margin), noise: 0.0, weight }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(points: &[(f64, f64, f64)]) -> Option<Crossing> {
        crossing(
            points
                .iter()
                .map(|&(load, margin, weight)| Point { load, margin, noise: 0.01, weight })
                .collect(),
            0.0,
        )
    }

    #[test]
    fn the_crossing_lies_between_the_last_pass_and_the_first_miss() {
        let found = fit(&[(5.0, 0.9, 100.0), (20.0, -0.3, 100.0), (10.0, 0.1, 100.0)]).unwrap();
        assert_eq!((found.low, found.value, found.high), (10.0, 12.5, 20.0));
    }

    #[test]
    fn a_short_unlucky_trial_gives_way_to_a_long_one_above_it() {
        let found = fit(&[(10.0, -0.2, 20.0), (12.0, 0.3, 2000.0), (20.0, -0.5, 100.0)]).unwrap();
        assert_eq!((found.low, found.high), (12.0, 20.0));
    }

    #[test]
    fn trials_on_one_side_give_no_crossing_or_zero() {
        assert!(fit(&[(1.0, 0.5, 10.0), (2.0, 0.4, 10.0)]).is_none());
        assert_eq!(fit(&[(1.0, -0.1, 10.0), (2.0, -0.4, 10.0)]).unwrap().value, 0.0);
    }
}
