//! A stub that poses as a chat server, for faults that the simulator does not have.

use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use stub::{Reply, Request, Server};

/// The head of a reply whose body follows in [`chunk`]s.
pub const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

/// A server that answers every GET with 404, so that discovery learns nothing from it.
pub struct Scripted {
    pub url: String,
    server: Server,
}

impl Scripted {
    /// `script` writes the reply to each POST, and says whether the connection stays open.
    pub fn start(script: impl Fn(&Request, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        let server = Server::raw(move |request, socket| match request.method.as_str() {
            "GET" => reply(socket, 404, ""),
            _ => script(request, socket),
        });
        Self { url: server.url.clone(), server }
    }

    /// Preflight requests succeed. The others go to `script`, numbered from 0.
    pub fn after_preflight(script: impl Fn(usize, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        let count = AtomicUsize::new(0);
        Self::start(move |request, socket| match is_measured(request) {
            true => script(count.fetch_add(1, Ordering::SeqCst), socket),
            false => succeed(socket),
        })
    }

    /// Every request to a model succeeds.
    pub fn healthy() -> Self {
        Self::start(|_, socket| succeed(socket))
    }

    /// The requests of the load itself, without discovery and preflight.
    pub fn measured(&self) -> Vec<Request> {
        self.server.requests().into_iter().filter(is_measured).collect()
    }
}

fn is_measured(request: &Request) -> bool {
    request.method == "POST" && !request.header("x-request-id").is_some_and(is_preflight_id)
}

/// Whether an `x-request-id` is that of a preflight request.
pub fn is_preflight_id(id: &str) -> bool {
    id.contains("-trial-")
}

/// A server-sent event with one token.
pub fn token_event() -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": " word"}}]}))
}

/// The events that end a stream: its finish reason, and `[DONE]`.
pub fn final_events() -> String {
    format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"delta": {}, "finish_reason": "length"}]}))
}

/// `text` as a chunk of an HTTP body. An empty one ends the body.
pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

pub fn reply(socket: &mut TcpStream, status: u16, body: &str) -> bool {
    Reply::new(status, body).send(socket)
}

/// Sends a complete stream of one token.
pub fn succeed(socket: &mut TcpStream) -> bool {
    reply(socket, 200, &(token_event() + &final_events()))
}
