//! Reduces a reply's text to what is needed to compare it with another arm's.

use std::collections::HashSet;

use protocol::Texts;
use record::ReplyDigest;

const OPENING_CHARS: usize = 40;
/// A run of this many bytes, about five words, counts as a repeat if it came before.
const PHRASE_BYTES: usize = 24;
/// A reply that falls into a loop stays in it, so only its end is searched.
const SEARCHED_BYTES: usize = 2048;

/// `None` for a reply without text.
pub(crate) fn digest(Texts { reasoning, answer, tools }: &Texts) -> Option<ReplyDigest> {
    // Servers differ in the white space that they leave around reasoning.
    let text = [reasoning, answer, tools].map(|part| part.trim()).concat();
    let opening = &text[..text.char_indices().nth(OPENING_CHARS).map_or(text.len(), |(at, _)| at)];
    let phrases = text.as_bytes()[text.len().saturating_sub(SEARCHED_BYTES)..].windows(PHRASE_BYTES);
    let (count, distinct) = (phrases.len(), phrases.collect::<HashSet<_>>().len());
    (!text.is_empty()).then(|| ReplyDigest {
        opening: crc32fast::hash(opening.as_bytes()),
        whole: crc32fast::hash(text.as_bytes()),
        repeated_share: (count - distinct) as f64 / count.max(1) as f64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(answer: &str) -> Option<ReplyDigest> {
        digest(&Texts { answer: answer.into(), ..Texts::default() })
    }

    #[test]
    fn replies_that_part_late_share_their_opening() {
        let start = "é".repeat(OPENING_CHARS);
        let [a, b] = ["a", "b"].map(|end| of(&format!("{start}{end}")).unwrap());
        assert!(a.opening == b.opening && a.whole != b.whole);
        assert_eq!((of(" Yes.\n"), of(" ")), (of("Yes."), None));
    }

    #[test]
    fn a_loop_is_repeated_text_in_any_script() {
        // 123 bytes have 100 phrases, of which three differ.
        assert_eq!(of(&"好".repeat(41)).unwrap().repeated_share, 0.97);
        assert_eq!(
            of(&(0..500).map(|number| format!("{number} ")).collect::<String>()).unwrap().repeated_share,
            0.0
        );
    }
}
