//! A workload whose files have been read and checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use record::Api;

use crate::class::LoadedClass;
use crate::lengths::MAX_WEIGHT;
use crate::{Class, Error, LengthPair, Lengths, Source, StageSettings};

/// One or more classes of traffic, ready to be planned. Cheap to clone.
#[derive(Clone)]
pub struct Workload {
    pub(crate) classes: Vec<Arc<LoadedClass>>,
}

impl Workload {
    /// Reads and checks every row of every file. It uses no network.
    pub fn open(classes: Vec<Class>) -> Result<Self, Error> {
        if classes.is_empty()
            || classes.iter().any(|class| !(class.weight > 0.0 && class.weight <= MAX_WEIGHT))
        {
            return Err(Error("a mix needs at least one class, and each needs a weight above zero".into()));
        }
        let has_grid = |class: &Class| class.spec.input_tokens.len().max(class.spec.output_tokens.len()) > 1;
        if classes.len() > 1 && classes.iter().any(has_grid) {
            return Err(Error("a class of a mix takes one distribution for each length, not a list".into()));
        }
        let opened = classes.into_iter().map(|class| LoadedClass::new(class).map(Arc::new));
        Ok(Self { classes: opened.collect::<Result<_, _>>()? })
    }

    /// The number of conversations in its files; `None` if any class is not from a file.
    pub fn rows(&self) -> Option<u64> {
        self.classes.iter().map(|class| class.is_file().then_some(class.rows.count())).sum()
    }

    /// Whether it has times to replay. A mix never has.
    pub fn has_times(&self) -> bool {
        matches!(&self.classes[..], [class] if class.span.is_some())
    }

    /// Whether its files give pauses between the steps of a session.
    pub fn has_pauses(&self) -> bool {
        self.classes.iter().any(|class| class.facts.has_pauses)
    }

    /// Whether any prompt is token ids, which only the completions and embeddings APIs take.
    pub fn has_ids(&self) -> bool {
        self.classes.iter().any(|class| !class.known_ids.is_empty())
    }

    /// Whether any prompt is the user's own text, which a tokenizer would count.
    pub fn has_text(&self) -> bool {
        self.classes.iter().any(|class| class.facts.text_turns > 0)
    }

    /// Whether any prompt has an image.
    pub fn has_images(&self) -> bool {
        self.classes.iter().any(|class| class.spec.images > 0 || class.facts.has_images)
    }

    /// The API that all of its rows name, as the `url` of a batch file does.
    pub fn api(&self) -> Option<Api> {
        let first = self.classes[0].facts.api;
        first.filter(|_| self.classes.iter().all(|class| class.facts.api == first))
    }

    /// Whether any conversation has several turns.
    pub fn has_turns(&self) -> bool {
        self.mean_turns() > 1.0
    }

    /// Whether requests hold several inputs, which only the embeddings API takes.
    pub fn has_batches(&self) -> bool {
        self.classes.iter().any(|class| class.spec.batch_size > Some(1))
    }

    /// Whether it asks for a number of documents in each request, which only the rerank API takes.
    pub fn has_documents(&self) -> bool {
        self.classes.iter().any(|class| class.spec.documents.is_some())
    }

    /// The adapters that requests name in place of the model.
    pub fn adapters(&self) -> BTreeSet<&str> {
        let named = self.classes.iter().flat_map(|class| &class.facts.adapter_names);
        self.classes.iter().flat_map(|class| &class.adapters).chain(named).map(|name| &**name).collect()
    }

    /// The workload in one line. It leaves out default lengths, which [`lengths`](Self::lengths) gives.
    pub fn description(&self) -> String {
        let line = |class: &Arc<LoadedClass>| {
            let name = class.name.as_ref().map(|name| format!("{name} (weight {}): ", class.weight));
            let file = class.format.map(|format| format!(" ({format}, {} rows)", class.rows.count()));
            format!("{}{}{}", name.unwrap_or_default(), class.spec, file.unwrap_or_default())
        };
        self.classes.iter().map(line).collect::<Vec<_>>().join("; ")
    }

    /// What the user should know of how the files were read.
    pub fn notices(&self) -> Vec<String> {
        self.classes.iter().flat_map(|class| class.notices.clone()).collect()
    }

    /// Every combination of the listed input and output lengths. There is always at least one.
    pub fn grid(&self) -> Vec<LengthPair> {
        let [class] = &self.classes[..] else { return vec![LengthPair::default()] };
        let choices = |list: &[Lengths]| match list {
            [] => vec![None],
            _ => list.iter().cloned().map(Some).collect(),
        };
        let pairs = choices(&class.spec.input_tokens).into_iter().flat_map(|input| {
            let outputs = choices(&class.spec.output_tokens).into_iter();
            outputs.map(move |output_tokens| LengthPair { input_tokens: input.clone(), output_tokens })
        });
        pairs.collect()
    }

    /// The distributions that a stage draws from; `None` where a file, a prompt or a mix gives the lengths.
    pub fn lengths(&self, settings: &StageSettings) -> LengthPair {
        let [class] = &self.classes[..] else { return settings.lengths.clone() };
        let input = settings.lengths.input_tokens.as_ref().or(class.spec.input_tokens.first());
        let output = settings.lengths.output_tokens.as_ref().or(class.spec.output_tokens.first());
        let input = input.or((class.spec.source == Source::Synthetic).then_some(&settings.default_input));
        let unset = class.facts.turns_without_output == class.facts.turns;
        LengthPair {
            input_tokens: input.filter(|_| !class.has_only_user_prompts()).cloned(),
            output_tokens: output
                .or(unset.then_some(&settings.default_output))
                .filter(|_| settings.has_output_length)
                .cloned(),
        }
    }

    /// The mean number of requests in a conversation.
    pub fn mean_turns(&self) -> f64 {
        let turns = self.classes.iter().map(|class| class.weight * class.mean_turns()).sum::<f64>();
        turns / self.classes.iter().map(|class| class.weight).sum::<f64>()
    }
}
