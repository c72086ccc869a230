//! A model's tokenizer, behind the few calls that a benchmark needs.

use std::path::Path;

use net::HttpClient;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, TokenizerImpl,
};

use crate::Error;
use crate::hub::{self, Hub};

type Bpe = TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

/// A `tokenizer.json`. It adds no special tokens, and never pads or truncates.
pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// Loads a file, a folder that holds `tokenizer.json`, or a hub name with an optional `@revision`.
    pub fn load(name: &str, client: &HttpClient) -> Result<Self, Error> {
        let path = Path::new(name);
        if path.is_dir() {
            return Self::from_file(&path.join(hub::FILE));
        }
        match hub::Repo::parse(name) {
            Some(repo) if !path.exists() => {
                Hub::from_env(|name| std::env::var(name).ok()).fetch(&repo, client, Self::from_bytes)
            }
            _ => Self::from_file(path),
        }
    }

    /// Loads a `tokenizer.json`.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let to_error = |what: String| Error::in_file(path, what);
        let unreadable = |error| to_error(format!("the tokenizer cannot be read: {error}"));
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > hub::MAX_BYTES {
            return Err(to_error(format!(
                "expected a {} of at most {} MiB",
                hub::FILE,
                hub::MAX_BYTES >> 20
            )));
        }
        Self::from_bytes(&std::fs::read(path).map_err(unreadable)?).map_err(to_error)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let to_error = |error| format!("this is not a Hugging Face {} ({error})", hub::FILE);
        // Try BPE first: the general loader makes two more copies of the vocabulary while it finds the
        // model's type.
        let load_bpe = || Bpe::from_bytes(bytes).map(tokenizers::Tokenizer::from);
        let parsed = record::catch_panic(|| load_bpe().or_else(|_| tokenizers::Tokenizer::from_bytes(bytes)));
        let mut inner = parsed.unwrap_or_else(|| Err("it is damaged".into())).map_err(to_error)?;
        inner.with_padding(None).with_truncation(None).map_err(to_error)?;
        Ok(Self(inner))
    }

    /// The token ids of `text`; `None` if the vocabulary cannot encode it.
    pub fn encode(&self, text: &str) -> Option<Vec<u32>> {
        Some(self.0.encode_fast(text, false).ok()?.get_ids().to_vec())
    }

    /// The number of tokens in `text`; `None` if the vocabulary cannot encode it.
    pub fn count(&self, text: &str) -> Option<u32> {
        Some(self.0.encode_fast(text, false).ok()?.len() as u32)
    }

    /// The text of `ids`, without special tokens and ids that the vocabulary lacks.
    pub fn decode(&self, ids: &[u32]) -> Option<String> {
        self.0.decode(ids, true).ok()
    }

    pub(crate) fn vocabulary_size(&self) -> usize {
        self.0.get_vocab_size(true)
    }

    /// The ids of all tokens that are not special, in ascending order.
    pub(crate) fn ordinary_ids(&self) -> Vec<u32> {
        let added = self.0.get_added_tokens_decoder();
        // Some vocabularies hold special tokens, such as `<|pad|>`, without declaring them.
        let looks_special = |token: &str| {
            token.len() > 2
                && [('<', '>'), ('[', ']')].iter().any(|&(l, r)| token.starts_with(l) && token.ends_with(r))
        };
        let ordinary = self
            .0
            .get_vocab(false)
            .into_iter()
            .filter(|(token, id)| !added.contains_key(id) && !looks_special(token));
        let mut ids: Vec<_> = ordinary.map(|(_, id)| id).collect();
        ids.sort_unstable();
        ids
    }
}
