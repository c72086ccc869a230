//! Finds a secret in a text, however it is escaped there.
//!
//! A server that echoes a key may percent-encode it, decode it, or escape it for JSON or HTML, and may do several of
//! these in turn. Rather than list those spellings, the escapes of both the text and the secret are undone.

use std::ops::Range;

use memchr::memmem;

/// Escapes are undone this many times over, for text that was quoted inside other quoted text.
const MAX_LAYERS: usize = 5;
/// If a text was cut short within a secret, what is left of it is found from this length on.
const MIN_PREFIX_BYTES: usize = 8;
/// The length of the longest escape, such as `&#x10FFFF;`.
const MAX_ESCAPE_BYTES: usize = 10;
const ELLIPSIS: &[u8] = "…".as_bytes();

/// `secret` as it is, and with each layer of escapes undone.
pub(crate) fn spellings(secret: &str) -> impl Iterator<Item = Vec<u8>> {
    [secret.as_bytes().to_vec()].into_iter().chain(layers(secret).map(|layer| layer.bytes))
}

/// The parts of `text` that spell any of `spellings`, in order. Parts that touch are joined.
pub(crate) fn find(text: &str, spellings: &[Vec<u8>]) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = matches(text.as_bytes(), spellings).collect();
    for Layer { bytes, origins } in layers(text) {
        found.extend(matches(&bytes, spellings).map(|part| origins[part.start]..origins[part.end]));
    }
    found.sort_by_key(|part| part.start);
    let mut joined: Vec<Range<usize>> = Vec::new();
    for part in found {
        let part = text.floor_char_boundary(part.start)..text.ceil_char_boundary(part.end);
        match joined.last_mut() {
            Some(last) if part.start <= last.end => last.end = last.end.max(part.end),
            _ => joined.push(part),
        }
    }
    joined
}

fn matches(text: &[u8], spellings: &[Vec<u8>]) -> impl Iterator<Item = Range<usize>> {
    spellings.iter().flat_map(move |secret| {
        let prefix = &secret[..secret.len().min(MIN_PREFIX_BYTES)];
        // Each search resumes one byte on, as the prefix of a secret such as `aaaaaaaab` can overlap itself.
        let next_from = move |from: usize| Some(from + memmem::find(&text[from..], prefix)?);
        std::iter::successors(next_from(0), move |start| next_from(start + 1)).filter_map(move |start| {
            let len = text[start..].iter().zip(secret).take_while(|(a, b)| a == b).count();
            (len == secret.len() || is_cut(&text[start + len..])).then_some(start..start + len)
        })
    })
}

/// Whether a text was cut at the start of `rest`, or within an escape that begins there.
fn is_cut(rest: &[u8]) -> bool {
    let within = if matches!(rest, [b'%' | b'\\' | b'&', ..]) { MAX_ESCAPE_BYTES } else { 0 };
    (0..=within.min(rest.len())).any(|skipped| rest[skipped..].starts_with(ELLIPSIS))
}

/// A text with some layers of escapes undone.
struct Layer {
    bytes: Vec<u8>,
    /// Where each byte came from in the original text, and then that text's length.
    origins: Vec<usize>,
}

fn layers(text: &str) -> impl Iterator<Item = Layer> + use<> {
    let first = unescape(text.as_bytes(), |index| index);
    std::iter::successors(first, |layer| unescape(&layer.bytes, |index| layer.origins[index]))
        .take(MAX_LAYERS)
}

/// Undoes one layer of escapes; `None` if there are none.
fn unescape(text: &[u8], origin: impl Fn(usize) -> usize) -> Option<Layer> {
    (0..text.len()).find_map(|index| escape_at(&text[index..]))?;
    let (mut layer, mut index) = (Layer { bytes: Vec::new(), origins: Vec::new() }, 0);
    while index < text.len() {
        let (decoded, len) = escape_at(&text[index..]).unwrap_or((Decoded::Byte(text[index]), 1));
        match decoded {
            Decoded::Byte(byte) => layer.bytes.push(byte),
            Decoded::Char(c) => layer.bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        layer.origins.resize(layer.bytes.len(), origin(index));
        index += len;
    }
    layer.origins.push(origin(text.len()));
    Some(layer)
}

enum Decoded {
    Byte(u8),
    Char(char),
}

/// What the escape at the start of `text` stands for, and its length.
fn escape_at(text: &[u8]) -> Option<(Decoded, usize)> {
    let number = |digits: &[u8], radix| {
        let digits = std::str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
        u32::from_str_radix(digits, radix).ok()
    };
    let byte = |value: u8, len| Some((Decoded::Byte(value), len));
    match text {
        [b'+', ..] => byte(b' ', 1),
        // A server's message is put on one line, so any run of white space may have become one space.
        [b'\n' | b'\r' | b'\t', ..] | [b' ', b' ' | b'\n' | b'\r' | b'\t', ..] => {
            byte(b' ', text.len() - text.trim_ascii_start().len())
        }
        [b'%', rest @ ..] => byte(number(rest.get(..2)?, 16)? as u8, 3),
        [b'\\', b'x', rest @ ..] => byte(number(rest.get(..2)?, 16)? as u8, 4),
        [b'\\', b'u', rest @ ..] => Some((Decoded::Char(char::from_u32(number(rest.get(..4)?, 16)?)?), 6)),
        [b'\\', b'n', ..] => byte(b'\n', 2),
        [b'\\', b'r', ..] => byte(b'\r', 2),
        [b'\\', b't', ..] => byte(b'\t', 2),
        [b'\\', other, ..] if other.is_ascii_punctuation() => byte(*other, 2),
        [b'&', rest @ ..] => {
            let name = &rest[..rest.iter().take(MAX_ESCAPE_BYTES - 1).position(|&byte| byte == b';')?];
            let c = match name {
                b"amp" => '&',
                b"lt" => '<',
                b"gt" => '>',
                b"quot" => '"',
                b"apos" => '\'',
                [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
                [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
                _ => return None,
            };
            Some((Decoded::Char(c), name.len() + 2))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found<'a>(secret: &str, text: &'a str) -> Vec<&'a str> {
        find(text, &spellings(secret).collect::<Vec<_>>()).into_iter().map(|part| &text[part]).collect()
    }

    #[test]
    fn a_secret_is_found_under_any_escapes_and_nothing_beside_it() {
        for spelling in [
            "ab/c+d&é1",
            r"ab\/c+d\u0026\u00e91",
            r"ab\\\/c+d\\u0026\\u00E91",
            "ab%2Fc%2bd%26%C3%A91",
            "ab%252Fc%252Bd%2526%25C3%25A91",
            "ab&#47;c&#x2B;d&amp;é1",
            r"ab/c+d&\xc3\xa91",
            "ab/c d&é1",
        ] {
            assert_eq!(found("ab/c+d&é1", &format!("100% \\ 世 {spelling}, &x; %4")), [spelling]);
        }
        assert_eq!(found("abcd\nef++gh", "key abcd ef gh"), ["abcd ef gh"]);
        assert_eq!(found("ab%2Fcd%3D", "key ab/cd= is bad"), ["ab/cd="]);
        assert!(found("ab/c+d&é1", "ab/c+d&é2 %").is_empty());
    }

    #[test]
    fn the_start_of_a_secret_is_found_only_where_the_text_was_cut() {
        assert_eq!(found("sk-0123456789", "sk-012345… sk-012345 sk-01…"), ["sk-012345"]);
        assert_eq!(found("sk-01234/56", "sk-01234%2… sk-01234\\u00…"), ["sk-01234"; 2]);
        assert_eq!(found("aaaaaaaab", "aaaaaaaaaab"), ["aaaaaaaab"]);
    }
}
