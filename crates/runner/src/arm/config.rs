//! The settings with which a model is first tried: its routes, its headers and its body fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use driver::{Pace, StageConfig, StreamPlan, Upstream};
use inspect::discovery::{thinking_switch, voices};
use inspect::engines::Profile;
use net::{HeaderValue, ServerClient};
use protocol::{AudioFormat, Encoder, Feature, Field, RequestOptions, Route};
use record::{Model, Nanos};

use crate::checked::CheckedSpec;
use crate::error::{Error, Result};

/// A stage with every field that the engine may honour, and no load yet. `encoder` gives only the API's form.
pub(super) fn stage_config(
    checked: &CheckedSpec,
    model: &Model,
    encoder: Encoder,
    profile: &Profile,
) -> Result<StageConfig> {
    let upstream = |ServerClient { endpoint, headers, .. }: &ServerClient| {
        let (api, mut headers) = (encoder.descriptor(), headers.clone());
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
        model: model.id.clone(),
        upstreams: checked.access.replicas().map(upstream).collect::<Result<_>>()?,
        encoder: with_options(encoder, checked, model, profile),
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

fn with_options(mut encoder: Encoder, checked: &CheckedSpec, model: &Model, profile: &Profile) -> Encoder {
    let (api, request) = (encoder.descriptor(), &checked.spec.arms.request);
    let voice = request.voice.as_deref().or(voices(model).next()).or(profile.default_voice);
    encoder.options = RequestOptions {
        stream: api.can_stream() && !request.no_stream,
        cap_field: Some(profile.chat_cap_field),
        temperature: request.temperature,
        top_p: request.top_p,
        think: request.think,
        thinking_switch: thinking_switch(model).unwrap_or(profile.thinking_switch),
        voice: voice.filter(|_| api.has(Feature::Voices)).map(str::to_owned),
        raw_audio: request.sample_rate.map(AudioFormat::mono),
        extra: request.extra_body.clone(),
        ..RequestOptions::default()
    };
    let takes_no_temperature = api.min_thinking_budget.is_some() && encoder.options.thinks();
    let is_wanted = |field: &Field| match field {
        Field::IgnoreEos => profile.ignore_eos.worth_trying() && !request.no_ignore_eos,
        Field::ContinuousUsage => profile.continuous_usage_stats.worth_trying(),
        Field::Temperature => request.temperature.is_some() || !takes_no_temperature,
        Field::StreamUsage | Field::FormStreamUsage | Field::AudioStream | Field::NoDocuments => true,
        Field::DynamoTiming => profile.dynamo_timing,
        Field::CacheControl => {
            checked.workload.has_turns()
                || checked.workload.request_fields().iter().any(|it| it.is_whole_request)
        }
    };
    encoder.options.fields = encoder.possible_fields().filter(is_wanted).collect();
    encoder
}
