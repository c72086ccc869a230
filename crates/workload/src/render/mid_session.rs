//! Turns the steps of a whole session into those of one that starts in the middle, and into its warm-up.

use session::{History, Message, Payload, Step};

/// A warm-up request needs only its prompt read.
const WARMUP_OUTPUT_TOKENS: u32 = 1;

/// The steps from `skipped` on. Those that extend an earlier step carry its messages themselves.
pub fn remaining_steps(mut steps: Vec<Step>, skipped: usize) -> Vec<Step> {
    for index in skipped..steps.len() {
        if steps[index].extends.is_some_and(|other| other < skipped) {
            steps[index] = with_whole_prompt(&steps, index);
        }
    }
    let renumbered = |step: Step| Step {
        after: step.after.iter().filter_map(|other| other.checked_sub(skipped)).collect(),
        extends: step.extends.map(|other| other - skipped),
        ..step
    };
    steps.into_iter().skip(skipped).map(renumbered).collect()
}

/// The requests that put the histories of the steps from `skipped` on into the server's cache.
pub fn warmup_steps(steps: &[Step], skipped: usize) -> Vec<Step> {
    let extended = steps[skipped..].iter().filter_map(|step| step.extends).filter(|&other| other < skipped);
    let warmup = |index| {
        let Step { payload, fields, input_tokens, .. } = with_whole_prompt(steps, index);
        Step { fields, input_tokens, ..Step::new(payload, Some(WARMUP_OUTPUT_TOKENS)) }
    };
    extended.collect::<std::collections::BTreeSet<_>>().into_iter().map(warmup).collect()
}

/// The step at `index` with its history in its payload. No step of that history may be live.
fn with_whole_prompt(steps: &[Step], index: usize) -> Step {
    let kept = |step: &Step| match step.history {
        History::Kept { messages, tokens } => (messages as usize, tokens),
        History::Live => (0, Some(0)),
    };
    let chain: Vec<_> = std::iter::successors(Some(index), |&index| steps[index].extends).collect();
    let mut messages: Vec<&Message> = Vec::new();
    for step in chain.into_iter().rev().map(|index| &steps[index]) {
        messages.truncate(kept(step).0);
        messages.extend(step.payload.messages());
    }
    let step = &steps[index];
    Step {
        extends: None,
        history: History::Live,
        payload: Payload::Messages(messages.into_iter().cloned().collect()),
        input_tokens: step.input_tokens.zip(kept(step).1).map(|(own, history)| own.saturating_add(history)),
        input_tokens_exact: false,
        ..step.clone()
    }
}
