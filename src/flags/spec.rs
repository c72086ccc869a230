//! Turns the flags of `run` and `capacity` into a specification.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;
use record::Prices;
use runner::{
    ArmsSpec, ControlSpec, GateSpec, HIDDEN, LoadSpec, MetricsSpec, OutputSpec, RequestSpec, RunSpec,
    ServerSpec, StrategySpec, WorkloadSpec, looks_like_a_key,
};

use super::bench::BenchFlags;
use super::scenario;
use super::settings::Settings;
use super::shard::ShardFlags;

/// `settings` holds the classes of a scenario's `[[mix]]`, which no flag can give.
pub fn run_spec(
    flags: &BenchFlags,
    strategy: StrategySpec,
    shards: &ShardFlags,
    settings: &Settings,
) -> anyhow::Result<RunSpec> {
    let (pacing, gates, prompts, workload) = (&flags.pacing, &flags.gates, &flags.prompts, &flags.workload);
    let (classes, class_settings) = match scenario::mix(settings)? {
        Some(mix) => mix,
        None => (vec![workload.spec()?.into()], BTreeMap::new()),
    };
    Ok(RunSpec {
        arms: arms_spec(flags)?,
        workload: WorkloadSpec {
            classes,
            class_settings,
            tokenizer: prompts.tokenizer.clone(),
            seed: prompts.seed.unwrap_or(0),
            salt: prompts.salt.clone(),
            is_own_prompt: workload.prompt.is_some(),
            answers_freely: workload.prompt.is_some()
                && workload.output_tokens.is_empty()
                && workload.preset.is_none(),
        },
        load: LoadSpec {
            strategy,
            warmup: pacing.warmup,
            mid_session: pacing.mid_session,
            ramp_up: pacing.ramp_up,
            requests_per_minute: pacing.limit_rpm,
            tokens_per_minute: pacing.limit_tpm,
            timeout: pacing.timeout,
            idle_timeout: pacing.idle_timeout,
            drain: pacing.drain,
            workers: pacing.workers.map(usize::from),
            shard: shards.shard(|name| std::env::var(name).ok())?,
            start_at: shards.start_at,
        },
        gates: GateSpec {
            slo: gates.slo.clone(),
            max_error_rate: gates.max_error_rate,
            token_budget: gates.token_budget,
        },
        output: OutputSpec {
            folder: flags.output.out.clone().or(flags.output.result_dir.clone()),
            may_hold_runs: flags.output.result_dir.is_some(),
            tags: flags.output.tag.iter().cloned().collect(),
            save_text: flags.output.save_text,
        },
    })
}

fn arms_spec(flags: &BenchFlags) -> anyhow::Result<ArmsSpec> {
    let (request, server, gates) = (&flags.request, &flags.server, &flags.gates);
    ensure!(request.think.len() <= 1, "only `run` and `versus` can compare several values of --think");
    ensure!(
        gates.price_cached.is_none() || gates.price_input.is_some(),
        "--price-cached needs --price-input"
    );
    let urls: Vec<String> = flags.url.iter().chain(&flags.url_flag).cloned().collect();
    let access = flags.access.spec(urls)?;
    access.urls.iter().enumerate().try_for_each(|(index, url)| refuse_stray_word(url, index > 0))?;
    Ok(ArmsSpec {
        server: ServerSpec { http1: server.http1, wait: server.wait.unwrap_or_default(), ..access },
        models: request.model.clone(),
        request: RequestSpec {
            api: request.api,
            no_stream: request.no_stream,
            think: request.think.first().copied(),
            temperature: request.temperature,
            top_p: request.top_p,
            voice: request.voice.clone(),
            sample_rate: request.sample_rate,
            no_ignore_eos: request.no_ignore_eos,
            session_header: request.session_header.clone(),
            extra_body: request.extra_body.clone().unwrap_or_default(),
        },
        metrics: MetricsSpec {
            disabled: server.no_server_metrics,
            urls: server.metrics_url.clone(),
            scrape_interval: server.scrape_interval,
            clock_tolerance: server.clock_tolerance,
        },
        control: ControlSpec {
            reset_cache: server.reset_cache,
            profiled_stage: server.engine_profiler.map(|stage| stage - 1),
        },
        prices: Prices {
            per_hour: gates.price_per_hour,
            per_million_input_tokens: gates.price_input,
            per_million_cached_tokens: gates.price_cached,
            per_million_output_tokens: gates.price_output,
        },
        gpus: gates.gpus,
    })
}

/// A word that strayed from its flag would pass for a host, and get load and a key.
pub fn refuse_stray_word(text: &str, is_replica: bool) -> anyhow::Result<()> {
    let is_word = !text.contains(':');
    let shown = if looks_like_a_key(text) { HIDDEN } else { text };
    ensure!(
        !(is_word && Path::new(text).is_file()),
        "{text} is a file, not a URL; give it with --workload or --scenario"
    );
    ensure!(
        !(is_word && is_replica),
        "{shown:?} stands where a URL should. Join a flag's values with commas, and quote a text with spaces; \
         a further replica needs a port or a scheme"
    );
    Ok(())
}
