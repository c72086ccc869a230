//! A recording to transcribe, and the header of a WAV file or stream.

use std::sync::Arc;

use bytes::Bytes;
use record::Nanos;

/// What a speech encoder makes of a second of audio. It is Whisper's rate, which is the highest of the usual ones.
const TOKENS_PER_SECOND: f64 = 50.0;

/// One audio file.
#[derive(Debug, Clone, PartialEq)]
pub struct Clip {
    /// The usual ending of its format's files, by which servers recognise the format.
    pub extension: &'static str,
    pub media_type: &'static str,
    pub bytes: Bytes,
    pub length: Nanos,
    /// What is said in it, if that is known.
    pub reference: Option<Arc<str>>,
}

impl Clip {
    /// A guess, on the high side, at the tokens that a model makes of it.
    pub fn estimate_tokens(&self) -> u64 {
        (self.length.secs() * TOKENS_PER_SECOND) as u64
    }
}

/// What a WAV header says of the samples after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WavHeader {
    /// The size of the header, which is the offset of the first sample.
    pub bytes: usize,
    /// Never 0.
    pub bytes_per_s: u32,
    pub bits_per_sample: u16,
}

/// Why some bytes give no [`WavHeader`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WavError {
    /// They may be the start of one.
    TooShort,
    NotWav,
    Damaged,
}

impl WavHeader {
    /// Reads the header at the start of `bytes`. Its sizes of the file and of the samples are ignored, as a stream
    /// cannot know them.
    pub fn read(bytes: &[u8]) -> Result<Self, WavError> {
        let may_have =
            |at: usize, tag: &[u8]| bytes.iter().skip(at).zip(tag).all(|(found, wanted)| found == wanted);
        if !((may_have(0, b"RIFF") || may_have(0, b"RF64")) && may_have(8, b"WAVE")) {
            return Err(WavError::NotWav);
        }
        let four =
            |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk::<4>).copied().ok_or(WavError::TooShort);
        let (mut at, mut format) = (12, None);
        loop {
            let (tag, size) = (four(at)?, u32::from_le_bytes(four(at + 4)?) as usize);
            at += 8;
            match &tag {
                b"data" => {
                    let (bytes_per_s, bits_per_sample) = format.ok_or(WavError::Damaged)?;
                    return Ok(Self { bytes: at, bytes_per_s, bits_per_sample });
                }
                b"fmt " if size >= 16 => {
                    let [_, _, low, high] = four(at + 12)?;
                    let bytes_per_s = u32::from_le_bytes(four(at + 8)?);
                    format = (bytes_per_s > 0).then_some((bytes_per_s, u16::from_le_bytes([low, high])));
                }
                _ => {}
            }
            // A chunk is padded to an even size.
            at += size + size % 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_past_other_chunks_and_only_once_it_is_whole() {
        let header = b"RIFF\xff\xff\xff\xffWAVEJUNK\x03\0\0\0abc\0fmt \x10\0\0\0\x01\0\x02\0\x80\x3e\0\0\0\xfa\0\0\x04\0\x10\0data\0\0\0\0";
        assert_eq!(
            WavHeader::read(header),
            Ok(WavHeader { bytes: 56, bytes_per_s: 64_000, bits_per_sample: 16 })
        );
        (0..header.len())
            .for_each(|cut| assert_eq!(WavHeader::read(&header[..cut]), Err(WavError::TooShort)));
        assert_eq!(WavHeader::read(b"RIFF\0\0\0\0WEBP"), Err(WavError::NotWav));
        assert_eq!(WavHeader::read(b"RIFF\0\0\0\0WAVEdata\0\0\0\0"), Err(WavError::Damaged));
    }
}
