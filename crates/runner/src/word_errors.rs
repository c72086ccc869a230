//! Counts the words in which a transcript differs from its reference text.

use record::WordErrors;

/// The comparison takes time for each pair of words, so longer texts are compared in this many at a time.
const MAX_WORDS: usize = 20_000;

pub(crate) fn word_errors(reference: &str, transcript: &str) -> WordErrors {
    let (reference, transcript) = (words(reference), words(transcript));
    let part =
        |words: &[u32], start: usize| words.iter().copied().skip(start).take(MAX_WORDS).collect::<Vec<_>>();
    let starts = (0..reference.len().max(transcript.len())).step_by(MAX_WORDS);
    let errors: usize = starts
        .map(|start| strsim::generic_levenshtein(&part(&reference, start), &part(&transcript, start)))
        .sum();
    WordErrors { errors: errors as u32, reference_words: reference.len() as u32 }
}

/// A checksum of each word, without letter case and punctuation. In a script without spaces each character is a word.
fn words(text: &str) -> Vec<u32> {
    let mut spaced = String::with_capacity(text.len());
    for letter in text.to_lowercase().chars() {
        match letter {
            '\'' | '’' => {}
            // Thai, Japanese kana and Chinese characters.
            '\u{e01}'..='\u{e4e}' | '\u{3041}'..='\u{30fa}' | '\u{3400}'..='\u{9fff}' => {
                spaced.extend([' ', letter, ' '])
            }
            // Latin, general, Devanagari, Arabic and East Asian punctuation.
            '\u{a1}'..='\u{bf}'
            | '\u{2010}'..='\u{205e}'
            | '।'
            | '،'
            | '؟'
            | '\u{3001}'..='\u{3003}'
            | '\u{3008}'..='\u{3011}'
            | '・'
            | '\u{ff01}'..='\u{ff0f}'
            | '\u{ff1a}'..='\u{ff20}' => spaced.push(' '),
            _ => spaced.push(if letter.is_ascii_punctuation() { ' ' } else { letter }),
        }
    }
    spaced.split_whitespace().map(|word| crc32fast::hash(word.as_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_the_words_replaced_left_out_and_added() {
        for (reference, transcript, errors, reference_words) in [
            ("IT'S A WELL KNOWN FACT", " It’s a “well-known” fact.", 0, 5),
            ("the cat sat on the mat", "a cat on the mat today", 3, 6),
            ("one two", "", 2, 2),
            ("", "thank you", 2, 0),
            ("今天天气很好。", "今天天汽很好", 1, 6),
        ] {
            assert_eq!(
                word_errors(reference, transcript),
                WordErrors { errors, reference_words },
                "{reference}"
            );
        }
    }
}
