//! How many words make a prompt of a given length, from a tokenizer or from the server's own counts.

use std::sync::{Arc, LazyLock};

use super::corpus::{Corpus, PassageSeed};
use crate::random::hash_u64;
use crate::{Filler, Tokenizer};

/// A ratio outside this range means that the server's counts are not real. Byte-level models have about 5.
const PLAUSIBLE_TOKENS_PER_WORD: std::ops::RangeInclusive<f64> = 0.4..=8.0;

/// A fitted slope this close to 1 is taken as 1. The difference comes from an unusual word or two in a sample,
/// and would otherwise be scaled up into every prompt.
const UNIT_SLOPE_TOLERANCE: f64 = 0.016;
/// A fitted intercept below this many words means that the counts do not lie on a line.
const MIN_INTERCEPT_WORDS: f64 = -16.0;
/// The sizes of the samples that calibrate a tokenizer for which no exact corpus can be built.
const SHORT_SAMPLE_WORDS: u32 = 16;
const LONG_SAMPLE_WORDS: u32 = 4000;

fn default_corpus(filler: Filler) -> &'static Corpus {
    fn build(filler: Filler) -> Corpus {
        Corpus::new(filler, None).expect("with no tokenizer, no word is left out")
    }
    static PROSE: LazyLock<Corpus> = LazyLock::new(|| build(Filler::Prose));
    static CODE: LazyLock<Corpus> = LazyLock::new(|| build(Filler::Code));
    if filler == Filler::Code { &CODE } else { &PROSE }
}

/// A corpus of each kind, for one tokenizer or server.
struct Corpora {
    prose: Corpus,
    /// `None` for a vocabulary that cannot count code exactly, which gets prose in its place.
    code: Option<Corpus>,
}

/// Decides how many words a synthetic prompt needs to have a given number of tokens.
///
/// A full stop or a comma counts as a word. The default assumes one token a word, which holds for most
/// models. It is cheap to clone and holds no tokenizer.
#[derive(Clone, Default)]
pub struct PromptSizer {
    /// `None` uses the default ones.
    corpora: Option<Arc<Corpora>>,
    exact: bool,
    tokens_per_word: Option<f64>,
    template_tokens: Option<u32>,
}

impl PromptSizer {
    /// Makes prompts that `tokenizer` encodes to exactly the asked length. A vocabulary with too few English
    /// words gets close instead, and [`is_exact`](Self::is_exact) says so.
    pub fn exact(tokenizer: &Tokenizer) -> Self {
        let count = |text: &str| tokenizer.count(text);
        let is_exact = |corpus: &Corpus| {
            let mut text = session::Text::default();
            corpus.write(&mut text, PassageSeed { key: 0, serial: 0 }, 100, false);
            corpus.write(&mut text, PassageSeed { key: 1, serial: 0 }, 400, true);
            count(&text) == Some(500)
        };
        let exact_corpus = |filler| Corpus::new(filler, Some(&count)).filter(is_exact);
        match exact_corpus(Filler::Prose) {
            Some(prose) => Self {
                corpora: Some(Arc::new(Corpora { prose, code: exact_corpus(Filler::Code) })),
                exact: true,
                tokens_per_word: Some(1.0),
                ..Self::default()
            },
            None => Self {
                template_tokens: None,
                ..Self::calibrate(
                    &[SHORT_SAMPLE_WORDS, LONG_SAMPLE_WORDS]
                        .map(|words| (words, count(&Self::sample(words, 0)))),
                )
            },
        }
    }

    /// A text of `words` words for the server to count. Its opening follows from `nonce` and `words`.
    pub fn sample(words: u32, nonce: u64) -> String {
        default_corpus(Filler::Prose).sample(words as usize, hash_u64(nonce, words.into()))
    }

    /// Calibrates from two or more samples, each given as `(words, counted tokens)` and all counted the same
    /// way.
    ///
    /// The slope of a line through them is the tokens per word, and its intercept is the chat template.
    /// Missing, constant or implausible counts give the default.
    pub fn calibrate(samples: &[(u32, Option<u32>)]) -> Self {
        let counted = samples.iter().filter_map(|&(words, tokens)| Some((words, tokens.filter(|&n| n > 0)?)));
        let sizer = Self::fit_line(counted.clone());
        if sizer.tokens_per_word.is_none_or(|slope| slope == 1.0) {
            return sizer;
        }
        // Simulated servers often count by splitting at spaces. A corpus that ignores punctuation matches
        // that exactly.
        let spaced =
            counted.map(|(words, tokens)| (Self::sample(words, 0).split(' ').count() as u32, tokens));
        let overheads: Vec<_> = spaced.clone().map(|(words, tokens)| tokens.checked_sub(words)).collect();
        match overheads.iter().all(|overhead| overhead.is_some() && *overhead == overheads[0]) {
            true => Self {
                corpora: Some(Arc::new(Corpora {
                    prose: default_corpus(Filler::Prose).with_uncounted_punctuation(),
                    code: Some(default_corpus(Filler::Code).with_uncounted_punctuation()),
                })),
                ..Self::fit_line(spaced)
            },
            false => sizer,
        }
    }

    /// A least-squares fit to `(words, tokens)` points.
    fn fit_line(points: impl Iterator<Item = (u32, u32)>) -> Self {
        let points: Vec<_> = points.map(|(words, tokens)| (f64::from(words), f64::from(tokens))).collect();
        let mean = |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
        let (words, tokens) = (mean(&|point| point.0), mean(&|point| point.1));
        let slope = mean(&|(x, y)| (x - words) * (y - tokens)) / mean(&|(x, _)| (x - words) * (x - words));
        let slope = if (slope - 1.0).abs() < UNIT_SLOPE_TOLERANCE { 1.0 } else { slope };
        let template = tokens - slope * words;
        if !PLAUSIBLE_TOKENS_PER_WORD.contains(&slope) || template < MIN_INTERCEPT_WORDS * slope {
            return Self::default();
        }
        Self {
            tokens_per_word: Some(slope),
            template_tokens: Some(template.round() as u32),
            ..Self::default()
        }
    }

    /// Whether prompts have exactly the planned length under the tokenizer.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The measured ratio; `None` without a calibration.
    pub fn tokens_per_word(&self) -> Option<f64> {
        self.tokens_per_word
    }

    /// The tokens that the server added to each sample; known only after [`calibrate`](Self::calibrate).
    pub fn template_tokens(&self) -> Option<u32> {
        self.template_tokens
    }

    pub(crate) fn corpus(&self, filler: Filler) -> &Corpus {
        match self.corpora.as_deref() {
            None => default_corpus(filler),
            Some(Corpora { code: Some(code), .. }) if filler == Filler::Code => code,
            Some(Corpora { prose, .. }) => prose,
        }
    }

    /// The number of words that make `tokens` tokens.
    pub(crate) fn words(&self, tokens: u32) -> usize {
        ((f64::from(tokens) / self.tokens_per_word.unwrap_or(1.0)).round() as usize).max(1)
    }
}
