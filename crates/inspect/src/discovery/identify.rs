//! Identifies the engine from a server's pages.

use record::Engine;

use super::pages::Pages;
use crate::engines::{PROFILES, Page, Profile, Signature, deployment_of, profile, provider_of};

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

/// The engine that the URL stands for, or else the first in the table that matches the pages fetched so far.
pub(super) fn identify_engine(pages: &Pages) -> &'static Profile {
    let all_match = |set: &&[Signature]| set.iter().all(|&signature| pages.matches_signature(signature));
    let endpoint = &pages.server.endpoint;
    provider_of(endpoint)
        .or(deployment_of(endpoint).map(|_| profile(Engine::Azure)))
        .or_else(|| PROFILES.iter().find(|row| row.signatures.iter().any(all_match)))
        .unwrap_or(profile(Engine::Unknown))
}

/// Whether the server is Tokometer's simulator, whichever engine it imitates.
pub(super) fn is_simulator(pages: &Pages) -> bool {
    SIMULATOR_SIGNATURES.iter().any(|&signature| pages.matches_signature(signature))
}
