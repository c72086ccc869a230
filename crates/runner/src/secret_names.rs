//! Guesses which headers, query parameters and body fields hold a secret.

/// Whether a body field of this name holds a credential. Many hold a token of the model's vocabulary instead.
pub(crate) fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let vocabulary = ["bos", "eos", "pad", "unk", "stop", "start", "end", "think"];
    ["apikey", "accesskey", "secret", "password", "authorization"].iter().any(|part| name.contains(part))
        || name == "key"
        || name.strip_suffix("token").is_some_and(|kind| !vocabulary.iter().any(|word| kind.ends_with(word)))
}

/// Whether a header or query parameter is likely to hold a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    // A name such as `qwen2.5-7b-instruct` is made of short pieces.
    let has_long_piece =
        |word: &str| word.split(|c: char| !c.is_ascii_alphanumeric()).any(|piece| piece.len() >= 12);
    let looks_random =
        |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && has_long_piece(word);
    let name = name.to_ascii_lowercase();
    ["key", "auth", "secret", "password", "cookie", "credential", "signature"]
        .iter()
        .any(|part| name.contains(part))
        || name.ends_with("token")
        || matches!(name.as_str(), "sig" | "code")
        || (value.split(' ').any(looks_random) && !name.ends_with("version"))
}
