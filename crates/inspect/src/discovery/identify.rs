//! Identifies the engine from a server's pages.

use record::Engine;

use super::pages::Pages;
use crate::engines::{PROFILES, Page, Profile, Signature, profile};

/// The pages that tell the engines apart.
pub(super) const IDENTIFYING_PAGES: [Page; 10] = [
    Page::Models,
    Page::Version,
    Page::Info,
    Page::Props,
    Page::ServerInfo,
    Page::ClusterInfo,
    Page::Live,
    Page::Workers,
    Page::OllamaVersion,
    Page::OllamaTags,
];

const SIMULATOR_SIGNATURES: [Signature; 2] =
    [Signature::Header("server", "tokometer-sim"), Signature::OwnedBy("tokometer-sim")];

/// The first engine in the table that matches the pages fetched so far.
pub(super) fn identify_engine(pages: &Pages) -> &'static Profile {
    let all_match = |set: &&[Signature]| set.iter().all(|&signature| pages.matches_signature(signature));
    PROFILES.iter().find(|row| row.signatures.iter().any(all_match)).unwrap_or(profile(Engine::Unknown))
}

/// Whether the server is Tokometer's simulator, whichever engine it imitates.
pub(super) fn is_simulator(pages: &Pages) -> bool {
    SIMULATOR_SIGNATURES.iter().any(|&signature| pages.matches_signature(signature))
}

#[cfg(test)]
mod tests {
    use net::{Endpoint, HttpClient, Proxies, ServerClient, Tls};

    use super::*;

    #[test]
    fn a_hosted_api_is_known_by_its_name_before_any_request() {
        let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
        for (url, engine) in [
            ("api.openai.com", Engine::Openai),
            ("eu.api.openai.com/v1", Engine::Openai),
            ("api.anthropic.com", Engine::Anthropic),
            ("ollama.com", Engine::Ollama),
            ("not-ollama.com", Engine::Unknown),
            ("api.openai.com.example", Engine::Unknown),
        ] {
            let endpoint = Endpoint::parse(url).unwrap();
            let server = ServerClient { endpoint, headers: Default::default(), client: client.clone() };
            assert_eq!(identify_engine(&Pages::new(&server, None)).engine, engine, "{url}");
        }
    }
}
