//! Runs one stage of a session: its warm-up, its load, and the watch on the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use driver::{Control, Event, Pace, Stage, drive};
use record::{Api, Conversation, Entry, Load, Nanos, Prompt, StageEnd, StagePlan, StageRecord, Stop};
use workload::{Cell, Settings};

use super::{Session, Subject};
use crate::exit::{Exit, OrExit, Result};
use crate::flags::bench::Warmup;

const FLUSH_EVERY: Nanos = Nanos::from_millis(500);
/// Connections are opened this long before an agreed start.
const BEFORE_START: Nanos = Nanos::from_millis(1000);
/// For a budget's estimate of text that nothing has counted.
const BYTES_PER_TOKEN: usize = 3;

/// One load, and how long it lasts.
#[derive(Debug, Clone)]
pub struct Level {
    pub load: Load,
    pub max_in_flight: Option<u32>,
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    pub cell: Cell,
    pub repeat: u32,
    /// How long after `--start-at` it starts.
    pub offset: Nanos,
    /// Its place in a search. A later trial draws its own arrivals and lengths, and needs no warm-up.
    pub trial: u64,
}

impl Level {
    /// A level that nothing ends yet.
    pub fn new(load: Load) -> Self {
        let (max_in_flight, requests, duration, cell, repeat, offset, trial) = Default::default();
        Self { load, max_in_flight, requests, duration, cell, repeat, offset, trial }
    }

    pub(super) fn plan(&self, index: usize, model: &str, api: Api, streamed: bool) -> StagePlan {
        let Self { load, max_in_flight, requests, duration, repeat, .. } = *self;
        StagePlan {
            index: index as u32,
            model: model.to_owned(),
            api,
            streamed,
            load,
            max_in_flight,
            requests,
            duration,
            input_tokens: self.cell.input_tokens.as_ref().map(ToString::to_string),
            output_tokens: self.cell.output_tokens.as_ref().map(ToString::to_string),
            repeat,
        }
    }
}

/// Follows a stage as it runs, and may end it early. It is called off the timing threads.
pub trait Judge {
    /// Sees the stage's own entries and its measured requests, in order.
    fn observe(&mut self, _entry: &Entry) {}

    /// Called many times a second, with the time on the run's clock.
    fn tick(&mut self, _now: Nanos, _control: &Control) {}
}

/// Lets the stage run its course.
impl Judge for () {}

impl Session<'_> {
    /// Runs `level` as the next stage.
    pub fn stage(&mut self, subject: &Subject, level: &Level, judge: &mut dyn Judge) -> Result<StageEnd> {
        let (config, settings) = (self.config, self.settings_for(subject, level));
        let encoder = &subject.stage.encoder;
        let drawn = Level { cell: config.workload.lengths(&settings), ..level.clone() };
        let model = &subject.stage.model;
        let plan = drawn.plan(self.info.stages.len(), &self.shown(model), encoder.api, encoder.stream);
        let stage = Stage {
            index: plan.index,
            pace: match level.load {
                Load::Concurrency(streams) => Pace::Closed { streams: config.share(streams) },
                _ => Pace::Open { max_in_flight: level.max_in_flight.map(|limit| config.share(limit)) },
            },
            duration: level.duration,
            not_before: self.info.start_at.map_or(Nanos::ZERO, |start| start + level.offset),
            ..subject.stage.clone()
        };
        let recorder = Arc::clone(self.recorder());
        let mut record = StageRecord { plan, started: self.now(), end: None, error: None };
        self.info.stages.push(record.clone());
        self.folder.write_info(&self.info).or_exit(Exit::Failed)?;
        if let Some(rows) =
            config.workload.rows().filter(|_| level.duration.is_none()).and(config.workload.totals(&settings))
        {
            recorder.live.expect_requests(stage.index, settings.shard.share(rows.requests));
        }

        if let Some((requests, duration)) = self.warmup().filter(|_| level.trial == 0) {
            recorder.record(&Entry::Stage(record.clone()));
            let stage = Stage { warmup: true, duration, not_before: Nanos::ZERO, ..stage.clone() };
            self.send(
                subject,
                &stage,
                Settings { warmup: true, requests, duration, ..settings.clone() },
                None,
                &mut (),
            )?;
        }
        while self.now() + BEFORE_START < stage.not_before && !self.is_over() {
            std::thread::sleep(Duration::from_millis(20));
        }
        let sink = Arc::clone(&recorder);
        let sink: Arc<dyn Fn(Entry) + Send + Sync> = Arc::new(move |entry| sink.record(&entry));
        recorder.record(&Entry::Stage(record.clone()));
        let watches =
            side_by_side(&self.watchers, |watcher| watcher.begin(stage.index, model, Arc::clone(&sink)));
        let end = self.send(subject, &stage, settings, Some(&mut record), judge);
        side_by_side(watches, |watch| watch.finish());

        record.end = end.as_ref().ok().copied();
        let entry = Entry::Stage(record.clone());
        recorder.record(&entry);
        judge.observe(&entry);
        self.info.stages[stage.index as usize] = record;
        end
    }

    fn warmup(&self) -> Option<(Option<u64>, Option<Nanos>)> {
        match self.config.flags.pacing.warmup? {
            Warmup::Requests(count) => (count > 0).then_some((Some(count), None)),
            Warmup::For(duration) => (!duration.is_zero()).then(|| (None, Some(duration.into()))),
        }
    }

    /// Drives one load to its end. `record` learns when its clock started.
    fn send(
        &mut self,
        subject: &Subject,
        stage: &Stage,
        settings: Settings,
        mut record: Option<&mut StageRecord>,
        judge: &mut dyn Judge,
    ) -> Result<StageEnd> {
        let (recorder, control) = (Arc::clone(self.recorder()), Control::new(Arc::clone(&self.interrupted)));
        let budget =
            self.config.flags.gates.token_budget.map_or(u64::MAX, |total| settings.shard.share(total));
        let spent = || recorder.spent.load(Ordering::Relaxed);
        let (mut left, cut) = (budget.saturating_sub(spent()), AtomicBool::new(false));
        let conversations = self.config.workload.stream(settings).take_while(|conversation| {
            let rest = left.checked_sub(most_tokens(conversation, subject, self.config.limits.choices));
            cut.store(rest.is_none(), Ordering::Relaxed);
            rest.map(|rest| left = rest).is_some()
        });
        self.halted.into_iter().for_each(|reason| control.drain(reason));

        let (mut started, mut flushed) = (Nanos::ZERO, self.now());
        let driven = drive(stage, conversations, self.clock, &control, |event| {
            let entry = match event {
                Event::Started { at, .. } => {
                    started = at;
                    record.as_mut().map(|record| {
                        record.started = at;
                        Entry::Stage(record.clone())
                    })
                }
                Event::Sent { plan, due, at } => Some(Entry::Sent { plan, due, at }),
                Event::Finished(finished) => Some(recorder.complete(*finished, subject.idle_gap)),
                Event::Tick => {
                    judge.tick(self.now(), &control);
                    None
                }
            };
            if let Some(entry) = &entry {
                recorder.record(entry);
                judge.observe(entry);
            }
            if spent() > budget {
                control.drain(Stop::TokenBudget);
            }
            if self.now() - flushed >= FLUSH_EVERY {
                flushed = self.now();
                recorder.journal.flush().unwrap_or_else(|_| control.cancel(Stop::StorageFailed));
            }
        });
        let mut end = driven.or_exit(Exit::Failed)?;
        let ran_its_time = stage.duration.is_some_and(|duration| end.at - started >= duration);
        if end.stop == Stop::Done && cut.into_inner() && !ran_its_time {
            end.stop = Stop::TokenBudget;
        }
        if recorder.journal.flush().is_err() {
            end.stop = Stop::StorageFailed;
        }
        if self.halted.is_none() && matches!(end.stop, Stop::TokenBudget | Stop::StorageFailed) {
            self.halted = Some(end.stop);
            self.notice(match end.stop {
                Stop::TokenBudget => {
                    format!("note: the run stops at its token budget, with {} of {budget} used", spent())
                }
                _ => "the run stops, as its records can no longer be saved".into(),
            });
        }
        Ok(end)
    }
}

/// So that replicas whose pages hang cost one wait, not one each.
fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

/// The most tokens that a conversation is expected to use, with the history that each turn carries.
fn most_tokens(conversation: &Conversation, subject: &Subject, choices: u32) -> u64 {
    let (mut history, mut total) = (0, 0);
    for turn in &conversation.turns {
        let estimate = || match &turn.prompt {
            Prompt::Messages(messages) => {
                messages.iter().map(|message| message.text.len()).sum::<usize>() / BYTES_PER_TOKEN
            }
            Prompt::Batch(texts) => texts.iter().map(String::len).sum::<usize>() / BYTES_PER_TOKEN,
            Prompt::Ids(ids) => ids.len(),
        };
        let output = turn.output_tokens.or(subject.stage.encoder.default_cap).unwrap_or(0);
        history += turn.input_tokens.map_or_else(|| estimate() as u64, u64::from)
            + u64::from(subject.template_tokens)
            + u64::from(output) * u64::from(choices);
        total = history.saturating_add(total);
    }
    total
}
