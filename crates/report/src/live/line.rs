//! Progress as one line: a bar for a terminal, or plain words for a log.

use unicode_width::UnicodeWidthStr;

use super::status::Status;
use crate::numbers::{clock, count, ms, number};
use crate::text::clip;

const SPINNER: [char; 4] = ['◐', '◓', '◑', '◒'];
/// A narrower terminal gets only the figures.
const MIN_COLUMNS_FOR_METER: usize = 60;
const MAX_METER_COLUMNS: usize = 24;

/// A mark that turns with every frame, so that a slow server does not look like a dead client.
pub fn spinner(status: &Status) -> char {
    if status.ended { '●' } else { SPINNER[(status.elapsed_s * 4.0) as usize % SPINNER.len()] }
}

/// The filled and the empty part of a bar `columns` wide.
pub fn meter(fraction: f64, columns: usize) -> (String, String) {
    let filled = ((fraction * columns as f64) as usize).min(columns);
    ("━".repeat(filled), "─".repeat(columns - filled))
}

/// The count of finished requests, such as `21/42 done`.
pub fn done(status: &Status) -> String {
    match status.expected {
        _ if status.warming_up => "warming up".into(),
        Some(expected) => format!("{}/{} done", count(status.done), count(expected)),
        None => format!("{} done", count(status.done)),
    }
}

/// The time so far, and the time left where that is known.
pub fn time(status: &Status) -> String {
    let elapsed = clock(status.elapsed_s);
    match status.left_s {
        _ if status.ended || status.warming_up => elapsed,
        _ if status.draining => format!("{elapsed}, finishing"),
        Some(left_s) => format!("{elapsed}, {} left", clock(left_s.ceil())),
        None => elapsed,
    }
}

/// The figures, the most important first. A narrow terminal drops the last ones.
fn figures(status: &Status) -> Vec<String> {
    let figures = [
        Some(done(status)),
        (status.failed > 0).then(|| format!("{} failed", count(status.failed))),
        Some(time(status)),
        status.work_per_s.map(|rate| format!("{} {}", number(rate), status.charts.rate.1)),
        (!status.ended).then(|| format!("{} in flight", count(status.in_flight as u64))),
        status
            .wait_ms
            .filter(|_| !status.ended)
            .map(|wait| format!("{} {}", status.charts.wait.1.1, ms(wait))),
        status
            .server
            .queued
            .filter(|queued| *queued > 0.0 && !status.ended)
            .map(|n| format!("{n:.0} queued")),
    ];
    figures.into_iter().flatten().collect()
}

/// A line for a log.
pub fn plain(status: &Status) -> String {
    let position = status.position.as_ref().map(|position| format!("{position}, ")).unwrap_or_default();
    format!("{position}{}, {}: {}", status.model, status.load, figures(status).join(" · "))
}

/// A line with a progress bar, at most `columns` wide.
pub fn bar(status: &Status, columns: usize, colour: bool) -> String {
    let mut start = format!("{} ", spinner(status));
    if let Some(position) = &status.position {
        start += &format!("{position} ");
    }
    let width = if columns < MIN_COLUMNS_FOR_METER { 0 } else { (columns / 7).min(MAX_METER_COLUMNS) };
    let (filled, empty) = status.fraction.map(|fraction| meter(fraction, width)).unwrap_or_default();
    let room = columns.saturating_sub(start.width() + filled.width() + empty.width() + 1);
    let mut figures = figures(status);
    while figures.len() > 1 && figures.join(" · ").width() > room {
        figures.pop();
    }
    let figures = figures.join(" · ");
    match (filled.is_empty() && empty.is_empty(), colour) {
        (true, _) => clip(&format!("{start}{figures}"), columns),
        (false, true) => format!("{start}\x1b[36m{filled}\x1b[0;2m{empty}\x1b[0m {}", clip(&figures, room)),
        (false, false) => format!("{start}{filled}{empty} {}", clip(&figures, room)),
    }
}
