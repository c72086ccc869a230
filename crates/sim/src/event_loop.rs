//! The simulator's one loop, which waits for its sockets and for the engine's due times.

use std::io;
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use net::Timer;

use crate::connection::{Connection, ConnectionClosed, Scratch};
use crate::service::Service;

// Any other token is the index of a connection.
pub const LISTENER: Token = Token(usize::MAX - 1);
pub const TIMER: Token = Token(usize::MAX - 2);
pub const STOP: Token = Token(usize::MAX - 3);

/// The most engine outputs that are handled between two polls, so that a loop that is behind still reads its sockets.
const MAX_OUTPUTS_PER_POLL: usize = 256;
const MAX_EVENTS_PER_POLL: usize = 1024;
/// The longest wait in one poll, which is also how soon a failed `accept` is tried again.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub struct EventLoop {
    poll: Poll,
    listener: TcpListener,
    service: Service,
    scratch: Scratch,
    connections: Vec<Option<Connection>>,
    /// The entries of `connections` that are `None`.
    free_indexes: Vec<usize>,
}

impl EventLoop {
    pub fn new(poll: Poll, listener: TcpListener, service: Service) -> Self {
        let scratch = Scratch::default();
        Self { poll, listener, service, scratch, connections: Vec::new(), free_indexes: Vec::new() }
    }

    /// Serves until the `STOP` event.
    pub fn run(mut self, mut timer: Timer) -> io::Result<()> {
        let mut events = Events::with_capacity(MAX_EVENTS_PER_POLL);
        let mut has_pending_connections = false;
        loop {
            let latest = self.service.clock.now() + MAX_WAIT;
            let deadline = self.service.engine.next_due().map_or(latest, |due| due.min(latest));
            timer.wait(&mut self.poll, &mut events, deadline)?;
            for event in &events {
                match event.token() {
                    STOP => {
                        (0..self.connections.len()).for_each(|index| self.close(index, "shutdown"));
                        return Ok(());
                    }
                    LISTENER => has_pending_connections = true,
                    TIMER => {}
                    Token(index) => self.with_connection(index, |connection, service, scratch| {
                        connection.receive(service, scratch)?;
                        connection.flush_and_serve(service)
                    }),
                }
            }
            self.send_due_tokens();
            has_pending_connections =
                has_pending_connections && self.accept().kind() != io::ErrorKind::WouldBlock;
        }
    }

    /// Accepts connections until that fails, and returns why it did.
    fn accept(&mut self) -> io::Error {
        loop {
            let mut socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) => return error,
            };
            net::configure_socket(&socket);
            let index = self.free_indexes.last().copied().unwrap_or(self.connections.len());
            let interest = Interest::READABLE | Interest::WRITABLE;
            if let Err(error) = self.poll.registry().register(&mut socket, Token(index), interest) {
                return error;
            }
            let connection = Some(Connection::new(socket, index));
            match self.free_indexes.pop() {
                Some(_) => self.connections[index] = connection,
                None => self.connections.push(connection),
            }
        }
    }

    /// Writes the tokens that are due. Consecutive outputs for one connection share a write, which matters for an
    /// engine with no costs.
    fn send_due_tokens(&mut self) {
        let now = self.service.clock.now();
        let mut unsent = None;
        for _ in 0..MAX_OUTPUTS_PER_POLL {
            let Some(output) = self.service.engine.next_output(now) else { break };
            if let Some(index) =
                unsent.replace(output.connection_index).filter(|&index| index != output.connection_index)
            {
                self.send(index);
            }
            self.with_connection(output.connection_index, |connection, service, scratch| {
                connection.write_output(&output, service, scratch);
                Ok(())
            });
        }
        if let Some(index) = unsent {
            self.send(index);
        }
    }

    fn send(&mut self, index: usize) {
        self.with_connection(index, |connection, service, _| connection.flush_and_serve(service));
    }

    /// Runs `action` on the connection at `index`, if it is still open, and closes the connection if that fails.
    fn with_connection(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Connection, &mut Service, &mut Scratch) -> Result<(), ConnectionClosed>,
    ) {
        if let Some(connection) = &mut self.connections[index]
            && action(connection, &mut self.service, &mut self.scratch).is_err()
        {
            self.close(index, "disconnected");
        }
    }

    fn close(&mut self, index: usize, reason: &str) {
        if let Some(mut connection) = self.connections[index].take() {
            connection.end_exchange(&mut self.service, Some(reason));
            self.free_indexes.push(index);
        }
    }
}
