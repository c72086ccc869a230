//! Drafts the conversations of one class, from its rows and its distributions.

use std::sync::Arc;

use record::Nanos;

use super::draft::{Draft, DraftTurn, Item, Part, Share};
use crate::random::{Purpose, Random};
use crate::row::{Adapter, Given, Input, Output, Row, RowTurn, Text};
use crate::text::OPENING_WORDS;
use crate::workload::Opened;
use crate::{Lengths, MAX_TURNS, Settings, Source, Turns};

/// The length of a rerank request's query, which is always synthetic.
const QUERY_TOKENS: u32 = 16;

pub struct Drafter {
    pub class: Arc<Opened>,
    place: usize,
    settings: Arc<Settings>,
    /// Texts of at most this many bytes keep their estimate, even with a tokenizer.
    pub count_above: usize,
    /// Rows taken so far, over all passes.
    taken: u64,
    drafted: u64,
    order: Vec<u32>,
    inputs: Random,
    outputs: Random,
    turns: Random,
    pauses: Random,
    cancels: Random,
    groups: Random,
    shuffles: Random,
}

impl Drafter {
    pub fn new(class: Arc<Opened>, place: usize, settings: Arc<Settings>) -> Self {
        let random = |purpose| Random::new(settings.seed, purpose, place);
        Self {
            inputs: random(Purpose::Input),
            outputs: random(Purpose::Output),
            turns: random(Purpose::Turns),
            pauses: random(Purpose::Think),
            cancels: random(Purpose::Cancel),
            groups: random(Purpose::Group),
            shuffles: random(Purpose::Shuffle),
            class,
            place,
            settings,
            count_above: 0,
            taken: 0,
            drafted: 0,
            order: Vec::new(),
        }
    }

    /// How many times its whole file has been taken.
    pub fn passes(&self) -> u64 {
        if self.class.is_file() { self.taken / self.class.rows.len() as u64 } else { 0 }
    }

    /// The next conversation, due at the file's own time. With `once`, a batch ends where the file does.
    pub fn draft(&mut self, once: bool) -> Draft {
        let class = self.class.clone();
        let (spec, due) = (&class.spec, class.due(self.taken));
        let row = self.take(&class.rows);
        let wanted = match &spec.turns {
            Some(Turns::Drawn(count)) => Some(count.draw(&mut self.turns).min(MAX_TURNS) as usize),
            _ => None,
        };
        let count = match spec.source {
            Source::File(_) => wanted.unwrap_or(usize::MAX).min(row.turns.len()),
            _ => wanted.unwrap_or(1),
        };
        let turns = row.turns.iter().cycle().take(count).enumerate();
        let mut turns: Vec<_> = turns.map(|(place, turn)| self.turn(turn, place == 0)).collect();
        if self.settings.documents {
            turns[0].query =
                Some(Item { parts: vec![Part::new(Share::None, QUERY_TOKENS)], ..Item::default() });
        }
        for _ in 1..spec.inputs_per_request(self.settings.documents) {
            if !(once && self.passes() > 0) {
                let row = self.take(&class.rows);
                turns[0].items.push(self.item(&row.turns[0].input, true));
            }
        }
        let names = &class.adapters;
        let (adapter_index, adapter) = match &row.adapter {
            Some(Adapter::Name(name)) => {
                (names.iter().position(|known| known == name).map(|at| at as u32), Some(name.clone()))
            }
            Some(Adapter::Index(index)) => (Some(*index), names.get(*index as usize).cloned()),
            None if !names.is_empty() => {
                let index = self.drafted % names.len() as u64;
                (Some(index as u32), Some(names[index as usize].clone()))
            }
            None | Some(Adapter::Base) => (None, None),
        };
        self.drafted += 1;
        let (source, line, class) = (self.place, row.line, class.name.clone().or_else(|| row.class.clone()));
        let base_model = row.adapter == Some(Adapter::Base);
        Draft { due, source, line, class, adapter, adapter_index, base_model, turns, ..Draft::default() }
    }

    fn take<'a>(&mut self, rows: &'a [Row]) -> &'a Row {
        let place = (self.taken % rows.len() as u64) as usize;
        if self.class.spec.shuffle && place == 0 {
            self.order = (0..rows.len() as u32).collect();
            self.shuffles.shuffle(&mut self.order);
        }
        self.taken += 1;
        &rows[self.order.get(place).map_or(place, |&shuffled| shuffled as usize)]
    }

    fn turn(&mut self, row: &RowTurn, first: bool) -> DraftTurn {
        let items = vec![self.item(&row.input, first)];
        let (spec, settings) = (&self.class.spec, &self.settings);
        let output = match (settings.cell.output_tokens.as_ref().or(spec.output_tokens.first()), &row.output)
        {
            (Some(lengths), _) => lengths.draw(&mut self.outputs),
            (None, Output::Tokens(tokens)) => *tokens,
            (None, Output::Like(answer)) => self.count(answer).0.max(1),
            (None, Output::Unset) => settings.default_output.draw(&mut self.outputs),
        };
        let think_time = match (spec.think_time, row.think_time) {
            _ if first => Nanos::ZERO,
            (Some((low, high)), _) => low + Nanos(self.pauses.below((high - low).0.max(0) as u64 + 1) as i64),
            (None, pause) => self.class.sped_up(pause.unwrap_or_default()),
        };
        let cancels = spec.cancel_share > 0.0 && self.cancels.unit() < spec.cancel_share;
        let cancel_after = cancels.then(|| match &spec.cancel_after {
            Some(chunks) => chunks.draw(&mut self.cancels),
            None => 1 + self.cancels.below(u64::from(output - 1)) as u32,
        });
        DraftTurn {
            items,
            output: settings.replies.then_some(output),
            think_time,
            cancel_after: cancel_after.or(row.cancel_after),
            images: if first { row.images.max(spec.images) } else { row.images },
            ..DraftTurn::default()
        }
    }

    fn item(&mut self, input: &Input, first: bool) -> Item {
        let (spec, settings) = (&self.class.spec, &self.settings);
        let mut item = Item::default();
        if first && spec.prefix_tokens > 0 {
            // Each group goes once before any is drawn, so a short run still has them all.
            let groups = u64::from(spec.prefix_groups.unwrap_or(1));
            let group = if self.drafted < groups { self.drafted } else { self.groups.below(groups) };
            item.parts.push(Part::new(Share::Group(group), spec.prefix_tokens));
        }
        let set: Option<&Lengths> = settings.cell.input_tokens.as_ref().or(spec.input_tokens.first());
        let own = match (input, set) {
            (Input::Given(given), _) => self.give(&mut item, given, first && spec.cold),
            (Input::Length(tokens, blocks), None) => {
                let mut left = *tokens;
                for block in blocks.iter().filter(|_| first && !spec.cold) {
                    let tokens = block.tokens.min(left);
                    item.parts.extend((tokens > 0).then(|| Part::new(Share::Block(block.id), tokens)));
                    left -= tokens;
                }
                left
            }
            (_, set) => set.unwrap_or(&settings.default_input).draw(&mut self.inputs),
        };
        item.parts.extend((own > 0).then(|| Part::new(Share::None, own)));
        item
    }

    /// Puts the user's prompt into `item`, and returns how many synthetic tokens go before it.
    fn give(&self, item: &mut Item, given: &Given, cold: bool) -> u32 {
        let (tokens, counted) = match given {
            Given::Text(text) => self.count(text),
            Given::Ids(ids) => (ids.len() as u32, true),
        };
        if self.settings.warmup {
            return tokens.max(1);
        }
        let (given, tokens, salt) = match given {
            // Ids are brought for their exact length, so the salt takes the place of the first few.
            Given::Ids(ids) if cold => {
                let salt = tokens.min(OPENING_WORDS);
                (Given::Ids(ids[salt as usize..].into()), tokens - salt, salt)
            }
            _ => (given.clone(), tokens, if cold { OPENING_WORDS } else { 0 }),
        };
        (item.given, item.given_tokens, item.given_counted) = (Some(given), tokens, counted);
        salt
    }

    fn count(&self, text: &Text) -> (u32, bool) {
        text.tokens(self.settings.tokenizer.as_deref().filter(|_| text.bytes() > self.count_above))
    }
}
