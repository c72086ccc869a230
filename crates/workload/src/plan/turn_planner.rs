//! Decides the lengths, the pause and the history of one turn, from its row and the class's distributions.

use std::sync::Arc;

use record::Nanos;

use super::planned::{PlannedPrompt, PlannedReply, PlannedTurn, Segment, Sharing, Tools};
use crate::class::LoadedClass;
use crate::random::{Purpose, Random};
use crate::row::{CountedText, Input, Keep, Link, Output, Reply, RowTurn, SuppliedPrompt, estimate_tokens};
use crate::text::OPENING_WORDS;
use crate::{Answers, Lengths, StageSettings};

/// The random streams of one class's turns.
pub struct TurnPlanner {
    class: Arc<LoadedClass>,
    settings: Arc<StageSettings>,
    /// Only texts of more bytes than this are tokenized. Shorter ones keep their estimated length.
    pub tokenize_above_bytes: usize,
    /// The number of the session being planned, within its class.
    pub session: u64,
    /// Whose answers its history holds; `None` takes the stored ones where there are any.
    pub answers: Option<Answers>,
    /// Its shared prefix, and the length of that.
    group: u64,
    prefix_tokens: u32,
    /// The tool definitions that were counted last, and their size.
    counted_tools: Option<(Arc<str>, u32)>,
    inputs: Random,
    outputs: Random,
    pauses: Random,
    cancels: Random,
    groups: Random,
}

impl TurnPlanner {
    pub fn new(class: Arc<LoadedClass>, class_index: usize, settings: Arc<StageSettings>) -> Self {
        let random = |purpose| Random::new(settings.seed, purpose, class_index);
        Self {
            inputs: random(Purpose::Input),
            outputs: random(Purpose::Output),
            pauses: random(Purpose::Think),
            cancels: random(Purpose::Cancel),
            groups: random(Purpose::Group),
            prefix_tokens: settings.lengths.prefix_tokens.unwrap_or(class.spec.max_prefix_tokens()),
            class,
            settings,
            tokenize_above_bytes: 0,
            session: 0,
            answers: None,
            group: 0,
            counted_tools: None,
        }
    }

    /// Plans the turn that comes after `earlier` in its session.
    pub fn plan_turn(&mut self, row: &RowTurn, earlier: &[PlannedTurn]) -> PlannedTurn {
        let link = row.link.as_deref().cloned().unwrap_or_else(|| Link::in_chat(earlier.len()));
        let (first, extended) = (earlier.is_empty(), link.extends.map(|index| &earlier[index as usize]));
        let mut prompt = match first {
            _ if row.clip.is_some() => PlannedPrompt::default(),
            true => self.plan_first_prompt(&row.input),
            false => self.plan_prompt(&row.input, extended.is_none()),
        };
        let (mut tools, mut tool_tokens) = self.plan_tools(row, extended);
        let (spec, settings) = (&self.class.spec, &self.settings);
        let mut more_tokens = if extended.is_none() && link.agent == 0 { spec.agent.first_tokens } else { 0 };
        // A warm-up request must not put the file's tool definitions into the cache.
        if settings.warmup && matches!(tools, Some(Tools::Supplied(_))) {
            (tools, more_tokens) = (None, std::mem::take(&mut tool_tokens));
        }
        if let Some(last) = prompt.segments.last_mut() {
            last.tokens = last.tokens.saturating_add(more_tokens);
        }
        let output =
            match (settings.lengths.output_tokens.as_ref().or(spec.output_tokens.first()), &row.output) {
                (Some(lengths), _) => lengths.draw(&mut self.outputs),
                (None, Output::Tokens(tokens) | Output::Cap(tokens)) => *tokens,
                (None, Output::LikeAnswer(answer)) => self.count_tokens(answer).0.max(1),
                (None, Output::Unset) => settings.default_output.draw(&mut self.outputs),
            };
        let think_time = match (spec.think_time, row.think_time) {
            _ if first => Nanos::ZERO,
            (Some((low, high)), _) => low + Nanos(self.pauses.below((high - low).0.max(0) as u64 + 1) as i64),
            (None, pause) => self.class.apply_speed(pause.unwrap_or_default()),
        };
        let cancels = spec.cancel_share > 0.0 && self.cancels.unit() < spec.cancel_share;
        let cancel_after = cancels.then(|| match &spec.cancel_after {
            Some(chunks) => chunks.draw(&mut self.cancels),
            None => 1 + self.cancels.below(u64::from(output - 1)) as u32,
        });
        let reply = extended.map_or(PlannedReply::None, |extended| self.plan_reply(&link, extended));
        PlannedTurn {
            prompts: vec![prompt],
            clip: row.clip,
            output: settings.has_output_length.then_some(output),
            think_time,
            cancel_after: cancel_after.or(row.cancel_after),
            images: if first { row.images.max(spec.images) } else { row.images },
            agent: link.agent,
            after: link.after,
            extends: link.extends,
            keep: match link.keep {
                // The file's count does not know of the prefix.
                Keep::Tokens(tokens) => Keep::Tokens(tokens.saturating_add(self.prefix_tokens)),
                keep => keep,
            },
            reply,
            is_tool_result: row.is_tool_result && tools.is_some(),
            fields: row.fields.clone().filter(|_| !settings.warmup),
            tools,
            tool_tokens,
            ..PlannedTurn::default()
        }
    }

    /// The turn's tool definitions, and the tokens that they add to it.
    fn plan_tools(&mut self, row: &RowTurn, extended: Option<&PlannedTurn>) -> (Option<Tools>, u32) {
        let inherited = extended.map(|extended| &extended.tools);
        match (&row.tools, inherited) {
            (Some(json), Some(Some(_))) => (Some(Tools::Supplied(Arc::clone(json))), 0),
            (Some(json), _) => {
                let known = self.counted_tools.as_ref().filter(|(counted, _)| counted == json);
                let count = || self.settings.tokenizer.as_ref().and_then(|tokenizer| tokenizer.count(json));
                let tokens =
                    known.map(|known| known.1).or_else(count).unwrap_or_else(|| estimate_tokens(json));
                self.counted_tools = Some((Arc::clone(json), tokens));
                let is_in_history = extended.is_some() && self.settings.warmup;
                (Some(Tools::Supplied(Arc::clone(json))), if is_in_history { 0 } else { tokens })
            }
            (None, Some(tools)) => (tools.clone().filter(|tools| matches!(tools, Tools::Synthetic(_))), 0),
            (None, None) => {
                ((row.tool_tokens > 0).then_some(Tools::Synthetic(row.tool_tokens)), row.tool_tokens)
            }
        }
    }

    fn plan_reply(&self, link: &Link, extended: &PlannedTurn) -> PlannedReply {
        let synthetic = |tokens| match tokens {
            0 => PlannedReply::None,
            _ => PlannedReply::Recorded(PlannedPrompt::unique(tokens)),
        };
        // The server's reply answers the whole prompt, so it cannot follow a part of it.
        match (&link.reply, self.answers, link.keep == Keep::All) {
            (Reply::Tokens(0), ..) | (Reply::NotStored, _, false) => PlannedReply::None,
            (_, Some(Answers::Live), true) | (Reply::NotStored, None, true) => PlannedReply::Live,
            (Reply::NotStored, ..) => synthetic(self.stand_in_tokens(extended)),
            (Reply::Tokens(tokens), ..) => synthetic(*tokens),
            (Reply::Text(text), ..) => {
                let mut prompt = PlannedPrompt::default();
                match self.set_user_prompt(&mut prompt, &SuppliedPrompt::Text(Arc::clone(text)), false) {
                    0 => PlannedReply::Recorded(prompt),
                    tokens => synthetic(tokens),
                }
            }
        }
    }

    /// The length of the synthetic text that stands in for the reply to `turn`.
    pub fn stand_in_tokens(&self, turn: &PlannedTurn) -> u32 {
        turn.output.unwrap_or_else(|| self.settings.default_output.mean() as u32)
    }

    /// The prompt of a session's first turn, or one more input of a batch.
    pub fn plan_first_prompt(&mut self, input: &Input) -> PlannedPrompt {
        if self.prefix_tokens > 0 {
            // Each prefix is sent once and then chosen at random, so that a short run still has them all.
            let groups = u64::from(self.class.spec.prefix_groups.unwrap_or(1));
            self.group = if self.session < groups { self.session } else { self.groups.below(groups) };
        }
        self.plan_prompt(input, true)
    }

    /// `opens` says that no history comes before it.
    fn plan_prompt(&mut self, input: &Input, opens: bool) -> PlannedPrompt {
        let (spec, settings) = (&self.class.spec, &self.settings);
        let mut prompt = PlannedPrompt::default();
        if opens && self.prefix_tokens > 0 {
            prompt.segments.push(Segment::new(Sharing::Group(self.group), self.prefix_tokens));
        }
        let lengths: Option<&Lengths> = settings.lengths.input_tokens.as_ref().or(spec.input_tokens.first());
        let unique_tokens = match (input, lengths) {
            (Input::User(supplied_prompt), _) => {
                self.set_user_prompt(&mut prompt, supplied_prompt, opens && spec.cold)
            }
            (Input::Length(tokens, blocks), None) => {
                let mut remaining = *tokens;
                for block in blocks.iter().filter(|_| opens && !spec.cold) {
                    let tokens = block.tokens.min(remaining);
                    prompt
                        .segments
                        .extend((tokens > 0).then(|| Segment::new(Sharing::Block(block.id), tokens)));
                    remaining -= tokens;
                }
                remaining
            }
            (_, lengths) => lengths.unwrap_or(&settings.default_input).draw(&mut self.inputs),
        };
        prompt.segments.extend((unique_tokens > 0).then(|| Segment::new(Sharing::Unique, unique_tokens)));
        prompt
    }

    /// Puts the user's prompt into `prompt`, and returns how many unique synthetic tokens go before it. A
    /// warm-up request gets only synthetic tokens, and a `cold` one gets a few to defeat the prefix cache.
    fn set_user_prompt(
        &self,
        prompt: &mut PlannedPrompt,
        supplied_prompt: &SuppliedPrompt,
        cold: bool,
    ) -> u32 {
        let (tokens, counted) = match supplied_prompt {
            SuppliedPrompt::Text(text) => self.count_tokens(text),
            SuppliedPrompt::Ids(ids) => (ids.len() as u32, true),
        };
        if self.settings.warmup {
            return tokens.max(1);
        }
        let (supplied_prompt, tokens, unique) = match supplied_prompt {
            // Users supply token ids to get an exact length, so the unique tokens replace the first ids.
            SuppliedPrompt::Ids(ids) if cold => {
                let unique = tokens.min(OPENING_WORDS);
                (SuppliedPrompt::Ids(ids[unique as usize..].into()), tokens - unique, unique)
            }
            _ => (supplied_prompt.clone(), tokens, if cold { OPENING_WORDS } else { 0 }),
        };
        (prompt.supplied_prompt, prompt.supplied_tokens, prompt.supplied_tokens_exact) =
            (Some(supplied_prompt), tokens, counted);
        unique
    }

    fn count_tokens(&self, text: &CountedText) -> (u32, bool) {
        text.tokens(self.settings.tokenizer.as_deref().filter(|_| text.bytes() > self.tokenize_above_bytes))
    }
}
