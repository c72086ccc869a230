//! A server's address, from a URL as people paste it.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use url::{Host, Url};

const OLLAMA_PORT: u16 = 11434;

/// A route that a pasted URL may end in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KnownRoute {
    pub path: &'static str,
    /// The route usually lies under a version segment such as `/v1`. If a URL ends in such a route, the path before
    /// it is the API's base path, even without a version segment.
    pub is_versioned: bool,
}

/// Why some text is not a server's URL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}; a URL looks like localhost:8000 or https://api.example.com/v1")]
pub struct UrlError(String);

/// Where a server is, and under which paths its routes lie.
///
/// `Display` leaves out credentials and the query, as either may hold a key.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    /// The path before the version segment: empty, or a gateway's prefix.
    root: String,
    /// The path of the OpenAI-style routes, usually `root` and `/v1`.
    api_base: String,
    route: Option<&'static str>,
}

impl Endpoint {
    /// Takes a URL with or without a scheme, a gateway prefix, a version segment and a query.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let text = text.trim().trim_matches(['"', '\'']);
        let url =
            parse_with_scheme(text).map_err(|error| UrlError(format!("the URL is not valid: {error}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(UrlError(format!("the scheme {:?} is not http or https", url.scheme())));
        }
        if matches!(url.host_str(), Some("http" | "https")) && !text.contains("://") {
            return Err(UrlError("the scheme must end in ://".into()));
        }
        if text.parse::<u64>().is_ok() {
            return Err(UrlError(format!("{text} is a number with no host")));
        }
        Ok(Self::split(url, None))
    }

    /// Removes the longest of `routes` that the URL's path ends in, so that other routes can be joined to what is
    /// left.
    pub fn without_route(self, routes: impl IntoIterator<Item = KnownRoute>) -> Self {
        let path = self.url.path().trim_end_matches('/');
        let route = routes
            .into_iter()
            .filter(|route| path.ends_with(route.path))
            .max_by_key(|route| route.path.len());
        Self::split(self.url, route)
    }

    /// Derives the root and the API's base path from `url`, which ends in `route`.
    fn split(url: Url, route: Option<KnownRoute>) -> Self {
        let path = url.path().trim_end_matches('/');
        let base = &path[..path.len() - route.map_or(0, |route| route.path.len())];
        let (parent, last) = base.rsplit_once('/').unwrap_or_default();
        let (root, api_base) = if is_version(last) {
            (parent, base.to_owned())
        } else if base.split('/').any(is_version) || route.is_some_and(|route| route.is_versioned) {
            (base, base.to_owned())
        } else {
            (base, format!("{base}/v1"))
        };
        Self { root: root.to_owned(), api_base, route: route.map(|route| route.path), url }
    }

    /// The URL's path without a route at its end, and without a closing slash.
    pub fn base_path(&self) -> &str {
        let path = self.url.path().trim_end_matches('/');
        &path[..path.len() - self.route.map_or(0, str::len)]
    }

    /// The same server, with its OpenAI-style routes under `path`.
    pub fn with_api_base(self, path: &str) -> Self {
        Self { api_base: path.to_owned(), ..self }
    }

    /// Adds a value to the query, unless it has one under that name.
    pub fn with_default_query(mut self, name: &str, value: &str) -> Self {
        if self.query().all(|(known, _)| known != name) {
            self.url.query_pairs_mut().append_pair(name, value);
        }
        self
    }

    /// Reads a value of `OLLAMA_HOST` by Ollama's own rules, under which a missing port is 11434.
    pub fn from_ollama_host(text: &str) -> Result<Self, UrlError> {
        let text = text.trim().trim_matches(['"', '\'']).trim();
        let (scheme, rest, default_port) = match text.split_once("://") {
            None if text == "ollama.com" => ("https", text, 443),
            None => ("http", text, OLLAMA_PORT),
            Some((scheme, rest)) => (scheme, rest, if scheme == "https" { 443 } else { 80 }),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_bare_ip = authority.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let (host, port) = authority.rsplit_once(':').filter(|_| !is_bare_ip).unwrap_or((authority, ""));
        let host = match host.trim_matches(['[', ']']) {
            "" => "127.0.0.1".to_owned(),
            host if host.contains(':') => format!("[{host}]"),
            host => host.to_owned(),
        };
        Self::parse(&format!("{scheme}://{host}:{}/{path}", port.parse::<u16>().unwrap_or(default_port)))
    }

    /// The path and query of a route that is not under the version segment, such as `/props` or `/api/chat`.
    pub fn root_path(&self, route: &str) -> String {
        self.path(&self.root, &self.with_trailing_slash(route))
    }

    /// The path and query of an OpenAI-style route, such as `/models`.
    pub fn api_path(&self, route: &str) -> String {
        self.path(&self.api_base, &self.with_trailing_slash(route))
    }

    /// Adds a slash to `route` if the user's URL ended in that route and a slash. Some servers require it.
    fn with_trailing_slash(&self, route: &str) -> String {
        let has_slash = self.route == Some(route) && self.url.path().ends_with('/');
        format!("{route}{}", if has_slash { "/" } else { "" })
    }

    /// [`Self::root_path`] as a full URL.
    pub fn root_url(&self, route: &str) -> String {
        self.origin() + &self.root_path(route)
    }

    /// [`Self::api_path`] as a full URL.
    pub fn api_url(&self, route: &str) -> String {
        self.origin() + &self.api_path(route)
    }

    /// The URL as it was given, with its scheme and without credentials.
    pub fn whole_url(&self) -> String {
        self.origin() + &self.path(self.url.path(), "")
    }

    fn path(&self, base: &str, route: &str) -> String {
        match self.url.query() {
            Some(query) => format!("{base}{route}{}{query}", if route.contains('?') { '&' } else { '?' }),
            None => format!("{base}{route}"),
        }
    }

    /// The route that the pasted URL ended in, such as `/chat/completions`.
    pub fn route(&self) -> Option<&'static str> {
        self.route
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme(), self.authority())
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> &str {
        &self.url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// The host, without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The URL's port, or else that of its scheme.
    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(80)
    }

    pub fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.url)
    }

    /// The value of `Authorization` that the URL's `user:password` stands for.
    pub fn basic_auth(&self) -> Option<String> {
        let pair = format!("{}:{}", self.url.username(), self.url.password().unwrap_or_default());
        let bytes: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        (pair != ":").then(|| format!("Basic {}", STANDARD.encode(bytes)))
    }

    /// The URL's user and password, as written. Each is empty if there is none.
    pub fn user_and_password(&self) -> (&str, &str) {
        (self.url.username(), self.url.password().unwrap_or_default())
    }

    /// The query's names and values, as written. A part without `=` is a value with an empty name.
    pub fn query(&self) -> impl Iterator<Item = (&str, &str)> {
        let parts = self.url.query().into_iter().flat_map(|query| query.split('&'));
        parts.map(|part| part.split_once('=').unwrap_or(("", part)))
    }

    /// Looks up the host's addresses. It blocks.
    pub fn resolve(&self) -> std::io::Result<Vec<SocketAddr>> {
        Ok((self.host(), self.port()).to_socket_addrs()?.collect())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.url.path().trim_end_matches('/'))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Without a scheme, port 443 or a dotted name with no port means HTTPS, so that a key is not sent in clear.
fn parse_with_scheme(text: &str) -> Result<Url, url::ParseError> {
    if text.split(['?', '#']).next().is_some_and(|start| start.contains("://")) {
        return Url::parse(text);
    }
    let host = if text.starts_with(':') { "localhost" } else { "" };
    let plain = Url::parse(&format!("http://{host}{text}"))?;
    let secure = Url::parse(&format!("https://{host}{text}"))?;
    let public_name = matches!(plain.host(), Some(Host::Domain(name)) if name.contains('.'));
    let no_port = plain.port().is_none() && secure.port().is_none();
    let tls = plain.port() == Some(443) || (public_name && no_port && !is_loopback(&plain));
    Ok(if tls { secure } else { plain })
}

/// `v1`, `v4`, `v1beta` or `v1-openai`.
fn is_version(segment: &str) -> bool {
    let suffix = segment.strip_prefix('v').and_then(|rest| rest.strip_prefix(|c: char| c.is_ascii_digit()));
    suffix.is_some_and(|rest| {
        matches!(rest, "" | "-openai") || rest.starts_with("alpha") || rest.starts_with("beta")
    })
}

/// Whether `url` names this machine. `0.0.0.0` and `::` count, because connecting to them reaches it.
pub(crate) fn is_loopback(url: &Url) -> bool {
    let local = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(ip)) => local(ip.into()),
        Some(Host::Ipv6(ip)) => local(ip.into()),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pasted_url(text: &str) -> Endpoint {
        let routes = ["/completions", "/chat/completions", "/embeddings", "/models", "/api/generate"];
        let known = routes.map(|path| KnownRoute { path, is_versioned: !path.starts_with("/api/") });
        Endpoint::parse(text).unwrap().without_route(known)
    }

    #[test]
    fn pasted_urls_lead_to_the_chat_route() {
        for (pasted, wanted) in [
            ("localhost:8000", "http://localhost:8000/v1/chat/completions"),
            (":8000", "http://localhost:8000/v1/chat/completions"),
            (" 'HTTP://gpu:8000/v1/' ", "http://gpu:8000/v1/chat/completions"),
            ("[::1]:80/v1/models", "http://[::1]/v1/chat/completions"),
            ("gpu:443/v1/completions", "https://gpu/v1/chat/completions"),
            ("api.example.com", "https://api.example.com/v1/chat/completions"),
            ("api.example.com:80", "http://api.example.com/v1/chat/completions"),
            ("gpu/team/v100", "http://gpu/team/v100/v1/chat/completions"),
            ("gpu/v1-openai", "http://gpu/v1-openai/chat/completions"),
            ("gpu/v1beta/openai/", "http://gpu/v1beta/openai/chat/completions"),
            ("gpu/d/m/chat/completions?api-version=1", "http://gpu/d/m/chat/completions?api-version=1"),
            ("gpu/v1/chat/completions/", "http://gpu/v1/chat/completions/"),
            ("gpu/v1/models/", "http://gpu/v1/chat/completions"),
            ("gpu:11434/api/generate", "http://gpu:11434/v1/chat/completions"),
        ] {
            assert_eq!(pasted_url(pasted).api_url("/chat/completions"), wanted);
        }
    }

    #[test]
    fn a_gateway_prefix_also_leads_the_engines_own_routes() {
        let endpoint = pasted_url("gpu/team/v1/embeddings");
        assert_eq!(endpoint.root_url("/props"), "http://gpu/team/props");
        assert_eq!(endpoint.route(), Some("/embeddings"));
    }

    #[test]
    fn ollama_host_reads_as_ollama_reads_it() {
        for (value, wanted) in [
            ("", "http://127.0.0.1:11434"),
            (" \"gpu.lan\" ", "http://gpu.lan:11434"),
            ("::1", "http://[::1]:11434"),
            ("[::1]:9", "http://[::1]:9"),
            ("http://gpu", "http://gpu"),
            ("ollama.com", "https://ollama.com"),
            ("gpu:1234/a/b", "http://gpu:1234/a/b"),
            (":1234", "http://127.0.0.1:1234"),
            ("gpu:66000", "http://gpu:11434"),
        ] {
            assert_eq!(Endpoint::from_ollama_host(value).unwrap().to_string(), wanted);
        }
    }

    #[test]
    fn a_shown_url_holds_no_secret() {
        let endpoint = Endpoint::parse("https://me:hunter2@gpu/v1?key=abc").unwrap();
        assert_eq!(format!("{endpoint} {endpoint:?}"), "https://gpu/v1 https://gpu/v1");
    }

    #[test]
    fn what_is_no_http_url_is_refused() {
        for bad in ["", "ftp://gpu", "gpu:port", "http://", "gpu:99999", "8000", "http:/gpu:1", "https//gpu"]
        {
            assert!(Endpoint::parse(bad).is_err(), "{bad}");
        }
    }
}
