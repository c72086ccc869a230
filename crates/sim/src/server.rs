//! Starts and stops the simulator's threads.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use mio::net::TcpListener;
use mio::{Interest, Poll, Waker};
use net::{Clock, Timer};
use nix::sys::socket::{Backlog, listen};

use crate::errors::{join, with_context};
use crate::event_loop::{EventLoop, LISTENER, STOP, TIMER};
use crate::service::Service;
use crate::tls_proxy::TlsProxy;
use crate::truth::{Log, Writer};
use crate::{Config, GroundTruth};

/// A running simulator. It stops when dropped.
pub struct Server {
    url: String,
    log: Log,
    waker: Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
    tls_proxy: Option<TlsProxy>,
    writer: Option<Writer>,
}

/// Starts a simulator on threads of its own. It is listening when this returns.
pub fn start(config: Config) -> io::Result<Server> {
    config.validate()?;
    net::raise_open_files();
    let mut listener = bind(config.address)?;
    let url = url(listener.local_addr()?, config.tls.is_some());
    let mut tls_proxy = None;
    if let Some(tls) = &config.tls {
        // The TLS proxy takes the configured address, and the plain server moves to a free loopback port.
        let public = std::mem::replace(&mut listener, bind((Ipv4Addr::LOCALHOST, 0).into())?);
        tls_proxy = Some(TlsProxy::start(tls, public.into(), listener.local_addr()?)?);
    }
    let poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let waker = Waker::new(poll.registry(), STOP)?;
    let (log, writer) = Log::open(&config)?;
    let service = Service::new(config, Clock::start(), log.clone());
    let (ready, is_ready) = mpsc::channel();
    let thread = thread::Builder::new().name("sim".into()).spawn(move || {
        // Created on this thread, because it sets the timer slack of the thread that creates it.
        let timer = Timer::new(&poll, TIMER, service.clock)?;
        ready.send(()).ok();
        EventLoop::new(poll, listener, service).run(timer)
    })?;
    let mut server = Server { url, log, waker, thread: Some(thread), tls_proxy, writer };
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

    /// The ground truth of the requests that have ended so far. It is empty unless `Config::keep_truth` is set.
    pub fn truth(&self) -> Vec<GroundTruth> {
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
        self.tls_proxy = None;
        served.and(self.writer.take().map_or(Ok(()), Writer::finish))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop().ok();
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .map_err(|error| with_context(format!("cannot listen on {address}"), error))?;
    listen(&listener, Backlog::MAXALLOWABLE)?;
    // A request may arrive before its connection is accepted. It gets a timestamp only if the listener asks for them.
    net::configure_socket(&listener);
    Ok(listener)
}

/// The URL at which a client on this machine reaches `address`.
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
