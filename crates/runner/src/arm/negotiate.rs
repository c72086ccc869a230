//! Settles how requests to one model are sent: the API, its fields, and the connection to each replica.

use inspect::discovery::unlisted_error;
use protocol::{Feature, Field, asks_for_key, descriptor};
use record::{Api, ErrorKind, Failure, Target};

use super::api::find_api;
use super::fields::Accepted;
use super::preflight::Preflight;
use crate::context::RunContext;
use crate::error::{Error, Result};

/// At most this many of the adapters that the server does not list are tried.
const MAX_ADAPTERS_TRIED: usize = 16;

/// Sends `text` until every replica has answered it, which also loads the model.
pub(super) fn negotiate_fields<'a>(
    run: &'a RunContext<'a>,
    target: &Target,
    model: &str,
    text: &str,
) -> Result<(Preflight<'a>, Accepted)> {
    let (checked, (mut preflight, accepted)) = (run.checked, find_api(run, target, model, text)?);
    let (api, payload) = (preflight.stage.encoder.api, preflight.payload(text));
    let refused = |replica: usize, failure: Failure| {
        if let ErrorKind::Http(status) = failure.kind
            && asks_for_key(status, &failure.message)
        {
            checked.access.release_key(replica).iter().for_each(|notice| run.recorder.note(notice));
        }
        let (url, advice) = (
            &checked.access.replica(replica).endpoint,
            advice(&failure, api, checked.access.key_source(replica)),
        );
        let Failure { kind, message } = failure;
        Error::Unreachable(format!(
            "a preflight request for {model} to {url} failed ({api} API, {kind}): {message}\n{advice}"
        ))
    };
    let accepted = accepted.map_err(|failure| match (failure.kind, unlisted_error(target, model)) {
        (ErrorKind::Http(status @ (400 | 404)), Some(unlisted))
            if !asks_for_key(status, &failure.message) =>
        {
            Error::Input(format!("{unlisted}\nSent as typed, it is refused: {}", failure.message))
        }
        _ => refused(0, failure),
    })?;
    for replica in 1..checked.access.replicas().len() {
        preflight.send(&payload, replica).map_err(|failure| refused(replica, failure))?;
    }
    // A server may load an adapter that it does not list, so only a request can show that one is mistyped.
    let is_unlisted = |name: &&str| target.models.iter().all(|model| model.id != *name);
    for adapter in checked.workload.adapters().into_iter().filter(is_unlisted).take(MAX_ADAPTERS_TRIED) {
        preflight.stage.model = adapter.into();
        let sent = preflight.send(&payload, 0).map_err(|failure| failure.message);
        sent.map_err(|message| {
            Error::Unreachable(format!("the server refuses the adapter {adapter}: {message}"))
        })?;
    }
    preflight.stage.model = model.into();
    if let (Some(voice), None) = (&preflight.stage.encoder.options.voice, &checked.spec.arms.request.voice) {
        run.recorder.note(format_args!("{model} speaks with the voice {voice}; --voice chooses another"));
    }
    if accepted.refused.contains(&Field::Temperature) && checked.spec.arms.request.temperature.is_some() {
        run.recorder.note(format_args!("{model} refuses a temperature, so none is sent"));
    }
    if accepted.refused.contains(&Field::CacheControl) {
        run.recorder
            .note(format_args!("{model} refuses cache_control, so no prefix is marked for its cache"));
    }
    Ok((preflight, accepted))
}

/// What to try after a preflight request failed.
fn advice(failure: &Failure, api: Api, key_source: Option<&str>) -> String {
    match (failure.kind, key_source) {
        (ErrorKind::Http(401 | 403), Some(source)) => format!("Check the key in {source}."),
        (ErrorKind::Http(401 | 403), None) => {
            "Give a key with --api-key or TOKOMETER_API_KEY, or api-key-env in an [[arm]].".into()
        }
        (ErrorKind::Http(404 | 405), _) => {
            "Check --model, --api and the URL's path; `tokometer probe` lists the models.".into()
        }
        (ErrorKind::Http(300..=399), _) => "Load is never redirected; give the final URL.".into(),
        (ErrorKind::Http(502 | 503), _) => "If the server is still loading, add --wait 5m.".into(),
        (ErrorKind::Http(429), _) => "The server is limiting this key; try again later.".into(),
        (ErrorKind::Connect, _) if failure.message.contains("certificate") => {
            "Use --ca-file, or --insecure.".into()
        }
        (ErrorKind::Connect, _) => "Check that the server is running, and its host and port.".into(),
        (ErrorKind::Timeout, _) => "Check the server's log, or raise --timeout.".into(),
        _ if descriptor(api).has(Feature::Voices) => {
            "Check --model, --voice and --extra-body, and the server's log.".into()
        }
        _ => "Check --model, --api, --think and --extra-body, and the server's log.".into(),
    }
}
