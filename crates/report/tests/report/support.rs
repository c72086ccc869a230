//! Builds the entries of made-up runs. The unit tests of the live display use this file too.

use record::*;

pub fn stage(index: u32, model: &str, load: Load) -> StageRecord {
    let plan = StagePlan {
        input_tokens: Some("100".into()),
        output_tokens: Some("41".into()),
        ..StagePlan::new(index, model, Api::Chat, load)
    };
    StageRecord { plan, started: Nanos::ZERO, end: None, error: None }
}

pub fn request(stage: u32, index: u64, sent_ms: i64, outcome: Outcome) -> RequestRecord {
    let plan = Planned { stage, index, conversation: index, turns: 1, ..Planned::default() };
    let sent = Nanos::from_millis(sent_ms);
    RequestRecord { sent: Some(sent), ..RequestRecord::new(plan, sent, outcome) }
}

/// A reply of `tokens` chunks, `gap_ms` apart.
pub fn reply(stage: u32, index: u64, sent_ms: i64, ttft_ms: i64, gap_ms: i64, tokens: u32) -> Exchange {
    let chunk = |place: u32| Chunk {
        at: Nanos::from_millis(sent_ms + ttft_ms + gap_ms * i64::from(place)),
        read_lag_us: Some(50),
        tokens: None,
        kind: ChunkKind::Answer,
        shared_read: false,
    };
    let usage = |tokens| Some(Count { tokens, source: TokenSource::Usage });
    let request = RequestRecord {
        ended: chunk(tokens - 1).at,
        input_tokens: usage(100),
        output_tokens: usage(tokens),
        answer_chars: tokens * 4,
        finish_reason: Some("length".into()),
        ..request(stage, index, sent_ms, Outcome::Ok)
    };
    Exchange { request, chunks: (0..tokens).map(chunk).collect() }
}

pub fn gauges(stage: u32, at_ms: i64, queued: f64, kv_use: f64) -> Entry {
    let sample = |(quantity, value): (Quantity, f64)| Sample {
        name: quantity.as_str().into(),
        labels: "{}".into(),
        le: None,
        value,
        quantity: Some(quantity),
    };
    let samples = [(Quantity::Running, 2.0), (Quantity::Queued, queued), (Quantity::KvCacheUse, kv_use)];
    Entry::Scrape(Scrape {
        stage,
        moment: Moment::During,
        at: Nanos::from_millis(at_ms),
        source: "http://localhost:8000/metrics".into(),
        samples: Ok(samples.map(sample).into()),
    })
}
