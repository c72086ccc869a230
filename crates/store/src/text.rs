//! Text files as editors, shells and spreadsheets save them.

use std::fs;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{At, Error, Result};
use crate::place;

const LARGEST: u64 = 2 << 30;

pub fn read(location: &Path) -> Result<String> {
    let file = place::fetch(location)?;
    if fs::metadata(&file.path).at(location, "cannot be read")?.len() > LARGEST {
        return Err(Error::new(location, "is above the limit of 2 GiB for a result file"));
    }
    Ok(decode(fs::read(&file.path).at(location, "cannot be read")?))
}

/// UTF-8 or UTF-16, with or without a byte order mark; failing those, Windows-1252.
fn decode(bytes: Vec<u8>) -> String {
    let marked = Encoding::for_bom(&bytes).map(|(encoding, _)| encoding);
    let unmarked = match bytes.as_slice() {
        [1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    };
    match marked.or(unmarked) {
        Some(encoding) => encoding.decode(&bytes).0.into_owned(),
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| WINDOWS_1252.decode(error.as_bytes()).0.into_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let forms: [&[u8]; 6] = [
            b"{\xc3\xa9",
            b"\xef\xbb\xbf{\xc3\xa9",
            b"\xff\xfe{\0\xe9\0",
            b"{\0\xe9\0",
            b"\0{\0\xe9",
            b"{\xe9",
        ];
        assert_eq!(forms.map(|bytes| decode(bytes.to_vec())), ["{é"; 6]);
    }
}
