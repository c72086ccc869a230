//! The little of a request that every benchmark tool records: its lengths and three times.

/// A streamed reply that had at least one token. Its times count from any origin that its load shares.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TimedRequest {
    pub sent_ms: f64,
    pub first_ms: f64,
    pub last_ms: f64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// As the server reported them.
    pub cached_tokens: Option<u32>,
    /// The leading tokens that an earlier request had sent too.
    pub shared_tokens: u32,
    /// Those are the history of its own session.
    pub continues: bool,
}

/// The requests of one stage, in the order of their sends.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TimedLoad {
    pub label: String,
    pub model: String,
    /// Each request was sent when another had ended.
    pub is_closed_loop: bool,
    /// The tool did not record when requests were sent, so each one's times count from its own send.
    pub lacks_send_times: bool,
    pub requests: Vec<TimedRequest>,
}

impl TimedRequest {
    const MAX_INPUT_TOKENS: u32 = 10_000_000;
    const MAX_OUTPUT_TOKENS: u32 = 200_000;
    /// The longest that it may take: a day.
    const MAX_MS: f64 = 8.64e7;

    fn is_possible(&self) -> bool {
        let times = [self.first_ms - self.sent_ms, self.last_ms - self.first_ms];
        times.iter().all(|ms| (0.0..Self::MAX_MS).contains(ms))
            && (1..=Self::MAX_INPUT_TOKENS).contains(&self.input_tokens)
            && (1..=Self::MAX_OUTPUT_TOKENS).contains(&self.output_tokens)
    }
}

impl TimedLoad {
    /// Takes those of `requests` whose times and lengths are possible, and puts them in order.
    pub fn with_requests(self, requests: impl IntoIterator<Item = TimedRequest>) -> Self {
        let mut requests: Vec<_> = requests.into_iter().filter(TimedRequest::is_possible).collect();
        requests.sort_by(|a, b| a.sent_ms.total_cmp(&b.sent_ms));
        Self { requests, ..self }
    }
}
