//! Keeps keys out of results and messages, also where a server repeats them.

use net::Endpoint;
use record::{Engine, Target};
use serde_json::{Map, Value};

pub const HIDDEN: &str = "[hidden]";

/// Shorter values, such as vLLM's customary `EMPTY`, guard nothing and would blot out ordinary words.
const SHORTEST: usize = 6;

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // Ollama's own guide sets the key `ollama`, which its server ignores.
        if secret.len() >= SHORTEST && !Engine::WORDS.contains(&secret) {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    /// Adds `value` if it or its name suggests a secret. A scheme such as `Bearer` is not part of it.
    pub fn add_named(&mut self, name: &str, value: &str) {
        if is_secret(name, value) {
            let scheme = value.split_once(' ').filter(|(scheme, _)| scheme.chars().all(char::is_alphabetic));
            self.add(scheme.map_or(value, |(_, rest)| rest));
            // A server may repeat one cookie alone.
            value
                .split(';')
                .filter_map(|pair| pair.split_once('='))
                .filter(|_| name == "cookie")
                .for_each(|(_, part)| self.add(part));
        }
    }

    pub fn add_from(&mut self, endpoint: &Endpoint) {
        self.add_named("authorization", &endpoint.basic_auth().unwrap_or_default());
        endpoint.query().for_each(|(name, value)| self.add_named(name, value));
    }

    /// Adds the credentials among a request's extra body fields.
    pub fn add_fields(&mut self, fields: &Map<String, Value>) {
        fields.iter().for_each(|(name, value)| self.add_field(name, value));
    }

    fn add_field(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) if is_credential(name) => self.add(text),
            Value::Array(items) => items.iter().for_each(|item| self.add_field(name, item)),
            Value::Object(inner) => self.add_fields(inner),
            _ => {}
        }
    }

    pub fn hidden(&self, text: impl ToString) -> String {
        let mut text = text.to_string();
        self.hide(&mut text);
        text
    }

    /// All that a server said of itself, with the secrets hidden.
    pub fn hidden_target(&self, target: &Target) -> Target {
        let mut target = target.clone();
        target.version.iter_mut().chain(&mut target.workers).for_each(|text| self.hide(text));
        for model in &mut target.models {
            self.hide(&mut model.id);
            self.hide_in_fields(&mut model.meta);
        }
        target
    }

    fn hide_in_fields(&self, fields: &mut Map<String, Value>) {
        for (name, mut field) in std::mem::take(fields) {
            self.hide_within(&mut field);
            fields.insert(self.hidden(name), field);
        }
    }

    /// Hides the secrets in every string and field name of `value`.
    pub fn hide_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(fields) => self.hide_in_fields(fields),
            _ => {}
        }
    }

    pub fn hide(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, HIDDEN);
            }
        }
    }
}

/// Whether a body field of this name holds a credential. Many hold a token of the model's vocabulary instead.
fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let vocabulary = ["bos", "eos", "pad", "unk", "stop", "start", "end", "think"];
    ["apikey", "accesskey", "secret", "password", "authorization"].iter().any(|part| name.contains(part))
        || name == "key"
        || name.strip_suffix("token").is_some_and(|kind| !vocabulary.iter().any(|word| kind.ends_with(word)))
}

/// Whether a header or query parameter is likely to hold a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    // A name such as `qwen2.5-7b-instruct` is made of short pieces.
    let unbroken =
        |word: &str| word.split(|c: char| !c.is_ascii_alphanumeric()).any(|piece| piece.len() >= 12);
    let random =
        |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && unbroken(word);
    let name = name.to_ascii_lowercase();
    ["key", "auth", "secret", "password", "cookie", "credential", "signature"]
        .iter()
        .any(|part| name.contains(part))
        || name.ends_with("token")
        || matches!(name.as_str(), "sig" | "code")
        || (value.split(' ').any(random) && !name.ends_with("version"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echoed_key_is_hidden_and_other_values_stay() {
        let mut secrets = Secrets::default();
        secrets.add_named("Authorization", "Bearer sk-123456");
        secrets.add_from(&Endpoint::parse("gpu/v1?api-key=abcdef12&api-version=2025-01").unwrap());
        let mut text = String::from("bad keys sk-123456 and abcdef12 for 2025-01");
        secrets.hide(&mut text);
        assert_eq!(text, "bad keys [hidden] and [hidden] for 2025-01");
    }

    #[test]
    fn each_cookie_is_a_secret() {
        let mut secrets = Secrets::default();
        secrets.add_named("cookie", "session=first-key; other=second-key");
        assert_eq!(secrets.hidden("bad first-key"), "bad [hidden]");
    }

    #[test]
    fn a_credential_is_found_at_any_depth_of_a_body() {
        let body = serde_json::json!({
            "data_sources": [{"authentication": {"key": "first-key"}}],
            "hf_token": "second-key",
            "eos_token": "<|im_end|>",
        });
        let mut secrets = Secrets::default();
        secrets.add_fields(body.as_object().unwrap());
        assert_eq!(secrets.hidden("first-key second-key <|im_end|>"), "[hidden] [hidden] <|im_end|>");
    }

    #[test]
    fn a_placeholder_key_or_a_models_name_is_no_secret() {
        let mut secrets = Secrets::default();
        secrets.add("ollama");
        secrets.add_named("x-deployment", "Qwen/Qwen2.5-7B-Instruct");
        let text = "ollama-chat Qwen/Qwen2.5-7B-Instruct";
        assert_eq!(secrets.hidden(text), text);
    }
}
