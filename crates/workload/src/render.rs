//! Gives a drafted conversation its text, ids and images, which makes it a session.

use session::{Graph, Message, Payload, Role, Session, Step};

use crate::plan::{Draft, DraftTurn, Item, Part, Share};
use crate::random::{mix, mix_bytes};
use crate::row::Given;
use crate::text::Passage;
use crate::{Settings, Workload, image};

pub struct Renderer {
    workload: Workload,
    settings: Settings,
    key: u64,
}

impl Renderer {
    pub fn new(workload: &Workload, settings: &Settings) -> Self {
        let stage = u64::from(settings.stage) << 1 | u64::from(settings.warmup);
        let key = mix(mix_bytes(settings.seed, settings.salt.as_bytes()), stage);
        Self { workload: workload.clone(), settings: settings.clone(), key }
    }

    pub fn session(&self, draft: &Draft) -> Session {
        let turns = draft.turns.iter().zip(draft.first_index..);
        Session {
            ordinal: draft.ordinal,
            first_index: draft.first_index,
            due: draft.due,
            class: draft.class.clone(),
            adapter: draft.adapter.clone(),
            steps: Graph::chain(turns.map(|(turn, index)| self.step(turn, draft.source, index))),
        }
    }

    pub fn step(&self, turn: &DraftTurn, source: usize, index: u64) -> Step {
        let class = &self.workload.classes[source];
        let text = |item| joined(self.messages(item));
        let mut payload = match &turn.items[..] {
            documents if let Some(query) = &turn.query => {
                Payload::Rerank { query: text(query), documents: documents.iter().map(text).collect() }
            }
            [item @ Item { given: Some(Given::Ids(_)), .. }] if !self.settings.ids_as_text => {
                Payload::TokenIds(self.ids(item, &class.alphabet))
            }
            [item] => Payload::Messages(self.messages(item)),
            batch => Payload::Batch(batch.iter().map(text).collect()),
        };
        if let Payload::Messages(messages) = &mut payload
            && let Some(last) = messages.last_mut()
        {
            let size = class.spec.image_size.unwrap_or_default();
            let picture = |place: u32| image::synthetic(size, mix(mix(self.key, index), place.into()));
            last.images.extend((0..turn.images).map(picture));
        }
        Step {
            input_tokens: Some(turn.tokens()),
            input_counted: matches!(payload, Payload::TokenIds(_))
                || turn.items.iter().all(|item| self.is_counted(item)),
            shared_tokens: turn.shared,
            repeated: turn.repeated || turn.items.iter().all(|item| self.is_too_short_to_differ(item)),
            pause: turn.think_time,
            cancel_after: turn.cancel_after,
            ..Step::new(payload, turn.output)
        }
    }

    fn is_counted(&self, item: &Item) -> bool {
        match item.given {
            Some(Given::Text(_)) => item.given_counted && item.parts.is_empty(),
            _ => self.settings.sizing.is_exact(),
        }
    }

    fn is_too_short_to_differ(&self, item: &Item) -> bool {
        let sizing = &self.settings.sizing;
        matches!((&item.parts[..], &item.given), ([part], None)
            if part.leads && part.serial >= sizing.corpus().variety(sizing.words(part.tokens)))
    }

    fn passage(&self, part: &Part) -> Passage {
        Passage { key: mix(self.key, part.leads.into()), serial: part.serial }
    }

    /// The item as ids, with its synthetic parts drawn from `alphabet`.
    pub fn ids(&self, item: &Item, alphabet: &[u32]) -> Vec<u32> {
        let mut ids = Vec::with_capacity(item.tokens() as usize);
        for part in &item.parts {
            let picks = self.passage(part).picks(alphabet.len()).take(part.tokens as usize);
            ids.extend(picks.filter_map(|pick| alphabet.get(pick)));
        }
        if let Some(Given::Ids(given)) = &item.given {
            ids.extend_from_slice(given);
        }
        ids
    }

    pub fn messages(&self, item: &Item) -> Vec<Message> {
        let sizing = &self.settings.sizing;
        let mut text = String::new();
        for part in &item.parts {
            let last = part.share == Share::None && item.given.is_none() && self.settings.replies;
            sizing.corpus().write(&mut text, self.passage(part), sizing.words(part.tokens), last);
        }
        match &item.given {
            Some(Given::Text(given)) => {
                let mut messages = given.messages.clone();
                if let Some(first) = messages.first_mut().filter(|_| !text.is_empty()) {
                    first.text = format!("{text}\n{}", first.text);
                }
                return messages;
            }
            Some(Given::Ids(ids)) if !ids.is_empty() => self.spell(&mut text, ids),
            _ => {}
        }
        vec![Message::new(Role::User, text)]
    }

    /// Appends text that stands for `ids`. Random ids decode to text of another length, so where the decoded
    /// text does not encode back to as many, each id becomes a word; that keeps both length and sharing.
    fn spell(&self, text: &mut String, ids: &[u32]) {
        let Settings { sizing, tokenizer, .. } = &self.settings;
        if let Some(tokenizer) = tokenizer.as_ref().filter(|_| text.is_empty())
            && let Some(decoded) = tokenizer.decode(ids)
            && tokenizer.count(&decoded) == Some(ids.len() as u32)
        {
            return *text = decoded;
        }
        let per_word = sizing.tokens_per_word().unwrap_or(1.0);
        let (mut state, mut read) = (0, 0);
        for word in 1..=sizing.words(ids.len() as u32) {
            let until = ((word as f64 * per_word).ceil() as usize).min(ids.len());
            state = ids[read..until].iter().fold(mix(state, 0), |state, &id| mix(state, id.into()));
            read = until;
            sizing.corpus().write_noun(text, (state >> 32) as usize);
        }
    }
}

/// Messages as one text, for what has no roles.
pub fn joined(messages: Vec<Message>) -> String {
    messages
        .into_iter()
        .map(|message| message.text)
        .reduce(|all, next| all + "\n\n" + &next)
        .unwrap_or_default()
}
