//! Recognises a hosted API by its URL alone, and completes that URL as the provider's own clients do.

use net::Endpoint;

use super::profile::Profile;
use super::table::PROFILES;

const DEPLOYMENTS: &str = "/openai/deployments/";
/// Azure's routes for deployments need a version. This is the last that has a date, and takes every field.
const AZURE_API_VERSION: &str = "2025-04-01-preview";

/// The provider whose host `endpoint` is, and the path of its OpenAI-style routes there.
fn site_of(endpoint: &Endpoint) -> Option<(&'static Profile, &'static str)> {
    let is_under = |domain: &str| {
        let mut labels = endpoint.host().rsplit('.');
        domain.rsplit('.').all(|wanted| labels.next().is_some_and(|label| wanted == "*" || wanted == label))
    };
    PROFILES.iter().find_map(|row| Some((row, row.sites.iter().find(|(domain, _)| is_under(domain))?.1)))
}

/// The provider whose host `endpoint` is.
pub fn provider_of(endpoint: &Endpoint) -> Option<&'static Profile> {
    site_of(endpoint).map(|(profile, _)| profile)
}

/// The Azure deployment that the URL names. Gateways in front of Azure have the same paths on their own hosts.
pub fn deployment_of(endpoint: &Endpoint) -> Option<&str> {
    endpoint.base_path().rsplit_once(DEPLOYMENTS).map(|(_, name)| name).filter(|name| !name.contains('/'))
}

/// Adds what a provider's URL may leave out: the path of its routes, or Azure's `api_version`.
pub fn complete_url(endpoint: Endpoint, api_version: Option<&str>) -> Endpoint {
    let given = endpoint.base_path().to_owned();
    if deployment_of(&endpoint).is_some() {
        return endpoint
            .with_api_base(&given)
            .with_default_query("api-version", api_version.unwrap_or(AZURE_API_VERSION));
    }
    match site_of(&endpoint) {
        Some((_, path)) if endpoint.route().is_none() && path.starts_with(&format!("{given}/")) => {
            endpoint.with_api_base(path)
        }
        _ => endpoint,
    }
}

#[cfg(test)]
mod tests {
    use record::Engine::*;

    use super::*;

    #[test]
    fn a_provider_is_known_by_its_host_and_its_url_is_completed() {
        for (url, engine, path) in [
            ("eu.api.openai.com", Some(Openai), "/v1"),
            ("api.anthropic.com", Some(Anthropic), "/v1"),
            ("ollama.com", Some(Ollama), "/v1"),
            ("x.openai.azure.com", Some(Azure), "/openai/v1"),
            ("x.services.ai.azure.com/openai/v1/", Some(Azure), "/openai/v1"),
            ("generativelanguage.googleapis.com/v1beta", Some(Gemini), "/v1beta/openai"),
            ("openrouter.ai", Some(Openrouter), "/api/v1"),
            ("api.deepseek.com", Some(Deepseek), "/v1"),
            ("api.deepseek.com/anthropic", Some(Deepseek), "/anthropic/v1"),
            ("api.x.ai", Some(Xai), "/v1"),
            ("bedrock-runtime.eu-west-1.amazonaws.com", Some(Bedrock), "/openai/v1"),
            ("bedrock-mantle.us-east-1.api.aws", Some(Bedrock), "/v1"),
            ("api.cohere.com/v2", Some(Cohere), "/v2"),
            ("bedrock-runtime.bucket.s3.amazonaws.com", None, "/v1"),
            ("not-ollama.com", None, "/v1"),
            ("api.openai.com.example", None, "/v1"),
        ] {
            let endpoint = complete_url(Endpoint::parse(url).unwrap(), None);
            assert_eq!(
                (provider_of(&endpoint).map(|it| it.engine), &*endpoint.api_path("")),
                (engine, path),
                "{url}"
            );
        }
    }

    #[test]
    fn a_deployment_keeps_its_path_and_gets_a_version() {
        let chat =
            |url, version| complete_url(Endpoint::parse(url).unwrap(), version).api_path("/chat/completions");
        let wanted = "/openai/deployments/d/chat/completions?api-version=";
        assert_eq!(chat("gw/openai/deployments/d/", None), format!("{wanted}{AZURE_API_VERSION}"));
        assert_eq!(chat("gw/openai/deployments/d", Some("7")), format!("{wanted}7"));
        assert_eq!(chat("gw/openai/deployments/d?api-version=1", Some("7")), format!("{wanted}1"));
    }
}
