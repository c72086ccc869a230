//! Gets one model ready for load: its API, the fields that it accepts, its prompt sizing and its context.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::anyhow;
use driver::{Finished, Link, Pace, Stage};
use inspect::discovery::{count_tokens, input_limit, is_embedding, refresh_context};
use inspect::engines::{Profile, Support, profile};
use net::{HeaderValue, Remote};
use protocol::{Encoder, Field, LEAST_THINKING_BUDGET, Route, Think};
use record::{Api, Engine, ErrorKind, Failure, Nanos, Phase, Prompt, Target, TrialFindings};
use workload::{Context, Lengths, Sizing};

use super::config::{FREE_ANSWER_CAP, check_api};
use super::trial::{Trials, advice};
use super::{Level, Session, ack_stall};
use crate::exit::{Exit, OrExit, Result};

/// The words in the first trial prompt, and in the text that a tokenize route counts.
const SHORT: u32 = 16;
const COUNTED: u32 = 2000;
/// A longer second trial sizes prompts more closely, and only a quick server gets one.
const LONG: std::ops::RangeInclusive<u32> = 150..=800;
const QUICK: Nanos = Nanos::from_millis(400);
/// On a slower server the stall of delayed acknowledgements cannot matter, and looking for it takes too long.
const ACK_STALL_MATTERS: Nanos = Nanos::from_millis(2000);
const ADAPTERS_TRIED: usize = 16;

/// A model that has answered the trial requests.
pub struct Subject {
    /// What all of its stages have in common.
    pub(super) stage: Stage,
    sizing: Sizing,
    context: Option<Context>,
    ids_as_text: bool,
    pub(super) template_tokens: u32,
    /// The lengths for what the user left open, where they are not the usual ones.
    pub(super) default_lengths: Option<(u32, u32)>,
    /// From the trials: the time for each prompt token, and for each output token.
    pub(super) pace: (Nanos, Nanos),
    /// From the trials: the usual gap between chunks.
    pub(super) idle_gap: Option<Nanos>,
}

impl Session<'_> {
    /// Sends the trial requests, which also load the model.
    pub(super) fn prepare(&mut self, model: &str) -> Result<Subject> {
        let (config, engine) = (self.config, self.target.engine);
        let profile = profile(engine);
        let api = config.api.unwrap_or_else(|| self.choose_api(model, profile));
        check_api(api, &config.workload, &config.flags)?;
        let nonce = {
            let mut hasher = DefaultHasher::new();
            config.salt.hash(&mut hasher);
            hasher.finish()
        };
        let [short, counted] = [SHORT, COUNTED].map(|words| Sizing::sample(words, nonce));

        let notice = |text: String| self.notice(format_args!("note: {text}"));
        let wait = config.flags.server.wait.unwrap_or_default();
        let start = |api| {
            Ok(Trials::new(self.template(model, api, profile)?, self.clock, wait, &self.interrupted, &notice))
        };
        let started: Result<Trials<'_>> = start(api);
        let mut trials = started?;
        let mut first = trials.negotiate(&Prompt::text(&short));
        if let Err(failure) = &first
            && config.api.is_none()
            && api == Api::Chat
            && lacks_chat(failure)
            && check_api(Api::Completions, &config.workload, &config.flags).is_ok()
        {
            let mut plain: Trials<'_> = start(Api::Completions)?;
            if let Ok(finished) = plain.negotiate(&Prompt::text(&short)) {
                notice(format!("{model} has no chat API, so completions are used"));
                (trials, first) = (plain, Ok(finished));
            }
        }
        let api = trials.stage.encoder.api;
        let refused = |replica: usize, failure: Failure| {
            let (url, advice) =
                (&config.replicas[replica].endpoint, advice(&failure, config.access.key_source));
            let words = config.access.secrets.hidden(&failure.message);
            anyhow!(
                "a trial request for {model} to {url} failed ({api} API, {}): {words}\n{advice}",
                failure.kind
            )
        };
        let first = first.map_err(|failure| refused(0, failure)).or_exit(Exit::Unreachable)?;
        for replica in 1..config.replicas.len() {
            let sent = trials.send(&Prompt::text(&short), replica);
            sent.map_err(|failure| refused(replica, failure)).or_exit(Exit::Unreachable)?;
        }
        self.try_adapters(&mut trials, &Prompt::text(&short))?;
        let mut target = self.target.clone();
        refresh_context(&config.access.remote, &mut target, model);
        let served = served_context(&target, model, &trials.stage.encoder);
        let quick = first.record.ended - first.record.due < QUICK;
        let long = if quick { *LONG.end() } else { *LONG.start() }
            .min(served.map_or(*LONG.end() / 2, |tokens| tokens / 2));
        let second = trials.send(&Prompt::text(Sizing::sample(long, nonce)), 0).ok();

        let reported = [Some(&first), second.as_ref()].map(|trial| trial?.reply.usage.input);
        let by_trials = Sizing::learn(&[(SHORT, reported[0]), (long, reported[1])]);
        let by_route = || {
            let count = |text| count_tokens(&config.access.remote, engine, model, text);
            let learned = Sizing::learn(&[(SHORT, Some(count(&short)?)), (COUNTED, count(&counted))]);
            learned.tokens_per_word().map(|_| learned)
        };
        let template_tokens = by_trials.template_tokens();
        let sizing = self.exact_sizing.clone().or_else(by_route).unwrap_or(by_trials);

        let takes_ids = matches!(api, Api::Completions | Api::Embeddings)
            && match profile.token_id_prompts {
                Support::Unknown => {
                    config.workload.has_ids() && trials.send(&Prompt::Ids(vec![100, 101, 102]), 0).is_ok()
                }
                known => known == Support::Yes,
            };
        if config.workload.has_ids() && !takes_ids {
            notice(format!("the {api} API of this server takes no token ids, so they are sent as text"));
        }
        if trials.refused.contains(&Field::Temperature) && config.flags.request.temperature.is_some() {
            notice(format!("{model} refuses a temperature, so none is sent"));
        }

        let is_fast =
            second.as_ref().is_some_and(|trial| trial.record.ended - trial.record.due < ACK_STALL_MATTERS);
        let delayed_ack_stall = (is_fast && !profile.hosted)
            .then(|| ack_stall::measure(&mut trials, &Prompt::text(&short)))
            .flatten();

        let Trials { mut stage, refused, http2, .. } = trials;
        stage.expect_finish_reason = first.reply.finish_reason.is_some();
        let timing = first.reply.timings.as_deref().and_then(inspect::timings::from_reply);
        let findings = TrialFindings {
            fields: stage.encoder.fields.iter().map(|field| field.name().into()).collect(),
            refused_fields: refused.iter().map(|field| field.name().into()).collect(),
            tokens_per_word: sizing.tokens_per_word(),
            template_tokens,
            model_load: timing.and_then(|timing| {
                timing.phases_ms.get(&Phase::Load).map(|ms| Nanos::from_secs_f64(ms / 1e3))
            }),
            http: if http2 { "HTTP/2" } else { "HTTP/1.1" }.into(),
            delayed_ack_stall,
            thinking: stage.encoder.think.map(|think| think != Think::Off),
        };
        self.info.trials.insert(self.shown(model), findings);

        self.set_target(target);
        let template_tokens = template_tokens.unwrap_or(0);
        let listed = self.target.models.iter().find(|listed| listed.id == model);
        let prompt_tokens = listed.and_then(input_limit).and_then(|limit| limit.try_into().ok());
        let context = served.map(|tokens| Context { tokens, template_tokens, prompt_tokens });
        if config.answers_freely() {
            let usual = context.map_or(u32::MAX, |context| context.tokens / 2).clamp(1, FREE_ANSWER_CAP);
            stage.encoder.default_cap = Some(config.extra_cap().unwrap_or(usual));
        }
        let idle_gap = [Some(&first), second.as_ref()].into_iter().flatten().filter_map(median_gap).min();
        let pace = second.map_or_else(|| pace(&first, SHORT), |second| pace(&second, long));
        Ok(Subject {
            stage,
            sizing,
            context,
            ids_as_text: !takes_ids,
            template_tokens,
            default_lengths: None,
            pace,
            idle_gap,
        })
    }

    /// A server may load an adapter that it does not list, so only a request can show that one is mistyped.
    fn try_adapters(&self, trials: &mut Trials<'_>, prompt: &Prompt) -> Result<()> {
        let unlisted = |name: &&str| self.target.models.iter().all(|model| model.id != *name);
        for adapter in self.config.workload.adapters().into_iter().filter(unlisted).take(ADAPTERS_TRIED) {
            let model = std::mem::replace(&mut trials.stage.model, adapter.into());
            let sent = trials.send(prompt, 0);
            trials.stage.model = model;
            let words = |failure: Failure| self.config.access.secrets.hidden(failure.message);
            sent.map_err(|failure| anyhow!("the server refuses the adapter {adapter}: {}", words(failure)))
                .or_exit(Exit::Unreachable)?;
        }
        Ok(())
    }

    fn choose_api(&self, model: &str, profile: &Profile) -> Api {
        let listed = self.target.models.iter().find(|listed| listed.id == model);
        if listed.and_then(is_embedding) == Some(true) {
            Api::Embeddings
        } else if self.config.workload.has_ids() && profile.token_id_prompts.worth_trying() {
            Api::Completions
        } else {
            profile.api
        }
    }

    /// A stage with every field that the engine may honour, and no load yet.
    fn template(&self, model: &str, api: Api, profile: &Profile) -> Result<Stage> {
        let (config, request) = (self.config, &self.config.flags.request);
        let mut encoder = Encoder::new(api);
        encoder.stream &= !request.no_stream;
        encoder.cap_field = profile.chat_cap_field;
        encoder.temperature = request.temperature.unwrap_or(0.0);
        encoder.think = request.think;
        encoder.thinks_by_template = profile.thinks_by_template;
        encoder.extra = request.extra_body.clone().unwrap_or_default();
        // Anthropic takes no temperature together with thinking.
        let fixed_temperature =
            api == Api::Messages && request.think.is_some_and(|think| think != Think::Off);
        let wanted = |field: &Field| match field {
            Field::IgnoreEos => profile.ignore_eos.worth_trying() && !request.no_ignore_eos,
            Field::ContinuousUsage => profile.continuous_usage_stats.worth_trying(),
            Field::Temperature => request.temperature.is_some() || !fixed_temperature,
            Field::StreamUsage => true,
            Field::DynamoTiming => profile.dynamo_timing,
        };
        encoder.fields = encoder.possible_fields().filter(wanted).collect();

        let version = (api == Api::Messages).then_some(("anthropic-version", "2023-06-01"));
        let link = |Remote { endpoint, headers, .. }: &Remote| {
            let mut headers = headers.clone();
            for (name, value) in profile.request_headers.iter().copied().chain(version) {
                headers.entry(name).or_insert(HeaderValue::from_static(value));
            }
            let path = match protocol::route(api) {
                Route::Versioned(route) => endpoint.api_path(route),
                Route::Root(route) => endpoint.root_path(route),
            };
            let proxy =
                config.access.proxies.before(&endpoint.origin()).map_err(|message| anyhow!(message))?;
            let tls = config.access.tls.config(!config.flags.server.http1);
            Link::new(endpoint, &path, &headers, tls, proxy.as_ref()).or_exit(Exit::Unreachable)
        };
        Ok(Stage {
            run_id: config.run_id.clone(),
            index: 0,
            warmup: false,
            model: model.to_owned(),
            encoder,
            links: config.replicas.iter().map(link).collect::<Result<_>>()?,
            pace: Pace::Closed { streams: 1 },
            duration: None,
            timeouts: config.timeouts,
            expect_finish_reason: false,
            keep_text: config.flags.prompts.tokenizer.is_some(),
            workers: config.workers(),
            max_connections: config.max_connections(),
            not_before: Nanos::ZERO,
        })
    }

    /// The workload's settings for one stage of `subject`.
    pub(super) fn settings_for(&self, subject: &Subject, level: &Level) -> workload::Settings {
        let workload = &self.config.workload;
        let mut settings = workload::Settings {
            stage: self.info.stages.len() as u32,
            sent_before: self
                .info
                .stages
                .iter()
                .any(|stage| stage.plan.model == self.shown(&subject.stage.model)),
            replies: subject.stage.encoder.api != Api::Embeddings,
            ids_as_text: subject.ids_as_text,
            sizing: subject.sizing.clone(),
            tokenizer: (workload.has_text() || workload.has_ids())
                .then(|| self.tokenizer.get().cloned())
                .flatten(),
            context: subject.context,
            ..self.config.settings_for(level)
        };
        settings.replies &= !self.config.answers_freely();
        // Lengths that the user left open are ours to fit into a small context.
        let small = subject.context.map(|context| context.tokens).filter(|&tokens| tokens < 768);
        if let Some((input, output)) =
            subject.default_lengths.or(small.map(|tokens| (tokens / 2, tokens / 8)))
        {
            (settings.default_input, settings.default_output) =
                (Lengths::exact(input.max(1)), Lengths::exact(output.max(1)));
        }
        settings
    }

    /// Refuses a level whose requests do not fit the model, before any of its load.
    pub fn fit(&self, subject: &Subject, level: &Level) -> Result<()> {
        let (settings, encoder) = (self.settings_for(subject, level), &subject.stage.encoder);
        let thinks = encoder.think.is_some_and(|think| think != Think::Off);
        if let Some(lengths) = self.config.workload.lengths(&settings).output_tokens
            && thinks
            && self.target.engine == Engine::Anthropic
            && lengths.mean() <= f64::from(LEAST_THINKING_BUDGET)
        {
            return Err(anyhow!(
                "with --think, Anthropic needs --output-tokens above {LEAST_THINKING_BUDGET}, not {lengths}"
            )
            .into());
        }
        for notice in self.config.workload.fit(&settings)? {
            self.notice(format_args!("note: {notice}"));
        }
        Ok(())
    }
}

/// Ollama's native API takes the context from each request, up to what the model was trained on.
fn served_context(target: &Target, model: &str, encoder: &Encoder) -> Option<u32> {
    let listed = target.models.iter().find(|listed| listed.id == model);
    let trained = listed.and_then(|listed| listed.meta.get("trained_context_tokens")?.as_u64());
    let asked = encoder.extra.get("options").and_then(|options| options["num_ctx"].as_u64());
    let asked =
        asked.filter(|&tokens| tokens > 0 && matches!(encoder.api, Api::OllamaChat | Api::OllamaGenerate));
    let tokens = asked.map(|asked| asked.min(trained.unwrap_or(asked))).or_else(|| listed?.context_tokens)?;
    Some(tokens.try_into().unwrap_or(u32::MAX))
}

/// A base model has no chat template, and an old server no chat route.
fn lacks_chat(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Http(404 | 405 | 501))
        || failure.message.to_lowercase().contains("template")
}

fn median_gap(trial: &Finished) -> Option<Nanos> {
    let mut gaps: Vec<Nanos> = trial.reply.chunks.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    gaps.sort_unstable();
    (gaps.len() >= 3).then(|| gaps[(gaps.len() - 1) / 2])
}

fn pace(trial: &Finished, words: u32) -> (Nanos, Nanos) {
    let (record, chunks) = (&trial.record, &trial.reply.chunks);
    let first = chunks.first().map_or(record.ended, |chunk| chunk.at);
    let prefill = (first - record.sent.unwrap_or(first)).0 / i64::from(words.max(1));
    (Nanos(prefill), Nanos((record.ended - first).0 / (chunks.len().max(2) - 1) as i64))
}
