//! Tracks which synthetic segments get the same text, and how much of each prompt was sent before.

use std::collections::HashMap;

use super::planned::{PlannedPrompt, PlannedReply, PlannedSession, Sharing, Tools};
use crate::random::{hash_bytes, hash_u64};
use crate::recent::RecentMap;

/// This many shared segments are numbered in order, which makes their first words differ. Later ones are numbered
/// by their hash, from [`FIRST_HASHED_SERIAL`] on, so that they take no memory.
const MAX_NUMBERED_SEGMENTS: usize = 450_000;
const FIRST_HASHED_SERIAL: u64 = 1 << 40;
/// A hashed number has this many bits, so that six opening words can still tell all of them apart.
const HASHED_SERIAL_BITS: u32 = 50;

/// The shared segments seen so far, each keyed by a hash of its id and the ids before it.
#[derive(Default)]
struct SharedSegments {
    serials: HashMap<u64, u64>,
    /// The most tokens sent so far of each segment. A server keeps a separate cache for each adapter, so this
    /// key includes the adapter.
    sent: RecentMap<u32>,
}

#[derive(Default)]
struct ClassPrefixes {
    groups: SharedSegments,
    blocks: SharedSegments,
    /// The pass over the file that `blocks` belongs to.
    pass: u64,
    /// Fingerprints of the user's own prompts.
    user_prompts: RecentMap<bool>,
    /// The synthetic tool definitions sent so far, by their size and the adapter.
    tools: RecentMap<bool>,
}

/// What the sessions planned so far will have put into a prefix cache.
pub struct PrefixTracker {
    classes: Vec<ClassPrefixes>,
    /// The next unused serial number, indexed by [`Segment::starts_request`](super::Segment::starts_request).
    next_serial: [u64; 2],
    /// An earlier stage has sent the user's prompts.
    sent_before: bool,
}

impl PrefixTracker {
    pub fn new(classes: usize, sent_before: bool) -> Self {
        Self {
            classes: (0..classes).map(|_| ClassPrefixes::default()).collect(),
            next_serial: [0; 2],
            sent_before,
        }
    }

    /// Forgets a trace's blocks when it starts again, so that it gets new text. Otherwise the second pass
    /// would find everything cached.
    pub fn start_pass(&mut self, class: usize, pass: u64) {
        let prefixes = &mut self.classes[class];
        if prefixes.pass != pass {
            (prefixes.pass, prefixes.blocks) = (pass, SharedSegments::default());
        }
    }

    /// Numbers the session's segments, and fills in each turn's shared tokens.
    pub fn add(&mut self, planned: &mut PlannedSession) {
        let adapter = hash_bytes(0, planned.adapter.as_deref().unwrap_or_default().as_bytes());
        for turn in &mut planned.turns {
            let (mut shared, mut repeated, opens) = (Some(turn.history), true, turn.extends.is_none());
            let mut cache = adapter;
            if let Some(Tools::Synthetic(tokens)) = turn.tools.as_ref().filter(|_| opens) {
                // Text behind other definitions is not the same prefix.
                cache = hash_u64(adapter, (*tokens).into());
                shared =
                    Some(if self.classes[planned.class_index].tools.has_seen(cache) { *tokens } else { 0 });
            }
            if let PlannedReply::Recorded(reply) = &mut turn.reply {
                self.add_prompt(reply, planned.class_index, cache, false);
            }
            for prompt in &mut turn.prompts {
                let (prompt_shared, prompt_repeated) =
                    self.add_prompt(prompt, planned.class_index, cache, opens);
                shared = shared.zip(prompt_shared).map(|(sum, more)| sum.saturating_add(more));
                repeated &= prompt_repeated;
            }
            if let Some(query) = &mut turn.query {
                // The model reads the query before each document, so it is a shared prefix after the first.
                self.add_prompt(query, planned.class_index, adapter, true);
                let shared_query = query.tokens().saturating_mul(turn.prompts.len() as u32 - 1);
                (shared, repeated) = (Some(shared_query), false);
            }
            if turn.clip.is_some() {
                (shared, repeated) = (None, self.sent_before || self.classes[planned.class_index].pass > 0);
            }
            (turn.shared, turn.repeated) = (shared, repeated);
        }
    }

    /// Returns how many leading tokens were sent before (`None` if unknown), and whether it repeats a user's
    /// prompt.
    fn add_prompt(
        &mut self,
        prompt: &mut PlannedPrompt,
        class: usize,
        adapter: u64,
        first: bool,
    ) -> (Option<u32>, bool) {
        let prefixes = &mut self.classes[class];
        let (mut prefix_hash, mut shared, mut all_cached_so_far) = (0, 0u32, true);
        for (index, segment) in prompt.segments.iter_mut().enumerate() {
            segment.starts_request = first && index == 0;
            let next_serial = &mut self.next_serial[usize::from(segment.starts_request)];
            let mut new_serial = || std::mem::replace(next_serial, *next_serial + 1);
            let (segments, id) = match segment.sharing {
                Sharing::Group(id) => (&mut prefixes.groups, id),
                Sharing::Block(id) => (&mut prefixes.blocks, id),
                Sharing::Unique => {
                    segment.serial = new_serial();
                    continue;
                }
            };
            prefix_hash = hash_u64(prefix_hash, id);
            segment.serial = match segments.serials.get(&prefix_hash) {
                Some(&serial) => serial,
                None if segments.serials.len() < MAX_NUMBERED_SEGMENTS => {
                    *segments.serials.entry(prefix_hash).or_insert_with(new_serial)
                }
                None => FIRST_HASHED_SERIAL + (prefix_hash >> (u64::BITS - HASHED_SERIAL_BITS)),
            };
            let sent = segments.sent.entry(hash_u64(prefix_hash, adapter));
            shared = shared.saturating_add(if all_cached_so_far { segment.tokens.min(*sent) } else { 0 });
            all_cached_so_far &= *sent >= segment.tokens;
            *sent = segment.tokens.max(*sent);
        }
        let has_unique_segment = prompt.segments.iter().any(|segment| segment.sharing == Sharing::Unique);
        match prompt.supplied_prompt.as_ref().filter(|_| first && !has_unique_segment) {
            None => (Some(shared), false),
            Some(supplied_prompt) => {
                let is_repeat =
                    prefixes.user_prompts.has_seen(hash_u64(prefix_hash, supplied_prompt.fingerprint()));
                let has_no_prefix = prompt.segments.is_empty();
                (
                    (!has_no_prefix).then_some(shared),
                    is_repeat || (has_no_prefix && (self.sent_before || prefixes.pass > 0)),
                )
            }
        }
    }
}
