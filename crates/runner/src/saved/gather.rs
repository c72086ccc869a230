//! Reads runs for a report, and rebuilds the results of our own on the way.

use std::collections::HashMap;
use std::path::PathBuf;

use analysis::Detail;
use analysis::definitions::{self, Restatement};
use record::RunInfo;
use report::RunView;
use store::collect::{self, Collected, Deduplicator, Input, Tool};
use store::{RunLocation, SavedRun, files};

use super::write::write_results;
use crate::error::{Error, Result};

/// What to do with each run that has raw records.
#[derive(Clone, Copy)]
pub struct GatherOptions {
    /// Write its summary and report anew, and complete its folder after a crash.
    pub rebuild: bool,
    /// Also compute its figures by this tool's formulas.
    pub restate: Option<definitions::Tool>,
}

/// A run to show.
pub struct GatheredRun {
    pub figures: Collected,
    /// What only raw records give.
    pub ours: Option<(RunInfo, Detail)>,
    pub restated: Option<Restatement>,
}

/// The runs that could be read, and what went wrong on the way.
#[derive(Default)]
pub struct Gathered {
    /// Never empty.
    pub runs: Vec<GatheredRun>,
    pub any_unreadable: bool,
    /// The rebuilt results of some run could not be saved.
    pub any_unsaved: bool,
    /// Some sharded run has a shard that is missing or does not belong.
    pub any_shard_faults: bool,
}

pub fn gather(locations: &[PathBuf], options: GatherOptions, notify: impl Fn(&str)) -> Result<Gathered> {
    let found = collect::find_named(locations).map_err(Error::input)?;
    found.notices.iter().for_each(|notice| notify(notice));
    let (mut gathered, mut errors) = (Gathered::default(), found.damaged);
    for input in found.inputs {
        match input {
            Input::Figures(figures) => {
                gathered.runs.push(GatheredRun { figures: *figures, ours: None, restated: None })
            }
            Input::Records(location) => errors.extend(gathered.read(&location, options, &notify).err()),
        }
    }
    let runs = &mut gathered.runs;
    let mut seen = Deduplicator::new(runs.iter().map(|run| &run.figures));
    runs.retain_mut(|run| {
        seen.admit(&mut run.figures).inspect_err(|notice| notify(&notice.to_string())).is_ok()
    });
    runs.iter_mut().for_each(|run| run.figures.drop_warmups());

    // With nothing to show, the last error is the result.
    let fatal = runs.is_empty().then(|| {
        let names: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
        let nothing = format!("{}: holds no run folder and no result of a known tool", names.join(", "));
        errors.pop().map_or(Error::Input(nothing), Error::input)
    });
    errors.iter().for_each(|error| notify(&format!("error: {error}")));
    gathered.any_unreadable = !errors.is_empty();
    fatal.map_or(Ok(gathered), Err)
}

impl Gathered {
    fn read(
        &mut self,
        location: &RunLocation,
        options: GatherOptions,
        notify: impl Fn(&str),
    ) -> store::Result<()> {
        let mut saved = SavedRun::open(location)?;
        if options.rebuild {
            saved = saved.sealing();
        }
        let (info, analysis, restated) = saved.restate(options.restate)?;
        saved.notices().iter().for_each(|notice| notify(notice));
        if options.rebuild
            && let Err(error) = saved.seal(|| write_results(&location.folder, &analysis, &info))
        {
            notify(&format!("error: {error}\nThe records are unharmed. --out writes a report elsewhere."));
            self.any_unsaved = true;
        }
        let figures = Collected::from_records(location, &saved, analysis.summary);
        for fault in figures.shard_faults() {
            notify(&format!("error: {}: {fault}", location.folder.display()));
            self.any_shard_faults = true;
        }
        self.runs.push(GatheredRun { figures, ours: Some((info, analysis.detail)), restated });
        Ok(())
    }

    /// The shortest of a run's file name, its whole path, and its path with a number, that tells it from the others.
    pub fn names(&self) -> Vec<String> {
        let candidates = |GatheredRun { figures, .. }: &GatheredRun| {
            let path = figures.source.to_string_lossy().into_owned();
            let file =
                files::canonical(&figures.source).file_name().map(|name| name.to_string_lossy().into_owned());
            [file.unwrap_or_else(|| path.clone()), path].map(|name| match figures.tool {
                Tool::Tokometer => name,
                tool => format!("{name} ({tool})"),
            })
        };
        let all: Vec<_> = self.runs.iter().map(candidates).collect();
        let mut uses: HashMap<(usize, &String), usize> = HashMap::new();
        all.iter()
            .flat_map(|forms| forms.iter().enumerate())
            .for_each(|name| *uses.entry(name).or_default() += 1);
        let name = |(at, own): (usize, &[String; 2])| {
            let alone = |&form: &usize| uses[&(form, &own[form])] == 1;
            (0..2).find(alone).map_or_else(|| format!("{} #{}", own[1], at + 1), |form| own[form].clone())
        };
        all.iter().enumerate().map(name).collect()
    }
}

impl GatheredRun {
    pub fn view<'a>(&'a self, name: &'a str) -> RunView<'a> {
        let (info, detail) = self.ours.as_ref().map(|(info, detail)| (info, detail)).unzip();
        let started_ms =
            info.map(|info| info.origin_unix_ns / 1_000_000).or_else(|| self.figures.started_ms());
        RunView { name, summary: &self.figures.summary, detail, info, started_ms }
    }
}
