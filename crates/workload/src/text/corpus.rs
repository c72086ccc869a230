//! A fixed body of generated sentences, from which synthetic prompts are copied.
//!
//! In this module a full stop, a comma or a line's end counts as a word. Every word is one token in common vocabularies, so
//! a prompt's length is known without tokenizing it.

use std::sync::Arc;

use session::{Block, Text};

use super::words;
use crate::Filler;
use crate::random::{Purpose, Random, hash_u64};

/// Each passage opens with this many nouns, chosen to differ from those of every other passage.
pub const OPENING_WORDS: u32 = 6;

/// The number of words in which a copy can start.
const CORPUS_WORDS: usize = 1 << 15;
/// A passage is copied in runs of about this many words, each from another part of the corpus, so that long
/// prompts do not repeat each other.
const RUN_WORDS: usize = 192;
/// The number of whole sentences in such a run.
const RUN_SENTENCES: usize = 12;
/// Words are picked to keep to this mean size, so that lengths are also right on servers that estimate tokens
/// from characters.
const BYTES_PER_WORD: f64 = 5.2;
/// The size of the opening of every calibration sample.
const SAMPLE_OPENING_BYTES: usize = 36;
/// A tokenizer must have this many capitalised nouns as single tokens, or openings would vary too little.
const MIN_NOUNS: usize = 32;

/// The punctuation that follows a word without a space.
const MARKS: [char; 3] = ['.', ',', '\n'];

/// Sentence patterns. Each capital stands for a word: Starter, Determiner, Adjective, Noun, Verb, Preposition
/// or Conjunction.
const SENTENCES: [&str; 6] = [
    "S A N V D N P D A N .",
    "S N V D A N P D N , C D N V D N .",
    "S N P D A N V D A N .",
    "S A N V D N , C D A N V D N .",
    "S N V D N P D N P D A N .",
    "S A N P D N V D A N P D N .",
];
/// The same for code and the output of tools. Tokenizers join a symbol with a mark or a symbol beside it, each in
/// its own way. So symbols stand between spaces, and lines end in a word.
const CODE: [&str; 8] = [
    "function N ( N , N ) do \n local N = N [ N ] + N \n return N \n end \n",
    "if N == N then \n N = N ( N , N ) or N \n else \n return false \n end \n",
    "for N in N ( N ) do \n N [ N ] = N * N \n end \n",
    "from N import N , N \n import N as N \n",
    "# D A N V D N \n let N = new N ( N ) && N \n",
    "error : A N P N / N / N \n at N ( N ) in N \n",
    "test N : : N P A N -> ok \n test N : : N -> failed \n",
    "- N = N ( N ) - N \n + N = N ( N , N ) - N \n",
];

/// The last sentence of a prompt. It gets longer replies from servers that do not support `ignore_eos`.
fn closing(filler: Filler) -> &'static str {
    match filler {
        Filler::Prose => " Please write one very long story about this.",
        Filler::Code => " Please write one very long program for this.",
    }
}

/// The words of [`closing`], without its full stop.
const CLOSING_WORDS: usize = 8;
/// Shorter prompts get no closing sentence.
const MIN_WORDS_FOR_CLOSING: usize = 32;

/// Selects a passage of synthetic content. One seed gives the same start at any length.
#[derive(Debug, Clone, Copy)]
pub struct PassageSeed {
    /// Differs between runs and stages.
    pub key: u64,
    /// Differs between the passages of one key.
    pub serial: u64,
}

impl PassageSeed {
    /// An endless sequence of indexes below `count`.
    ///
    /// The first few encode `serial` in base `count`, lowest digit first, so that passages diverge as early
    /// as possible. Any `count` consecutive serial numbers all differ in their first index.
    pub fn picks(self, count: usize) -> impl Iterator<Item = usize> {
        let count = count.max(1) as u64;
        let (mut state, mut rest) = (self.key, self.serial);
        std::iter::repeat_with(move || {
            let pick = (hash_u64(state, 0) % count + rest % count) % count;
            (state, rest) = (hash_u64(state, pick + 1), rest / count);
            pick as usize
        })
    }
}

/// Counts the tokens of a text.
type TokenCounter<'a> = &'a dyn Fn(&str) -> Option<u32>;

/// The sentences, with the offsets that are needed to copy any number of words.
#[derive(Clone)]
pub struct Corpus {
    filler: Filler,
    block: Arc<Block>,
    /// The byte offset of each word, including its leading space, and then the end of the text.
    starts: Vec<u32>,
    /// The index of each sentence's first word.
    sentences: Vec<u32>,
    nouns: Vec<&'static str>,
    /// Nouns with a capital, for the very start of a text.
    openers: Vec<String>,
    /// Whether the closing sentence is one token a word, and so can be used.
    has_closing: bool,
    /// How many words a punctuation mark counts as: 1 or 0.
    words_per_mark: usize,
}

impl Corpus {
    /// Builds a corpus of the words that are one token under `count`, or of all words without it. `None` if
    /// too few words qualify.
    pub fn new(filler: Filler, count: Option<TokenCounter>) -> Option<Self> {
        let base = count.and_then(|count| count("the"));
        let adds_tokens = |text: &str, tokens: usize| {
            count.is_none_or(|count| count(&format!("the{text}")) == base.map(|base| base + tokens as u32))
        };
        let single_tokens = |list: &'static str| -> Vec<_> {
            list.split(' ').filter(|word| adds_tokens(&format!(" {word}"), 1)).collect()
        };
        let lists = [
            ('S', single_tokens(words::STARTERS)),
            ('D', single_tokens(words::DETERMINERS)),
            ('A', single_tokens(words::ADJECTIVES)),
            ('V', single_tokens(words::VERBS)),
            ('P', single_tokens(words::PREPOSITIONS)),
            ('C', single_tokens(words::CONJUNCTIONS)),
            ('N', single_tokens(words::NOUNS)),
        ];
        let nouns = lists[6].1.clone();
        let openers: Vec<_> = nouns
            .iter()
            .map(|noun| noun[..1].to_ascii_uppercase() + &noun[1..])
            .filter(|opener| count.is_none_or(|count| count(opener) == Some(1)))
            .collect();
        let enough = openers.len() >= MIN_NOUNS && lists.iter().all(|(_, list)| !list.is_empty());
        let is_single_token = |slot: &str| match slot.starts_with(MARKS) && slot.len() == 1 {
            true => adds_tokens(slot, 1),
            false => slot.starts_with(char::is_uppercase) || adds_tokens(&format!(" {slot}"), 1),
        };
        let patterns = if filler == Filler::Code { &CODE[..] } else { &SENTENCES };
        let patterns: Vec<_> =
            patterns.iter().filter(|pattern| pattern.split(' ').all(is_single_token)).collect();
        if !(enough && !patterns.is_empty() && adds_tokens(".", 1) && adds_tokens(",", 1)) {
            return None;
        }
        let has_closing = adds_tokens(closing(filler), CLOSING_WORDS + 1) && adds_tokens(" Now", 1);
        let mut corpus = Self {
            filler,
            block: Block::new(String::new()),
            starts: vec![],
            sentences: vec![],
            nouns,
            openers,
            has_closing,
            words_per_mark: 1,
        };
        let (mut text, mut random) = (String::new(), Random::new(0, Purpose::Corpus, 0));
        while corpus.starts.len() < CORPUS_WORDS + RUN_WORDS {
            corpus.add_sentence(
                &mut text,
                patterns[random.below(patterns.len() as u64) as usize],
                &lists,
                &mut random,
            );
        }
        corpus.starts.push(text.len() as u32);
        corpus.block = Block::new(text);
        corpus.sentences.retain(|&first| (first as usize) < CORPUS_WORDS);
        Some(corpus)
    }

    /// The same corpus for a server that counts tokens by splitting at spaces, so that punctuation counts as
    /// nothing.
    pub fn with_uncounted_punctuation(&self) -> Self {
        let is_word =
            |start: &u32| self.block.text().as_bytes().get(*start as usize).is_none_or(|&byte| byte == b' ');
        let starts: Vec<_> = self.starts.iter().copied().filter(is_word).collect();
        let new_index = |&first: &u32| starts.partition_point(|&start| start < self.starts[first as usize]);
        let sentences = self.sentences.iter().map(new_index).filter(|first| first + RUN_WORDS < starts.len());
        Self {
            sentences: sentences.map(|first| first as u32).collect(),
            starts,
            words_per_mark: 0,
            ..self.clone()
        }
    }

    fn add_sentence(
        &mut self,
        text: &mut String,
        pattern: &str,
        lists: &[(char, Vec<&str>)],
        random: &mut Random,
    ) {
        self.sentences.push(self.starts.len() as u32);
        for slot in pattern.split(' ') {
            let above_mean_size = text.len() as f64 > self.starts.len() as f64 * BYTES_PER_WORD;
            self.starts.push(text.len() as u32);
            let Some((_, list)) = lists.iter().find(|(name, _)| slot.starts_with(*name)) else {
                if slot.len() > 1 || !slot.starts_with(MARKS) {
                    text.push(' ');
                }
                text.push_str(slot);
                continue;
            };
            let [one, other] = [(); 2].map(|()| list[random.below(list.len() as u64) as usize]);
            text.push(' ');
            text.push_str(if (one.len() < other.len()) == above_mean_size { one } else { other });
        }
    }

    /// Appends exactly `words` words of `seed`. With `ask_for_long_reply`, they end in [`closing`] if there is room.
    pub fn write(&self, out: &mut Text, seed: PassageSeed, words: usize, ask_for_long_reply: bool) {
        let has_closing = ask_for_long_reply && self.has_closing && words >= MIN_WORDS_FOR_CLOSING;
        let mut remaining = if has_closing { words - CLOSING_WORDS - 2 * self.words_per_mark } else { words };

        let opening = remaining.min(OPENING_WORDS as usize);
        let choices = if out.is_empty() { self.openers.len() } else { self.nouns.len() };
        seed.picks(choices).take(opening).for_each(|pick| self.write_noun(out, pick));
        remaining -= opening;
        if remaining > 0 {
            out.push_str(".");
            remaining -= self.words_per_mark;
        }
        let mut state = hash_u64(seed.key, seed.serial);
        while remaining > 0 {
            state = hash_u64(state, 0);
            let sentence = (state % self.sentences.len() as u64) as usize;
            let first = self.sentences[sentence] as usize;
            let full_run =
                self.sentences.get(sentence + RUN_SENTENCES).map_or(RUN_WORDS, |&end| end as usize - first);
            let run = full_run.min(remaining);
            out.push_run(&self.block, self.starts[first] as usize..self.starts[first + run] as usize);
            remaining -= run;
        }
        if has_closing {
            // Two punctuation marks in a row would merge into one token.
            match out.last_char().is_some_and(|last| !last.is_ascii_alphabetic()) {
                true => out.push_str(if self.words_per_mark > 0 { " Now" } else { "" }),
                false => out.push_str("."),
            }
            out.push_str(closing(self.filler));
        }
    }

    /// The size of the first `words` words of a text that [`write`](Self::write) made.
    pub fn bytes_of_start(&self, text: &str, words: usize) -> usize {
        let bytes = text.as_bytes();
        let starts_word = |&at: &usize| match bytes[at] {
            b' ' => true,
            byte => {
                self.words_per_mark > 0 && MARKS.contains(&byte.into()) && bytes[at - 1].is_ascii_alphabetic()
            }
        };
        (1..text.len()).filter(starts_word).nth(words.saturating_sub(1)).unwrap_or(text.len())
    }

    /// A text of `words` words for calibration. Only its opening depends on `key`, and that always has the
    /// same size, so the result of calibration does not vary by chance.
    pub fn sample(&self, words: usize, key: u64) -> String {
        let opening = words.min(OPENING_WORDS as usize);
        let mut text = Text::default();
        for attempt in 0.. {
            text = Text::default();
            self.write(&mut text, PassageSeed { key: hash_u64(key, attempt), serial: 0 }, opening, false);
            if text.len() == SAMPLE_OPENING_BYTES || opening == words {
                break;
            }
        }
        for done in (opening..words).step_by(CORPUS_WORDS) {
            text.push_str(&self.block.text()[..self.starts[CORPUS_WORDS.min(words - done)] as usize]);
        }
        text.to_string()
    }

    /// Appends the noun that `pick` selects, with a capital if it starts the text.
    pub fn write_noun(&self, out: &mut Text, pick: usize) {
        if out.is_empty() {
            out.push_str(&self.openers[pick % self.openers.len()]);
        } else {
            out.push_str(" ");
            out.push_str(self.nouns[pick % self.nouns.len()]);
        }
    }

    /// How many different prompts of `words` words there can be.
    pub fn distinct_prompts(&self, words: usize) -> u64 {
        (self.openers.len() as u64).saturating_pow(words.min(OPENING_WORDS as usize) as u32)
    }
}
