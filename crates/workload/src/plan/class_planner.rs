//! Plans the sessions of one class: takes its rows in order, and gives each its turns and its adapter.

use std::sync::Arc;

use super::agent::{AgentSession, compaction_limit};
use super::history;
use super::planned::{PlannedPrompt, PlannedReply, PlannedSession, PlannedTurn};
use super::shuffle::Shuffle;
use super::turn_planner::TurnPlanner;
use crate::class::LoadedClass;
use crate::random::{Purpose, Random};
use crate::row::{Adapter, Row};
use crate::rows::Cursor;
use crate::{Answers, MAX_TURNS, StageSettings, TooLong, Turns};

/// The length of a rerank request's query, which is always synthetic.
const QUERY_TOKENS: u32 = 16;

/// The position in one class's rows, and its random streams.
pub struct ClassPlanner {
    pub class: Arc<LoadedClass>,
    pub turn_planner: TurnPlanner,
    class_index: usize,
    /// Those of the stage, as they are for this class.
    pub settings: Arc<StageSettings>,
    /// Rows taken so far, over all passes.
    rows_taken: u64,
    /// The times keep their order when the rows are shuffled, so each has its own cursor.
    row_cursor: Cursor,
    time_cursor: Cursor,
    shuffle: Option<Shuffle>,
    turns: Random,
    shuffles: Random,
    agents: Random,
    mid_sessions: Random,
}

impl ClassPlanner {
    pub fn new(class: Arc<LoadedClass>, class_index: usize, settings: &StageSettings) -> Self {
        let settings = Arc::new(settings.for_class(class.name.as_deref()));
        let random = |purpose| Random::new(settings.seed, purpose, class_index);
        Self {
            turns: random(Purpose::Turns),
            shuffles: random(Purpose::Shuffle),
            agents: random(Purpose::Agent),
            mid_sessions: random(Purpose::MidSession),
            turn_planner: TurnPlanner::new(Arc::clone(&class), class_index, Arc::clone(&settings)),
            class,
            class_index,
            settings,
            rows_taken: 0,
            row_cursor: Cursor::default(),
            time_cursor: Cursor::default(),
            shuffle: None,
        }
    }

    /// The number of complete passes over its file.
    pub fn passes(&self) -> u64 {
        if self.class.is_file() { self.rows_taken / self.class.rows.count() } else { 0 }
    }

    /// The next session, due at its row's time. With `single_pass`, a batch is cut short at the end of the file.
    pub fn next_session(&mut self, single_pass: bool) -> PlannedSession {
        let class = Arc::clone(&self.class);
        let (spec, due) = (&class.spec, class.due(self.rows_taken, &mut self.time_cursor));
        let row = self.next_row();
        let mut turns = self.plan_turns(&row);
        if self.settings.documents {
            turns[0].query = Some(PlannedPrompt::unique(QUERY_TOKENS));
        }
        let inputs = spec.inputs_per_request(self.settings.documents);
        for _ in 1..self.settings.lengths.batch_size.unwrap_or(inputs) {
            if !(single_pass && self.passes() > 0) {
                let row = self.next_row();
                turns[0].prompts.push(self.turn_planner.plan_first_prompt(&row.turns[0].input));
            }
        }
        let names = &class.adapters;
        let (adapter_index, adapter) = match &row.adapter {
            Some(Adapter::Name(name)) => {
                (names.iter().position(|known| known == name).map(|at| at as u32), Some(name.clone()))
            }
            Some(Adapter::Index(index)) => (Some(*index), names.get(*index as usize).cloned()),
            None if !names.is_empty() => {
                let index = self.turn_planner.session % names.len() as u64;
                (Some(index as u32), Some(names[index as usize].clone()))
            }
            None | Some(Adapter::Base) => (None, None),
        };
        self.turn_planner.session += 1;
        PlannedSession {
            due,
            class_index: self.class_index,
            origin: row.origin,
            source: class.source(&row).filter(|_| !self.settings.warmup),
            class: class.name.clone().or_else(|| row.class.clone()),
            adapter,
            adapter_index,
            base_model: row.adapter == Some(Adapter::Base),
            filler: spec.filler.or(row.filler),
            api: row.api,
            whole_turns: turns.len(),
            turns,
            ..PlannedSession::default()
        }
    }

    fn next_row(&mut self) -> Arc<Row> {
        let rows = &self.class.rows;
        let position = self.rows_taken % rows.count();
        if self.class.spec.shuffle && position == 0 {
            self.shuffle = Some(Shuffle::new(rows.count(), &mut self.shuffles));
        }
        self.rows_taken += 1;
        rows.row(
            self.shuffle.as_ref().map_or(position, |shuffle| shuffle.row_at(position)),
            &mut self.row_cursor,
        )
    }

    fn plan_turns(&mut self, row: &Row) -> Vec<PlannedTurn> {
        let (spec, planner) = (&self.class.spec, &mut self.turn_planner);
        let wanted = match &spec.turns {
            Some(Turns::Drawn(count)) => Some(count.draw(&mut self.turns).min(MAX_TURNS) as usize),
            _ => None,
        };
        let count = match self.class.is_file() {
            true => wanted.unwrap_or(usize::MAX).min(row.turns.len()),
            false => wanted.unwrap_or(1),
        };
        planner.answers = spec.history.or(row.prefers_live_history.then_some(Answers::Live));
        let mut turns = Vec::with_capacity(count);
        if spec.agent.is_set() {
            // A session that is scaled to fit keeps its own compactions.
            let context = self.settings.context.filter(|_| spec.too_long != Some(TooLong::Scale));
            let session = AgentSession {
                spec: &spec.agent,
                compaction_limit: compaction_limit(&spec.agent, context),
                random: &mut self.agents,
                plan_turn: |row: &_, earlier: &_| planner.plan_turn(row, earlier),
                turns,
            };
            turns = session.plan(count);
        } else {
            for row in row.turns.iter().cycle().take(count) {
                turns.push(planner.plan_turn(row, &turns));
            }
        }
        for turn in &mut turns {
            let pause = turn.think_time.min(spec.max_pause.unwrap_or(turn.think_time));
            (turn.think_time, turn.pause_cut) = (pause, turn.think_time - pause);
        }
        history::resolve(&mut turns);
        turns
    }

    /// Lets `planned` start at a drawn step of its main agent. Replies before that step are never made, so
    /// synthetic text stands in for live ones.
    pub fn start_in_the_middle(&mut self, planned: &mut PlannedSession) {
        let turns = &mut planned.turns;
        let main_steps: Vec<_> = (0..turns.len()).filter(|&index| turns[index].agent == 0).collect();
        let drawn = self.mid_sessions.below(main_steps.len() as u64) as usize;
        planned.skipped = main_steps.get(drawn).copied().unwrap_or(0);
        for index in 0..turns.len() {
            let skipped = turns[index].extends.filter(|&other| (other as usize) < planned.skipped);
            if let Some(other) = skipped.filter(|_| turns[index].is_live()) {
                let tokens = self.turn_planner.stand_in_tokens(&turns[other as usize]);
                turns[index].reply = PlannedReply::Recorded(PlannedPrompt::unique(tokens));
            }
        }
        history::resolve(turns);
    }
}
