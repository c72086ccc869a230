//! Service-level objectives as `--slo` spells them.

mod judge;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use judge::{judged_itl, judged_latency};

use record::RunInfo;

use crate::{Figure, Metric, Statistic};

const EXAMPLE: &str = "such as ttft.p99<500ms";
/// Units of time, with their length in milliseconds. `s` comes after the units that end in it.
const UNITS: [(&str, f64); 6] =
    [("us", 1e-3), ("µs", 1e-3), ("ms", 1.0), ("s", 1e3), ("min", 6e4), ("m", 6e4)];

/// Targets that must all be met, such as `ttft.p99<500ms,tpot.p50<30ms,error_rate<1%`.
#[derive(Debug, Clone, PartialEq)]
pub struct Slo {
    /// Never empty.
    pub targets: Vec<SloTarget>,
}

/// An upper limit on one figure, such as `ttft.p99<500ms`.
#[derive(Debug, Clone, PartialEq)]
pub struct SloTarget {
    /// A latency or the error rate.
    pub figure: Figure,
    /// In milliseconds, or a share from 0 to 1.
    pub limit: f64,
    /// `<=` rather than `<`.
    pub inclusive: bool,
    pub scope: Scope,
}

/// The requests that a target applies to. The classes that have targets of their own are the first in a stage's list
/// of classes, in the order of their targets.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Scope {
    #[default]
    All,
    /// The class with this index and name.
    Class(u16, Arc<str>),
    /// All but this many classes.
    Others(u16),
}

impl Slo {
    /// `general` for the requests that are in none of `classes`, and their own targets for those. `None` without any.
    pub fn with_classes<'a>(
        general: Option<Self>,
        classes: impl Iterator<Item = (&'a str, Self)>,
    ) -> Option<Self> {
        let within = |slo: Self, scope: Scope| {
            slo.targets.into_iter().map(move |target| SloTarget { scope: scope.clone(), ..target })
        };
        let own: Vec<_> =
            (0..).zip(classes).map(|(index, (name, slo))| (slo, Scope::Class(index, name.into()))).collect();
        let rest = if own.is_empty() { Scope::All } else { Scope::Others(own.len() as u16) };
        let all = general.map(|slo| (slo, rest)).into_iter().chain(own);
        Some(Self { targets: all.flat_map(|(slo, scope)| within(slo, scope)).collect() })
            .filter(|slo| !slo.targets.is_empty())
    }

    /// The targets that a run saved.
    pub(crate) fn of_run(info: &RunInfo) -> Option<Self> {
        let classes =
            info.class_slos.iter().filter_map(|(name, text)| Some((name.as_str(), text.parse().ok()?)));
        Self::with_classes(info.slo.as_deref().and_then(|text| text.parse().ok()), classes)
    }
}

/// The index of each class that has targets of its own.
pub(crate) fn class_indices(targets: &[SloTarget]) -> BTreeMap<Arc<str>, u16> {
    let of_target = |target: &SloTarget| match &target.scope {
        Scope::Class(index, name) => Some((Arc::clone(name), *index)),
        Scope::All | Scope::Others(_) => None,
    };
    targets.iter().filter_map(of_target).collect()
}

impl SloTarget {
    /// Whether it applies to the class with this index.
    pub(crate) fn covers(&self, class: u16) -> bool {
        match self.scope {
            Scope::All => true,
            Scope::Class(index, _) => class == index,
            Scope::Others(count) => class >= count,
        }
    }

    /// The name of the class whose own target it is.
    pub(crate) fn class(&self) -> Option<&str> {
        if let Scope::Class(_, name) = &self.scope { Some(name) } else { None }
    }

    /// Whether `value` is within the limit.
    pub(crate) fn admits(&self, value: f64) -> bool {
        value < self.limit || (self.inclusive && value == self.limit)
    }

    /// The percentile that it limits, if any.
    pub fn percent(&self) -> Option<f64> {
        match self.figure {
            Figure::Latency(_, Statistic::Percentile(percent)) => Some(percent),
            _ => None,
        }
    }
}

record::serde_as_text!(Slo);

impl FromStr for Slo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split([',', ';']).filter(|part| !part.trim().is_empty());
        let targets: Vec<_> = parts.map(str::parse).collect::<Result<_, _>>()?;
        if targets.is_empty() { Err(format!("expected a target {EXAMPLE}")) } else { Ok(Self { targets }) }
    }
}

impl FromStr for SloTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let Some((figure, limit)) = text.split_once('<') else {
            return Err(format!(
                "{text:?} sets no upper limit; write a target {EXAMPLE}, in quotes for the shell"
            ));
        };
        let (inclusive, limit) = limit.strip_prefix('=').map_or((false, limit), |limit| (true, limit));
        let limit = limit.trim().to_ascii_lowercase();
        let figure = figure.parse()?;
        let limit = match figure {
            Figure::Latency(metric, _) => milliseconds(&limit)
                .filter(|&ms| ms > 0.0 || (inclusive && metric == Metric::Underrun))
                .ok_or_else(|| {
                    format!("{text:?} needs a time above zero with its unit, such as 500ms or 2s")
                })?,
            Figure::ErrorRate => share(&limit)
                .filter(|&share| inclusive || share > 0.0)
                .ok_or_else(|| format!("{text:?} needs a share such as <1%, <0.01 or <=0"))?,
            _ => return Err(format!("{figure} cannot be a target; limit a request's latency or error_rate")),
        };
        Ok(Self { figure, limit, inclusive, scope: Scope::All })
    }
}

/// Removes the floating-point error of a change of unit, so that a limit reads back as it was written.
fn round_off(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}

fn milliseconds(text: &str) -> Option<f64> {
    let (digits, scale) = UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
    Some(round_off(digits.trim().parse::<f64>().ok()? * scale)).filter(|ms| ms.is_finite() && *ms >= 0.0)
}

fn share(text: &str) -> Option<f64> {
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    Some(round_off(digits.trim().parse::<f64>().ok()? / whole)).filter(|share| (0.0..=1.0).contains(share))
}

impl fmt::Display for SloTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.inclusive { "<=" } else { "<" };
        match self.figure {
            Figure::Latency(metric, statistic) => {
                write!(f, "{}.{statistic}{sign}{}ms", metric.stem(), self.limit)?
            }
            figure => write!(f, "{figure}{sign}{}%", round_off(self.limit * 100.0))?,
        }
        self.class().map_or(Ok(()), |class| write!(f, " for {class}"))
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.targets.iter().map(SloTarget::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_read_back_from_their_plain_spelling() {
        let slo: Slo =
            " TTFT.p99.9 < 1.1s, tpot_ms.median<=30ms;stall.max<500us,error-rate<0.07,".parse().unwrap();
        let plain = "ttft.p99.9<1100ms,tpot.p50<=30ms,longest_stall.max<0.5ms,error_rate<7%";
        assert_eq!(slo.to_string(), plain);
        assert_eq!(plain.parse(), Ok(slo));
    }

    #[test]
    fn a_bad_target_names_its_fault() {
        for (text, cause) in [
            ("", "expected a target"),
            ("ttft.p99", "no upper limit"),
            ("ttft.p99>5ms", "no upper limit"),
            ("ttft<5ms", "ttft.p99"),
            ("tfft.p99<5ms", "ttft, ttfo"),
            ("ttft.p101<5ms", "no statistic"),
            ("ttft.pnan<5ms", "no statistic"),
            ("ttft.p99<500", "unit"),
            ("ttft.p99<-1s", "above zero"),
            ("ttft.p99<1e999s", "above zero"),
            ("error_rate<5", "share"),
            ("error_rate<0", "<=0"),
            ("throughput<5", "cannot be a target"),
        ] {
            let error = text.parse::<Slo>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
