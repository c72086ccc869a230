//! Whole journals: damaged, cut short, and written by other versions.

use std::io::Cursor;
use std::path::Path;

use record::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::chunks::PackedChunks;
use super::{Item, Loss, MAGIC, Reader, body, frame, header};
use crate::error::Result;

const FORMAT_1: &[u8] = include_bytes!("../../tests/store/data/format-1/crashed/journal.bin");

fn sent(index: u64) -> Entry {
    Entry::Sent { plan: Planned { index, ..Planned::default() }, due: Nanos(5), at: Nanos(7) }
}

fn request(chunks: Vec<Chunk>) -> Entry {
    let request = RequestRecord::new(Planned::default(), Nanos(5), Outcome::Ok);
    Entry::Request(Exchange { request, chunks })
}

/// A chunk of a stream that starts after a second, with a token each 10 ms.
fn chunk(index: i64) -> Chunk {
    let at = Nanos::from_millis(1000 + 10 * index);
    Chunk { at, read_lag_us: Some(20), tokens: None, kind: ChunkKind::Answer, shared_read: false }
}

fn scrape(samples: u32) -> Entry {
    let sample = |index: u32| Sample {
        name: format!("vllm:histogram_{}_seconds_bucket", index / 20).into(),
        labels: r#"{"engine":"0","model_name":"meta-llama/Llama-3.1-8B-Instruct"}"#.into(),
        le: Some(f64::from(index % 20) / 8.0),
        value: f64::from(index * 37),
        quantity: None,
    };
    let samples = Ok((0..samples).map(sample).collect());
    Entry::Scrape(Scrape { stage: 0, moment: Moment::Before, at: Nanos(1), source: "/m".into(), samples })
}

fn framed(entry: &Entry) -> Vec<u8> {
    let (kind, body) = body::encode(entry).unwrap();
    frame::encode(kind, &body).unwrap()
}

/// Entries of every kind of frame, their journal, and the offsets of its frames and of its end.
fn small_journal() -> (Vec<Entry>, Vec<u8>, Vec<usize>) {
    let entries = vec![sent(0), request(vec![chunk(0), chunk(1)]), scrape(2), sent(1)];
    let mut bytes = header();
    let mut offsets = vec![bytes.len()];
    for entry in &entries {
        bytes.extend(framed(entry));
        offsets.push(bytes.len());
    }
    (entries, bytes, offsets)
}

fn read(bytes: &[u8]) -> Result<(Vec<Entry>, Loss)> {
    let mut reader = Reader::new(Path::new("journal"), Cursor::new(bytes.to_vec()))?;
    let items = std::iter::from_fn(|| reader.next().transpose()).collect::<Result<Vec<_>>>()?;
    let entry = |item| if let Item::Entry(entry) = item { entry } else { panic!("{item:?}") };
    let entries = items.into_iter().map(entry).collect();
    Ok((entries, reader.loss))
}

fn read_frames(frames: &[Vec<u8>]) -> (Vec<Entry>, Loss) {
    read(&[header(), frames.concat()].concat()).unwrap()
}

fn flipped(bytes: &[u8], bit: usize) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    changed[bit / 8] ^= 1 << (bit % 8);
    changed
}

fn torn(bytes: usize) -> Loss {
    Loss { torn_bytes: bytes as u64, ..Loss::default() }
}

fn damaged(bytes: usize) -> Loss {
    Loss { damaged_ranges: 1, damaged_bytes: bytes as u64, ..Loss::default() }
}

#[test]
fn a_flipped_bit_loses_its_frame_and_no_other() {
    let (entries, bytes, offsets) = small_journal();
    for (index, frame) in offsets.windows(2).enumerate() {
        let mut others = entries.clone();
        others.remove(index);
        let expected = (others, damaged(frame[1] - frame[0]));
        for bit in frame[0] * 8..frame[1] * 8 {
            assert_eq!(read(&flipped(&bytes, bit)).unwrap(), expected, "bit {bit}");
        }
    }
}

#[test]
fn a_flipped_bit_in_the_header_is_an_error_that_says_so() {
    let (_, bytes, offsets) = small_journal();
    for bit in 0..offsets[0] * 8 {
        assert!(read(&flipped(&bytes, bit)).unwrap_err().reason.contains("header is damaged"), "bit {bit}");
    }
}

#[test]
fn a_journal_cut_at_any_byte_keeps_its_whole_entries() {
    let (entries, bytes, offsets) = small_journal();
    for cut in 0..=bytes.len() {
        let whole = offsets[1..].iter().filter(|&&end| end <= cut).count();
        let extra = cut.saturating_sub(offsets[whole]);
        assert_eq!(read(&bytes[..cut]).unwrap(), (entries[..whole].to_vec(), torn(extra)), "{cut}");
        if cut >= offsets[0] {
            let padded = [&bytes[..cut], &[0; 50]].concat();
            assert_eq!(read(&padded).unwrap(), (entries[..whole].to_vec(), torn(extra + 50)), "{cut}");
        }
    }
    assert_eq!(read(&[0; 100]).unwrap(), (vec![], torn(100)));
}

#[test]
fn damage_and_a_torn_tail_are_counted_apart() {
    let (entries, bytes, offsets) = small_journal();
    let changed = flipped(&bytes[..offsets[3] + 9], (offsets[2] + 20) * 8);
    let loss = Loss { torn_bytes: 9, ..damaged(offsets[3] - offsets[2]) };
    assert_eq!(read(&changed).unwrap(), (entries[..2].to_vec(), loss));
    assert_eq!(read(&[bytes.as_slice(), b"appended"].concat()).unwrap(), (entries, damaged(8)));
}

#[test]
fn a_block_of_zeros_loses_only_the_frames_that_it_touches() {
    let (entries, mut bytes, offsets) = small_journal();
    bytes[..offsets[1] + 10].fill(0);
    assert_eq!(read(&bytes).unwrap(), (entries[2..].to_vec(), damaged(offsets[2])));
}

#[test]
fn a_newer_format_and_another_file_are_refused() {
    let newer = [MAGIC.as_slice(), &[5, 0, 0, 0]].concat();
    assert!(read(&newer).unwrap_err().reason.contains("format 5"));
    assert!(read(b"Dear diary, today was a good day").unwrap_err().reason.contains("not a Tokometer"));
}

/// `Entry` as a later version might have it, with a new variant first and a new field in the middle of `Sent`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it mirrors `Entry`")]
enum LaterEntry {
    Pause {
        at: Nanos,
    },
    Sent {
        plan: Planned,
        #[serde(default)]
        upload: Vec<Nanos>,
        due: Nanos,
        at: Nanos,
    },
}

fn later_sent(upload: Vec<Nanos>) -> LaterEntry {
    LaterEntry::Sent { plan: Planned::default(), upload, due: Nanos(5), at: Nanos(7) }
}

fn named(kind: u8, value: &impl Serialize) -> Vec<u8> {
    frame::encode(kind, &body::to_named(value).unwrap()).unwrap()
}

#[test]
fn a_new_field_reads_both_ways() {
    let later = named(body::ENTRY, &later_sent(vec![Nanos(6)]));
    assert_eq!(read_frames(&[later]), (vec![sent(0)], Loss::default()));

    let today = framed(&sent(0));
    let mut frames = frame::Reader::new(today.as_slice());
    let (_, bytes) = frames.next(&mut Loss::default()).unwrap().unwrap();
    assert_eq!(body::from_named(bytes), Some(later_sent(vec![])));
}

#[test]
fn a_new_field_of_a_request_record_reads_both_ways() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct LaterRequest {
        #[serde(default)]
        download: Option<Nanos>,
        #[serde(flatten)]
        today: RequestRecord,
    }
    #[derive(Serialize, Deserialize)]
    struct LaterExchange {
        request: LaterRequest,
        chunks: PackedChunks,
    }
    let chunks = vec![chunk(0), chunk(1)];
    let today = RequestRecord::new(Planned::default(), Nanos(5), Outcome::Ok);

    let later = LaterExchange {
        request: LaterRequest { download: Some(Nanos(6)), today: today.clone() },
        chunks: PackedChunks::pack(&chunks).unwrap(),
    };
    let expected = (vec![request(chunks.clone())], Loss::default());
    assert_eq!(read_frames(&[named(body::REQUEST, &later)]), expected);

    let (_, bytes) = body::encode(&request(chunks.clone())).unwrap();
    let later: LaterExchange = body::from_named(&bytes).unwrap();
    assert_eq!(later.request, LaterRequest { download: None, today });
    assert_eq!(later.chunks.unpack(), Some(chunks));
}

/// A request's frame with the given columns. `serde_bytes` takes an array of numbers for bytes.
fn with_columns(chunks: serde_json::Value) -> Vec<u8> {
    let request = RequestRecord::new(Planned::default(), Nanos(5), Outcome::Ok);
    named(body::REQUEST, &json!({"request": request, "chunks": chunks}))
}

#[test]
fn a_new_chunk_column_is_ignored_and_a_missing_one_has_its_default() {
    // A gap is a zigzag varint, so 6 means 3.
    let columns = json!({"count": 2, "gap": [6, 2], "logprob": [9, 9], "kinds": ["tool"]});
    let expected = |at| Chunk { at: Nanos(at), read_lag_us: None, kind: ChunkKind::Tool, ..chunk(0) };
    assert_eq!(read_frames(&[with_columns(columns)]).0, [request(vec![expected(3), expected(4)])]);
}

#[test]
fn an_unknown_kind_or_variant_is_skipped_and_counted() {
    let frames = [
        named(200, &sent(0)),
        named(body::ENTRY, &LaterEntry::Pause { at: Nanos(1) }),
        with_columns(json!({"count": 1, "gap": [2], "kinds": ["smell"]})),
        framed(&sent(1)),
    ];
    assert_eq!(read_frames(&frames), (vec![sent(1)], Loss { unknown_entries: 3, ..Loss::default() }));
}

#[test]
fn a_crafted_body_exhausts_neither_memory_nor_the_stack() {
    // `{"Sent": {"x": [[[…`
    let nested = [b"\x81\xA4Sent\x81\xA1x".as_slice(), &[0x91; 100_000]].concat();
    let frames = [
        frame::encode(body::ENTRY, &nested).unwrap(),
        // Snappy's header, claiming 4 GiB.
        frame::encode(body::COMPRESSED_ENTRY, &[0xFF, 0xFF, 0xFF, 0xFF, 0x0F]).unwrap(),
        with_columns(json!({"count": u64::MAX, "kinds": ["answer"]})),
        with_columns(json!({"count": 1, "gap": [2], "kinds": ["answer"], "kind": [1]})),
        with_columns(json!({"count": 2, "gap": [2, 2], "kinds": ["answer"], "shared_read": [1]})),
    ];
    assert_eq!(read_frames(&frames), (vec![], Loss { unknown_entries: 5, ..Loss::default() }));
}

#[test]
fn chunks_at_the_limits_of_their_fields_read_back() {
    let entry = request(vec![
        Chunk { at: Nanos::MAX, read_lag_us: None, ..chunk(0) },
        Chunk { at: Nanos(i64::MIN), read_lag_us: Some(0), kind: ChunkKind::Tool, ..chunk(0) },
        Chunk { read_lag_us: Some(u32::MAX), tokens: Some(u16::MAX), shared_read: true, ..chunk(0) },
        chunk(0),
    ]);
    assert_eq!(read_frames(&[framed(&entry)]).0, [entry]);
}

#[test]
fn chunks_and_samples_stay_small_journal() {
    let size = |count| framed(&request((0..count).map(chunk).collect())).len();
    // Four bytes for the gap and two for the lag, and 1 in 254 for the stuffing. Format 1 took ten.
    assert!(size(2000) - size(1000) <= 6000 + 6000 / 254 + 1);
    // A sample's name and labels alone are some 95 bytes.
    assert!(framed(&scrape(2000)).len() < 2000 * 25);
}

#[test]
fn a_journal_of_format_1_is_read_as_far_as_a_cut_or_damage() {
    // The fixture's first two frames end at these offsets.
    let (first, second) = (62, 130);
    let kept = read(FORMAT_1).unwrap().0[..1].to_vec();
    for position in first..second {
        assert_eq!(read(&FORMAT_1[..position]).unwrap(), (kept.clone(), torn(position - first)));
        let changed = flipped(FORMAT_1, position * 8 + 7);
        assert_eq!(read(&changed).unwrap(), (kept.clone(), damaged(FORMAT_1.len() - first)));
    }
    assert_eq!(read(&[&FORMAT_1[..first], &[0; 99]].concat()).unwrap(), (kept, torn(99)));
}
