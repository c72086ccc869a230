//! Asks a server what it is, and sets up the reading of its metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use inspect::discovery::{Discovery, DiscoveryError, DiscoveryErrorKind, discover_with_notes};
use inspect::watch::{self, Watcher};
use net::{Clock, ServerClient};
use record::Target;

use crate::access::Access;
use crate::checked::CheckedSpec;
use crate::error::{Error, Result};
use crate::recorder::Recorder;
use crate::redactor::Redactor;
use crate::spec::ServerSpec;

/// What a server says of itself, with keys hidden.
pub struct Probe {
    pub url: String,
    pub target: Target,
}

/// Asks the first of the server's URLs what it is. No load is sent, and nothing is saved.
pub fn probe(spec: &ServerSpec, notify: impl Fn(&str)) -> Result<Probe> {
    let mut redactor = Redactor::default();
    let access = Access::new(spec, None, &mut redactor)?;
    let notify = |notice: &str| notify(&redactor.redacted(notice));
    let mut findings = discover(&access, spec.wait, &AtomicBool::new(false), notify)
        .map_err(|error| Error::Unreachable(redactor.redacted(error)))?;
    redactor.redact_target(&mut findings.target);
    findings.notes.iter().for_each(|note| notify(note));
    Ok(Probe { url: redactor.redacted(&access.first().endpoint), target: findings.target })
}

/// Asks the first replica what it is, and asks again if it turns out to want a key that was withheld.
fn discover(
    access: &Access,
    wait: Duration,
    stop: &AtomicBool,
    notify: impl Fn(&str),
) -> Result<Discovery, DiscoveryError> {
    let ask = || discover_with_notes(wait, stop, access.first(), access.management.as_ref());
    let first = ask();
    let asks_for_key = first
        .as_ref()
        .map_or_else(|error| error.kind == DiscoveryErrorKind::KeyRefused, |it| it.asks_for_key);
    let Some(notice) = asks_for_key.then(|| access.release_key(0)).flatten() else { return first };
    notify(&notice);
    ask()
}

/// A server that has been identified.
#[derive(Clone)]
pub(crate) struct Server {
    /// As it describes itself. Requests are made from this, so its keys are not hidden.
    pub target: Target,
    /// One for each replica whose metrics are read.
    pub watchers: Arc<[Watcher]>,
}

impl Server {
    pub fn discover(
        checked: &CheckedSpec,
        clock: Clock,
        interrupted: &AtomicBool,
        recorder: &Recorder,
    ) -> Result<Self> {
        let (arms, access) = (&checked.spec.arms, &checked.access);
        let findings = discover(access, arms.server.wait, interrupted, |notice| recorder.note(notice))
            // With a model's name the run can do without the list, and lets its preflight requests decide.
            .or_else(|error| if arms.models.is_empty() { Err(error) } else { error.downgrade_to_note() })
            .map_err(|error| match interrupted.load(Ordering::SeqCst) {
                true => Error::Interrupted,
                false => Error::unreachable(error),
            })?;
        findings.notes.iter().for_each(|note| recorder.note(note));
        Ok(Self { watchers: watchers(checked, &findings.target, clock).into(), target: findings.target })
    }
}

/// The first replica's watcher also reads the pages that the user named.
fn watchers(checked: &CheckedSpec, target: &Target, clock: Clock) -> Vec<Watcher> {
    let (metrics, usual) = (&checked.spec.arms.metrics, watch::Options::default());
    // Every shard would read the same counters, and drain the same timings.
    if metrics.disabled || checked.shard().index > 0 {
        return Vec::new();
    }
    let options = watch::Options {
        interval: metrics.scrape_interval.unwrap_or(usual.interval),
        clock_tolerance: metrics.clock_tolerance.unwrap_or(usual.clock_tolerance),
    };
    let (mut management, mut pages) = (checked.access.management.clone(), checked.metrics_urls.clone());
    let watcher = |replica: &ServerClient| {
        Watcher::new(replica.clone(), management.take(), target, std::mem::take(&mut pages), clock, options)
    };
    checked.access.replicas().map(watcher).collect()
}
