//! A server that answers as a test tells it to, and keeps the requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ports::listen;
use crate::reply::Reply;
use crate::request::Request;

/// A running server. Connections are served side by side, so one that hangs holds up no other.
pub struct Server {
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Answers each request with the reply that `script` gives for it.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::raw(move |request, socket| script(request).send(socket))
    }

    /// Leaves the reply to `script`, which writes to the socket and says whether the connection stays open.
    pub fn raw(script: impl Fn(&Request, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = Arc::clone(&requests);
        let address = listen(move |socket| {
            serve(socket, |mut request, socket| {
                let mut earlier = lock(&log);
                request.repeat = earlier.iter().filter(|other| other.line() == request.line()).count();
                earlier.push(request.clone());
                drop(earlier);
                script(&request, socket)
            });
        });
        Self { url: format!("http://{address}"), requests }
    }

    /// The requests so far, in order of arrival. A request is listed before its reply is begun.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.requests).clone()
    }
}

fn lock(requests: &Mutex<Vec<Request>>) -> MutexGuard<'_, Vec<Request>> {
    requests.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives each request on one connection to `script`, until that returns false or the client hangs up.
pub fn serve<S: Read + Write>(stream: S, script: impl Fn(Request, &mut S) -> bool) {
    let mut reader = BufReader::new(stream);
    // As real servers do, refuse what cannot be HTTP, such as a TLS handshake, without waiting for a line's end.
    if let Ok([first, ..]) = reader.fill_buf()
        && !first.is_ascii_uppercase()
    {
        Reply::new(400, "").send(reader.get_mut());
        return;
    }
    while let Some(request) = Request::read_head(&mut reader).and_then(|head| head.read_body(&mut reader))
        && script(request, reader.get_mut())
    {}
}
