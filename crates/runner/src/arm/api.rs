//! Finds the API that a model answers, and the form in which its server has that API.

use driver::StageConfig;
use inspect::discovery::{likely_api, stated_api};
use inspect::engines::profile;
use protocol::{Encoder, Feature, Unit, asks_for_key, descriptor};
use record::{Api, ErrorKind, Failure, Model, Outcome, Target};

use super::config::stage_config;
use super::fields::{Accepted, find_accepted_fields, is_refusal};
use super::preflight::Preflight;
use super::speech::find_audio_format;
use super::tools::with_tool_choice_fallback;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::error::Result;

/// A preflight with the settings that were tried last, and what came of them.
pub(super) type Attempt<'a> = (Preflight<'a>, Result<Accepted, Failure>);

/// Sends `text` to the API that the user or the server names. If nobody does, and the usual one fails, it tries those
/// of other kinds of model.
pub(super) fn find_api<'a>(
    run: &'a RunContext<'a>,
    target: &Target,
    model: &str,
    text: &str,
) -> Result<Attempt<'a>> {
    let (checked, unlisted) = (run.checked, Model { id: model.to_owned(), ..Model::default() });
    let listed = target.models.iter().find(|listed| listed.id == model).unwrap_or(&unlisted);
    let named = checked.api.or(stated_api(listed));
    let api = named.unwrap_or_else(|| usual_api(checked, target));
    let first = try_variants(run, target, listed, api, text)?;
    let failure = match &first.1 {
        Err(failure) if checked.api.is_none() && may_be_wrong_api(failure) => failure,
        _ => return Ok(first),
    };
    let (likely, base_model) = (likely_api(listed), descriptor(api).fallback);
    let others = [base_model, Some(Api::Embeddings), Some(Api::Rerank)]
        .map(|other| other.filter(|_| lacks_api(failure)));
    let mut tried = vec![api];
    for other in [likely].into_iter().chain(others).flatten() {
        if tried.contains(&other) {
            continue;
        }
        tried.push(other);
        match try_variants(run, target, listed, other, text) {
            // A reply without results could come from any route of a server that answers them all.
            Ok((preflight, Ok(accepted)))
                if Some(other) == base_model || accepted.reply.record.outcome == Outcome::Ok =>
            {
                run.recorder.note(format_args!("{model} has no {api} API, so the {other} API is used"));
                return Ok((preflight, Ok(accepted)));
            }
            Err(needs_audio) if descriptor(other).has(Feature::Audio) => return Err(needs_audio),
            _ => {}
        }
    }
    Ok(first)
}

fn usual_api(checked: &CheckedSpec, target: &Target) -> Api {
    let profile = profile(target.engine);
    if checked.workload.has_ids() && profile.token_id_prompts.worth_trying() {
        Api::Completions
    } else {
        profile.api
    }
}

fn may_be_wrong_api(failure: &Failure) -> bool {
    match failure.kind {
        ErrorKind::Http(status) if asks_for_key(status, &failure.message) => false,
        kind => matches!(kind, ErrorKind::Http(400..=422 | 500 | 501)) || lacks_api(failure),
    }
}

fn lacks_route(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Http(404 | 405 | 501))
}

/// A base model has no chat template, and a server of another kind of model no chat route.
fn lacks_api(failure: &Failure) -> bool {
    let message = failure.message.to_lowercase();
    lacks_route(failure)
        || ["template", "not support chat", "not a chat model"].iter().any(|words| message.contains(words))
}

/// Tries each form of `api` until one works. Of several failures, it gives the first from a route that exists.
fn try_variants<'a>(
    run: &'a RunContext<'a>,
    target: &Target,
    model: &Model,
    api: Api,
    text: &str,
) -> Result<Attempt<'a>> {
    run.checked.check_api(api)?;
    let attempt = |variant| -> Result<_> {
        let stage = stage_config(
            run.checked,
            model,
            Encoder { variant, ..Encoder::new(api) },
            profile(target.engine),
        )?;
        Ok(try_stage(run, stage, text))
    };
    let mut best = attempt(None)?;
    for variant in 0..descriptor(api).variants.len() {
        let Some(failure) =
            best.1.as_ref().err().filter(|failure| lacks_route(failure) || is_refusal(failure))
        else {
            break;
        };
        let (had_route, next) = (!lacks_route(failure), attempt(Some(variant))?);
        if next.1.as_ref().err().is_none_or(|failure| !had_route && !lacks_route(failure)) {
            best = next;
        }
    }
    Ok(best)
}

fn try_stage<'a>(run: &'a RunContext<'a>, stage: StageConfig, text: &str) -> Attempt<'a> {
    let (api, wanted) = (stage.encoder.descriptor(), stage.encoder.options.clone());
    let mut preflight = Preflight::new(run, stage);
    let payload = preflight.payload(text);
    let send = |preflight: &mut Preflight<'a>| {
        with_tool_choice_fallback(preflight, |preflight| find_accepted_fields(preflight, &payload))
    };
    let mut accepted =
        if api.unit == Unit::Audio { find_audio_format(&mut preflight, send) } else { send(&mut preflight) };
    let is_no_stream = match &accepted {
        Ok(accepted) => {
            accepted.reply.reply.chunks.is_empty() && accepted.reply.record.outcome == Outcome::Ok
        }
        Err(failure) => is_refusal(failure) || failure.kind == ErrorKind::Malformed,
    };
    if api.streaming_is_optional && wanted.stream && is_no_stream {
        let options = &mut preflight.stage.encoder.options;
        *options = wanted;
        options.stream = false;
        options.fields.retain(|field| !field.needs_stream());
        accepted = send(&mut preflight);
        if accepted.is_ok() {
            run.recorder.note(format_args!(
                "{} does not stream, so whole replies are asked for",
                preflight.stage.model
            ));
        }
    }
    (preflight, accepted)
}
