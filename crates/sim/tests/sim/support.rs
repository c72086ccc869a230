//! A simulator with a client for it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use net::{HttpClient, HttpRequest, Proxies, Reply, Tls};
use serde_json::{Value, json};
use tokometer_sim::{Config, GroundTruth, Server};

pub const CHAT: &str = "/v1/chat/completions";
/// Far longer than anything that should succeed takes.
pub const TIMEOUT: Duration = Duration::from_secs(20);
pub const MS: Duration = Duration::from_millis(1);

pub struct Sim {
    pub server: Server,
    pub client: HttpClient,
}

impl Sim {
    pub fn new(config: Config) -> Self {
        let client = HttpClient::new(&Tls::new(None, true).unwrap(), Proxies::none()).unwrap();
        Self { server: tokometer_sim::start(Config { keep_truth: true, ..config }).unwrap(), client }
    }

    pub fn call(&self, path: &str, body: Option<&Value>) -> HttpRequest {
        let url = format!("{}{path}", self.server.url());
        HttpRequest {
            timeout: TIMEOUT,
            ..body.map_or_else(|| HttpRequest::get(&url), |body| HttpRequest::post(&url, body))
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.client.send(self.call(path, None)).unwrap()
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.client.send(self.call(path, Some(&body))).unwrap()
    }

    pub fn address(&self) -> &str {
        self.server.url().split_once("://").unwrap().1
    }

    /// Sends a chat request on a socket of its own.
    pub fn open(&self, id: &str, body: &Value) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(request(id, body).as_bytes()).unwrap();
        socket
    }

    /// The ground truth log, once `count` requests have ended.
    pub fn truth(&self, count: usize) -> Vec<GroundTruth> {
        eventually(|| Some(self.server.truth()).filter(|truth| truth.len() >= count))
    }

    /// The value of the first sample of a metric.
    pub fn metric(&self, name: &str) -> f64 {
        let page = text(&self.get("/metrics"));
        let line = page.lines().find(|line| line.starts_with(&format!("vllm:{name}{{"))).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

/// Calls `check` until it gives a value.
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Some(found) => return found,
            None => assert!(start.elapsed() < TIMEOUT, "it never happened"),
        }
        std::thread::sleep(5 * MS);
    }
}

/// The bytes of an HTTP chat request.
pub fn request(id: &str, body: &Value) -> String {
    let body = body.to_string();
    format!("POST {CHAT} HTTP/1.1\r\nx-request-id: {id}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// A streamed chat request whose prompt has `word_count` tokens, and five more from the chat template.
pub fn chat(word_count: usize, max_tokens: u32) -> Value {
    let messages = json!([{"role": "user", "content": "word ".repeat(word_count)}]);
    json!({"messages": messages, "max_tokens": max_tokens, "stream": true, "stream_options": {"include_usage": true}})
}

/// `body` with the fields of `more`.
pub fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub fn read_until(socket: &mut impl Read, end: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(end.as_bytes()) {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        seen.extend(byte);
    }
    String::from_utf8(seen).unwrap()
}

pub fn text(reply: &Reply) -> String {
    String::from_utf8(reply.body.clone()).unwrap()
}

pub fn json_body(reply: &Reply) -> Value {
    serde_json::from_slice(&reply.body).unwrap()
}

/// The JSON events of an SSE or NDJSON stream.
pub fn events(reply: &Reply) -> Vec<Value> {
    let text = text(reply);
    let data =
        text.lines().map(|line| line.trim_start_matches("data: ")).filter(|line| line.starts_with('{'));
    data.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The types of the events, with each run of one type given once.
pub fn types(events: &[Value]) -> Vec<&str> {
    let mut types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    types.dedup();
    types
}

/// The text at `pointer` in each event, joined.
pub fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

pub fn word_count(text: &str) -> usize {
    text.split_whitespace().count()
}
