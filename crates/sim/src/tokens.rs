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
            Value::String(text) => self.0.extend(text.split_ascii_whitespace().map(token_id)),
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

    fn add_image(&mut self, image: &Value) {
        self.0.extend(std::iter::repeat_n(token_id(&image.to_string()), IMAGE_TOKENS));
    }

    /// Adds a message and the chat template's three tokens around it. `images` is Ollama's separate list of images.
    pub fn add_message(&mut self, role: &str, content: &Value, images: &Value) {
        self.0.extend([MESSAGE_START, token_id(role)]);
        self.add(content);
        images.as_array().into_iter().flatten().for_each(|image| self.add_image(image));
        self.0.push(MESSAGE_END);
    }

    /// A conversation, closed by the two tokens that open the answer. Bare text is one user message.
    pub fn chat(system: &Value, messages: &Value, images: &Value) -> Self {
        let mut prompt = Self::default();
        if !system.is_null() {
            prompt.add_message("system", system, &Value::Null);
        }
        match messages {
            Value::Array(messages) => messages.iter().for_each(|message| {
                prompt.add_message(
                    message["role"].as_str().unwrap_or("user"),
                    &message["content"],
                    &message["images"],
                );
            }),
            text => prompt.add_message("user", text, images),
        }
        prompt.0.extend([MESSAGE_START, token_id("assistant")]);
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
