//! A small sample run with a distinct value in each field, and helpers that write and read run folders.

use std::fs;
use std::path::Path;

use record::*;
use tokometer_store::{Records, RunFolder};

pub fn info() -> RunInfo {
    RunInfo { format: FORMAT, id: "sample".into(), salt: "salt".into(), ..RunInfo::default() }
}

pub fn stage(ended: bool) -> StageRecord {
    let plan = StagePlan {
        requests: Some(3),
        input_tokens: Some("64".into()),
        ..StagePlan::new(
            0,
            "m",
            Api::Chat,
            Load::Rate { rate: 0.1 + 0.2, arrival: ArrivalProcess::Gamma(0.5), ramp_to: None },
        )
    };
    let end = StageEnd { at: Nanos::from_millis(900), stop: Stop::Done, client: ClientHealth::default() };
    StageRecord { plan, started: Nanos(1), end: ended.then_some(end), error: None }
}

pub fn plan(index: u64) -> Planned {
    Planned { index, conversation: index, turns: 1, ..Planned::default() }
}

/// Sent at 100 ms, with `chunks` tokens 10 ms apart from 150 ms.
pub fn reply(index: u64, chunks: u32) -> Exchange {
    let chunk = |position: u32| Chunk {
        at: Nanos::from_millis(150 + 10 * i64::from(position)),
        read_lag_us: position.is_multiple_of(2).then_some(position),
        tokens: (position == 1).then_some(1),
        kind: ChunkKind::ALL[position as usize % 3],
        shared_read: position == 2,
    };
    let request = RequestRecord {
        sent: Some(Nanos::from_millis(100)),
        ended: chunk(chunks).at,
        output_tokens: Some(Count { tokens: chunks, source: TokenSource::Chunks }),
        ..RequestRecord::new(plan(index), Nanos::from_millis(99), Outcome::Ok)
    };
    Exchange { request, chunks: (0..chunks).map(chunk).collect() }
}

fn timing() -> ServerTiming {
    ServerTiming {
        id: Some("7".into()),
        phases_ms: [(Phase::Queue, 0.1), (Phase::Prefill, 20.5), (Phase::Unexplained, -0.25)].into(),
        kv_transfer_bytes: Some(u64::MAX),
        context_server: Some("ctx".into()),
        generation_server: Some(String::new()),
        broken: vec![BrokenRule { rule: "order".into(), example: "\"2\" > 1".into() }],
    }
}

/// A request with every field set that format 1 has.
fn full() -> Exchange {
    let mut full = reply(0, 5);
    full.request = RequestRecord {
        plan: Planned {
            conversation: 11,
            turn: 12,
            turns: 13,
            class: Some("chat".into()),
            adapter: Some("lora".into()),
            input_tokens: Some(14),
            output_tokens: Some(15),
            shared_tokens: Some(16),
            repeated: true,
            replica: 17,
            ..plan(0)
        },
        slot_wait: Nanos(18),
        upload: None,
        connect: Some(Nanos(19)),
        client_stall: Nanos(20),
        input_tokens: Some(Count { tokens: u32::MAX, source: TokenSource::Usage }),
        reasoning_tokens: Some(Count { tokens: 2, source: TokenSource::Tokenizer }),
        cached_tokens: Some(21),
        reasoning_chars: 22,
        answer_chars: 23,
        finish_reason: Some("length".into()),
        reply_id: Some("世界".into()),
        server: Some(Box::new(timing())),
        ..full.request
    };
    full
}

fn scrape(samples: Result<Vec<Sample>, String>) -> Entry {
    Entry::Scrape(Scrape {
        stage: 0,
        moment: Moment::During,
        at: Nanos(30),
        source: "/metrics".into(),
        samples,
    })
}

/// The sample run. The fixtures hold exactly these entries, so they must not change.
pub fn entries() -> Vec<Entry> {
    let bucket = Sample {
        name: "ttft_bucket".into(),
        labels: r#"{"model":"m"}"#.into(),
        le: Some(f64::INFINITY),
        value: 3.0,
        quantity: Some(Quantity::TtftSeconds),
    };
    let raw = Sample { name: "other".into(), labels: "{}".into(), le: None, value: -0.5, quantity: None };
    let failed = Outcome::Failed(Failure::new(ErrorKind::Http(429), "slow\0down"));
    let mut warmup = reply(0, 1);
    warmup.request.plan.warmup = true;
    warmup.request.server = Some(Box::default());
    vec![
        Entry::Stage(stage(false)),
        Entry::Request(warmup),
        scrape(Ok(vec![bucket, raw])),
        scrape(Ok(vec![])),
        Entry::Request(full()),
        Entry::Timing { stage: 0, timing: timing() },
        scrape(Err(String::new())),
        Entry::Request(Exchange { request: RequestRecord::new(plan(1), Nanos(-5), failed), chunks: vec![] }),
        Entry::Request(reply(2, 3)),
        Entry::Stage(stage(true)),
    ]
}

/// A run folder as a crash leaves it, with `entries` in its journal.
pub fn crashed(folder: &Path, entries: &[Entry]) {
    let folder = RunFolder::create(folder).unwrap();
    folder.write_info(&info()).unwrap();
    entries.iter().try_for_each(|entry| folder.journal().append(entry)).unwrap();
}

pub fn drain(records: &mut Records) -> Vec<Entry> {
    std::iter::from_fn(|| records.next_entry().unwrap()).collect()
}

/// The sorted names of everything directly inside `folder`.
pub fn file_names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn read(folder: &Path) -> Vec<Entry> {
    drain(&mut Records::open(folder).unwrap())
}

/// Replaces the folder's journal with Parquet files.
pub fn seal(folder: &Path) {
    let mut records = Records::open(folder).unwrap().sealing();
    drain(&mut records);
    records.seal(|| Ok(())).unwrap();
}
