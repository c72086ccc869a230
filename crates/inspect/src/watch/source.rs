//! The routes to read, and whether each turned out to exist.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use net::{Call, Endpoint, HeaderValue, Remote};
use record::{Engine, Target};

use super::lock;
use crate::engines::profile;

const TIMINGS_ROUTE: &str = "/perf_metrics";
const MAX_PAGE_BYTES: u64 = 32 << 20;
/// A record with step metrics takes a few hundred bytes for each output token.
const MAX_TIMINGS_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Page,
    Timings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// Any server might have it. It gets one try, since a GET of it could take something from the server.
    Guessed,
    /// The engine has it, if it was started with the right flag.
    Expected,
    /// The user named it, or it has answered: from now on a failure is worth a warning.
    Needed,
    Absent,
}

/// Why a reading gave nothing.
pub(super) struct Miss {
    pub why: String,
    /// The server answered, in a way that says it has no such route.
    pub no_route: bool,
}

pub(super) struct Source {
    pub kind: Kind,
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
        // The router would pass each reading to another worker.
        _ if target.workers.len() > 1 => (&[], State::Absent),
        Engine::Unknown => (profile(Engine::Unknown).metrics_routes, State::Guessed),
        engine => (profile(engine).metrics_routes, State::Expected),
    };
    let named = extra.iter().map(|at| {
        let url = match (at.to_string() == at.origin(), routes.first()) {
            (true, Some(route)) if at.origin() == server.origin() => at.root_url(route),
            (true, _) => at.root_url("/metrics"),
            (false, _) => at.whole_url(),
        };
        Source::new(at, url, State::Needed)
    });
    let home = management.unwrap_or(server);
    let is_model_router =
        target.models.iter().any(|model| model.meta.get("role").is_some_and(|role| role == "router"));
    let own = routes.iter().map(|route| Source::new(home, home.root_url(route), state));
    let mut sources: Vec<Source> = Vec::new();
    for mut source in named.chain(own) {
        source.needs_model = is_model_router && source.url == home.root_url("/metrics");
        let twins: Vec<_> = sources.iter().filter(|known| known.page() == source.page()).collect();
        // An exporter of several targets tells them apart by the query, which names leave out.
        let another_target = source.is_named() && twins.iter().all(|twin| twin.query() != source.query());
        if !twins.is_empty() {
            if !another_target {
                continue;
            }
            source.name = format!("{}#{}", source.name, twins.len() + 1).into();
        }
        sources.push(source);
    }
    sources
}

impl Source {
    fn new(at: &Endpoint, url: String, state: State) -> Self {
        let name = url.split('?').next().unwrap_or_default().trim_end_matches('/');
        Self {
            kind: if name.ends_with(TIMINGS_ROUTE) { Kind::Timings } else { Kind::Page },
            name: name.into(),
            authorization: at.basic_auth().and_then(|value| value.parse().ok()),
            state: Mutex::new(state),
            url,
            needs_model: false,
        }
    }

    /// Reading one page under two names would double its counters.
    fn page(&self) -> String {
        self.name.split('#').next().unwrap_or_default().replacen("://localhost", "://127.0.0.1", 1)
    }

    fn query(&self) -> Option<&str> {
        Some(self.url.split_once('?')?.1)
    }

    fn is_named(&self) -> bool {
        *lock(&self.state) == State::Needed
    }

    pub fn may_exist(&self) -> bool {
        *lock(&self.state) != State::Absent
    }

    pub fn is_guessed(&self) -> bool {
        *lock(&self.state) == State::Guessed
    }

    pub fn fetch(&self, remote: &Remote, model: &str, timeout: Duration) -> Result<Vec<u8>, Miss> {
        let max_bytes = if self.kind == Kind::Page { MAX_PAGE_BYTES } else { MAX_TIMINGS_BYTES };
        let mut call = Call { timeout, max_bytes, ..Call::get(&self.url) };
        if self.needs_model {
            call.add_query(&[("model", model), ("autoload", "false")]);
        }
        if let Some(value) = &self.authorization {
            call.headers.insert("authorization", value.clone());
        }
        let reply = remote.send(call).map_err(|error| Miss { why: error.to_string(), no_route: false })?;
        if !reply.is_success() {
            let no_route = matches!(reply.status, 400..=407 | 410 | 422 | 501);
            return Err(Miss { why: format!("the server answered HTTP {}", reply.status), no_route });
        }
        if reply.body.trim_ascii_start().starts_with(b"<") {
            return Err(Miss { why: "the reply is a web page".to_owned(), no_route: true });
        }
        Ok(reply.body)
    }

    /// Learns from a reading. It is `None` where there is nothing to report: the server has no such route.
    pub fn judge<T>(&self, reading: Result<T, Miss>) -> Option<Result<T, String>> {
        let mut state = lock(&self.state);
        match (&reading, *state) {
            (Ok(_), _) => *state = State::Needed,
            (Err(_), State::Needed) => {}
            (Err(miss), _) if miss.no_route => {
                *state = State::Absent;
                return None;
            }
            (Err(_), State::Guessed) => *state = State::Absent,
            (Err(_), _) => {}
        }
        Some(reading.map_err(|miss| miss.why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_differ_in_their_query_are_each_read_once() {
        let at = |url| Endpoint::parse(url).unwrap();
        let named = ["gpu:1/metrics?target=a", "gpu:1/metrics?target=b", "gpu:1/metrics?target=a"].map(at);
        let sources = all(&at("gpu:1"), None, &Target::default(), &named);
        let names: Vec<_> = sources.iter().map(|source| &*source.name).collect();
        assert_eq!(names, ["http://gpu:1/metrics", "http://gpu:1/metrics#2"]);
    }
}
