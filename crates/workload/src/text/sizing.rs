//! How many words make a prompt of a given length, from a tokenizer or from the server's own counts.

use std::sync::{Arc, LazyLock};

use super::corpus::{Corpus, Passage};
use crate::Tokenizer;
use crate::random::mix;

/// Counts outside this range come from a server that does not count. Byte-level models need about 5.
const PLAUSIBLE_TOKENS_PER_WORD: std::ops::RangeInclusive<f64> = 0.4..=8.0;

static COMMON: LazyLock<Arc<Corpus>> =
    LazyLock::new(|| Arc::new(Corpus::new(None).expect("with no tokenizer, no word is left out")));

/// Turns token counts into text. It is cheap to clone and holds no tokenizer. A full stop or a comma counts as
/// a word, and the default takes a word for a token, which holds for most models.
#[derive(Clone, Default)]
pub struct Sizing {
    /// In place of the common one.
    corpus: Option<Arc<Corpus>>,
    exact: bool,
    tokens_per_word: Option<f64>,
    template_tokens: Option<u32>,
}

impl Sizing {
    /// Makes prompts that `tokenizer` encodes to exactly the asked length. A vocabulary with too few English
    /// words gets close instead, and [`is_exact`](Self::is_exact) says so.
    pub fn exact(tokenizer: &Tokenizer) -> Self {
        let count = |text: &str| tokenizer.count(text);
        let holds = |corpus: &Corpus| {
            let mut text = String::new();
            corpus.write(&mut text, Passage { key: 0, serial: 0 }, 100, false);
            corpus.write(&mut text, Passage { key: 1, serial: 0 }, 400, true);
            count(&text) == Some(500)
        };
        match Corpus::new(Some(&count)).filter(holds) {
            Some(corpus) => Self {
                corpus: Some(Arc::new(corpus)),
                exact: true,
                tokens_per_word: Some(1.0),
                ..Self::default()
            },
            None => Self {
                template_tokens: None,
                ..Self::learn(&[16, 4000].map(|words| (words, count(&Self::sample(words, 0)))))
            },
        }
    }

    /// A text of `words` words for the server to count. Its opening follows from `nonce` and `words`.
    pub fn sample(words: u32, nonce: u64) -> String {
        COMMON.sample(words as usize, mix(nonce, words.into()))
    }

    /// Fits a line through `(words, counted tokens)` of two or more samples, all counted the same way. Its slope
    /// is the tokens a word, and the rest is the chat template. Absent, constant or absurd counts give the default.
    pub fn learn(samples: &[(u32, Option<u32>)]) -> Self {
        let counted = samples.iter().filter_map(|&(words, tokens)| Some((words, tokens.filter(|&n| n > 0)?)));
        let sizing = Self::through(counted.clone());
        if sizing.tokens_per_word.is_none_or(|slope| slope == 1.0) {
            return sizing;
        }
        // Simulated servers tend to split at spaces. Such counts can be met exactly, by leaving marks uncounted.
        let spaced =
            counted.map(|(words, tokens)| (Self::sample(words, 0).split(' ').count() as u32, tokens));
        let rests: Vec<_> = spaced.clone().map(|(words, tokens)| tokens.checked_sub(words)).collect();
        match rests.iter().all(|rest| rest.is_some() && *rest == rests[0]) {
            true => Self { corpus: Some(Arc::new(COMMON.with_free_marks())), ..Self::through(spaced) },
            false => sizing,
        }
    }

    fn through(points: impl Iterator<Item = (u32, u32)>) -> Self {
        let points: Vec<_> = points.map(|(words, tokens)| (f64::from(words), f64::from(tokens))).collect();
        let mean = |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
        let (words, tokens) = (mean(&|point| point.0), mean(&|point| point.1));
        let slope = mean(&|(x, y)| (x - words) * (y - tokens)) / mean(&|(x, _)| (x - words) * (x - words));
        // A token or two of difference is an odd word, and would otherwise be scaled up into every prompt.
        let slope = if (slope - 1.0).abs() < 0.016 { 1.0 } else { slope };
        let template = tokens - slope * words;
        if !PLAUSIBLE_TOKENS_PER_WORD.contains(&slope) || template < -16.0 * slope {
            return Self::default();
        }
        Self {
            tokens_per_word: Some(slope),
            template_tokens: Some(template.round() as u32),
            ..Self::default()
        }
    }

    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// `None` where nothing was learned.
    pub fn tokens_per_word(&self) -> Option<f64> {
        self.tokens_per_word
    }

    /// What the server added to each sample; known only after [`learn`](Self::learn).
    pub fn template_tokens(&self) -> Option<u32> {
        self.template_tokens
    }

    pub(crate) fn corpus(&self) -> &Corpus {
        self.corpus.as_deref().unwrap_or_else(|| &COMMON)
    }

    pub(crate) fn words(&self, tokens: u32) -> usize {
        ((f64::from(tokens) / self.tokens_per_word.unwrap_or(1.0)).round() as usize).max(1)
    }
}
