//! The routes that the watcher reads, and whether each turned out to exist.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use net::{Endpoint, HeaderValue, HttpRequest, ServerClient};
use record::{Engine, Target};

use super::lock::lock;
use crate::engines::profile;

const TIMINGS_ROUTE: &str = "/perf_metrics";
const MAX_PAGE_BYTES: u64 = 32 << 20;
/// A record with step metrics takes a few hundred bytes for each output token.
const MAX_TIMINGS_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SourceKind {
    /// A page of metrics.
    Prometheus,
    /// TensorRT-LLM's per-request records.
    Timings,
}

/// What is known about whether a route exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// The engine is unknown, and may have it. It is tried only once, because on some servers a GET empties the page.
    Guessed,
    /// The engine has it, if it was started with the right flag.
    Expected,
    /// The user named it, or it has answered before. Every failure is reported.
    Required,
    /// It does not exist, and is not requested again.
    Absent,
}

/// Why a reading failed.
pub(super) struct ReadError {
    pub message: String,
    /// The server answered, in a way that says it has no such route.
    pub is_missing_route: bool,
}

/// One URL that is read around and during each stage.
pub(super) struct Source {
    pub kind: SourceKind,
    /// The URL without its query or credentials.
    pub name: Arc<str>,
    url: String,
    /// llama.cpp in router mode has a page for each model.
    needs_model: bool,
    authorization: Option<HeaderValue>,
    state: Mutex<State>,
}

/// The engine's own routes and those that the user named, each once.
pub(super) fn all(
    server: &Endpoint,
    management: Option<&Endpoint>,
    target: &Target,
    extra: &[Endpoint],
) -> Vec<Source> {
    let (routes, state): (&[&str], _) = match target.engine {
        _ if target.simulated => (&["/metrics", TIMINGS_ROUTE], State::Expected),
        // A router would send each scrape to a different worker, so the counters could not be compared.
        _ if target.workers.len() > 1 => (&[], State::Absent),
        Engine::Unknown => (profile(Engine::Unknown).metrics_routes, State::Guessed),
        engine => (profile(engine).metrics_routes, State::Expected),
    };
    let named = extra.iter().map(|endpoint| {
        // A URL without a path stands for that host's metrics page.
        let url = match (endpoint.to_string() == endpoint.origin(), routes.first()) {
            (true, Some(route)) if endpoint.origin() == server.origin() => endpoint.root_url(route),
            (true, _) => endpoint.root_url("/metrics"),
            (false, _) => endpoint.whole_url(),
        };
        Source::new(endpoint, url, State::Required)
    });
    let base = management.unwrap_or(server);
    let is_model_router =
        target.models.iter().any(|model| model.meta.get("role").is_some_and(|role| role == "router"));
    let own = routes.iter().map(|route| Source::new(base, base.root_url(route), state));
    let mut sources: Vec<Source> = Vec::new();
    for mut source in named.chain(own) {
        source.needs_model = is_model_router && source.url == base.root_url("/metrics");
        let same_page: Vec<_> =
            sources.iter().filter(|known| known.page_key() == source.page_key()).collect();
        // An exporter may serve several targets on one path, chosen by the query. Names leave the query out, so such
        // sources are numbered.
        let another_target =
            source.is_required() && same_page.iter().all(|other| other.query() != source.query());
        if !same_page.is_empty() {
            if !another_target {
                continue;
            }
            source.name = format!("{}#{}", source.name, same_page.len() + 1).into();
        }
        sources.push(source);
    }
    sources
}

impl Source {
    fn new(endpoint: &Endpoint, url: String, state: State) -> Self {
        let name = url.split('?').next().unwrap_or_default().trim_end_matches('/');
        Self {
            kind: if name.ends_with(TIMINGS_ROUTE) { SourceKind::Timings } else { SourceKind::Prometheus },
            name: name.into(),
            authorization: endpoint.basic_auth().and_then(|value| value.parse().ok()),
            state: Mutex::new(state),
            url,
            needs_model: false,
        }
    }

    /// Equal for two sources that are the same page. Reading one page under two names would double its counters.
    fn page_key(&self) -> String {
        self.name.split('#').next().unwrap_or_default().replacen("://localhost", "://127.0.0.1", 1)
    }

    fn query(&self) -> Option<&str> {
        Some(self.url.split_once('?')?.1)
    }

    fn is_required(&self) -> bool {
        *lock(&self.state) == State::Required
    }

    pub fn may_exist(&self) -> bool {
        *lock(&self.state) != State::Absent
    }

    pub fn is_guessed(&self) -> bool {
        *lock(&self.state) == State::Guessed
    }

    /// The body of a successful reply.
    pub fn fetch(&self, server: &ServerClient, model: &str, timeout: Duration) -> Result<Vec<u8>, ReadError> {
        let max_bytes = if self.kind == SourceKind::Prometheus { MAX_PAGE_BYTES } else { MAX_TIMINGS_BYTES };
        let mut call = HttpRequest { timeout, max_bytes, ..HttpRequest::get(&self.url) };
        if self.needs_model {
            call.add_query(&[("model", model), ("autoload", "false")]);
        }
        if let Some(value) = &self.authorization {
            call.headers.insert("authorization", value.clone());
        }
        let reply = server
            .send(call)
            .map_err(|error| ReadError { message: error.to_string(), is_missing_route: false })?;
        if !reply.is_success() {
            let is_missing_route = matches!(reply.status, 400..=407 | 410 | 422 | 501);
            return Err(ReadError {
                message: format!("the server answered HTTP {}", reply.status),
                is_missing_route,
            });
        }
        if reply.body.trim_ascii_start().starts_with(b"<") {
            return Err(ReadError { message: "the reply is a web page".to_owned(), is_missing_route: true });
        }
        Ok(reply.body)
    }

    /// Updates what is known about the route from `reading`, and returns the reading to report. `None` if it only
    /// showed that an optional route does not exist.
    pub fn update_state<T>(&self, reading: Result<T, ReadError>) -> Option<Result<T, String>> {
        let mut state = lock(&self.state);
        match (&reading, *state) {
            (Ok(_), _) => *state = State::Required,
            (Err(_), State::Required) => {}
            (Err(error), _) if error.is_missing_route => {
                *state = State::Absent;
                return None;
            }
            (Err(_), State::Guessed) => *state = State::Absent,
            (Err(_), _) => {}
        }
        Some(reading.map_err(|error| error.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_differ_in_their_query_are_each_read_once() {
        let endpoint = |url| Endpoint::parse(url).unwrap();
        let named =
            ["gpu:1/metrics?target=a", "gpu:1/metrics?target=b", "gpu:1/metrics?target=a"].map(endpoint);
        let sources = all(&endpoint("gpu:1"), None, &Target::default(), &named);
        let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
        assert_eq!(names, ["http://gpu:1/metrics", "http://gpu:1/metrics#2"]);
    }
}
