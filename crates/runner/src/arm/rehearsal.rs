//! Sends the body fields that the load has and the other preflight requests lack, so that a server which refuses one
//! does so before the load.

use std::sync::Arc;

use protocol::ExtraLimits;
use record::{ErrorKind, Failure};
use session::RequestFields;

use super::preflight::Preflight;
use crate::context::RunContext;
use crate::error::{Error, Result};

/// At most this many of the workload's examples are tried.
const MAX_EXAMPLES_TRIED: usize = 3;
/// Added to the prompt, as OpenAI refuses a JSON format unless the prompt asks for it too.
const ASKS_FOR_JSON: &str = " Answer in JSON.";

/// Fails if the server would refuse every request of the load.
pub(super) fn rehearse(
    run: &RunContext<'_>,
    preflight: &mut Preflight<'_>,
    examples: &[Arc<RequestFields>],
    text: &str,
) -> Result<()> {
    let (model, payload) =
        (preflight.stage.model.clone(), preflight.payload(&format!("{text}{ASKS_FOR_JSON}")));
    let extra = preflight.stage.encoder.options.extra.clone();
    let mut refusal = |fields: Option<Arc<RequestFields>>| {
        (preflight.fields, preflight.keeps_limits) = (fields, true);
        let failure = preflight.send(&payload, 0).err();
        (preflight.fields, preflight.keeps_limits) = (None, false);
        failure.filter(|failure| matches!(failure.kind, ErrorKind::Http(400 | 422)))
    };
    let mut without_limits = extra.clone();
    ExtraLimits::remove_from(&mut without_limits);
    if without_limits != extra
        && let Some(Failure { message, .. }) = refusal(None)
    {
        return Err(Error::Unreachable(format!("{model} refuses a field of --extra-body: {message}")));
    }

    // Tools have a check of their own.
    let has_other_fields =
        |example: &&Arc<RequestFields>| example.fields != protocol::tool_fields(example).fields;
    let tried = examples.iter().filter(has_other_fields).take(MAX_EXAMPLES_TRIED);
    let refusals: Vec<_> = tried
        .filter_map(|example| {
            let names_a_field = |it: &Failure| example.fields.keys().any(|name| it.message.contains(name));
            refusal(Some(Arc::clone(example))).filter(names_a_field)
        })
        .collect();
    let Some(Failure { message, .. }) = refusals.first() else { return Ok(()) };
    if refusals.len() == examples.len() && run.checked.workload.has_fields_throughout() {
        return Err(Error::Unreachable(format!(
            "{model} refuses a field of the workload's requests: {message}\nA null in --extra-body removes a field."
        )));
    }
    run.recorder
        .note(format_args!("{model} refuses a field that some of the workload's requests have: {message}"));
    Ok(())
}
