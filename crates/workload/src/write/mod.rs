//! Writes a stage of a workload in one of the file formats.

mod jsonl;

use std::io::{self, BufWriter, Write};

use record::{Nanos, words};
use serde_json::{Value, json};
use session::Role;

use self::jsonl::{Form, object};
use crate::plan::{Plan, PlannedPrompt, PlannedSession};
use crate::profile::{LengthCounts, LengthStats};
use crate::render::{Renderer, joined};
use crate::row::SuppliedPrompt;
use crate::{Filler, StageSettings, Workload};

/// The most requests that one file is written with.
pub const MAX_WRITTEN_REQUESTS: u64 = 50_000_000;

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
        } else if self.has_audio() {
            return refuse("files hold no recordings; pass --audio to `run` instead");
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
            let has_text = planned.turns.iter().any(|turn| turn.prompts[0].supplied_prompt.is_some());
            let form = match self.form {
                Some(PromptForm::Ids) => Form::Ids(self.ids(&planned)?),
                Some(PromptForm::Lengths) => Form::Lengths,
                Some(PromptForm::Text) => Form::Text(self.renderer.steps(&planned)),
                None => Form::Unchanged(if has_text { self.renderer.steps(&planned) } else { Vec::new() }),
            };
            let has_fields = planned.turns.iter().any(|turn| turn.fields.is_some());
            self.omit(has_fields && matches!(form, Form::Lengths), "request fields beside lengths");
            writeln!(self.out, "{}", jsonl::row(&planned, &form))?;
        }
        Ok(())
    }

    fn text(&self, planned: &PlannedSession) -> String {
        let filler = planned.filler.unwrap_or(Filler::Prose);
        joined(self.renderer.prompts(planned).messages(&planned.turns[0].prompts[0], Role::User, filler))
    }

    fn ids(&self, planned: &PlannedSession) -> Result<Vec<u32>, WriteError> {
        let prompt: &PlannedPrompt = &planned.turns[0].prompts[0];
        let ids = match (&prompt.supplied_prompt, &self.settings.tokenizer) {
            (Some(SuppliedPrompt::Ids(_)), _) => Some(
                self.renderer
                    .prompts(planned)
                    .ids(prompt, &self.workload.classes[planned.class_index].known_ids),
            ),
            (_, None) => return refuse("token ids come from a model's vocabulary; pass --tokenizer"),
            (None, _) => Some(self.renderer.prompts(planned).ids(prompt, &self.vocabulary)),
            (Some(SuppliedPrompt::Text(_)), Some(tokenizer)) => tokenizer.encode(&self.text(planned)),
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
            self.omit(turn.fields.is_some() || turn.tools.is_some(), "tools and other request fields");
            let (key, prompt) = match self.form {
                Some(PromptForm::Text) => ("prompt", json!(self.text(&planned))),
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
        let (mut inputs, mut outputs, mut delay) =
            (LengthCounts::default(), LengthCounts::default(), Nanos::ZERO);
        let mut count = 0;
        let mut plan = plan.peekable();
        while let Some(planned) = plan.next() {
            let (ids, output) = (self.ids(&planned)?, planned.turns[0].output.unwrap_or(1));
            self.omit(
                planned.adapter.is_some() && planned.adapter_index.is_none(),
                "adapters that --adapters does not name",
            );
            let turn = &planned.turns[0];
            self.omit(turn.cancel_after.is_some(), "cancels");
            self.omit(turn.fields.is_some() || turn.tools.is_some(), "tools and other request fields");
            // A delay follows its request. Nothing follows the last one, which repeats the delay before it.
            delay = plan.peek().and_then(|next| Some(next.due? - planned.due?)).unwrap_or(delay);
            let task_id = planned.adapter_index.map_or(-1, i64::from);
            let sample =
                json!({ "input_ids": ids, "output_len": output, "delay": delay.secs(), "task_id": task_id });
            write!(self.out, "{}\n  {sample}", if count == 0 { "{\"samples\": [" } else { "," })?;
            inputs.add(ids.len() as u32);
            outputs.add(output);
            count += 1;
        }
        let (Some(input), Some(output)) = (LengthStats::of(&inputs), LengthStats::of(&outputs)) else {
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
