//! The simulated tokenizer and output text. One token is one word.

use serde_json::Value;

/// The tokens that one image counts as, as in LLaVA 1.5.
const IMAGE_TOKENS: usize = 576;
/// The chat template's token before each message. `MESSAGE_END` follows the message.
const MESSAGE_START: u32 = 1;
const MESSAGE_END: u32 = 2;

/// The words that replies are made of. None needs escaping in JSON. Their number is prime, so that any stride visits
/// them all.
const WORDS: [&str; 31] = [
    "the", "river", "turns", "past", "an", "old", "mill", "where", "light", "falls", "on", "quiet", "water",
    "and", "small", "boats", "wait", "for", "morning", "while", "a", "heron", "stands", "among", "tall",
    "reeds", "near", "its", "stone", "bridge", "today",
];

/// The word at `index` in the answer to request `id`.
pub fn word(id: u64, index: u32) -> &'static str {
    let stride = id % (WORDS.len() as u64 - 1) + 1;
    WORDS[((id + u64::from(index) * stride) % WORDS.len() as u64) as usize]
}

/// A word's token id: its FNV-1a hash, kept positive for clients with signed ids.
pub fn token_id(word: &str) -> u32 {
    word.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)) >> 1
}

/// A prompt as token ids.
#[derive(Default)]
pub struct Prompt(pub Vec<u32>);

impl Prompt {
    /// Adds text, a token id, a content part, or a list of them. The JSON parser bounds the depth.
    pub fn add(&mut self, content: &Value) {
        match content {
            Value::String(text) => self.add_text(text),
            Value::Number(id) => self.0.push(id.as_u64().unwrap_or_default() as u32),
            Value::Array(parts) => parts.iter().for_each(|part| self.add(part)),
            Value::Object(part) => match part.get("image_url").or(part.get("source")) {
                Some(image) => self.add_image(image),
                None => {
                    ["text", "content"].iter().filter_map(|key| part.get(*key)).for_each(|it| self.add(it))
                }
            },
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn add_text(&mut self, text: &str) {
        self.0.extend(text.split_ascii_whitespace().map(token_id));
    }

    /// Adds Ollama's separate list of images.
    pub fn add_images(&mut self, images: &Value) {
        images.as_array().into_iter().flatten().for_each(|image| self.add_image(image));
    }

    fn add_image(&mut self, image: &Value) {
        self.0.extend(std::iter::repeat_n(token_id(&image.to_string()), IMAGE_TOKENS));
    }

    /// Adds a token for each key, each word of a string and each other value, in their order. That is about the words
    /// of the JSON as a chat template prints it, with a space after each colon and comma. It adds at least one.
    fn add_json(&mut self, value: &Value) {
        let start = self.0.len();
        match value {
            Value::String(text) => self.add_text(text),
            Value::Array(values) => values.iter().for_each(|value| self.add_json(value)),
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.add_field(key, value)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        if self.0.len() == start {
            self.0.push(token_id(&value.to_string()));
        }
    }

    fn add_field(&mut self, key: &str, value: &Value) {
        self.0.push(token_id(key));
        self.add_json(value);
    }

    /// Adds a tool call. Its name changes its first token and adds none, so that a call is as long in a prompt as it
    /// was in a reply.
    pub fn add_call(&mut self, name: &str, arguments: &Value) {
        let start = self.0.len();
        self.add_json(arguments);
        self.0[start] ^= token_id(name);
    }

    /// Adds the chat template's two tokens before a message.
    pub fn begin_message(&mut self, role: &str) {
        self.0.extend([MESSAGE_START, token_id(role)]);
    }

    /// Adds the chat template's token after a message.
    pub fn end_message(&mut self) {
        self.0.push(MESSAGE_END);
    }

    /// Adds a system message, unless `system` is null.
    pub fn add_system(&mut self, system: &Value) {
        if !system.is_null() {
            self.begin_message("system");
            self.add(system);
            self.end_message();
        }
    }

    /// Adds a conversation of one user message, and opens the reply.
    pub fn add_single_turn(&mut self, system: &Value, text: &Value, images: &Value) {
        self.add_system(system);
        self.begin_message("user");
        self.add(text);
        self.add_images(images);
        self.end_message();
        self.begin_message("assistant");
    }

    /// One message that holds all tool definitions, or nothing if there are none. A `cache_control` mark is for the
    /// server, and does not reach the model.
    pub fn definitions(tools: &[Value]) -> Self {
        let mut prompt = Self::default();
        if !tools.is_empty() {
            prompt.begin_message("tools");
            let fields = tools.iter().filter_map(Value::as_object).flatten();
            for (key, value) in fields.filter(|(key, _)| *key != "cache_control") {
                prompt.add_field(key, value);
            }
            prompt.end_message();
        }
        prompt
    }

    /// Text or ids with no template.
    pub fn raw(content: &Value) -> Self {
        let mut prompt = Self::default();
        prompt.add(content);
        prompt
    }

    pub fn count(&self) -> u32 {
        self.0.len().try_into().unwrap_or(u32::MAX)
    }
}
