//! Keeps keys out of results and messages, also where a server repeats them.

use std::ops::Range;
use std::sync::Arc;

use net::Endpoint;
use record::{Engine, Entry, Outcome, Planned, RunInfo, ServerTiming, StageRecord, Target};
use serde_json::{Map, Value};

use crate::secret_search;
use record::secret_names::{
    has_key_prefix, is_credential, is_secret, is_unnamed_credential, looks_like_a_key,
};

/// What stands in place of a secret.
pub const HIDDEN: &str = "[hidden]";

/// Shorter values, such as vLLM's customary `EMPTY`, guard nothing and would blot out ordinary words.
const MIN_SECRET_BYTES: usize = 6;

/// What the object that holds a body field is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    Plain,
    /// HTTP headers that a gateway is asked to pass on.
    Headers,
    Credentials,
    /// Any part of a JSON Schema's `properties`. A property called `password` is described there, not given.
    Schema,
}

/// The secrets of one run, in each of their spellings. All that the run saves or reports passes through it.
#[derive(Clone, Default)]
pub struct Redactor(Vec<Vec<u8>>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        // Ollama's own guide sets the key `ollama`, which its server ignores.
        if !Engine::WORDS.contains(&secret) {
            self.0.extend(
                secret_search::spellings(secret).filter(|spelling| spelling.len() >= MIN_SECRET_BYTES),
            );
            self.0.sort();
            self.0.dedup();
        }
    }

    /// Adds the secrets of another.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
        self.0.sort();
        self.0.dedup();
    }

    /// Adds the credentials in a command: the values of flags and variables such as `--api-key` and `HF_TOKEN`, and any
    /// word with the prefix of a key.
    pub fn add_command(&mut self, words: &[String]) {
        for (position, word) in words.iter().enumerate() {
            let flag = position.checked_sub(1).map(|before| &*words[before]).filter(|it| it.starts_with('-'));
            let named = word.split_once('=').into_iter().chain(flag.map(|flag| (flag, &**word)));
            for (name, value) in named.chain([("", &**word)]) {
                if (is_credential(name) && !value.starts_with('-')) || has_key_prefix(value) {
                    self.add(value);
                }
            }
        }
    }

    /// Adds `value` if it or its name suggests a secret.
    fn add_named(&mut self, name: &str, value: &str) {
        if is_secret(name, value) {
            self.add_without_scheme(value);
            value.split(' ').filter(|word| looks_like_a_key(word)).for_each(|word| self.add(word));
            // A server may repeat one cookie alone.
            value
                .split(';')
                .filter_map(|pair| pair.split_once('='))
                .filter(|_| name.eq_ignore_ascii_case("cookie"))
                .for_each(|(_, part)| self.add(part));
        }
    }

    /// Adds a header's value if it may be a secret. A bare key that was given as a header has itself as the name.
    pub fn add_header(&mut self, name: &str, value: &str) {
        self.add_named(name.trim(), value.trim());
        if looks_like_a_key(name.trim()) {
            self.add(name.trim());
        }
    }

    /// Adds the credentials in a URL: its password, its query and any key in its path.
    pub fn add_url(&mut self, endpoint: &Endpoint) {
        self.add_named("authorization", &endpoint.basic_auth().unwrap_or_default());
        let (user, password) = endpoint.user_and_password();
        self.add(password);
        // Some services take their token in place of the user's name.
        if password.is_empty() || looks_like_a_key(user) {
            self.add(user);
        }
        for (name, value) in endpoint.query() {
            let is_switch = value.chars().all(|c| c.is_ascii_lowercase() || matches!(c, '_' | '-'));
            if name.is_empty() && !is_switch {
                self.add(value)
            } else {
                self.add_named(name, value)
            }
            // A key in Base64 without a name has its own padding where the name's `=` would be.
            if looks_like_a_key(name) {
                self.add(name);
            }
        }
        endpoint
            .to_string()
            .split('/')
            .skip(3)
            .filter(|part| has_key_prefix(part))
            .for_each(|part| self.add(part));
    }

    /// Adds the credentials among a request's extra body fields.
    pub fn add_fields(&mut self, fields: &Map<String, Value>) {
        fields.iter().for_each(|(name, value)| self.add_field(Parent::Plain, name, value));
    }

    fn add_field(&mut self, parent: Parent, name: &str, value: &Value) {
        // An object of credentials often says what kind they are, in an ordinary word.
        let is_named_secret = is_credential(name) || (parent == Parent::Credentials && name != "type");
        match value {
            Value::String(text) => {
                if parent == Parent::Headers {
                    self.add_named(name, text);
                } else if is_named_secret || is_unnamed_credential(name, text) {
                    self.add_without_scheme(text);
                }
                // A field may hold JSON as text, as `vertex_credentials` does, or the URL of another service.
                if let Ok(inner @ Value::Object(_)) = serde_json::from_str(text) {
                    self.add_field(parent, name, &inner);
                } else if let Some(url) =
                    text.starts_with("http").then(|| Endpoint::parse(text).ok()).flatten()
                {
                    self.add_url(&url);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.add_field(parent, name, item)),
            Value::Object(fields) => {
                let parent = match name.to_ascii_lowercase().ends_with("headers") {
                    _ if name == "properties" || parent == Parent::Schema => Parent::Schema,
                    _ if is_named_secret => Parent::Credentials,
                    true => Parent::Headers,
                    false => Parent::Plain,
                };
                fields.iter().for_each(|(name, value)| self.add_field(parent, name, value));
            }
            _ => {}
        }
    }

    /// A scheme such as `Bearer` is not part of a secret.
    fn add_without_scheme(&mut self, value: &str) {
        let schemes = ["bearer", "basic", "token", "apikey", "api-key", "key"];
        let rest = value
            .trim()
            .split_once(' ')
            .filter(|(first, _)| schemes.iter().any(|s| s.eq_ignore_ascii_case(first)));
        self.add(rest.map_or(value, |(_, rest)| rest).trim());
    }

    /// `text` with the secrets hidden.
    pub fn redacted(&self, text: impl ToString) -> String {
        let mut text = text.to_string();
        self.redact(&mut text);
        text
    }

    pub(crate) fn redact(&self, text: &mut String) {
        for part in self.find(text).into_iter().rev() {
            text.replace_range(part, HIDDEN);
        }
    }

    fn redact_arc(&self, text: &mut Arc<str>) {
        if !self.find(text).is_empty() {
            *text = self.redacted(&*text).into();
        }
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        if self.0.is_empty() { Vec::new() } else { secret_search::find(text, &self.0) }
    }

    /// Hides the secrets in every string and field name of `value`.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => self.redact_fields(fields),
            _ => {}
        }
    }

    fn redact_fields(&self, fields: &mut Map<String, Value>) {
        for (name, mut field) in std::mem::take(fields) {
            self.redact_json(&mut field);
            fields.insert(self.redacted(name), field);
        }
    }

    pub(crate) fn redact_target(&self, target: &mut Target) {
        target.version.iter_mut().chain(&mut target.workers).for_each(|text| self.redact(text));
        for model in &mut target.models {
            self.redact(&mut model.id);
            self.redact_fields(&mut model.meta);
        }
    }

    /// Hides the secrets in the parts of `info` that came from the user or the server.
    pub(crate) fn redact_info(&self, info: &mut RunInfo) {
        let texts = [&mut info.command, &mut info.workload].into_iter().chain(&mut info.tokenizer);
        texts.chain(&mut info.urls).chain(info.tags.values_mut()).for_each(|text| self.redact(text));
        self.redact_fields(&mut info.settings);
        self.redact_target(&mut info.target);
    }

    pub(crate) fn redact_entry(&self, entry: &mut Entry) {
        if self.0.is_empty() {
            return;
        }
        match entry {
            Entry::Stage(stage) => self.redact_stage(stage),
            Entry::Sent { plan, .. } => self.redact_plan(plan),
            Entry::Request(exchange) => {
                let request = &mut exchange.request;
                self.redact_plan(&mut request.plan);
                if let Outcome::Failed(failure) = &mut request.outcome {
                    self.redact(&mut failure.message);
                }
                request
                    .finish_reason
                    .iter_mut()
                    .chain(&mut request.reply_id)
                    .chain(&mut request.server_request_id)
                    .for_each(|text| self.redact(text));
                request.server.iter_mut().for_each(|timing| self.redact_timing(timing));
            }
            Entry::Scrape(scrape) => {
                self.redact_arc(&mut scrape.source);
                match &mut scrape.samples {
                    Ok(samples) => samples.iter_mut().for_each(|sample| {
                        self.redact_arc(&mut sample.name);
                        self.redact_arc(&mut sample.labels);
                    }),
                    Err(message) => self.redact(message),
                }
            }
            Entry::Timing { timing, .. } => self.redact_timing(timing),
        }
    }

    pub(crate) fn redact_stage(&self, stage: &mut StageRecord) {
        stage.error.iter_mut().chain([&mut stage.plan.model]).for_each(|text| self.redact(text));
    }

    pub(crate) fn redact_plan(&self, plan: &mut Planned) {
        if let Some(source) = plan.source.as_mut().map(Arc::make_mut) {
            source.id.iter_mut().chain([&mut source.file]).for_each(|text| self.redact_arc(text));
        }
        plan.class.iter_mut().chain(&mut plan.adapter).for_each(|text| self.redact_arc(text));
    }

    fn redact_timing(&self, timing: &mut ServerTiming) {
        let names =
            [&mut timing.id, &mut timing.context_server, &mut timing.generation_server].into_iter().flatten();
        names
            .chain(timing.broken.iter_mut().map(|rule| &mut rule.example))
            .for_each(|text| self.redact(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echoed_key_is_hidden_and_other_values_stay() {
        let mut redactor = Redactor::default();
        redactor.add_named("Authorization", "Bearer sk-123456");
        redactor.add_url(&Endpoint::parse("gpu/v1?api-key=abcdef12&api-version=2025-01").unwrap());
        let mut text = String::from("bad keys sk-123456 and abcdef12 for 2025-01");
        redactor.redact(&mut text);
        assert_eq!(text, "bad keys [hidden] and [hidden] for 2025-01");
    }

    #[test]
    fn a_key_in_a_metrics_label_is_hidden() {
        let mut redactor = Redactor::default();
        redactor.add("sk-123456");
        let scrape = |key: &str| {
            let labels = format!(r#"{{"api_key":"{key}"}}"#).into();
            let samples = Ok(vec![record::Sample {
                name: "spend".into(),
                labels,
                le: None,
                value: 1.0,
                quantity: None,
            }]);
            let (moment, at) = (record::Moment::During, record::Nanos::ZERO);
            Entry::Scrape(record::Scrape { stage: 0, moment, at, source: "gpu/metrics".into(), samples })
        };
        let mut entry = scrape("sk-123456");
        redactor.redact_entry(&mut entry);
        assert_eq!(entry, scrape(HIDDEN));
    }

    #[test]
    fn each_cookie_is_a_secret() {
        let mut redactor = Redactor::default();
        redactor.add_named("cookie", "session=first-key; other=second-key");
        assert_eq!(redactor.redacted("bad first-key"), "bad [hidden]");
    }

    #[test]
    fn a_credential_is_found_at_any_depth_of_a_body() {
        let body = serde_json::json!({
            "data_sources": [{"authentication": {"key": "first-key"}}],
            "hf_token": "second-key",
            "eos_token": "<|im_end|>",
        });
        let mut redactor = Redactor::default();
        redactor.add_fields(body.as_object().unwrap());
        assert_eq!(redactor.redacted("first-key second-key <|im_end|>"), "[hidden] [hidden] <|im_end|>");
    }

    #[test]
    fn ordinary_body_fields_are_no_secrets() {
        let body = serde_json::json!({
            "prompt_cache_key": "team-search",
            "cache_salt": "0123456789abcdef0123",
            "metadata": {"author": "Somebody", "keywords": "searching"},
            "guided_regex": "[0123456789abcdef]{32}",
            "stop": ["<|endoftext|>", "Observation 1234567890123456"],
            "guided_json": {"properties": {"password": {"type": "string", "description": "A new one"}}},
            "extra_headers": {"X-Team": "searching"},
        });
        let mut redactor = Redactor::default();
        redactor.add_fields(body.as_object().unwrap());
        assert_eq!(redactor.redacted(&body), body.to_string());
    }

    #[test]
    fn a_placeholder_key_or_a_models_name_is_no_secret() {
        let mut redactor = Redactor::default();
        redactor.add("ollama");
        redactor.add_named("x-deployment", "Qwen/Qwen2.5-7B-Instruct");
        let text = "ollama-chat Qwen/Qwen2.5-7B-Instruct";
        assert_eq!(redactor.redacted(text), text);
    }
}
