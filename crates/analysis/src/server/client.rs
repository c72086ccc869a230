//! What the client knows of a stage, for the analysis of the server's side.

/// The client's latencies, as means over the successful requests in milliseconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClientTimes {
    pub ttft: Option<f64>,
    pub e2e: Option<f64>,
    /// The mean of the requests' TPOTs.
    pub tpot: Option<f64>,
    /// The same with each request weighted by its tokens, as a histogram of the gaps between tokens gives it.
    pub pooled_tpot: Option<f64>,
    /// The time spent on tokens that came before the first text, estimated from the server's running count.
    pub held_back: f64,
    /// One round trip to the server.
    pub round_trip: f64,
}

/// The client's view of a stage and of the server that it ran on.
#[derive(Debug, Clone, Default)]
pub struct ClientView {
    pub times: ClientTimes,
    /// Seconds from the stage's first send to its last token.
    pub span_s: Option<f64>,
    /// The entries are only part of a sharded run, so the server also counts the other shards' requests.
    pub partial: bool,
    /// Many replies came in bursts.
    pub buffered: bool,
    /// The client's latencies leave out waits for the model to load, which the server's include.
    pub model_reloaded: bool,
    /// The largest share of the prompt tokens that the workload can have found in a cache. `None` where the
    /// replies have already shown more.
    pub expected_cache_share: Option<f64>,
    /// Where the load went.
    pub urls: Vec<String>,
    /// The URLs of a router's workers.
    pub workers: Vec<String>,
    /// The URL is that of a router or a gateway, whose own delay is expected.
    pub through_gateway: bool,
    /// How many requests the server says it can work on at once, and how many tokens its KV cache holds.
    pub slots: Option<f64>,
    pub kv_tokens: Option<f64>,
}

impl ClientView {
    /// Whether a metrics page is at the host and port that the load went to.
    pub(super) fn is_own_page(&self, page: &str) -> bool {
        let origin = |url: &str| url.split('/').take(3).collect::<Vec<_>>().join("/");
        self.urls.iter().any(|url| origin(url) == origin(page))
    }
}
