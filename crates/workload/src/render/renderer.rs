//! Turns a planned session into steps.

use std::sync::Arc;

use session::{History, Message, Payload, Role, Step, Text, ToolResult};

use super::fields::{FieldCache, synthetic_call};
use super::prompts::{Prompts, joined};
use crate::class::LoadedClass;
use crate::plan::{PlannedPrompt, PlannedSession, PlannedTurn};
use crate::random::hash_u64;
use crate::row::SuppliedPrompt;
use crate::{Filler, StageSettings, Workload, image};

/// Generates the content of one stage.
pub struct Renderer {
    workload: Workload,
    /// One for each class, as classes may go to different models.
    prompts: Vec<Prompts>,
    fields: FieldCache,
}

impl Renderer {
    pub fn new(workload: &Workload, settings: &StageSettings) -> Self {
        let of_class = |class: &Arc<LoadedClass>| Prompts::new(&settings.for_class(class.name.as_deref()));
        let prompts: Vec<_> = workload.classes.iter().map(of_class).collect();
        let fields = FieldCache::new(settings.sizer.clone(), prompts[0].key);
        Self { workload: workload.clone(), fields, prompts }
    }

    pub fn prompts(&self, planned: &PlannedSession) -> &Prompts {
        &self.prompts[planned.class_index]
    }

    /// A step for each turn, the skipped ones too.
    pub fn steps(&mut self, planned: &PlannedSession) -> Vec<Step> {
        let mut steps = Vec::with_capacity(planned.turns.len());
        for turn in &planned.turns {
            let step = self.step(planned, turn, &steps);
            steps.push(Step { fields: self.fields.get(turn.fields.as_ref(), turn.tools.as_ref()), ..step });
        }
        steps
    }

    fn step(&self, planned: &PlannedSession, turn: &PlannedTurn, earlier: &[Step]) -> Step {
        let (class, prompts) = (&self.workload.classes[planned.class_index], self.prompts(planned));
        let filler = planned.filler.unwrap_or(Filler::Prose);
        let key = hash_u64(prompts.key, planned.first_index + earlier.len() as u64);
        if let Some(index) = turn.clip {
            let salt = (class.spec.cold || prompts.settings.warmup).then_some(key);
            let payload = Payload::Audio(Box::new(class.clips.get(index, salt)));
            let (repeated, cancel_after_chunks) = (turn.repeated && !class.spec.cold, turn.cancel_after);
            return Step { repeated, cancel_after_chunks, ..Step::new(payload, None) };
        }
        let text = |prompt| joined(prompts.messages(prompt, Role::User, filler));
        let mut payload = match &turn.prompts[..] {
            documents if let Some(query) = &turn.query => {
                Payload::Rerank { query: text(query), documents: documents.iter().map(text).collect() }
            }
            [prompt @ PlannedPrompt { supplied_prompt: Some(SuppliedPrompt::Ids(_)), .. }]
                if !prompts.settings.ids_as_text =>
            {
                Payload::TokenIds(prompts.ids(prompt, &class.known_ids))
            }
            [_] => Payload::Messages(Self::messages(prompts, turn, filler, key, earlier)),
            batch => Payload::Batch(batch.iter().map(text).collect()),
        };
        if let Payload::Messages(messages) = &mut payload
            && let Some(last) = messages.last_mut().filter(|_| turn.images > 0)
        {
            let size = class.spec.image_size.unwrap_or_default();
            last.images
                .extend((0..turn.images).map(|number| image::synthetic(size, hash_u64(key, number.into()))));
            last.original = None;
        }
        let resent_tokens = turn.reopened.map_or(0, |reopened| reopened.kept_tokens);
        let has_exact_tokens = turn.tools.is_none()
            && turn
                .prompts
                .iter()
                .chain(turn.recorded_reply())
                .all(|prompt| prompts.has_exact_tokens(prompt));
        Step {
            after: turn.after.iter().map(|&other| other as usize).collect(),
            extends: turn.extends.map(|other| other as usize),
            history: match turn.extends.is_none() || turn.is_live() {
                true => History::Live,
                false => History::Kept {
                    messages: turn.history_messages,
                    tokens: Some(turn.history.saturating_sub(resent_tokens)),
                },
            },
            agent: turn.agent,
            input_tokens: Some(turn.tokens().saturating_add(resent_tokens)),
            input_tokens_exact: matches!(payload, Payload::TokenIds(_)) || has_exact_tokens,
            shared_tokens: turn.shared,
            repeated: turn.repeated
                || turn.prompts.iter().all(|prompt| prompts.is_too_short_to_differ(prompt)),
            pause: turn.think_time,
            pause_cut: turn.pause_cut,
            cancel_after_chunks: turn.cancel_after,
            ..Step::new(payload, turn.output)
        }
    }

    /// What `turn` adds to the whole messages of its history: a message that it reopens, a recorded reply, and
    /// its input.
    fn messages(
        prompts: &Prompts,
        turn: &PlannedTurn,
        filler: Filler,
        key: u64,
        earlier: &[Step],
    ) -> Vec<Message> {
        let reply = turn.recorded_reply().map(|reply| prompts.messages(reply, Role::Assistant, filler));
        let mut messages = reply.unwrap_or_default();
        messages.append(&mut prompts.messages(&turn.prompts[0], Role::User, filler));
        if let [reply, result] = &mut messages[..]
            && turn.is_tool_result
            && turn.recorded_reply().is_some_and(|reply| reply.supplied_prompt.is_none())
        {
            let call = synthetic_call(turn.tools.as_ref(), key);
            let content = std::mem::take(&mut result.text);
            result.tool_results.reserve_exact(1);
            reply.tool_calls.reserve_exact(1);
            result.tool_results.push(ToolResult {
                call_id: call.id.clone(),
                name: call.name.clone(),
                content,
            });
            reply.tool_calls.push(call);
        }
        if let Some(reopened) = turn.reopened
            && let Some(old) = earlier[reopened.turn as usize].payload.messages().get(reopened.index as usize)
        {
            let sizer = &prompts.settings.sizer;
            let bytes = match reopened.kept_tokens < reopened.tokens {
                true => sizer
                    .corpus(filler)
                    .bytes_of_start(&old.text.to_string(), sizer.words(reopened.kept_tokens)),
                false => old.text.len(),
            };
            let mut text = Text::default();
            text.push_start_of(&old.text, bytes);
            if reopened.is_continued {
                text.push_str(" ");
                text.push_start_of(&messages[0].text, usize::MAX);
                messages[0].text = text;
            } else {
                messages.insert(0, Message::new(old.role, text));
            }
        }
        messages.shrink_to_fit();
        messages
    }
}
