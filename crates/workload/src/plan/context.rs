//! Measures a planned session against the model's context window, and clips or scales it to fit.

use std::sync::Arc;

use super::history;
use super::planned::{PlannedPrompt, PlannedReply, PlannedSession, PlannedTurn, Tools};
use crate::row::{CountedText, Keep, SuppliedPrompt};
use crate::{ContextLimits, Tokenizer};

/// The most tokens that a chat template is assumed to add for each further turn. The rest of the template, such
/// as a default system prompt, is added only once.
const MAX_TEMPLATE_TOKENS_PER_TURN: u32 = 12;
/// The same for a turn that holds a tool call and its result, whose markup is longer.
const MAX_TEMPLATE_TOKENS_PER_TOOL_TURN: u32 = 48;
/// The chat template does not shrink with the text, so a session may need scaling several times.
const MAX_SCALINGS: usize = 12;
/// Text of an estimated length is clipped to leave one part in this many of the room unused.
const ESTIMATE_MARGIN_DIVISOR: u32 = 5;

/// The context that each turn needs: template, history, prompt and reply.
pub fn tokens_needed(planned: &PlannedSession, context: ContextLimits) -> impl Iterator<Item = u64> {
    planned.turns.iter().map(move |turn| {
        let longest = turn.prompts.iter().map(PlannedPrompt::tokens).max().unwrap_or(0);
        let per_turn = match turn.tools.is_some() && context.template_tokens > 0 {
            true => MAX_TEMPLATE_TOKENS_PER_TOOL_TURN,
            false => context.template_tokens.min(MAX_TEMPLATE_TOKENS_PER_TURN),
        };
        let earlier_turns = (turn.history_messages + u32::from(turn.recorded_reply().is_some())) / 2;
        let parts = [
            context.template_tokens,
            earlier_turns.saturating_mul(per_turn),
            turn.history,
            turn.tokens_before_input(),
            turn.query_tokens(),
            longest,
            turn.output.unwrap_or(0).max(reserved_for_reply(context)),
        ];
        parts.into_iter().map(u64::from).sum()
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
    let first: &mut PlannedTurn = &mut planned.turns[0];
    let fixed =
        context.template_tokens.saturating_add(first.query_tokens()).saturating_add(first.tool_tokens);
    let room = context.tokens.saturating_sub(fixed).max(2);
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
    history::resolve(&mut planned.turns);
    let fitting = tokens_needed(planned, context).take_while(|&need| need <= context.tokens.into()).count();
    planned.turns.truncate(fitting.max(1));
}

/// Shrinks all synthetic lengths by one factor, so that the session keeps its steps and its share of cache hits.
/// What still does not fit, such as the user's own text, is clipped.
pub fn scale(planned: &mut PlannedSession, context: ContextLimits, tokenizer: Option<&Tokenizer>) {
    let (whole, mut factor) = (planned.turns.clone(), 1.0);
    for _ in 0..MAX_SCALINGS {
        let need = tokens_needed(planned, context).max().unwrap_or(0);
        if need <= context.tokens.into() {
            return;
        }
        factor *= 0.99 * f64::from(context.tokens) / need as f64;
        planned.turns.clone_from(&whole);
        planned.turns.iter_mut().for_each(|turn| scale_turn(turn, factor));
        history::resolve(&mut planned.turns);
    }
    if planned.turns.iter().flat_map(|turn| &turn.prompts).any(|prompt| prompt.supplied_prompt.is_some()) {
        planned.turns = whole;
    }
    clip(planned, context, tokenizer);
}

fn scale_turn(turn: &mut PlannedTurn, factor: f64) {
    let scaled = |tokens: u32| ((f64::from(tokens) * factor).round() as u32).max(1);
    let reply = if let PlannedReply::Recorded(reply) = &mut turn.reply { Some(reply) } else { None };
    for prompt in turn.prompts.iter_mut().chain(reply) {
        // The ends are rounded, and not the sizes, so that the errors of many small blocks do not add up.
        let (mut end, mut scaled_end) = (0_u32, 0);
        prompt.segments.retain_mut(|segment| {
            end = end.saturating_add(segment.tokens);
            segment.tokens = scaled(end) - std::mem::replace(&mut scaled_end, scaled(end));
            segment.tokens > 0
        });
    }
    turn.output = turn.output.map(scaled);
    if let Keep::Tokens(tokens) = &mut turn.keep {
        *tokens = scaled(*tokens);
    }
    if let Some(Tools::Synthetic(tokens)) = &mut turn.tools {
        *tokens = scaled(*tokens);
        turn.tool_tokens = turn.tool_tokens.min(*tokens);
    }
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
        if tokens <= room {
            return text;
        }
        let mut messages = text.messages.clone();
        for message in &mut messages {
            message.original = None;
            // A call's arguments stay whole, since a server refuses them as broken JSON.
            for text in message.contents_mut() {
                let keep = text.len() as u64 * u64::from(room) / u64::from(tokens);
                *text = text[..text.floor_char_boundary(keep as usize)].into();
            }
        }
        let shorter = CountedText::new(messages, Some(room));
        if shorter.bytes() == text.bytes() {
            return text;
        }
        text = shorter;
    }
}
