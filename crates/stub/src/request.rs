//! Reads a request.

use std::io::BufRead;

use serde_json::Value;

/// A request as the server received it.
#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// The path with its query; a whole URL if the client takes this server for a proxy.
    pub target: String,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Null unless the body is JSON.
    pub body: Value,
    /// Empty if the body is JSON.
    pub other_body: Vec<u8>,
    /// How many requests with the same method and target its [`Server`](crate::Server) had received before.
    pub repeat: usize,
}

impl Request {
    /// Reads the request line and the headers. `None` if the connection ends first.
    pub fn read_head(reader: &mut impl BufRead) -> Option<Self> {
        let mut lines = reader.lines();
        let first = lines.next()?.ok()?;
        let mut words = first.split(' ').map(str::to_owned);
        let (method, target) = (words.next()?, words.next()?);
        let mut headers = Vec::new();
        loop {
            let line = lines.next()?.ok()?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Some(Self { method, target, headers, body: Value::Null, other_body: Vec::new(), repeat: 0 })
    }

    /// Reads the body that follows the head. `None` if the connection ends first.
    pub fn read_body(mut self, reader: &mut impl BufRead) -> Option<Self> {
        let mut bytes = vec![0; self.content_length()];
        reader.read_exact(&mut bytes).ok()?;
        match serde_json::from_slice(&bytes) {
            Ok(body) => self.body = body,
            Err(_) => self.other_body = bytes,
        }
        Some(self)
    }

    /// The method and the target, such as `GET /v1/models?limit=5`.
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.target)
    }

    /// The first value of the header `name`, which must be in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The stated length of the body, or 0. Chunked requests are not supported.
    pub fn content_length(&self) -> usize {
        self.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)
    }
}
