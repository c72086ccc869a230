//! Checks a whole stage against the model's context window before anything is sent.

use super::context::{reserved_for_reply, tokens_needed};
use super::{Plan, SAMPLE_SESSIONS};
use crate::{Error, Source, StageSettings, TooLong, Workload};

/// The lengths of one class's sessions, before any is skipped or clipped.
#[derive(Default, Clone)]
struct ClassLengths {
    checked: u64,
    too_long: u64,
    /// The context that the longest session needs.
    longest: u64,
    /// That session's line in its file.
    line: u32,
    /// Whether that session's length is an estimate.
    estimated: bool,
}

impl Workload {
    /// Checks a stage against `settings.context`. Requests that are too long are an error, unless the spec says
    /// what to do with them. Then they get a notice, and [`stream`](Self::stream) skips, clips or sends them.
    pub fn check_context(&self, settings: &StageSettings) -> Result<Vec<String>, Error> {
        let Some(context) = settings.context else { return Ok(Vec::new()) };
        let mut plan = Plan::new(self, StageSettings { context: None, warmup: false, ..settings.clone() });
        // A token is at least one byte, so a text this short cannot come near the limit.
        plan.planners
            .iter_mut()
            .for_each(|planner| planner.tokenize_above_bytes = context.tokens as usize / 4);
        let rows: usize =
            self.classes.iter().filter(|class| class.is_file()).map(|class| class.rows.len()).sum();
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
                (lengths.longest, lengths.line) = (need, planned.line);
            }
        }

        let mut notices = Vec::new();
        for (class, lengths) in self.classes.iter().zip(by_class).filter(|(_, lengths)| lengths.too_long > 0)
        {
            let ClassLengths { checked, too_long, longest, line, estimated } = lengths;
            let (noun, location, remedy) = match &class.spec.source {
                Source::File(path) => ("rows", format!(" ({}:{line})", path.display()), "Pass"),
                _ => ("requests", String::new(), "Lower --input-tokens or --output-tokens, or pass"),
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
            let none_fits = too_long == checked && (!class.is_file() || checked >= class.rows.len() as u64);
            notices.push(match class.spec.too_long {
                None => return Err(Error(format!("{facts}. {remedy} --too-long skip, clip or send"))),
                Some(TooLong::Skip) if none_fits => {
                    return Err(Error(format!("{facts}. Skipping leaves nothing. {remedy} --too-long clip")));
                }
                Some(TooLong::Skip) => format!("{facts}. They are skipped."),
                Some(TooLong::Clip) => format!("{facts}. They are clipped."),
                Some(TooLong::Send) => format!("{facts}. They are sent as they are."),
            });
        }
        Ok(notices)
    }
}
