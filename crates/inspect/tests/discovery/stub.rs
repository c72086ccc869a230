//! A scripted HTTP server that remembers what it was asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use net::{Endpoint, HttpClient, Proxies, ServerClient, Tls};
use record::Target;
use serde_json::Value;
use tokometer_inspect::discovery::discover;

#[derive(Debug, Clone)]
pub struct Request {
    /// The method and the path with its query, such as `GET /props`.
    pub line: String,
    /// In lower case.
    pub head: String,
    pub body: Value,
}

#[derive(Clone)]
pub enum Answer {
    /// A status, header lines that each end in CRLF, and a body.
    Http(u16, &'static str, String),
    /// Nothing, until the client hangs up.
    Hang,
}

pub fn ok(body: impl ToString) -> Answer {
    status(200, body)
}

pub fn status(status: u16, body: impl ToString) -> Answer {
    Answer::Http(status, "", body.to_string())
}

pub fn not_found() -> Answer {
    status(404, "404 page not found")
}

pub struct Stub {
    pub remote: ServerClient,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Stub {
    pub fn new(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let port = listen(move |socket| {
            answer(socket, |request| {
                log.lock().unwrap().push(request.clone());
                script(request)
            });
        });
        Self { remote: remote(&format!("127.0.0.1:{port}")), seen }
    }

    /// Answers each request line in `routes`, and all else with 404.
    pub fn routes<const N: usize>(routes: [(&'static str, Answer); N]) -> Self {
        Self::new(move |request| {
            let found = routes.iter().find(|(line, _)| *line == request.line);
            found.map_or_else(not_found, |(_, answer)| answer.clone())
        })
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    /// Discovers the server, and checks that this asked for nothing that changes, drains or generates.
    pub fn discover(&self) -> Target {
        let target = discover(&self.remote, None).unwrap();
        for Request { line, .. } in self.seen() {
            let harmful = ["perf_metrics", "flush", "reset", "stop", "generate", "completions"];
            assert!(!harmful.iter().any(|word| line.contains(word)), "{line}");
            assert!(line.starts_with("GET ") || line.ends_with("/api/show"), "{line}");
            let is_for_dynamo = line.ends_with("/metrics") || line.contains("health");
            assert!(!is_for_dynamo || target.engine == record::Engine::Dynamo, "{line}");
        }
        target
    }
}

pub fn remote(url: &str) -> ServerClient {
    let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
    ServerClient { endpoint: Endpoint::parse(url).unwrap(), headers: Default::default(), client }
}

/// Gives each connection to `serve` on a thread of its own, and returns the port.
pub fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, serve) = (listener.local_addr().unwrap().port(), Arc::new(serve));
    spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            spawn(move || serve(socket));
        }
    });
    port
}

/// Serves one request.
pub fn answer(socket: impl Read + Write, script: impl Fn(&Request) -> Answer) -> Option<()> {
    let mut socket = BufReader::new(socket);
    if !socket.fill_buf().ok()?.first()?.is_ascii_uppercase() {
        return socket.get_mut().write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").ok();
    }
    let mut head = String::new();
    while socket.read_line(&mut head).ok()? > 2 {}
    let line = head.split_once(" HTTP/")?.0.to_owned();
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut body).ok()?;
    match script(&Request { line, head, body: serde_json::from_slice(&body).unwrap_or_default() }) {
        Answer::Hang => socket.read_to_end(&mut body).ok().map(drop),
        Answer::Http(status, headers, body) => {
            let reply =
                format!("HTTP/1.1 {status} x\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
            socket.get_mut().write_all(reply.as_bytes()).ok()
        }
    }
}
