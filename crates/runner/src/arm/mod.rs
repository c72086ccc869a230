//! An arm: one model of one server, ready for load. It does not change once it is prepared.

mod ack_stall;
mod api;
mod calibrate;
mod config;
mod fields;
mod negotiate;
mod preflight;
mod rehearsal;
mod speech;
mod tools;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use driver::{ClassTarget, StageConfig};
use inspect::discovery::{input_limit, refresh_context, select_models};
use inspect::engines::profile;
use protocol::{Encoder, Think};
use record::{Api, Load, Model, Nanos, Phase, PreflightFindings, RunInfo};
use session::Session;
use workload::{ContextLimits, Lengths, PromptSizer};

use self::calibrate::{Calibration, FIRST_PROMPT_WORDS, calibrate_lengths};
use self::config::stage_config;
use self::negotiate::negotiate_fields;
use self::rehearsal::rehearse;
use self::tools::check_tools;
use crate::checked::FREE_ANSWER_CAP;
use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::level::Level;
use crate::prediction::Predictor;
use crate::server::Server;

/// On a slower server the stall of delayed acknowledgements cannot matter, and looking for it takes too long.
const MAX_LATENCY_FOR_ACK_TEST: Nanos = Nanos::from_millis(2000);
/// The usual lengths do not fit a context below this.
const SMALL_CONTEXT_TOKENS: u32 = 768;

pub(crate) struct Arm {
    /// Its description is the one from after the model was loaded.
    pub server: Server,
    /// What all of its stages have in common.
    pub stage: StageConfig,
    pub calibration: Calibration,
    context: Option<ContextLimits>,
    /// What `run.json` saves of the preflight requests.
    pub findings: PreflightFindings,
    /// The budget for thinking, if the server refuses a cap that is not above it.
    min_output_tokens: Option<u32>,
    /// One for each of `CheckedSpec::classes`, in that order.
    classes: Vec<Self>,
}

impl Arm {
    /// Sends the preflight requests, which also load the model, and brings `server` up to date with what they showed.
    pub fn prepare(run: &RunContext<'_>, server: &mut Server, model: &str) -> Result<Self> {
        crate::control::check(run, server.target.engine)?;
        let mut arm = Self::prepare_alone(run, server, model)?;
        for (name, checked) in &run.checked.classes {
            let models = match &checked.spec.arms.models[..] {
                [] => vec![model.to_owned()],
                own => select_models(&server.target, own)
                    .map_err(|error| Error::Input(format!("[[mix]] {name}: {error}")))?,
            };
            require!(
                models.len() == 1,
                "[[mix]] {name}: a class has one model, but this means {}",
                models.join(", ")
            );
            let own = Self::prepare_alone(&run.with(checked), server, &models[0])?;
            let StageConfig { model, encoder, upstreams, expect_finish_reason, .. } = own.stage.clone();
            let target = ClassTarget { model, encoder, upstreams, expect_finish_reason };
            arm.stage.classes.insert(name.as_str().into(), target);
            arm.classes.push(own);
        }
        Ok(arm)
    }

    /// An arm that needs no preflight requests, as the twin says all that they would show.
    pub fn of_twin(run: &RunContext<'_>, predictor: &Predictor) -> Result<Self> {
        let (twin, server) = (&predictor.twin, Server { target: predictor.target(), watchers: Arc::new([]) });
        let model = Model { id: twin.model.clone(), ..Model::default() };
        let stage = stage_config(run.checked, &model, Encoder::new(Api::Chat), profile(twin.engine))?;
        let template_tokens = Some(twin.template_tokens);
        let context = twin.context_tokens.map(|tokens| ContextLimits {
            tokens,
            template_tokens: twin.template_tokens,
            prompt_tokens: None,
        });
        let calibration = Calibration { template_tokens, ..Calibration::default() };
        let findings = PreflightFindings { template_tokens, ..PreflightFindings::default() };
        Ok(Self {
            server,
            stage,
            calibration,
            context,
            findings,
            min_output_tokens: None,
            classes: Vec::new(),
        })
    }

    pub fn context_tokens(&self) -> Option<u32> {
        self.context.map(|context| context.tokens)
    }

    /// The classes that have a model or an API of their own, each as a run and an arm of its own.
    fn own_classes<'a>(
        &'a self,
        run: &'a RunContext<'a>,
    ) -> impl Iterator<Item = (&'a String, RunContext<'a>, &'a Self)> {
        run.checked
            .classes
            .iter()
            .zip(&self.classes)
            .map(|((name, checked), arm)| (name, run.with(checked), arm))
    }

    fn prepare_alone(run: &RunContext<'_>, server: &mut Server, model: &str) -> Result<Self> {
        loop {
            let released_keys = run.checked.access.released_keys();
            match Self::try_prepare(run, server, model) {
                // With its key, the server may also say more about itself.
                Err(_) if run.checked.access.released_keys() > released_keys => {
                    *server = Server::discover(run.checked, run.clock, &run.interrupted, &run.recorder)?;
                }
                prepared => return prepared.inspect(|arm| *server = arm.server.clone()),
            }
        }
    }

    fn try_prepare(run: &RunContext<'_>, server: &Server, model: &str) -> Result<Self> {
        let (checked, engine) = (run.checked, server.target.engine);
        let mut hasher = DefaultHasher::new();
        checked.salt.hash(&mut hasher);
        let text = |words| PromptSizer::sample(words, hasher.finish());

        let (mut preflight, first) = negotiate_fields(run, &server.target, model, &text(FIRST_PROMPT_WORDS))?;
        // Ollama states a model's context only once it is loaded.
        let mut server = server.clone();
        refresh_context(checked.access.first(), &mut server.target, model);
        let listed = server.target.models.iter().find(|listed| listed.id == model);
        let context = find_context(listed, &preflight.stage.encoder);
        let context_tokens = context.map(|context| context.tokens);
        let calibration = calibrate_lengths(run, &mut preflight, engine, context_tokens, &first.reply, text);

        let is_fast = calibration.second_latency.is_some_and(|latency| latency < MAX_LATENCY_FOR_ACK_TEST);
        let payload = preflight.payload(&text(FIRST_PROMPT_WORDS));
        let delayed_ack_stall = if is_fast && !profile(engine).hosted {
            ack_stall::measure(&mut preflight, &payload)
        } else {
            None
        };

        let examples = checked.workload.request_fields();
        let tools = check_tools(run, &mut preflight, &examples, &payload);
        rehearse(run, &mut preflight, &examples, &text(FIRST_PROMPT_WORDS))?;
        preflight.stage.encoder.notices(&examples).iter().for_each(|notice| run.recorder.note(notice));

        let (mut stage, reply) = (preflight.stage, first.reply.reply);
        let is_enforced = |budget: &u32| profile(engine).hosted || preflight.output_tokens > *budget;
        let budget = stage
            .encoder
            .descriptor()
            .min_thinking_budget
            .filter(|_| stage.encoder.options.thinks_on_a_budget());
        let min_output_tokens = budget.filter(is_enforced);
        stage.expect_finish_reason = reply.finish_reason.is_some();
        if checked.answers_freely() {
            let usual = context_tokens.map_or(u32::MAX, |tokens| tokens / 2).clamp(1, FREE_ANSWER_CAP);
            stage.encoder.options.default_cap = Some(checked.extra_cap().unwrap_or(usual));
        }
        let timing = reply.timings.as_deref().and_then(inspect::timings::from_reply);
        let load_ms = timing.and_then(|timing| timing.phases_ms.get(&Phase::Load).copied());
        let findings = PreflightFindings {
            fields: stage.encoder.options.fields.iter().map(|field| field.name().into()).collect(),
            refused_fields: first.refused.iter().map(|field| field.name().into()).collect(),
            tokens_per_word: calibration.sizer.tokens_per_word(),
            template_tokens: calibration.template_tokens,
            model_load: load_ms.map(|ms| Nanos::from_secs_f64(ms / 1e3)),
            http: if preflight.http2 { "HTTP/2" } else { "HTTP/1.1" }.into(),
            delayed_ack_stall,
            thinking: stage.encoder.options.think.map(|think| think != Think::Off),
            tool_tokens: tools.map(|check| check.tokens),
            tools_not_in_prompt: tools.is_some_and(|check| check.is_missing),
            tool_calls_forbidden: stage.encoder.options.forbid_tool_calls,
            voice: stage.encoder.options.voice.as_ref().map(|voice| checked.redactor.redacted(voice)),
            assumed_sample_rate: preflight.assumed_sample_rate,
        };
        let template_tokens = calibration.template_tokens.unwrap_or(0);
        let context = context.map(|context| ContextLimits { template_tokens, ..context });
        Ok(Self { server, stage, calibration, context, findings, min_output_tokens, classes: Vec::new() })
    }

    /// The workload's settings for `level`, as the next stage of the run that `info` describes.
    pub fn workload_settings(
        &self,
        run: &RunContext<'_>,
        info: &RunInfo,
        level: &Level,
    ) -> workload::StageSettings {
        let (checked, saved_name) = (run.checked, run.checked.redactor.redacted(&self.stage.model));
        let needs_tokenizer = checked.workload.has_text() || checked.workload.has_ids();
        let of_class = |(name, run, arm): (&String, RunContext, &Self)| {
            (name.clone(), arm.workload_settings(&run, info, level))
        };
        let mut settings = workload::StageSettings {
            stage: info.stages.len() as u32,
            sent_before: !run.checked.spec.arms.control.reset_cache
                && info.stages.iter().any(|stage| stage.plan.model == saved_name),
            ids_as_text: !self.calibration.takes_token_ids,
            sizer: self.calibration.sizer.clone(),
            tokenizer: if needs_tokenizer { run.tokenizer.get().cloned() } else { None },
            context: self.context,
            classes: self.own_classes(run).map(of_class).collect(),
            ..checked.workload_settings(level, Some(self.stage.encoder.descriptor()))
        };
        settings.has_output_length &= !checked.answers_freely();
        // Lengths that the user left open are ours to fit into a small context.
        let small =
            self.context.map(|context| context.tokens).filter(|&tokens| tokens < SMALL_CONTEXT_TOKENS);
        if let Some((input, output)) = level.default_lengths.or(small.map(|tokens| (tokens / 2, tokens / 8)))
            && self.stage.encoder.descriptor().default_input_tokens.is_none()
        {
            (settings.default_input, settings.default_output) =
                (Lengths::exact(input), Lengths::exact(output));
        }
        settings
    }

    /// Refuses a level whose requests do not fit the model, or whose connections do not fit the local ports.
    pub fn check_fit(&self, run: &RunContext<'_>, info: &RunInfo, level: &Level) -> Result<()> {
        self.own_classes(run).try_for_each(|(_, run, arm)| arm.check_fit(&run, info, level))?;
        let Some(workload) = &run.checked.plain_workload else { return Ok(()) };
        let settings = self.workload_settings(run, info, level);
        let streams =
            if let Load::Concurrency(streams) = level.load { Some(streams) } else { level.max_in_flight };
        let connections =
            streams.map_or(0, |streams| run.checked.share(streams)).div_ceil(self.stage.upstreams.len());
        let ports =
            self.stage.upstreams.iter().map(|upstream| upstream.routes.max_connections()).min().unwrap_or(0);
        require!(
            connections <= ports,
            "this machine has local ports for {ports} connections to one server, not {connections}; widen \
             net.ipv4.ip_local_port_range, give it more addresses, or split the load with --shard"
        );
        if let Some(budget) = self.min_output_tokens
            && let Some(lengths) = workload.lengths(&settings).output_tokens
        {
            require!(
                lengths.mean() > f64::from(budget),
                "with --think, this API needs --output-tokens above {budget}, not {lengths}"
            );
        }
        workload
            .check_context(&settings)
            .map_err(Error::input)?
            .iter()
            .for_each(|notice| run.recorder.note(notice));
        Ok(())
    }

    /// The most tokens that `session` is expected to use, if each request asks for `choices` replies.
    pub fn max_tokens(&self, session: &Session, choices: u32) -> u64 {
        session.steps.total_tokens(|step| {
            let input = step.input_tokens.map_or_else(|| step.payload.estimate_tokens(), u64::from);
            let output = step.output_tokens.or(self.stage.encoder.options.default_cap).unwrap_or(0);
            // A reranker wraps each pair of the query and a document.
            let templates = u64::from(step.payload.documents().unwrap_or(1));
            input
                + templates * u64::from(self.calibration.template_tokens.unwrap_or(0))
                + u64::from(output) * u64::from(choices)
        })
    }
}

/// The context that requests are served with, before the chat template is known. Some APIs take it from each request,
/// up to what the model was trained on.
fn find_context(listed: Option<&Model>, encoder: &Encoder) -> Option<ContextLimits> {
    let extra = serde_json::Value::Object(encoder.options.extra.clone());
    let asked = encoder.descriptor().context_field.and_then(|field| extra.pointer(field)?.as_u64());
    let trained = listed.and_then(|model| model.meta.get("trained_context_tokens")?.as_u64());
    let asked = asked.filter(|&tokens| tokens > 0).map(|asked| asked.min(trained.unwrap_or(asked)));
    Some(ContextLimits {
        tokens: asked.or_else(|| listed?.context_tokens)?.try_into().unwrap_or(u32::MAX),
        template_tokens: 0,
        prompt_tokens: listed.and_then(input_limit).and_then(|limit| limit.try_into().ok()),
    })
}
