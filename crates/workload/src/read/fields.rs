//! What the names of columns and keys mean. A new spelling is one more word in [`NAMES`].

use serde_json::Value;

/// What a column or a key can mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Turns,
    Messages,
    TokenIds,
    Prompt,
    InputTokens,
    System,
    Answer,
    OutputTokens,
    HashIds,
    BlockTokens,
    Time,
    /// A name under which logs have a request's time, and datasets the day on which a row was written.
    LikelyTime,
    /// Milliseconds before a turn; in TensorRT-LLM's files, seconds after the request.
    Delay,
    /// Our own name for the pause before a turn.
    ThinkTime,
    Session,
    /// Used only to tell Bailian's traces from Mooncake's.
    ChatId,
    /// The number of a LoRA adapter, or in some formats only the number of the row.
    TaskId,
    Adapter,
    Class,
    Images,
    /// A number of token chunks.
    CancelAfter,
    /// How long a logged call took.
    Duration,
    /// The tokens that a cache served to a logged call.
    CachedTokens,
    /// A name that is not in [`NAMES`]. A format's own reader may still know it.
    Other,
}

/// The names of each field, in lower case and without spaces or punctuation. If a row has several names of
/// one field, the one listed first wins.
const NAMES: [(Field, &[&str]); 23] = [
    (Field::Turns, &["turns"]),
    (Field::Messages, &["messages", "conversations", "conversation"]),
    // `logits` is trtllm-bench's name for token ids.
    (Field::TokenIds, &["inputids", "prompttokenids", "tokenids", "logits"]),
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
            "targetoutputtokens",
            "recordedcompletiontokens",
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
            // `ats`, `timestamps` and `times` are also `at_s`, `timestamp_s` and `time_s`.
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
    (
        Field::LikelyTime,
        &["starttime", "startedat", "requesttime", "sentat", "createdat", "created", "datetime"],
    ),
    (Field::Delay, &["delay"]),
    (Field::ThinkTime, &["thinktimems"]),
    (Field::Session, &["sessionid"]),
    (Field::ChatId, &["parentchatid", "chatid"]),
    (Field::TaskId, &["taskid"]),
    (Field::Adapter, &["adapter"]),
    (Field::Class, &["mixclass"]),
    (Field::Images, &["images", "image", "imageurl", "mediapaths", "numimages"]),
    (Field::CancelAfter, &["cancelafter"]),
    // `durations` is `duration_s`.
    (Field::Duration, &["durationms", "durations"]),
    (Field::CachedTokens, &["cachedtokens"]),
];

/// Longer than any name above.
const MAX_NAME_BYTES: usize = 32;

/// The usual names of prompt fields, for error messages.
pub const PROMPT_NAMES: &str = "prompt, messages, conversations, input_ids or input_tokens";

impl Field {
    /// Whether a row with only this field is enough to make a request.
    pub fn gives_prompt(self) -> bool {
        matches!(self, Self::Turns | Self::Messages | Self::TokenIds | Self::Prompt | Self::InputTokens)
    }
}

/// What the name of a column or a key means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FieldName {
    pub field: Field,
    /// The name as [`NAMES`] lists it.
    pub word: &'static str,
    /// Its position among the field's names. The lowest wins.
    pub rank: usize,
}

impl FieldName {
    /// Looks a name up, ignoring case, spaces and punctuation.
    pub fn of(name: &str) -> Self {
        let (mut bytes, mut length) = ([0; MAX_NAME_BYTES], 0);
        for (slot, byte) in bytes.iter_mut().zip(normalised(name)) {
            (*slot, length) = (byte, length + 1);
        }
        let known = NAMES.iter().find_map(|&(field, words)| {
            let rank = words.iter().position(|word| word.as_bytes() == &bytes[..length])?;
            Some(Self { field, word: words[rank], rank })
        });
        known.unwrap_or(Self { field: Field::Other, word: "", rank: 0 })
    }
}

/// A name in lower case, without spaces and punctuation. A letter beyond ASCII becomes a byte that no word has.
fn normalised(name: &str) -> impl Iterator<Item = u8> {
    let letters = name.chars().filter(|c| c.is_alphanumeric());
    letters.map(|c| if c.is_ascii() { c.to_ascii_lowercase() as u8 } else { b'?' })
}

/// Whether `name` is `word`, whatever its case and punctuation.
pub fn is_named(name: &str, word: &str) -> bool {
    normalised(name).eq(word.bytes())
}

/// The same for two names that may both have punctuation.
pub fn is_same_name(one: &str, other: &str) -> bool {
    normalised(one).eq(normalised(other))
}

/// The value in the object `value` under the first of `words` that is present and not null. Keys match
/// whatever their case and punctuation.
pub fn member<'a>(value: &'a Value, words: &[&str]) -> Option<&'a Value> {
    let object = value.as_object()?;
    let named = |word: &&str| object.iter().find(|(name, value)| !value.is_null() && is_named(name, word));
    words.iter().find_map(named).map(|(_, value)| value)
}
