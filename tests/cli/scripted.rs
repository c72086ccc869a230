//! A server whose every byte a test chooses, for faults that the simulator does not have.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// A request to a model.
#[derive(Debug, Clone)]
pub struct Request {
    /// The request line and headers, in lower case.
    pub head: String,
    pub body: Value,
    /// How many measured requests came before it; `None` for a trial.
    pub measured: Option<usize>,
}

pub struct Scripted {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Scripted {
    /// `answer` writes the reply to each POST, and says whether the connection stays open. Every GET is a 404.
    pub fn start(answer: impl Fn(&Request, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, answer) = (Arc::clone(&server.seen), Arc::new(answer));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (seen, answer) = (Arc::clone(&seen), Arc::clone(&answer));
                thread::spawn(move || serve(socket, &seen, &*answer));
            }
        });
        server
    }

    /// Trials get a good reply, and measured requests go to `answer` with their number.
    pub fn measuring(answer: impl Fn(usize, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        Self::start(move |request, socket| match request.measured {
            Some(number) => answer(number, socket),
            None => good(socket),
        })
    }

    pub fn measured(&self) -> Vec<Request> {
        self.seen.lock().unwrap().iter().filter(|request| request.measured.is_some()).cloned().collect()
    }
}

fn serve(
    mut socket: TcpStream,
    seen: &Mutex<Vec<Request>>,
    answer: &dyn Fn(&Request, &mut TcpStream) -> bool,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(socket.try_clone().ok()?);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|&len| len > 0)?;
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        if head.starts_with("get") {
            reply(&mut socket, 404, "");
            continue;
        }
        let request = {
            let mut seen = seen.lock().unwrap();
            let earlier = seen.iter().filter(|request| request.measured.is_some()).count();
            let measured = (!head.contains("-trial-")).then_some(earlier);
            seen.push(Request { head, body: serde_json::from_slice(&body).ok()?, measured });
            seen.last()?.clone()
        };
        answer(&request, &mut socket).then_some(())?;
    }
}

pub const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

pub fn word() -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": " word"}}]}))
}

pub fn ending() -> String {
    format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"delta": {}, "finish_reason": "length"}]}))
}

pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

pub fn write(socket: &mut TcpStream, text: &str) -> bool {
    socket.write_all(text.as_bytes()).is_ok()
}

pub fn reply(socket: &mut TcpStream, status: u16, body: &str) -> bool {
    write(socket, &format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
}

/// A whole stream of one token.
pub fn good(socket: &mut TcpStream) -> bool {
    reply(socket, 200, &(word() + &ending()))
}
