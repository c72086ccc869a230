//! Turns planned sessions into sessions to send, by generating their text, token ids and images.

use session::{Graph, Message, Payload, Role, Session, Step};

use crate::plan::{Plan, PlannedPrompt, PlannedSession, PlannedTurn, Segment, Sharing};
use crate::random::{hash_bytes, hash_u64};
use crate::row::SuppliedPrompt;
use crate::text::PassageSeed;
use crate::{StageSettings, Workload, image};

impl Workload {
    /// This shard's sessions, in the order in which they are due. Each is generated when it is asked for.
    pub fn stream(&self, settings: StageSettings) -> impl Iterator<Item = Session> + Send + use<> {
        let (renderer, shard) = (Renderer::new(self, &settings), settings.shard);
        let owned = Plan::new(self, settings).filter(move |planned| shard.owns(planned.ordinal));
        owned.map(move |planned| renderer.session(&planned))
    }
}

/// Generates the content of one stage.
pub struct Renderer {
    workload: Workload,
    settings: StageSettings,
    /// A hash of the seed, the salt and the stage, from which all content follows.
    key: u64,
}

impl Renderer {
    pub fn new(workload: &Workload, settings: &StageSettings) -> Self {
        let stage = u64::from(settings.stage) << 1 | u64::from(settings.warmup);
        let key = hash_u64(hash_bytes(settings.seed, settings.salt.as_bytes()), stage);
        Self { workload: workload.clone(), settings: settings.clone(), key }
    }

    pub fn session(&self, planned: &PlannedSession) -> Session {
        let turns = planned.turns.iter().zip(planned.first_index..);
        Session {
            ordinal: planned.ordinal,
            key: None,
            first_index: planned.first_index,
            due: planned.due,
            class: planned.class.clone(),
            adapter: planned.adapter.clone(),
            steps: Graph::chain(turns.map(|(turn, index)| self.step(turn, planned.class_index, index))),
        }
    }

    /// The step for `turn`, which is request number `index` of the stage.
    pub fn step(&self, turn: &PlannedTurn, class_index: usize, index: u64) -> Step {
        let class = &self.workload.classes[class_index];
        let text = |prompt| joined(self.messages(prompt));
        let mut payload = match &turn.prompts[..] {
            documents if let Some(query) = &turn.query => {
                Payload::Rerank { query: text(query), documents: documents.iter().map(text).collect() }
            }
            [prompt @ PlannedPrompt { supplied_prompt: Some(SuppliedPrompt::Ids(_)), .. }]
                if !self.settings.ids_as_text =>
            {
                Payload::TokenIds(self.ids(prompt, &class.known_ids))
            }
            [prompt] => Payload::Messages(self.messages(prompt)),
            batch => Payload::Batch(batch.iter().map(text).collect()),
        };
        if let Payload::Messages(messages) = &mut payload
            && let Some(last) = messages.last_mut()
        {
            let size = class.spec.image_size.unwrap_or_default();
            let make_image =
                |number: u32| image::synthetic(size, hash_u64(hash_u64(self.key, index), number.into()));
            last.images.extend((0..turn.images).map(make_image));
        }
        Step {
            input_tokens: Some(turn.tokens()),
            input_tokens_exact: matches!(payload, Payload::TokenIds(_))
                || turn.prompts.iter().all(|prompt| self.has_exact_tokens(prompt)),
            shared_tokens: turn.shared,
            repeated: turn.repeated || turn.prompts.iter().all(|prompt| self.is_too_short_to_differ(prompt)),
            pause: turn.think_time,
            cancel_after_chunks: turn.cancel_after,
            ..Step::new(payload, turn.output)
        }
    }

    /// Whether the prompt's length is exact and not an estimate.
    fn has_exact_tokens(&self, prompt: &PlannedPrompt) -> bool {
        match prompt.supplied_prompt {
            Some(SuppliedPrompt::Text(_)) => prompt.supplied_tokens_exact && prompt.segments.is_empty(),
            _ => self.settings.sizer.is_exact(),
        }
    }

    /// Whether the prompt has so few words that every text of its length has been used already.
    fn is_too_short_to_differ(&self, prompt: &PlannedPrompt) -> bool {
        let sizer = &self.settings.sizer;
        matches!((&prompt.segments[..], &prompt.supplied_prompt), ([segment], None)
            if segment.starts_request && segment.serial >= sizer.corpus().distinct_prompts(sizer.words(segment.tokens)))
    }

    /// Segments that open a request are numbered apart from the others, so they need their own key.
    fn seed(&self, segment: &Segment) -> PassageSeed {
        PassageSeed { key: hash_u64(self.key, segment.starts_request.into()), serial: segment.serial }
    }

    /// The prompt as token ids, with its synthetic segments drawn from `vocabulary`.
    pub fn ids(&self, prompt: &PlannedPrompt, vocabulary: &[u32]) -> Vec<u32> {
        let mut ids = Vec::with_capacity(prompt.tokens() as usize);
        for segment in &prompt.segments {
            let picks = self.seed(segment).picks(vocabulary.len()).take(segment.tokens as usize);
            ids.extend(picks.filter_map(|pick| vocabulary.get(pick)));
        }
        if let Some(SuppliedPrompt::Ids(supplied_prompt)) = &prompt.supplied_prompt {
            ids.extend_from_slice(supplied_prompt);
        }
        ids
    }

    /// The prompt as chat messages.
    pub fn messages(&self, prompt: &PlannedPrompt) -> Vec<Message> {
        let sizer = &self.settings.sizer;
        let mut text = String::new();
        for segment in &prompt.segments {
            let ask_for_long_reply = segment.sharing == Sharing::Unique
                && prompt.supplied_prompt.is_none()
                && self.settings.has_output_length;
            sizer.corpus().write(
                &mut text,
                self.seed(segment),
                sizer.words(segment.tokens),
                ask_for_long_reply,
            );
        }
        match &prompt.supplied_prompt {
            Some(SuppliedPrompt::Text(supplied_prompt)) => {
                let mut messages = supplied_prompt.messages.clone();
                if let Some(first) = messages.first_mut().filter(|_| !text.is_empty()) {
                    first.text = format!("{text}\n{}", first.text);
                }
                return messages;
            }
            Some(SuppliedPrompt::Ids(ids)) if !ids.is_empty() => self.append_ids_as_text(&mut text, ids),
            _ => {}
        }
        vec![Message::new(Role::User, text)]
    }

    /// Appends text for a server that cannot take `ids`.
    ///
    /// The decoded text is used if it encodes back to as many tokens. Random ids do not, so they are hashed
    /// to words instead, which keeps both the length and any shared prefix.
    fn append_ids_as_text(&self, text: &mut String, ids: &[u32]) {
        let StageSettings { sizer, tokenizer, .. } = &self.settings;
        if let Some(tokenizer) = tokenizer.as_ref().filter(|_| text.is_empty())
            && let Some(decoded) = tokenizer.decode(ids)
            && tokenizer.count(&decoded) == Some(ids.len() as u32)
        {
            return *text = decoded;
        }
        let per_word = sizer.tokens_per_word().unwrap_or(1.0);
        let (mut state, mut consumed) = (0, 0);
        for word in 1..=sizer.words(ids.len() as u32) {
            let until = ((word as f64 * per_word).ceil() as usize).min(ids.len());
            state =
                ids[consumed..until].iter().fold(hash_u64(state, 0), |state, &id| hash_u64(state, id.into()));
            consumed = until;
            sizer.corpus().write_noun(text, (state >> 32) as usize);
        }
    }
}

/// Joins messages into one text, for APIs and files that have no roles.
pub fn joined(messages: Vec<Message>) -> String {
    messages
        .into_iter()
        .map(|message| message.text)
        .reduce(|all, next| all + "\n\n" + &next)
        .unwrap_or_default()
}
