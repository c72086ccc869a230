//! Turns the bytes of a text file into UTF-8, however an editor, a shell or a spreadsheet saved it.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// The encoding of a text that starts with `head`: UTF-8 or UTF-16, with or without a byte-order mark, or
/// Windows-1252.
pub fn encoding_of(head: &[u8]) -> &'static Encoding {
    let (valid_utf8, rest) = head.split_at(Encoding::utf8_valid_up_to(head));
    // The detector crates do not recognise UTF-16 without a mark, and can mistake Windows-1252 for another code
    // page: `chardetng` reads "£5" as "Ł5".
    match head {
        _ if let Some((marked, _)) = Encoding::for_bom(head) => marked,
        // Two Latin characters, or the start of a comment, a section or a quoted name, which may go on in any script.
        [1..=255, 0, 1..=255, 0, ..] | [b'#' | b';' | b'[' | b'"', 0, _, 1..=255, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] | [0, b'#' | b';' | b'[' | b'"', 1..=255, ..] => UTF_16BE,
        // The first character beyond ASCII is not UTF-8.
        _ if !rest.is_empty() && valid_utf8.is_ascii() => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// The text of a whole file, without its byte-order mark. Invalid sequences become U+FFFD.
///
/// Valid UTF-8 is used in place, as a copy would double the memory for a large file.
pub fn decode_text(mut bytes: Vec<u8>) -> String {
    let encoding = encoding_of(&bytes);
    if encoding != UTF_8 {
        return encoding.decode_with_bom_removal(&bytes).0.into_owned();
    }
    bytes.drain(..Encoding::for_bom(&bytes).map_or(0, |(_, length)| length));
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let forms: [&[u8]; 7] = [
            b"{\xc3\xa9",
            b"\xef\xbb\xbf{\xc3\xa9",
            b"\xff\xfe{\0\xe9\0",
            b"\xfe\xff\0{\0\xe9",
            b"{\0\xe9\0",
            b"\0{\0\xe9",
            b"{\xe9",
        ];
        assert_eq!(forms.map(|bytes| decode_text(bytes.to_vec())), ["{é"; 7]);
    }

    #[test]
    fn unmarked_utf16_may_open_with_a_comment_in_any_script() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(decode_text(utf16("#世界\nrate = 5", to_bytes)), "#世界\nrate = 5");
        }
    }

    #[test]
    fn windows_1252_is_not_taken_for_another_code_page() {
        assert_eq!(decode_text(b"It costs \xa35".to_vec()), "It costs £5");
        assert_eq!(decode_text(b"10 \xb5s\n".to_vec()), "10 µs\n");
    }

    #[test]
    fn a_bad_byte_in_utf8_spoils_only_itself() {
        assert_eq!(decode_text(b"caf\xc3\xa9 \xff!".to_vec()), "café \u{fffd}!");
    }

    #[test]
    fn truncated_utf16_ends_in_a_replacement_character() {
        assert_eq!(decode_text([utf16("aa", u16::to_le_bytes), vec![b'b']].concat()), "aa\u{fffd}");
    }

    #[test]
    fn utf8_is_not_copied() {
        for bytes in ["café", "\u{feff}café"].map(Vec::from) {
            let address = bytes.as_ptr();
            let text = decode_text(bytes);
            assert_eq!((text.as_ptr(), &*text), (address, "café"));
        }
    }
}
