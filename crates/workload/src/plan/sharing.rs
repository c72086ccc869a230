//! Gives each synthetic part its text's serial number, and works out what earlier requests have sent.

use std::collections::{HashMap, HashSet};

use super::draft::{Draft, Item, Share};
use crate::random::{mix, mix_bytes};

/// Shared parts, each known by a hash of itself and all that goes before it.
#[derive(Default)]
struct Known {
    serials: HashMap<u64, u64>,
    /// The most tokens sent of each. A server keeps one cache for each adapter, so the key holds that too.
    sent: HashMap<u64, u32>,
}

#[derive(Default)]
struct ClassLedger {
    groups: Known,
    blocks: Known,
    pass: u64,
    /// Fingerprints of the user's own prompts.
    given: HashSet<u64>,
}

pub struct Ledger {
    classes: Vec<ClassLedger>,
    /// The next serial number of inner parts and of leading ones.
    next: [u64; 2],
    /// An earlier stage has sent the user's prompts.
    sent_before: bool,
}

impl Ledger {
    pub fn new(classes: usize, sent_before: bool) -> Self {
        Self { classes: (0..classes).map(|_| ClassLedger::default()).collect(), next: [0; 2], sent_before }
    }

    /// A trace that starts again gets new text, or its second pass would find everything cached.
    pub fn start_pass(&mut self, class: usize, pass: u64) {
        let ledger = &mut self.classes[class];
        if ledger.pass != pass {
            (ledger.pass, ledger.blocks) = (pass, Known::default());
        }
    }

    pub fn enter(&mut self, draft: &mut Draft) {
        let adapter = mix_bytes(0, draft.adapter.as_deref().unwrap_or_default().as_bytes());
        let mut history = 0u32;
        for (place, turn) in draft.turns.iter_mut().enumerate() {
            let (mut shared, mut repeated) = (Some(history), true);
            for item in &mut turn.items {
                let (item_shared, item_repeated) = self.enter_item(item, draft.source, adapter, place == 0);
                shared = shared.zip(item_shared).map(|(sum, more)| sum.saturating_add(more));
                repeated &= item_repeated;
            }
            if let Some(query) = &mut turn.query {
                // Each document follows the query, so the documents of one request share it, and no others do.
                self.enter_item(query, draft.source, adapter, true);
                let again = query.tokens().saturating_mul(turn.items.len() as u32 - 1);
                (shared, repeated) = (Some(again), false);
            }
            (turn.history, turn.shared, turn.repeated) = (history, shared, repeated);
            history = history.saturating_add(turn.tokens_with_answer());
        }
    }

    /// How many of its leading tokens were sent before, and whether it is a repeat of the user's prompt.
    fn enter_item(
        &mut self,
        item: &mut Item,
        class: usize,
        adapter: u64,
        first: bool,
    ) -> (Option<u32>, bool) {
        let ledger = &mut self.classes[class];
        let (mut chain, mut shared, mut unbroken) = (0, 0u32, true);
        for (place, part) in item.parts.iter_mut().enumerate() {
            part.leads = first && place == 0;
            let next = &mut self.next[usize::from(part.leads)];
            let mut fresh = || std::mem::replace(next, *next + 1);
            let (known, id) = match part.share {
                Share::Group(id) => (&mut ledger.groups, id),
                Share::Block(id) => (&mut ledger.blocks, id),
                Share::None => {
                    part.serial = fresh();
                    continue;
                }
            };
            chain = mix(chain, id);
            part.serial = *known.serials.entry(chain).or_insert_with(fresh);
            let sent = known.sent.entry(mix(chain, adapter)).or_default();
            shared = shared.saturating_add(if unbroken { part.tokens.min(*sent) } else { 0 });
            unbroken &= *sent >= part.tokens;
            *sent = part.tokens.max(*sent);
        }
        let salted = item.parts.iter().any(|part| part.share == Share::None);
        match item.given.as_ref().filter(|_| first && !salted) {
            None => (Some(shared), false),
            Some(given) => {
                let again = !ledger.given.insert(mix(chain, given.fingerprint()));
                let bare = item.parts.is_empty();
                ((!bare).then_some(shared), again || (bare && self.sent_before))
            }
        }
    }
}
