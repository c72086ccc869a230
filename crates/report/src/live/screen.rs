//! Draws on standard error, and restores the terminal afterwards.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;

use super::Mode;

const ENTER_FULL: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE_FULL: &str = "\x1b[0m\x1b[?25h\x1b[?1049l";
const CLEAR_LINE: &str = "\r\x1b[K";

/// Limits the cost of drawing in a very large window.
const MAX_COLUMNS: u16 = 400;
const MAX_ROWS: u16 = 120;
/// How long `restore` waits for the lock: this many tries, this far apart.
const RESTORE_TRIES: u32 = 100;
const RESTORE_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// There is one terminal, which a panic or a signal on any thread must be able to put back.
static TERMINAL: Mutex<Terminal> =
    Mutex::new(Terminal { undo: "", closed: false, deferred_lines: Vec::new() });

struct Terminal {
    /// The escape codes that remove what is drawn now.
    undo: &'static str,
    /// Nothing more may be drawn.
    closed: bool,
    /// Lines to print once the full view has gone.
    deferred_lines: Vec<String>,
}

impl Terminal {
    fn lock() -> MutexGuard<'static, Self> {
        TERMINAL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clear(&mut self) {
        let mut text = std::mem::take(&mut self.undo).to_owned();
        self.deferred_lines.drain(..).for_each(|line| text += &format!("{line}\n"));
        write(text.as_bytes());
    }
}

/// A display that cannot be written is no reason to stop a run.
fn write(bytes: &[u8]) {
    io::stderr().lock().write_all(bytes).ok();
}

/// Puts the terminal back and ends all drawing. Call it before an exit that skips destructors, from a thread
/// and not from a signal handler.
pub fn restore() {
    // The drawing thread may never release the lock, if it is blocked on a stopped terminal or is itself panicking.
    for _ in 0..RESTORE_TRIES {
        let mut terminal = match TERMINAL.try_lock() {
            Ok(terminal) => terminal,
            Err(std::sync::TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(std::sync::TryLockError::WouldBlock) => {
                std::thread::sleep(RESTORE_RETRY_INTERVAL);
                continue;
            }
        };
        terminal.closed = true;
        return terminal.clear();
    }
}

/// The drawing thread's handle on the terminal. Dropping it removes the display.
pub struct Screen {
    suspend: Option<Suspend>,
}

impl Screen {
    pub fn open(mode: Mode) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                previous(panic);
            }));
        });
        Terminal::lock().closed = false;
        Self { suspend: (mode == Mode::Full).then(Suspend::register) }
    }

    /// Prints a line that stays: at once, or after the full view has closed.
    pub fn print(&mut self, line: String) {
        let mut terminal = Terminal::lock();
        terminal.deferred_lines.push(line);
        if terminal.undo != LEAVE_FULL {
            terminal.clear();
        }
    }

    /// Replaces the last line with what `line` makes of the terminal's width.
    pub fn bar(&mut self, line: impl FnOnce(usize) -> String) {
        // The last column stays free, as some terminals wrap on reaching it.
        let line = line(usize::from(size().width).saturating_sub(1));
        let mut terminal = Terminal::lock();
        if !terminal.closed {
            terminal.undo = CLEAR_LINE;
            write(format!("\r{line}\x1b[K").as_bytes());
        }
    }

    /// Replaces the whole screen with what `paint` makes of the held lines.
    pub fn frame(&mut self, paint: impl FnOnce(&[String], &mut Buffer)) {
        if let Some(suspend) = &self.suspend {
            suspend.suspend_if_asked();
        }
        let area = size();
        let mut buffer = Buffer::empty(area);
        let deferred_lines = Terminal::lock().deferred_lines.clone();
        paint(&deferred_lines, &mut buffer);

        // The diff against a buffer that differs everywhere sends every cell, so a resize or an echoed key leaves no
        // trace.
        let all_different = Buffer::filled(area, Cell::new("\u{fffd}"));
        let mut bytes = Vec::new();
        CrosstermBackend::new(&mut bytes).draw(all_different.diff(&buffer).into_iter()).ok();
        let mut terminal = Terminal::lock();
        if !terminal.closed {
            if std::mem::replace(&mut terminal.undo, LEAVE_FULL) != LEAVE_FULL {
                write(ENTER_FULL.as_bytes());
            }
            bytes.extend(b"\x1b[H");
            write(&bytes);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        Terminal::lock().clear();
        if let Some(suspend) = &self.suspend {
            suspend.released.store(true, Ordering::Relaxed);
        }
    }
}

/// The terminal's size, or the usual one where it has none.
pub fn size() -> Rect {
    let known =
        ratatui::crossterm::terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
    let (columns, rows) = known.map_or((80, 24), |size| (size.columns, size.rows));
    Rect::new(0, 0, columns.min(MAX_COLUMNS), rows.min(MAX_ROWS))
}

/// Defers Ctrl-Z until the full view has been removed, so that the shell gets its screen back.
#[derive(Default)]
struct Suspend {
    asked: Arc<AtomicBool>,
    /// The view has ended, so the signal has its usual effect again.
    released: Arc<AtomicBool>,
}

impl Suspend {
    fn register() -> Self {
        let suspend = Self::default();
        #[cfg(unix)]
        {
            use signal_hook::{consts::SIGTSTP, flag};
            flag::register_conditional_default(SIGTSTP, Arc::clone(&suspend.released)).ok();
            flag::register(SIGTSTP, Arc::clone(&suspend.asked)).ok();
        }
        suspend
    }

    /// Suspends the process if Ctrl-Z was pressed.
    fn suspend_if_asked(&self) {
        if self.asked.swap(false, Ordering::Relaxed) {
            Terminal::lock().clear();
            #[cfg(unix)]
            signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP).ok();
        }
    }
}
