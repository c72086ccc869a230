//! Puts bodies into checksummed frames, and finds the whole frames in a file that may be damaged.
//!
//! A frame is two markers, its contents, and one marker. The contents are a little-endian CRC-32 of the rest,
//! a kind byte and the body. They are byte-stuffed with COBS so that they never hold a marker. A reader thus
//! needs no length to find the next frame, and nothing inside a body can start one. Two markers open a frame
//! because one flipped bit can turn a byte of a body into a single marker.

use std::io::{self, BufRead, Read};

use super::Loss;

/// The byte that delimits frames. It is not zero, nor one bit away from zero, because a crash can leave zeros
/// at the end of a file.
const MARKER: u8 = 0xA5;
const OPENING: [u8; 2] = [MARKER; 2];
const OPENING_BYTES: u64 = OPENING.len() as u64;
const CHECKSUM_BYTES: usize = size_of::<u32>();
/// The limit on a frame's contents, and so on the memory that a search for the next frame takes.
pub const MAX_BYTES: usize = 256 << 20;

pub fn encode(kind: u8, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut contents = [[0; CHECKSUM_BYTES].as_slice(), &[kind], body].concat();
    let checksum = crc32fast::hash(&contents[CHECKSUM_BYTES..]);
    contents[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
    let max_length = cobs::max_encoding_length(contents.len());
    if max_length >= MAX_BYTES {
        return Err(io::Error::other("it is too large"));
    }
    let mut frame = vec![MARKER; OPENING.len() + max_length + 1];
    let length = cobs::encode_with_sentinel(&contents, &mut frame[OPENING.len()..], MARKER);
    frame.truncate(OPENING.len() + length);
    frame.push(MARKER);
    Ok(frame)
}

/// Unstuffs a frame's contents in place, and says whether their checksum is correct.
fn decode(contents: &mut Vec<u8>) -> bool {
    let Ok(length) = cobs::decode_in_place_with_sentinel(contents, MARKER) else { return false };
    contents.truncate(length);
    contents.split_first_chunk().is_some_and(|(checksum, rest)| {
        !rest.is_empty() && crc32fast::hash(rest) == u32::from_le_bytes(*checksum)
    })
}

/// The bytes between two markers, or between the last marker and the end of the file.
struct Span {
    start: u64,
    /// How many markers came directly before it, the closing one of the previous frame included.
    markers_before: u64,
    /// A marker follows it.
    closed: bool,
    /// It is longer than any frame, and only its end was kept.
    too_long: bool,
    all_zeros: bool,
}

/// Reads frames in one pass, without seeking.
pub struct Reader<R> {
    input: R,
    max_bytes: usize,
    /// The bytes of the latest span.
    buffer: Vec<u8>,
    position: u64,
    /// Every byte before this offset is either in a valid frame or already counted as lost.
    accounted_until: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, max_bytes: MAX_BYTES, buffer: Vec::new(), position: 0, accounted_until: 0 }
    }

    /// The kind and body of the next whole frame. What is skipped on the way is added to `loss`.
    pub fn next(&mut self, loss: &mut Loss) -> io::Result<Option<(u8, &[u8])>> {
        loop {
            let span = self.read_span()?;
            if !span.closed {
                self.count_tail(&span, loss);
                return Ok(None);
            }
            if span.markers_before >= OPENING_BYTES && !span.too_long && decode(&mut self.buffer) {
                loss.add_damage(span.start.saturating_sub(self.accounted_until + OPENING_BYTES));
                self.accounted_until = self.position;
                return Ok(Some((self.buffer[CHECKSUM_BYTES], &self.buffer[CHECKSUM_BYTES + 1..])));
            }
        }
    }

    /// Reads the next span that is not empty, with the marker that closes it.
    fn read_span(&mut self) -> io::Result<Span> {
        // The previous span's closing marker has been read. At the start, the file's header counts as one.
        let mut span =
            Span { start: self.position, markers_before: 1, closed: false, too_long: false, all_zeros: true };
        loop {
            self.buffer.clear();
            let read =
                self.input.by_ref().take(self.max_bytes as u64).read_until(MARKER, &mut self.buffer)?;
            self.position += read as u64;
            span.closed = self.buffer.pop_if(|byte| *byte == MARKER).is_some();
            span.all_zeros &= self.buffer.iter().all(|&byte| byte == 0);
            if span.closed && self.buffer.is_empty() && !span.too_long {
                span.markers_before += 1;
                span.start = self.position;
            } else if !span.closed && read == self.max_bytes {
                span.too_long = true;
            } else {
                return Ok(span);
            }
        }
    }

    /// Counts the bytes after the last valid frame, either as damage or as a write that a crash cut short (torn).
    fn count_tail(&mut self, last: &Span, loss: &mut Loss) {
        let opening = (last.markers_before - 1).min(OPENING_BYTES);
        let start = last.start - opening;
        let torn = if last.start == self.position {
            // The file ends in markers. Directly after a valid frame they are the start of a torn one. Otherwise they
            // end a damaged frame.
            start == self.accounted_until
        } else {
            last.all_zeros || opening == OPENING_BYTES && !self.only_closing_marker_is_wrong()
        };
        let damage_end = if torn { start } else { self.position };
        loss.add_damage(damage_end.saturating_sub(self.accounted_until));
        loss.torn_bytes += self.position - damage_end;
        self.accounted_until = self.position;
    }

    /// Whether the last span is a valid frame with another byte in place of its closing marker, and perhaps zeros
    /// after that. If so, it was damaged and not cut off.
    fn only_closing_marker_is_wrong(&mut self) -> bool {
        self.buffer.truncate(self.buffer.iter().rposition(|&byte| byte != 0).unwrap_or(0));
        decode(&mut self.buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(mut reader: Reader<impl BufRead>) -> (Vec<Vec<u8>>, Loss) {
        let mut loss = Loss::default();
        let bodies = std::iter::from_fn(|| reader.next(&mut loss).unwrap().map(|(_, body)| body.to_vec()));
        (bodies.collect(), loss)
    }

    #[test]
    fn any_body_reads_back() {
        // COBS works in blocks of 254 bytes, and treats zeros specially.
        for byte in [0, 1, MARKER, 0xFF] {
            let written: Vec<_> = (0..520).map(|length| vec![byte; length]).collect();
            let file: Vec<u8> = written.iter().flat_map(|body| encode(1, body).unwrap()).collect();
            assert!(bodies(Reader::new(file.as_slice())) == (written, Loss::default()), "{byte}");
        }
    }

    #[test]
    fn a_frame_inside_a_body_never_passes_for_one() {
        let inner = encode(1, b"forged").unwrap();
        // The second copy comes out of the stuffing as the frame itself, but with each marker one bit off.
        let stuffed = inner.iter().map(|&byte| if byte == MARKER { 1 } else { byte ^ MARKER });
        let file =
            encode(1, &inner.iter().copied().chain(stuffed).take(2 * inner.len() - 1).collect::<Vec<_>>());
        let file = file.unwrap();
        assert!(file.ends_with(&inner[OPENING.len()..]));
        for bit in 0..file.len() * 8 {
            let mut changed = file.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(bodies(Reader::new(changed.as_slice())).0, [[0; 0]; 0], "bit {bit}");
        }
    }

    #[test]
    fn a_long_stretch_of_damage_is_skipped_in_bounded_memory() {
        let frame = encode(1, b"kept").unwrap();
        for byte in [0, 7, MARKER] {
            let file = [frame.as_slice(), &[byte; 10_000], &frame].concat();
            let (mut reader, mut loss) = (Reader { max_bytes: 100, ..Reader::new(&*file) }, Loss::default());
            for _ in 0..2 {
                assert_eq!(reader.next(&mut loss).unwrap(), Some((1, b"kept".as_slice())));
            }
            assert_eq!(loss, Loss { damaged_ranges: 1, damaged_bytes: 10_000, ..Loss::default() });
            assert!(reader.buffer.capacity() <= 200);
        }
    }
}
