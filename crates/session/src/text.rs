//! Text that may be made of runs of one shared block, so that a long synthetic prompt takes little memory.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A run shorter than this takes less memory as a copy.
const MIN_SHARED_BYTES: usize = 64;

/// Text from which many prompts take runs. It is escaped for JSON once.
#[derive(Debug)]
pub struct Block {
    text: String,
    json: Bytes,
    /// For each character that JSON escapes: the offset after it in `text`, and in `json`.
    escapes: Vec<(usize, usize)>,
}

impl Block {
    pub fn new(text: String) -> Arc<Self> {
        let (mut json, mut escapes) = (String::with_capacity(text.len()), Vec::new());
        for (offset, character) in text.char_indices() {
            if character < ' ' || ['"', '\\'].contains(&character) {
                let quoted = serde_json::Value::from(character.to_string()).to_string();
                json.push_str(&quoted[1..quoted.len() - 1]);
                escapes.push((offset + 1, json.len()));
            } else {
                json.push(character);
            }
        }
        Arc::new(Self { text, json: json.into(), escapes })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn json(&self, range: Range<usize>) -> Bytes {
        let in_json = |offset: usize| {
            let passed = self.escapes.partition_point(|&(after, _)| after <= offset);
            self.escapes[..passed].last().map_or(offset, |(in_text, in_json)| in_json + (offset - in_text))
        };
        self.json.slice(in_json(range.start)..in_json(range.end))
    }
}

/// A string. Using it as a `&str` joins its runs and keeps the result, so code on the way to the wire goes by
/// [`pieces`](Self::pieces) instead.
#[derive(Clone, Default)]
pub struct Text {
    /// All that is not shared.
    own: String,
    shared: Option<Box<SharedRuns>>,
}

#[derive(Clone)]
struct SharedRuns {
    block: Arc<Block>,
    runs: Vec<Run>,
    bytes: usize,
    joined: OnceLock<String>,
}

/// A part of the block, which stands at an offset of the text's own part.
#[derive(Clone, Copy)]
struct Run {
    at: u32,
    start: u32,
    end: u32,
}

/// A part of a [`Text`].
pub enum Piece<'a> {
    Own(&'a str),
    Shared(&'a Arc<Block>, Range<usize>),
}

impl<'a> Piece<'a> {
    pub fn as_str(&self) -> &'a str {
        match self {
            Self::Own(text) => text,
            Self::Shared(block, range) => &block.text[range.clone()],
        }
    }

    /// A shared piece as the inside of a JSON string, without a copy.
    pub fn shared_json(&self) -> Option<Bytes> {
        if let Self::Shared(block, range) = self { Some(block.json(range.clone())) } else { None }
    }
}

impl Text {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much of it lies in the block.
    pub fn shared_bytes(&self) -> usize {
        self.shared.as_ref().map_or(0, |shared| shared.bytes)
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        self.own.len()
            + self.shared.as_ref().map_or(0, |shared| size_of::<SharedRuns>() + size_of_val(&*shared.runs))
    }

    pub fn as_str(&self) -> &str {
        self.shared.as_ref().map_or(&self.own, |shared| shared.joined.get_or_init(|| self.to_string()))
    }

    /// Its parts in order. None is empty.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let runs = self.shared.as_ref().map_or(&[][..], |shared| &shared.runs);
        let own_before = move |index: usize| {
            let start = index.checked_sub(1).map_or(0, |last| runs[last].at as usize);
            Piece::Own(&self.own[start..runs.get(index).map_or(self.own.len(), |run| run.at as usize)])
        };
        let run = move |index: usize| {
            let (run, shared) = (runs.get(index)?, self.shared.as_ref()?);
            Some(Piece::Shared(&shared.block, run.start as usize..run.end as usize))
        };
        let pieces = (0..=runs.len()).flat_map(move |index| [Some(own_before(index)), run(index)]);
        pieces.flatten().filter(|piece| !piece.as_str().is_empty())
    }

    pub fn last_char(&self) -> Option<char> {
        let last_run = self.shared.as_ref().and_then(|shared| Some((shared, shared.runs.last()?)));
        match last_run.filter(|(_, run)| run.at as usize == self.own.len()) {
            Some((shared, run)) => shared.block.text[..run.end as usize].chars().next_back(),
            None => self.own.chars().next_back(),
        }
    }

    pub fn push_str(&mut self, text: &str) {
        self.own.push_str(text);
        self.shared.iter_mut().for_each(|shared| drop(shared.joined.take()));
    }

    /// Appends a part of `block`. It is copied if it is short, or if the text has runs of another block.
    pub fn push_run(&mut self, block: &Arc<Block>, range: Range<usize>) {
        let offsets = [self.own.len(), range.start, range.end].map(|offset| u32::try_from(offset).ok());
        let is_shareable = range.len() >= MIN_SHARED_BYTES
            && self.shared.as_ref().is_none_or(|shared| Arc::ptr_eq(&shared.block, block));
        let ([Some(at), Some(start), Some(end)], true) = (offsets, is_shareable) else {
            return self.push_str(&block.text[range]);
        };
        let new =
            || SharedRuns { block: Arc::clone(block), runs: Vec::new(), bytes: 0, joined: OnceLock::new() };
        let shared = self.shared.get_or_insert_with(|| Box::new(new()));
        shared.runs.push(Run { at, start, end });
        shared.bytes += range.len();
        shared.joined.take();
    }

    /// Appends the first `bytes` of `other`, which must end at a character's end.
    pub fn push_start_of(&mut self, other: &Self, mut bytes: usize) {
        for piece in other.pieces() {
            let taken = bytes.min(piece.as_str().len());
            match piece {
                Piece::Own(text) => self.push_str(&text[..taken]),
                Piece::Shared(block, range) => self.push_run(block, range.start..range.start + taken),
            }
            bytes -= taken;
        }
    }

    /// Gives back the room that it took while it grew.
    pub fn shrink_to_fit(&mut self) {
        self.own.shrink_to_fit();
        self.shared.iter_mut().for_each(|shared| shared.runs.shrink_to_fit());
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl From<String> for Text {
    fn from(own: String) -> Self {
        Self { own, shared: None }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Text {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces().try_for_each(|piece| f.write_str(piece.as_str()))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_read_and_escape_like_the_text_that_they_stand_for() {
        let block = Block::new("a \"line\" \\ of é\n\u{1}".repeat(20));
        let starts = block.text().char_indices().map(|(offset, _)| offset).take(40);
        for range in starts.map(|start| start..block.text().len() - start % 3) {
            let (mut text, run) = (Text::from("own"), &block.text()[range.clone()]);
            text.push_run(&block, range.clone());
            assert_eq!((&*text, text.last_char()), (&*format!("own{run}"), run.chars().last()));
            text.push_run(&block, range);
            text.push_str("!");
            assert_eq!((&*text, text.shared_bytes()), (&*format!("own{run}{run}!"), 2 * run.len()));
            let json = text.pieces().find_map(|piece| piece.shared_json()).unwrap();
            assert_eq!([b"\"", &*json, b"\""].concat(), serde_json::to_vec(run).unwrap());
        }
    }

    #[test]
    fn the_start_of_a_text_keeps_its_runs_shared() {
        let (block, mut text) = (Block::new("x".repeat(500)), Text::from("own"));
        text.push_run(&block, 0..500);
        text.push_str("end");
        let mut start = Text::default();
        start.push_start_of(&text, 203);
        assert_eq!((&*start, start.shared_bytes()), (&text[..203], 200));
    }
}
