//! The full-screen view: progress, the latest figures, four charts, and the health of both ends.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Block, BorderType, Chart, Dataset, GraphType, Paragraph, Widget};

use super::line;
use super::status::Status;
use super::trend::Points;
use crate::numbers::{amount, clock, count, ms, number, or_absent, percent};

/// The client is shown as lagging from this delay, which would distort the figures of a fast server.
const CLIENT_LATE_MS: f64 = 10.0;
const KV_NEARLY_FULL: f64 = 0.9;
const MIN_CHART_COLUMNS: u16 = 30;
const MIN_CHART_ROWS: u16 = 6;
/// A smaller terminal gets one line instead.
const MIN_VIEW_COLUMNS: u16 = 30;
const MIN_VIEW_ROWS: u16 = 4;
/// From this height there is room for more errors and notices.
const TALL_VIEW_ROWS: u16 = 32;
const PROGRESS_TEXT_COLUMNS: usize = 36;

/// Paints one frame. `log` holds the notices so far.
pub fn draw(title: &str, status: &Status, log: &[String], colour: bool, buffer: &mut Buffer) {
    let area = buffer.area;
    if area.height < MIN_VIEW_ROWS || area.width < MIN_VIEW_COLUMNS {
        Line::raw(line::bar(status, area.width.into(), false)).render(area, buffer);
        return;
    }
    let mut head = vec![heading(title, status), progress(status, area.width), totals(status)];
    let mut foot: Vec<_> = server(status).into_iter().chain([client(status)]).collect();
    let max_messages = if area.height >= TALL_VIEW_ROWS { 4 } else { 2 };
    foot.extend(status.errors.iter().take(max_messages).map(|(kind, times, message)| {
        Line::from(vec![
            label("Errors"),
            format!("{} × {kind}", count(*times)).red(),
            format!("  {message}").into(),
        ])
    }));
    foot.extend(log[log.len().saturating_sub(max_messages)..].iter().map(|text| Line::raw(text.as_str())));
    foot.push(Line::from("Ctrl-C stops the run and saves the results so far".dim()));

    let spare = area.height.saturating_sub((head.len() + foot.len()) as u16);
    let rows = (spare / MIN_CHART_ROWS).min(2);
    let columns = (area.width / MIN_CHART_COLUMNS).min(2);
    let panels = panels(status);
    let charted = usize::from(rows * columns);
    head.extend(panels[charted..].iter().map(|panel| Line::from(panel.title.clone())));
    foot.truncate(usize::from(area.height).saturating_sub(head.len()));
    let heights = [head.len() as u16, if rows > 0 { area.height } else { 0 }, foot.len() as u16];
    let middle = heights[1].saturating_sub(heights[0] + heights[2]);
    let [top, middle, bottom] = Layout::vertical([heights[0], middle, heights[2]]).areas(area);
    Paragraph::new(head).render(top, buffer);
    Paragraph::new(foot).render(bottom, buffer);
    let even = |parts: u16| vec![Constraint::Fill(1); parts.into()];
    let rows = Layout::vertical(even(rows)).split(middle);
    let cells = rows.iter().flat_map(|row| Layout::horizontal(even(columns)).split(*row).to_vec());
    for (panel, cell) in panels.iter().zip(cells) {
        panel.draw(status.elapsed_s, cell, buffer);
    }
    if !colour {
        buffer.set_style(area, Style::reset());
    }
}

fn label(text: &str) -> Span<'static> {
    format!("{text:<8}").dim()
}

fn heading<'a>(title: &'a str, status: &'a Status) -> Line<'a> {
    let position = status.position.as_ref().map(|position| format!("{position} · ")).unwrap_or_default();
    Line::from(vec![
        format!("{} ", line::spinner(status)).cyan(),
        format!("{position}{} · {}", status.load, status.model).bold(),
        format!("  {title}").dim(),
    ])
}

fn progress(status: &Status, width: u16) -> Line<'static> {
    let words = format!("{} · {}", line::done(status), line::time(status));
    let Some(fraction) = status.fraction else { return Line::raw(words) };
    // The room for words is fixed where it can be, so that the bar keeps its length as they change.
    let columns = usize::from(width).saturating_sub(words.chars().count().max(PROGRESS_TEXT_COLUMNS) + 1);
    let (filled, empty) = line::meter(fraction, columns);
    Line::from(vec![filled.cyan(), empty.dim(), if columns > 0 { " " } else { "" }.into(), words.into()])
}

fn totals(status: &Status) -> Line<'static> {
    let failed = format!("{} failed", count(status.failed));
    let mut spans = vec![if status.failed > 0 { failed.red().bold() } else { failed.into() }];
    spans.extend(status.requests_per_s.map(|rate| format!(" · {} req/s", number(rate)).into()));
    spans.extend(status.e2e_ms.map(|e2e| format!(" · whole reply {}", ms(e2e)).into()));
    spans.extend(status.oldest_ms.map(|oldest| format!(" · oldest in flight {}", ms(oldest)).into()));
    Line::from(spans)
}

fn server(status: &Status) -> Option<Line<'static>> {
    let gauges = status.server;
    let mut spans = vec![label("Server")];
    spans.extend(gauges.running.map(|running| format!("{} running   ", amount(running)).into()));
    spans.extend(gauges.queued.map(|queued| format!("{} queued   ", amount(queued)).into()));
    if let Some(used) = gauges.kv_use {
        let (filled, empty) = line::meter(used, 10);
        let colour = if used >= KV_NEARLY_FULL { Color::Red } else { Color::Cyan };
        spans.extend([
            "KV cache ".into(),
            filled.fg(colour),
            empty.dim(),
            format!(" {}", percent(used)).into(),
        ]);
    }
    (spans.len() > 1).then(|| Line::from(spans))
}

fn client(status: &Status) -> Line<'static> {
    let verdict = match status.client_ms.into_iter().flatten().reduce(f64::max) {
        None => return Line::from(vec![label("Client"), "waiting for the first reply to end".into()]),
        Some(worst) if worst > CLIENT_LATE_MS => "lagging".yellow().bold(),
        Some(_) => "keeping up".green(),
    };
    let [send, read, stall] = status.client_ms.map(|lag| or_absent(lag, ms));
    Line::from(vec![
        label("Client"),
        verdict,
        format!("   send lag {send} · read lag {read} · stall {stall}").dim(),
    ])
}

/// One chart.
struct Panel<'a> {
    title: Vec<Span<'static>>,
    lines: Vec<(&'a Points, Color)>,
    format: fn(f64) -> String,
}

fn panels(status: &Status) -> [Panel<'_>; 4] {
    let panel = |name: &str, value: String, points, colour, format| Panel {
        title: vec![format!(" {name} ").into(), format!("{value} ").fg(colour).bold()],
        lines: vec![(points, colour)],
        format,
    };
    let mut in_flight_trend =
        panel("In flight", count(status.in_flight as u64), &status.in_flight_trend, Color::Blue, amount as _);
    if let Some(queued) = status.server.queued {
        in_flight_trend.title.extend(["· queued ".into(), format!("{} ", amount(queued)).yellow().bold()]);
        in_flight_trend.lines.push((&status.queue, Color::Yellow));
    }
    [
        panel(
            status.charts.rate.0,
            or_absent(status.work_per_s, number),
            &status.throughput,
            Color::Green,
            amount,
        ),
        panel(status.charts.wait.1.0, or_absent(status.wait_ms, ms), &status.wait, Color::Cyan, ms),
        in_flight_trend,
        panel(status.charts.pace.1, or_absent(status.pace_ms, ms), &status.pace, Color::Magenta, ms),
    ]
}

/// A round value a little above `highest`, so that the axis seldom moves.
fn ceiling(highest: f64) -> f64 {
    let needed = (highest * 1.05).max(1e-3);
    let decade = 10f64.powf(needed.log10().floor());
    [1.0, 2.0, 3.0, 5.0]
        .map(|step| step * decade)
        .into_iter()
        .find(|top| *top >= needed)
        .unwrap_or(10.0 * decade)
}

impl Panel<'_> {
    fn draw(&self, elapsed_s: f64, area: Rect, buffer: &mut Buffer) {
        let title = Line::from(self.title.clone()).not_dim();
        let block =
            Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim()).title(title);
        let values = self.lines.iter().flat_map(|(points, _)| points.iter().map(|(_, value)| *value));
        let Some(highest) = values.reduce(f64::max) else {
            return Paragraph::new(" nothing measured yet".dim()).block(block).render(area, buffer);
        };
        let (top, end_s) = (if highest > 0.0 { ceiling(highest) } else { 1.0 }, elapsed_s.max(5.0));
        let lines = self.lines.iter().map(|(points, colour)| {
            Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).fg(*colour).data(points)
        });
        let labels = ["0".into(), (self.format)(top)].map(|text| format!("{text:>7}").dim());
        Chart::new(lines.collect())
            .block(block.title_bottom(Line::from(format!(" 0:00 to {} ", clock(end_s))).right_aligned()))
            .x_axis(Axis::default().bounds([0.0, end_s]))
            .y_axis(Axis::default().bounds([0.0, top]).labels(labels).dim())
            .render(area, buffer);
    }
}
