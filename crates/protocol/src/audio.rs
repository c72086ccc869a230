//! Follows a reply's audio as it arrives: how long it is, and whether a player would have run out of it.

use record::{ErrorKind, Failure, Nanos, Playback};
use session::{WavError, WavHeader};

use crate::failure::quote;

const MAX_HEADER_BYTES: usize = 1 << 20;
/// How the formats begin whose length does not follow from their size.
const COMPRESSED_STARTS: [&[u8]; 4] = [b"ID3", b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3"];
const COMPRESSED_TYPES: [&str; 8] = ["mpeg", "mp3", "mp4", "aac", "ogg", "opus", "flac", "webm"];
/// Enough to tell those from samples.
const START_BYTES: usize = 4;

/// The size of uncompressed audio.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AudioFormat {
    /// Never 0.
    bytes_per_s: u32,
}

impl AudioFormat {
    /// One channel of 16-bit samples.
    pub fn mono(sample_rate: u32) -> Self {
        Self { bytes_per_s: sample_rate.max(1).saturating_mul(2) }
    }

    fn length_of(self, bytes: u64) -> Nanos {
        Nanos::from_secs_f64(bytes as f64 / f64::from(self.bytes_per_s))
    }
}

/// The audio of one reply so far.
#[derive(Default)]
pub(crate) struct AudioStream {
    /// The format to take if the audio has no header; `None` if it must have one.
    raw_format: Option<AudioFormat>,
    /// The format that the reply itself gave.
    pub stated_format: Option<AudioFormat>,
    is_compressed: bool,
    /// The first bytes, until it is known where the samples begin.
    start: Vec<u8>,
    /// The arrivals and sizes of pieces that were too short to tell samples from a header.
    start_arrivals: Vec<(Nanos, usize)>,
    /// Known once the samples have begun.
    format: Option<AudioFormat>,
    bytes: u64,
    pub playback: Option<Playback>,
    pub pieces: usize,
}

impl AudioStream {
    pub fn new(raw_format: Option<AudioFormat>) -> Self {
        Self { raw_format, ..Self::default() }
    }

    /// Reads a content type such as `audio/mpeg`, or `audio/pcm; rate=16000`.
    pub fn read_content_type(&mut self, content_type: &str) {
        let mut parts = content_type.split(';').map(str::trim);
        let Some(subtype) = parts.next().and_then(|name| name.strip_prefix("audio/")) else { return };
        self.is_compressed = COMPRESSED_TYPES.contains(&subtype);
        let number = |name: &str| parts.clone().find_map(|part| part.strip_prefix(name)?.parse::<u32>().ok());
        let channels = number("channels=").unwrap_or(1);
        self.stated_format = number("rate=").map(|rate| AudioFormat::mono(rate.saturating_mul(channels)));
    }

    /// Adds bytes that arrived at `at`.
    pub fn push(&mut self, bytes: &[u8], at: Nanos) -> Result<(), Failure> {
        if let Some(format) = self.format {
            self.add_samples(format, bytes.len(), at);
            return Ok(());
        }
        let unreadable = |what: String| Err(Failure::new(ErrorKind::Malformed, what));
        self.start.extend_from_slice(bytes);
        let (format, header_bytes) = match WavHeader::read(&self.start) {
            Ok(WavHeader { bytes, bytes_per_s, .. }) => {
                (*self.stated_format.insert(AudioFormat { bytes_per_s }), bytes)
            }
            Err(WavError::TooShort | WavError::NotWav) if self.start.len() < START_BYTES => {
                self.start_arrivals.push((at, bytes.len()));
                return Ok(());
            }
            Err(WavError::TooShort) if self.start.len() <= MAX_HEADER_BYTES => return Ok(()),
            Err(WavError::TooShort | WavError::Damaged) => {
                return unreadable("the WAV header is damaged".into());
            }
            _ if self.is_compressed
                || COMPRESSED_STARTS.iter().any(|start| self.start.starts_with(start)) =>
            {
                return unreadable("the audio is compressed, and only wav and pcm can be timed".into());
            }
            Err(WavError::NotWav) => match self.stated_format.or(self.raw_format) {
                Some(format) => (format, 0),
                None => return unreadable(format!("the audio has no WAV header: {}", quote(&self.start))),
            },
        };
        let mut samples = std::mem::take(&mut self.start).len() - header_bytes;
        for (at, bytes) in std::mem::take(&mut self.start_arrivals).into_iter().filter(|_| header_bytes == 0)
        {
            self.add_samples(format, bytes, at);
            samples -= bytes;
        }
        self.format = Some(format);
        self.add_samples(format, samples, at);
        Ok(())
    }

    fn add_samples(&mut self, format: AudioFormat, bytes: usize, at: Nanos) {
        if bytes == 0 {
            return;
        }
        let playback =
            self.playback.get_or_insert(Playback { first: at, length: Nanos::ZERO, underrun: Nanos::ZERO });
        // These bytes were to be played once all before them had been.
        playback.underrun = playback.underrun.max(at - playback.first - playback.length);
        self.bytes += bytes as u64;
        playback.length = format.length_of(self.bytes);
        self.pieces += 1;
    }
}
