//! Shows a run's notices and progress on standard error.

use std::io::{IsTerminal, stderr};

use record::{Engine, Entry};
use report::live::{Live, Mode, Options};
use runner::{Sink, Status};

use crate::flags::bench::Progress;
use crate::output;

pub struct ProgressSink {
    mode: Mode,
    /// Known once the server is. The display starts only with the first stage, as it takes over the terminal.
    options: Option<Options>,
    live: Option<Live>,
}

impl ProgressSink {
    /// A run of the user's own prompt is short, so by default it gets only a bar.
    pub fn new(progress: Option<Progress>, is_own_prompt: bool) -> Self {
        let can_draw = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let mode = match progress {
            Some(Progress::None) => Mode::Quiet,
            Some(Progress::Lines) => Mode::Lines,
            _ if !can_draw => Mode::Lines,
            Some(Progress::Bar) => Mode::Bar,
            None if is_own_prompt => Mode::Bar,
            Some(Progress::Live) | None => Mode::Full,
        };
        Self { mode, options: None, live: None }
    }

    fn with_display(&mut self, show: impl Fn(&Live)) {
        if let Some(options) = self.options.take() {
            self.live = Some(Live::start(options));
        }
        self.live.iter().for_each(show);
    }

    fn print(&self, line: &str) {
        match &self.live {
            Some(live) => live.notice(line),
            None => output::note(line),
        }
    }
}

impl Sink for ProgressSink {
    fn entry(&mut self, entry: &Entry) {
        self.with_display(|live| live.observe(entry));
    }

    fn status(&mut self, status: &Status) {
        match *status {
            Status::Note(ref text) => self.print(&format!("note: {text}")),
            Status::Progress(_) if self.mode == Mode::Quiet => {}
            Status::Progress(ref text) => self.print(text),
            Status::ServerFound { ref info, clock } => {
                let engine = match info.target.engine {
                    _ if info.target.simulated => "SIMULATED server",
                    Engine::Unknown => "server",
                    engine => engine.as_str(),
                };
                let title = format!("{engine} at {}", info.urls.join(", "));
                let now = Box::new(move || clock.now().into());
                self.options =
                    Some(Options { mode: self.mode, colour: output::colour(&stderr()), title, now });
            }
            Status::ExpectStages(count) => self.with_display(|live| live.expect_stages(count)),
            Status::ExpectRequests { stage, requests } => {
                self.with_display(|live| live.expect_requests(stage, requests))
            }
            Status::Finished => self.live = None,
        }
    }
}
