//! Requests against the model's context: finding those that are too long, and clipping them.

use std::sync::Arc;

use super::draft::{Draft, DraftTurn, Item};
use super::{Plan, SURVEYED};
use crate::row::{Given, Text};
use crate::{Context, Error, Settings, Source, Tokenizer, TooLong, Workload};

/// The tokens that each turn needs at once: template, history, prompt and reply.
fn needs(draft: &Draft, context: Context) -> impl Iterator<Item = u64> {
    draft.turns.iter().scan(u64::from(context.template_tokens), move |before, turn| {
        let longest =
            turn.items.iter().map(Item::tokens).max().unwrap_or(0).saturating_add(turn.query_tokens());
        let need = *before + u64::from(longest) + u64::from(turn.output.unwrap_or(0));
        // The template's marks around one more exchange; the rest of it, such as a system prompt, comes once.
        *before = need + u64::from(context.template_tokens.min(12));
        Some(need + u64::from(kept_for_reply(context).saturating_sub(turn.output.unwrap_or(0))))
    })
}

/// The part of the context that no prompt may use.
fn kept_for_reply(context: Context) -> u32 {
    context.prompt_tokens.map_or(0, |limit| context.tokens.saturating_sub(limit))
}

pub fn fits(draft: &Draft, context: Context) -> bool {
    needs(draft, context).all(|need| need <= context.tokens.into())
}

/// Shortens the first turn, and ends the conversation before the first later turn that does not fit.
pub fn clip(draft: &mut Draft, context: Context, tokenizer: Option<&Tokenizer>) {
    let room = context.tokens.saturating_sub(context.template_tokens + draft.turns[0].query_tokens()).max(2);
    let first: &mut DraftTurn = &mut draft.turns[0];
    // The reply keeps its length, unless that would leave the prompt less than half of the room.
    let kept = first.tokens().min(room / 2);
    first.output = first.output.map(|output| output.min(room - kept));
    for item in &mut first.items {
        clip_item(
            item,
            room.saturating_sub(first.output.unwrap_or(0).max(kept_for_reply(context))).max(1),
            tokenizer,
        );
    }
    let fitting = needs(draft, context).take_while(|&need| need <= context.tokens.into()).count();
    draft.turns.truncate(fitting.max(1));
}

fn clip_item(item: &mut Item, mut room: u32, tokenizer: Option<&Tokenizer>) {
    item.parts.retain_mut(|part| {
        part.tokens = part.tokens.min(room);
        room -= part.tokens;
        part.tokens > 0
    });
    if item.given_tokens <= room {
        return;
    }
    (item.given, item.given_tokens) = match &item.given {
        Some(Given::Ids(ids)) => (Some(Given::Ids(ids[..room as usize].into())), room),
        Some(Given::Text(text)) => {
            // A guess needs a margin.
            let room = if item.given_counted { room } else { room - room / 5 };
            let text = clip_text(text.clone(), room, tokenizer);
            (Some(Given::Text(text.clone())), text.tokens(tokenizer).0)
        }
        None => (None, 0),
    };
}

/// Keeps the same share of the start of each message.
fn clip_text(mut text: Arc<Text>, room: u32, tokenizer: Option<&Tokenizer>) -> Arc<Text> {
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
        text = Text::new(messages, Some(room));
    }
}

/// What one class would send, were nothing skipped or clipped.
#[derive(Default, Clone)]
struct Survey {
    seen: u64,
    too_long: u64,
    longest: u64,
    line: u32,
    guessed: bool,
}

pub fn check(workload: &Workload, settings: &Settings) -> Result<Vec<String>, Error> {
    let Some(context) = settings.context else { return Ok(Vec::new()) };
    let mut plan = Plan::new(workload, Settings { context: None, warmup: false, ..settings.clone() });
    // A token is at least a byte, so short texts cannot decide the matter and need no encoding.
    plan.drafters.iter_mut().for_each(|drafter| drafter.count_above = context.tokens as usize / 4);
    let rows: usize =
        workload.classes.iter().filter(|class| class.is_file()).map(|class| class.rows.len()).sum();
    let most = if workload.rows().is_some() { rows } else { rows + SURVEYED };
    let mut surveys = vec![Survey::default(); workload.classes.len()];
    for draft in plan.take(most) {
        let (survey, need) = (&mut surveys[draft.source], needs(&draft, context).max().unwrap_or(0));
        survey.seen += 1;
        survey.too_long += u64::from(need > context.tokens.into());
        if need > survey.longest {
            let mut items = draft.turns.iter().flat_map(|turn| &turn.items);
            survey.guessed = items.any(|item| item.given.is_some() && !item.given_counted);
            (survey.longest, survey.line) = (need, draft.line);
        }
    }

    let mut notices = Vec::new();
    for (class, survey) in workload.classes.iter().zip(surveys).filter(|(_, survey)| survey.too_long > 0) {
        let Survey { seen, too_long, longest, line, guessed } = survey;
        let (things, place, remedy) = match &class.spec.source {
            Source::File(path) => ("rows", format!(" ({}:{line})", path.display()), "Pass"),
            _ => ("requests", String::new(), "Lower --input-tokens or --output-tokens, or pass"),
        };
        let kept = match (kept_for_reply(context), context.prompt_tokens) {
            (kept @ 1.., Some(limit)) => {
                format!(", for which the server keeps at least {kept}: it limits a prompt to {limit}")
            }
            _ => String::new(),
        };
        let facts = format!(
            "{}{too_long} of {seen} {things} are too long for the model's context of {} tokens. The longest{place} \
             needs {}{longest} with its reply{kept}",
            class.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default(),
            context.tokens,
            if guessed { "about " } else { "" },
        );
        let all = too_long == seen && (!class.is_file() || seen >= class.rows.len() as u64);
        notices.push(match class.spec.too_long {
            None => return Err(Error(format!("{facts}. {remedy} --too-long skip, clip or send"))),
            Some(TooLong::Skip) if all => {
                return Err(Error(format!("{facts}. Skipping leaves nothing. {remedy} --too-long clip")));
            }
            Some(TooLong::Skip) => format!("{facts}. They are skipped."),
            Some(TooLong::Clip) => format!("{facts}. They are clipped."),
            Some(TooLong::Send) => format!("{facts}. They are sent as they are."),
        });
    }
    Ok(notices)
}
