//! Keeps keys out of results and messages, also where a server repeats them.

use net::Endpoint;

pub const HIDDEN: &str = "[hidden]";

/// Shorter values, such as vLLM's customary `EMPTY`, guard nothing and would blot out ordinary words.
const SHORTEST: usize = 6;

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    /// Adds `value` if its name suggests a secret. A scheme such as `Bearer` is not part of it.
    pub fn add_named(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            self.add(value.split_once(' ').map_or(value, |(_, rest)| rest));
        }
    }

    pub fn add_from(&mut self, endpoint: &Endpoint) {
        self.add_named("authorization", &endpoint.basic_auth().unwrap_or_default());
        endpoint.query().for_each(|(name, value)| self.add_named(name, value));
    }

    pub fn hide(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, HIDDEN);
            }
        }
    }
}

/// Whether a header, query parameter or body field of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "auth", "secret", "password", "cookie", "credential", "signature"]
        .iter()
        .any(|part| name.contains(part))
        || name.ends_with("token")
        || matches!(name.as_str(), "sig" | "code")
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
}
