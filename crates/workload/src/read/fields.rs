//! What the names of columns and keys mean. A new spelling is one more word in [`NAMES`].

use std::borrow::Cow;
use std::fmt::Display;

use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Turns,
    Messages,
    Ids,
    Prompt,
    InputTokens,
    System,
    Answer,
    OutputTokens,
    HashIds,
    BlockTokens,
    Time,
    Delay,
    ThinkTime,
    Session,
    TaskId,
    Adapter,
    Class,
    Images,
    CancelAfter,
}

/// In lower case, without spaces or marks. Where a row has several names of one field, the earliest wins.
const NAMES: [(Field, &[&str]); 19] = [
    (Field::Turns, &["turns"]),
    (Field::Messages, &["messages", "conversations", "conversation"]),
    (Field::Ids, &["inputids", "prompttokenids", "tokenids", "logits"]),
    (
        Field::Prompt,
        &[
            "prompt",
            "prompts",
            "prompttext",
            "textinput",
            "instruction",
            "question",
            "query",
            "problem",
            "input",
            "inputs",
            "text",
        ],
    ),
    (
        Field::InputTokens,
        &[
            "inputtokens",
            "inputlength",
            "inputlen",
            "contexttokens",
            "requesttokens",
            "prompttokens",
            "promptlen",
            "numprefilltokens",
            "isl",
        ],
    ),
    (Field::System, &["system", "systemprompt"]),
    (Field::Answer, &["response", "completion", "answer", "output"]),
    (
        Field::OutputTokens,
        &[
            "outputtokens",
            "outputlength",
            "outputlen",
            "generatedtokens",
            "responsetokens",
            "completiontokens",
            "numdecodetokens",
            "osl",
            "maxtokens",
            "maxcompletiontokens",
            "maxoutputtokens",
            "maxnewtokens",
        ],
    ),
    (Field::HashIds, &["hashids"]),
    (Field::BlockTokens, &["blocktokens"]),
    (
        Field::Time,
        &[
            "atms",
            "ats",
            "timestampms",
            "timestamps",
            "timems",
            "times",
            "arrivedat",
            "timestamp",
            "timestamputc",
            "arrivaltime",
            "time",
        ],
    ),
    (Field::Delay, &["delay"]),
    (Field::ThinkTime, &["thinktimems"]),
    (Field::Session, &["sessionid"]),
    (Field::TaskId, &["taskid"]),
    (Field::Adapter, &["adapter"]),
    (Field::Class, &["mixclass"]),
    (Field::Images, &["images", "image", "imageurl", "mediapaths", "numimages"]),
    (Field::CancelAfter, &["cancelafter"]),
];

/// The usual names, for messages.
pub const PROMPT_NAMES: &str = "prompt, messages, conversations, input_ids or input_tokens";

impl Field {
    pub fn gives_prompt(self) -> bool {
        matches!(self, Self::Turns | Self::Messages | Self::Ids | Self::Prompt | Self::InputTokens)
    }
}

/// A name that means something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub field: Field,
    /// As [`NAMES`] spells it.
    pub word: &'static str,
    rank: usize,
}

impl Key {
    pub fn of(name: &str) -> Option<Self> {
        let plain = plain(name);
        NAMES.iter().find_map(|&(field, words)| {
            let rank = words.iter().position(|word| *word == plain)?;
            Some(Self { field, word: words[rank], rank })
        })
    }
}

fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).take(32).map(|c| c.to_ascii_lowercase()).collect()
}

/// The first of `words` that `value` has as a key, however it is spelled, and that is not null.
pub fn member<'a>(value: &'a Value, words: &[&str]) -> Option<&'a Value> {
    let object = value.as_object()?;
    let named = |word: &&str| object.iter().find(|(name, value)| !value.is_null() && plain(name) == **word);
    words.iter().find_map(named).map(|(_, value)| value)
}

/// One value of a row, under the name that the file gave it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: Key,
    pub name: &'a str,
    pub value: &'a Value,
}

impl<'a> Entry<'a> {
    pub fn expected(self, what: impl Display) -> String {
        format!("{}: expected {what}, found {}", self.name, record::excerpt(&self.value.to_string(), 60))
    }

    /// The same entry, narrowed to one of its items.
    pub fn item<'b>(self, value: &'b Value) -> Entry<'b>
    where
        'a: 'b,
    {
        Entry { value, ..self }
    }

    /// Its items, also where a table's cell holds them as JSON.
    pub fn list(self) -> Option<Cow<'a, [Value]>> {
        match self.value {
            Value::Array(items) => Some(Cow::Borrowed(items)),
            Value::String(text) => serde_json::from_str(text).ok().map(Cow::Owned),
            _ => None,
        }
    }
}

/// The values of one row whose names mean something.
pub struct Record<'a>(Vec<Entry<'a>>);

impl<'a> Record<'a> {
    pub fn new(entries: impl Iterator<Item = (Key, &'a str, &'a Value)>) -> Self {
        Self(entries.map(|(key, name, value)| Entry { key, name, value }).collect())
    }

    pub fn of(object: &'a Map<String, Value>) -> Self {
        Self::new(object.iter().filter_map(|(name, value)| Some((Key::of(name)?, name.as_str(), value))))
    }

    /// A row that is nothing but its prompt.
    pub fn prompt(name: &'a str, value: &'a Value) -> Self {
        Self(vec![Entry { key: Key { field: Field::Prompt, word: "prompt", rank: 0 }, name, value }])
    }

    /// The field, unless it is null or empty.
    pub fn get(&self, field: Field) -> Option<Entry<'a>> {
        let filled = |entry: &Entry| !entry.value.is_null() && entry.value.as_str() != Some("");
        self.0
            .iter()
            .copied()
            .filter(|entry| entry.key.field == field)
            .filter(filled)
            .min_by_key(|entry| entry.key.rank)
    }

    pub fn named(&self, word: &str) -> Option<Entry<'a>> {
        self.0.iter().copied().find(|entry| entry.key.word == word)
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        &self.0
    }
}
