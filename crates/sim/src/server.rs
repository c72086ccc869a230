//! Starts and stops the simulator, and runs its one loop over sockets and the engine's due times.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};
use net::{Clock, Timer};
use nix::sys::socket::{Backlog, listen};

use crate::connection::{Buffers, Connection, Gone};
use crate::service::Service;
use crate::tls::Front;
use crate::truth::{Log, Writer};
use crate::{Config, Truth, about};

const LISTENER: Token = Token(usize::MAX - 1);
const TIMER: Token = Token(usize::MAX - 2);
const STOP: Token = Token(usize::MAX - 3);

/// So many steps at most pass between two looks at the sockets, however far behind the loop is.
const STEPS_PER_TURN: usize = 256;
/// The longest wait, which is also how soon a failed `accept` is tried again.
const IDLE: Duration = Duration::from_millis(100);

/// A running simulator. It stops when dropped.
pub struct Server {
    url: String,
    log: Log,
    waker: Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
    front: Option<Front>,
    writer: Option<Writer>,
}

/// Starts a simulator on threads of its own. It is listening when this returns.
pub fn start(config: Config) -> io::Result<Server> {
    check(&config)?;
    net::raise_open_files();
    let mut listener = bind(config.address)?;
    let url = url(listener.local_addr()?, config.tls.is_some());
    let mut front = None;
    if let Some(tls) = &config.tls {
        let public = std::mem::replace(&mut listener, bind((Ipv4Addr::LOCALHOST, 0).into())?);
        front = Some(Front::start(tls, public.into(), listener.local_addr()?)?);
    }
    let poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let waker = Waker::new(poll.registry(), STOP)?;
    let (log, writer) = Log::open(&config)?;
    let service = Service::new(config, Clock::start(), log.clone());
    let (ready, is_ready) = mpsc::channel();
    let thread = thread::Builder::new().name("sim".into()).spawn(move || {
        // Made here, as it sets the timer slack of the thread that makes it.
        let timer = Timer::new(&poll, TIMER, service.clock)?;
        ready.send(()).ok();
        let buffers = Buffers::default();
        Loop { poll, listener, service, buffers, connections: Vec::new(), vacant: Vec::new() }.run(timer)
    })?;
    let mut server = Server { url, log, waker, thread: Some(thread), front, writer };
    if is_ready.recv().is_err() {
        server.stop()?;
    }
    Ok(server)
}

impl Server {
    /// Such as `http://127.0.0.1:8000`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The requests that have ended so far, if `Config::keep_truth` is set.
    pub fn truth(&self) -> Vec<Truth> {
        self.log.kept()
    }

    /// False once it has stopped or failed; `stop` then says why.
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
            && !self.writer.as_ref().is_some_and(Writer::has_failed)
    }

    /// Closes every connection and completes the truth log.
    pub fn stop(&mut self) -> io::Result<()> {
        self.waker.wake()?;
        let served = self.thread.take().map_or(Ok(()), join);
        self.front = None;
        served.and(self.writer.take().map_or(Ok(()), Writer::finish))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop().ok();
    }
}

pub fn join(thread: JoinHandle<io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("a thread of the simulator crashed")))
}

fn check(config: &Config) -> io::Result<()> {
    let shares: f64 = config.faults.shares.iter().map(|(_, share)| share).sum();
    let sizes = [config.slots, config.block_tokens, config.chunk_tokens as usize, config.context() as usize];
    let rules = [
        (!config.models.is_empty() && !config.models.contains(&String::new()), "each model needs a name"),
        (
            !sizes.contains(&0),
            "slots and the sizes of blocks, chunks, context and KV cache must be above zero",
        ),
        ((0.0..=1.0).contains(&config.costs.jitter), "jitter must be from 0 to 1"),
        (shares <= 1.0 + 1e-9, "the shares of the faults add up to more than 1"),
    ];
    let broken = rules.into_iter().find(|(holds, _)| !holds);
    broken.map_or(Ok(()), |(_, rule)| Err(io::Error::new(io::ErrorKind::InvalidInput, rule)))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener =
        TcpListener::bind(address).map_err(|error| about(format!("cannot listen on {address}"), error))?;
    listen(&listener, Backlog::MAXALLOWABLE)?;
    // A request may arrive before its connection is accepted, and must be stamped even so.
    net::prepare(&listener);
    Ok(listener)
}

fn url(mut address: SocketAddr, tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{}://{address}", if tls { "https" } else { "http" })
}

struct Loop {
    poll: Poll,
    listener: TcpListener,
    service: Service,
    buffers: Buffers,
    connections: Vec<Option<Connection>>,
    vacant: Vec<usize>,
}

impl Loop {
    fn run(mut self, mut timer: Timer) -> io::Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut to_accept = false;
        loop {
            let idle = self.service.clock.now() + IDLE;
            let deadline = self.service.engine.next_due().map_or(idle, |due| due.min(idle));
            timer.wait(&mut self.poll, &mut events, deadline)?;
            for event in &events {
                match event.token() {
                    STOP => {
                        (0..self.connections.len()).for_each(|index| self.close(index, "shutdown"));
                        return Ok(());
                    }
                    LISTENER => to_accept = true,
                    TIMER => {}
                    Token(index) => self.with(index, |connection, service, buffers| {
                        connection.receive(service, buffers)?;
                        connection.send(service)
                    }),
                }
            }
            self.send_due_tokens();
            to_accept = to_accept && self.accept().kind() != io::ErrorKind::WouldBlock;
        }
    }

    /// Accepts connections until that fails, and returns why it did.
    fn accept(&mut self) -> io::Error {
        loop {
            let mut socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) => return error,
            };
            net::prepare(&socket);
            let index = self.vacant.last().copied().unwrap_or(self.connections.len());
            let interest = Interest::READABLE | Interest::WRITABLE;
            if let Err(error) = self.poll.registry().register(&mut socket, Token(index), interest) {
                return error;
            }
            let connection = Some(Connection::new(socket, index));
            match self.vacant.pop() {
                Some(_) => self.connections[index] = connection,
                None => self.connections.push(connection),
            }
        }
    }

    /// Steps that follow one another on the same connection, as with an engine that costs nothing, share a write.
    fn send_due_tokens(&mut self) {
        let now = self.service.clock.now();
        let mut unsent = None;
        for _ in 0..STEPS_PER_TURN {
            let Some(step) = self.service.engine.step(now) else { break };
            if let Some(index) = unsent.replace(step.owner).filter(|&index| index != step.owner) {
                self.send(index);
            }
            self.with(step.owner, |connection, service, buffers| {
                connection.advance(&step, service, buffers);
                Ok(())
            });
        }
        if let Some(index) = unsent {
            self.send(index);
        }
    }

    fn send(&mut self, index: usize) {
        self.with(index, |connection, service, _| connection.send(service));
    }

    fn with(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut Connection, &mut Service, &mut Buffers) -> Result<(), Gone>,
    ) {
        if let Some(connection) = &mut self.connections[index]
            && act(connection, &mut self.service, &mut self.buffers).is_err()
        {
            self.close(index, "disconnected");
        }
    }

    fn close(&mut self, index: usize, reason: &str) {
        if let Some(mut connection) = self.connections[index].take() {
            connection.conclude(&mut self.service, Some(reason));
            self.vacant.push(index);
        }
    }
}
