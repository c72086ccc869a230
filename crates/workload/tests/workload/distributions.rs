//! Lengths and arrivals against their formulas.

use record::{ArrivalProcess, Load, Nanos};
use tokometer_workload::{Lengths, StageSettings};

use crate::support::*;

/// The heaviest tails here give standard errors of 1.4% at this size, and the margins are four of those.
const DRAWS: u64 = 20_000;

fn draw_lengths(distribution: &str, count: u64) -> Vec<f64> {
    let turns = requests(&open(sized("1", distribution)), closed_loop(count));
    turns.iter().map(|turn| turn.output_tokens.unwrap().into()).collect()
}

fn times(settings: StageSettings) -> Vec<f64> {
    open(sized("1", "1")).stream(settings).map(|it| it.due.unwrap().secs()).collect()
}

#[test]
fn each_distribution_has_its_mean_and_spread() {
    for (distribution, mean, deviation) in [
        ("512", 512.0, 0.0),
        ("100..900", 500.0, ((801.0_f64.powi(2) - 1.0) / 12.0).sqrt()),
        ("normal:1000:150", 1000.0, 150.0),
        ("lognormal:400:300", 400.0, 300.0),
        ("100@3+900@1", 300.0, 800.0 * (0.75_f64 * 0.25).sqrt()),
        // The upper half of a normal.
        ("normal:500:100:min=500", 500.0 + 79.79, 60.28),
    ] {
        let found = mean_and_deviation(draw_lengths(distribution, DRAWS).into_iter());
        assert_near(found.0, mean, 0.02);
        assert_near(found.1, deviation, 0.055);
    }
}

#[test]
fn a_log_normal_has_its_median_below_its_mean() {
    // The median is mean / sqrt(1 + (deviation / mean)²) = 400 / 1.25.
    assert_near(
        draw_lengths("lognormal:400:300", DRAWS).iter().filter(|&&length| length <= 320.0).count() as f64,
        10_000.0,
        0.02,
    );
}

#[test]
fn draws_reach_their_bounds_and_never_pass_them() {
    for (distribution, low, high) in
        [("3..6", 3.0, 6.0), ("normal:2:50:max=20", 1.0, 20.0), ("lognormal:9:90:min=8:max=10", 8.0, 10.0)]
    {
        let values = draw_lengths(distribution, 500);
        let ends =
            (values.iter().copied().fold(f64::MAX, f64::min), values.iter().copied().fold(0.0, f64::max));
        assert_eq!(ends, (low, high), "{distribution}");
    }
}

#[test]
fn a_distribution_prints_as_it_is_spelled() {
    for text in ["7", "1..9", "normal:10.5:2", "lognormal:50:20:min=5:max=99", "5@0.25+normal:9:1@0.75"] {
        assert_eq!(text.parse::<Lengths>().unwrap().to_string(), text);
    }
    for text in ["1-9", "uniform:1:9", " Uniform:1..9 "] {
        assert_eq!(text.parse::<Lengths>().unwrap().to_string(), "1..9");
    }
}

#[test]
fn a_bad_distribution_is_explained() {
    for (text, said) in [
        ("0", "from 1 to"),
        ("-5", "from 1 to"),
        ("99999999999", "16777216"),
        ("4k", "4000 or 4096"),
        ("9..1", "1..9"),
        ("normal:nan:1", "mean"),
        ("normal:10:-1", "deviation"),
        ("normal:10:1:max=5", "from 1 to 5"),
        ("5@0+6", "weight"),
        ("zipf:2", "lognormal:MEAN:SD"),
        ("", "expected"),
    ] {
        assert_contains(&text.parse::<Lengths>().unwrap_err(), &[said]);
    }
}

#[test]
fn input_output_and_arrivals_are_drawn_independently() {
    let plan = |input: &str| {
        let stream = open(sized(input, "1..40")).stream(at_rate(5.0, ArrivalProcess::Poisson, 4000));
        stream
            .map(|it| (it.due, it.steps[0].output_tokens.unwrap(), it.steps[0].input_tokens.unwrap()))
            .collect::<Vec<_>>()
    };
    let (same, other) = (plan("1..40"), plan("normal:20:5@1+3@1"));
    assert!(same.iter().zip(&other).all(|(a, b)| (a.0, a.1) == (b.0, b.1)));
    // Independent draws agree once in 40.
    assert_near(same.iter().filter(|it| it.1 == it.2).count() as f64, 100.0, 0.3);
}

#[test]
fn gaps_have_the_mean_and_spread_of_their_kind() {
    for (arrival, variation) in [
        (ArrivalProcess::Constant, 0.0),
        (ArrivalProcess::Poisson, 1.0),
        (ArrivalProcess::Gamma(0.25), 2.0),
        (ArrivalProcess::Gamma(4.0), 0.5),
    ] {
        let times = times(at_rate(50.0, arrival, DRAWS));
        let (mean, deviation) = mean_and_deviation(times.windows(2).map(|pair| pair[1] - pair[0]));
        assert_eq!(times[0], 0.0);
        assert_near(mean, 0.02, 0.055);
        assert_near(deviation / mean, variation, 0.055);
    }
}

#[test]
fn a_ramp_runs_over_the_duration_or_the_count() {
    let ramp = |rate, to| Load::Rate { rate, arrival: ArrivalProcess::Constant, ramp_to: Some(to) };
    let timed =
        |load| StageSettings { duration: Some(Nanos::from_millis(10_000)), ..StageSettings::new(load) };
    // From 10 to 30 a second over 10 s: 75 in the first half, and 125 in the second.
    for (settings, first_half) in [
        (timed(ramp(10.0, 30.0)), 75),
        (timed(ramp(30.0, 10.0)), 125),
        (StageSettings { load: ramp(10.0, 30.0), ..closed_loop(200) }, 75),
    ] {
        let times = times(settings);
        assert_eq!((times.iter().filter(|&&time| time < 5.0).count(), times.len()), (first_half, 200));
    }
}

/// A regression snapshot: these values were recorded, so that a platform or an update that changes them
/// fails.
#[test]
fn one_seed_gives_one_workload_everywhere() {
    let settings = StageSettings { seed: 7, salt: "s".into(), ..at_rate(3.0, ArrivalProcess::Gamma(0.5), 3) };
    let stream = open(sized("lognormal:9:3", "normal:100:30")).stream(settings);
    let lines: Vec<_> = stream
        .map(|it| {
            format!("{} {} {}", it.due.unwrap().0, it.steps[0].output_tokens.unwrap(), text(&it.steps[0]))
        })
        .collect();
    assert_eq!(
        lines,
        [
            "0 98 Card bird item view life target.",
            "666074812 102 Care sky title object phase church",
            "1409167995 81 Case stage end link member fire."
        ]
    );
}
