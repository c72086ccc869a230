//! A request that is ready to be written, and the turn that follows it.

use protocol::{Ask, Reply};
use record::{ChunkKind, Conversation, Message, Nanos, Planned, Prompt, Role, Turn};

use crate::backoff::Backoff;
use crate::stage::Stage;

#[derive(Default)]
pub(crate) struct Job {
    pub plan: Planned,
    /// From the stage's start until a worker takes the job, then from the run's origin.
    pub due: Nanos,
    pub slot_wait: Nanos,
    /// That of the closed loop's stream which sends it.
    pub backoff: Backoff,
    pub input_counted: bool,
    pub cancel_after: Option<u32>,
    pub id: String,
    /// The whole HTTP/1.1 request, which ends in a body of `body_len` bytes.
    pub wire: Vec<u8>,
    pub body_len: usize,
    pub later: Option<Box<Later>>,
}

/// What a conversation has said, and has yet to say.
pub(crate) struct Later {
    said: Prompt,
    turns: std::vec::IntoIter<Turn>,
}

impl Job {
    pub fn first(stage: &Stage, conversation: Conversation) -> Option<Self> {
        let Conversation { ordinal, first_index, due, class, adapter, turns } = conversation;
        let plan = Planned {
            stage: stage.index,
            index: first_index,
            warmup: stage.warmup,
            conversation: ordinal,
            turns: turns.len() as u32,
            class,
            adapter,
            replica: replica_of(ordinal, stage.links.len() as u64),
            ..Planned::default()
        };
        let mut turns = turns.into_iter();
        Some(Self::new(stage, plan, due.unwrap_or_default(), turns.next()?, turns))
    }

    /// The next turn, carrying the real answer, due after its think time.
    pub fn next(&mut self, stage: &Stage, reply: &Reply, ended: Nanos) -> Option<Self> {
        let Later { said, mut turns } = *self.later.take()?;
        let mut turn = turns.next()?;
        if let (Prompt::Messages(mut messages), Prompt::Messages(new)) = (said, &mut turn.prompt) {
            messages.push(Message::new(Role::Assistant, &reply.texts.answer));
            messages.append(new);
            *new = messages;

            let reasoning =
                reply.chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning).count() as u32;
            let output = reply.usage.output.unwrap_or(reply.chunks.len() as u32);
            let answer = output.saturating_sub(reply.usage.reasoning.unwrap_or(0).max(reasoning));
            turn.shared_tokens = self.plan.input_tokens.map(|earlier| earlier.saturating_add(answer));
            turn.input_tokens =
                turn.shared_tokens.zip(turn.input_tokens).map(|(old, new)| old.saturating_add(new));
            turn.input_counted = false;
        }
        let plan = Planned { index: self.plan.index + 1, turn: self.plan.turn + 1, ..self.plan.clone() };
        Some(Self::new(stage, plan, ended + turn.think_time, turn, turns))
    }

    fn new(stage: &Stage, plan: Planned, due: Nanos, turn: Turn, turns: std::vec::IntoIter<Turn>) -> Self {
        let Turn {
            prompt,
            output_tokens,
            input_tokens,
            input_counted,
            shared_tokens,
            repeated,
            cancel_after,
            ..
        } = turn;
        let model = plan.adapter.as_deref().unwrap_or(&stage.model);
        let body = stage.encoder.encode(Ask { model, prompt: &prompt, max_tokens: output_tokens });
        let id =
            format!("{}-{}-{}{}", stage.run_id, plan.stage, if plan.warmup { "w" } else { "" }, plan.index);
        Self {
            wire: stage.links[plan.replica as usize].request(&id, &body),
            body_len: body.len(),
            id,
            plan: Planned { input_tokens, output_tokens, shared_tokens, repeated, ..plan },
            due,
            slot_wait: Nanos::ZERO,
            backoff: Backoff::default(),
            input_counted,
            cancel_after,
            later: (turns.len() > 0).then(|| Box::new(Later { said: prompt, turns })),
        }
    }

    pub fn has_later_turns(&self) -> bool {
        self.later.is_some()
    }
}

/// Each round of `replicas` conversations gives every replica one, in an order that changes from round to round.
///
/// A fixed order would fall into step with whatever else repeats, such as adapters or the rows of a file, and each
/// replica would see only some of them.
fn replica_of(ordinal: u64, replicas: u64) -> u32 {
    // The finalizer of SplitMix64. It maps round 0 to 0.
    let mut shift = ordinal / replicas;
    for (bits, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        shift = (shift ^ (shift >> bits)).wrapping_mul(factor);
    }
    ((ordinal % replicas + shift % replicas) % replicas) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_get_equal_shares_of_anything_that_repeats() {
        for replicas in 2..=8 {
            for round in 0..50 {
                let mut chosen: Vec<u32> =
                    (0..replicas).map(|at| replica_of(round * replicas + at, replicas)).collect();
                chosen.sort_unstable();
                assert!(chosen.into_iter().eq(0..replicas as u32));
            }
            for period in 2..=8 {
                let on_first = (0..1000 * replicas).filter(|n| replica_of(n * period, replicas) == 0).count();
                assert!((850..1150).contains(&on_first), "{on_first} of {replicas} at every {period}");
            }
        }
    }
}
