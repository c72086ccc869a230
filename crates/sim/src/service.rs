//! Routes each request: it is served a page, refused, or submitted to the engine.

use std::time::Duration;

use net::Clock;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::api::{self, Api, ApiError, Calls, ModelRequest, Reply};
use crate::body::parse_body;
use crate::engine::{BlockHashes, Engine, EngineRequest, Timeline, new_engine};
use crate::exchange::{ActiveRequest, State};
use crate::perf_metrics::PerfMetrics;
use crate::request::Request;
use crate::response::{JSON, ResponseBuffer};
use crate::truth::Log;
use crate::{Config, Fault, GroundTruth, info, metrics, ollama_mode, tool_use};

/// The length of the answer, after any reasoning, when neither the request nor the settings limit it.
const DEFAULT_ANSWER_TOKENS: u32 = 256;

/// The state that all connections share.
pub struct Service {
    pub config: Config,
    pub clock: Clock,
    pub engine: Box<dyn Engine>,
    pub perf_metrics: PerfMetrics,
    pub log: Log,
    /// The random numbers that choose which requests get a fault.
    fault_draws: ChaCha8Rng,
    /// The random numbers that choose which replies call tools.
    call_draws: ChaCha8Rng,
    /// How many requests have been offered to the engine.
    request_count: u64,
}

impl Service {
    pub fn new(config: Config, clock: Clock, log: Log) -> Self {
        // Faults and calls each use a separate random stream, so that changing other settings does not change which
        // requests get them.
        let [fault_draws, call_draws] = [1, 2].map(|stream| {
            let mut draws = ChaCha8Rng::seed_from_u64(config.seed);
            draws.set_stream(stream);
            draws
        });
        Self {
            engine: new_engine(&config),
            config,
            clock,
            perf_metrics: PerfMetrics::default(),
            log,
            fault_draws,
            call_draws,
            request_count: 0,
        }
    }

    /// Writes a page or an error to `response` at once, or returns the exchange that will write the model's reply.
    pub fn answer(
        &mut self,
        request: Request,
        arrival: Duration,
        connection_index: usize,
        response: &mut ResponseBuffer,
    ) -> Option<ActiveRequest> {
        let Some(api) = api::at(&request.path).filter(|_| request.method == "POST") else {
            if let Err(error) = self.check_key(&request).and_then(|()| self.serve_page(&request, response)) {
                write_error_response(&request.path, &error, response);
            }
            return None;
        };
        let mut truth = GroundTruth {
            request_id: request.id.clone(),
            session_id: request.session_id.clone(),
            path: request.path.clone(),
            arrival_ns: (self.clock.wall_offset() + arrival).as_nanos() as u64,
            ..GroundTruth::default()
        };
        match self
            .check_key(&request)
            .and_then(|()| self.submit(api, &request, arrival, connection_index, &mut truth))
        {
            Ok(exchange) => {
                exchange.begin(response);
                Some(exchange)
            }
            Err(error) => {
                write_error_response(&request.path, &error, response);
                self.log.push(GroundTruth { outcome: Fault::Http(error.status).to_string(), ..truth });
                None
            }
        }
    }

    /// Saves the `/perf_metrics` record of a reply that the engine has finished.
    pub fn record_finished(&mut self, reply: &Reply) {
        if self.config.disaggregated {
            self.perf_metrics.push(reply);
        }
    }

    fn check_key(&self, request: &Request) -> Result<(), ApiError> {
        let needs_key = ["/v1/", "/api/"].iter().any(|start| request.path.starts_with(start))
            || api::at(&request.path).is_some();
        if needs_key && self.config.api_key.is_some() && request.key != self.config.api_key {
            return Err(ApiError::new(401, "the API key is missing or wrong"));
        }
        Ok(())
    }

    /// Answers a request that needs no model.
    fn serve_page(&mut self, request: &Request, response: &mut ResponseBuffer) -> Result<(), ApiError> {
        let Self { config, engine, perf_metrics, .. } = self;
        match (request.method.as_str(), request.path.as_str()) {
            ("GET", "/metrics") if !config.ollama => {
                response.write_complete(
                    200,
                    metrics::CONTENT_TYPE,
                    &metrics::page(&**engine, &config.models[0]),
                );
            }
            ("GET", "/perf_metrics") if config.disaggregated => {
                response.write_complete(200, JSON, &perf_metrics.drain(config))
            }
            ("HEAD", _) => response.write_head(405, JSON, Some(0)),
            _ => response.write_complete(200, JSON, &info::page(request, config, &**engine)?.to_string()),
        }
        Ok(())
    }

    /// Checks a request, decides its output length, calls and fault, and queues it in the engine. It fills in `truth`
    /// as it goes, so that a refused request is logged with what was known.
    fn submit(
        &mut self,
        api: &'static dyn Api,
        request: &Request,
        arrival: Duration,
        connection_index: usize,
        truth: &mut GroundTruth,
    ) -> Result<ActiveRequest, ApiError> {
        let config = &self.config;
        let (mut body, model) = parse_body(request, config)?;
        let name = body["model"].as_str().unwrap_or(&config.models[model]).to_owned();
        truth.model = Some(name.clone());
        if config.ollama {
            ollama_mode::filter_fields(&mut body, &name, config)?;
        }
        let mut model_request = api.parse(&body)?;
        tool_use::apply_choice(&mut model_request, &config.tools)?;
        let max_output = if config.ollama {
            ollama_mode::truncate_prompt(&mut model_request.prompt, &body, config)?
        } else {
            max_output_tokens(&model_request, config)?
        };
        let prompt_tokens = model_request.prompt.count();
        truth.input_tokens = Some(prompt_tokens);

        self.request_count += 1;
        let fault = config.faults.pick(self.request_count, self.fault_draws.random());
        let uncapped_reasoning_tokens =
            if model_request.think == Some(false) { 0 } else { config.reasoning_tokens };
        let (output_tokens, capped) = match fault {
            Some(Fault::Http(status)) => return Err(ApiError::new(status, "simulated fault")),
            Some(Fault::Empty) => (0, false),
            _ => {
                let stop_after = config.stop_after.filter(|_| body["ignore_eos"] != true);
                output_length(model_request.max_tokens, max_output, stop_after, uncapped_reasoning_tokens)
            }
        };

        let id = self.request_count;
        let mut reply = Reply {
            id,
            model: name.into(),
            created: Duration::from_nanos(truth.arrival_ns).as_secs(),
            prompt_tokens,
            output_tokens,
            uncapped_reasoning_tokens,
            inline_think: config.inline_think,
            calls: Calls::default(),
            capped,
            vllm_metrics: !config.ollama && !config.disaggregated,
            timeline: Timeline::default(),
        };
        reply.calls = tool_use::plan_calls(&model_request.tools, &reply, &config.tools, &mut self.call_draws);
        if reply.call_count() > 0 {
            // A whole call is closed by the reply's last token, even if that is the last that the cap allows.
            reply.capped = reply.calls.is_cut;
        }

        let scope = (model, body["cache_salt"].as_str());
        let blocks = BlockHashes::new(scope, &model_request.prompt.0, config.block_tokens);
        if !self.engine.submit(EngineRequest {
            id,
            connection_index,
            model,
            arrival,
            prompt_tokens,
            output_tokens,
            capped: reply.capped,
            blocks: blocks.hashes.clone(),
        }) {
            return Err(ApiError::new(config.overload_status, "the server is busy: its queue is full"));
        }
        Ok(ActiveRequest {
            api,
            writer: model_request.writer,
            reply,
            stream: model_request.stream,
            holds_calls: config.tools.hold_calls || api.holds_calls(),
            blocks,
            fault,
            state: State::Running,
            arrival,
            truth: std::mem::take(truth),
        })
    }
}

/// Writes `error` in the format of the API at `path`.
pub fn write_error_response(path: &str, error: &ApiError, response: &mut ResponseBuffer) {
    response.write_complete(error.status, JSON, &api::error_body_at(path, error).to_string());
}

/// How many tokens a reply has, and whether a limit ended it. The limit is the request's `max_tokens`, or `max_output`
/// if that is lower. The model stops earlier at `stop_after`, or at the default length if the request has no cap.
fn output_length(
    max_tokens: Option<u32>,
    max_output: u32,
    stop_after: Option<u32>,
    reasoning_tokens: u32,
) -> (u32, bool) {
    let cap = max_tokens.map_or(max_output, |cap| cap.min(max_output));
    let default_length = max_tokens.is_none().then(|| reasoning_tokens.saturating_add(DEFAULT_ANSWER_TOKENS));
    match stop_after.or(default_length) {
        Some(length) if length < cap => (length, false),
        _ => (cap, cap > 0),
    }
}

/// How many tokens may follow the prompt. As vLLM does, it refuses a request whose cap would not fit.
fn max_output_tokens(model_request: &ModelRequest, config: &Config) -> Result<u32, ApiError> {
    let (context, all_inputs) = (config.served_context(), model_request.prompt.count());
    let (input, output) =
        (model_request.longest_input.unwrap_or(all_inputs), model_request.max_tokens.unwrap_or(1));
    if u64::from(input) + u64::from(output) > u64::from(context) {
        let message = format!(
            "this model's maximum context length is {context} tokens, but the request has {input} input tokens and asks for {output} output tokens"
        );
        return Err(ApiError::new(400, message));
    }
    if all_inputs > config.max_request_tokens() {
        return Err(ApiError::new(
            400,
            format!("the batch's {all_inputs} tokens do not fit in the KV cache"),
        ));
    }
    Ok(context - input)
}
