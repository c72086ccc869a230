//! Finds a session's graph in its logged calls: which agent made each, what it carried, and what it waited for.

use super::call::{Call, Join};
use crate::random::{hash_bytes, hash_u64};
use crate::row::hash_message;

/// How many recent chains, earlier calls and later calls a call is compared with.
const MAX_COMPARED: usize = 64;

/// A call's place in the graph.
#[derive(Debug, Default)]
pub struct Place {
    /// 0 for the main agent's.
    pub chain: usize,
    /// The call from which its prompt grew.
    pub base: Option<usize>,
    /// The calls that it waited for.
    pub waits_for: Vec<usize>,
}

/// The calls that one agent made one after another.
struct Chain {
    last: usize,
    parent: Option<usize>,
}

/// The number of ids at the start of both lists.
pub fn common_prefix(one: &[u64], other: &[u64]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// An id for each message or block of a call's prompt; none if only its length is known.
///
/// With `as_logged`, a message also differs by what a model does not read, such as a cache mark.
pub fn units(call: &Call, as_logged: bool) -> Vec<u64> {
    let Some(messages) = &call.messages else {
        return call.hashes.as_ref().map(|(ids, _)| ids.clone()).unwrap_or_default();
    };
    // Tool definitions come first in a prompt, so other ones make every message differ.
    let tools = hash_bytes(0, call.tools.as_deref().unwrap_or_default().as_bytes());
    let unit = |message: &session::Message| match message.original.as_ref().filter(|_| as_logged) {
        Some(original) => hash_bytes(tools, original.items.as_bytes()),
        None => {
            let ids = message.tool_calls.iter().map(|call| &call.id);
            ids.fold(hash_message(tools, message), |state, id| hash_u64(state, hash_bytes(0, id.as_bytes())))
        }
    };
    messages.iter().map(unit).collect()
}

struct Finder<'a> {
    calls: &'a [Call],
    units: Vec<Vec<u64>>,
    chains: Vec<Chain>,
    places: Vec<Place>,
}

/// The place of each of `calls`, which are in the order of their starts.
pub fn find(calls: &[Call]) -> Vec<Place> {
    let units = calls.iter().map(|call| units(call, false)).collect();
    let mut finder = Finder { calls, units, chains: Vec::new(), places: Vec::new() };
    (0..calls.len()).for_each(|index| finder.place(index));
    finder.add_joins();
    finder.places
}

impl Finder<'_> {
    fn place(&mut self, index: usize) {
        let place = match self.chain_of(index) {
            Some(chain) => {
                let previous = std::mem::replace(&mut self.chains[chain].last, index);
                Place { chain, base: Some(previous), waits_for: vec![previous] }
            }
            None => {
                let spawner = self.spawner(index);
                self.chains
                    .push(Chain { last: index, parent: spawner.map(|spawner| self.places[spawner].chain) });
                let base = self.inherited(index);
                let waits_for = spawner.into_iter().chain(base.filter(|_| base != spawner)).collect();
                Place { chain: self.chains.len() - 1, base, waits_for }
            }
        };
        self.places.push(place);
    }

    fn shared(&self, one: usize, other: usize) -> usize {
        common_prefix(&self.units[one], &self.units[other])
    }

    /// Whether the prompt of call `index` is all of that of `earlier` and more. Its last unit may have changed.
    fn grows_from(&self, index: usize, earlier: usize) -> bool {
        let (length, shared) = (self.units[earlier].len(), self.shared(index, earlier));
        shared > 0
            && shared + usize::from(self.calls[index].hashes.is_some()) >= length
            && self.units[index].len() > length
    }

    /// The chain that call `index` continues.
    fn chain_of(&self, index: usize) -> Option<usize> {
        let call = &self.calls[index];
        let is_own = |&(_, chain): &(usize, &Chain)| {
            let last = &self.calls[chain.last];
            last.agent == call.agent && (last.model == call.model || call.is_sequential)
        };
        let is_free = |last: usize| {
            call.is_sequential || self.calls[last].ended_before(call) || self.grows_from(index, last)
        };
        let own = self.chains.iter().enumerate().rev().filter(is_own).take(MAX_COMPARED);
        let (chain, last) = own
            .map(|(chain, Chain { last, .. })| (chain, *last))
            .filter(|&(_, last)| is_free(last))
            .max_by_key(|&(_, last)| {
                (self.shared(index, last), self.calls[last].tokens <= call.tokens, last)
            })?;
        // A prompt that drops part of the last one is a compaction, unless a later call goes back to that one.
        let returns =
            |later| self.shared(later, last) > self.shared(later, index).max(self.shared(index, last));
        let is_other_agent = !call.is_sequential
            && !call.adds_to_history
            && !self.grows_from(index, last)
            && (index + 1..self.calls.len()).take(MAX_COMPARED).any(returns);
        (!is_other_agent).then_some(chain)
    }

    /// The call after which the chain of call `index` was started.
    fn spawner(&self, index: usize) -> Option<usize> {
        let (call, earlier) = (&self.calls[index], || (0..index).rev());
        let is_first_of_sub_agent =
            call.agent != 0 && earlier().all(|other| self.calls[other].agent != call.agent);
        match is_first_of_sub_agent {
            true => earlier().find(|&other| self.calls[other].agent == 0),
            false => earlier()
                .find(|&other| self.calls[other].agent == call.agent && self.calls[other].ended_before(call)),
        }
    }

    /// The call whose whole prompt the first call of a chain inherited.
    fn inherited(&self, index: usize) -> Option<usize> {
        let call = &self.calls[index];
        let is_source = |&other: &usize| {
            self.calls[other].model == call.model
                && self.calls[other].ended_before(call)
                && self.grows_from(index, other)
        };
        (0..index).rev().take(MAX_COMPARED).filter(is_source).max_by_key(|&other| self.shared(index, other))
    }

    fn add_joins(&mut self) {
        for &Chain { last, parent } in &self.chains {
            let call = &self.calls[last];
            let joins = |&later: &usize| {
                Some(self.places[later].chain) == parent
                    && (call.join == Join::Next || call.ended_before(&self.calls[later]))
            };
            if let Some(later) = (last + 1..self.calls.len()).find(joins).filter(|_| call.join != Join::Never)
            {
                self.places[later].waits_for.push(last);
            }
        }
    }
}
