//! One connection, from its set-up through the requests that it carries one after another.

use std::io::{self, IoSlice};

use mio::event::Event;
use net::Clock;
use protocol::Ending;
use record::{ErrorKind, Failure, Nanos};

use crate::config::Timeouts;
use crate::http1::Http1;
use crate::http2::{Http2, StreamError};
use crate::in_flight::{InFlightRequest, RequestEnd};
use crate::poll_delay::PollDelay;
use crate::transport::{Reader, Transport};
use crate::upload_turns::MIN_LARGE_BODY_BYTES;
use crate::upstream::Upstream;

/// One connection gets this many reads in a row before the others have their turn.
const MAX_READS_IN_A_ROW: usize = 8;
const CONNECT_TIMEOUT: Nanos = Nanos::from_millis(20_000);
/// Servers close idle connections after as little as 2 s. Leaving first avoids racing them.
const MAX_IDLE_TIME: Nanos = Nanos::from_millis(1500);
/// How long to wait for a reset, beyond a few round trips.
const RESET_WAIT: Nanos = Nanos::from_millis(20);

/// A request is kept for sending again through this many checks of the timeouts, and a few round trips. Checks are
/// counted as well as time, so that a worker which was kept from running has read any reset by then.
const CHECKS_BEFORE_FREEING: u8 = 5;

const HUNG_UP_EARLY: &str = "the server hung up before it had read the request, and gave no reply";

enum Http {
    SettingUp,
    One(Http1),
    Two(Box<Http2>),
}

/// What happened on a connection, for its worker to act on.
pub(crate) enum ConnectionEvent {
    None,
    /// More may be waiting to be read.
    ReadAgain,
    /// The set-up is complete.
    Connected,
    /// Its request, if it has one, is over; the connection may carry another if `reusable`.
    RequestEnded {
        end: RequestEnd,
        reusable: bool,
    },
    /// The server closed it while idle and never read the request, which needs another connection.
    RequestUnread,
}

/// The worker's state that a read needs.
pub(crate) struct ReadContext<'a> {
    pub reader: &'a mut Reader,
    pub poll_delay: &'a mut PollDelay,
    /// Since when the worker may have left arriving data unread.
    pub unread_since: Nanos,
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
    pub request: Option<Box<InFlightRequest>>,
    pub replica: usize,
    /// When the set-up began, and later when it last fell idle.
    since: Nanos,
    pub connect_time: Nanos,
    used: bool,
    /// It has stood idle, so the server may have closed it just as a request left.
    was_idle: bool,
    /// When the server closed it without sending any reply.
    closed_at: Option<Nanos>,
    reset: bool,
    /// How often the timeouts have been checked since its request was written in full.
    checks_since_send: u8,
    /// Its request has not left in full.
    is_uploading: bool,
}

impl Connection {
    pub fn open(upstream: &Upstream, replica: usize, number: usize, now: Nanos) -> io::Result<Self> {
        Ok(Self {
            transport: Transport::open(upstream, number)?,
            http: Http::SettingUp,
            request: None,
            replica,
            since: now,
            connect_time: Nanos::ZERO,
            used: false,
            was_idle: false,
            closed_at: None,
            reset: false,
            checks_since_send: 0,
            is_uploading: false,
        })
    }

    pub fn is_setting_up(&self) -> bool {
        matches!(self.http, Http::SettingUp)
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.http, Http::Two(_))
    }

    pub fn is_uploading(&self) -> bool {
        self.is_uploading
    }

    /// A read has started a wait that has a timeout of its own.
    pub fn is_closing(&self) -> bool {
        self.closed_at.is_some() || self.request.as_ref().is_some_and(|request| request.is_closed())
    }

    pub fn prefetch_fields(&self) {
        std::hint::black_box((self.closed_at, self.is_http2(), self.transport.has_unsent(), self.reset));
    }

    pub fn mark_idle(&mut self, now: Nanos) {
        (self.since, self.was_idle) = (now, true);
    }

    /// Writes its request. The send time is read between the last preparation and the write.
    pub fn send(&mut self, upstream: &Upstream, clock: &Clock) -> ConnectionEvent {
        let Some(request) = &mut self.request else { return ConnectionEvent::None };
        let prepared = &request.prepared;
        let now = || Nanos::from(clock.now());
        let (sent, written) = match &mut self.http {
            Http::SettingUp => return ConnectionEvent::None,
            Http::One(http) => {
                *http = Http1::default();
                let slices = [&*prepared.head].into_iter().chain(prepared.body.slices());
                self.transport.send(&mut slices.map(IoSlice::new).collect::<Vec<_>>(), now)
            }
            Http::Two(http) => match http.send(upstream, prepared.ids(), prepared.body.to_vec()) {
                Ok(()) => self.transport.send(&mut [IoSlice::new(&http.take_output())], now),
                Err(error) => (now(), Err(error)),
            },
        };
        self.is_uploading = prepared.body.len() >= MIN_LARGE_BODY_BYTES || self.transport.has_unsent();
        request.connect = (!std::mem::replace(&mut self.used, true)).then_some(self.connect_time);
        self.checks_since_send = 0;
        request.sent = Some(sent);
        match written {
            Ok(()) => {
                request.upload = (!self.is_uploading).then(|| now() - sent);
                self.note_upload_end(clock);
                ConnectionEvent::None
            }
            // A server that refuses a body may close before it is all written; a read finds out what it said.
            Err(_) => {
                self.reset = true;
                ConnectionEvent::ReadAgain
            }
        }
    }

    pub fn on_ready(
        &mut self,
        readiness: Readiness,
        context: &mut ReadContext<'_>,
        clock: &Clock,
    ) -> ConnectionEvent {
        if self.is_setting_up() {
            return self
                .establish(clock)
                .unwrap_or_else(|error| closed(RequestEnd::Failed(connect_failure(&error))));
        }
        self.reset |= self.transport.has_unsent() && self.transport.flush().is_err();
        self.note_upload_end(clock);
        if self.closed_at.is_some() {
            return self.after_silent_close(clock.now().into());
        }
        if !readiness.readable {
            return ConnectionEvent::None;
        }
        for _ in 0..MAX_READS_IN_A_ROW {
            match self.read(context) {
                Ok(Read::Event(ConnectionEvent::None)) => return self.nothing_to_read(clock),
                Ok(Read::Event(event)) => return event,
                Ok(Read::Partial) if !readiness.closed => return self.nothing_to_read(clock),
                Ok(Read::Partial | Read::Full) => {}
                Err(error) => {
                    return closed(RequestEnd::cut(
                        ErrorKind::Incomplete,
                        format!("the connection broke: {error}"),
                    ));
                }
            }
        }
        ConnectionEvent::ReadAgain
    }

    fn nothing_to_read(&mut self, clock: &Clock) -> ConnectionEvent {
        // What was read may have let HTTP/2 send the rest of a body.
        if self.is_http2() {
            self.note_upload_end(clock);
        }
        ConnectionEvent::None
    }

    fn note_upload_end(&mut self, clock: &Clock) {
        let is_written =
            || !self.transport.has_unsent() && !matches!(&self.http, Http::Two(http) if http.has_unwritten());
        if self.is_uploading && is_written() && net::has_sent_all(&self.transport.socket) {
            self.is_uploading = false;
            if let Some(request) = &mut self.request {
                request.upload = request.sent.map(|sent| Nanos::from(clock.now()) - sent);
            }
        }
    }

    /// The time before which [`check_timeouts`](Self::check_timeouts) can find nothing, unless a read or a send
    /// changes the connection.
    pub fn next_check(&self, timeouts: &Timeouts, now: Nanos) -> Nanos {
        let request = self.request.as_deref();
        let own_limit = if self.is_setting_up() {
            Some(CONNECT_TIMEOUT)
        } else {
            request.is_none().then_some(MAX_IDLE_TIME)
        };
        let holds_bytes =
            request.is_some_and(|request| request.sent.is_some() && !request.prepared.head.is_empty());
        let limits = [
            own_limit.map(|limit| self.since + limit),
            request.map(|request| request.deadline(timeouts)),
            (holds_bytes || self.closed_at.is_some()).then_some(now),
        ];
        limits.into_iter().flatten().min().unwrap_or(now)
    }

    /// Ends a connection or a request that has taken too long.
    pub fn check_timeouts(&mut self, timeouts: &Timeouts, now: Nanos) -> ConnectionEvent {
        self.free_written_request(now);
        match &self.request {
            _ if self.closed_at.is_some() => self.after_silent_close(now),
            _ if self.is_setting_up() && now - self.since > CONNECT_TIMEOUT => {
                closed(RequestEnd::Failed(connect_failure(&io::ErrorKind::TimedOut.into())))
            }
            Some(request) => request.overdue(timeouts, now).map_or(ConnectionEvent::None, closed),
            None if !self.is_setting_up() && now - self.since > MAX_IDLE_TIME => {
                closed(RequestEnd::Cancelled)
            }
            None => ConnectionEvent::None,
        }
    }

    /// Drops the bytes of a request once it is too late for the reset that would have it sent again. A server's queue
    /// may hold thousands of long prompts for minutes before any reply begins.
    fn free_written_request(&mut self, now: Nanos) {
        let Some(request) = &mut self.request else { return };
        let Some(sent) = request.sent.filter(|_| !self.transport.has_unsent() && self.closed_at.is_none())
        else {
            return;
        };
        self.checks_since_send = self.checks_since_send.saturating_add(1);
        if self.checks_since_send >= CHECKS_BEFORE_FREEING
            && now - sent > Nanos(self.connect_time.0.saturating_mul(4))
        {
            request.prepared.free_bytes();
            self.was_idle = false;
        }
    }

    fn establish(&mut self, clock: &Clock) -> io::Result<ConnectionEvent> {
        if !self.transport.establish()? {
            return Ok(ConnectionEvent::None);
        }
        self.http = Http::One(Http1::default());
        if self.transport.speaks_http2() {
            let mut http = Http2::start()?;
            self.transport.queue(&http.take_output())?;
            self.http = Http::Two(Box::new(http));
        } else {
            self.transport.queue(&[])?;
        }
        self.transport.flush()?;
        self.connect_time = Nanos::from(clock.now()) - self.since;
        Ok(ConnectionEvent::Connected)
    }

    fn read(&mut self, context: &mut ReadContext<'_>) -> io::Result<Read> {
        let earliest = self.request.as_ref().map_or(Nanos::ZERO, |request| request.latest());
        let Some(input) = self.transport.read(context.reader, earliest)? else {
            return Ok(Read::Event(ConnectionEvent::None));
        };
        let more = if input.full { Read::Full } else { Read::Partial };
        if let Http::Two(http) = &mut self.http {
            http.receive(input.bytes);
        }
        let Some(request) = &mut self.request else {
            let healthy = self.flush_frames() && !input.ended && (self.is_http2() || input.bytes.is_empty());
            return Ok(if healthy { more } else { Read::Event(closed(RequestEnd::Cancelled)) });
        };

        let before = request.chunks();
        if !input.bytes.is_empty() {
            request.arrival = Some(input.arrival);
            request.first_byte.get_or_insert(input.arrival.at);
        }
        let whole = match &mut self.http {
            Http::Two(http) => http.deliver(&mut **request),
            Http::One(http) => {
                request.answered |= !input.bytes.is_empty();
                let whole = http.feed(input.bytes, &mut **request).map_err(StreamError::Failed);
                whole.map(|whole| whole || (input.ended && http.ends_at_close()))
            }
            Http::SettingUp => Ok(false),
        };
        let (at, lag) = (input.arrival.at, input.arrival.read_lag_us);
        if let new @ 1.. = request.chunks() - before {
            let gap = request.last_token.replace(at).map(|previous| at - previous);
            context.poll_delay.observe(if new > 1 || lag.is_none() { Some(Nanos::ZERO) } else { gap });
            // A chunk without its own kernel timestamp may be timed late, by as long as the data lay unread.
            if new > 1 || lag.is_none() {
                let read_at = at + Nanos(i64::from(lag.unwrap_or(0)) * 1000);
                request.client_stall = request.client_stall.max(read_at - context.unread_since);
            }
        }

        let (hang_up, answered) = (request.wants_to_hang_up(), request.answered);
        let healthy = self.flush_frames() && !input.ended && !self.transport.has_unsent();
        // A reply that ends before its request has left, such as a refusal, leaves the rest on the connection.
        let healthy = healthy && !self.is_uploading;
        Ok(Read::Event(match whole {
            Ok(true) => {
                ConnectionEvent::RequestEnded { end: RequestEnd::Body(Ending::Whole), reusable: healthy }
            }
            Err(StreamError::Unread) if self.was_idle => ConnectionEvent::RequestUnread,
            Err(StreamError::Unread) => {
                closed(RequestEnd::cut(ErrorKind::Connect, "the server turned the connection away"))
            }
            Err(StreamError::Failed(failure)) => closed(RequestEnd::Body(Ending::Cut(failure))),
            Ok(false) if hang_up => closed(RequestEnd::Cancelled),
            Ok(false) if !input.ended => return Ok(more),
            Ok(false) if answered => {
                closed(RequestEnd::cut(ErrorKind::Incomplete, "the server hung up in mid-reply"))
            }
            Ok(false) => {
                self.closed_at = Some(at);
                self.after_silent_close(at)
            }
        }))
    }

    /// Writes any pending HTTP/2 frames, such as acknowledgements, and says whether the connection can go on.
    fn flush_frames(&mut self) -> bool {
        match &mut self.http {
            Http::Two(http) => {
                self.transport.queue(&http.take_output()).and_then(|()| self.transport.flush()).is_ok()
                    && !http.is_closed()
            }
            Http::One(http) => !http.closing,
            Http::SettingUp => true,
        }
    }

    /// A server that read the request and hung up only closes. One that had closed before the request came
    /// also answers it with a reset, which proves that sending it again is no retry.
    fn after_silent_close(&mut self, now: Nanos) -> ConnectionEvent {
        self.reset |= self.transport.socket.take_error().is_ok_and(|error| error.is_some());
        let reset_timeout = RESET_WAIT + Nanos(self.connect_time.0.saturating_mul(2));
        match self.closed_at {
            _ if self.was_idle && self.reset => ConnectionEvent::RequestUnread,
            Some(at) if self.was_idle && now - at < reset_timeout => ConnectionEvent::None,
            _ if self.reset => closed(RequestEnd::cut(ErrorKind::Incomplete, HUNG_UP_EARLY)),
            _ => closed(RequestEnd::cut(ErrorKind::Incomplete, "the server hung up without a reply")),
        }
    }
}

/// The result of one read.
enum Read {
    Event(ConnectionEvent),
    /// It emptied the socket.
    Partial,
    /// It filled the buffer, so the socket may hold more.
    Full,
}

fn closed(end: RequestEnd) -> ConnectionEvent {
    ConnectionEvent::RequestEnded { end, reusable: false }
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

#[cfg(test)]
mod tests {
    use std::io::{Read as _, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use record::Outcome;
    use session::{Payload, Session, Step};

    use super::*;
    use crate::config::StageConfig;
    use crate::config::tests::stage_config;
    use crate::prepared::PreparedSession;

    const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    const DONE: &str = "data: [DONE]\n\n";

    /// A connection on loopback, with the test in the server's place.
    struct Pair {
        stage: StageConfig,
        clock: Clock,
        connection: Connection,
    }

    impl Pair {
        fn connect() -> (Self, TcpStream) {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let (stage, clock) = (stage_config(&listener.local_addr().unwrap().to_string()), Clock::start());
            let connection = Connection::open(&stage.upstreams[0], 0, 0, Nanos::ZERO).unwrap();
            let (mut pair, (server, _)) = (Self { stage, clock, connection }, listener.accept().unwrap());
            assert!(matches!(pair.next_event(), ConnectionEvent::Connected));
            (pair, server)
        }

        fn send(&mut self) -> usize {
            self.send_text("Hi")
        }

        fn send_text(&mut self, text: &str) -> usize {
            let session = Session::single(0, Step::new(Payload::text(text), None));
            let prepared = PreparedSession::new(&self.stage, session, &mut Default::default())
                .unwrap()
                .requests
                .remove(0);
            let len = prepared.head.len() + prepared.body.len();
            self.connection.request = Some(InFlightRequest::new(prepared, &self.stage, Nanos::ZERO));
            self.connection.send(&self.stage.upstreams[0], &self.clock);
            len
        }

        fn next_event(&mut self) -> ConnectionEvent {
            let (reader, poll_delay) = (&mut Reader::new(self.clock), &mut PollDelay::new(Nanos::ZERO));
            let mut context = ReadContext { reader, poll_delay, unread_since: Nanos::ZERO };
            loop {
                assert!(self.clock.now() < Duration::from_secs(30), "nothing happened");
                match self.connection.on_ready(Readiness::UNKNOWN, &mut context, &self.clock) {
                    ConnectionEvent::None | ConnectionEvent::ReadAgain => {
                        std::thread::sleep(Duration::from_millis(1))
                    }
                    event => return event,
                }
            }
        }

        /// The kind of the request's failure, if any, and whether the connection can carry another.
        fn outcome(&mut self, event: ConnectionEvent) -> (Option<ErrorKind>, bool) {
            let ConnectionEvent::RequestEnded { end, reusable } = event else {
                panic!("the request did not end")
            };
            let (finished, _) = self.connection.request.take().unwrap().finish(end, &self.stage, Nanos::ZERO);
            match finished.record.outcome {
                Outcome::Failed(failure) => (Some(failure.kind), reusable),
                _ => (None, reusable),
            }
        }
    }

    /// The server reads the request, writes `reply`, and closes the connection if `close`.
    fn outcome_of(reply: &str, close: bool) -> (Option<ErrorKind>, bool) {
        let (mut pair, mut server) = Pair::connect();
        server.read_exact(&mut vec![0; pair.send()]).unwrap();
        server.write_all(reply.as_bytes()).unwrap();
        let _still_open = (!close).then_some(server);
        let event = pair.next_event();
        pair.outcome(event)
    }

    fn reply(headers: &str, body: &str) -> String {
        format!("HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n{body}", TOKEN.len() + DONE.len())
    }

    #[test]
    fn a_connection_is_reused_unless_the_server_says_otherwise() {
        let body = [TOKEN, DONE].concat();
        assert_eq!(outcome_of(&reply("", &body), false), (None, true));
        assert_eq!(outcome_of(&reply("connection: close\r\n", &body), false), (None, false));
    }

    #[test]
    fn a_server_that_read_the_request_and_hung_up_is_not_asked_again() {
        for sent in [String::new(), reply("", TOKEN)] {
            assert_eq!(outcome_of(&sent, true), (Some(ErrorKind::Incomplete), false));
        }
    }

    #[test]
    fn a_request_that_met_a_closed_idle_connection_was_never_read() {
        let (mut pair, server) = Pair::connect();
        pair.connection.mark_idle(Nanos::ZERO);
        drop(server);
        pair.send();
        assert!(matches!(pair.next_event(), ConnectionEvent::RequestUnread));
    }

    #[test]
    fn a_request_that_waits_for_its_reply_does_not_keep_its_prompt() {
        let (mut pair, _server) = Pair::connect();
        pair.connection.mark_idle(Nanos::ZERO);
        pair.send();
        let later = Nanos::from(pair.clock.now()) + Nanos::from_millis(50_000);
        let kept = [(); CHECKS_BEFORE_FREEING as usize].map(|()| {
            pair.connection.check_timeouts(&pair.stage.timeouts, later);
            !pair.connection.request.as_ref().unwrap().prepared.body.is_empty()
        });
        assert_eq!((kept, pair.connection.was_idle), ([true, true, true, true, false], false));
    }

    #[test]
    fn an_upload_lasts_until_the_server_has_taken_the_body() {
        let (mut pair, mut server) = Pair::connect();
        let len = pair.send_text(&"x".repeat(20 << 20));
        std::thread::sleep(Duration::from_millis(100));
        assert!(pair.connection.is_uploading());
        let served = std::thread::spawn(move || {
            server.read_exact(&mut vec![0; len]).unwrap();
            server.write_all(reply("", &[TOKEN, DONE].concat()).as_bytes()).unwrap();
            server
        });
        let event = pair.next_event();
        assert!(pair.connection.request.as_ref().unwrap().upload > Some(Nanos::from_millis(100)));
        assert_eq!((pair.outcome(event), served.join().is_ok()), ((None, true), true));
    }

    #[test]
    fn a_timeout_counts_from_the_send() {
        let (mut pair, _server) = Pair::connect();
        pair.send();
        let (sent, timeouts) = (pair.connection.request.as_ref().unwrap().sent.unwrap(), pair.stage.timeouts);
        assert!(matches!(
            pair.connection.check_timeouts(&timeouts, sent + timeouts.request),
            ConnectionEvent::None
        ));
        let event = pair.connection.check_timeouts(&timeouts, sent + timeouts.request + Nanos(1));
        assert_eq!(pair.outcome(event), (Some(ErrorKind::Timeout), false));
    }
}
