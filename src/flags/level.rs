//! The values of `--rate` and `--concurrency`: a level, a ramp, or a schedule of both.

use record::{LoadSchedule, LoadStep};
use runner::{MAX_STREAMS, RATES};

use super::values;

#[derive(Debug, Clone, PartialEq)]
pub enum Level<T> {
    Plain(T),
    Schedule(LoadSchedule),
}

/// A rate, and the one that it moves to over the stage.
pub type Ramp = (f64, Option<f64>);

pub fn ramp(text: &str) -> Result<Ramp, String> {
    match text.split_once("..") {
        Some((from, to)) => Ok((one_rate(from)?, Some(one_rate(to)?))),
        None => Ok((one_rate(text)?, None)),
    }
}

pub fn rate(text: &str) -> Result<Level<Ramp>, String> {
    if text.contains(':') {
        schedule(text, one_rate).map(Level::Schedule)
    } else {
        ramp(text).map(Level::Plain)
    }
}

pub fn concurrency(text: &str) -> Result<Level<u32>, String> {
    if text.contains(':') {
        schedule(text, |level| streams(level).map(f64::from)).map(Level::Schedule)
    } else {
        streams(text).map(Level::Plain)
    }
}

fn one_rate(text: &str) -> Result<f64, String> {
    match text.trim().parse::<f64>() {
        Ok(rate) if RATES.contains(&rate) => Ok(rate),
        Ok(f64::INFINITY) => Err("for a load without pauses, use --concurrency".to_owned()),
        _ => Err(format!("expected requests a second, from {} to {}", RATES.start(), RATES.end())),
    }
}

fn streams(text: &str) -> Result<u32, String> {
    let streams = text.trim().parse().ok().filter(|streams| (1..=MAX_STREAMS).contains(streams));
    streams
        .ok_or_else(|| format!("expected a number in 1..={MAX_STREAMS}, or a schedule such as 4:30s+64:1m"))
}

/// A step's level may also be zero.
fn schedule(text: &str, level: impl Fn(&str) -> Result<f64, String>) -> Result<LoadSchedule, String> {
    let level = |text: &str| if text.trim() == "0" { Ok(0.0) } else { level(text) };
    let step = |step: &str| {
        let (levels, duration) =
            step.split_once(':').ok_or("each step is LEVEL:DURATION, as in 5:30s+5..40:2m+40:1m")?;
        let (from, to) = levels.split_once("..").unwrap_or((levels, levels));
        Ok(LoadStep {
            from: level(from)?,
            to: level(to)?,
            duration: values::positive_duration(duration)?.into(),
        })
    };
    let schedule = LoadSchedule { steps: text.split('+').map(step).collect::<Result<_, String>>()? };
    if schedule.peak() > 0.0 { Ok(schedule) } else { Err("a schedule needs a step above zero".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_has_steps_ramps_and_pauses() {
        let Ok(Level::Schedule(schedule)) = rate("0.5:30s + 5..40:2m+0:500ms") else { panic!() };
        assert_eq!(schedule.to_string(), "0.5:30s+5..40:120s+0:0.5s");
        for bad in ["5:", "5:30", "5:30s+", "5:30s+9", "0:1s", "-1:1s", "5:0s", "nan:1s", "5..:1s"] {
            assert!(rate(bad).is_err(), "{bad}");
        }
        assert!(
            concurrency("1..8:1m").is_ok() && concurrency("1.5:1m").is_err() && concurrency("0").is_err()
        );
    }
}
