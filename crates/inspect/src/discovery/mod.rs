//! Finds out what a server is, and which models it serves under which limits.
//!
//! A first round of requests identifies the engine, using the table in [`crate::engines`]. A second round reads the
//! pages that only that engine has. The requests of a round are sent concurrently, with one timeout.

mod error;
mod identify;
mod kinds;
mod models;
mod ollama;
mod pages;
mod reachability;
mod result;
mod select;
mod tokenize;
mod workers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use net::{Endpoint, ServerClient};
use record::{Engine, Target};

pub use self::error::{DiscoveryError, DiscoveryErrorKind};
use self::identify::{IDENTIFYING_PAGES, identify_engine, is_simulator};
pub use self::kinds::{likely_api, stated_api, voices};
pub use self::models::{input_limit, thinking_switch, thinks};
pub use self::ollama::refresh_context;
use self::pages::{FOLLOW_UP_TIMEOUT, IDENTIFY_TIMEOUT, Pages};
pub use self::result::Discovery;
pub use self::select::{SelectError, select_models, unlisted_error};
pub use self::tokenize::count_tokens;
use crate::engines::Page;

/// The pause between attempts while waiting for a server to start.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How often the stop flag is checked during that pause.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// What the server says about itself. One that has none of the routes is an unknown engine with no models.
///
/// `management` is the address of the server's `/info`, if that is on another port.
pub fn discover(server: &ServerClient, management: Option<&Endpoint>) -> Result<Target, DiscoveryError> {
    discover_within(Duration::ZERO, &AtomicBool::new(false), server, management)
}

/// [`discover`], tried again for up to `wait` while the server is down or loading, or until `stop` is set.
pub fn discover_within(
    wait: Duration,
    stop: &AtomicBool,
    server: &ServerClient,
    management: Option<&Endpoint>,
) -> Result<Target, DiscoveryError> {
    discover_with_notes(wait, stop, server, management).map(|discovery| discovery.target)
}

/// [`discover_within`], with notes for the user.
pub fn discover_with_notes(
    wait: Duration,
    stop: &AtomicBool,
    server: &ServerClient,
    management: Option<&Endpoint>,
) -> Result<Discovery, DiscoveryError> {
    let started = Instant::now();
    loop {
        let outcome = discover_once(server, management);
        let may_improve = match &outcome {
            Ok(discovery) => discovery.maybe_starting,
            Err(error) => error.kind.is_transient(),
        };
        if !may_improve || started.elapsed() >= wait {
            return outcome.map_err(|error| error.after_waiting(wait));
        }
        let next_try = wait.min(started.elapsed() + RETRY_INTERVAL);
        loop {
            if stop.load(Ordering::Relaxed) {
                return Err(DiscoveryError::interrupted(&server.endpoint));
            }
            if started.elapsed() >= next_try {
                break;
            }
            std::thread::sleep(STOP_POLL_INTERVAL);
        }
    }
}

fn discover_once(server: &ServerClient, management: Option<&Endpoint>) -> Result<Discovery, DiscoveryError> {
    // Several servers answer in Anthropic's format when they see its header, and would be mistaken for Anthropic. So
    // the header is sent only to a hosted API, or if the model list is refused without it.
    let mut without_anthropic_header = server.clone();
    let has_anthropic_header = without_anthropic_header.headers.remove("anthropic-version").is_some();
    // A hosted API is identified by its domain alone, so other engines' routes are not requested from it.
    let hosted = identify_engine(&Pages::new(server, management)).engine != Engine::Unknown;
    let mut pages = Pages::new(if hosted { server } else { &without_anthropic_header }, management);
    pages.fetch(if hosted { &[Page::Models] } else { &IDENTIFYING_PAGES }, IDENTIFY_TIMEOUT);
    let list_refused =
        matches!(pages.reply(Page::Models), Some(Ok(reply)) if matches!(reply.status, 400..=403));
    if has_anthropic_header && !hosted && list_refused {
        pages.refetch(server, Page::Models, FOLLOW_UP_TIMEOUT);
    }
    reachability::check_reached(&pages)?;

    let profile = identify_engine(&pages);
    if pages.replies().next().is_some() {
        pages.fetch(profile.follow_up_pages, FOLLOW_UP_TIMEOUT);
    }
    let mut models = models::read(&pages, profile);
    kinds::describe(&pages, &mut models);
    if profile.engine == Engine::Ollama {
        ollama::describe(&pages, &mut models, FOLLOW_UP_TIMEOUT);
    }

    // The simulator can imitate an engine, and its results must not be labelled as that engine's.
    let target = if is_simulator(&pages) {
        Target { simulated: true, models, ..Target::default() }
    } else {
        let (version, workers) = (pages.first_text(profile.version), workers::urls(&pages));
        Target { engine: profile.engine, version, simulated: false, models, workers }
    };
    let maybe_starting =
        target.models.is_empty() && (profile.starts_empty || pages.replies().next().is_none());
    let target = reachability::check_ready(&pages, profile, target)?;
    let asks_for_key = pages.replies().any(|reply| {
        reply.status >= 400 && protocol::asks_for_key(reply.status, &protocol::error_message(&reply.body))
    });
    Ok(Discovery { notes: pages.notes(&target), target, asks_for_key, maybe_starting })
}
