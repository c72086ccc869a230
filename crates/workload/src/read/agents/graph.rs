//! Joins the chains of an AIPerf graph file into sessions. A chain that no other names is a session's root.

use std::collections::{HashMap, HashSet};

use record::Nanos;
use session::{Message, Role};

use super::graph_rows::{Chain, Context};
use crate::MAX_TURNS;
use crate::random::hash_bytes;
use crate::read::error::ReadError;
use crate::row::{CountedText, Input, Keep, Link, Origin, Reply, Row, RowTurn, SuppliedPrompt};
use crate::spool::{ReadBuffer, Spool};

/// How deep chains may start each other.
const MAX_DEPTH: usize = 100;
/// The most chains that one session may start, counting those that send nothing.
const MAX_CHAINS: usize = 10 * MAX_TURNS as usize;

/// All chains of a workload, by the hashes of their names.
#[derive(Default)]
pub struct Graph {
    chains: Spool,
    offsets: HashMap<u64, u64>,
    order: Vec<u64>,
    children: HashSet<u64>,
}

/// What the next turn waits for.
#[derive(Clone, Default)]
struct Frontier {
    turns: Vec<u32>,
    pause: Nanos,
}

/// One session while it is built.
struct Expansion<'a> {
    graph: &'a Graph,
    buffer: ReadBuffer,
    /// The chains that have been reached from any root.
    reached: &'a mut HashSet<u64>,
    /// The chains from the root to the current one.
    path: Vec<u64>,
    turns: Vec<RowTurn>,
    /// The messages of each turn that is a whole request.
    whole_requests: HashMap<u32, Vec<Message>>,
    chains: usize,
    agents: u32,
}

fn key(name: &str) -> u64 {
    hash_bytes(0, name.as_bytes())
}

impl Graph {
    pub fn add(&mut self, name: &str, chain: &Chain) -> Result<(), ReadError> {
        let offset = self.chains.push(chain).map_err(ReadError::temporary_file)?;
        if self.offsets.insert(key(name), offset).is_some() {
            return Err(ReadError::at(
                chain.origin,
                format!("session_id: {name:?} is on an earlier line too"),
            ));
        }
        self.order.push(key(name));
        let started = chain.steps.iter().flat_map(|step| &step.children).map(|child| &child.name);
        self.children.extend(started.chain(&chain.early_children).map(|name| key(name)));
        Ok(())
    }

    /// Gives each session to `add`, in the order of their roots.
    pub fn sessions(&self, mut add: impl FnMut(Row) -> Result<(), ReadError>) -> Result<(), ReadError> {
        let mut reached = HashSet::new();
        for &root in self.order.iter().filter(|key| !self.children.contains(key)) {
            add(self.expand(root, &mut reached)?)?;
        }
        // A chain that no root reaches is in a circle, or is started from one. Following all of them finds it.
        let unreached: Vec<_> = self.order.iter().filter(|key| !reached.contains(key)).collect();
        unreached.into_iter().try_for_each(|&key| self.expand(key, &mut reached).map(drop))
    }

    fn expand(&self, root: u64, reached: &mut HashSet<u64>) -> Result<Row, ReadError> {
        let mut expansion = Expansion {
            graph: self,
            buffer: ReadBuffer::default(),
            reached,
            path: Vec::new(),
            turns: Vec::new(),
            whole_requests: HashMap::new(),
            chains: 0,
            agents: 0,
        };
        let (origin, _) = expansion.add_chain(root, Frontier::default(), None)?;
        Ok(Row { origin, turns: expansion.turns, ..Row::default() })
    }
}

impl Expansion<'_> {
    /// Adds a chain's turns and those of its children. Returns its line, and the turns with which it has ended.
    fn add_chain(
        &mut self,
        key: u64,
        mut frontier: Frontier,
        mut history: Option<u32>,
    ) -> Result<(Origin, Vec<u32>), ReadError> {
        let chain: Chain = self
            .graph
            .chains
            .record(self.graph.offsets[&key], &mut self.buffer)
            .map_err(ReadError::temporary_file)?;
        let Chain { origin, context, early_children, steps } = chain;
        self.reached.insert(key);
        self.path.push(key);
        let agent = self.agents;
        self.agents += u32::from(steps.iter().any(|step| step.turn.is_some()));
        // The session's first turn sets its start, so it goes before the children that start with it.
        let (mut early_children, start) = (Some(early_children), frontier.clone());
        let mut joins = vec![Vec::new(); steps.len() + 1];
        for (index, step) in steps.into_iter().enumerate() {
            frontier.turns.append(&mut joins[index]);
            frontier.pause = frontier.pause + step.pause;
            if let Some(turn) = step.turn {
                let tools = step.tools.unwrap_or_else(|| self.turns.get(history? as usize)?.tools.clone());
                let after = frontier.turns.iter().copied().filter(|&other| Some(other) != history).collect();
                let link = Link { agent, after, extends: history, ..Link::default() };
                history = Some(self.add_turn(
                    RowTurn { tools, think_time: Some(frontier.pause), ..turn },
                    link,
                    context,
                ));
                frontier = Frontier { turns: history.into_iter().collect(), pause: Nanos::ZERO };
            }
            for name in early_children.take().into_iter().flatten() {
                self.add_child(origin, &name, start.clone(), None)?;
            }
            let is_round =
                step.children.iter().any(|child| child.join_at == Some(index + 1)) && history.is_none();
            for child in step.children {
                let ends = self.add_child(
                    origin,
                    &child.name,
                    frontier.clone(),
                    history.filter(|_| child.inherits),
                )?;
                child.join_at.into_iter().for_each(|at| joins[at].extend(&ends));
            }
            if is_round {
                frontier = Frontier::default();
            }
        }
        self.path.pop();
        frontier.turns.extend(joins.pop().into_iter().flatten());
        Ok((origin, frontier.turns))
    }

    fn add_child(
        &mut self,
        parent: Origin,
        name: &str,
        frontier: Frontier,
        history: Option<u32>,
    ) -> Result<Vec<u32>, ReadError> {
        self.chains += 1;
        let problem = match key(name) {
            key if !self.graph.offsets.contains_key(&key) => {
                format!("it starts {name:?}, which no line defines")
            }
            key if self.path.contains(&key) => {
                format!("it starts {name:?}, which leads back to it in a circle")
            }
            _ if self.path.len() >= MAX_DEPTH => {
                format!("chains may start each other at most {MAX_DEPTH} deep")
            }
            _ if self.turns.len() > MAX_TURNS as usize || self.chains > MAX_CHAINS => {
                format!("a session may have at most {MAX_TURNS} turns")
            }
            key => return self.add_chain(key, frontier, history).map(|(_, ends)| ends),
        };
        Err(ReadError::at(parent, problem))
    }

    /// Adds `turn`, less the messages that its history gives it. Returns its index.
    fn add_turn(&mut self, mut turn: RowTurn, mut link: Link, context: Context) -> u32 {
        let index = self.turns.len() as u32;
        if let (Input::User(SuppliedPrompt::Text(text)), true) =
            (&turn.input, context != Context::NewMessages)
        {
            let mut messages = text.messages.clone();
            if context == Context::WholeRequest {
                let earlier = link
                    .extends
                    .and_then(|other| self.whole_requests.get(&other))
                    .map_or(&[][..], Vec::as_slice);
                let shared = earlier
                    .iter()
                    .zip(&messages[..messages.len() - 1])
                    .take_while(|(old, new)| old == new)
                    .count();
                if shared == 0 {
                    link.after.extend(link.extends.take());
                } else if shared < earlier.len() {
                    link.keep = Keep::Messages(shared as u32);
                }
                self.whole_requests.insert(index, messages.clone());
                messages.drain(..shared);
            }
            let has_reply =
                link.extends.is_some() && messages.len() > 1 && messages[0].role == Role::Assistant;
            link.reply = match has_reply {
                true => Reply::Text(CountedText::new(vec![messages.remove(0)], None)),
                false => Reply::Tokens(0),
            };
            turn.input = Input::User(SuppliedPrompt::Text(CountedText::new(messages, None)));
        }
        self.turns.push(RowTurn { link: Some(Box::new(link)), ..turn });
        index
    }
}
