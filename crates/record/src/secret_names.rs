//! Guesses which headers, query parameters and body fields hold a secret.
//!
//! A wrong guess that something is secret costs little: the setting is not saved, and a repeat asks for it again.

/// How the keys of common providers begin.
const KEY_PREFIXES: [&str; 12] =
    ["sk-", "sk_", "hf_", "gsk_", "xai-", "nvapi-", "pplx-", "ghp_", "AIza", "AKIA", "eyJ", "Bearer "];
/// Parts of a name that mark a secret wherever they stand in it.
const SECRET_PARTS: [&str; 10] = [
    "apikey",
    "accesskey",
    "privatekey",
    "secret",
    "passw",
    "authoriz",
    "authentic",
    "credential",
    "cookie",
    "signature",
];
/// Body fields that end in `token` but hold a token of the model's vocabulary.
const VOCABULARY_TOKENS: [&str; 8] = ["bos", "eos", "pad", "unk", "stop", "start", "end", "think"];
/// The endings of body fields that hold an identifier, a path or a digest, which may look random and is no secret.
const IDENTIFIER_ENDINGS: [&str; 14] = [
    "cachekey",
    "routingkey",
    "extrakey",
    "salt",
    "id",
    "ids",
    "user",
    "model",
    "name",
    "path",
    "revision",
    "hash",
    "regex",
    "pattern",
];

/// Whether a body field of this name holds a credential, or an object of them.
pub fn is_credential(name: &str) -> bool {
    let joined = joined_words(name);
    let has_word =
        |word| name.split(|c: char| !c.is_ascii_alphanumeric()).any(|own| own.eq_ignore_ascii_case(word));
    SECRET_PARTS.iter().any(|part| joined.contains(part))
        || ["auth", "jwt", "pwd", "bearer"].into_iter().any(has_word)
        || (joined.ends_with("key") && !is_identifier(name))
        || joined
            .strip_suffix("token")
            .is_some_and(|kind| !VOCABULARY_TOKENS.iter().any(|word| kind.ends_with(word)))
}

/// Whether the text of a body field looks like a key, though its name does not say so.
pub fn is_unnamed_credential(name: &str, value: &str) -> bool {
    has_key_prefix(value) || (looks_random(value) && !is_identifier(name))
}

/// Whether a header or query parameter is likely to hold a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let joined = joined_words(name);
    ["key", "auth"].iter().chain(&SECRET_PARTS).any(|part| joined.contains(part))
        || joined.ends_with("token")
        || matches!(joined.as_str(), "sig" | "code" | "jwt")
        || (value.split(' ').any(looks_like_a_key) && !joined.ends_with("version"))
}

/// Whether one word, by itself, looks like a key.
pub fn looks_like_a_key(word: &str) -> bool {
    has_key_prefix(word) || looks_random(word)
}

pub fn has_key_prefix(text: &str) -> bool {
    KEY_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) && text.contains(|c: char| c.is_ascii_digit())
}

/// A name such as `qwen2.5-7b-instruct` is made of short pieces, and prose has spaces.
fn looks_random(text: &str) -> bool {
    let has_long_piece = text.split(|c: char| !c.is_ascii_alphanumeric()).any(|piece| piece.len() >= 12);
    text.len() >= 16
        && has_long_piece
        && text.contains(|c: char| c.is_ascii_digit())
        && !text.contains(char::is_whitespace)
}

fn is_identifier(name: &str) -> bool {
    let joined = joined_words(name);
    IDENTIFIER_ENDINGS.iter().any(|ending| joined.ends_with(ending))
}

/// `X-Api-Key`, `api_key` and `apiKey` all end in `apikey`.
fn joined_words(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], "")
}
