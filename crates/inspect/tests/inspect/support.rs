//! A stub server together with the client that discovers it.

use net::{Endpoint, HttpClient, Proxies, ServerClient, Tls};
use record::{Engine, Target};
use serde_json::{Value, json};
use stub::{Reply, Request, Server};
use tokometer_inspect::discovery::discover;

pub struct Stub {
    pub remote: ServerClient,
    server: Server,
}

impl Stub {
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let server = Server::start(script);
        Self { remote: remote(&server.url), server }
    }

    /// Answers each request line in `routes`, and all else with 404.
    pub fn routes<const N: usize>(routes: [(&'static str, Reply); N]) -> Self {
        Self::new(move |request| {
            let found = routes.iter().find(|(line, _)| *line == request.line());
            found.map_or_else(Reply::not_found, |(_, reply)| reply.clone())
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// Discovers the server, and checks that no request could change its state or make it generate.
    pub fn discover(&self) -> Target {
        let target = discover(&self.remote, None).unwrap();
        for request in self.requests() {
            let line = request.line();
            let harmful = ["perf_metrics", "flush", "reset", "stop", "generate", "completions"];
            assert!(!harmful.iter().any(|word| line.contains(word)), "{line}");
            let asks_for_kind = target.engine == Engine::LlamaCpp && request.body == json!({});
            assert!(line.starts_with("GET ") || line.ends_with("/api/show") || asks_for_kind, "{line}");
            let is_for_dynamo = line.ends_with("/metrics") || line.contains("health");
            assert!(!is_for_dynamo || target.engine == Engine::Dynamo, "{line}");
        }
        target
    }
}

pub fn remote(url: &str) -> ServerClient {
    let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
    ServerClient { endpoint: Endpoint::parse(url).unwrap(), headers: Default::default(), client }
}

/// The engine, its version, and each model's id, context and concurrency.
pub fn key_facts(target: &Target) -> Value {
    let models =
        target.models.iter().map(|model| json!([model.id, model.context_tokens, model.max_concurrency]));
    json!([target.engine, target.version, models.collect::<Vec<_>>()])
}
