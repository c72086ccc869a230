//! One connection, from its set-up through the requests that it carries one after another.

use std::io;

use mio::event::Event;
use net::Clock;
use protocol::Ending;
use record::{ErrorKind, Failure, Nanos};

use crate::flight::{End, Flight};
use crate::http1::Http1;
use crate::http2::{Broken, Http2};
use crate::link::Link;
use crate::rest::Rest;
use crate::stage::Timeouts;
use crate::transport::{Reader, Transport};

/// One connection gets this many reads in a row before the others have their turn.
const READS_AT_ONCE: usize = 8;
const SET_UP_LIMIT: Nanos = Nanos::from_millis(20_000);
/// Servers close idle connections after as little as 2 s. Leaving first avoids racing them.
const IDLE_LIMIT: Nanos = Nanos::from_millis(1500);
/// How long to wait for a reset, beyond a few round trips.
const RESET_WAIT: Nanos = Nanos::from_millis(20);

const HUNG_UP_EARLY: &str = "the server hung up before it had read the request, and gave no reply";

enum Http {
    SettingUp,
    One(Http1),
    Two(Box<Http2>),
}

/// What a connection needs from its worker after an event.
pub(crate) enum Step {
    Nothing,
    /// More may be waiting to be read.
    ReadAgain,
    /// The set-up is complete.
    Ready,
    /// Its flight, if it has one, is over; the connection may carry another if `reusable`.
    Over {
        end: End,
        reusable: bool,
    },
    /// The server closed it while idle and never read the request, which needs another connection.
    Unread,
}

/// What a worker lends a connection for one event.
pub(crate) struct Turn<'a> {
    pub reader: &'a mut Reader,
    pub rest: &'a mut Rest,
    /// Since when the worker may have left arriving data unread.
    pub away_since: Nanos,
}

/// What the poll said of a socket.
#[derive(Clone, Copy)]
pub(crate) struct Readiness {
    readable: bool,
    closed: bool,
}

impl Readiness {
    /// Read until the socket has nothing more.
    pub const UNKNOWN: Self = Self { readable: true, closed: true };

    pub fn of(event: &Event) -> Self {
        let closed = event.is_read_closed() || event.is_error();
        Self { readable: event.is_readable() || closed, closed }
    }
}

pub(crate) struct Connection {
    pub transport: Transport,
    http: Http,
    pub flight: Option<Box<Flight>>,
    pub replica: usize,
    /// When the set-up began, and later when it last fell idle.
    since: Nanos,
    pub set_up: Nanos,
    used: bool,
    /// It has stood idle, so the server may have closed it just as a request left.
    was_idle: bool,
    /// When the server closed it without a word of reply.
    closed_at: Option<Nanos>,
    reset: bool,
}

impl Connection {
    pub fn open(link: &Link, replica: usize, now: Nanos) -> io::Result<Self> {
        Ok(Self {
            transport: Transport::open(link)?,
            http: Http::SettingUp,
            flight: None,
            replica,
            since: now,
            set_up: Nanos::ZERO,
            used: false,
            was_idle: false,
            closed_at: None,
            reset: false,
        })
    }

    pub fn is_setting_up(&self) -> bool {
        matches!(self.http, Http::SettingUp)
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.http, Http::Two(_))
    }

    pub fn warm_fields(&self) {
        std::hint::black_box((self.closed_at, self.is_http2(), self.transport.has_unsent(), self.reset));
    }

    pub fn fall_idle(&mut self, now: Nanos) {
        (self.since, self.was_idle) = (now, true);
    }

    /// Writes its flight's request. The send time is read between the last preparation and the write.
    pub fn send(&mut self, link: &Link, clock: &Clock) -> Step {
        let Some(flight) = &mut self.flight else { return Step::Nothing };
        let job = &flight.job;
        let queued = match &mut self.http {
            Http::SettingUp => return Step::Nothing,
            Http::One(http) => {
                *http = Http1::default();
                self.transport.queue(&job.wire)
            }
            Http::Two(http) => (http.send(link, &job.id, &job.wire[job.wire.len() - job.body_len..]))
                .and_then(|()| self.transport.queue(&http.take_out())),
        };
        flight.connect = (!std::mem::replace(&mut self.used, true)).then_some(self.set_up);
        flight.sent = Some(clock.now().into());
        match queued.and_then(|()| self.transport.flush()) {
            Ok(()) => Step::Nothing,
            // A server that refuses a body may close before it is all written; a read finds out what it said.
            Err(_) => {
                self.reset = true;
                Step::ReadAgain
            }
        }
    }

    pub fn on_event(&mut self, readiness: Readiness, turn: &mut Turn<'_>, clock: &Clock) -> Step {
        if self.is_setting_up() {
            return self
                .establish(clock)
                .unwrap_or_else(|error| closed(End::Failed(connect_failure(&error))));
        }
        self.reset |= self.transport.has_unsent() && self.transport.flush().is_err();
        if self.closed_at.is_some() {
            return self.after_silent_close(clock.now().into());
        }
        if !readiness.readable {
            return Step::Nothing;
        }
        for _ in 0..READS_AT_ONCE {
            match self.read(turn) {
                Ok(Read::Step(step)) => return step,
                Ok(Read::Partial) if !readiness.closed => return Step::Nothing,
                Ok(Read::Partial | Read::Full) => {}
                Err(error) => {
                    return closed(End::cut(ErrorKind::Incomplete, format!("the connection broke: {error}")));
                }
            }
        }
        Step::ReadAgain
    }

    /// Applies the limits that no event announces.
    pub fn on_tick(&mut self, timeouts: &Timeouts, now: Nanos) -> Step {
        match &self.flight {
            _ if self.closed_at.is_some() => self.after_silent_close(now),
            _ if self.is_setting_up() && now - self.since > SET_UP_LIMIT => {
                closed(End::Failed(connect_failure(&io::ErrorKind::TimedOut.into())))
            }
            Some(flight) => flight.overdue(timeouts, now).map_or(Step::Nothing, closed),
            None if !self.is_setting_up() && now - self.since > IDLE_LIMIT => closed(End::Cancelled),
            None => Step::Nothing,
        }
    }

    fn establish(&mut self, clock: &Clock) -> io::Result<Step> {
        if !self.transport.establish()? {
            return Ok(Step::Nothing);
        }
        self.http = Http::One(Http1::default());
        if self.transport.speaks_http2() {
            let mut http = Http2::start()?;
            self.transport.queue(&http.take_out())?;
            self.http = Http::Two(Box::new(http));
        } else {
            self.transport.queue(&[])?;
        }
        self.transport.flush()?;
        self.set_up = Nanos::from(clock.now()) - self.since;
        Ok(Step::Ready)
    }

    fn read(&mut self, turn: &mut Turn<'_>) -> io::Result<Read> {
        let earliest = self.flight.as_ref().map_or(Nanos::ZERO, |flight| flight.latest());
        let Some(input) = self.transport.read(turn.reader, earliest)? else {
            return Ok(Read::Step(Step::Nothing));
        };
        let more = if input.full { Read::Full } else { Read::Partial };
        if let Http::Two(http) = &mut self.http {
            http.take_in(input.bytes);
        }
        let Some(flight) = &mut self.flight else {
            let healthy = self.answer_frames() && !input.ended && (self.is_http2() || input.bytes.is_empty());
            return Ok(if healthy { more } else { Read::Step(closed(End::Cancelled)) });
        };

        let before = flight.chunks();
        if !input.bytes.is_empty() {
            flight.arrival = Some(input.arrival);
            flight.first_byte.get_or_insert(input.arrival.at);
        }
        let whole = match &mut self.http {
            Http::Two(http) => http.deliver(&mut **flight),
            Http::One(http) => {
                flight.answered |= !input.bytes.is_empty();
                let whole = http.feed(input.bytes, &mut **flight).map_err(Broken::Failed);
                whole.map(|whole| whole || (input.ended && http.ends_at_close()))
            }
            Http::SettingUp => Ok(false),
        };
        let (at, lag) = (input.arrival.at, input.arrival.read_lag_us);
        if let new @ 1.. = flight.chunks() - before {
            let gap = flight.last_token.replace(at).map(|previous| at - previous);
            turn.rest.observe(if new > 1 || lag.is_none() { Some(Nanos::ZERO) } else { gap });
            // Only a chunk with a stamp of its own is safe from the client's delay.
            if new > 1 || lag.is_none() {
                let read_at = at + Nanos(i64::from(lag.unwrap_or(0)) * 1000);
                flight.client_stall = flight.client_stall.max(read_at - turn.away_since);
            }
        }

        let (hang_up, answered) = (flight.wants_to_hang_up(), flight.answered);
        let healthy = self.answer_frames() && !input.ended && !self.transport.has_unsent();
        Ok(Read::Step(match whole {
            Ok(true) => Step::Over { end: End::Body(Ending::Whole), reusable: healthy },
            Err(Broken::Unread) if self.was_idle => Step::Unread,
            Err(Broken::Unread) => {
                closed(End::cut(ErrorKind::Connect, "the server turned the connection away"))
            }
            Err(Broken::Failed(failure)) => closed(End::Body(Ending::Cut(failure))),
            Ok(false) if hang_up => closed(End::Cancelled),
            Ok(false) if !input.ended => return Ok(more),
            Ok(false) if answered => {
                closed(End::cut(ErrorKind::Incomplete, "the server hung up in mid-reply"))
            }
            Ok(false) => {
                self.closed_at = Some(at);
                self.after_silent_close(at)
            }
        }))
    }

    /// Writes what HTTP/2 owes the server, and says whether the connection can go on.
    fn answer_frames(&mut self) -> bool {
        match &mut self.http {
            Http::Two(http) => {
                self.transport.queue(&http.take_out()).and_then(|()| self.transport.flush()).is_ok()
                    && !http.is_closed()
            }
            Http::One(http) => !http.closing,
            Http::SettingUp => true,
        }
    }

    /// A server that read the request and hung up only closes. One that had closed before the request came
    /// also answers it with a reset, which proves that sending it again is no retry.
    fn after_silent_close(&mut self, now: Nanos) -> Step {
        self.reset |= self.transport.socket.take_error().is_ok_and(|error| error.is_some());
        let patience = RESET_WAIT + Nanos(self.set_up.0.saturating_mul(2));
        match self.closed_at {
            _ if self.was_idle && self.reset => Step::Unread,
            Some(at) if self.was_idle && now - at < patience => Step::Nothing,
            _ if self.reset => closed(End::cut(ErrorKind::Incomplete, HUNG_UP_EARLY)),
            _ => closed(End::cut(ErrorKind::Incomplete, "the server hung up without a reply")),
        }
    }
}

enum Read {
    Step(Step),
    /// It emptied the socket.
    Partial,
    Full,
}

fn closed(end: End) -> Step {
    Step::Over { end, reusable: false }
}

/// Tells our own limits from a server that cannot be reached.
pub(crate) fn connect_failure(error: &io::Error) -> Failure {
    const OUT_OF_FILES: [i32; 2] = [23, 24];
    if error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code)) {
        Failure::new(ErrorKind::Client, "out of open files; raise the hard limit (ulimit -Hn)")
    } else if matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::OutOfMemory) {
        Failure::new(ErrorKind::Client, format!("out of local ports or memory: {error}"))
    } else {
        Failure::new(ErrorKind::Connect, error.to_string())
    }
}
