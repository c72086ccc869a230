//! The flags that say how to reach a server: its URL, key, headers and certificates.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use net::{Endpoint, HeaderMap, HeaderName, HeaderValue, Proxies, Remote, SideClient, Tls};
use record::Api;

use crate::secrets::Secrets;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct AccessFlags {
    /// The server's key [default: TOKOMETER_API_KEY, or OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_API_KEY]
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,

    /// An extra request header, as 'Name: value' or Name=value; may be repeated
    #[arg(long, short = 'H', value_name = "HEADER")]
    pub header: Vec<String>,

    /// Certificates to trust beside the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Accept any certificate
    #[arg(long)]
    pub insecure: bool,

    /// Where the server keeps /info and /health, if on another port
    #[arg(long, value_name = "URL")]
    pub management_url: Option<String>,
}

/// The checked form of [`AccessFlags`].
#[derive(Clone)]
pub struct Access {
    pub remote: Remote,
    pub management: Option<Endpoint>,
    pub tls: Tls,
    pub proxies: Proxies,
    /// The flag or variable that the key came from.
    pub key_source: Option<&'static str>,
    pub secrets: Secrets,
}

impl AccessFlags {
    /// `api` is the API that the user named, if any, which decides whose key variable applies.
    pub fn check(&self, endpoint: Endpoint, api: Option<Api>) -> anyhow::Result<Access> {
        let mut secrets = Secrets::default();
        let (headers, key_source) = self.headers(&endpoint, api, &mut secrets)?;
        let management =
            self.management_url.as_deref().map(Endpoint::parse).transpose().context("--management-url")?;
        management.iter().for_each(|management| secrets.add_from(management));
        let (tls, proxies) = (Tls::new(self.ca_file.as_deref(), self.insecure)?, Proxies::from_env());
        let client = SideClient::new(&tls, proxies.clone())?;
        let remote = Remote { endpoint, headers, client };
        Ok(Access { remote, management, tls, proxies, key_source, secrets })
    }

    /// The headers for `endpoint`, and the flag or variable that its key came from. `secrets` learns of them.
    pub fn headers(
        &self,
        endpoint: &Endpoint,
        api: Option<Api>,
        secrets: &mut Secrets,
    ) -> anyhow::Result<(HeaderMap, Option<&'static str>)> {
        secrets.add_from(endpoint);
        let anthropic = api == Some(Api::Messages)
            || endpoint.route() == Some("/messages")
            || is_at(endpoint, "anthropic.com");
        let from_env =
            |name| std::env::var(name).ok().filter(|key| !key.trim().is_empty()).map(|key| (name, key));
        let key = match &self.api_key {
            Some(key) => Some(("--api-key", key.clone())),
            None if endpoint.basic_auth().is_some() => None,
            None => key_variables(endpoint, api, anthropic).into_iter().find_map(from_env),
        };

        let mut headers = HeaderMap::new();
        if let Some(basic) = endpoint.basic_auth() {
            headers.insert("authorization", basic.parse()?);
        }
        if let Some((source, key)) = &key {
            let (key, bad) =
                (key.trim(), |_| anyhow!("the key in {source} holds a character that no header can carry"));
            secrets.add(key);
            if anthropic {
                headers.insert("x-api-key", key.parse().map_err(bad)?);
            }
            if !is_at(endpoint, "anthropic.com") {
                headers.insert("authorization", format!("Bearer {key}").parse().map_err(bad)?);
            }
        }
        if anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let mut own = HeaderMap::new();
        for text in &self.header {
            let (name, value) = header(text)?;
            secrets.add_named(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
            own.append(name, value);
        }
        headers.extend(own);
        Ok((headers, key.map(|(source, _)| source)))
    }
}

/// The server at `url`, or Ollama's own default where none is given.
pub fn endpoint(url: Option<&str>) -> anyhow::Result<Endpoint> {
    match url {
        Some(url) => Ok(Endpoint::parse(url)?),
        None => Endpoint::from_ollama_host(&std::env::var("OLLAMA_HOST").unwrap_or_default())
            .context("OLLAMA_HOST"),
    }
}

/// The variables to look in, in order. One provider's key never goes to another provider's host.
fn key_variables(endpoint: &Endpoint, api: Option<Api>, anthropic: bool) -> Vec<&'static str> {
    let ollama = matches!(api, Some(Api::OllamaChat | Api::OllamaGenerate))
        || endpoint.port() == 11434
        || self::endpoint(None).is_ok_and(|default| default.origin() == endpoint.origin());
    let theirs: &[&str] = if is_at(endpoint, "anthropic.com") {
        &["ANTHROPIC_API_KEY"]
    } else if is_at(endpoint, "ollama.com") {
        &["OLLAMA_API_KEY"]
    } else if is_at(endpoint, "openai.com") {
        &["OPENAI_API_KEY"]
    } else if anthropic {
        &["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
    } else if ollama {
        &["OLLAMA_API_KEY", "OPENAI_API_KEY"]
    } else if endpoint.is_loopback() {
        &["OPENAI_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY", "OLLAMA_API_KEY"]
    } else {
        &["OPENAI_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY"]
    };
    ["TOKOMETER_API_KEY"].iter().chain(theirs).copied().collect()
}

fn is_at(endpoint: &Endpoint, domain: &str) -> bool {
    endpoint.host().strip_suffix(domain).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// No message repeats the value, which may be a key.
fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) =
        text.split_once([':', '=']).context("--header: expected 'Name: value' or Name=value")?;
    let name: HeaderName =
        name.trim().parse().map_err(|_| anyhow!("--header: the name is not a header name"))?;
    if matches!(name.as_str(), "content-length" | "transfer-encoding" | "connection") {
        anyhow::bail!("--header: {name} frames the request, and cannot be set");
    }
    let value =
        value.trim().parse().map_err(|_| anyhow!("--header {name}: the value holds a control character"))?;
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_host_gets_only_its_own_key() {
        let variables = |url| key_variables(&Endpoint::parse(url).unwrap(), None, false);
        assert_eq!(variables("api.anthropic.com"), ["TOKOMETER_API_KEY", "ANTHROPIC_API_KEY"]);
        assert_eq!(variables("ollama.com"), ["TOKOMETER_API_KEY", "OLLAMA_API_KEY"]);
        assert!(!variables("not-anthropic.com").contains(&"ANTHROPIC_API_KEY"));
    }

    #[test]
    fn a_url_may_end_in_the_route_of_any_api() {
        for &api in Api::ALL {
            let path = match protocol::route(api) {
                protocol::Route::Versioned(route) => format!("/v1{route}"),
                protocol::Route::Root(route) => route.into(),
            };
            assert_eq!(
                Endpoint::parse(&format!("gpu{path}")).unwrap().route().and_then(protocol::api_at),
                Some(api)
            );
        }
    }

    #[test]
    fn a_header_cannot_smuggle_another() {
        assert_eq!(header("X-Team=a:b").unwrap().1, "a:b");
        assert!(header("X-Team: a\r\nX-Other: b").is_err());
        assert!(header("Content-Length: 1").is_err());
    }
}
