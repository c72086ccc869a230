//! A workload whose files have been read and checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::iproduct;
use record::Api;
use session::Clip;

use crate::class::LoadedClass;
use crate::lengths::MAX_WEIGHT;
use crate::{Class, Error, Source, Spec, StageLengths, StageSettings};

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
        if classes.len() > 1 && classes.iter().any(|class| class.spec.has_lists()) {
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
        self.classes.iter().any(|class| class.spec.max_batch_size() > Some(1))
    }

    /// Whether it asks for a number of documents in each request, which only the rerank API takes.
    pub fn has_documents(&self) -> bool {
        self.classes.iter().any(|class| class.spec.documents.is_some())
    }

    /// Whether it has recordings, which only the transcription API takes.
    pub fn has_audio(&self) -> bool {
        self.specs().any(|spec| matches!(spec.source, Source::Audio(_)))
    }

    /// Whether all of its requests are recordings.
    pub fn has_only_audio(&self) -> bool {
        self.specs().all(|spec| matches!(spec.source, Source::Audio(_)))
    }

    /// A short one of its recordings, changed by `salt` so that no cache takes it for the original.
    pub fn sample_clip(&self, salt: u64) -> Option<Clip> {
        self.classes.iter().find_map(|class| Some(class.clips.get(class.clips.shortest()?, Some(salt))))
    }

    /// Whether every request has body fields of its own.
    pub fn has_fields_throughout(&self) -> bool {
        self.classes.iter().all(|class| class.facts.turns_with_fields == class.facts.turns)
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

    /// Every combination of the listed sizes. There is always at least one.
    pub fn grid(&self) -> Vec<StageLengths> {
        fn choices<T: Clone>(list: &[T], min_values: usize) -> Vec<Option<T>> {
            if list.len() < min_values { vec![None] } else { list.iter().cloned().map(Some).collect() }
        }
        let [class] = &self.classes[..] else { return vec![StageLengths::default()] };
        let spec = &class.spec;
        let all = iproduct!(
            choices(&spec.input_tokens, 1),
            choices(&spec.output_tokens, 1),
            choices(&spec.prefix_tokens, 2),
            choices(&spec.batch_size, 2)
        );
        let lengths = |(input_tokens, output_tokens, prefix_tokens, batch_size)| StageLengths {
            input_tokens,
            output_tokens,
            prefix_tokens,
            batch_size,
        };
        all.map(lengths).collect()
    }

    /// The classes whose names `is_wanted` accepts; `None` if there is none.
    pub fn only(&self, is_wanted: impl Fn(Option<&str>) -> bool) -> Option<Self> {
        let classes: Vec<_> =
            self.classes.iter().filter(|class| is_wanted(class.name.as_deref())).cloned().collect();
        (!classes.is_empty()).then_some(Self { classes })
    }

    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.classes.iter().map(|class| &class.spec)
    }

    /// The distributions that a stage draws from; `None` where a file, a prompt or a mix gives the lengths.
    pub fn lengths(&self, settings: &StageSettings) -> StageLengths {
        let [class] = &self.classes[..] else { return settings.lengths.clone() };
        let input = settings.lengths.input_tokens.as_ref().or(class.spec.input_tokens.first());
        let output = settings.lengths.output_tokens.as_ref().or(class.spec.output_tokens.first());
        let input = input.or((class.spec.source == Source::Synthetic).then_some(&settings.default_input));
        let unset = class.facts.turns_without_output == class.facts.turns;
        StageLengths {
            input_tokens: input.filter(|_| !class.has_only_user_prompts()).cloned(),
            output_tokens: output
                .or(unset.then_some(&settings.default_output))
                .filter(|_| settings.has_output_length)
                .cloned(),
            ..settings.lengths.clone()
        }
    }

    /// The mean number of requests in a conversation.
    pub fn mean_turns(&self) -> f64 {
        let turns = self.classes.iter().map(|class| class.weight * class.mean_turns()).sum::<f64>();
        turns / self.classes.iter().map(|class| class.weight).sum::<f64>()
    }
}
