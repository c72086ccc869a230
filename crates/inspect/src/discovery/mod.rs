//! Finds out what a server is, and which models it serves under which limits.
//!
//! One round of probes names the engine by the table in [`crate::engines`]. A second asks for what only that
//! engine has. Each round runs side by side under one timeout.

mod error;
mod models;
mod ollama;
mod pages;
mod select;
mod tokenize;
mod workers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use net::{Endpoint, Remote};
use record::{Engine, Target};

pub use error::{DiscoveryError, Trouble};
pub use models::{input_limit, is_embedding, thinks};
pub use ollama::refresh_context;
pub use select::{SelectError, select_models};
pub use tokenize::count_tokens;

use crate::engines::{Mark, PROFILES, Page, Profile, profile};
use pages::Pages;

const FIRST_ROUND: Duration = Duration::from_secs(3);
const SECOND_ROUND: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(500);
const STOP_CHECK: Duration = Duration::from_millis(25);

/// The pages that tell the engines apart.
const TELLING: [Page; 10] = [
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

const SIMULATOR: [Mark; 2] = [Mark::Header("server", "tokometer-sim"), Mark::Owner("tokometer-sim")];

/// A server, with what stood in the way of learning more.
#[derive(Debug, Clone)]
pub struct Findings {
    pub target: Target,
    /// Sentences for the user. They may quote the server.
    pub notes: Vec<String>,
    /// A server that is still starting would look the same.
    maybe_starting: bool,
}

/// What the server says of itself. One that says nothing is an unknown engine with no models.
///
/// `management` is where the server keeps `/info`, if on another port.
pub fn discover(remote: &Remote, management: Option<&Endpoint>) -> Result<Target, DiscoveryError> {
    discover_within(Duration::ZERO, &AtomicBool::new(false), remote, management)
}

/// [`discover`], tried again for up to `wait` while the server is down or loading, or until `stop` is set.
pub fn discover_within(
    wait: Duration,
    stop: &AtomicBool,
    remote: &Remote,
    management: Option<&Endpoint>,
) -> Result<Target, DiscoveryError> {
    examine_within(wait, stop, remote, management).map(|findings| findings.target)
}

/// [`discover_within`], with notes for the user.
pub fn examine_within(
    wait: Duration,
    stop: &AtomicBool,
    remote: &Remote,
    management: Option<&Endpoint>,
) -> Result<Findings, DiscoveryError> {
    let started = Instant::now();
    loop {
        let outcome = examine(remote, management);
        let may_improve = match &outcome {
            Ok(findings) => findings.maybe_starting,
            Err(error) => error.trouble.may_pass(),
        };
        if !may_improve || started.elapsed() >= wait {
            return outcome.map_err(|error| error.after_waiting(wait));
        }
        let next_try = wait.min(started.elapsed() + PAUSE_BETWEEN_TRIES);
        loop {
            if stop.load(Ordering::Relaxed) {
                return Err(DiscoveryError::interrupted(&remote.endpoint));
            }
            if started.elapsed() >= next_try {
                break;
            }
            std::thread::sleep(STOP_CHECK);
        }
    }
}

fn examine(remote: &Remote, management: Option<&Endpoint>) -> Result<Findings, DiscoveryError> {
    // Several servers answer in Anthropic's manner when they see its header, and would pass for Anthropic.
    let mut neutral = remote.clone();
    let speaks_anthropic = neutral.headers.remove("anthropic-version").is_some();
    // A hosted API is known by its name, and is spared requests for other engines' routes.
    let hosted = recognise(&Pages::new(remote, management)).engine != Engine::Unknown;
    let mut pages = Pages::new(if hosted { remote } else { &neutral }, management);
    pages.fetch(if hosted { &[Page::Models] } else { &TELLING }, FIRST_ROUND);
    let list_refused =
        matches!(pages.reply(Page::Models), Some(Ok(reply)) if matches!(reply.status, 400..=403));
    if speaks_anthropic && !hosted && list_refused {
        pages.ask_again(remote, Page::Models, SECOND_ROUND);
    }
    error::check_reached(&pages)?;

    let profile = recognise(&pages);
    pages.fetch(profile.follow_ups, SECOND_ROUND);
    let mut models = models::read(&pages, profile);
    if profile.engine == Engine::Ollama {
        ollama::describe(&pages, &mut models, SECOND_ROUND);
    }

    // The simulator may pose as an engine, and no result may pass for that engine's.
    let target = if SIMULATOR.iter().any(|&mark| pages.shows(mark)) {
        Target { simulated: true, models, ..Target::default() }
    } else {
        let (version, workers) = (pages.text(profile.version), workers::urls(&pages));
        Target { engine: profile.engine, version, simulated: false, models, workers }
    };
    let maybe_starting =
        target.models.is_empty() && (profile.starts_empty || pages.replies().next().is_none());
    let target = error::check_ready(&pages, profile, target)?;
    Ok(Findings { notes: pages.notes(&target), target, maybe_starting })
}

fn recognise(pages: &Pages) -> &'static Profile {
    let fits = |row: &&Profile| row.marks.iter().any(|marks| marks.iter().all(|&mark| pages.shows(mark)));
    PROFILES.iter().find(fits).unwrap_or(profile(Engine::Unknown))
}
