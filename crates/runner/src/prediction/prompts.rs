//! Cuts prompts into the blocks by which a twin's cache tells what they share.
//!
//! Blocks are cut from the text, so any workload's sharing counts. A block ends with its message at the latest, and is
//! larger the further into the message it lies, so that a long prompt has only about a hundred.

use std::collections::HashMap;

use session::{History, Message, Payload, Session, Step};
use twin::Block;

const MIN_BLOCK_BYTES: usize = 128;
/// A block is this many times smaller than what comes before it in its message.
const BLOCK_PARTS: usize = 16;
/// For text that nothing has counted.
const BYTES_PER_TOKEN: usize = 4;

/// One step's whole prompt.
#[derive(Default)]
pub(super) struct Prompt {
    /// What a router knows its session by.
    pub session: u64,
    pub blocks: Vec<Block>,
    pub tokens: u32,
    pub reply_key: Option<u64>,
}

/// A message, with the position of the one before it in the session's list.
struct Link {
    before: Option<usize>,
    /// How many messages end with it.
    count: u32,
    /// Never empty.
    blocks: Vec<Block>,
}

#[derive(Default)]
struct SessionPrompts {
    key: u64,
    messages: Vec<Link>,
    /// For each step: the last message of its prompt, and its reply.
    steps: Vec<(Option<usize>, usize)>,
    steps_left: usize,
}

/// The sessions that have steps left, by ordinal.
#[derive(Default)]
pub(super) struct Prompts(HashMap<u64, SessionPrompts>);

impl Prompts {
    pub fn add(&mut self, session: &Session) {
        let (key, steps_left) = (session.key.unwrap_or(session.ordinal), session.steps.len());
        let mut prompts = SessionPrompts { key, steps_left, ..SessionPrompts::default() };
        session.steps.iter().for_each(|step| prompts.add_step(step));
        self.0.insert(session.ordinal, prompts);
    }

    /// Each step can be taken once.
    pub fn take(&mut self, ordinal: u64, step: usize) -> Prompt {
        let Some(session) = self.0.get_mut(&ordinal) else { return Prompt::default() };
        let (last, reply) = session.steps[step];
        let newest_first =
            session.history(last).flat_map(|position| session.messages[position].blocks.iter().rev());
        let mut blocks: Vec<_> = newest_first.copied().collect();
        blocks.reverse();
        let tokens = blocks.iter().fold(0u32, |sum, block| sum.saturating_add(block.tokens));
        let prompt =
            Prompt { session: session.key, blocks, tokens, reply_key: Some(session.key_after(Some(reply))) };
        session.steps_left -= 1;
        if session.steps_left == 0 {
            self.0.remove(&ordinal);
        }
        prompt
    }
}

impl SessionPrompts {
    /// The positions of the messages up to `last`, the newest first.
    fn history(&self, last: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(last, |&position| self.messages[position].before)
    }

    fn key_after(&self, last: Option<usize>) -> u64 {
        last.and_then(|position| self.messages[position].blocks.last()).map_or(0, |block| block.key)
    }

    fn push(&mut self, before: Option<usize>, blocks: Vec<Block>) -> usize {
        let count = before.map_or(0, |position| self.messages[position].count) + 1;
        self.messages.push(Link { before, count, blocks });
        self.messages.len() - 1
    }

    fn add_step(&mut self, step: &Step) {
        let mut last =
            step.extends.map(|extended| self.steps[extended]).and_then(|(prompt, reply)| {
                match step.history {
                    History::Live => Some(reply),
                    History::Kept { messages, .. } => {
                        self.history(prompt).find(|&position| self.messages[position].count <= messages)
                    }
                }
            });
        let whole =
            if let Payload::Messages(_) = step.payload { String::new() } else { step.payload.to_text() };
        let messages = step
            .payload
            .messages()
            .iter()
            .map(pieces)
            .chain((!whole.is_empty()).then(|| vec![whole.as_bytes()]));
        let messages: Vec<_> = messages.collect();
        let bytes: usize = messages.iter().flatten().map(|piece| piece.len()).sum();
        let tokens = step.input_tokens.map_or(bytes.div_ceil(BYTES_PER_TOKEN) as f64, f64::from);
        for message in messages {
            let blocks = cut(&message, self.key_after(last), tokens / bytes.max(1) as f64);
            last = Some(self.push(last, blocks));
        }
        // At temperature 0 the same prompt has the same reply.
        let reply =
            Block { key: chain(self.key_after(last), u32::MAX), tokens: step.output_tokens.unwrap_or(1) };
        let reply = self.push(last, vec![reply]);
        self.steps.push((last, reply));
    }
}

/// The bytes of a message, as they lie in memory.
fn pieces(message: &Message) -> Vec<&[u8]> {
    let contents = message.contents().flat_map(|text| text.pieces()).map(|piece| piece.as_str().as_bytes());
    contents.chain(message.tool_calls.iter().map(|call| call.arguments.as_bytes())).collect()
}

/// The key of a block that follows `key`.
fn chain(key: u64, checksum: u32) -> u64 {
    (key.rotate_left(23) ^ u64::from(checksum)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn cut(pieces: &[&[u8]], mut key: u64, tokens_per_byte: f64) -> Vec<Block> {
    let (mut blocks, mut checksum, mut start, mut offset) = (Vec::new(), crc32fast::Hasher::new(), 0, 0);
    let mut end_block = |checksum: &mut crc32fast::Hasher, start: usize, end: usize| {
        let tokens_before = |offset: usize| (offset as f64 * tokens_per_byte).round() as u32;
        key = chain(key, checksum.clone().finalize());
        blocks.push(Block { key, tokens: tokens_before(end) - tokens_before(start) });
    };
    for mut piece in pieces.iter().copied() {
        while !piece.is_empty() {
            let end = start + MIN_BLOCK_BYTES.max(start / BLOCK_PARTS);
            let taken;
            (taken, piece) = piece.split_at(piece.len().min(end - offset));
            checksum.update(taken);
            offset += taken.len();
            if offset == end {
                end_block(&mut checksum, std::mem::replace(&mut start, end), end);
            }
        }
    }
    if offset > start || offset == 0 {
        end_block(&mut checksum, start, offset);
    }
    blocks
}
