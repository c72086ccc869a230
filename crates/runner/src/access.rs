//! The checked way to a server: its replicas' URLs, credentials, certificates and proxies.

use std::sync::atomic::{AtomicBool, Ordering};

use inspect::engines::complete_url;
use net::{Endpoint, HttpClient, KnownRoute, Proxies, Proxy, ServerClient, Tls};
use protocol::{Route, descriptor};
use record::Api;

use crate::credentials::{Credentials, ollama_endpoint};
use crate::error::{Error, Result};
use crate::redactor::Redactor;
use crate::spec::ServerSpec;

/// The model lists, in which a pasted URL may end as it may in an API's route.
const MODEL_LISTS: [Route; 2] = [Route::Versioned("/models"), Route::Root("/api/tags")];

pub(crate) struct Access {
    /// Never empty. Only the first is probed.
    replicas: Vec<Replica>,
    pub management: Option<Endpoint>,
    pub tls: Tls,
    proxies: Proxies,
}

/// One of the server's URLs, with its own credentials.
struct Replica {
    with_key: ServerClient,
    /// The flag or variable that its key came from.
    key_source: Option<&'static str>,
    /// Used in place of `with_key` until the replica has asked for a key.
    without_key: Option<ServerClient>,
    has_asked_for_key: AtomicBool,
}

impl Replica {
    fn client(&self) -> &ServerClient {
        let is_withheld = !self.has_asked_for_key.load(Ordering::SeqCst);
        self.without_key.as_ref().filter(|_| is_withheld).unwrap_or(&self.with_key)
    }
}

impl Access {
    /// `api` is the API that the run is known to use, if any. `redactor` learns of every secret.
    pub fn new(spec: &ServerSpec, api: Option<Api>, redactor: &mut Redactor) -> Result<Self> {
        let management = spec.management_url.as_deref().map(|url| server_endpoint(Some(url))).transpose();
        let management = management.map_err(|error| Error::Input(format!("--management-url: {error}")))?;
        management.iter().for_each(|management| redactor.add_url(management));
        let (tls, proxies) =
            (Tls::new(spec.ca_file.as_deref(), spec.insecure).map_err(Error::input)?, Proxies::from_env());
        let client = HttpClient::new(&tls, proxies.clone()).map_err(Error::input)?;

        let mut replicas = Vec::new();
        for index in 0..spec.urls.len().max(1) {
            let endpoint = server_endpoint(spec.urls.get(index).map(String::as_str))?;
            if let Ok(Some(proxy)) = proxies.for_url(&endpoint.origin()) {
                redactor.add_url(&proxy.endpoint);
            }
            let Credentials { headers, key_source, without_key } =
                Credentials::new(spec, &endpoint, api, redactor)?;
            let with = |headers| ServerClient { endpoint: endpoint.clone(), headers, client: client.clone() };
            let (with_key, without_key) = (with(headers), without_key.map(with));
            replicas.push(Replica {
                with_key,
                key_source,
                without_key,
                has_asked_for_key: AtomicBool::new(false),
            });
        }
        Ok(Self { replicas, management, tls, proxies })
    }

    /// Each replica, with the headers that it gets now.
    pub fn replicas(&self) -> impl ExactSizeIterator<Item = &ServerClient> {
        self.replicas.iter().map(Replica::client)
    }

    pub fn replica(&self, index: usize) -> &ServerClient {
        self.replicas[index].client()
    }

    pub fn first(&self) -> &ServerClient {
        self.replica(0)
    }

    /// The flag or variable that a replica's key came from.
    pub fn key_source(&self, replica: usize) -> Option<&'static str> {
        self.replicas[replica].key_source
    }

    /// Notes that a replica has asked for a key. If one was withheld from it until now, it returns a notice that says
    /// so, and what was refused is worth sending again.
    pub fn release_key(&self, replica: usize) -> Option<String> {
        let Replica { with_key, key_source, without_key, has_asked_for_key } = &self.replicas[replica];
        let source = key_source
            .filter(|_| without_key.is_some() && !has_asked_for_key.swap(true, Ordering::SeqCst))?;
        let endpoint = &with_key.endpoint;
        let how = if endpoint.is_tls() || endpoint.is_loopback() { "" } else { ", without encryption" };
        Some(format!("{endpoint} asks for a key, so the one in {source} is sent to it{how}"))
    }

    /// How many replicas have been given a key that was withheld at first.
    pub fn released_keys(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.has_asked_for_key.load(Ordering::SeqCst)).count()
    }

    /// The proxy that requests to `endpoint` go through, if any.
    pub fn proxy(&self, endpoint: &Endpoint) -> Result<Option<Proxy>> {
        self.proxies.for_url(&endpoint.origin()).map_err(Error::input)
    }
}

/// The server at `url`, which may end in the route of any API. Without a URL it is Ollama's.
pub fn server_endpoint(url: Option<&str>) -> Result<Endpoint> {
    let endpoint = url.map_or_else(ollama_endpoint, |url| Endpoint::parse(url).map_err(Error::input))?;
    let routes = Api::ALL.iter().map(|&api| descriptor(api).route).chain(MODEL_LISTS);
    let known =
        |route: Route| KnownRoute { path: route.path(), is_versioned: matches!(route, Route::Versioned(_)) };
    let api_version = std::env::var("OPENAI_API_VERSION").ok().filter(|version| !version.is_empty());
    Ok(complete_url(endpoint.without_route(routes.map(known)), api_version.as_deref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_end_in_the_route_of_any_api() {
        for &api in Api::ALL {
            let url = match descriptor(api).route {
                Route::Versioned(route) => format!("gpu/v1{route}"),
                Route::Root(route) => format!("gpu{route}"),
            };
            let endpoint = server_endpoint(Some(&url)).unwrap();
            assert_eq!(endpoint.route().and_then(protocol::api_at), Some(api));
            assert_eq!(endpoint.api_url("/models"), "http://gpu/v1/models");
        }
    }
}
