//! Text that came from a file or a server: reading it, and showing it.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// A text file as editors, shells and spreadsheets save it.
///
/// UTF-8 or UTF-16, with or without a byte order mark; failing those, Windows-1252.
pub fn decode_text(bytes: Vec<u8>) -> String {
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

/// `text` as one line that is safe to print: control characters and bidirectional overrides are escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => shown.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// At most the first `chars` characters of `text`, with an ellipsis where it was cut.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_sequence_is_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\r\n世\u{202e}"), "a\\u{1b}[2J\\r 世\\u{202e}");
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!([excerpt("世界好", 2), excerpt("世界", 2)], ["世界…", "世界"]);
    }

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
        assert_eq!(forms.map(|bytes| decode_text(bytes.to_vec())), ["{é"; 6]);
    }
}
