//! Reads a line of AIPerf's graph files: one chain of turns, which names the chains that it starts.

use record::Nanos;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values;
use crate::MAX_TURNS;
use crate::read::field_notices::{Change, FieldNotices};
use crate::read::fields::Field;
use crate::read::number::{MILLISECONDS, NumberParser};
use crate::read::raw_row::{NamedValue, RawRow};
use crate::read::turn::{ListUse, Position, TurnReader};
use crate::row::{Origin, RowTurn};

#[derive(Debug, Serialize, Deserialize)]
pub struct Chain {
    pub origin: Origin,
    pub context: Context,
    /// The chains that start before its first turn, and that nothing waits for.
    pub early_children: Vec<String>,
    pub steps: Vec<ChainStep>,
}

/// What a turn's messages hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Context {
    NewMessages,
    /// The recorded reply too.
    NewMessagesWithReply,
    WholeRequest,
}

/// A turn, or an orchestrator's round, which sends nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ChainStep {
    pub turn: Option<RowTurn>,
    /// The turn's own definitions, if it gives any. They are not stored with it.
    pub tools: Option<Option<std::sync::Arc<str>>>,
    pub pause: Nanos,
    pub children: Vec<Child>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Child {
    pub name: String,
    /// It gets the history of the turn that starts it.
    pub inherits: bool,
    /// The index of the step that waits for it. The number of steps stands for the chain's end.
    pub join_at: Option<usize>,
}

/// The chain's name, and the chain.
pub fn read(raw: &RawRow, origin: Origin, reader: &mut TurnReader) -> Result<(String, Chain), String> {
    let context = match raw.take_word("contextmode") {
        None => Context::NewMessages,
        Some(mode) => match mode.value.as_str() {
            Some("deltas_without_responses") => Context::NewMessages,
            Some("deltas_with_responses") => Context::NewMessagesWithReply,
            Some("message_array_with_responses") => Context::WholeRequest,
            _ => {
                let modes = "deltas_without_responses, deltas_with_responses or message_array_with_responses";
                return Err(mode.expected(modes));
            }
        },
    };
    let steps = match raw.take_word("orchestrator").is_some_and(|entry| *entry.value == true) {
        true => rounds(raw, reader)?,
        false => turns(raw.require("turns")?, reader)?,
    };
    let early_children = list(raw, "presessionspawns")?.into_iter().map(name).collect::<Result<_, _>>()?;
    Ok((name(raw.require("session_id")?)?, Chain { origin, context, early_children, steps }))
}

fn turns(entry: NamedValue, reader: &mut TurnReader) -> Result<Vec<ChainStep>, String> {
    let turns: Vec<_> = entry.items()?.collect();
    if turns.is_empty() {
        return Err(entry.expected("at least one turn"));
    }
    let read = |(index, turn): (usize, &NamedValue)| {
        let raw = turn.object()?;
        raw.check_lists_in_strings()?;
        let mut children = spawns(&raw, index, turns.len(), reader.notices())?;
        for fork in list(&raw, "forks")? {
            let details = fork.value.is_object().then(|| fork.object()).transpose()?;
            let is_background = details
                .as_ref()
                .and_then(|it| it.take_word("background"))
                .is_some_and(|it| *it.value == true);
            let name = name(details.as_ref().map_or(Ok(fork), |details| details.require("child"))?)?;
            details.iter().for_each(|details| reader.notices().note_unused_in("forks", details));
            if !is_background && index + 1 < turns.len() {
                return Err(format!(
                    "forks: {name:?} ends its parent at turn {index}, but later turns follow; mark it as background"
                ));
            }
            children.push(Child { name, inherits: true, join_at: (!is_background).then_some(turns.len()) });
        }
        raw.get(Field::Time)
            .inspect(|time| reader.notices().note(Change::Unused, &format!("turns.{}", time.name)));
        let has_own_tools = raw.word("tools").is_some();
        let turn = reader
            .turns(&raw, ListUse::AsItIs, Position::Unknown)?
            .pop()
            .ok_or("messages: expected at least one")?;
        reader.notices().note_unused_in("turns", &raw);
        let (tools, pause) = (has_own_tools.then(|| turn.tools.clone()), turn.think_time.unwrap_or_default());
        Ok(ChainStep { turn: Some(turn), tools, pause, children })
    };
    turns.iter().enumerate().map(read).collect()
}

/// The rounds of an orchestrator. Each waits for all children of the one before it.
fn rounds(raw: &RawRow, reader: &mut TurnReader) -> Result<Vec<ChainStep>, String> {
    raw.get(Field::Turns)
        .filter(|turns| *turns.value == Value::Array(Vec::new()))
        .inspect(|&turns| raw.mark_used(turns));
    let pause = |raw: &RawRow| values::pause(raw, "thinktimems", MILLISECONDS);
    let usual_pause = pause(raw)?;
    let round = |raw: &RawRow, index: usize, count, notices: &mut FieldNotices| {
        let pause = pause(raw)?.or(usual_pause).unwrap_or_default();
        Ok(ChainStep { pause, children: spawns(raw, index, count, notices)?, ..ChainStep::default() })
    };
    match raw.take_word("rounds") {
        Some(listed) if listed.value.is_array() => {
            let listed: Vec<_> = listed.items()?.collect();
            let read = |(index, entry): (usize, &NamedValue)| {
                let own = entry.object()?;
                round(&own, index, listed.len(), reader.notices())
                    .inspect(|_| reader.notices().note_unused_in("rounds", &own))
            };
            listed.iter().enumerate().map(read).collect()
        }
        count => {
            let count = count
                .map_or(Ok(1), |count| NumberParser::DECIMAL_POINT.count(count, 1..=MAX_TURNS))?
                as usize;
            let children = list(raw, "spawns")?.len();
            if count.saturating_mul(children) > MAX_TURNS as usize {
                return Err(format!("a session may have at most {MAX_TURNS} turns"));
            }
            (0..count).map(|index| round(raw, index, count, reader.notices())).collect()
        }
    }
}

/// The children that step `index` of `count` starts with an empty history.
fn spawns(
    raw: &RawRow,
    index: usize,
    count: usize,
    notices: &mut FieldNotices,
) -> Result<Vec<Child>, String> {
    let mut children = Vec::new();
    for spawn in list(raw, "spawns")? {
        let details = spawn.value.is_object().then(|| spawn.object()).transpose()?;
        let join_at = match details.as_ref().and_then(|details| details.take_word("joinat")) {
            None => index + 1,
            Some(entry) => {
                match NumberParser::DECIMAL_POINT.count(entry, 0..=MAX_TURNS).ok().map(|turn| turn as usize) {
                    Some(turn) if index < turn && turn < count => turn,
                    _ => {
                        return Err(entry.expected(format!(
                            "a turn after turn {index} of this chain, whose last is {}",
                            count - 1
                        )));
                    }
                }
            }
        };
        let names = match &details {
            Some(details) => details.require("children")?.items()?.collect(),
            None => vec![spawn],
        };
        details.iter().for_each(|details| notices.note_unused_in("spawns", details));
        for entry in names {
            children.push(Child { name: name(entry)?, inherits: false, join_at: Some(join_at) });
        }
    }
    Ok(children)
}

fn list<'a>(raw: &RawRow<'a>, word: &str) -> Result<Vec<NamedValue<'a>>, String> {
    Ok(raw.take_word(word).map(NamedValue::items).transpose()?.into_iter().flatten().collect())
}

fn name(entry: NamedValue) -> Result<String, String> {
    match entry.value {
        Value::String(name) => Ok(name.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(entry.expected("a session's id")),
    }
}
