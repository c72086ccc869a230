//! How to reach one route of one server: its address, encryption, proxy and request headers.

use std::io::{self, Write};
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use net::{Endpoint, Proxy, Routes};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

const REQUEST_ID: &str = "x-request-id";
/// The headers that each request sets itself, or that govern the connection.
const RESERVED_HEADERS: [&str; 9] = [
    REQUEST_ID,
    "content-length",
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The header `name`, if it can carry a session's id.
pub fn session_header(name: &str) -> Option<HeaderName> {
    name.parse().ok().filter(|name: &HeaderName| !RESERVED_HEADERS.contains(&name.as_str()))
}

/// What a request's headers say of it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequestIds<'a> {
    pub request: &'a str,
    pub session: Option<&'a str>,
}

/// A server, or the proxy before it, that cannot be reached.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {host}: {cause}")]
pub struct UpstreamError {
    host: String,
    cause: io::Error,
}

#[derive(Clone)]
pub struct Upstream {
    pub routes: Routes,
    pub(crate) tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// The request that asks a proxy for a tunnel.
    pub(crate) tunnel: Option<Vec<u8>>,
    /// Acknowledge what arrives at once. Without this, it is delayed as an ordinary client's would be.
    pub quick_acks: bool,
    /// The header that carries a session's id.
    pub session_header: Option<HeaderName>,
    pub(crate) uri: String,
    pub(crate) headers: HeaderMap,
    /// An HTTP/1.1 request up to the headers that differ each time.
    head: Vec<u8>,
}

impl Upstream {
    /// `path` includes any query. `headers` replace the default ones of the same name.
    pub fn new(
        endpoint: &Endpoint,
        path: &str,
        headers: &HeaderMap,
        tls: ClientConfig,
        proxy: Option<&Proxy>,
    ) -> Result<Self, UpstreamError> {
        let hop = proxy.map_or(endpoint, |proxy| &proxy.endpoint);
        let fail = |cause| UpstreamError { host: hop.authority().to_owned(), cause };
        let routes = hop.resolve().and_then(|addresses| Routes::new(&addresses)).map_err(fail)?;
        let name = || {
            ServerName::try_from(endpoint.host().to_owned()).map_err(|error| fail(io::Error::other(error)))
        };
        let tls = if endpoint.is_tls() { Some((Arc::new(tls), name()?)) } else { None };

        let mut all = HeaderMap::from_iter([
            (header::USER_AGENT, HeaderValue::from_static(concat!("tokometer/", env!("CARGO_PKG_VERSION")))),
            (header::ACCEPT, HeaderValue::from_static("*/*")),
            // A compressor holds tokens back until it has a block.
            (header::ACCEPT_ENCODING, HeaderValue::from_static("identity")),
        ]);
        all.extend(headers.clone());
        let host = all.remove(header::HOST);
        let host = host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or(endpoint.authority());
        let uri = format!("{}://{host}{path}", if tls.is_some() { "https" } else { "http" });

        let credentials = proxy.and_then(|proxy| proxy.authorization.clone());
        let credentials = HeaderMap::from_iter(credentials.map(|value| (header::PROXY_AUTHORIZATION, value)));
        let (mut tunnel, mut target) = (None, path.to_owned());
        if proxy.is_some() && tls.is_some() {
            let host = endpoint.host();
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            let authority = format!("{host}:{}", endpoint.port());
            tunnel = Some([head("CONNECT", &authority, &authority, &credentials), b"\r\n".to_vec()].concat());
        } else if proxy.is_some() {
            all.extend(credentials);
            target = endpoint.origin() + path;
        }
        let head = head("POST", &target, host, &all);
        Ok(Self { routes, tls, tunnel, quick_acks: true, session_header: None, uri, head, headers: all })
    }

    /// The headers that carry `ids`, but for those that the user has set.
    pub(crate) fn id_headers<'a>(&'a self, ids: RequestIds<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
        let session = self.session_header.as_ref().map(HeaderName::as_str).zip(ids.session);
        [(REQUEST_ID, ids.request)]
            .into_iter()
            .chain(session)
            .filter(|(name, _)| !self.headers.contains_key(*name))
    }

    /// The head of an HTTP/1.1 request.
    pub(crate) fn request_head(&self, ids: RequestIds<'_>, body_bytes: usize) -> Vec<u8> {
        let id_bytes: usize = self.id_headers(ids).map(|(name, id)| name.len() + id.len() + 4).sum();
        let mut wire = Vec::with_capacity(self.head.len() + id_bytes + 48);
        wire.extend_from_slice(&self.head);
        for (name, id) in self.id_headers(ids) {
            write!(wire, "{name}: {id}\r\n").ok();
        }
        write!(wire, "content-length: {body_bytes}\r\n\r\n").ok();
        wire
    }
}

fn head(method: &str, target: &str, host: &str, headers: &HeaderMap) -> Vec<u8> {
    let mut head = format!("{method} {target} HTTP/1.1\r\nhost: {host}\r\n").into_bytes();
    for (name, value) in headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: RequestIds<'_> = RequestIds { request: "7", session: None };

    fn through_proxy(url: &str) -> Upstream {
        let endpoint = Endpoint::parse("127.0.0.1:3128").unwrap();
        let proxy = Proxy { endpoint, authorization: Some(HeaderValue::from_static("Basic eDp5")) };
        let tls = net::Tls::new(None, false).unwrap().config(true);
        Upstream::new(&Endpoint::parse(url).unwrap(), "/v1/x", &HeaderMap::new(), tls, Some(&proxy)).unwrap()
    }

    #[test]
    fn a_plain_request_through_a_proxy_names_the_whole_url() {
        let request =
            String::from_utf8(through_proxy("http://gpu.invalid:8000").request_head(IDS, 2)).unwrap();
        assert!(
            request.starts_with("POST http://gpu.invalid:8000/v1/x HTTP/1.1\r\nhost: gpu.invalid:8000\r\n")
        );
        assert!(
            request
                .ends_with("proxy-authorization: Basic eDp5\r\nx-request-id: 7\r\ncontent-length: 2\r\n\r\n")
        );
    }

    #[test]
    fn a_proxys_credentials_stay_out_of_the_tunnel() {
        let upstream = through_proxy("https://gpu.invalid");
        let tunnel = "CONNECT gpu.invalid:443 HTTP/1.1\r\nhost: gpu.invalid:443\r\nproxy-authorization: Basic eDp5\r\n\r\n";
        assert_eq!(upstream.tunnel.as_deref(), Some(tunnel.as_bytes()));
        assert!(!String::from_utf8(upstream.request_head(IDS, 2)).unwrap().contains("eDp5"));
    }
}
