//! Makes the turns of one record: its prompt in whichever form, and the length of the reply.

use record::Nanos;
use serde_json::Value;
use session::{Image, Message, Role};

use super::Format;
use super::dropped::{Change, Dropped};
use super::fields::{Entry, Field, PROMPT_NAMES, Record, member};
use super::messages::{self, Exchange};
use super::number::Numbers;
use super::pictures::Pictures;
use crate::random::mix_bytes;
use crate::row::{Block, Given, Input, Output, RowTurn, Text};
use crate::{MAX_IMAGES, MAX_TOKENS, Spec};

/// What each of Mooncake's hash ids stands for.
const BLOCK_TOKENS: u32 = 512;
const BAILIAN_BLOCK_TOKENS: u32 = 16;

pub struct TurnReader<'a> {
    pub spec: &'a Spec,
    pub format: Format,
    pub numbers: Numbers,
    pub pictures: &'a mut Pictures,
    pub dropped: &'a mut Dropped,
}

impl TurnReader<'_> {
    /// Empty where the row is well formed and yet holds no request. `divide` splits a list of messages, and
    /// `later` says that the record continues a conversation.
    pub fn turns(&mut self, record: &Record, divide: bool, later: bool) -> Result<Vec<RowTurn>, String> {
        let mut turns = match record.get(Field::Turns).and_then(|entry| Some((entry, entry.list()?))) {
            Some((entry, list)) => self.listed_turns(record, entry, &list, later)?,
            None => self.own_turns(record, divide)?,
        };
        // In TensorRT-LLM's files a delay follows its request, and sets the next row's time.
        let delay = if self.format == Format::TrtllmJson { None } else { record.take(Field::Delay) };
        match (&mut turns[..], later) {
            ([], _) => {}
            ([first, ..], true) => self.later_timing(record, delay, first)?,
            (all, false) => {
                let think_time = record.get(Field::ThinkTime).filter(|_| all.len() == 1);
                for pause in delay.into_iter().chain(think_time) {
                    if self.numbers.pause(pause, 1e-3) != Ok(Nanos::ZERO) {
                        self.dropped.note(Change::PauseOnFirstTurn, pause.name);
                    }
                }
            }
        }
        Ok(turns)
    }

    /// A later turn waits for the reply before it, and then for AIPerf's `delay`.
    fn later_timing(
        &mut self,
        record: &Record,
        delay: Option<Entry>,
        turn: &mut RowTurn,
    ) -> Result<(), String> {
        if let Some(time) = record.take(Field::Time) {
            self.dropped.note(Change::TimeOnLaterTurn, time.name);
        }
        let Some(delay) = delay else { return Ok(()) };
        if turn.think_time.is_some() {
            self.dropped.note(Change::Unused, delay.name);
            return Ok(());
        }
        turn.think_time = Some(self.numbers.pause(delay, 1e-3)?);
        if !matches!(self.format, Format::Mooncake | Format::Aiperf) {
            self.dropped.note(Change::DelayAsMillis, delay.name);
        }
        Ok(())
    }

    fn listed_turns(
        &mut self,
        record: &Record,
        entry: Entry,
        list: &[Value],
        later: bool,
    ) -> Result<Vec<RowTurn>, String> {
        record.mark_used(entry);
        let mut turns = Vec::new();
        for (place, value) in list.iter().enumerate() {
            let turn = value.as_object().map_or_else(|| Record::prompt(entry.name, value), Record::of);
            // The first turn's time is the row's, unless the row has its own.
            if place == 0 && !later && record.get(Field::Time).is_none() {
                turn.take(Field::Time);
            }
            turns.extend(self.turns(&turn, false, later || !turns.is_empty())?);
            self.dropped.note_rest(&turn);
        }
        let output = self.count(record, Field::OutputTokens)?.map_or(Output::Unset, Output::Tokens);
        let unset = turns.iter_mut().filter(|turn| matches!(turn.output, Output::Unset));
        unset.for_each(|turn| turn.output = output.clone());
        Ok(turns)
    }

    fn own_turns(&mut self, record: &Record, divide: bool) -> Result<Vec<RowTurn>, String> {
        let (stated, output) =
            (self.count(record, Field::InputTokens)?, self.count(record, Field::OutputTokens)?);
        if stated == Some(0) || output == Some(0) {
            return Ok(Vec::new());
        }
        let (images, pictures) = self.images(record)?;
        let think_time =
            record.take(Field::ThinkTime).map(|entry| self.numbers.pause(entry, 1e-3)).transpose()?;
        let cancel_after = self.count(record, Field::CancelAfter)?;
        let turn = |input, answer: Option<Message>| {
            let like = answer.map_or(Output::Unset, |answer| Output::Like(Text::new(vec![answer], None)));
            RowTurn { input, output: output.map_or(like, Output::Tokens), think_time, cancel_after, images }
        };

        let prompt = record.get(Field::Prompt);
        let listed = |test: fn(&Value) -> bool| prompt.filter(|entry| entry.value.get(0).is_some_and(test));
        let mut exchanges = if let Some(entry) = record.get(Field::Ids).or(listed(Value::is_number)) {
            record.mark_used(entry);
            self.need_output(record, output)?;
            if let Some(unsent) = record.get(Field::Images).filter(|_| !pictures.is_empty()) {
                self.dropped.note(Change::Unused, unsent.name);
            }
            return Ok(vec![turn(Input::Given(Given::Ids(self.ids(entry)?.into())), None)]);
        } else if let Some(entry) = record.get(Field::Messages).or(listed(messages::is_message)) {
            record.mark_used(entry);
            let mut all = messages::exchanges(messages::read(entry, self.pictures, self.dropped)?, divide);
            if !divide && all.len() > 1 {
                all.truncate(1);
                self.dropped.note(Change::LaterTurnsLeftOut, entry.name);
            }
            all
        } else if let Some(entry) = prompt {
            record.mark_used(entry);
            vec![exchange(record, entry, self.dropped)?]
        } else if let Some(tokens) = stated {
            self.need_output(record, output)?;
            if !pictures.is_empty() {
                return Err("images from files need a prompt, not only its length".into());
            }
            return Ok(vec![turn(Input::Length(tokens, self.blocks(record, tokens)?), None)]);
        } else {
            return Err(match record.entries().find(|entry| entry.key.field.gives_prompt()) {
                Some(empty) => empty.expected("a value"),
                None => format!("expected one of {PROMPT_NAMES}"),
            });
        };

        if let Some((asked, _)) = exchanges.first_mut() {
            asked.last_mut().into_iter().for_each(|last| last.images.extend(pictures.iter().cloned()));
            if let Some(entry @ Entry { value: Value::String(system), .. }) = record.get(Field::System) {
                record.mark_used(entry);
                asked.insert(0, Message::new(Role::System, system));
            }
        }
        let stated = stated.filter(|_| exchanges.len() == 1);
        let text = |asked| Input::Given(Given::Text(Text::new(asked, stated)));
        Ok(exchanges.into_iter().map(|(asked, answer)| turn(text(asked), answer)).collect())
    }

    fn count(&self, record: &Record, field: Field) -> Result<Option<u32>, String> {
        let least = u32::from(!self.format.is_log());
        record.take(field).map(|entry| self.numbers.count(entry, least..=MAX_TOKENS)).transpose()
    }

    /// In a trace, a missing reply length is damage, and no default should cover for it.
    fn need_output(&self, record: &Record, output: Option<u32>) -> Result<(), String> {
        let name = match self.format {
            _ if output.is_some() => return Ok(()),
            Format::Azure => "GeneratedTokens",
            Format::BurstGpt => "Response tokens",
            Format::TrtllmJson => "output_len",
            Format::TrtllmBench => "output_tokens",
            Format::Mooncake | Format::Bailian if record.get(Field::Time).is_some() => "output_length",
            _ => return Ok(()),
        };
        Err(format!("{name}: expected a whole number from 1 to {MAX_TOKENS}, found nothing"))
    }

    fn ids(&self, entry: Entry) -> Result<Vec<u32>, String> {
        let list = entry.list().filter(|list| (1..=MAX_TOKENS as usize).contains(&list.len()));
        let list = list.ok_or_else(|| entry.expected(format!("a list of 1 to {MAX_TOKENS} token ids")))?;
        list.iter().map(|id| self.numbers.count(entry.item(id), 0..=i32::MAX as u32)).collect()
    }

    fn blocks(&self, record: &Record, tokens: u32) -> Result<Box<[Block]>, String> {
        let Some(entry) = record.take(Field::HashIds) else { return Ok(Box::default()) };
        let ids = entry.list().ok_or_else(|| entry.expected("a list of block ids"))?;
        let size = |entry: Entry| self.numbers.count(entry, 1..=MAX_TOKENS);
        let usual = if self.format == Format::Bailian { BAILIAN_BLOCK_TOKENS } else { BLOCK_TOKENS };
        let sizes = match record.take(Field::BlockTokens).map(|sizes| (sizes, sizes.value.as_array())) {
            None => vec![self.spec.block_tokens.unwrap_or(usual); ids.len()],
            Some((one, None)) => vec![size(one)?; ids.len()],
            Some((sizes, Some(list))) if list.len() == ids.len() => {
                list.iter().map(|value| size(sizes.item(value))).collect::<Result<_, _>>()?
            }
            Some((sizes, Some(_))) => return Err(sizes.expected("one size, or one for each block")),
        };
        if sizes.iter().rev().skip(1).map(|&size| u64::from(size)).sum::<u64>() >= tokens.into() {
            let (name, count, size) = (entry.name, ids.len(), sizes[0]);
            return Err(format!(
                "{name}: {count} blocks of {size} tokens are too many for a prompt of {tokens}; if the file's \
                 blocks are smaller, pass --block-tokens"
            ));
        }
        let block = |(value, tokens): (&Value, u32)| {
            let id = match value {
                Value::String(name) => Some(mix_bytes(0, name.as_bytes())),
                _ => value.as_u64().or(value.as_i64().map(i64::cast_unsigned)),
            };
            let id =
                id.map_or_else(|| self.numbers.count(entry.item(value), 0..=u32::MAX).map(u64::from), Ok)?;
            Ok(Block { id, tokens })
        };
        ids.iter().zip(sizes).map(block).collect()
    }

    /// A number of synthetic images, or the row's own.
    fn images(&mut self, record: &Record) -> Result<(u32, Vec<Image>), String> {
        let Some(entry) = record.take(Field::Images) else { return Ok((0, Vec::new())) };
        if entry.key.word == "numimages" || entry.value.is_number() {
            return Ok((self.numbers.count(entry, 0..=MAX_IMAGES)?, Vec::new()));
        }
        let list = entry.list().unwrap_or(std::slice::from_ref(entry.value).into());
        Ok((0, list.iter().map(|value| self.pictures.get(entry.item(value))).collect::<Result<_, _>>()?))
    }
}

fn exchange(record: &Record, prompt: Entry, dropped: &mut Dropped) -> Result<Exchange, String> {
    let text = |entry: Entry| entry.value.as_str().filter(|text| !text.trim().is_empty()).map(String::from);
    let mut asked = match (prompt.key.word, prompt.value) {
        ("texts", Value::Array(list)) => joined(prompt, list, dropped)?,
        _ => text(prompt).ok_or_else(|| prompt.expected("text"))?,
    };
    let is_count = |entry: Entry| entry.value.as_str().is_some_and(|text| text.parse::<u32>().is_ok());
    if is_count(prompt) && record.named("output").is_some_and(is_count) {
        return Err(prompt.expected("text") + "; lengths go under input_tokens and output_tokens");
    }
    // Instruction datasets keep the task and what it applies to in two columns.
    if let ("instruction", Some(entry)) = (prompt.key.word, record.named("input"))
        && let Some(input) = text(entry)
    {
        record.mark_used(entry);
        asked = format!("{asked}\n\n{input}");
    }
    let answer =
        record.take(Field::Answer).and_then(text).map(|answer| Message::new(Role::Assistant, answer));
    Ok((vec![Message::new(Role::User, asked)], answer))
}

/// AIPerf's `texts`: strings, or objects that hold strings under `contents`.
fn joined(texts: Entry, list: &[Value], dropped: &mut Dropped) -> Result<String, String> {
    let parts = list.iter().flat_map(|item| {
        member(item, &["contents"])
            .and_then(Value::as_array)
            .map_or(std::slice::from_ref(item), Vec::as_slice)
    });
    let parts: Option<Vec<_>> = parts.map(Value::as_str).collect();
    let parts = parts.filter(|parts| parts.iter().any(|part| !part.trim().is_empty()));
    let parts = parts.ok_or_else(|| texts.expected("a list of texts"))?;
    if parts.len() > 1 {
        dropped.note(Change::TextsJoined, texts.name);
    }
    Ok(parts.join("\n"))
}
