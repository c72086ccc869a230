//! Reads what `report` was given, and rebuilds our own runs on the way.

use std::path::PathBuf;

use analysis::Detail;
use analysis::definitions::{self, Restatement};
use anyhow::anyhow;
use record::RunInfo;
use report::RunView;
use store::collect::{self, Collected, Input, Seen, Tool};
use store::{RunLocation, SavedRun, place};

use crate::exit::{Exit, Result};
use crate::{output, results};

/// A run to show, with what only raw records tell.
pub struct Run {
    pub figures: Collected,
    pub ours: Option<(RunInfo, Detail)>,
    pub restated: Option<Restatement>,
}

/// What to do with each run that has raw records.
#[derive(Clone, Copy)]
pub struct Job {
    pub rebuild: bool,
    pub restate: Option<definitions::Tool>,
}

/// What went wrong on the way, none of which keeps the other runs from being shown.
pub struct Outcome {
    readable: bool,
    pub saved: bool,
    whole: bool,
}

impl Outcome {
    pub fn code(&self) -> Exit {
        match self {
            Self { readable: false, .. } => Exit::BadInput,
            Self { saved: true, whole: true, .. } => Exit::Success,
            _ => Exit::Failed,
        }
    }
}

pub fn gather(locations: &[PathBuf], job: Job) -> Result<(Vec<Run>, Outcome)> {
    let found = collect::find_named(locations)?;
    found.notices.iter().for_each(output::note);
    let mut outcome = Outcome { readable: true, saved: true, whole: true };
    let (mut runs, mut errors) = (Vec::new(), found.damaged);
    for input in found.inputs {
        match input {
            Input::Figures(figures) => runs.push(Run { figures: *figures, ours: None, restated: None }),
            Input::Records(location) => match read(&location, job, &mut outcome) {
                Ok(run) => runs.push(run),
                Err(error) => errors.push(error),
            },
        }
    }
    let mut seen = Seen::among(runs.iter().map(|run| &run.figures));
    runs.retain_mut(|run| seen.admit(&mut run.figures).inspect_err(|notice| output::note(notice)).is_ok());
    runs.iter_mut().for_each(|run| run.figures.drop_warmups());
    let fatal = runs.is_empty().then(|| errors.pop());
    errors.iter().for_each(|error| output::note(format_args!("error: {error}")));
    outcome.readable = errors.is_empty();
    match fatal {
        Some(Some(error)) => Err(error.into()),
        Some(None) => {
            let places: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
            Err(anyhow!("{}: holds no run folder and no result of a known tool", places.join(", ")).into())
        }
        None => Ok((runs, outcome)),
    }
}

fn read(location: &RunLocation, job: Job, outcome: &mut Outcome) -> store::Result<Run> {
    let mut saved = SavedRun::open(location)?;
    if job.rebuild {
        saved = saved.sealing();
    }
    let (info, analysis, restated) = saved.restate(job.restate)?;
    saved.notices().iter().for_each(output::note);
    if job.rebuild
        && let Err(error) = saved.seal(|| results::save(&location.folder, &analysis, &info))
    {
        output::note(format_args!(
            "error: {error}\nThe records are unharmed. --out writes a report elsewhere."
        ));
        outcome.saved = false;
    }
    let figures = Collected::ours(location, &saved, analysis.summary);
    for fault in figures.shard_faults() {
        output::note(format_args!("error: {}: {fault}", location.folder.display()));
        outcome.whole = false;
    }
    Ok(Run { figures, ours: Some((info, analysis.detail)), restated })
}

impl Run {
    pub fn view<'a>(&'a self, name: &'a str) -> RunView<'a> {
        let (info, detail) = self.ours.as_ref().map(|(info, detail)| (info, detail)).unzip();
        RunView { name, summary: &self.figures.summary, detail, info }
    }
}

/// The shortest of a run's file name, its whole path, and its path with a number, that tells it from the others.
pub fn names(runs: &[Run]) -> Vec<String> {
    let candidates = |Run { figures, .. }: &Run| {
        let path = figures.source.to_string_lossy().into_owned();
        let file =
            place::identity(&figures.source).file_name().map(|name| name.to_string_lossy().into_owned());
        [file.unwrap_or_else(|| path.clone()), path].map(|name| match figures.tool {
            Tool::Tokometer => name,
            tool => format!("{name} ({tool})"),
        })
    };
    let all: Vec<_> = runs.iter().map(candidates).collect();
    let name = |(at, own): (usize, &[String; 2])| {
        let alone = |&form: &usize| all.iter().filter(|other| other[form] == own[form]).count() == 1;
        (0..2).find(alone).map_or_else(|| format!("{} #{}", own[1], at + 1), |form| own[form].clone())
    };
    all.iter().enumerate().map(name).collect()
}
