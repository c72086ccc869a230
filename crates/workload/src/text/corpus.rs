//! A fixed run of sentences that prompts are copied from.
//!
//! Here a full stop or a comma counts as a word. Every word is one token in common vocabularies, so a prompt
//! has its length without being encoded.

use super::words;
use crate::random::{Purpose, Random, mix};

/// How many words make a passage's opening unlike any other's.
pub const OPENING_WORDS: u32 = 6;

const WORDS: usize = 1 << 15;
/// A passage jumps to another sentence after about this many words, so long prompts do not repeat each other.
const RUN: usize = 192;
/// Sentences are picked to hold this density, which keeps lengths true on servers that count letters.
const BYTES_PER_WORD: f64 = 5.2;
const SAMPLE_OPENING_BYTES: usize = 36;
const FEWEST_NOUNS: usize = 32;

/// Starter, determiner, adjective, noun, verb, preposition, conjunction.
const PATTERNS: [&str; 6] =
    ["SANVDNPDAN.", "SNVDANPDN,CDNVDN.", "SNPDANVDAN.", "SANVDN,CDANVDN.", "SNVDNPDNPDAN.", "SANPDNVDANPDN."];

/// Servers that cannot be told to fill the reply write more when the prompt asks for it.
const CLOSING: &str = " Please write one very long story about this.";
/// Without its full stop.
const CLOSING_WORDS: usize = 8;
const SHORTEST_WITH_CLOSING: usize = 32;

/// Names a stretch of synthetic content. The same passage at two lengths has the same start.
#[derive(Debug, Clone, Copy)]
pub struct Passage {
    pub key: u64,
    pub serial: u64,
}

impl Passage {
    /// Endless picks among `count` things. The first few spell the serial number, lowest digit first, so
    /// passages of one key part as early as they can: no two of any `count` in a row have the same first pick.
    pub fn picks(self, count: usize) -> impl Iterator<Item = usize> {
        let count = count.max(1) as u64;
        let (mut state, mut rest) = (self.key, self.serial);
        std::iter::repeat_with(move || {
            let pick = (mix(state, 0) % count + rest % count) % count;
            (state, rest) = (mix(state, pick + 1), rest / count);
            pick as usize
        })
    }
}

type Count<'a> = &'a dyn Fn(&str) -> Option<u32>;

#[derive(Clone)]
pub struct Corpus {
    text: String,
    /// Where each word starts, with its space, and where the last one ends.
    starts: Vec<u32>,
    /// The words that open sentences.
    sentences: Vec<u32>,
    nouns: Vec<&'static str>,
    /// Nouns with a capital, for the very start of a text.
    openers: Vec<String>,
    closes: bool,
    /// How many words a mark counts as.
    mark: usize,
}

impl Corpus {
    /// Builds it from the words that `count` makes one token of; `None` if too few are.
    pub fn new(count: Option<Count>) -> Option<Self> {
        let base = count.and_then(|count| count("the"));
        let adds = |text: &str, tokens: usize| {
            count.is_none_or(|count| count(&format!("the{text}")) == base.map(|base| base + tokens as u32))
        };
        let single = |list: &'static str| -> Vec<_> {
            list.split(' ').filter(|word| adds(&format!(" {word}"), 1)).collect()
        };
        let lists = [
            ('S', single(words::STARTERS)),
            ('D', single(words::DETERMINERS)),
            ('A', single(words::ADJECTIVES)),
            ('V', single(words::VERBS)),
            ('P', single(words::PREPOSITIONS)),
            ('C', single(words::CONJUNCTIONS)),
            ('N', single(words::NOUNS)),
        ];
        let nouns = lists[6].1.clone();
        let openers: Vec<_> = nouns
            .iter()
            .map(|noun| noun[..1].to_ascii_uppercase() + &noun[1..])
            .filter(|opener| count.is_none_or(|count| count(opener) == Some(1)))
            .collect();
        let enough = openers.len() >= FEWEST_NOUNS && lists.iter().all(|(_, list)| !list.is_empty());
        if !(enough && adds(".", 1) && adds(",", 1)) {
            return None;
        }
        let closes = adds(CLOSING, CLOSING_WORDS + 1) && adds(" Now", 1);
        let mut corpus =
            Self { text: String::new(), starts: vec![], sentences: vec![], nouns, openers, closes, mark: 1 };
        let mut random = Random::new(0, Purpose::Corpus, 0);
        while corpus.starts.len() < WORDS + RUN {
            corpus.add_sentence(&lists, &mut random);
        }
        corpus.starts.push(corpus.text.len() as u32);
        corpus.sentences.retain(|&first| (first as usize) < WORDS);
        Some(corpus)
    }

    /// The same text for a server that splits at spaces, to which a mark is part of the word before it.
    pub fn with_free_marks(&self) -> Self {
        let is_word =
            |start: &u32| self.text.as_bytes().get(*start as usize).is_none_or(|&byte| byte == b' ');
        let starts: Vec<_> = self.starts.iter().copied().filter(is_word).collect();
        let place = |&first: &u32| starts.partition_point(|&start| start < self.starts[first as usize]);
        let sentences = self.sentences.iter().map(place).filter(|first| first + RUN < starts.len());
        Self { sentences: sentences.map(|first| first as u32).collect(), starts, mark: 0, ..self.clone() }
    }

    fn add_sentence(&mut self, lists: &[(char, Vec<&str>)], random: &mut Random) {
        self.sentences.push(self.starts.len() as u32);
        for slot in PATTERNS[random.below(PATTERNS.len() as u64) as usize].chars() {
            let too_dense = self.text.len() as f64 > self.starts.len() as f64 * BYTES_PER_WORD;
            self.starts.push(self.text.len() as u32);
            let Some((_, list)) = lists.iter().find(|(name, _)| *name == slot) else {
                self.text.push(slot);
                continue;
            };
            let [one, other] = [(); 2].map(|()| list[random.below(list.len() as u64) as usize]);
            self.text.push(' ');
            self.text.push_str(if (one.len() < other.len()) == too_dense { one } else { other });
        }
    }

    /// Appends exactly `words` words of `passage`. With `last`, a long one ends in a request for a long reply.
    pub fn write(&self, out: &mut String, passage: Passage, words: usize, last: bool) {
        let closing = last && self.closes && words >= SHORTEST_WITH_CLOSING;
        let mut left = if closing { words - CLOSING_WORDS - 2 * self.mark } else { words };
        out.reserve(words * 6);

        let opening = left.min(OPENING_WORDS as usize);
        let choices = if out.is_empty() { self.openers.len() } else { self.nouns.len() };
        passage.picks(choices).take(opening).for_each(|pick| self.write_noun(out, pick));
        left -= opening;
        if left > 0 {
            out.push('.');
            left -= self.mark;
        }
        let mut state = mix(passage.key, passage.serial);
        while left > 0 {
            state = mix(state, 0);
            let sentence = (state % self.sentences.len() as u64) as usize;
            let first = self.sentences[sentence] as usize;
            let whole = self.sentences.get(sentence + RUN / 16).map_or(RUN, |&end| end as usize - first);
            let run = whole.min(left);
            out.push_str(&self.text[self.starts[first] as usize..self.starts[first + run] as usize]);
            left -= run;
        }
        if closing {
            // Two marks in a row would merge into one token.
            match out.ends_with(['.', ',']) {
                true => out.push_str(if self.mark > 0 { " Now" } else { "" }),
                false => out.push('.'),
            }
            out.push_str(CLOSING);
        }
    }

    /// `words` words to learn a server's counts from. Only the opening follows from `key`, and it always has as
    /// many letters, so what is learned does not depend on luck.
    pub fn sample(&self, words: usize, key: u64) -> String {
        let opening = words.min(OPENING_WORDS as usize);
        let mut text = String::new();
        for attempt in 0.. {
            text.clear();
            self.write(&mut text, Passage { key: mix(key, attempt), serial: 0 }, opening, false);
            if text.len() == SAMPLE_OPENING_BYTES || opening == words {
                break;
            }
        }
        for done in (opening..words).step_by(WORDS) {
            text.push_str(&self.text[..self.starts[WORDS.min(words - done)] as usize]);
        }
        text
    }

    /// Appends one word, which `pick` decides.
    pub fn write_noun(&self, out: &mut String, pick: usize) {
        if out.is_empty() {
            out.push_str(&self.openers[pick % self.openers.len()]);
        } else {
            out.push(' ');
            out.push_str(self.nouns[pick % self.nouns.len()]);
        }
    }

    /// How many different prompts of `words` words there can be.
    pub fn variety(&self, words: usize) -> u64 {
        (self.openers.len() as u64).saturating_pow(words.min(OPENING_WORDS as usize) as u32)
    }
}
