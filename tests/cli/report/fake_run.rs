//! Run folders with known contents, made without a server.

use record::*;
use store::RunFolder;

use crate::support::Scratch;

/// Half a minute past noon on 1 March 2025.
pub const ORIGIN: i64 = 1_740_830_430_000_000_000;

pub fn ms(ms: i64) -> Nanos {
    Nanos::from_millis(ms)
}

/// A run of one stage at concurrency 2.
pub struct FakeRun {
    pub info: RunInfo,
    pub stage: StageRecord,
    pub entries: Vec<Entry>,
}

impl FakeRun {
    pub fn new(id: &str) -> Self {
        let plan = StagePlan::new(0, "m", Api::Chat, Load::Concurrency(2));
        let end = StageEnd { at: ms(10_000), stop: Stop::Done, client: ClientHealth::default() };
        Self {
            info: RunInfo { format: FORMAT, id: id.into(), origin_unix_ns: ORIGIN, ..RunInfo::default() },
            stage: StageRecord { plan, started: ms(0), end: Some(end), error: None },
            entries: Vec::new(),
        }
    }

    /// Two requests, sent at 0 and 1 s with a TTFT of 100 and 300 ms, and one that failed.
    pub fn small(id: &str) -> Self {
        let mut run = Self::new(id).reply(0, 0, 100).reply(1, 1000, 300);
        let failure = Outcome::Failed(Failure::new(ErrorKind::Http(500), "overloaded"));
        let request = RequestRecord { sent: Some(ms(500)), ..RequestRecord::new(plan(2), ms(500), failure) };
        run.entries.push(Entry::Request(Exchange { request, chunks: vec![] }));
        run
    }

    /// Adds a request of 64 prompt tokens, with 11 output tokens that come 10 ms apart.
    pub fn reply(mut self, index: u64, sent_ms: i64, ttft_ms: i64) -> Self {
        let chunk = |position: i64| Chunk {
            at: ms(sent_ms + ttft_ms + 10 * position),
            read_lag_us: Some(20),
            tokens: None,
            kind: ChunkKind::Answer,
            shared_read: false,
        };
        let usage = |tokens| Some(Count { tokens, source: TokenSource::Usage });
        let request = RequestRecord {
            sent: Some(ms(sent_ms)),
            ended: chunk(10).at,
            input_tokens: usage(64),
            output_tokens: usage(11),
            ..RequestRecord::new(plan(index), ms(sent_ms), Outcome::Ok)
        };
        self.entries.push(Entry::Request(Exchange { request, chunks: (0..11).map(chunk).collect() }));
        self
    }

    /// Leaves the folder as a client does that is killed before it writes its results.
    pub fn crash(&self, scratch: &Scratch, name: &str) {
        let folder = RunFolder::create(scratch.path(name)).unwrap();
        folder.write_info(&self.info).unwrap();
        let begun = Entry::Stage(StageRecord { end: None, ..self.stage.clone() });
        let ended = self.stage.end.map(|_| Entry::Stage(self.stage.clone()));
        let mut entries = [&begun].into_iter().chain(&self.entries).chain(&ended);
        entries.try_for_each(|entry| folder.journal().append(entry)).unwrap();
    }

    /// Leaves a finished run folder.
    pub fn save(&self, scratch: &Scratch, name: &str) {
        self.crash(scratch, name);
        scratch.call(&format!("report {name}")).exits(0);
    }
}

/// The plan of a request that is a conversation of its own.
pub fn plan(index: u64) -> Planned {
    Planned { index, conversation: index, turns: 1, ..Planned::default() }
}

#[track_caller]
pub fn assert_near(value: &serde_json::Value, expected: f64) {
    assert!(value.as_f64().is_some_and(|value| (value - expected).abs() < 1e-6), "{value} is not {expected}");
}
