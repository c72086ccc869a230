//! What the names of columns and keys mean. A new spelling is one more word in [`NAMES`].

use std::borrow::Cow;
use std::cell::Cell;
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
    /// Only tells Bailian's traces from Mooncake's.
    Chat,
    TaskId,
    Adapter,
    Class,
    Images,
    CancelAfter,
}

/// In lower case, without spaces or marks. Where a row has several names of one field, the earliest wins.
const NAMES: [(Field, &[&str]); 20] = [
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
            "texts",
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
            "prompttokenscount",
            "inputtokenscount",
            "prompttokencount",
            "inputtokencount",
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
            "outputtokenscount",
            "completiontokenscount",
            "outputtokencount",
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
            "relativetimestamp",
            "atus",
            "atns",
            "timestampus",
            "timestampns",
            "timeus",
            "timens",
        ],
    ),
    (Field::Delay, &["delay"]),
    (Field::ThinkTime, &["thinktimems"]),
    (Field::Session, &["sessionid"]),
    (Field::Chat, &["parentchatid", "chatid"]),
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

/// Whether a value is neither null nor empty.
pub fn is_filled(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

/// The values of one row. It remembers which of them were taken.
#[derive(Default)]
pub struct Record<'a> {
    entries: Vec<(Entry<'a>, Cell<bool>)>,
    /// The names that mean nothing to us and have a value.
    unknown: Vec<&'a str>,
}

impl<'a> Record<'a> {
    pub fn new(entries: impl Iterator<Item = Entry<'a>>, unknown: Vec<&'a str>) -> Self {
        Self { entries: entries.map(|entry| (entry, Cell::new(false))).collect(), unknown }
    }

    pub fn of(object: &'a Map<String, Value>) -> Self {
        let mut record = Self::default();
        for (name, value) in object {
            match Key::of(name) {
                Some(key) => record.entries.push((Entry { key, name, value }, Cell::new(false))),
                None if is_filled(value) => record.unknown.push(name),
                None => {}
            }
        }
        record
    }

    /// A row that is nothing but its prompt.
    pub fn prompt(name: &'a str, value: &'a Value) -> Self {
        let key = Key { field: Field::Prompt, word: "prompt", rank: 0 };
        Self::new([Entry { key, name, value }].into_iter(), Vec::new())
    }

    /// The field, unless it is null or empty.
    pub fn get(&self, field: Field) -> Option<Entry<'a>> {
        let filled = self.entries().filter(|entry| entry.key.field == field && is_filled(entry.value));
        filled.min_by_key(|entry| entry.key.rank)
    }

    /// Like [`get`](Self::get), and counts the field as used.
    pub fn take(&self, field: Field) -> Option<Entry<'a>> {
        self.get(field).inspect(|&entry| self.mark_used(entry))
    }

    pub fn mark_used(&self, entry: Entry) {
        let same = self.entries.iter().filter(|(known, _)| std::ptr::eq(known.value, entry.value));
        same.for_each(|(_, used)| used.set(true));
    }

    pub fn named(&self, word: &str) -> Option<Entry<'a>> {
        self.entries().find(|entry| entry.key.word == word)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.iter().map(|(entry, _)| *entry)
    }

    /// The names of the values that were not taken.
    pub fn unused(&self) -> impl Iterator<Item = &'a str> {
        let left = self.entries.iter().filter(|(entry, used)| !used.get() && is_filled(entry.value));
        left.map(|(entry, _)| entry.name).chain(self.unknown.iter().copied())
    }
}
