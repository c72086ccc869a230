//! Works out what each turn of a session carries of the earlier ones, in tokens and in messages.

use session::Role;

use super::planned::{PlannedPrompt, PlannedTurn, Reopened};
use crate::row::{Keep, SuppliedPrompt, message_bytes};

/// One message of a prompt. A prompt is known by its last message, which leads back to the first.
#[derive(Clone, Copy)]
struct Node {
    previous: Option<usize>,
    /// The messages and the tokens from the prompt's start to the end of this one.
    messages: u32,
    tokens: u32,
    role: Role,
    /// The turn and the index among its own messages, for plain synthetic text. Nothing else can be cut.
    source: Option<(u32, u32)>,
}

/// The messages of all of a session's prompts, as a tree.
#[derive(Default)]
struct Prompts {
    nodes: Vec<Node>,
    /// The last message of each turn's prompt.
    ends: Vec<usize>,
}

/// Fills in each turn's `history`, `history_messages` and `reopened`.
pub fn resolve(turns: &mut [PlannedTurn]) {
    if turns.len() == 1 {
        return;
    }
    let mut prompts = Prompts::default();
    for index in 0..turns.len() {
        let live_tokens = turns[index].extends.and_then(|other| turns[other as usize].output);
        prompts.add(&mut turns[index], index as u32, live_tokens.unwrap_or(0));
    }
}

/// The role and the size of each message that `prompt` makes, and whether it is synthetic.
fn messages(prompt: &PlannedPrompt, role: Role) -> Vec<(Role, u32, bool)> {
    let Some(SuppliedPrompt::Text(text)) = &prompt.supplied_prompt else {
        return vec![(role, prompt.tokens(), true)];
    };
    // The text was counted as a whole, so its tokens are shared out by size.
    let (all_bytes, mut bytes, mut shared_out) = (text.bytes().max(1) as u64, 0, 0);
    let count = text.messages.len();
    let sizes = text.messages.iter().enumerate().map(|(index, message)| {
        bytes += message_bytes(message) as u64;
        let so_far = (u64::from(prompt.supplied_tokens) * bytes / all_bytes) as u32;
        let so_far = if index + 1 == count { prompt.supplied_tokens } else { so_far };
        let so_far = so_far + (prompt.tokens() - prompt.supplied_tokens);
        (message.role, so_far - std::mem::replace(&mut shared_out, so_far), false)
    });
    sizes.collect()
}

impl Prompts {
    fn add(&mut self, turn: &mut PlannedTurn, index: u32, live_tokens: u32) {
        let mut own = turn.recorded_reply().map(|reply| messages(reply, Role::Assistant)).unwrap_or_default();
        own.extend(messages(&turn.prompts[0], Role::User));
        own.iter_mut().for_each(|(.., is_plain)| *is_plain &= !turn.is_tool_result);

        let mut last = turn.extends.map(|other| self.ends[other as usize]);
        let mut cut = None;
        while let Some(node) = last.map(|last| self.nodes[last]) {
            let before = self.tokens(node.previous);
            match turn.keep {
                _ if node.messages == 0 => break,
                Keep::Messages(count) if node.messages > count => {}
                Keep::Tokens(tokens) if node.tokens > tokens => {
                    cut = (tokens > before).then(|| (node, tokens - before));
                }
                _ => break,
            }
            last = node.previous;
        }
        cut = cut.filter(|(node, _)| node.source.is_some());
        if turn.is_live() {
            last = Some(self.push(last, Role::Assistant, live_tokens, None));
        }
        let (first_role, _, is_plain) = own[0];
        let continues = |node: &Node| is_plain && node.role == first_role && node.source.is_some();
        if let Some(node) = last.map(|last| self.nodes[last]).filter(|node| cut.is_none() && continues(node))
        {
            (cut, last) = (Some((node, node.tokens - self.tokens(node.previous))), node.previous);
        }

        turn.reopened = cut.and_then(|(node, kept_tokens)| {
            let ((turn, index), tokens) = (node.source?, node.tokens - self.tokens(node.previous));
            Some(Reopened { turn, index, kept_tokens, tokens, is_continued: continues(&node) })
        });
        turn.history = self.tokens(last).saturating_add(cut.map_or(0, |(_, kept)| kept));
        turn.history_messages = last.map_or(0, |last| self.nodes[last].messages);
        match cut {
            Some((node, kept)) if continues(&node) => own[0].1 = own[0].1.saturating_add(kept),
            Some((node, kept)) => own.insert(0, (node.role, kept, true)),
            None => {}
        }
        if turn.tool_tokens > 0 {
            // Tool definitions take tokens, but are no message.
            last = Some(self.push(last, Role::System, turn.tool_tokens, None));
            self.nodes.last_mut().into_iter().for_each(|node| node.messages -= 1);
        }
        for (own_index, (role, tokens, is_plain)) in (0..).zip(own) {
            last = Some(self.push(last, role, tokens, is_plain.then_some((index, own_index))));
        }
        self.ends.extend(last);
    }

    fn tokens(&self, last: Option<usize>) -> u32 {
        last.map_or(0, |last| self.nodes[last].tokens)
    }

    fn push(
        &mut self,
        previous: Option<usize>,
        role: Role,
        tokens: u32,
        source: Option<(u32, u32)>,
    ) -> usize {
        let messages = previous.map_or(0, |previous| self.nodes[previous].messages) + 1;
        let tokens = self.tokens(previous).saturating_add(tokens);
        self.nodes.push(Node { previous, messages, tokens, role, source });
        self.nodes.len() - 1
    }
}
