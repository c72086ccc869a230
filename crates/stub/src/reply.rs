//! Writes a reply.

use std::io::{self, Read, Write};

/// What a server does with a request.
#[derive(Debug, Clone)]
pub enum Reply {
    /// A well-formed reply, sent in one write. It gets its `content-length` when it is sent.
    Complete { status: u16, headers: Vec<(String, String)>, body: String },
    /// Nothing is sent, until the client hangs up.
    Hang,
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self::Complete { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn ok(body: impl ToString) -> Self {
        Self::new(200, body)
    }

    pub fn not_found() -> Self {
        Self::new(404, "404 page not found")
    }

    /// Adds a header. A name may be given more than once.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        if let Self::Complete { headers, .. } = &mut self {
            headers.push((name.to_owned(), value.to_string()));
        }
        self
    }

    /// Sends it, and says whether the connection can carry another request.
    pub fn send(&self, stream: &mut (impl Read + Write)) -> bool {
        match self {
            Self::Complete { status, headers, body } => {
                let headers: String =
                    headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let length = body.len();
                write(
                    stream,
                    &format!("HTTP/1.1 {status} Stub\r\n{headers}content-length: {length}\r\n\r\n{body}"),
                )
            }
            Self::Hang => {
                io::copy(stream, &mut io::sink()).ok();
                false
            }
        }
    }
}

/// Sends `text` as it is, and says whether that worked.
pub fn write(stream: &mut impl Write, text: &str) -> bool {
    stream.write_all(text.as_bytes()).is_ok()
}
