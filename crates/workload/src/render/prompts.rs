//! Generates the text or the token ids of one planned prompt.

use session::{Message, Role, Text};

use crate::plan::{PlannedPrompt, Segment, Sharing};
use crate::random::{hash_bytes, hash_u64};
use crate::row::SuppliedPrompt;
use crate::text::PassageSeed;
use crate::{Filler, StageSettings};

/// Generates the prompts of one stage.
pub struct Prompts {
    pub settings: StageSettings,
    /// A hash of the seed, the salt and the stage, from which all content follows.
    pub key: u64,
}

impl Prompts {
    pub fn new(settings: &StageSettings) -> Self {
        let stage = u64::from(settings.stage) << 1 | u64::from(settings.warmup);
        let key = hash_u64(hash_bytes(settings.seed, settings.salt.as_bytes()), stage);
        Self { settings: settings.clone(), key }
    }

    /// Whether the prompt's length is exact and not an estimate.
    pub fn has_exact_tokens(&self, prompt: &PlannedPrompt) -> bool {
        match prompt.supplied_prompt {
            Some(SuppliedPrompt::Text(_)) => prompt.supplied_tokens_exact && prompt.segments.is_empty(),
            _ => self.settings.sizer.is_exact(),
        }
    }

    /// Whether the prompt has so few words that every text of its length has been used already.
    pub fn is_too_short_to_differ(&self, prompt: &PlannedPrompt) -> bool {
        let sizer = &self.settings.sizer;
        matches!((&prompt.segments[..], &prompt.supplied_prompt), ([segment], None)
            if segment.starts_request && segment.serial >= sizer.corpus(Filler::Prose).distinct_prompts(sizer.words(segment.tokens)))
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

    /// The prompt as chat messages. Synthetic text that stands alone gets `role`.
    pub fn messages(&self, prompt: &PlannedPrompt, role: Role, filler: Filler) -> Vec<Message> {
        let sizer = &self.settings.sizer;
        let mut text = Text::default();
        for segment in &prompt.segments {
            let ask_for_long_reply = segment.sharing == Sharing::Unique
                && role == Role::User
                && prompt.supplied_prompt.is_none()
                && self.settings.has_output_length;
            sizer.corpus(filler).write(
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
                    text.push_str("\n");
                    text.push_str(&first.text);
                    (first.text, first.original) = (text, None);
                }
                return messages;
            }
            Some(SuppliedPrompt::Ids(ids)) if !ids.is_empty() => self.append_ids_as_text(&mut text, ids),
            _ => {}
        }
        text.shrink_to_fit();
        vec![Message::new(role, text)]
    }

    /// Appends text for a server that cannot take `ids`.
    ///
    /// The decoded text is used if it encodes back to as many tokens. Random ids do not, so they are hashed
    /// to words instead, which keeps both the length and any shared prefix.
    fn append_ids_as_text(&self, text: &mut Text, ids: &[u32]) {
        let StageSettings { sizer, tokenizer, .. } = &self.settings;
        if let Some(tokenizer) = tokenizer.as_ref().filter(|_| text.is_empty())
            && let Some(decoded) = tokenizer.decode(ids)
            && tokenizer.count(&decoded) == Some(ids.len() as u32)
        {
            return *text = decoded.into();
        }
        let per_word = sizer.tokens_per_word().unwrap_or(1.0);
        let (mut state, mut consumed) = (0, 0);
        for word in 1..=sizer.words(ids.len() as u32) {
            let until = ((word as f64 * per_word).ceil() as usize).min(ids.len());
            state =
                ids[consumed..until].iter().fold(hash_u64(state, 0), |state, &id| hash_u64(state, id.into()));
            consumed = until;
            sizer.corpus(Filler::Prose).write_noun(text, (state >> 32) as usize);
        }
    }
}

/// Joins messages into one text, for APIs and files that have no roles.
pub fn joined(messages: Vec<Message>) -> String {
    messages
        .into_iter()
        .map(|message| message.texts().collect::<Vec<_>>().join("\n"))
        .reduce(|all, next| all + "\n\n" + &next)
        .unwrap_or_default()
}
