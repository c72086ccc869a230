//! Distributions of lengths, and their syntax in flags.

use std::fmt;
use std::str::FromStr;

use crate::random::{Purpose, Random};

/// The longest prompt or reply that any flag or file may ask for.
pub const MAX_TOKENS: u32 = 1 << 24;

/// A draw outside the bounds is repeated up to this many times and then clamped, so that narrow bounds cannot
/// stall the plan.
const MAX_REDRAWS: usize = 100;

/// The number of draws from which [`Lengths::mean`] is estimated.
const MEAN_SAMPLE_SIZE: u32 = 4096;
/// The largest weight in a mix. It keeps the sum of the weights finite.
pub(crate) const MAX_WEIGHT: f64 = 1e12;

const SYNTAX: &str = "expected 512, 100..900, normal:MEAN:SD or lognormal:MEAN:SD (with :min=N and :max=N \
                      if wanted), or a weighted mix such as 128@9+4096@1";

/// A distribution of whole numbers from 1 to [`MAX_TOKENS`], as a weighted mix of simple distributions. Its
/// syntax has no commas, because those separate the items of a list.
#[derive(Debug, Clone, PartialEq)]
pub struct Lengths(Vec<(Distribution, f64)>);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Distribution {
    /// Both ends are included.
    Uniform(u32, u32),
    /// Normal, or log-normal if `log`, truncated to `min..=max`. `mean` and `deviation` are those of the
    /// lengths, not of their logarithms.
    Normal { log: bool, mean: f64, deviation: f64, min: u32, max: u32 },
}

impl Lengths {
    /// The distribution that always gives `length`.
    pub fn exact(length: u32) -> Self {
        let length = length.clamp(1, MAX_TOKENS);
        Self(vec![(Distribution::Uniform(length, length), 1.0)])
    }

    /// The mean, estimated from a fixed sample so that it reflects bounds and rounding.
    pub fn mean(&self) -> f64 {
        let mut random = Random::new(0, Purpose::Input, 0);
        (0..MEAN_SAMPLE_SIZE).map(|_| f64::from(self.draw(&mut random))).sum::<f64>()
            / f64::from(MEAN_SAMPLE_SIZE)
    }

    pub(crate) fn draw(&self, random: &mut Random) -> u32 {
        let index = match self.0.len() {
            1 => 0,
            _ => random.weighted(self.0.iter().map(|&(_, weight)| weight)).unwrap_or(0),
        };
        self.0[index].0.draw(random)
    }
}

record::serde_as_text!(Lengths);

impl Distribution {
    fn draw(self, random: &mut Random) -> u32 {
        match self {
            Self::Uniform(low, high) => low + random.below(u64::from(high - low) + 1) as u32,
            Self::Normal { log, mean, deviation, min, max } => {
                let variance = libm::log1p(deviation * deviation / (mean * mean));
                let mut length = 0;
                for _ in 0..MAX_REDRAWS {
                    let value = match log {
                        true => mean * libm::exp(libm::sqrt(variance) * random.normal() - variance / 2.0),
                        false => mean + deviation * random.normal(),
                    };
                    length = value.round() as u32;
                    if (min..=max).contains(&length) {
                        break;
                    }
                }
                length.clamp(min, max)
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let fields: Vec<_> = text.split(':').map(str::trim).collect();
        let (low, high) = match fields[..] {
            [name @ ("normal" | "lognormal" | "log-normal"), mean, deviation, ref bounds @ ..] => {
                return Self::parse_normal(name != "normal", mean, deviation, bounds);
            }
            ["uniform", low, high] => (low, high),
            [range] | ["uniform", range] => {
                let dashed = range.split_once('-').filter(|(low, _)| !low.is_empty());
                range.split_once("..").or(dashed).unwrap_or((range, range))
            }
            _ => return Err(SYNTAX.into()),
        };
        match (parse_length(low)?, parse_length(high)?) {
            (low, high) if low <= high => Ok(Self::Uniform(low, high)),
            (low, high) => Err(format!("a range starts with its lower end: {high}..{low}")),
        }
    }

    fn parse_normal(log: bool, mean: &str, deviation: &str, bounds: &[&str]) -> Result<Self, String> {
        let (mut min, mut max) = (1, MAX_TOKENS);
        for bound in bounds {
            match bound.split_once('=') {
                Some(("min", value)) => min = parse_length(value)?,
                Some(("max", value)) => max = parse_length(value)?,
                _ => return Err(format!("expected min=N or max=N in place of {bound:?}")),
            }
        }
        let within = |name, text: &str, low: u32, high: u32| {
            let number = text.parse().ok().filter(|n| (f64::from(low)..=f64::from(high)).contains(n));
            number.ok_or_else(|| format!("the {name} must be a number from {low} to {high}, not {text:?}"))
        };
        if min > max {
            return Err(format!("min={min} is above max={max}"));
        }
        let (mean, deviation) =
            (within("mean", mean, min, max)?, within("deviation", deviation, 0, MAX_TOKENS)?);
        Ok(Self::Normal { log, mean, deviation, min, max })
    }
}

fn parse_length(text: &str) -> Result<u32, String> {
    let text = text.trim();
    if let Some(Ok(count @ 1..=16_384)) = text.strip_suffix('k').map(str::parse::<u32>) {
        return Err(format!("{text} may mean {} or {}: write the number out", count * 1000, count * 1024));
    }
    if text.len() == 3 && text.starts_with('0') {
        return Err(format!("a comma starts a list, so write a length without one before {text}"));
    }
    match (text.parse(), text.parse::<f64>()) {
        (Ok(length @ 1..=MAX_TOKENS), _) => Ok(length),
        (_, Ok(_)) => Err(format!("expected a whole number from 1 to {MAX_TOKENS}, not {text}")),
        _ => Err(SYNTAX.into()),
    }
}

impl FromStr for Lengths {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let part = |text: &str| {
            let (distribution, weight) = text.split_once('@').unwrap_or((text, "1"));
            let number = weight.trim().trim_end_matches('%').parse().ok();
            let number = number.filter(|number: &f64| *number > 0.0 && *number <= MAX_WEIGHT);
            let weight = number.ok_or_else(|| format!("a weight is a number above zero, not {weight:?}"))?;
            Ok((Distribution::parse(distribution)?, weight))
        };
        text.to_ascii_lowercase().split('+').map(part).collect::<Result<_, String>>().map(Self)
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (distribution, weight)) in self.0.iter().enumerate() {
            f.write_str(if index > 0 { "+" } else { "" })?;
            match *distribution {
                Distribution::Uniform(low, high) if low == high => write!(f, "{low}")?,
                Distribution::Uniform(low, high) => write!(f, "{low}..{high}")?,
                Distribution::Normal { log, mean, deviation, min, max } => {
                    write!(f, "{}normal:{mean}:{deviation}", if log { "log" } else { "" })?;
                    if min > 1 {
                        write!(f, ":min={min}")?;
                    }
                    if max < MAX_TOKENS {
                        write!(f, ":max={max}")?;
                    }
                }
            }
            if self.0.len() > 1 {
                write!(f, "@{weight}")?;
            }
        }
        Ok(())
    }
}
