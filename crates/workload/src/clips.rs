//! The recordings of a transcription workload, kept in a temporary file until each is sent.

use std::io;

use session::{Clip, WavHeader};

use crate::rows::own_file;
use crate::spool::{ReadBuffer, Spool};

/// A clip is made new in the lowest bit of this many of its first samples, which nobody can hear.
const CHANGED_SAMPLES: usize = u64::BITS as usize;

#[derive(Default)]
pub struct Clips {
    bytes: Spool,
    /// Each without its bytes, and with their offset and size.
    stored: Vec<(Clip, u64, usize)>,
}

impl Clips {
    /// Returns its index.
    pub fn push(&mut self, clip: Clip) -> io::Result<u32> {
        let (offset, size) = (self.bytes.push_bytes(&clip.bytes)?, clip.bytes.len());
        self.stored.push((Clip { bytes: Default::default(), ..clip }, offset, size));
        Ok(self.stored.len() as u32 - 1)
    }

    /// With a `salt` it differs from the same clip with any other, if its format allows that.
    pub fn get(&self, index: u32, salt: Option<u64>) -> Clip {
        let (clip, offset, size) = &self.stored[index as usize];
        let mut bytes =
            own_file(self.bytes.bytes(*offset, *size, &mut ReadBuffer::default()).map(<[u8]>::to_vec));
        if let Some((salt, start)) = salt.zip(changeable_samples(&bytes)) {
            for (bit, low_byte) in bytes[start..].iter_mut().step_by(2).take(CHANGED_SAMPLES).enumerate() {
                *low_byte ^= (salt >> bit) as u8 & 1;
            }
        }
        Clip { bytes: bytes.into(), ..clip.clone() }
    }

    /// The index of the shortest.
    pub fn shortest(&self) -> Option<u32> {
        (0..).zip(&self.stored).min_by_key(|(_, (clip, ..))| clip.length).map(|(index, _)| index)
    }
}

/// The offset of the samples of a 16-bit WAV file. No other format can be changed without decoding it.
pub fn changeable_samples(file: &[u8]) -> Option<usize> {
    WavHeader::read(file).ok().filter(|header| header.bits_per_sample == 16).map(|header| header.bytes)
}
