//! Finds out whether a server takes the tool definitions, and whether they reach the model's prompt.
//!
//! A chat template without tools drops them in silence, and so do some servers when calls are forbidden. The load is
//! then lighter than planned by all of their tokens.

use std::sync::Arc;

use protocol::{remove_tools, tool_fields};
use record::Failure;
use session::{Payload, RequestFields};

use super::fields::is_refusal;
use super::preflight::Preflight;
use crate::context::RunContext;

/// At most this many of the workload's examples are tried. Each may be a long prompt.
const MAX_EXAMPLES_TRIED: usize = 3;
/// A token is about 4 bytes of JSON. This allows for templates that write definitions far more briefly.
const MAX_BYTES_PER_TOKEN: usize = 20;

/// What tool definitions added to a prompt.
#[derive(Debug, Clone, Copy)]
pub(super) struct ToolCheck {
    pub tokens: u32,
    /// That is too little for definitions of their size.
    pub is_missing: bool,
}

/// Sends `payload` with the definitions of the workload's `examples` or the user's fields, and without any. Returns
/// the worst result, or `None` if there are no definitions or no counts.
pub(super) fn check_tools(
    run: &RunContext<'_>,
    preflight: &mut Preflight<'_>,
    examples: &[Arc<RequestFields>],
    payload: &Payload,
) -> Option<ToolCheck> {
    let with_definitions = |fields: Option<Arc<RequestFields>>| {
        Some((preflight.stage.encoder.definition_bytes(fields.as_deref())?, fields))
    };
    let trials: Vec<_> = match with_definitions(None) {
        // The user's definitions replace the workload's.
        Some(users) => vec![users],
        None => {
            let small = examples.iter().map(|fields| Some(Arc::new(tool_fields(fields))));
            small.filter_map(with_definitions).take(MAX_EXAMPLES_TRIED).collect()
        }
    };
    let model = preflight.stage.model.clone();
    let mut counts = Vec::new();
    for (bytes, fields) in trials {
        preflight.fields = fields;
        match with_tool_choice_fallback(preflight, |preflight| preflight.send(payload, 0)) {
            Ok(finished) => counts.push((bytes, finished.reply.usage.input)),
            Err(Failure { message, .. }) => run.recorder.note(format_args!(
                "a preflight request with the workload's tools failed on {model}: {message}"
            )),
        }
    }
    preflight.fields = None;
    if counts.is_empty() {
        return None;
    }
    if preflight.stage.encoder.options.forbid_tool_calls {
        run.recorder.note(format_args!(
            "the server does not let {model} choose a tool, so tool_choice is `none` and no reply holds a call \
             (vLLM needs --enable-auto-tool-choice and --tool-call-parser)"
        ));
    }

    let extra = preflight.stage.encoder.options.extra.clone();
    remove_tools(&mut preflight.stage.encoder.options.extra);
    let without = preflight.send(payload, 0).ok().and_then(|finished| finished.reply.usage.input);
    preflight.stage.encoder.options.extra = extra;

    let check = |(bytes, with): (usize, Option<u32>)| {
        let tokens = with?.saturating_sub(without?);
        Some(ToolCheck { tokens, is_missing: (tokens as usize) < bytes.div_ceil(MAX_BYTES_PER_TOKEN) })
    };
    let worst = counts.into_iter().filter_map(check).max_by_key(|check| check.is_missing);
    if worst.is_none() {
        run.recorder.note(format_args!(
            "{model} gave no count of prompt tokens, so it is unknown whether the tool definitions reach the model"
        ));
    }
    worst
}

/// Calls `send`, and again with tool calls forbidden if the server refuses. They stay forbidden only if that helps.
pub(super) fn with_tool_choice_fallback<'a, T>(
    preflight: &mut Preflight<'a>,
    send: impl Fn(&mut Preflight<'a>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let options = preflight.stage.encoder.options.clone();
    let can_fall_back = preflight.stage.encoder.can_forbid_tool_calls(preflight.fields.as_deref());
    match send(preflight) {
        Err(failure) if can_fall_back && is_refusal(&failure) => {
            preflight.stage.encoder.options = options.clone();
            preflight.stage.encoder.options.forbid_tool_calls = true;
            send(preflight).map_err(|_| {
                preflight.stage.encoder.options = options;
                failure
            })
        }
        other => other,
    }
}
