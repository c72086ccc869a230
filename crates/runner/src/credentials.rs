//! Chooses the key for a server, and the headers that carry it.

use inspect::engines::{Profile, deployment_of, profile, provider_of};
use net::{Endpoint, HeaderMap, HeaderName, HeaderValue};
use protocol::{Descriptor, api_at, descriptor};
use record::secret_names::{has_key_prefix, looks_like_a_key};
use record::{Api, Engine};

use crate::error::{Error, Result, require};
use crate::redactor::{HIDDEN, Redactor};
use crate::spec::ServerSpec;

const OPENAI_KEY: &str = "OPENAI_API_KEY";
const OLLAMA_KEY: &str = "OLLAMA_API_KEY";
const OLLAMA_PORT: u16 = 11434;
/// The providers that get no key from any variable but their own.
const OWN_KEY_ONLY: [Engine; 3] = [Engine::Openai, Engine::Anthropic, Engine::Ollama];

/// The headers for one server.
pub(crate) struct Credentials {
    pub headers: HeaderMap,
    /// The flag or variable that the key came from.
    pub key_source: Option<&'static str>,
    /// The headers to send instead, until the server has refused them. `OPENAI_API_KEY` is often set for other
    /// purposes, so it goes to a server that is not OpenAI's only if that server needs a key.
    pub without_key: Option<HeaderMap>,
}

impl Credentials {
    /// `api` is the API that the run is known to use, if any. `redactor` learns of every secret.
    pub fn new(
        spec: &ServerSpec,
        endpoint: &Endpoint,
        api: Option<Api>,
        redactor: &mut Redactor,
    ) -> Result<Self> {
        let from_environment =
            |name| std::env::var(name).ok().filter(|key| !key.trim().is_empty()).map(|key| (name, key));
        let key = match (&spec.api_key, &spec.api_key_env) {
            (Some(key), _) => Some(("--api-key", key.clone())),
            (None, Some(name)) => Some(("the variable that api-key-env names", named_key(name)?)),
            _ if endpoint.basic_auth().is_some() => None,
            _ if spec.is_one_of_several => provider_of(endpoint)
                .and_then(|it| it.key_variables.iter().copied().find_map(from_environment)),
            _ => key_variables(endpoint, api).into_iter().find_map(from_environment),
        };
        let key = key.as_ref().map(|(source, key)| (*source, key.trim()));
        redactor.add_url(endpoint);
        key.iter().for_each(|(_, key)| redactor.add(key));
        spec.headers.iter().for_each(|(name, value)| redactor.add_header(name, value));

        let (with_key, without_key) =
            (headers(spec, endpoint, api, key)?, headers(spec, endpoint, api, None)?);
        // The user's own header may have replaced the key.
        let key_source = key.map(|(source, _)| source).filter(|_| with_key != without_key);
        let is_openai =
            endpoint.is_tls() && provider_of(endpoint).is_some_and(|it| it.engine == Engine::Openai);
        let is_withheld = key_source == Some(OPENAI_KEY) && !is_openai;
        Ok(Self { headers: with_key, key_source, without_key: is_withheld.then_some(without_key) })
    }
}

fn named_key(variable: &str) -> Result<String> {
    // A key that was given in place of a name must not be shown.
    let is_name = !variable.is_empty() && variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    require!(is_name && !has_key_prefix(variable), "api-key-env takes the name of a variable, not its value");
    let shown = if looks_like_a_key(variable) { HIDDEN } else { variable };
    let key = std::env::var(variable).ok().filter(|key| !key.trim().is_empty());
    key.ok_or_else(|| Error::Input(format!("api-key-env names {shown}, which is not set")))
}

/// `key` is the flag or variable that a key came from, and that key.
fn headers(
    spec: &ServerSpec,
    endpoint: &Endpoint,
    api: Option<Api>,
    key: Option<(&str, &str)>,
) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(basic) = endpoint.basic_auth() {
        headers.insert("authorization", basic.parse().map_err(Error::input)?);
    }
    if let Some((source, key)) = key {
        let value = |text: &str| {
            let message = format!("the key in {source} holds a character that no header can carry");
            text.parse::<HeaderValue>().map_err(|_| Error::Input(message))
        };
        // Azure's Entra tokens are JSON Web Tokens, and go as bearer tokens.
        let own_header =
            provider_or_gateway(endpoint).and_then(|it| it.key_header).filter(|_| !key.starts_with("eyJ"));
        for name in likely_apis(endpoint, api).filter_map(|api| api.key_header).chain(own_header) {
            headers.insert(name, value(key)?);
        }
        if own_header.is_none() || provider_of(endpoint).is_none() {
            headers.insert("authorization", value(&format!("Bearer {key}"))?);
        }
    }
    for &(name, value) in likely_apis(endpoint, api).flat_map(|api| api.headers) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    let mut users_own = HeaderMap::new();
    for (name, value) in &spec.headers {
        let (name, value) = header(name, value)?;
        users_own.append(name, value);
    }
    headers.extend(users_own);
    Ok(headers)
}

/// The server that `OLLAMA_HOST` names, or Ollama's default one.
pub(crate) fn ollama_endpoint() -> Result<Endpoint> {
    Endpoint::from_ollama_host(&std::env::var("OLLAMA_HOST").unwrap_or_default())
        .map_err(|error| Error::Input(format!("OLLAMA_HOST: {error}")))
}

/// The provider at `endpoint`, or the one that a gateway there is known to stand for.
fn provider_or_gateway(endpoint: &Endpoint) -> Option<&'static Profile> {
    provider_of(endpoint).or(deployment_of(endpoint).map(|_| profile(Engine::Azure)))
}

/// The APIs that the run, the URL's route or its host point to, before the server has been asked.
fn likely_apis(endpoint: &Endpoint, api: Option<Api>) -> impl Iterator<Item = &'static Descriptor> {
    let of_provider = provider_of(endpoint).map(|provider| provider.api);
    [api, endpoint.route().and_then(api_at), of_provider].into_iter().flatten().map(descriptor)
}

/// The variables to look in, in order.
fn key_variables(endpoint: &Endpoint, api: Option<Api>) -> Vec<&'static str> {
    let is_ollama = endpoint.port() == OLLAMA_PORT
        || ollama_endpoint().is_ok_and(|ollama| ollama.origin() == endpoint.origin());
    // A route alone counts only for an API whose key header it also gets.
    let with_key_header = likely_apis(endpoint, api).find(|api| api.key_header.is_some());
    let of_api = with_key_header
        .or(api.map(descriptor))
        .and_then(|api| api.key_variable)
        .or(is_ollama.then_some(OLLAMA_KEY));
    let mut variables = vec!["TOKOMETER_API_KEY"];
    variables.extend(provider_or_gateway(endpoint).iter().flat_map(|provider| provider.key_variables));
    match (provider_of(endpoint), of_api) {
        // These providers' users have often put their key there, as OpenAI's client wants it. It is sent only on demand.
        (Some(provider), _) if !OWN_KEY_ONLY.contains(&provider.engine) => variables.push(OPENAI_KEY),
        (Some(_), _) => {}
        (None, Some(variable)) => variables.extend([variable, OPENAI_KEY]),
        (None, None) => {
            variables.extend([OPENAI_KEY, "VLLM_API_KEY", "LLAMA_API_KEY"]);
            variables.extend(endpoint.is_loopback().then_some(OLLAMA_KEY));
        }
    }
    variables
}

/// No message repeats the value, which may be a key.
fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let name: HeaderName =
        name.trim().parse().map_err(|_| Error::input("--header: the name is not a header name"))?;
    require!(
        !matches!(name.as_str(), "content-length" | "transfer-encoding" | "connection"),
        "--header: {name} frames the request, and cannot be set"
    );
    let bad_value = |_| Error::Input(format!("--header {name}: the value holds a control character"));
    let value = value.trim().parse().map_err(bad_value)?;
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_host_gets_only_its_own_key() {
        let variables = |url| key_variables(&Endpoint::parse(url).unwrap(), None);
        assert_eq!(variables("api.anthropic.com"), ["TOKOMETER_API_KEY", "ANTHROPIC_API_KEY"]);
        assert_eq!(variables("ollama.com"), ["TOKOMETER_API_KEY", "OLLAMA_API_KEY"]);
        assert!(!variables("not-anthropic.com").contains(&"ANTHROPIC_API_KEY"));
    }

    #[test]
    fn the_messages_api_gets_its_own_headers_and_anthropic_no_bearer_token() {
        let names = |url, api| {
            let spec = ServerSpec { api_key: Some("sk-123456".into()), ..ServerSpec::default() };
            let credentials =
                Credentials::new(&spec, &Endpoint::parse(url).unwrap(), api, &mut Redactor::default());
            credentials.unwrap().headers.keys().map(HeaderName::as_str).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names("api.anthropic.com", None), "x-api-key anthropic-version");
        assert_eq!(names("gpu:8000", Some(Api::Messages)), "x-api-key authorization anthropic-version");
        assert_eq!(names("gpu:8000", None), "authorization");
        assert_eq!(names("x.openai.azure.com", None), "api-key");
        assert_eq!(names("gateway:80/openai/deployments/d", None), "api-key authorization");
    }

    #[test]
    fn a_header_cannot_smuggle_another() {
        assert_eq!(header("X-Team", " a:b").unwrap().1, "a:b");
        assert!(header("X-Team", "a\r\nX-Other: b").is_err());
        assert!(header("Content-Length", "1").is_err());
    }
}
