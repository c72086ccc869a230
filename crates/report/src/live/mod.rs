//! Progress on standard error while a run goes on.
//!
//! It sees only the entries that the journal sees, and draws on its own thread. It never reads the keyboard or
//! changes the terminal's mode, so Ctrl-C stays a signal and a run in the background is not stopped.

mod charts;
mod line;
mod mode;
mod screen;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod trend;
mod view;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use record::{Entry, Nanos, printable};

pub use mode::Mode;
use screen::Screen;
pub use screen::restore;
use state::State;

const FRAME_INTERVAL: Duration = Duration::from_millis(250);
const LOG_LINE_INTERVAL: Duration = Duration::from_secs(5);

/// How to draw the display.
pub struct Options {
    pub mode: Mode,
    pub colour: bool,
    /// What is being measured, such as the engine and its URL.
    pub title: String,
    /// Reads the clock that the entries' times are on.
    pub now: Box<dyn Fn() -> Nanos + Send>,
}

/// A running display, which ends and restores the terminal when dropped. Threads may share it.
pub struct Live {
    state: Arc<Mutex<State>>,
    /// The drawing thread, with the channel that carries notices to it.
    drawer: Option<(Sender<String>, JoinHandle<()>)>,
}

impl Live {
    /// Starts the drawing thread.
    pub fn start(options: Options) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let (notices, inbox) = mpsc::channel();
        let shared = Arc::clone(&state);
        // If the thread cannot be started, the run goes on without a display.
        let thread =
            thread::Builder::new().name("live".into()).spawn(move || draw(&options, &shared, &inbox));
        Self { state, drawer: thread.ok().map(|thread| (notices, thread)) }
    }

    /// Takes one entry of the run. It never waits for the terminal.
    pub fn observe(&self, entry: &Entry) {
        lock(&self.state).observe(entry);
    }

    /// Says how many stages the run has, where that is known.
    pub fn expect_stages(&self, stages: u32) {
        lock(&self.state).stages = Some(stages);
    }

    /// Says how many measured requests this process sends in `stage`, where its plan's own count does not:
    /// for a workload file, or a shard. Call it before the stage begins or while it runs.
    pub fn expect_requests(&self, stage: u32, requests: u64) {
        lock(&self.state).expected = Some((stage, requests));
    }

    /// Prints a line that stays on the terminal after the display ends.
    pub fn notice(&self, text: impl std::fmt::Display) {
        if let Some((notices, _)) = &self.drawer {
            for line in text.to_string().lines() {
                notices.send(printable(line)).ok();
            }
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some((notices, thread)) = self.drawer.take() {
            drop(notices);
            thread.join().ok();
        }
    }
}

pub(crate) fn terminal_columns() -> usize {
    screen::size().width.into()
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Draws until the sender of `notices` is dropped.
fn draw(options: &Options, state: &Mutex<State>, notices: &Receiver<String>) {
    let title = printable(&options.title);
    let mut screen = Screen::open(options.mode);
    let mut last_line = Instant::now();
    loop {
        let received = notices.recv_timeout(FRAME_INTERVAL);
        let finished = std::mem::take(&mut lock(state).finished);
        if options.mode != Mode::Quiet {
            finished.into_iter().for_each(|line| screen.print(line));
        }
        match received {
            Ok(notice) => screen.print(notice),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let now = (options.now)();
        let Some(status) = lock(state).status(now) else { continue };
        match options.mode {
            Mode::Full => {
                screen.frame(|log, buffer| view::draw(&title, &status, log, options.colour, buffer))
            }
            Mode::Bar if !status.ended => screen.bar(|columns| line::bar(&status, columns, options.colour)),
            Mode::Lines if !status.ended && last_line.elapsed() >= LOG_LINE_INTERVAL => {
                last_line = Instant::now();
                screen.print(line::plain(&status));
            }
            _ => {}
        }
    }
}
