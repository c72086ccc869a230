//! Settles how requests to one model are sent: the API, its fields, and the connection to each replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use driver::{Pace, StageConfig, StreamPlan, Upstream};
use inspect::discovery::is_embedding;
use inspect::engines::{Profile, profile};
use net::{HeaderValue, ServerClient};
use protocol::{Encoder, Field, RequestOptions, Route, asks_for_key, descriptor};
use record::{Api, ErrorKind, Failure, Nanos, Target};

use super::fields::{Accepted, find_accepted_fields};
use super::preflight::Preflight;
use super::tools::with_tool_choice_fallback;
use crate::checked::CheckedSpec;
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
    let (checked, profile) = (run.checked, profile(target.engine));
    let try_api = |api| -> Result<_> {
        checked.check_api(api)?;
        let mut preflight = Preflight::new(run, stage_config(checked, model, api, profile)?);
        let payload = preflight.payload(text);
        let accepted =
            with_tool_choice_fallback(&mut preflight, |preflight| find_accepted_fields(preflight, &payload));
        Ok((preflight, accepted))
    };
    let api = checked.api.unwrap_or_else(|| choose_api(checked, target, model));
    let (mut preflight, mut accepted) = try_api(api)?;
    if let Some(fallback) = descriptor(api).fallback.filter(|_| checked.api.is_none())
        && accepted.as_ref().is_err_and(lacks_api)
        && let Ok((other, Ok(answer))) = try_api(fallback)
    {
        run.recorder.note(format_args!("{model} has no {api} API, so {fallback} are used"));
        (preflight, accepted) = (other, Ok(answer));
    }

    let (api, payload) = (preflight.stage.encoder.api, preflight.payload(text));
    let refused = |replica: usize, failure: Failure| {
        if let ErrorKind::Http(status) = failure.kind
            && asks_for_key(status, &failure.message)
        {
            checked.access.release_key(replica).iter().for_each(|notice| run.recorder.note(notice));
        }
        let (url, advice) =
            (&checked.access.replica(replica).endpoint, advice(&failure, checked.access.key_source(replica)));
        let Failure { kind, message } = failure;
        Error::Unreachable(format!(
            "a preflight request for {model} to {url} failed ({api} API, {kind}): {message}\n{advice}"
        ))
    };
    let accepted = accepted.map_err(|failure| refused(0, failure))?;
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
    if accepted.refused.contains(&Field::Temperature) && checked.spec.arms.request.temperature.is_some() {
        run.recorder.note(format_args!("{model} refuses a temperature, so none is sent"));
    }
    if accepted.refused.contains(&Field::CacheControl) {
        run.recorder
            .note(format_args!("{model} refuses cache_control, so no prefix is marked for its cache"));
    }
    Ok((preflight, accepted))
}

fn choose_api(checked: &CheckedSpec, target: &Target, model: &str) -> Api {
    let (listed, profile) = (target.models.iter().find(|listed| listed.id == model), profile(target.engine));
    if listed.and_then(is_embedding) == Some(true) {
        Api::Embeddings
    } else if checked.workload.has_ids() && profile.token_id_prompts.worth_trying() {
        Api::Completions
    } else {
        profile.api
    }
}

/// A base model has no chat template, and an old server no chat route.
fn lacks_api(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Http(404 | 405 | 501))
        || failure.message.to_lowercase().contains("template")
}

/// A stage with every field that the engine may honour, and no load yet.
pub(super) fn stage_config(
    checked: &CheckedSpec,
    model: &str,
    api: Api,
    profile: &Profile,
) -> Result<StageConfig> {
    let upstream = |ServerClient { endpoint, headers, .. }: &ServerClient| {
        let (api, mut headers) = (descriptor(api), headers.clone());
        let content_type = ("content-type", api.content_type);
        for &(name, value) in profile.request_headers.iter().chain(api.headers).chain([&content_type]) {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        let path = match api.route {
            Route::Versioned(route) => endpoint.api_path(route),
            Route::Root(route) => endpoint.root_path(route),
        };
        let tls = checked.access.tls.config(!checked.spec.arms.server.http1);
        let mut upstream =
            Upstream::new(endpoint, &path, &headers, tls, checked.access.proxy(endpoint)?.as_ref())
                .map_err(Error::unreachable)?;
        upstream.session_header.clone_from(&checked.session_header);
        Ok(upstream)
    };
    Ok(StageConfig {
        run_id: checked.run_id.clone(),
        index: 0,
        warmup: false,
        model: model.to_owned(),
        encoder: encoder(checked, api, profile),
        upstreams: checked.access.replicas().map(upstream).collect::<Result<_>>()?,
        pace: Pace::Closed { streams: 1 },
        streams: StreamPlan::Together,
        classes: BTreeMap::new(),
        quota: checked.quota().map(Arc::new),
        duration: None,
        timeouts: checked.timeouts,
        expect_finish_reason: false,
        keep_text: checked.spec.workload.tokenizer.is_some()
            || checked.arm_name.is_some()
            || checked.spec.output.save_text,
        keep_prompts: checked.spec.output.save_text,
        workers: checked.workers(),
        max_connections: checked.max_connections(),
        not_before: Nanos::ZERO,
    })
}

fn encoder(checked: &CheckedSpec, api: Api, profile: &Profile) -> Encoder {
    let request = &checked.spec.arms.request;
    let options = RequestOptions {
        stream: descriptor(api).can_stream() && !request.no_stream,
        cap_field: Some(profile.chat_cap_field),
        temperature: request.temperature,
        think: request.think,
        thinks_by_template: profile.thinks_by_template,
        extra: request.extra_body.clone(),
        ..RequestOptions::default()
    };
    let has_thinking_budget = descriptor(api).min_thinking_budget.is_some() && options.thinks();
    let is_wanted = |field: &Field| match field {
        Field::IgnoreEos => profile.ignore_eos.worth_trying() && !request.no_ignore_eos,
        Field::ContinuousUsage => profile.continuous_usage_stats.worth_trying(),
        Field::Temperature => request.temperature.is_some() || !has_thinking_budget,
        Field::StreamUsage => true,
        Field::DynamoTiming => profile.dynamo_timing,
        Field::CacheControl => {
            checked.workload.has_turns()
                || checked.workload.request_fields().iter().any(|it| it.is_whole_request)
        }
    };
    let mut encoder = Encoder { api, options };
    encoder.options.fields = encoder.possible_fields().filter(is_wanted).collect();
    encoder
}

/// What to try after a preflight request failed.
fn advice(failure: &Failure, key_source: Option<&str>) -> String {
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
        _ => "Check --model, --api, --think and --extra-body, and the server's log.".into(),
    }
}
