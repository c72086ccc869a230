//! Which figures a comparison tests, and how large a change must be to count.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::estimates::COMPARABLE_PERCENTILES;
use crate::{Figure, Metric, Statistic};

const MEDIAN: Statistic = Statistic::Percentile(50.0);
const TAIL: Statistic = Statistic::Percentile(99.0);

/// The figures that can fail a comparison unless `--gate` names others.
pub const DEFAULT_GATES: [Figure; 7] = [
    Figure::Latency(Metric::Ttft, MEDIAN),
    Figure::Latency(Metric::Tpot, MEDIAN),
    Figure::Latency(Metric::FirstAudio, MEDIAN),
    Figure::Latency(Metric::GaplessAudio, MEDIAN),
    Figure::Latency(Metric::E2e, MEDIAN),
    Figure::OutputTokensPerS,
    Figure::ErrorRate,
];

/// Shown where they can be judged, gated or not.
const ALSO_SHOWN: [Figure; 9] = [
    Figure::RequestsPerS,
    Figure::Goodput,
    Figure::Latency(Metric::Ttft, TAIL),
    Figure::Latency(Metric::Tpot, TAIL),
    Figure::Latency(Metric::GaplessAudio, TAIL),
    Figure::Latency(Metric::E2e, TAIL),
    Figure::Latency(Metric::ToolCall, MEDIAN),
    Figure::SessionTime(MEDIAN),
    Figure::Cost,
];

/// Reads a figure as `--gate` spells it. A latency alone means its median.
pub fn parse_gate(text: &str) -> Result<Figure, String> {
    let figure = text.parse().or_else(|error| format!("{}.p50", text.trim()).parse().map_err(|_| error))?;
    match figure {
        Figure::Latency(_, Statistic::Percentile(percent))
        | Figure::SessionTime(Statistic::Percentile(percent))
            if !COMPARABLE_PERCENTILES.contains(&percent) =>
        {
            Err("a gate takes the mean, p50, p90, p95 or p99".into())
        }
        figure => Ok(figure),
    }
}

/// The gates for one stage: those that the user `named`, or else the default ones that the stage `has`. Embeddings, say,
/// have no TTFT.
pub(crate) fn gates_for(named: &[Figure], has: impl Fn(Figure) -> bool) -> Vec<Figure> {
    if !named.is_empty() {
        return named.to_vec();
    }
    let fitted = DEFAULT_GATES.map(|figure| match figure {
        Figure::OutputTokensPerS if !has(figure) => Figure::RequestsPerS,
        figure => figure,
    });
    fitted.into_iter().filter(|&figure| figure == Figure::ErrorRate || has(figure)).collect()
}

/// `gates`, and then the other figures that a comparison shows.
pub(crate) fn shown_figures(gates: &[Figure]) -> impl Iterator<Item = Figure> {
    gates.iter().chain(&DEFAULT_GATES).chain(&ALSO_SHOWN).copied().unique_by(ToString::to_string)
}

/// The smallest relative changes that count, as `--threshold` spells them: `5%,ttft.p99=20%`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Thresholds {
    /// For the figures that have none of their own.
    general: Option<f64>,
    by_figure: Vec<(Figure, f64)>,
}

impl Thresholds {
    /// Sets the general threshold, unless there is one.
    pub fn or_general(self, share: f64) -> Self {
        Self { general: self.general.or(Some(share)), ..self }
    }

    pub fn general(&self) -> f64 {
        self.general.unwrap_or(0.0)
    }

    pub fn of(&self, figure: Figure) -> f64 {
        self.by_figure.iter().rfind(|(known, _)| *known == figure).map_or(self.general(), |(_, share)| *share)
    }
}

/// A latency can more than double, so a percentage may pass 100.
fn share(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
        None => text.parse().ok().filter(|&share| share <= 1.0),
    };
    share.filter(|share| share.is_finite() && *share >= 0.0).ok_or_else(|| {
        "expected a share such as 5% or 0.05, or one for a figure, such as ttft.p99=20%".to_owned()
    })
}

impl FromStr for Thresholds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut thresholds = Self::default();
        for part in text.split(',') {
            match part.split_once('=') {
                Some((figure, value)) => thresholds.by_figure.push((parse_gate(figure)?, share(value)?)),
                None => thresholds.general = Some(share(part)?),
            }
        }
        Ok(thresholds)
    }
}

impl fmt::Display for Thresholds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |share: f64| format!("{}%", (share * 1e10).round() / 1e8);
        let own = self.by_figure.iter().map(|&(figure, share)| format!("{figure}={}", percent(share)));
        f.write_str(&self.general.map(percent).into_iter().chain(own).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_can_have_its_own_threshold() {
        let thresholds = "TTFT.p99 = 150%, cost=0".parse::<Thresholds>().unwrap().or_general(0.07);
        let figures = ["ttft.p99", "cost", "ttft"].map(|name| parse_gate(name).unwrap());
        assert_eq!(figures.map(|figure| thresholds.of(figure)), [1.5, 0.0, 0.07]);
        assert_eq!(thresholds.to_string().parse(), Ok(thresholds));
        for bad in ["", "5", "-1%", "nan", "inf%", "ttft=", "speed=5%", "5%,"] {
            assert!(bad.parse::<Thresholds>().is_err(), "{bad}");
        }
    }
}
