//! The display, fed with a scripted stage on a fake clock.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use record::*;
use unicode_width::UnicodeWidthStr;

use self::support::{gauges, reply, request, stage};
use super::state::State;
use super::status::Status;
use super::{line, view};

#[path = "../../tests/report/support.rs"]
mod support;

fn started(requests: Option<u64>, duration_s: Option<i64>) -> State {
    let mut record = stage(0, "llama-8b", Load::Concurrency(2));
    record.plan.requests = requests;
    record.plan.duration = duration_s.map(|seconds| Nanos::from_millis(seconds * 1000));
    let mut state = State::default();
    state.stages = Some(3);
    state.observe(&Entry::Stage(record));
    state
}

fn sent(index: u64, at_ms: i64) -> Entry {
    let at = Nanos::from_millis(at_ms);
    Entry::Sent { plan: Planned { index, ..Planned::default() }, due: at, at }
}

/// Twenty seconds of one request a second: 41 tokens 20 ms apart, after a wait that grows from 100 ms.
fn busy() -> Status {
    let mut state = started(Some(42), None);
    for second in 0..20 {
        state.observe(&sent(second as u64, second * 1000));
        state.status(Nanos::from_millis(second * 1000 + 100));
        state.observe(&Entry::Request(reply(0, second as u64, second * 1000, 100 + second * 5, 20, 41)));
        state.observe(&gauges(0, second * 1000, (second / 4) as f64, 0.5));
    }
    state.observe(&Entry::Request(failure(0, 20, 19_000, ErrorKind::Http(429), "slow\x1b[2J down")));
    state.observe(&sent(21, 20_000));
    state.status(Nanos::from_millis(20_250)).unwrap()
}

fn paint(status: &Status, width: u16, height: u16, colour: bool) -> Buffer {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    view::draw("vllm at localhost:8000", status, &["a notice".into()], colour, &mut buffer);
    buffer
}

fn screen(status: &Status, width: u16, height: u16) -> String {
    let buffer = paint(status, width, height, true);
    let row = |cells: &[ratatui::buffer::Cell]| cells.iter().map(|cell| cell.symbol()).collect::<String>();
    buffer.content.chunks(width.into()).map(|cells| row(cells).trim_end().to_owned() + "\n").collect()
}

#[test]
fn the_figures_are_those_of_the_script() {
    let status = busy();
    assert_eq!((status.done, status.failed, status.in_flight), (21, 1, 1));
    assert_eq!((status.work_per_s, status.pace_ms, status.wait_ms), (Some(41.0), Some(20.0), Some(150.0)));
    assert_eq!(
        (status.fraction, status.oldest_ms, status.server.queued),
        (Some(0.5), Some(250.0), Some(4.0))
    );
}

#[test]
fn the_full_view_fits_each_size() {
    for (width, height) in [(80, 24), (120, 36), (44, 11)] {
        insta::assert_snapshot!(format!("view_{width}x{height}"), screen(&busy(), width, height));
    }
}

#[test]
fn a_slow_first_reply_shows_as_waiting() {
    let mut state = started(None, Some(60));
    state.observe(&sent(0, 0));
    let [before, after] = [12_000, 12_250].map(|now| state.status(Nanos::from_millis(now)).unwrap());
    insta::assert_snapshot!("view_waiting", screen(&before, 80, 24));
    assert_ne!(line::bar(&before, 80, false), line::bar(&after, 80, false));
    assert_eq!((before.fraction, before.left_s, before.work_per_s), (Some(0.2), Some(48.0), None));
    assert!(line::plain(&state.status(Nanos::from_millis(61_000)).unwrap()).contains("1:01, finishing"));
}

#[test]
fn no_size_is_too_small() {
    let status = busy();
    for width in [0, 1, 2, 29, 30, 31, 59, 60, 61] {
        for height in 0..24 {
            let drawn = paint(&status, width, height, true).content.iter().any(|cell| cell.symbol() != " ");
            assert_eq!(drawn, width > 0 && height > 0, "{width}x{height}");
        }
    }
    assert!((0..200).all(|columns| line::bar(&status, columns, false).width() <= columns));
}

#[test]
fn without_colour_no_cell_is_styled() {
    let plain = |cell: &ratatui::buffer::Cell| cell.fg == Color::Reset && cell.modifier.is_empty();
    assert!(paint(&busy(), 80, 24, false).content.iter().all(plain));
    assert!(!paint(&busy(), 80, 24, true).content.iter().all(plain));
    assert!(!line::bar(&busy(), 80, false).contains('\x1b'));
}

#[test]
fn one_line_holds_the_main_figures() {
    insta::assert_snapshot!("lines", format!("{}\n{}", line::bar(&busy(), 79, false), line::plain(&busy())));
}

#[test]
fn warm_up_is_not_progress() {
    let mut state = started(Some(10), None);
    let mut exchange = reply(0, 0, 0, 100, 20, 5);
    exchange.request.plan.warmup = true;
    state.observe(&Entry::Request(exchange));
    let status = state.status(Nanos::from_millis(500)).unwrap();
    assert_eq!((status.warming_up, status.done, status.fraction), (true, 0, Some(0.0)));
}

#[test]
fn a_stage_that_ends_leaves_one_line_and_the_next_starts_afresh() {
    let mut state = started(Some(1), None);
    state.observe(&Entry::Request(reply(0, 0, 0, 200, 200, 5)));
    let mut record = stage(0, "llama-8b", Load::Concurrency(2));
    record.end =
        Some(StageEnd { at: Nanos::from_millis(1000), stop: Stop::Done, client: Default::default() });
    state.observe(&Entry::Stage(record.clone()));
    state.observe(&Entry::Stage(record));
    assert_eq!(state.finished, ["stage 1/3, llama-8b, concurrency 2: 1 done · 0:01 · 5.00 tok/s"]);
    state.observe(&Entry::Stage(stage(1, "llama-8b", Load::Concurrency(4))));
    state.observe(&gauges(0, 1000, 9.0, 0.5));
    let status = state.status(Nanos::from_millis(1000)).unwrap();
    assert_eq!((status.done, status.server.queued), (0, None));
}

fn failure(stage: u32, index: u64, sent_ms: i64, kind: ErrorKind, message: &str) -> Exchange {
    let outcome = Outcome::Failed(Failure::new(kind, message));
    Exchange { request: request(stage, index, sent_ms, outcome), chunks: vec![] }
}
