//! Checks a whole stage against the model's context window before anything is sent.

use super::agent::compaction_limit;
use super::context::{reserved_for_reply, tokens_needed};
use super::{Plan, SAMPLE_SESSIONS};
use crate::row::Origin;
use crate::{Error, StageSettings, TooLong, Workload};

/// The lengths of one class's sessions, before any is skipped or clipped.
#[derive(Default, Clone)]
struct ClassLengths {
    checked: u64,
    too_long: u64,
    /// The context that the longest session needs.
    longest: u64,
    /// Where that session's row is.
    origin: Origin,
    /// Whether that session's length is an estimate.
    estimated: bool,
}

impl Workload {
    /// Checks a stage against `settings.context`. Requests that are too long are an error, unless the spec says
    /// what to do with them. Then they get a notice, and [`stream`](Self::stream) skips, clips or sends them.
    pub fn check_context(&self, settings: &StageSettings) -> Result<Vec<String>, Error> {
        let Some(context) = settings.context else { return Ok(Vec::new()) };
        let mut plan = Plan::new(self, StageSettings { warmup: false, mid_sessions: 0, ..settings.clone() });
        plan.lengths_only = true;
        // A token is at least one byte, so a text this short cannot come near the limit.
        plan.planners
            .iter_mut()
            .for_each(|planner| planner.turn_planner.tokenize_above_bytes = context.tokens as usize / 4);
        let rows: usize = self
            .classes
            .iter()
            .filter(|class| class.is_file())
            .map(|class| class.rows.count() as usize)
            .sum();
        let sessions_to_check = if self.rows().is_some() { rows } else { rows + SAMPLE_SESSIONS };
        let mut by_class = vec![ClassLengths::default(); self.classes.len()];
        let mut prompts_left = plan.max_sampled_prompts;
        for planned in plan.take(sessions_to_check) {
            let Some(left) = prompts_left.checked_sub(planned.prompt_count()) else { break };
            prompts_left = left;
            let (lengths, need) =
                (&mut by_class[planned.class_index], tokens_needed(&planned, context).max().unwrap_or(0));
            lengths.checked += 1;
            lengths.too_long += u64::from(need > context.tokens.into());
            if need > lengths.longest {
                let mut prompts = planned.turns.iter().flat_map(|turn| &turn.prompts);
                lengths.estimated =
                    prompts.any(|prompt| prompt.supplied_prompt.is_some() && !prompt.supplied_tokens_exact);
                (lengths.longest, lengths.origin) = (need, planned.origin);
            }
        }

        let mut notices = Vec::new();
        for spec in
            self.classes.iter().map(|class| &class.spec).filter(|spec| spec.too_long != Some(TooLong::Scale))
        {
            let lowered =
                compaction_limit(&spec.agent, Some(context)).filter(|&at| Some(at) < spec.agent.compact_at);
            notices.extend(lowered.map(|at| {
                format!("Agents compact at {at} tokens, since the model's context is {}.", context.tokens)
            }));
        }
        for (class, lengths) in self.classes.iter().zip(by_class).filter(|(_, lengths)| lengths.too_long > 0)
        {
            let ClassLengths { checked, too_long, longest, origin, estimated } = lengths;
            let (noun, location, remedy) = match class.location(origin) {
                Some(location) => ("rows", format!(" ({location})"), "Pass"),
                None => ("requests", String::new(), "Lower --input-tokens or --output-tokens, or pass"),
            };
            let reserved = match (reserved_for_reply(context), context.prompt_tokens) {
                (reserved @ 1.., Some(limit)) => {
                    format!(", for which the server keeps at least {reserved}: it limits a prompt to {limit}")
                }
                _ => String::new(),
            };
            let facts = format!(
                "{}{too_long} of {checked} {noun} are too long for the model's context of {} tokens. \
                 The longest{location} needs {}{longest}{}{reserved}",
                class.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default(),
                context.tokens,
                if estimated { "about " } else { "" },
                if settings.has_output_length { " with its reply" } else { "" },
            );
            let none_fits = too_long == checked && (!class.is_file() || checked >= class.rows.count());
            notices.push(match class.spec.too_long {
                None => {
                    let can_scale = class.mean_turns() > 1.0 && class.facts.supplied_turns == 0;
                    let scale = if can_scale { ", or --too-long scale to keep every step of a session" } else { "" };
                    return Err(Error(format!("{facts}. {remedy} --too-long skip, clip or send{scale}")));
                }
                Some(TooLong::Skip) if none_fits => {
                    return Err(Error(format!("{facts}. Skipping leaves nothing. {remedy} --too-long clip")));
                }
                Some(TooLong::Skip) => format!("{facts}. They are skipped."),
                Some(TooLong::Clip) => format!("{facts}. They are clipped."),
                Some(TooLong::Scale) if class.facts.supplied_turns > 0 => {
                    format!("{facts}. Your own text cannot be scaled, so it is clipped.")
                }
                Some(TooLong::Scale) => format!(
                    "{facts}. Their lengths are scaled down to fit, to as little as {:.0}%, so the times are not \
                     those of the real sizes.",
                    100.0 * f64::from(context.tokens) / longest as f64
                ),
                Some(TooLong::Send) => format!("{facts}. They are sent as they are."),
            });
        }
        Ok(notices)
    }
}
