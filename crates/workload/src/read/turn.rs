//! Reads the turns of one raw row: each prompt, in whichever form, and the length of its reply.

use record::Nanos;
use serde_json::Value;
use session::{Image, Message, Role};

use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, PROMPT_NAMES, member};
use super::format::Format;
use super::images::ImageLoader;
use super::messages::{self, ChatTurn};
use super::number::{MILLISECONDS, NumberParser};
use super::raw_row::{NamedValue, RawRow};
use crate::random::hash_bytes;
use crate::row::{Block, CountedText, Input, Output, RowTurn, SuppliedPrompt};
use crate::{MAX_IMAGES, MAX_TOKENS, Spec};

/// The tokens in a prefix block of Mooncake's traces, which is also the default, and of Bailian's.
const MOONCAKE_BLOCK_TOKENS: u32 = 512;
const BAILIAN_BLOCK_TOKENS: u32 = 16;

/// What reading a row's turns needs from the file as a whole.
pub struct TurnReader<'a> {
    pub spec: &'a Spec,
    pub format: Format,
    pub number_parser: NumberParser,
    pub image_loader: &'a mut ImageLoader,
    pub field_notices: &'a mut FieldNotices,
}

impl TurnReader<'_> {
    /// The row's turns; none if it is valid but holds no request. `split` splits a list of messages into
    /// turns, and `continues` says that the row continues a conversation.
    pub fn turns(&mut self, raw: &RawRow, split: bool, continues: bool) -> Result<Vec<RowTurn>, String> {
        let mut turns = match raw.get(Field::Turns).and_then(|entry| Some((entry, entry.list()?))) {
            Some((entry, list)) => self.listed_turns(raw, entry, &list, continues)?,
            None => self.own_turns(raw, split)?,
        };
        // In TensorRT-LLM's files a delay follows its request, and sets the next row's time.
        let delay = if self.format == Format::TrtllmJson { None } else { raw.take(Field::Delay) };
        match (&mut turns[..], continues) {
            ([], _) => {}
            ([first, ..], true) => self.set_pause(raw, delay, first)?,
            (all, false) => {
                let think_time = raw.get(Field::ThinkTime).filter(|_| all.len() == 1);
                for pause in delay.into_iter().chain(think_time) {
                    if self.number_parser.pause(pause, MILLISECONDS) != Ok(Nanos::ZERO) {
                        self.field_notices.note(Change::PauseOnFirstTurn, pause.name);
                    }
                }
            }
        }
        Ok(turns)
    }

    /// Sets the pause of a turn that is not the first. It follows the previous reply, so its own time is
    /// ignored.
    fn set_pause(
        &mut self,
        raw: &RawRow,
        delay: Option<NamedValue>,
        turn: &mut RowTurn,
    ) -> Result<(), String> {
        if let Some(time) = raw.take(Field::Time) {
            self.field_notices.note(Change::TimeOnLaterTurn, time.name);
        }
        let Some(delay) = delay else { return Ok(()) };
        if turn.think_time.is_some() {
            self.field_notices.note(Change::Unused, delay.name);
            return Ok(());
        }
        turn.think_time = Some(self.number_parser.pause(delay, MILLISECONDS)?);
        if !matches!(self.format, Format::Mooncake | Format::Aiperf) {
            self.field_notices.note(Change::DelayAsMillis, delay.name);
        }
        Ok(())
    }

    /// The turns of a row that lists them under `turns`.
    fn listed_turns(
        &mut self,
        raw: &RawRow,
        entry: NamedValue,
        list: &[Value],
        continues: bool,
    ) -> Result<Vec<RowTurn>, String> {
        raw.mark_used(entry);
        let mut turns = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let turn = value.as_object().map_or_else(|| RawRow::prompt(entry.name, value), RawRow::of);
            turn.check_lists_in_strings()?;
            // The first turn's time is the row's, unless the row has its own.
            if index == 0 && !continues && raw.get(Field::Time).is_none() {
                turn.take(Field::Time);
            }
            turns.extend(self.turns(&turn, false, continues || !turns.is_empty())?);
            self.field_notices.note_unused(&turn);
        }
        let output = self.count(raw, Field::OutputTokens)?.map_or(Output::Unset, Output::Tokens);
        let unset = turns.iter_mut().filter(|turn| matches!(turn.output, Output::Unset));
        unset.for_each(|turn| turn.output = output.clone());
        Ok(turns)
    }

    /// The turns of a row that holds token ids, messages, a prompt or only a length.
    fn own_turns(&mut self, raw: &RawRow, split: bool) -> Result<Vec<RowTurn>, String> {
        let (stated_tokens, output) =
            (self.count(raw, Field::InputTokens)?, self.count(raw, Field::OutputTokens)?);
        if stated_tokens == Some(0) || output == Some(0) {
            return Ok(Vec::new());
        }
        let (images, own_images) = self.images(raw)?;
        let think_time = raw
            .take(Field::ThinkTime)
            .map(|entry| self.number_parser.pause(entry, MILLISECONDS))
            .transpose()?;
        let cancel_after = self.count(raw, Field::CancelAfter)?;
        let turn = |input, answer: Option<Message>| {
            let from_answer = answer
                .map_or(Output::Unset, |answer| Output::LikeAnswer(CountedText::new(vec![answer], None)));
            RowTurn {
                input,
                output: output.map_or(from_answer, Output::Tokens),
                think_time,
                cancel_after,
                images,
            }
        };

        let prompt = raw.get(Field::Prompt);
        let listed = |test: fn(&Value) -> bool| prompt.filter(|entry| entry.value.get(0).is_some_and(test));
        let mut chat_turns = if let Some(entry) = raw.get(Field::TokenIds).or(listed(Value::is_number)) {
            raw.mark_used(entry);
            self.require_output(raw, output)?;
            if let Some(unsent) = raw.get(Field::Images).filter(|_| !own_images.is_empty()) {
                self.field_notices.note(Change::Unused, unsent.name);
            }
            return Ok(vec![turn(Input::User(SuppliedPrompt::Ids(self.ids(entry)?.into())), None)]);
        } else if let Some(entry) = raw.get(Field::Messages).or(listed(messages::is_message)) {
            raw.mark_used(entry);
            let mut all =
                messages::split_turns(messages::read(entry, self.image_loader, self.field_notices)?, split);
            if !split && all.len() > 1 {
                all.truncate(1);
                self.field_notices.note(Change::LaterTurnsLeftOut, entry.name);
            }
            all
        } else if let Some(entry) = prompt {
            raw.mark_used(entry);
            vec![text_turn(raw, entry, self.field_notices)?]
        } else if let Some(tokens) = stated_tokens {
            self.require_output(raw, output)?;
            if !own_images.is_empty() {
                return Err("images from files need a prompt, not only its length".into());
            }
            return Ok(vec![turn(Input::Length(tokens, self.blocks(raw, tokens)?), None)]);
        } else {
            return Err(match raw.entries().find(|entry| entry.key.field.gives_prompt()) {
                Some(empty) => empty.expected("a value"),
                None => format!("expected one of {PROMPT_NAMES}"),
            });
        };

        if let Some((sent, _)) = chat_turns.first_mut() {
            sent.last_mut().into_iter().for_each(|last| last.images.extend(own_images.iter().cloned()));
            if let Some(entry @ NamedValue { value: Value::String(system), .. }) = raw.get(Field::System) {
                raw.mark_used(entry);
                sent.insert(0, Message::new(Role::System, system));
            }
        }
        let stated_tokens = stated_tokens.filter(|_| chat_turns.len() == 1);
        let text = |sent| Input::User(SuppliedPrompt::Text(CountedText::new(sent, stated_tokens)));
        Ok(chat_turns.into_iter().map(|(sent, answer)| turn(text(sent), answer)).collect())
    }

    /// A count in the row. Zero is allowed only in logs, where it marks a failed request.
    fn count(&self, raw: &RawRow, field: Field) -> Result<Option<u32>, String> {
        let min = u32::from(!self.format.is_log());
        raw.take(field).map(|entry| self.number_parser.count(entry, min..=MAX_TOKENS)).transpose()
    }

    /// Refuses a trace's row that has no output length. The row is damaged, and a default would hide that.
    fn require_output(&self, raw: &RawRow, output: Option<u32>) -> Result<(), String> {
        let name = match self.format {
            _ if output.is_some() => return Ok(()),
            Format::Azure => "GeneratedTokens",
            Format::BurstGpt => "Response tokens",
            Format::TrtllmJson => "output_len",
            Format::TrtllmBench => "output_tokens",
            Format::Mooncake | Format::Bailian if raw.get(Field::Time).is_some() => "output_length",
            _ => return Ok(()),
        };
        Err(format!("{name}: expected a whole number from 1 to {MAX_TOKENS}, found nothing"))
    }

    fn ids(&self, entry: NamedValue) -> Result<Vec<u32>, String> {
        let list = entry.list().filter(|list| (1..=MAX_TOKENS as usize).contains(&list.len()));
        let list = list.ok_or_else(|| entry.expected(format!("a list of 1 to {MAX_TOKENS} token ids")))?;
        list.iter().map(|id| self.number_parser.count(entry.item(id), 0..=i32::MAX as u32)).collect()
    }

    /// The prefix blocks that the row's `hash_ids` name, for a prompt of `tokens` tokens.
    fn blocks(&self, raw: &RawRow, tokens: u32) -> Result<Box<[Block]>, String> {
        let Some(entry) = raw.take(Field::HashIds) else { return Ok(Box::default()) };
        let ids = entry.list().ok_or_else(|| entry.expected("a list of block ids"))?;
        let size = |entry: NamedValue| self.number_parser.count(entry, 1..=MAX_TOKENS);
        let default_size =
            if self.format == Format::Bailian { BAILIAN_BLOCK_TOKENS } else { MOONCAKE_BLOCK_TOKENS };
        let sizes = match raw.take(Field::BlockTokens).map(|sizes| (sizes, sizes.value.as_array())) {
            None => vec![self.spec.block_tokens.unwrap_or(default_size); ids.len()],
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
                Value::String(name) => Some(hash_bytes(0, name.as_bytes())),
                _ => value.as_u64().or(value.as_i64().map(i64::cast_unsigned)),
            };
            let id = id.map_or_else(
                || self.number_parser.count(entry.item(value), 0..=u32::MAX).map(u64::from),
                Ok,
            )?;
            Ok(Block { id, tokens })
        };
        ids.iter().zip(sizes).map(block).collect()
    }

    /// How many synthetic images the row asks for, and the images that it supplies itself.
    fn images(&mut self, raw: &RawRow) -> Result<(u32, Vec<Image>), String> {
        let Some(entry) = raw.take(Field::Images) else { return Ok((0, Vec::new())) };
        if entry.key.word == "numimages" || entry.value.is_number() {
            return Ok((self.number_parser.count(entry, 0..=MAX_IMAGES)?, Vec::new()));
        }
        let list = entry.list().unwrap_or(std::slice::from_ref(entry.value).into());
        Ok((0, list.iter().map(|value| self.image_loader.get(entry.item(value))).collect::<Result<_, _>>()?))
    }
}

/// The turn of a row with a plain text prompt.
fn text_turn(raw: &RawRow, prompt: NamedValue, field_notices: &mut FieldNotices) -> Result<ChatTurn, String> {
    let text =
        |entry: NamedValue| entry.value.as_str().filter(|text| !text.trim().is_empty()).map(String::from);
    let mut sent = match (prompt.key.word, prompt.value) {
        ("texts", Value::Array(list)) => join_texts(prompt, list, field_notices)?,
        _ => text(prompt).ok_or_else(|| prompt.expected("text"))?,
    };
    let is_count = |entry: NamedValue| entry.value.as_str().is_some_and(|text| text.parse::<u32>().is_ok());
    if is_count(prompt) && raw.named("output").is_some_and(is_count) {
        return Err(prompt.expected("text") + "; lengths go under input_tokens and output_tokens");
    }
    // Instruction datasets keep the task and what it applies to in two columns.
    if let ("instruction", Some(entry)) = (prompt.key.word, raw.named("input"))
        && let Some(input) = text(entry)
    {
        raw.mark_used(entry);
        sent = format!("{sent}\n\n{input}");
    }
    let answer = raw.take(Field::Answer).and_then(text).map(|answer| Message::new(Role::Assistant, answer));
    Ok((vec![Message::new(Role::User, sent)], answer))
}

/// Joins AIPerf's `texts`, which are strings, or objects that hold strings under `contents`.
fn join_texts(texts: NamedValue, list: &[Value], field_notices: &mut FieldNotices) -> Result<String, String> {
    let parts = list.iter().flat_map(|item| {
        member(item, &["contents"])
            .and_then(Value::as_array)
            .map_or(std::slice::from_ref(item), Vec::as_slice)
    });
    let parts: Option<Vec<_>> = parts.map(Value::as_str).collect();
    let parts = parts.filter(|parts| parts.iter().any(|part| !part.trim().is_empty()));
    let parts = parts.ok_or_else(|| texts.expected("a list of texts"))?;
    if parts.len() > 1 {
        field_notices.note(Change::TextsJoined, texts.name);
    }
    Ok(parts.join("\n"))
}
