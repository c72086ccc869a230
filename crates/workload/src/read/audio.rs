//! Reads the recordings of a transcription workload: one row for each file, with its length and its reference text.

use std::io::{self, Cursor};
use std::path::Path;

use itertools::Itertools;
use record::{Nanos, catch_panic};
use session::Clip;
use symphonia::core::errors::Error as AudioError;
use symphonia::core::formats::TrackType;
use symphonia::core::io::MediaSourceStream;

use super::content::extension;
use super::error::ReadError;
use super::folder;
use super::format::Format;
use super::review::Table;
use super::transcripts::Transcripts;
use crate::clips::{Clips, changeable_samples};
use crate::facts::Facts;
use crate::row::{Origin, Row, RowTurn};
use crate::rows::Rows;
use crate::spool::{ReadBuffer, Spool};
use crate::{Error, Spec};

/// Over eight hours of 16 kHz WAV. Hosted APIs take 25 MB.
const MAX_CLIP_BYTES: u64 = 1 << 30;
/// The endings of the files that are taken from a folder.
const EXTENSIONS: [&str; 11] =
    ["wav", "flac", "mp3", "mpga", "ogg", "oga", "opus", "m4a", "mp4", "webm", "mka"];
/// Each container as Symphonia names it, with its usual ending and media type.
const CONTAINERS: [(&str, &str, &str); 6] = [
    ("wave", "wav", "audio/wav"),
    ("flac", "flac", "audio/flac"),
    ("mp3", "mp3", "audio/mpeg"),
    ("ogg", "ogg", "audio/ogg"),
    ("isomp4", "m4a", "audio/mp4"),
    ("matroska", "webm", "audio/webm"),
];
const FORMATS: &str = "WAV, FLAC, MP3, Ogg, M4A or WebM";

/// Reads and checks a recording, or those of a folder.
pub fn audio(path: &Path, spec: &Spec) -> Result<(Table, Clips), Error> {
    let (files, others) = match path.is_dir() {
        true => {
            let (mut found, mut links) = folder::list(path).map_err(|error| error.with_path(path, &[]))?;
            // Hugging Face's cache holds links to its files.
            links.retain(|link| link.is_file());
            found.append(&mut links);
            found.sort();
            found.into_iter().partition(|file| EXTENSIONS.contains(&&*extension(file)))
        }
        false => (vec![path.to_owned()], Vec::new()),
    };
    if files.is_empty() {
        return Err(Error::in_file(path, format!("the folder holds no {FORMATS} files")));
    }
    let transcripts = Transcripts::new(&others)?;
    let (mut clips, mut records, mut offsets, mut with_reference) =
        (Clips::default(), Spool::default(), Vec::new(), 0);
    let temporary = |error| ReadError::temporary_file(error).with_path(path, &[]);
    for (index, file) in (0..).zip(&files) {
        let mut clip = read_clip(file).map_err(|message| Error::in_file(file, message))?;
        if spec.cold && changeable_samples(&clip.bytes).is_none() {
            return Err(Error::in_file(file, "--cold can change only 16-bit WAV files"));
        }
        clip.reference = transcripts.of(file)?;
        with_reference += usize::from(clip.reference.is_some());
        let row = Row {
            origin: Origin { file: index, line: 1, row: index + 1 },
            id: file.file_name().map(|name| name.to_string_lossy().into()),
            turns: vec![RowTurn { clip: Some(clips.push(clip).map_err(temporary)?), ..RowTurn::default() }],
            ..Row::default()
        };
        offsets.push(records.push(&row).map_err(temporary)?);
    }
    let (mut rows, mut facts, mut buffer) =
        (Rows::new(records, Vec::new()), Facts::default(), ReadBuffer::default());
    for offset in offsets {
        facts.add(&rows.push(None, offset, &mut buffer).map_err(temporary)?);
    }
    rows.decode_if_few();
    let notice = (1..files.len()).contains(&with_reference).then(|| {
        let (path, all) = (path.display(), files.len());
        format!("{path}: {with_reference} of {all} recordings have a reference text, and only those have a word error rate.")
    });
    Ok((Table { rows, facts, format: Format::Audio, files, notices: Vec::from_iter(notice) }, clips))
}

fn read_clip(file: &Path) -> Result<Clip, String> {
    let unreadable = |error: io::Error| ReadError::unreadable(error).message;
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_CLIP_BYTES {
        return Err(format!("a recording is a plain file of at most {} GiB", MAX_CLIP_BYTES >> 30));
    }
    let bytes = std::fs::read(file).map_err(unreadable)?;
    let measured = catch_panic(|| measure(&bytes)).unwrap_or(Err(AudioError::DecodeError("it is damaged")));
    let (container, length) = measured.map_err(|error| format!("it cannot be read as {FORMATS}: {error}"))?;
    let known = CONTAINERS.iter().find(|(name, ..)| *name == container);
    let &(_, extension, media_type) = known.ok_or_else(|| format!("it is {container}, and not {FORMATS}"))?;
    if length <= Nanos::ZERO {
        return Err("it holds no audio".into());
    }
    Ok(Clip { extension, media_type, bytes: bytes.into(), length, reference: None })
}

/// The container's name, and the length of the audio that is really there. A header may state none, or a wrong one.
fn measure(bytes: &[u8]) -> Result<(&'static str, Nanos), AudioError> {
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let mut reader = symphonia::default::get_probe().probe(
        &Default::default(),
        stream,
        Default::default(),
        Default::default(),
    )?;
    let no_track = || AudioError::DecodeError("it has no audio track");
    let track = reader.first_track(TrackType::Audio).ok_or_else(no_track)?;
    let without_padding = track.padding.and(track.num_frames).map_or(f64::INFINITY, |frames| frames as f64);
    let (track, time_base) = (track.id, track.time_base.ok_or_else(no_track)?);
    let packets = std::iter::from_fn(|| match reader.next_packet() {
        Err(AudioError::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => None,
        other => other.transpose(),
    });
    let packets: Vec<_> = packets
        .filter_ok(|packet| packet.track_id == track)
        .map_ok(|packet| [packet.pts.get() as f64, packet.dur.get() as f64, packet.data.len() as f64])
        .try_collect()?;
    let total = |part: usize| packets.iter().map(|packet| packet[part]).sum::<f64>();
    let container = reader.format_info().short_name;
    let ticks = match (container, &packets[..]) {
        // Where the header states no size, the last packet claims a full one's duration.
        ("wave", [[_, ticks, bytes], ..]) => total(2) * ticks / bytes.max(1.0),
        // Its packets have a start and need have no duration.
        ("matroska", [[first, ..], .., [last, ..]]) => {
            (last - first) * packets.len() as f64 / (packets.len() - 1) as f64
        }
        // Its packets hold the silence that the encoder added at both ends.
        ("mp3", _) => total(1).min(without_padding),
        _ => total(1),
    };
    let seconds = ticks * f64::from(time_base.numer.get()) / f64::from(time_base.denom.get());
    Ok((container, Nanos::from_secs_f64(seconds)))
}
