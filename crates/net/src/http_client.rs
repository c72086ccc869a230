//! A blocking HTTP client for requests that are not timed: discovery, scrapes and downloads.

use std::error::Error;
use std::io::{Read, Write};
use std::time::Duration;

use http::{HeaderMap, Method, header};
use url::Url;

use crate::{Proxies, Tls};

const MAX_REDIRECTS: usize = 8;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_STALL: Duration = Duration::from_secs(60);
const DEFAULT_MAX_BYTES: u64 = 16 << 20;

/// Why a call gave no reply. No message holds a URL's query or a header's value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the reply is larger than {0} bytes")]
    TooLarge(u64),
    /// No connection was made. It holds the root cause, from the resolver, the socket or TLS.
    #[error("{0}")]
    Connect(String),
    #[error("{0}")]
    Other(String),
}

/// One HTTP request, with limits on its duration and on the size of its reply.
#[derive(Clone)]
pub struct HttpRequest {
    pub method: Method,
    pub url: String,
    /// Sent to the URL's own origin only, never after a redirect to another.
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
    /// For the whole call, with its redirects and its body.
    pub timeout: Duration,
    /// The limit on the reply's body.
    pub max_bytes: u64,
}

impl HttpRequest {
    /// A GET with limits of 3 seconds and 16 MiB.
    pub fn get(url: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            url: url.into(),
            headers: HeaderMap::new(),
            body: None,
            timeout: DEFAULT_TIMEOUT,
            max_bytes: DEFAULT_MAX_BYTES,
        }
    }

    /// Adds names and values to the URL's query.
    pub fn add_query(&mut self, pairs: &[(&str, &str)]) {
        if let Ok(mut url) = Url::parse(&self.url) {
            url.query_pairs_mut().extend_pairs(pairs);
            self.url = url.into();
        }
    }

    /// A POST of JSON, with the same limits as [`Self::get`].
    pub fn post(url: impl Into<String>, body: &serde_json::Value) -> Self {
        Self { method: Method::POST, body: Some(body.to_string().into_bytes()), ..Self::get(url) }
    }
}

/// A complete HTTP response, of any status.
#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A blocking HTTP client. It is cheap to clone, and safe to call from several threads at once.
#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::blocking::Client,
    proxies: Proxies,
}

impl HttpClient {
    pub fn new(tls: &Tls, proxies: Proxies) -> Result<Self, HttpError> {
        let rules = proxies.clone();
        let client = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(tls.config(true))
            .user_agent(concat!("tokometer/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            // Some servers have a small pool of threads, and an idle connection would occupy one of them.
            .pool_max_idle_per_host(0)
            // For each step of a call that has no deadline of its own.
            .timeout(MAX_STALL)
            .no_proxy()
            .proxy(reqwest::Proxy::custom(move |url| rules.proxy_url(url.as_str())))
            .build()
            .map_err(|error| HttpError::Other(root_cause(&error)))?;
        Ok(Self { client, proxies })
    }

    /// Sends `call`, follows redirects, and reads the whole reply.
    pub fn send(&self, call: HttpRequest) -> Result<Reply, HttpError> {
        let mut body = Vec::new();
        let reply = self.exchange(call, true, &mut body)?;
        Ok(Reply { body, ..reply })
    }

    /// Like [`send`](Self::send), but writes the body to `file`. It takes as long as it needs while bytes keep coming.
    pub fn download(&self, call: HttpRequest, file: &mut impl Write) -> Result<Reply, HttpError> {
        self.exchange(call, false, file)
    }

    fn exchange(
        &self,
        call: HttpRequest,
        has_deadline: bool,
        out: &mut impl Write,
    ) -> Result<Reply, HttpError> {
        let HttpRequest { mut method, url, mut headers, mut body, timeout, max_bytes } = call;
        let started = std::time::Instant::now();
        let mut url = Url::parse(&url).map_err(|error| HttpError::Other(format!("bad URL: {error}")))?;
        let timeout_or = |error: HttpError| {
            if has_deadline && started.elapsed() >= timeout { HttpError::Timeout(timeout) } else { error }
        };
        for _ in 0..=MAX_REDIRECTS {
            self.proxies.for_url(url.as_str()).map_err(HttpError::Connect)?;
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some(body) = &body {
                request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
            }
            if has_deadline {
                request = request.timeout(timeout.saturating_sub(started.elapsed()));
            }
            let response = request.headers(headers.clone()).send().map_err(|error| {
                let kind = if error.is_connect() { HttpError::Connect } else { HttpError::Other };
                timeout_or(kind(root_cause(&error.without_url())))
            })?;
            let (status, reply_headers) = (response.status().as_u16(), response.headers().clone());
            let location =
                reply_headers.get(header::LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            if let (301 | 302 | 303 | 307 | 308, Some(next)) = (status, location) {
                if next.origin() != url.origin() {
                    headers.clear();
                }
                if status == 303 && method != Method::HEAD {
                    (method, body) = (Method::GET, None);
                }
                url = next;
                continue;
            }
            let copied = std::io::copy(&mut response.take(max_bytes.saturating_add(1)), out);
            if copied.map_err(|error| timeout_or(HttpError::Other(root_cause(&error))))? > max_bytes {
                return Err(HttpError::TooLarge(max_bytes));
            }
            return Ok(Reply { status, headers: reply_headers, body: Vec::new() });
        }
        Err(HttpError::Other(format!("more than {MAX_REDIRECTS} redirects")))
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use stub::{Server, write};

    use super::*;

    fn client() -> HttpClient {
        HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap()
    }

    #[test]
    fn no_header_follows_a_redirect_to_another_origin() {
        let second = Server::start(|_| stub::Reply::ok("hi"));
        let location = second.url.clone();
        let first = Server::start(move |_| stub::Reply::new(307, "").header("location", &location));
        let mut call = HttpRequest { timeout: Duration::from_secs(60), ..HttpRequest::get(&first.url) };
        call.headers.insert("x-api-key", "secret".parse().unwrap());

        assert_eq!(client().send(call).unwrap().body, b"hi");
        assert_eq!(first.requests()[0].header("x-api-key"), Some("secret"));
        assert!(!format!("{:?}", second.requests()[0]).contains("secret"));
    }

    #[test]
    fn a_huge_reply_is_cut_off() {
        // No length is stated, so the client can only count.
        let url =
            Server::raw(|_, socket| write(socket, &format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(100))))
                .url;
        let call = HttpRequest { max_bytes: 10, timeout: Duration::from_secs(60), ..HttpRequest::get(url) };
        assert_eq!(client().send(call).unwrap_err(), HttpError::TooLarge(10));
    }

    #[test]
    fn the_timeout_covers_a_body_that_keeps_arriving_slowly() {
        let server = Server::raw(|_, socket| {
            write(socket, "HTTP/1.1 200 OK\r\n\r\n");
            for _ in 0..200 {
                std::thread::sleep(Duration::from_millis(50));
                write(socket, "x");
            }
            false
        });
        let timeout = Duration::from_millis(300);
        assert_eq!(
            client().send(HttpRequest { timeout, ..HttpRequest::get(server.url) }).unwrap_err(),
            HttpError::Timeout(timeout)
        );
    }
}
