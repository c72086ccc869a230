//! One client connection, which carries one request at a time.

use std::io;
use std::time::Duration;

use mio::net::TcpStream;
use net::{Clock, Receiver};
use nix::sys::socket::{setsockopt, sockopt};

use crate::engine::Step;
use crate::exchange::{Exchange, State};
use crate::request::{Progress, Reader};
use crate::service::{Service, refuse};
use crate::wire::Wire;

/// The connection has ended, for whatever reason.
pub struct Gone;

/// What the connections of a thread share.
pub struct Buffers {
    receiver: Receiver,
    bytes: Vec<u8>,
    text: String,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { receiver: Receiver::default(), bytes: vec![0; 256 << 10], text: String::new() }
    }
}

pub struct Connection {
    socket: TcpStream,
    /// Its place in the server's table.
    index: usize,
    reader: Reader,
    /// When the newest bytes arrived.
    arrival: Duration,
    wire: Wire,
    exchange: Option<Exchange>,
}

impl Connection {
    pub fn new(socket: TcpStream, index: usize) -> Self {
        Self {
            socket,
            index,
            reader: Reader::default(),
            arrival: Duration::ZERO,
            wire: Wire::default(),
            exchange: None,
        }
    }

    /// Takes in all that has arrived, and starts on it.
    pub fn receive(&mut self, service: &mut Service, buffers: &mut Buffers) -> Result<(), Gone> {
        loop {
            match buffers.receiver.read(&self.socket, &mut buffers.bytes) {
                Ok(received) if received.len > 0 && !self.reader.is_flooded() => {
                    self.reader.push(&buffers.bytes[..received.len]);
                    self.arrival = arrival(&service.clock, received.stamp);
                    // Before the next read, so that a request is logged even if its sender has already left.
                    self.send(service)?;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return Err(Gone),
            }
        }
    }

    /// Puts a step of the engine on the wire, for `send` to write.
    pub fn advance(&mut self, step: &Step, service: &mut Service, buffers: &mut Buffers) {
        let Some(exchange) = &mut self.exchange else { return };
        exchange.advance(step, &mut self.wire, &mut buffers.text);
        if step.done {
            service.finished(&exchange.reply);
        } else if exchange.state != State::Running {
            service.engine.cancel(step.id, step.timeline.last_token);
        }
    }

    /// Writes what is waiting, and goes on to the next request once a reply has left in full.
    pub fn send(&mut self, service: &mut Service) -> Result<(), Gone> {
        let clock = service.clock;
        while self.wire.flush(&mut self.socket, || clock.now()).map_err(|_| Gone)? {
            match self.exchange.as_ref().map(|exchange| exchange.state) {
                Some(State::Running | State::Stalled) => break,
                Some(State::Broken) => {
                    setsockopt(&self.socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })
                        .ok();
                    return Err(Gone);
                }
                Some(State::Ended) | None => self.conclude(service, None),
            }
            if self.wire.closing {
                return Err(Gone);
            }
            match self.reader.advance() {
                Ok(Progress::NeedMore) => break,
                Ok(Progress::AwaitsLeave) => self.wire.raw(b"HTTP/1.1 100 Continue\r\n\r\n"),
                Ok(Progress::Whole(request)) => {
                    self.wire.closing = request.close;
                    self.exchange = service.answer(request, self.arrival, self.index, &mut self.wire);
                }
                Err(refusal) => {
                    self.wire.closing = true;
                    refuse("", &refusal, &mut self.wire);
                }
            }
        }
        Ok(())
    }

    /// Frees the slot of the request under way, if any, and logs it.
    pub fn conclude(&mut self, service: &mut Service, cut_short: Option<&str>) {
        if let Some(exchange) = self.exchange.take() {
            service.engine.cancel(exchange.reply.id, service.clock.now());
            service.log.push(exchange.into_truth(&self.wire, cut_short));
        }
    }
}

/// The kernel's stamp on `clock`, or the present where there is none.
fn arrival(clock: &Clock, stamp: Option<Duration>) -> Duration {
    let now = clock.now();
    stamp.map_or(now, |stamp| stamp.saturating_sub(clock.wall_offset()).min(now))
}
