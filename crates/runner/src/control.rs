//! Resets the server's cache and runs its profiler, where the user has asked for that.

use inspect::control::{self, Action};
use net::ServerClient;
use record::Engine;

use crate::context::RunContext;
use crate::error::{Error, Result};

/// Refuses, before any load, a server that has no routes for what is asked.
pub(crate) fn check(run: &RunContext, engine: Engine) -> Result<()> {
    let asked = run.checked.spec.arms.control;
    let flags = [(asked.reset_cache, "--reset-cache"), (asked.profiled_stage.is_some(), "--engine-profiler")];
    flags.into_iter().filter(|(is_given, _)| *is_given).try_for_each(|(_, flag)| {
        control::check_support(engine).map_err(|error| Error::Input(format!("{flag}: {error}")))
    })
}

/// Empties the cache of every replica, if that is asked for.
pub(crate) fn reset_cache(run: &RunContext, engine: Engine) -> Result<()> {
    let mut replicas = run.checked.access.replicas().filter(|_| run.checked.spec.arms.control.reset_cache);
    replicas
        .try_for_each(|replica| control::perform(Action::ResetCache, replica, engine))
        .map_err(|error| Error::Input(format!("--reset-cache: {error}")))
}

/// The profilers that run. Dropping it stops them, however the stage ends.
pub(crate) struct Profilers<'a> {
    run: &'a RunContext<'a>,
    engine: Engine,
    started: Vec<&'a ServerClient>,
}

impl<'a> Profilers<'a> {
    pub fn start(run: &'a RunContext<'a>, engine: Engine) -> Result<Self> {
        let mut profilers = Self { run, engine, started: Vec::new() };
        for replica in run.checked.access.replicas() {
            control::perform(Action::StartProfiler, replica, profilers.engine)
                .map_err(|error| Error::Input(format!("--engine-profiler: {error}")))?;
            profilers.started.push(replica);
        }
        Ok(profilers)
    }
}

impl Drop for Profilers<'_> {
    fn drop(&mut self) {
        for replica in &self.started {
            self.run.recorder.note(match control::perform(Action::StopProfiler, replica, self.engine) {
                Ok(()) => {
                    format!("the profiler of {} has stopped; its trace is on that server", replica.endpoint)
                }
                Err(error) => format!("a profiler may still be running: {error}"),
            });
        }
    }
}
