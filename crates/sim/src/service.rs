//! Decides what becomes of each request: a page, a refusal, or a job for the engine.

use std::time::Duration;

use net::Clock;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::api::{self, Api, Ask, Refusal, Reply};
use crate::disaggregated::Records;
use crate::engine::{Engine, Job, Timeline, block_hashes};
use crate::exchange::{Exchange, State};
use crate::request::Request;
use crate::truth::Log;
use crate::wire::{JSON, Wire};
use crate::{Config, Fault, Truth, info, metrics};

/// The length of an answer that nothing else limits, after its reasoning.
const UNCAPPED_TOKENS: u32 = 256;
/// Ollama keeps so many leading tokens of a prompt that it cuts.
const KEPT_TOKENS: u32 = 4;

pub struct Service {
    pub config: Config,
    pub clock: Clock,
    pub engine: Engine,
    pub records: Records,
    pub log: Log,
    fault_draws: ChaCha8Rng,
    /// How many requests have been offered to the engine.
    count: u64,
}

impl Service {
    pub fn new(config: Config, clock: Clock, log: Log) -> Self {
        // A stream of their own keeps the faults in place when the timing changes.
        let mut fault_draws = ChaCha8Rng::seed_from_u64(config.seed);
        fault_draws.set_stream(1);
        Self {
            engine: Engine::new(&config),
            config,
            clock,
            records: Records::default(),
            log,
            fault_draws,
            count: 0,
        }
    }

    /// Answers on `wire` at once, or returns the exchange that will. The engine's steps for it carry `owner`.
    pub fn answer(
        &mut self,
        request: Request,
        arrival: Duration,
        owner: usize,
        wire: &mut Wire,
    ) -> Option<Exchange> {
        let Some(api) = api::at(&request.path).filter(|_| request.method == "POST") else {
            if let Err(refusal) = self.check_key(&request).and_then(|()| self.page(&request, wire)) {
                refuse(&request.path, &refusal, wire);
            }
            return None;
        };
        let mut truth = Truth {
            request_id: request.id.clone(),
            path: request.path.clone(),
            arrival_ns: (self.clock.wall_offset() + arrival).as_nanos() as u64,
            ..Truth::default()
        };
        match self.check_key(&request).and_then(|()| self.submit(api, &request, arrival, owner, &mut truth)) {
            Ok(exchange) => {
                exchange.begin(wire);
                Some(exchange)
            }
            Err(refusal) => {
                refuse(&request.path, &refusal, wire);
                self.log.push(Truth { outcome: Fault::Http(refusal.status).to_string(), ..truth });
                None
            }
        }
    }

    /// Notes that the engine has finished a reply.
    pub fn finished(&mut self, reply: &Reply) {
        if self.config.disaggregated {
            self.records.push(reply);
        }
    }

    fn check_key(&self, request: &Request) -> Result<(), Refusal> {
        let guarded = ["/v1/", "/api/"].iter().any(|start| request.path.starts_with(start));
        if guarded && self.config.api_key.is_some() && request.key != self.config.api_key {
            return Err(Refusal::new(401, "the API key is missing or wrong"));
        }
        Ok(())
    }

    fn page(&mut self, request: &Request, wire: &mut Wire) -> Result<(), Refusal> {
        let Self { config, engine, records, .. } = self;
        match (request.method.as_str(), request.path.as_str()) {
            ("GET", "/metrics") if !config.ollama => {
                wire.whole(200, metrics::CONTENT_TYPE, &metrics::page(engine, &config.models[0]));
            }
            ("GET", "/perf_metrics") if config.disaggregated => wire.whole(200, JSON, &records.drain(config)),
            ("HEAD", _) => wire.head(405, JSON, Some(0)),
            _ => wire.whole(200, JSON, &info::page(request, config, engine)?.to_string()),
        }
        Ok(())
    }

    fn submit(
        &mut self,
        api: &'static dyn Api,
        request: &Request,
        arrival: Duration,
        owner: usize,
        truth: &mut Truth,
    ) -> Result<Exchange, Refusal> {
        let config = &self.config;
        let (mut body, model) = read_body(request, config)?;
        let name = body["model"].as_str().unwrap_or(&config.models[model]).to_owned();
        truth.model = Some(name.clone());
        if config.ollama {
            heed_as_ollama(&mut body, &name, config)?;
        }
        let mut ask = api.read(&body)?;
        let room =
            if config.ollama { cut_to_fit(&mut ask, &body, config)? } else { room_for_output(&ask, config)? };
        let prompt_tokens = ask.prompt.count();
        truth.input_tokens = Some(prompt_tokens);

        self.count += 1;
        let fault = config.faults.pick(self.count, self.fault_draws.random());
        let thought_tokens = if ask.think == Some(false) { 0 } else { config.reasoning_tokens };
        let (output_tokens, capped) = match fault {
            Some(Fault::Http(status)) => return Err(Refusal::new(status, "simulated fault")),
            Some(Fault::Empty) => (0, false),
            _ => {
                let own_end = config.stop_after.filter(|_| body["ignore_eos"] != true);
                let uncapped =
                    ask.max_tokens.is_none().then(|| thought_tokens.saturating_add(UNCAPPED_TOKENS));
                let cap = ask.max_tokens.map_or(room, |cap| cap.min(room));
                own_end.or(uncapped).filter(|&end| end < cap).map_or((cap, cap > 0), |end| (end, false))
            }
        };

        let id = self.count;
        let blocks = block_hashes((model, body["cache_salt"].as_str()), &ask.prompt.0, config.block_tokens);
        if !self.engine.submit(Job {
            id,
            owner,
            model,
            arrival,
            prompt_tokens,
            output_tokens,
            capped,
            blocks,
        }) {
            return Err(Refusal::new(config.overload_status, "the server is busy: its queue is full"));
        }
        let reply = Reply {
            id,
            model: name.into(),
            created: Duration::from_nanos(truth.arrival_ns).as_secs(),
            prompt_tokens,
            output_tokens,
            thought_tokens,
            inline_think: config.inline_think,
            capped,
            vllm_metrics: !config.ollama && !config.disaggregated,
            options: ask.options,
            timeline: Timeline::default(),
        };
        let truth = std::mem::take(truth);
        Ok(Exchange { api, reply, stream: ask.stream, fault, state: State::Running, arrival, truth })
    }
}

pub fn refuse(path: &str, refusal: &Refusal, wire: &mut Wire) {
    wire.whole(refusal.status, JSON, &api::error_at(path, refusal).to_string());
}

/// A request's JSON object, and the index of the model that it names.
pub fn read_body(request: &Request, config: &Config) -> Result<(Value, usize), Refusal> {
    let body = serde_json::from_slice(&request.body).map(Value::Object);
    let body = body.map_err(|error| Refusal::new(400, format!("the body is not a JSON object: {error}")))?;
    let unknown = || Refusal::new(404, format!("the model {} does not exist", body["model"]));
    let model = config.model(body["model"].as_str()).ok_or_else(unknown)?;
    Ok((body, model))
}

/// How many tokens may follow the prompt. As vLLM does, it refuses a request whose cap would not fit.
fn room_for_output(ask: &Ask, config: &Config) -> Result<u32, Refusal> {
    let (context, all) = (config.context(), ask.prompt.count());
    let (input, output) = (ask.longest_input.unwrap_or(all), ask.max_tokens.unwrap_or(1));
    if u64::from(input) + u64::from(output) > u64::from(context) {
        let message = format!(
            "this model's maximum context length is {context} tokens, but the request has {input} input tokens and asks for {output} output tokens"
        );
        return Err(Refusal::new(400, message));
    }
    if all > config.room() {
        return Err(Refusal::new(400, format!("the batch's {all} tokens do not fit in the KV cache")));
    }
    Ok(context - input)
}

/// Drops the fields that Ollama does not read, and refuses what it refuses.
fn heed_as_ollama(body: &mut Value, model: &str, config: &Config) -> Result<(), Refusal> {
    body["ignore_eos"].take();
    body["max_completion_tokens"].take();
    if let Some(options) = body["stream_options"].as_object_mut() {
        options.remove("continuous_usage_stats");
    }
    if config.reasoning_tokens == 0 && (body["think"] == true || body["think"].is_string()) {
        return Err(Refusal::new(400, format!("\"{model}\" does not support thinking")));
    }
    Ok(())
}

/// Cuts a long prompt to about half the window without a word, as Ollama does, and returns the room for output.
/// Ollama shifts its window while it generates, so the window does not bound the output.
fn cut_to_fit(ask: &mut Ask, body: &Value, config: &Config) -> Result<u32, Refusal> {
    let asked = body["options"]["num_ctx"].as_u64().and_then(|tokens| u32::try_from(tokens).ok());
    let window =
        asked.filter(|&tokens| tokens > 0).map_or(config.context(), |tokens| tokens.min(config.room()));
    let length = ask.prompt.count();
    if length >= window {
        if body["truncate"] == false || body["shift"] == false {
            return Err(Refusal::new(400, "the input length exceeds the context length"));
        }
        let head = KEPT_TOKENS.min(window);
        let kept = window - (window - head) / 2;
        ask.prompt.0.drain(head as usize..(head + length - kept) as usize);
    }
    Ok((config.room() - ask.prompt.count()).min(window.saturating_mul(10)))
}
