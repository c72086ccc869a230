//! Writes a stage of a workload in one of the file formats.

use std::io::{self, BufWriter, Write};

use record::{Nanos, words};
use serde_json::{Map, Value, json};
use session::{Image, Message, Payload, Role};

use crate::plan::{Plan, PlannedPrompt, PlannedSession, PlannedTurn, Sharing};
use crate::profile::LengthStats;
use crate::render::{Renderer, joined};
use crate::row::SuppliedPrompt;
use crate::{StageSettings, Workload};

words! {
    /// A format that can be written.
    OutputFormat {
        Jsonl = "jsonl",
        TrtllmJson = "trtllm-json",
        TrtllmBench = "trtllm-bench",
    }
}

words! {
    /// The form in which prompts are saved.
    PromptForm {
        Text = "text",
        /// Synthetic prompts become random ids of the tokenizer's vocabulary, and text is encoded.
        Ids = "ids",
        /// Only lengths are saved. Each run generates new text, so none of it is cached.
        Lengths = "lengths",
    }
}

/// Why a workload was not written.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The format or the destination cannot take this workload, for the reason given.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn refuse<T>(why: impl Into<String>) -> Result<T, WriteError> {
    Err(WriteError::Refused(why.into()))
}

impl Workload {
    /// Writes a stage that ends, and returns notices of what the format could not keep. Without `form`, a
    /// file's prompts keep their form, synthetic ones become text, and TensorRT-LLM's formats get ids.
    pub fn write(
        &self,
        settings: &StageSettings,
        format: OutputFormat,
        form: Option<PromptForm>,
        out: &mut dyn Write,
    ) -> Result<Vec<String>, WriteError> {
        let form = match (format, form) {
            (OutputFormat::Jsonl, None) if self.rows().is_none() => Some(PromptForm::Text),
            (OutputFormat::Jsonl, _) | (OutputFormat::TrtllmBench, Some(PromptForm::Text)) => form,
            (OutputFormat::TrtllmBench, None) if settings.tokenizer.is_none() && !self.has_ids() => {
                Some(PromptForm::Text)
            }
            (_, None | Some(PromptForm::Ids)) => Some(PromptForm::Ids),
            (_, Some(form)) => return refuse(format!("{format} cannot hold prompts as {form}")),
        };
        let settings = StageSettings { ids_as_text: form == Some(PromptForm::Text), ..settings.clone() };
        let plan = Plan::new(self, settings.clone());
        let single_text_only = format != OutputFormat::Jsonl || form == Some(PromptForm::Ids);
        if !plan.is_finite() {
            return refuse("the workload has no end; pass --requests, or --rate with --duration");
        } else if self.has_batches() || self.has_documents() {
            return refuse("files hold single inputs; pass --batch-size or --documents to `run` instead");
        } else if single_text_only && (self.has_turns() || self.has_images()) {
            return refuse("turns and images can be saved only as text or lengths, with --format jsonl");
        }
        let tokenizer = settings.tokenizer.as_ref().filter(|_| form == Some(PromptForm::Ids));
        let vocabulary = tokenizer.map(|tokenizer| tokenizer.ordinary_ids()).unwrap_or_default();
        let mut writer = Writer {
            workload: self,
            renderer: Renderer::new(self, &settings),
            settings,
            form,
            vocabulary,
            out: BufWriter::new(out),
            omitted: Vec::new(),
        };
        match format {
            OutputFormat::Jsonl => writer.jsonl(plan)?,
            OutputFormat::TrtllmJson => writer.trtllm_json(plan)?,
            OutputFormat::TrtllmBench => writer.trtllm_bench(plan)?,
        }
        writer.out.flush()?;
        Ok(writer
            .omitted
            .iter()
            .map(|what| format!("{format} has no place for {what}, so they are left out."))
            .collect())
    }
}

struct Writer<'a> {
    workload: &'a Workload,
    settings: StageSettings,
    renderer: Renderer,
    form: Option<PromptForm>,
    /// The token ids that synthetic prompts are drawn from.
    vocabulary: Vec<u32>,
    out: BufWriter<&'a mut dyn Write>,
    /// The features of the workload that the format cannot hold.
    omitted: Vec<&'static str>,
}

impl Writer<'_> {
    fn jsonl(&mut self, plan: Plan) -> Result<(), WriteError> {
        for planned in plan {
            let adapter =
                planned.adapter.as_deref().map(Value::from).or(planned.adapter_index.map(Value::from));
            // An adapter of -1 is the base model, also when the file is run with --adapters.
            let adapter = adapter.or(planned.base_model.then(|| json!(-1)));
            let mut row = object([
                ("at_ms", planned.due.map(millis)),
                ("mix_class", planned.class.as_deref().map(Value::from)),
                ("adapter", adapter),
            ]);
            let turns = planned
                .turns
                .iter()
                .zip(planned.first_index..)
                .map(|(turn, index)| self.turn(&planned, turn, index));
            match <[_; 1]>::try_from(turns.collect::<Result<Vec<_>, _>>()?) {
                Ok([only]) => row.extend(only),
                Err(turns) => row.extend([("turns".into(), json!(turns))]),
            }
            writeln!(self.out, "{}", Value::Object(row))?;
        }
        Ok(())
    }

    fn turn(
        &self,
        planned: &PlannedSession,
        turn: &PlannedTurn,
        index: u64,
    ) -> Result<Map<String, Value>, WriteError> {
        let prompt = &turn.prompts[0];
        let tokens = Some(json!(turn.tokens()));
        let mut row = match (self.form, &prompt.supplied_prompt) {
            (Some(PromptForm::Ids), _) => object([("input_ids", Some(json!(self.ids(planned)?)))]),
            (Some(PromptForm::Lengths), _) | (None, None) => {
                let shared = prompt.segments.iter().filter(|segment| segment.sharing != Sharing::Unique);
                let (ids, sizes): (Vec<_>, Vec<_>) =
                    shared.map(|segment| (segment.serial, segment.tokens)).unzip();
                // A single `block_tokens` is enough if all blocks have that size, except where the prompt's
                // end shortens the last.
                let uniform_size = |index: usize| {
                    turn.tokens().saturating_sub(sizes[0].saturating_mul(index as u32)).min(sizes[0])
                };
                let is_uniform = sizes.iter().enumerate().all(|(index, &size)| size == uniform_size(index));
                object([
                    ("input_tokens", tokens),
                    ("hash_ids", (!ids.is_empty()).then(|| json!(ids))),
                    (
                        "block_tokens",
                        sizes.first().map(|first| if is_uniform { json!(first) } else { json!(sizes) }),
                    ),
                    ("images", (turn.images > 0).then(|| json!(turn.images))),
                ])
            }
            _ => {
                let tokens =
                    tokens.filter(|_| prompt.supplied_prompt.is_none() || prompt.supplied_tokens_exact);
                match self.renderer.step(turn, planned.class_index, index).payload {
                    Payload::TokenIds(ids) => object([("input_ids", Some(json!(ids)))]),
                    Payload::Messages(messages) => {
                        object([messages_entry(&messages), ("input_tokens", tokens)])
                    }
                    Payload::Batch(_) | Payload::Rerank { .. } => return refuse("files hold single inputs"),
                }
            }
        };
        row.extend(object([
            ("output_tokens", turn.output.map(Value::from)),
            ("think_time_ms", (turn.think_time > Nanos::ZERO).then(|| millis(turn.think_time))),
            ("cancel_after", turn.cancel_after.map(Value::from)),
        ]));
        Ok(row)
    }

    fn ids(&self, planned: &PlannedSession) -> Result<Vec<u32>, WriteError> {
        let prompt: &PlannedPrompt = &planned.turns[0].prompts[0];
        let ids = match (&prompt.supplied_prompt, &self.settings.tokenizer) {
            (Some(SuppliedPrompt::Ids(_)), _) => {
                Some(self.renderer.ids(prompt, &self.workload.classes[planned.class_index].known_ids))
            }
            (_, None) => return refuse("token ids come from a model's vocabulary; pass --tokenizer"),
            (None, _) => Some(self.renderer.ids(prompt, &self.vocabulary)),
            (Some(SuppliedPrompt::Text(_)), Some(tokenizer)) => {
                tokenizer.encode(&joined(self.renderer.messages(prompt)))
            }
        };
        let ids = ids.filter(|ids| !ids.is_empty());
        ids.map_or_else(
            || refuse(format!("the tokenizer gives no ids for request {}", planned.ordinal + 1)),
            Ok,
        )
    }

    fn trtllm_bench(&mut self, plan: Plan) -> Result<(), WriteError> {
        for planned in plan {
            let turn = &planned.turns[0];
            self.omit(planned.due.is_some(), "times");
            self.omit(planned.adapter.is_some() || planned.adapter_index.is_some(), "adapters");
            self.omit(turn.cancel_after.is_some(), "cancels");
            let (key, prompt) = match self.form {
                Some(PromptForm::Text) => ("prompt", json!(joined(self.renderer.messages(&turn.prompts[0])))),
                _ => ("input_ids", json!(self.ids(&planned)?)),
            };
            writeln!(
                self.out,
                "{}",
                json!({ "task_id": planned.ordinal, key: prompt, "output_tokens": turn.output })
            )?;
        }
        Ok(())
    }

    /// The metadata goes last, as it describes the samples that were in fact written.
    fn trtllm_json(&mut self, plan: Plan) -> Result<(), WriteError> {
        let (mut inputs, mut outputs, mut delay) = (Vec::new(), Vec::new(), Nanos::ZERO);
        let mut plan = plan.peekable();
        while let Some(planned) = plan.next() {
            let (ids, output) = (self.ids(&planned)?, planned.turns[0].output.unwrap_or(1));
            self.omit(
                planned.adapter.is_some() && planned.adapter_index.is_none(),
                "adapters that --adapters does not name",
            );
            self.omit(planned.turns[0].cancel_after.is_some(), "cancels");
            // A delay follows its request. Nothing follows the last one, which repeats the delay before it.
            delay = plan.peek().and_then(|next| Some(next.due? - planned.due?)).unwrap_or(delay);
            let task_id = planned.adapter_index.map_or(-1, i64::from);
            let sample =
                json!({ "input_ids": ids, "output_len": output, "delay": delay.secs(), "task_id": task_id });
            write!(self.out, "{}\n  {sample}", if inputs.is_empty() { "{\"samples\": [" } else { "," })?;
            inputs.push(ids.len() as u32);
            outputs.push(output);
        }
        let count = inputs.len();
        let (Some(input), Some(output)) = (LengthStats::of(inputs), LengthStats::of(outputs)) else {
            return refuse("the workload holds no requests");
        };
        let rounded = |number: f64| Some(json!(number.round() as u32));
        let mut metadata = object([
            (
                "workload_type",
                Some(json!(if self.workload.rows().is_some() { "dataset" } else { "token-norm-dist" })),
            ),
            ("input_mean", rounded(input.mean)),
            ("input_stdev", rounded(input.deviation)),
            ("output_mean", rounded(output.mean)),
            ("output_stdev", rounded(output.deviation)),
            ("num_requests", Some(json!(count))),
            ("tokenize_vocabsize", self.settings.tokenizer.as_ref().map(|it| json!(it.vocabulary_size()))),
            ("max_input_len", Some(json!(input.max))),
            ("max_output_len", Some(json!(output.max))),
        ]);
        let pairs: Vec<_> =
            metadata.iter().map(|(key, value)| format!("{key}:{value}").replace('"', "")).collect();
        metadata.insert("workload_name".into(), json!(pairs.join("__")));
        Ok(writeln!(self.out, "\n],\n\"metadata\": {}}}", Value::Object(metadata))?)
    }

    /// Records that the feature `what` is left out, if the workload has it.
    fn omit(&mut self, is_present: bool, what: &'static str) {
        if is_present && !self.omitted.contains(&what) {
            self.omitted.push(what);
        }
    }
}

/// A JSON object of the entries that have a value.
fn object<const N: usize>(entries: [(&str, Option<Value>); N]) -> Map<String, Value> {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn millis(time: Nanos) -> Value {
    if time.0 % 1_000_000 == 0 { json!(time.0 / 1_000_000) } else { json!(time.ms()) }
}

/// The key and value for `messages`. A single user message without images is written as `prompt`.
fn messages_entry(messages: &[Message]) -> (&'static str, Option<Value>) {
    let image = |image: &Image| {
        let url = match image {
            Image::Inline { media_type, base64 } => format!("data:{media_type};base64,{base64}"),
            Image::Url(url) => url.clone(),
        };
        json!({ "type": "image_url", "image_url": { "url": url } })
    };
    let message = |Message { role, text, images, .. }: &Message| {
        let parts = || {
            [json!({ "type": "text", "text": text })].into_iter().chain(images.iter().map(image)).collect()
        };
        json!({ "role": role, "content": if images.is_empty() { json!(text) } else { parts() } })
    };
    match messages {
        [Message { role: Role::User, text, images, .. }] if images.is_empty() => {
            ("prompt", Some(json!(text)))
        }
        _ => ("messages", Some(messages.iter().map(message).collect())),
    }
}
