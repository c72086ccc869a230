//! Reads journals of format 1. This module is frozen: its types describe files that already exist.
//!
//! Each entry is its length, its CRC-32 and its `postcard` encoding. The length and the checksum are
//! little-endian `u32`s. The encoding is positional, so the order of the fields and variants below is the format.
//! No frame can be found after a damaged one, so reading stops there.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Loss, body};

const FRAME_HEADER: usize = 8;

pub struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
}

impl<R: BufRead> Reader<R> {
    /// `input` starts after the file's header.
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new() }
    }

    pub fn next(&mut self, loss: &mut Loss) -> io::Result<Option<record::Entry>> {
        self.fill(FRAME_HEADER)?;
        let Ok([a, b, c, d, checksum @ ..]) = <[u8; FRAME_HEADER]>::try_from(self.buffer.as_slice()) else {
            loss.torn_bytes += self.buffer.len() as u64;
            return Ok(None);
        };
        let (length, checksum) = (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes(checksum));
        self.fill(length)?;
        if length == 0 || self.buffer.len() < length || crc32fast::hash(&self.buffer) != checksum {
            // An entry that is whole before its stated end was not cut off: its length is damaged.
            let overlong = self.buffer.len() < length
                && postcard::take_from_bytes::<Entry>(&self.buffer).is_ok_and(|(_, rest)| {
                    crc32fast::hash(&self.buffer[..self.buffer.len() - rest.len()]) == checksum
                });
            let (rest, all_zeros) = self.skip_rest()?;
            let bytes = (FRAME_HEADER + self.buffer.len()) as u64 + rest;
            if all_zeros && !overlong {
                loss.torn_bytes += bytes;
            } else {
                loss.add_damage(bytes);
            }
            return Ok(None);
        }
        let entry = convert::<Entry, _>(&self.buffer);
        entry.map(Some).ok_or_else(|| io::Error::other("it holds an entry that is not of format 1"))
    }

    /// Reads up to `length` bytes. Memory follows what the file holds, not what a damaged length claims.
    fn fill(&mut self, length: usize) -> io::Result<()> {
        self.buffer.clear();
        self.input.by_ref().take(length as u64).read_to_end(&mut self.buffer).map(drop)
    }

    /// How many bytes were left, and whether all of them were zeros.
    fn skip_rest(&mut self) -> io::Result<(u64, bool)> {
        let (mut bytes, mut all_zeros) = (0, true);
        while let rest @ [_, ..] = self.input.fill_buf()? {
            let length = rest.len();
            all_zeros &= rest.iter().all(|&byte| byte == 0);
            bytes += length as u64;
            self.input.consume(length);
        }
        Ok((bytes, all_zeros))
    }
}

/// Decodes a type of format 1, and turns it into today's by the names of its fields and variants.
///
/// Whatever lets today's types read an older journal of format 2, such as `#[serde(default)]` on a new field,
/// therefore serves format 1 too, with no change here.
fn convert<Old: Serialize + DeserializeOwned, New: DeserializeOwned>(bytes: &[u8]) -> Option<New> {
    body::from_named(&body::to_named(&postcard::from_bytes::<Old>(bytes).ok()?).ok()?)
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Stage(StageRecord),
    Sent { plan: Planned, due: i64, at: i64 },
    Request(Exchange),
    Scrape(Scrape),
    Timing { stage: u32, timing: ServerTiming },
}

#[derive(Serialize, Deserialize)]
struct StageRecord {
    plan: StagePlan,
    started: i64,
    end: Option<StageEnd>,
    error: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StagePlan {
    index: u32,
    model: String,
    api: Api,
    streamed: bool,
    load: Load,
    max_in_flight: Option<u32>,
    requests: Option<u64>,
    duration: Option<i64>,
    input_tokens: Option<String>,
    output_tokens: Option<String>,
    repeat: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Api {
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
    OllamaChat,
    OllamaGenerate,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Load {
    Concurrency(u32),
    Rate { rate: f64, arrival: Arrival, ramp_to: Option<f64> },
    Replay,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Arrival {
    Poisson,
    Constant,
    Gamma(f64),
}

#[derive(Serialize, Deserialize)]
struct StageEnd {
    at: i64,
    stop: Stop,
    client: ClientHealth,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stop {
    Done,
    Interrupted,
    Decided,
    TokenBudget,
    StorageFailed,
}

#[derive(Serialize, Deserialize)]
struct ClientHealth {
    workers: u32,
    busy: f64,
}

#[derive(Serialize, Deserialize)]
struct Planned {
    stage: u32,
    index: u64,
    warmup: bool,
    conversation: u64,
    turn: u32,
    turns: u32,
    class: Option<String>,
    adapter: Option<String>,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    shared_tokens: Option<u32>,
    repeated: bool,
    replica: u32,
}

#[derive(Serialize, Deserialize)]
struct Exchange {
    request: RequestRecord,
    chunks: Vec<Chunk>,
}

#[derive(Serialize, Deserialize)]
struct RequestRecord {
    plan: Planned,
    outcome: Outcome,
    due: i64,
    sent: Option<i64>,
    ended: i64,
    slot_wait: i64,
    connect: Option<i64>,
    client_stall: i64,
    input_tokens: Option<Count>,
    output_tokens: Option<Count>,
    reasoning_tokens: Option<Count>,
    cached_tokens: Option<u32>,
    reasoning_chars: u32,
    answer_chars: u32,
    finish_reason: Option<String>,
    reply_id: Option<String>,
    server: Option<Box<ServerTiming>>,
}

#[derive(Serialize, Deserialize)]
enum Outcome {
    Ok,
    Failed(Failure),
    Cancelled,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    kind: ErrorKind,
    message: String,
}

#[derive(Serialize, Deserialize)]
enum ErrorKind {
    Http(u16),
    Connect,
    Timeout,
    StreamError,
    Malformed,
    Incomplete,
    Empty,
    Client,
}

#[derive(Serialize, Deserialize)]
struct Count {
    tokens: u32,
    source: TokenSource,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TokenSource {
    Usage,
    Tokenizer,
    Chunks,
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    at: i64,
    read_lag_us: Option<u32>,
    tokens: Option<u16>,
    kind: ChunkKind,
    shared_read: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChunkKind {
    Reasoning,
    Answer,
    Tool,
}

#[derive(Serialize, Deserialize)]
struct ServerTiming {
    id: Option<String>,
    phases_ms: BTreeMap<Phase, f64>,
    kv_transfer_bytes: Option<u64>,
    context_server: Option<String>,
    generation_server: Option<String>,
    broken: Vec<BrokenRule>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Load,
    Routing,
    Preprocessing,
    Queue,
    Prefill,
    Relay,
    DecodeQueue,
    KvTransfer,
    Postprocessing,
    Decode,
    Inference,
    Unexplained,
}

#[derive(Serialize, Deserialize)]
struct BrokenRule {
    rule: String,
    example: String,
}

#[derive(Serialize, Deserialize)]
struct Scrape {
    stage: u32,
    moment: Moment,
    at: i64,
    source: String,
    samples: Result<Vec<Sample>, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Moment {
    Before,
    During,
    After,
}

#[derive(Serialize, Deserialize)]
struct Sample {
    name: String,
    labels: String,
    le: Option<f64>,
    value: f64,
    quantity: Option<Quantity>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quantity {
    Running,
    Queued,
    KvCacheUse,
    PrefixHits,
    PrefixQueries,
    Preemptions,
    DraftTokens,
    AcceptedTokens,
    InputTokens,
    OutputTokens,
    Requests,
    TtftSeconds,
    ItlSeconds,
    E2eSeconds,
    QueueSeconds,
    PowerWatts,
    EnergyJoules,
    QueuedOrPrefilling,
    PrefixMisses,
    CachedTokens,
    PrefixHitRate,
    SpeculativeAcceptance,
    TpotSeconds,
    PrefillSeconds,
    DecodeSeconds,
    GpuUse,
    GpuMemoryBytes,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many variants, counted from the first, today's type accepts. Zeros fill any fields.
    fn converted<Old: Serialize + DeserializeOwned, New: DeserializeOwned>() -> usize {
        let encoded = |index: u8| [[index].as_slice(), &[0; 64]].concat();
        (0..100).map_while(|index| convert::<Old, New>(&encoded(index))).count()
    }

    #[test]
    fn every_variant_of_format_1_is_still_known() {
        assert_eq!(converted::<Entry, record::Entry>(), 5);
        assert_eq!(converted::<Api, record::Api>(), 7);
        assert_eq!(converted::<Load, record::Load>(), 3);
        assert_eq!(converted::<Arrival, record::ArrivalProcess>(), 3);
        assert_eq!(converted::<Stop, record::Stop>(), 5);
        assert_eq!(converted::<Outcome, record::Outcome>(), 3);
        assert_eq!(converted::<ErrorKind, record::ErrorKind>(), 8);
        assert_eq!(converted::<TokenSource, record::TokenSource>(), 3);
        assert_eq!(converted::<ChunkKind, record::ChunkKind>(), 3);
        assert_eq!(converted::<Phase, record::Phase>(), 12);
        assert_eq!(converted::<Moment, record::Moment>(), 3);
        assert_eq!(converted::<Quantity, record::Quantity>(), 27);
    }
}
