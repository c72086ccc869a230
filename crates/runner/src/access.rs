//! The checked way to a server: its replicas' URLs, credentials, certificates and proxies.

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
    /// Never empty. Each has its own credentials, and only the first is probed.
    pub replicas: Vec<ServerClient>,
    pub management: Option<Endpoint>,
    pub tls: Tls,
    proxies: Proxies,
    /// The flag or variable that the first replica's key came from.
    pub key_source: Option<&'static str>,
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

        let (mut replicas, mut key_sources) = (Vec::new(), Vec::new());
        for index in 0..spec.urls.len().max(1) {
            let endpoint = server_endpoint(spec.urls.get(index).map(String::as_str))?;
            let Credentials { headers, key_source } = Credentials::new(spec, &endpoint, api, redactor)?;
            replicas.push(ServerClient { endpoint, headers, client: client.clone() });
            key_sources.push(key_source);
        }
        Ok(Self { replicas, management, tls, proxies, key_source: key_sources[0] })
    }

    pub fn first(&self) -> &ServerClient {
        &self.replicas[0]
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
    Ok(endpoint.without_route(routes.map(known)))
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
