//! One number of a stage, as `--slo` and `--gate` name it.

use std::fmt;
use std::str::FromStr;

use crate::Metric;

/// How a distribution is reduced to one number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Statistic {
    Mean,
    /// From 0 (the minimum) to 100 (the maximum).
    Percentile(f64),
}

impl FromStr for Statistic {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match (word, word.strip_prefix('p').map(str::parse::<f64>)) {
            ("mean" | "avg", _) => Ok(Self::Mean),
            ("median", _) => Ok(Self::Percentile(50.0)),
            ("min", _) => Ok(Self::Percentile(0.0)),
            ("max", _) => Ok(Self::Percentile(100.0)),
            (_, Some(Ok(percent))) if percent > 0.0 && percent <= 100.0 => Ok(Self::Percentile(percent)),
            _ => {
                Err(format!("{word:?} is no statistic; use mean, max, or a percentile such as p50 or p99.9"))
            }
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            Self::Percentile(0.0) => f.write_str("min"),
            Self::Percentile(100.0) => f.write_str("max"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

/// A number that can have a target or a gate. It displays as its key in `summary.json`, such as `ttft_ms.p50`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Figure {
    Latency(Metric, Statistic),
    /// It can have a gate, but no target.
    SessionTime(Statistic),
    OutputTokensPerS,
    RequestsPerS,
    Goodput,
    ErrorRate,
    /// The cost of a million tokens, input and output together. It can have a gate, but no target.
    Cost,
}

impl Figure {
    /// The name shown in reports, such as `TTFT p50`.
    pub fn label(self) -> String {
        match self {
            Self::Latency(metric, statistic) => format!("{} {statistic}", metric.label()),
            Self::SessionTime(statistic) => format!("Whole session {statistic}"),
            Self::OutputTokensPerS => "Output throughput".into(),
            Self::RequestsPerS => "Request throughput".into(),
            Self::Goodput => "Goodput".into(),
            Self::ErrorRate => "Error rate".into(),
            Self::Cost => "Cost of a million tokens".into(),
        }
    }

    /// `ms`, `tokens/s`, `req/s`, `cost`, or `share` for a value from 0 to 1.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency(..) | Self::SessionTime(_) => "ms",
            Self::OutputTokensPerS => "tokens/s",
            Self::RequestsPerS | Self::Goodput => "req/s",
            Self::ErrorRate => "share",
            Self::Cost => "cost",
        }
    }

    pub(crate) fn more_is_worse(self) -> bool {
        !matches!(self, Self::OutputTokensPerS | Self::RequestsPerS | Self::Goodput)
    }
}

impl FromStr for Figure {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase().replace('-', "_");
        let (name, statistic) =
            text.split_once('.').map_or((&*text, None), |(name, rest)| (name, Some(rest)));
        match text.as_str() {
            "throughput" | "output_tokens_per_s" => return Ok(Self::OutputTokensPerS),
            "requests_per_s" => return Ok(Self::RequestsPerS),
            "goodput" | "goodput_per_s" => return Ok(Self::Goodput),
            "error_rate" | "errors" => return Ok(Self::ErrorRate),
            "cost" | "cost.per_million_tokens" => return Ok(Self::Cost),
            _ => {}
        }
        let name = match name.trim_end_matches("_ms") {
            "e2el" | "latency" => "e2e",
            "stall" => "longest_stall",
            "session" => {
                return Ok(Self::SessionTime(
                    statistic.ok_or("session needs a statistic, such as session.p50")?.parse()?,
                ));
            }
            name => name,
        };
        let latencies = || Metric::ALL.iter().filter(|metric| metric.is_latency());
        let Some(&metric) = latencies().find(|metric| metric.stem() == name) else {
            let known: Vec<_> = latencies().map(|metric| metric.stem()).collect();
            return Err(format!("{name:?} is no figure; use error_rate, or one of {}", known.join(", ")));
        };
        let statistic = statistic.ok_or_else(|| format!("{name} needs a statistic, such as {name}.p99"))?;
        Ok(Self::Latency(metric, statistic.parse()?))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency(metric, statistic) => write!(f, "{metric}.{statistic}"),
            Self::SessionTime(statistic) => write!(f, "session_ms.{statistic}"),
            Self::OutputTokensPerS => f.write_str("output_tokens_per_s"),
            Self::RequestsPerS => f.write_str("requests_per_s"),
            Self::Goodput => f.write_str("goodput_per_s"),
            Self::ErrorRate => f.write_str("error_rate"),
            Self::Cost => f.write_str("cost.per_million_tokens"),
        }
    }
}
