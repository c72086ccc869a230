//! A workload whose files have been read and checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use record::Nanos;
use session::Session;

use crate::plan::{self, Plan};
use crate::read::{self, Format};
use crate::render::Renderer;
use crate::row::{Adapter, Given, Input, Output, Row, RowTurn, Text};
use crate::{Cell, Class, Error, Lengths, Settings, Source, Spec, Totals, Turns};

/// How many of a file's own token ids are kept to salt its prompts with.
const ALPHABET: usize = 1024;

/// One or more classes of traffic, ready to be planned. Cheap to clone.
#[derive(Clone)]
pub struct Workload {
    pub(crate) classes: Vec<Arc<Opened>>,
}

pub(crate) struct Opened {
    pub name: Option<Arc<str>>,
    pub weight: f64,
    pub spec: Spec,
    /// Never empty: synthetic text and a fixed prompt are one row that repeats. Times start at zero and rise.
    pub rows: Vec<Row>,
    pub format: Option<Format>,
    pub adapters: Vec<Arc<str>>,
    /// Ids that the file uses, and so that its model knows.
    pub alphabet: Vec<u32>,
    notices: Vec<String>,
}

impl Workload {
    /// Reads and checks every row of every file. It uses no network.
    pub fn open(classes: Vec<Class>) -> Result<Self, Error> {
        if classes.is_empty() || classes.iter().any(|class| !(class.weight > 0.0 && class.weight <= 1e12)) {
            return Err(Error("a mix needs at least one class, and each needs a weight above zero".into()));
        }
        let has_grid = |class: &Class| class.spec.input_tokens.len().max(class.spec.output_tokens.len()) > 1;
        if classes.len() > 1 && classes.iter().any(has_grid) {
            return Err(Error("a class of a mix takes one distribution for each length, not a list".into()));
        }
        let opened = classes.into_iter().map(|class| Opened::new(class).map(Arc::new));
        Ok(Self { classes: opened.collect::<Result<_, _>>()? })
    }

    /// The conversations in its files; `None` if any class never ends.
    pub fn rows(&self) -> Option<u64> {
        self.classes.iter().map(|class| class.is_file().then_some(class.rows.len() as u64)).sum()
    }

    /// Whether it can be replayed. A mix cannot.
    pub fn has_times(&self) -> bool {
        matches!(&self.classes[..], [class] if class.rows[0].at.is_some())
    }

    /// Whether any prompt is token ids, which only the completions and embeddings APIs take.
    pub fn has_ids(&self) -> bool {
        self.classes.iter().any(|class| !class.alphabet.is_empty())
    }

    /// Whether any prompt is the user's own text, which a tokenizer would count.
    pub fn has_text(&self) -> bool {
        self.turns().any(|turn| matches!(turn.input, Input::Given(Given::Text(_))))
    }

    pub fn has_images(&self) -> bool {
        let pictured = |text: &Text| text.messages.iter().any(|message| !message.images.is_empty());
        self.classes.iter().any(|class| class.spec.images > 0)
            || self.turns().any(|turn| {
                turn.images > 0 || matches!(&turn.input, Input::Given(Given::Text(text)) if pictured(text))
            })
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
        let named = self.classes.iter().flat_map(|class| &class.rows).filter_map(|row| match &row.adapter {
            Some(Adapter::Name(name)) => Some(name),
            _ => None,
        });
        self.classes.iter().flat_map(|class| &class.adapters).chain(named).map(|name| &**name).collect()
    }

    /// The workload in one line. It leaves out default lengths, which [`lengths`](Self::lengths) gives.
    pub fn description(&self) -> String {
        let line = |class: &Arc<Opened>| {
            let name = class.name.as_ref().map(|name| format!("{name} (weight {}): ", class.weight));
            let file = class.format.map(|format| format!(" ({format}, {} rows)", class.rows.len()));
            format!("{}{}{}", name.unwrap_or_default(), class.spec, file.unwrap_or_default())
        };
        self.classes.iter().map(line).collect::<Vec<_>>().join("; ")
    }

    /// What the user should know of how the files were read.
    pub fn notices(&self) -> Vec<String> {
        self.classes.iter().flat_map(|class| class.notices.clone()).collect()
    }

    /// Every pairing of the listed input and output lengths; one cell where there are no lists.
    pub fn grid(&self) -> Vec<Cell> {
        let [class] = &self.classes[..] else { return vec![Cell::default()] };
        let choices = |list: &[Lengths]| match list {
            [] => vec![None],
            _ => list.iter().cloned().map(Some).collect(),
        };
        let cells = choices(&class.spec.input_tokens).into_iter().flat_map(|input| {
            let outputs = choices(&class.spec.output_tokens).into_iter();
            outputs.map(move |output_tokens| Cell { input_tokens: input.clone(), output_tokens })
        });
        cells.collect()
    }

    /// The distributions that a stage draws from; `None` where a file, a prompt or a mix gives the lengths.
    pub fn lengths(&self, settings: &Settings) -> Cell {
        let [class] = &self.classes[..] else { return settings.cell.clone() };
        let input = settings.cell.input_tokens.as_ref().or(class.spec.input_tokens.first());
        let output = settings.cell.output_tokens.as_ref().or(class.spec.output_tokens.first());
        let input = input.or((class.spec.source == Source::Synthetic).then_some(&settings.default_input));
        let unset = self.turns().all(|turn| matches!(turn.output, Output::Unset));
        Cell {
            input_tokens: input.filter(|_| !class.brings_all_prompts()).cloned(),
            output_tokens: output
                .or(unset.then_some(&settings.default_output))
                .filter(|_| settings.replies)
                .cloned(),
        }
    }

    /// Checks a stage against `settings.context`. Requests that are too long are an error with the numbers, or a
    /// notice if the spec says what to do with them; [`stream`](Self::stream) then does that.
    pub fn fit(&self, settings: &Settings) -> Result<Vec<String>, Error> {
        plan::check_fit(self, settings)
    }

    /// Adds up a stage without making its text; `None` if only the clock ends it.
    pub fn totals(&self, settings: &Settings) -> Option<Totals> {
        Some(Plan::new(self, settings.clone())).filter(Plan::is_finite).map(Plan::totals)
    }

    /// This shard's sessions, each made when it is asked for.
    pub fn stream(&self, settings: Settings) -> impl Iterator<Item = Session> + Send + use<> {
        let (renderer, shard) = (Renderer::new(self, &settings), settings.shard);
        let owned = Plan::new(self, settings).filter(move |draft| shard.owns(draft.ordinal));
        owned.map(move |draft| renderer.session(&draft))
    }

    /// The requests in an average conversation.
    pub fn mean_turns(&self) -> f64 {
        let turns = self.classes.iter().map(|class| class.weight * class.mean_turns()).sum::<f64>();
        turns / self.classes.iter().map(|class| class.weight).sum::<f64>()
    }

    fn turns(&self) -> impl Iterator<Item = &RowTurn> {
        self.classes.iter().flat_map(|class| class.turns())
    }
}

impl Opened {
    fn new(Class { name, weight, spec }: Class) -> Result<Self, Error> {
        spec.check()?;
        let repeating =
            |input| vec![Row { turns: vec![RowTurn { input, ..RowTurn::default() }], ..Row::default() }];
        let (rows, format, notices) = match &spec.source {
            Source::Synthetic => (repeating(Input::Drawn), None, Vec::new()),
            Source::Prompt(text) => {
                (repeating(Input::Given(Given::Text(Text::plain(text)))), None, Vec::new())
            }
            Source::File(path) => {
                let table = read::file(path, &spec)?;
                (table.rows, Some(table.format), table.notices)
            }
        };
        let adapters = spec.adapters.iter().map(|name| name.as_str().into()).collect();
        let name = name.map(Arc::from);
        let mut opened = Self { name, weight, spec, rows, format, adapters, alphabet: Vec::new(), notices };
        opened.alphabet = opened.first_ids();
        if opened.brings_all_prompts() && !opened.spec.input_tokens.is_empty() {
            opened.notices.push("--input-tokens has no effect, since the prompts are given.".into());
        }
        Ok(opened)
    }

    pub fn is_file(&self) -> bool {
        self.format.is_some()
    }

    /// When the row that is taken after `taken` others is due. A repeat starts one mean gap after the last row.
    pub fn due(&self, taken: u64) -> Option<Nanos> {
        let count = self.rows.len() as u64;
        let (at, span) = (self.rows[(taken % count) as usize].at?, self.rows.last()?.at?);
        let period =
            if span.0 > 0 { span + Nanos(span.0 / (count as i64 - 1)) } else { Nanos::from_millis(1000) };
        Some(self.sped_up(at + Nanos(period.0.saturating_mul((taken / count) as i64))))
    }

    pub fn sped_up(&self, time: Nanos) -> Nanos {
        self.spec.speed.map_or(time, |speed| Nanos((time.0 as f64 / speed).round() as i64))
    }

    fn turns(&self) -> impl Iterator<Item = &RowTurn> {
        self.rows.iter().flat_map(|row| &row.turns)
    }

    fn brings_all_prompts(&self) -> bool {
        self.turns().all(|turn| matches!(turn.input, Input::Given(_)))
    }

    fn mean_turns(&self) -> f64 {
        let wanted = match &self.spec.turns {
            Some(Turns::Drawn(count)) => Some(count.mean()),
            _ => None,
        };
        let of_row = |row: &Row| wanted.unwrap_or(f64::MAX).min(row.turns.len() as f64);
        match self.is_file() {
            true => self.rows.iter().map(of_row).sum::<f64>() / self.rows.len() as f64,
            false => wanted.unwrap_or(1.0),
        }
    }

    fn first_ids(&self) -> Vec<u32> {
        let mut found = BTreeSet::new();
        for turn in self.turns() {
            if let (Input::Given(Given::Ids(ids)), true) = (&turn.input, found.len() < ALPHABET) {
                found.extend(ids.iter().copied());
            }
        }
        found.into_iter().collect()
    }
}
