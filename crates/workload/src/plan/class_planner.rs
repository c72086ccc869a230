//! Plans the sessions of one class, from its rows and its distributions.

use std::sync::Arc;

use record::Nanos;

use super::planned::{PlannedPrompt, PlannedSession, PlannedTurn, Segment, Sharing};
use crate::class::LoadedClass;
use crate::random::{Purpose, Random};
use crate::row::{Adapter, CountedText, Input, Output, Row, RowTurn, SuppliedPrompt};
use crate::text::OPENING_WORDS;
use crate::{Lengths, MAX_TURNS, Source, StageSettings, Turns};

/// The length of a rerank request's query, which is always synthetic.
const QUERY_TOKENS: u32 = 16;

/// The position in one class's rows, and its random streams.
pub struct ClassPlanner {
    pub class: Arc<LoadedClass>,
    class_index: usize,
    settings: Arc<StageSettings>,
    /// Only texts of more bytes than this are tokenized. Shorter ones keep their estimated length.
    pub tokenize_above_bytes: usize,
    /// Rows taken so far, over all passes.
    rows_taken: u64,
    sessions_planned: u64,
    /// The shuffled row indexes of this pass; empty without `--shuffle`.
    order: Vec<u32>,
    inputs: Random,
    outputs: Random,
    turns: Random,
    pauses: Random,
    cancels: Random,
    groups: Random,
    shuffles: Random,
}

impl ClassPlanner {
    pub fn new(class: Arc<LoadedClass>, class_index: usize, settings: Arc<StageSettings>) -> Self {
        let random = |purpose| Random::new(settings.seed, purpose, class_index);
        Self {
            inputs: random(Purpose::Input),
            outputs: random(Purpose::Output),
            turns: random(Purpose::Turns),
            pauses: random(Purpose::Think),
            cancels: random(Purpose::Cancel),
            groups: random(Purpose::Group),
            shuffles: random(Purpose::Shuffle),
            class,
            class_index,
            settings,
            tokenize_above_bytes: 0,
            rows_taken: 0,
            sessions_planned: 0,
            order: Vec::new(),
        }
    }

    /// The number of complete passes over its file.
    pub fn passes(&self) -> u64 {
        if self.class.is_file() { self.rows_taken / self.class.rows.len() as u64 } else { 0 }
    }

    /// The next session, due at its row's time. With `single_pass`, a batch is cut short at the end of the file.
    pub fn next_session(&mut self, single_pass: bool) -> PlannedSession {
        let class = self.class.clone();
        let (spec, due) = (&class.spec, class.due(self.rows_taken));
        let row = self.next_row(&class.rows);
        let wanted = match &spec.turns {
            Some(Turns::Drawn(count)) => Some(count.draw(&mut self.turns).min(MAX_TURNS) as usize),
            _ => None,
        };
        let count = match spec.source {
            Source::File(_) => wanted.unwrap_or(usize::MAX).min(row.turns.len()),
            _ => wanted.unwrap_or(1),
        };
        let turns = row.turns.iter().cycle().take(count).enumerate();
        let mut turns: Vec<_> = turns.map(|(index, turn)| self.plan_turn(turn, index == 0)).collect();
        if self.settings.documents {
            turns[0].query = Some(PlannedPrompt {
                segments: vec![Segment::new(Sharing::Unique, QUERY_TOKENS)],
                ..PlannedPrompt::default()
            });
        }
        for _ in 1..spec.inputs_per_request(self.settings.documents) {
            if !(single_pass && self.passes() > 0) {
                let row = self.next_row(&class.rows);
                turns[0].prompts.push(self.plan_prompt(&row.turns[0].input, true));
            }
        }
        let names = &class.adapters;
        let (adapter_index, adapter) = match &row.adapter {
            Some(Adapter::Name(name)) => {
                (names.iter().position(|known| known == name).map(|at| at as u32), Some(name.clone()))
            }
            Some(Adapter::Index(index)) => (Some(*index), names.get(*index as usize).cloned()),
            None if !names.is_empty() => {
                let index = self.sessions_planned % names.len() as u64;
                (Some(index as u32), Some(names[index as usize].clone()))
            }
            None | Some(Adapter::Base) => (None, None),
        };
        self.sessions_planned += 1;
        let (class_index, line, class) =
            (self.class_index, row.line, class.name.clone().or_else(|| row.class.clone()));
        let base_model = row.adapter == Some(Adapter::Base);
        PlannedSession {
            due,
            class_index,
            line,
            class,
            adapter,
            adapter_index,
            base_model,
            turns,
            ..PlannedSession::default()
        }
    }

    fn next_row<'a>(&mut self, rows: &'a [Row]) -> &'a Row {
        let position = (self.rows_taken % rows.len() as u64) as usize;
        if self.class.spec.shuffle && position == 0 {
            self.order = (0..rows.len() as u32).collect();
            self.shuffles.shuffle(&mut self.order);
        }
        self.rows_taken += 1;
        &rows[self.order.get(position).map_or(position, |&shuffled| shuffled as usize)]
    }

    /// `first` says that the turn opens its session.
    fn plan_turn(&mut self, row: &RowTurn, first: bool) -> PlannedTurn {
        let prompts = vec![self.plan_prompt(&row.input, first)];
        let (spec, settings) = (&self.class.spec, &self.settings);
        let output =
            match (settings.lengths.output_tokens.as_ref().or(spec.output_tokens.first()), &row.output) {
                (Some(lengths), _) => lengths.draw(&mut self.outputs),
                (None, Output::Tokens(tokens)) => *tokens,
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
        PlannedTurn {
            prompts,
            output: settings.has_output_length.then_some(output),
            think_time,
            cancel_after: cancel_after.or(row.cancel_after),
            images: if first { row.images.max(spec.images) } else { row.images },
            ..PlannedTurn::default()
        }
    }

    fn plan_prompt(&mut self, input: &Input, first: bool) -> PlannedPrompt {
        let (spec, settings) = (&self.class.spec, &self.settings);
        let mut prompt = PlannedPrompt::default();
        if first && spec.prefix_tokens > 0 {
            // Each prefix is sent once and then chosen at random, so that a short run still has them all.
            let groups = u64::from(spec.prefix_groups.unwrap_or(1));
            let group = if self.sessions_planned < groups {
                self.sessions_planned
            } else {
                self.groups.below(groups)
            };
            prompt.segments.push(Segment::new(Sharing::Group(group), spec.prefix_tokens));
        }
        let lengths: Option<&Lengths> = settings.lengths.input_tokens.as_ref().or(spec.input_tokens.first());
        let unique_tokens = match (input, lengths) {
            (Input::User(supplied_prompt), _) => {
                self.set_user_prompt(&mut prompt, supplied_prompt, first && spec.cold)
            }
            (Input::Length(tokens, blocks), None) => {
                let mut remaining = *tokens;
                for block in blocks.iter().filter(|_| first && !spec.cold) {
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
