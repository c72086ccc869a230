//! Ports on loopback that accept connections, refuse them, or leave them waiting.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

fn bind() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    let address = listener.local_addr().expect("a listener has an address");
    (listener, address)
}

/// Listens on a free port, and gives each connection to `handle` on a thread of its own.
pub fn listen(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let (listener, address) = bind();
    let handle = Arc::new(handle);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // Each write leaves at once, so that a test decides how a reply is cut and timed.
            socket.set_nodelay(true).ok();
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(socket));
        }
    });
    address
}

/// An address that refuses connections for as long as this value lives.
///
/// A port that was merely freed could be taken by another test's server. This is the local end of an open
/// connection, which is in use and has no listener.
pub struct ClosedPort {
    pub address: SocketAddr,
    _connection: (TcpStream, TcpListener),
}

impl ClosedPort {
    pub fn reserve() -> Self {
        let (listener, peer) = bind();
        let socket = TcpStream::connect(peer).expect("the listener takes a connection");
        let address = socket.local_addr().expect("a connection has an address");
        Self { address, _connection: (socket, listener) }
    }
}

/// A port that listens and never answers.
pub struct IdlePort {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl IdlePort {
    pub fn open() -> Self {
        let (listener, address) = bind();
        Self { address, listener }
    }

    /// Whether anything has connected. The kernel queues each connection, so there is no need to wait for one.
    pub fn was_contacted(self) -> bool {
        self.listener.set_nonblocking(true).expect("a listener can be non-blocking");
        self.listener.accept().is_ok()
    }
}
