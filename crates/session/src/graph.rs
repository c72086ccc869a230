//! A session as a graph of steps.

use std::ops::Deref;
use std::sync::Arc;

use record::{Nanos, Shortening, SourceRow};

use crate::fields::RequestFields;
use crate::payload::Payload;

/// The unit of a workload: a conversation or an agent's run.
#[derive(Debug, Clone, PartialEq)]
pub struct Session {
    /// Its index among the stage's sessions, over all shards.
    pub ordinal: u64,
    /// Stands in for the ordinal in the session header's id and in the choice of a replica. Sessions of one stage with
    /// the same key, such as a warm-up request and the session that it warms, are one session to a router.
    pub key: Option<u64>,
    /// The request index of its first step. Later steps count on from it.
    pub first_index: u64,
    /// When it starts, from the stage's start; `None` in a closed loop.
    pub due: Option<Nanos>,
    /// Its class in a weighted mix of workloads.
    pub class: Option<Arc<str>>,
    /// The LoRA adapter to name in place of the model.
    pub adapter: Option<Arc<str>>,
    pub shortening: Shortening,
    pub source: Option<Arc<SourceRow>>,
    pub steps: Graph,
}

impl Session {
    /// A session of one request, with the request index `index`.
    pub fn single(index: u64, step: Step) -> Self {
        Self {
            ordinal: 0,
            key: None,
            first_index: index,
            due: None,
            class: None,
            adapter: None,
            shortening: Shortening::default(),
            source: None,
            steps: Graph::chain([step]),
        }
    }
}

/// What a step carries of the step that it extends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum History {
    /// That step's whole prompt, and the reply that the server gave.
    #[default]
    Live,
    /// Only the first `messages` messages of that step's whole prompt, which are planned as `tokens` tokens. A live
    /// reply within that prompt counts as one message.
    Kept { messages: u32, tokens: Option<u32> },
}

/// One request of a session.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The steps that must succeed before this one is sent. It also waits for the step that it extends.
    pub after: Vec<usize>,
    /// The step from which its history comes.
    pub extends: Option<usize>,
    pub history: History,
    /// The agent that sends it: 0 for the main one, and from 1 for sub-agents.
    pub agent: u32,
    /// The time from the end of the last step that it waits for, or from the session's start, until it is due.
    pub pause: Nanos,
    /// What `--max-pause` took off the pause.
    pub pause_cut: Nanos,
    pub payload: Payload,
    /// Its further body fields. A step does not inherit them.
    pub fields: Option<Arc<RequestFields>>,
    /// The cap on the reply.
    pub output_tokens: Option<u32>,
    /// The planned size of its payload, without the chat template or the history.
    pub input_tokens: Option<u32>,
    /// Whether `input_tokens` is a tokenizer's count rather than an estimate.
    pub input_tokens_exact: bool,
    /// How many leading tokens an earlier request of the stage is meant to have sent; `None` where the text is the
    /// user's and its sharing is unknown.
    pub shared_tokens: Option<u32>,
    /// The same prompt was sent earlier in the run.
    pub repeated: bool,
    /// Close the connection after this many token chunks.
    pub cancel_after_chunks: Option<u32>,
}

impl Step {
    /// A step that waits for nothing, and of which only the payload and the cap are known.
    pub fn new(payload: Payload, output_tokens: Option<u32>) -> Self {
        Self {
            after: Vec::new(),
            extends: None,
            history: History::Live,
            agent: 0,
            pause: Nanos::ZERO,
            pause_cut: Nanos::ZERO,
            payload,
            fields: None,
            output_tokens,
            input_tokens: None,
            input_tokens_exact: false,
            shared_tokens: None,
            repeated: false,
            cancel_after_chunks: None,
        }
    }

    /// Every step that it waits for. One may occur twice.
    pub fn dependencies(&self) -> impl Iterator<Item = usize> {
        self.after.iter().copied().chain(self.extends)
    }
}

/// A step that waits for itself or for a later step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("step {step} waits for step {waits_for}, which does not come before it")]
pub struct GraphError {
    pub step: usize,
    pub waits_for: usize,
}

/// Steps that wait only for earlier steps, so that they can never wait in a circle.
#[derive(Debug, Clone, PartialEq)]
pub struct Graph(Vec<Step>);

impl Graph {
    pub fn new(steps: Vec<Step>) -> Result<Self, GraphError> {
        for (index, step) in steps.iter().enumerate() {
            if let Some(waits_for) = step.dependencies().find(|&other| other >= index) {
                return Err(GraphError { step: index, waits_for });
            }
        }
        Ok(Self(steps))
    }

    /// A conversation: each step extends the one before it, and waits for no other.
    pub fn chain(steps: impl IntoIterator<Item = Step>) -> Self {
        let linked =
            |(index, step): (usize, Step)| Step { after: Vec::new(), extends: index.checked_sub(1), ..step };
        Self(steps.into_iter().enumerate().map(linked).collect())
    }

    /// The tokens that all steps use together, with the history that each carries. `own_tokens` gives what one step
    /// adds: its payload and its reply.
    pub fn total_tokens(&self, own_tokens: impl Fn(&Step) -> u64) -> u64 {
        let mut contexts: Vec<u64> = Vec::with_capacity(self.len());
        for step in self.iter() {
            let history = step.extends.map_or(0, |index| match step.history {
                History::Kept { tokens: Some(tokens), .. } => tokens.into(),
                // A kept part of unknown size is at most the whole.
                History::Kept { tokens: None, .. } | History::Live => contexts[index],
            });
            contexts.push(history.saturating_add(own_tokens(step)));
        }
        contexts.into_iter().fold(0, u64::saturating_add)
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.0
    }
}

impl Deref for Graph {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(extends: Option<usize>, after: &[usize]) -> Step {
        Step { extends, after: after.into(), ..Step::new(Payload::text("Hi"), None) }
    }

    #[test]
    fn a_step_cannot_wait_for_itself_or_a_later_one() {
        let error =
            |steps: &[Step]| Graph::new(steps.into()).err().map(|error| (error.step, error.waits_for));
        assert_eq!(error(&[step(None, &[1]), step(Some(0), &[])]), Some((0, 1)));
        assert_eq!(error(&[step(None, &[]), step(Some(1), &[0])]), Some((1, 1)));
        assert_eq!(error(&[step(None, &[]), step(Some(0), &[0])]), None);
    }

    #[test]
    fn a_history_counts_again_in_each_step_that_carries_it() {
        assert_eq!(Graph::chain(vec![step(None, &[]); 3]).total_tokens(|_| 10), 10 + 20 + 30);
        let with_sub_agent =
            Graph::new(vec![step(None, &[]), step(None, &[0]), step(Some(0), &[1])]).unwrap();
        assert_eq!(with_sub_agent.total_tokens(|_| 10), 10 + 10 + 20);
    }

    #[test]
    fn a_kept_history_counts_only_as_far_as_it_is_kept() {
        let kept = |tokens| Step { history: History::Kept { messages: 1, tokens }, ..step(None, &[]) };
        let steps = [step(None, &[]), kept(Some(3)), step(None, &[]), kept(None)];
        assert_eq!(Graph::chain(steps).total_tokens(|_| 10), 10 + 13 + 23 + 33);
    }
}
