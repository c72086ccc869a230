//! One client connection, which carries one request at a time.

use std::io;
use std::time::Duration;

use mio::net::TcpStream;
use net::{Clock, TimestampedReader};
use nix::sys::socket::{setsockopt, sockopt};

use crate::engine::EngineOutput;
use crate::exchange::{ActiveRequest, State};
use crate::request::{Progress, Reader};
use crate::response::ResponseBuffer;
use crate::service::{Service, write_error_response};

const READ_BUFFER_BYTES: usize = 256 << 10;

/// The connection has ended, for whatever reason.
pub struct ConnectionClosed;

/// Buffers that all connections reuse, to avoid allocating for each read and each token.
pub struct Scratch {
    receiver: TimestampedReader,
    bytes: Vec<u8>,
    events: Vec<u8>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { receiver: TimestampedReader::default(), bytes: vec![0; READ_BUFFER_BYTES], events: Vec::new() }
    }
}

pub struct Connection {
    socket: TcpStream,
    /// Its index in the event loop's table of connections.
    index: usize,
    reader: Reader,
    /// When the newest bytes arrived.
    arrival: Duration,
    response: ResponseBuffer,
    exchange: Option<ActiveRequest>,
}

impl Connection {
    pub fn new(socket: TcpStream, index: usize) -> Self {
        Self {
            socket,
            index,
            reader: Reader::default(),
            arrival: Duration::ZERO,
            response: ResponseBuffer::default(),
            exchange: None,
        }
    }

    /// Reads all the bytes that have arrived, and starts to answer any request that they complete.
    pub fn receive(&mut self, service: &mut Service, scratch: &mut Scratch) -> Result<(), ConnectionClosed> {
        loop {
            match scratch.receiver.read(&self.socket, &mut scratch.bytes) {
                Ok(received) if received.len > 0 && !self.reader.is_over_limit() => {
                    self.reader.push(&scratch.bytes[..received.len]);
                    self.arrival = arrival_time(&service.clock, received.stamp);
                    // Before the next read, so that a request is logged even if its sender has already left.
                    self.flush_and_serve(service)?;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return Err(ConnectionClosed),
            }
        }
    }

    /// Formats the engine's output into the response buffer, for `flush_and_serve` to write.
    pub fn write_output(&mut self, output: &EngineOutput, service: &mut Service, scratch: &mut Scratch) {
        let Some(exchange) = &mut self.exchange else { return };
        exchange.write_output(output, &mut self.response, &mut scratch.events);
        if output.done {
            service.record_finished(&exchange.reply);
        } else if exchange.state != State::Running {
            service.engine.cancel(output.id, output.timeline.last_token);
        }
    }

    /// Writes what is waiting, and goes on to the next request once a reply has left in full.
    pub fn flush_and_serve(&mut self, service: &mut Service) -> Result<(), ConnectionClosed> {
        let clock = service.clock;
        while self.response.flush(&mut self.socket, || clock.now()).map_err(|_| ConnectionClosed)? {
            match self.exchange.as_ref().map(|exchange| exchange.state) {
                Some(State::Running | State::Stalled) => break,
                Some(State::Reset) => {
                    // A linger time of zero makes closing the socket send a TCP reset.
                    setsockopt(&self.socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })
                        .ok();
                    return Err(ConnectionClosed);
                }
                Some(State::Ended) | None => self.end_exchange(service, None),
            }
            if self.response.closing {
                return Err(ConnectionClosed);
            }
            match self.reader.parse_next() {
                Ok(Progress::NeedMore) => break,
                Ok(Progress::ExpectsContinue) => self.response.write_raw(b"HTTP/1.1 100 Continue\r\n\r\n"),
                Ok(Progress::Complete(request)) => {
                    self.response.closing = request.close;
                    self.exchange = service.answer(request, self.arrival, self.index, &mut self.response);
                }
                Err(error) => {
                    self.response.closing = true;
                    write_error_response("", &error, &mut self.response);
                }
            }
        }
        Ok(())
    }

    /// Frees the slot of the current request, if there is one, caches its reply and logs it. `close_reason` is
    /// `None` if the reply was sent in full.
    pub fn end_exchange(&mut self, service: &mut Service, close_reason: Option<&str>) {
        if let Some(mut exchange) = self.exchange.take() {
            // This does nothing for a request that has finished.
            service.engine.cancel(exchange.reply.id, service.clock.now());
            // Not at the last token, whose write this work would delay.
            if let Some(blocks) = exchange.finished_blocks() {
                service.engine.cache_finished(blocks);
            }
            service.log.push(exchange.into_truth(&self.response, close_reason));
        }
    }
}

/// The kernel's receive timestamp as a time on `clock`, or the current time if there is no timestamp.
fn arrival_time(clock: &Clock, stamp: Option<Duration>) -> Duration {
    let now = clock.now();
    stamp.map_or(now, |stamp| stamp.saturating_sub(clock.wall_offset()).min(now))
}
