//! Reads the turns of one raw row: each prompt, in whichever form, and the length of its reply.

use record::{Api, Nanos};
use serde_json::Value;
use session::{Image, Message, Role};

use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, PROMPT_NAMES, member};
use super::format::Format;
use super::links;
use super::messages::{self, ChatTurn, MessageReader, Originals};
use super::number::{MILLISECONDS, NumberParser};
use super::plain_prompt;
use super::raw_row::{NamedValue, RawRow};
use super::request_fields::{self, Sent};
use crate::random::hash_bytes;
use crate::row::{Block, CountedText, Input, Link, Output, Reply, RowTurn, SuppliedPrompt, estimate_tokens};
use crate::{MAX_IMAGES, MAX_TOKENS, Spec};

/// The tokens in a prefix block of Mooncake's traces, which is also the default, and of Bailian's.
const MOONCAKE_BLOCK_TOKENS: u32 = 512;
const BAILIAN_BLOCK_TOKENS: u32 = 16;

/// What reading a row's turns needs from the file as a whole.
pub struct TurnReader<'a> {
    pub spec: &'a Spec,
    pub format: Format,
    pub number_parser: NumberParser,
    pub messages: MessageReader<'a>,
    /// The API that the row names.
    pub api: Option<Api>,
    /// The file is JSON with our own names, so a key that nothing knows may be a field of a request.
    pub sends_unknown_keys: bool,
    /// The row records a real call, so a count of zero means that it failed.
    pub is_log: bool,
    pub has_failed: bool,
    /// Set once a list of messages turns out to be one logged request.
    pub is_whole_request: bool,
}

/// How a list of messages becomes turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListUse {
    /// All of it if it ends with the user's message, and otherwise its first exchange.
    OneTurn,
    /// A turn for each exchange.
    Split,
    /// One turn with all of it, however it ends.
    AsItIs,
}

/// Where a row or a listed turn stands in its conversation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    First,
    Later,
    /// That depends on the other rows of its session, so its time and its pause are both kept.
    Unknown,
}

impl TurnReader<'_> {
    pub fn notices(&mut self) -> &mut FieldNotices {
        self.messages.field_notices
    }

    /// The row's turns; none if it is valid but holds no request.
    pub fn turns(
        &mut self,
        raw: &RawRow,
        list_use: ListUse,
        position: Position,
    ) -> Result<Vec<RowTurn>, String> {
        let mut turns = match raw.get(Field::Turns).and_then(|entry| Some((entry, entry.list()?))) {
            Some((entry, list)) => self.listed_turns(raw, entry, &list, position)?,
            None => self.own_turns(raw, list_use)?,
        };
        // In TensorRT-LLM's files a delay follows its request, and sets the next row's time.
        let delay = if self.format == Format::TrtllmJson { None } else { raw.take(Field::Delay) };
        match (&mut turns[..], position) {
            ([], _) => {}
            ([first, ..], Position::Later | Position::Unknown) => {
                if let Some(time) = raw.take(Field::Time).filter(|_| position == Position::Later) {
                    self.notices().note(Change::TimeOnLaterTurn, time.name);
                }
                self.set_pause(delay, first)?;
            }
            (all, Position::First) => {
                let think_time = raw.get(Field::ThinkTime).filter(|_| all.len() == 1);
                for pause in delay.into_iter().chain(think_time) {
                    if self.number_parser.pause(pause, MILLISECONDS) != Ok(Nanos::ZERO) {
                        self.notices().note(Change::PauseOnFirstTurn, pause.name);
                    }
                }
            }
        }
        Ok(turns)
    }

    /// Sets the pause of a turn that may not be the first.
    fn set_pause(&mut self, delay: Option<NamedValue>, turn: &mut RowTurn) -> Result<(), String> {
        let Some(delay) = delay else { return Ok(()) };
        if turn.think_time.is_some() {
            self.notices().note(Change::Unused, delay.name);
            return Ok(());
        }
        turn.think_time = Some(self.number_parser.pause(delay, MILLISECONDS)?);
        if !matches!(self.format, Format::Mooncake | Format::Aiperf | Format::AiperfGraph) {
            self.notices().note(Change::DelayAsMillis, delay.name);
        }
        Ok(())
    }

    /// The turns of a row that lists them under `turns`.
    fn listed_turns(
        &mut self,
        raw: &RawRow,
        entry: NamedValue,
        list: &[Value],
        position: Position,
    ) -> Result<Vec<RowTurn>, String> {
        raw.mark_used(entry);
        let mut turns: Vec<RowTurn> = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let turn = value.as_object().map_or_else(|| RawRow::prompt(entry.name, value), RawRow::of);
            turn.check_lists_in_strings()?;
            // The first turn's time is the row's, unless the row has its own.
            if index == 0 && raw.get(Field::Time).is_none() {
                turn.take(Field::Time);
            }
            let link = self.link(&turn, turns.len())?;
            if link.is_some() && turns.len() < index {
                return Err(format!(
                    "a turn before turn {index} holds no request, so the turns cannot name each other"
                ));
            }
            let list_use = if link.is_some() { ListUse::AsItIs } else { ListUse::OneTurn };
            let has_own_tools = turn.word("tools").is_some();
            if let Some(mut read) =
                self.turns(&turn, list_use, if turns.is_empty() { position } else { Position::Later })?.pop()
            {
                let extends = link.as_ref().map_or(Link::in_chat(turns.len()).extends, |link| link.extends);
                if let Some(extended) = extends.filter(|_| !has_own_tools) {
                    read.tools.clone_from(&turns[extended as usize].tools);
                }
                turns.push(RowTurn { link: link.map(Box::new), ..read });
            }
            self.notices().note_unused(&turn);
        }
        self.is_whole_request = false;
        let output = self.output(raw)?.unwrap_or_default();
        let unset = turns.iter_mut().filter(|turn| matches!(turn.output, Output::Unset));
        unset.for_each(|turn| turn.output = output.clone());
        Ok(turns)
    }

    /// The link that the keys of the listed turn at `index` give.
    fn link(&mut self, raw: &RawRow, index: usize) -> Result<Option<Link>, String> {
        let (Some(mut link), reply) = (links::read(raw, index)?, raw.take_word("previousreply")) else {
            return Ok(None);
        };
        let Some(entry) = reply else { return Ok(Some(link)) };
        let messages = match entry.value {
            Value::String(text) => vec![Message::new(Role::Assistant, text)],
            _ => self.messages.read(entry, Originals::All(stated_dialect(raw)?.unwrap_or(Api::Chat)))?,
        };
        if !matches!(&messages[..], [Message { role: Role::Assistant, .. }]) {
            return Err(entry.expected("text, or a list with one message of the assistant"));
        }
        let tokens = if let Reply::Tokens(tokens) = link.reply { Some(tokens) } else { None };
        link.reply = Reply::Text(CountedText::new(messages, tokens));
        Ok(Some(link))
    }

    /// The reply's length or cap, if the row gives either.
    fn output(&self, raw: &RawRow) -> Result<Option<Output>, String> {
        let own = raw.take(Field::OutputTokens);
        // A log may keep the server's usage, or its whole reply, beside the request.
        let usage =
            raw.word("usage").or_else(|| raw.word("response")).filter(|_| own.is_none_or(|own| is_cap(&own)));
        let real = usage.and_then(|entry| {
            let usage =
                entry.value.pointer("/body/usage").or(entry.value.get("usage")).unwrap_or(entry.value);
            let tokens =
                member(usage, &["completiontokens", "outputtokens"]).filter(|tokens| **tokens != 0)?;
            raw.mark_used(entry);
            Some(entry.item(tokens))
        });
        let count = |entry| self.number_parser.count(entry, u32::from(!self.is_log)..=MAX_TOKENS);
        Ok(match (real.or(own.filter(|own| !is_cap(own))), own.or_else(|| request_fields::cap(raw))) {
            (Some(length), _) => Some(Output::Tokens(count(length)?)),
            (None, cap) => cap.map(count).transpose()?.map(Output::Cap),
        })
    }

    /// The turns of a row that holds token ids, messages, a prompt or only a length.
    fn own_turns(&mut self, raw: &RawRow, list_use: ListUse) -> Result<Vec<RowTurn>, String> {
        let (stated_tokens, output) = (self.count(raw, Field::InputTokens)?, self.output(raw)?);
        if stated_tokens == Some(0) || matches!(output, Some(Output::Tokens(0) | Output::Cap(0))) {
            self.has_failed = true;
            return Ok(Vec::new());
        }
        let (images, own_images) = self.images(raw)?;
        let pause = raw.take(Field::ThinkTime).map(|entry| self.number_parser.pause(entry, MILLISECONDS));
        let mut turn = RowTurn {
            output: output.clone().unwrap_or_default(),
            think_time: pause.transpose()?,
            cancel_after: self.count(raw, Field::CancelAfter)?,
            images,
            ..RowTurn::default()
        };
        let prompt = raw.get(Field::Prompt);
        let listed = |test: fn(&Value) -> bool| prompt.filter(|entry| entry.value.get(0).is_some_and(test));
        // In the Responses API, `conversation` is an id.
        let list = raw
            .get(Field::Messages)
            .filter(|it| it.key.word != "conversation" || prompt.is_none() || it.list().is_some());
        let is_item = |value: &Value| messages::is_message(value) || value.get("type").is_some();
        if let Some(entry) = raw.get(Field::TokenIds).or(listed(Value::is_number)) {
            raw.mark_used(entry);
            if let Some(unsent) = raw.get(Field::Images).filter(|_| !own_images.is_empty()) {
                self.notices().note(Change::Unused, unsent.name);
            }
            turn.input = Input::User(SuppliedPrompt::Ids(self.ids(entry)?.into()));
        } else if let Some(entry) = list.or(listed(is_item)).or(prompt) {
            let is_list = entry.key.field == Field::Messages || listed(is_item).is_some();
            let text =
                TextRow { raw, entry, list_use: is_list.then_some(list_use), stated_tokens, own_images };
            return self.text_turns(text, turn);
        } else if let Some(tokens) = stated_tokens {
            if !own_images.is_empty() {
                return Err("images from files need a prompt, not only its length".into());
            }
            turn.input = Input::Length(tokens, self.blocks(raw, tokens)?);
            let tool_tokens =
                raw.take_word("tooltokens").map(|entry| self.number_parser.count(entry, 0..=MAX_TOKENS));
            turn.tool_tokens = tool_tokens.transpose()?.unwrap_or(0);
            turn.is_tool_result = raw.take_word("toolresult").is_some_and(|entry| *entry.value == true);
            turn.tools = request_fields::tools(raw, self.notices()).flatten();
        } else {
            return Err(match raw.entries().find(|entry| entry.key.field.gives_prompt()) {
                Some(empty) => empty.expected("a value"),
                None => format!("expected one of {PROMPT_NAMES}"),
            });
        }
        self.require_output(raw, output.is_some())?;
        let dialect = stated_dialect(raw)?.or(self.api).unwrap_or(Api::Chat);
        let sent = (if raw.has_envelope() { Sent::All } else { Sent::None }, self.takes_extra(raw));
        turn.fields = request_fields::take(raw, dialect, sent, self.notices())?;
        Ok(vec![turn])
    }

    /// Datasets keep their own notes under `extra`, so it holds body fields only in these formats.
    fn takes_extra(&self, raw: &RawRow) -> bool {
        matches!(self.format, Format::Mooncake | Format::Aiperf | Format::AiperfGraph)
            || raw.named("outputtokens").is_some()
    }

    /// The turns of a row with a prompt or messages. Each is `like` but for its input and its stored answer.
    fn text_turns(&mut self, row: TextRow, mut like: RowTurn) -> Result<Vec<RowTurn>, String> {
        let TextRow { raw, entry, list_use, mut stated_tokens, own_images } = row;
        raw.mark_used(entry);
        let items = entry.value.as_array().filter(|_| list_use.is_some()).map_or(&[][..], Vec::as_slice);
        let stated = stated_dialect(raw)?;
        let is_our_own = stated.is_some() || raw.word("requestfields").is_some();
        let dialect = match stated.or(self.api) {
            Some(dialect) => dialect,
            None if is_our_own => Api::Chat,
            None => request_fields::dialect(raw, entry.key.word, items),
        };
        let is_request = request_fields::looks_like_request(raw);
        let list_use = list_use.map(|list_use| match list_use {
            ListUse::OneTurn if raw.has_envelope() || is_our_own || may_end_in_prefill(raw) => {
                ListUse::AsItIs
            }
            other => other,
        });
        let (mut chat_turns, is_whole) = match list_use {
            Some(list_use) => {
                let keeps_all =
                    list_use == ListUse::AsItIs || (is_request && items.last().is_some_and(is_not_reply));
                let originals =
                    if keeps_all { Originals::All(dialect) } else { Originals::WithKnownKeys(dialect) };
                self.read_list(entry, list_use, originals)?
            }
            None => (vec![plain_prompt::turn(raw, entry, self.notices())?], raw.has_envelope()),
        };
        self.is_whole_request = is_whole && list_use.is_some();
        if let Some((sent, _)) = chat_turns.first_mut() {
            if let Some(last) = sent.last_mut().filter(|_| !own_images.is_empty()) {
                last.images.extend(own_images);
                last.original = None;
            }
            let instructions = raw.word("instructions").filter(|_| dialect == Api::Responses);
            let is_prompt = |entry: &NamedValue| entry.value.is_string() || entry.value.is_array();
            if let Some(entry) = raw.get(Field::System).or(instructions).filter(is_prompt) {
                raw.mark_used(entry);
                sent.insert(0, self.messages.read_system(entry, dialect)?);
            }
        }

        like.tools = request_fields::tools(raw, self.notices()).flatten();
        let is_logged = is_whole && is_request && self.format != Format::AiperfGraph && !is_our_own;
        let sent = match is_logged {
            true if raw.has_envelope() || self.sends_unknown_keys => Sent::All,
            true => Sent::Parameters,
            false
                if raw.word("model").is_some() && raw.word("temperature").is_some() && list_use.is_none() =>
            {
                Sent::Parameters
            }
            false => Sent::None,
        };
        like.fields = request_fields::take(raw, dialect, (sent, self.takes_extra(raw)), self.notices())?;
        // A log's count includes the tool definitions, which the plan adds.
        if let Some(tools) = like.tools.as_deref().filter(|_| is_logged) {
            stated_tokens = stated_tokens.map(|tokens| tokens.saturating_sub(estimate_tokens(tools)).max(1));
        }
        let stated_tokens = stated_tokens.filter(|_| chat_turns.len() == 1);
        let (mut turns, mut reply) = (Vec::new(), None);
        for (sent, answer) in chat_turns {
            let answer = answer.map(|answer| CountedText::new(vec![answer], None));
            let link = std::mem::replace(&mut reply, answer.clone())
                .map(|reply| Box::new(Link { reply: Reply::Text(reply), ..Link::in_chat(turns.len()) }));
            turns.push(RowTurn {
                input: Input::User(SuppliedPrompt::Text(CountedText::new(sent, stated_tokens))),
                output: match (&like.output, answer) {
                    (Output::Unset, Some(answer)) => Output::LikeAnswer(answer),
                    (given, _) => given.clone(),
                },
                link,
                ..like.clone()
            });
        }
        Ok(turns)
    }

    /// The turns of a list of messages, and whether they are one turn with all of it.
    fn read_list(
        &mut self,
        entry: NamedValue,
        list_use: ListUse,
        originals: Originals,
    ) -> Result<(Vec<ChatTurn>, bool), String> {
        let mut list = self.messages.read(entry, originals)?;
        if list_use != ListUse::AsItIs {
            messages::drop_empty(&mut list);
        }
        let is_whole = match list_use {
            ListUse::AsItIs => !list.is_empty(),
            ListUse::OneTurn => list.last().is_some_and(|last| last.role == Role::User),
            ListUse::Split => false,
        };
        if is_whole {
            return Ok((vec![(list, None)], true));
        }
        let mut turns = messages::split_turns(list);
        if list_use == ListUse::OneTurn && turns.len() > 1 {
            turns.truncate(1);
            self.notices().note(Change::LaterTurnsLeftOut, entry.name);
        }
        Ok((turns, false))
    }

    /// A count in the row. Zero is allowed only in logs, where it marks a failed request.
    fn count(&self, raw: &RawRow, field: Field) -> Result<Option<u32>, String> {
        let min = u32::from(!self.is_log);
        raw.take(field).map(|entry| self.number_parser.count(entry, min..=MAX_TOKENS)).transpose()
    }

    /// Refuses a trace's row that has no output length. The row is damaged, and a default would hide that.
    fn require_output(&self, raw: &RawRow, has_output: bool) -> Result<(), String> {
        let name = match self.format {
            _ if has_output => return Ok(()),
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
        Ok((
            0,
            list.iter()
                .map(|value| self.messages.image_loader.get(entry.item(value)))
                .collect::<Result<_, _>>()?,
        ))
    }
}

/// A row whose prompt is text.
struct TextRow<'a> {
    raw: &'a RawRow<'a>,
    /// Its prompt, or its list of messages.
    entry: NamedValue<'a>,
    /// `None` unless it is a list of messages.
    list_use: Option<ListUse>,
    stated_tokens: Option<u32>,
    own_images: Vec<Image>,
}

/// The API that a row of our own format says its messages and fields were written for.
fn stated_dialect(raw: &RawRow) -> Result<Option<Api>, String> {
    // Datasets of languages have this key too, but not beside these.
    let is_api = |entry: &NamedValue| entry.value.as_str().is_some_and(|name| name.parse::<Api>().is_ok());
    let is_ours = |entry: &NamedValue| {
        raw.word("requestfields").is_some() || (raw.word("extra").is_some() && is_api(entry))
    };
    let parse = |entry: NamedValue| {
        raw.mark_used(entry);
        entry
            .value
            .as_str()
            .and_then(|name| name.parse().ok())
            .ok_or_else(|| entry.expected("a name that --api takes"))
    };
    raw.word("dialect").filter(is_ours).map(parse).transpose()
}

/// Whether a row is surely a request, so that a last message of the assistant is the start of the reply.
fn may_end_in_prefill(raw: &RawRow) -> bool {
    let has_cap = raw.entries().any(|entry| entry.key.field == Field::OutputTokens && is_cap(&entry));
    raw.word("continuefinalmessage").is_some() || (raw.word("model").is_some() && has_cap)
}

/// Whether an output length is a limit, such as `max_tokens`, and not the length of a reply.
fn is_cap(entry: &NamedValue) -> bool {
    entry.key.word.starts_with("max")
}

fn is_not_reply(item: &Value) -> bool {
    item.get("role").is_none_or(|role| role != "assistant")
}
