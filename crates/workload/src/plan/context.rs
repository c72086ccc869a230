//! Measures a planned session against the model's context window, and clips it to fit.

use std::sync::Arc;

use super::planned::{PlannedPrompt, PlannedSession, PlannedTurn};
use crate::row::{CountedText, SuppliedPrompt};
use crate::{ContextLimits, Tokenizer};

/// The most tokens that a chat template is assumed to add for each further turn. The rest of the template, such
/// as a default system prompt, is added only once.
const MAX_TEMPLATE_TOKENS_PER_TURN: u32 = 12;
/// Text of an estimated length is clipped to leave one part in this many of the room unused.
const ESTIMATE_MARGIN_DIVISOR: u32 = 5;

/// The context that each turn needs: template, history, prompt and reply.
pub fn tokens_needed(planned: &PlannedSession, context: ContextLimits) -> impl Iterator<Item = u64> {
    planned.turns.iter().scan(u64::from(context.template_tokens), move |before, turn| {
        let longest = turn
            .prompts
            .iter()
            .map(PlannedPrompt::tokens)
            .max()
            .unwrap_or(0)
            .saturating_add(turn.query_tokens());
        let need = *before + u64::from(longest) + u64::from(turn.output.unwrap_or(0));
        *before = need + u64::from(context.template_tokens.min(MAX_TEMPLATE_TOKENS_PER_TURN));
        Some(need + u64::from(reserved_for_reply(context).saturating_sub(turn.output.unwrap_or(0))))
    })
}

/// The part of the context that no prompt may use.
pub fn reserved_for_reply(context: ContextLimits) -> u32 {
    context.prompt_tokens.map_or(0, |limit| context.tokens.saturating_sub(limit))
}

/// Whether every turn fits the context.
pub fn fits(planned: &PlannedSession, context: ContextLimits) -> bool {
    tokens_needed(planned, context).all(|need| need <= context.tokens.into())
}

/// Shortens the first turn, and ends the conversation before the first later turn that does not fit.
pub fn clip(planned: &mut PlannedSession, context: ContextLimits, tokenizer: Option<&Tokenizer>) {
    let room =
        context.tokens.saturating_sub(context.template_tokens + planned.turns[0].query_tokens()).max(2);
    let first: &mut PlannedTurn = &mut planned.turns[0];
    // The reply keeps its length, unless that would leave the prompt less than half of the room.
    let kept = first.tokens().min(room / 2);
    first.output = first.output.map(|output| output.min(room - kept));
    for prompt in &mut first.prompts {
        clip_prompt(
            prompt,
            room.saturating_sub(first.output.unwrap_or(0).max(reserved_for_reply(context))).max(1),
            tokenizer,
        );
    }
    let fitting = tokens_needed(planned, context).take_while(|&need| need <= context.tokens.into()).count();
    planned.turns.truncate(fitting.max(1));
}

/// Cuts the end off a prompt, so that it has at most `room` tokens.
fn clip_prompt(prompt: &mut PlannedPrompt, mut room: u32, tokenizer: Option<&Tokenizer>) {
    prompt.segments.retain_mut(|segment| {
        segment.tokens = segment.tokens.min(room);
        room -= segment.tokens;
        segment.tokens > 0
    });
    if prompt.supplied_tokens <= room {
        return;
    }
    (prompt.supplied_prompt, prompt.supplied_tokens) = match &prompt.supplied_prompt {
        Some(SuppliedPrompt::Ids(ids)) => (Some(SuppliedPrompt::Ids(ids[..room as usize].into())), room),
        Some(SuppliedPrompt::Text(text)) => {
            let room =
                if prompt.supplied_tokens_exact { room } else { room - room / ESTIMATE_MARGIN_DIVISOR };
            let text = clip_text(text.clone(), room, tokenizer);
            (Some(SuppliedPrompt::Text(text.clone())), text.tokens(tokenizer).0)
        }
        None => (None, 0),
    };
}

/// Cuts the same fraction off the end of each message, until the text has at most `room` tokens.
fn clip_text(mut text: Arc<CountedText>, room: u32, tokenizer: Option<&Tokenizer>) -> Arc<CountedText> {
    loop {
        let tokens = text.tokens(tokenizer).0;
        if tokens <= room || text.bytes() == 0 {
            return text;
        }
        let mut messages = text.messages.clone();
        for message in &mut messages {
            let keep = message.text.len() as u64 * u64::from(room) / u64::from(tokens);
            message.text.truncate(message.text.floor_char_boundary(keep as usize));
        }
        text = CountedText::new(messages, Some(room));
    }
}
