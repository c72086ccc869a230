//! Chooses the proxy for a URL, from the environment's settings.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

use crate::Endpoint;
use crate::endpoint::is_loopback;

/// An HTTP proxy.
#[derive(Debug, Clone)]
pub struct Proxy {
    pub endpoint: Endpoint,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<http::HeaderValue>,
}

/// The rules of `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`. Loopback always goes direct.
#[derive(Clone)]
pub struct Proxies(Arc<Matcher>);

impl Proxies {
    pub fn from_env() -> Self {
        Self::new(Matcher::from_env(), &no_proxy())
    }

    /// Whether `NO_PROXY` covers every host, for a client that does not use these rules.
    pub fn are_disabled() -> bool {
        covers_all(&no_proxy())
    }

    /// `Matcher` applies a `*` in `no_proxy` to names only, while curl and Python apply it to IP addresses too.
    fn new(rules: Matcher, no_proxy: &str) -> Self {
        if covers_all(no_proxy) { Self::none() } else { Self(Arc::new(rules)) }
    }

    /// Rules under which every connection is direct.
    pub fn none() -> Self {
        Self(Arc::new(Matcher::builder().build()))
    }

    /// The proxy to use for `url`, if any. Only plain HTTP proxies are supported; any other is an error that names
    /// it.
    pub fn for_url(&self, url: &str) -> Result<Option<Proxy>, String> {
        let non_loopback = Url::parse(url).ok().filter(|url| !is_loopback(url));
        let Some(found) = non_loopback.and_then(|url| self.0.intercept(&url.as_str().parse().ok()?)) else {
            return Ok(None);
        };
        let uri = found.uri().to_string();
        match Endpoint::parse(&uri) {
            Ok(endpoint) if !endpoint.is_tls() => {
                Ok(Some(Proxy { endpoint, authorization: found.basic_auth().cloned() }))
            }
            _ => {
                Err(format!("the proxy {uri} is not an http:// proxy; name one, or add the host to NO_PROXY"))
            }
        }
    }

    /// The same proxy as a URL with its credentials, which is how reqwest takes it.
    pub(crate) fn proxy_url(&self, url: &str) -> Option<Url> {
        let proxy = self.for_url(url).ok()??;
        let mut url = Url::parse(&proxy.endpoint.origin()).ok()?;
        let encoded =
            proxy.authorization.as_ref().and_then(|value| value.to_str().ok()?.strip_prefix("Basic "));
        if let Some(pair) = encoded.and_then(|encoded| String::from_utf8(STANDARD.decode(encoded).ok()?).ok())
        {
            let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
            url.set_username(user).ok()?;
            url.set_password(Some(password)).ok()?;
        }
        Some(url)
    }
}

fn no_proxy() -> String {
    std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default()
}

fn covers_all(no_proxy: &str) -> bool {
    no_proxy.split(',').any(|host| host.trim() == "*")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_listed_hosts_go_direct() {
        let rules = Matcher::builder().all("http://me:pw@proxy:3128").no("inside.example").build();
        let proxies = Proxies(Arc::new(rules));
        for direct in ["http://localhost:1", "http://127.0.0.2", "http://[::1]", "https://a.inside.example"] {
            assert!(proxies.for_url(direct).unwrap().is_none(), "{direct}");
        }
        let proxy = proxies.for_url("https://outside.example").unwrap().unwrap();
        assert_eq!(proxy.endpoint.to_string(), "http://proxy:3128");
        assert_eq!(proxy.authorization.unwrap(), "Basic bWU6cHc=");
    }

    #[test]
    fn a_socks_proxy_is_refused_by_name() {
        let proxies = Proxies(Arc::new(Matcher::builder().all("socks5://proxy:1080").build()));
        assert!(proxies.for_url("http://outside.example").unwrap_err().contains("socks5://proxy:1080"));
    }

    #[test]
    fn a_star_covers_addresses_as_well_as_names() {
        for (no_proxy, is_direct) in
            [("*", true), ("a.example, * ", true), ("*.a.example", false), ("", false)]
        {
            let rules = Matcher::builder().all("http://proxy:3128").no(no_proxy).build();
            let proxies = Proxies::new(rules, no_proxy);
            for url in ["http://192.0.2.1:8000", "https://[2001:db8::1]", "http://b.example"] {
                assert_eq!(proxies.for_url(url).unwrap().is_none(), is_direct, "{no_proxy} {url}");
            }
        }
    }
}
