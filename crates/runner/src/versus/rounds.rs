//! Gives the arms their turns, round after round.

use analysis::versus::arm_order;
use record::{ArmOrder, LoadUnit, Nanos};

use super::arms::Arms;
use super::group::Group;
use super::plan::VersusPlan;
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::sink::Status;
use crate::stage::StageRunner;

const PROGRESS_INTERVAL: Nanos = Nanos::from_millis(5000);

/// `runs` has one context for each arm. Returns whether any arm ran to the end.
pub(crate) fn measure(runs: &[RunContext], plan: &VersusPlan, stages: &mut StageRunner) -> Result<bool> {
    stages.info.versus = Some(plan.info.clone());
    let (mut arms, order) = (Arms::new(runs, &plan.arms), plan.info.order);
    let loads: Vec<_> = plan.blocks.iter().copied().enumerate().collect();
    if order == ArmOrder::Restarted {
        runs[0].recorder.note(
            "servers that are started one at a time cannot be interleaved, so the arms run in repeats, in alternating \
             order",
        );
    } else {
        prepare_all(&mut arms, stages)?;
    }
    // A server is slow to start, so it gets all loads each time.
    for batch in loads.chunks(if order == ArmOrder::Restarted { loads.len() } else { 1 }) {
        if stages.is_over(&runs[0]) {
            break;
        }
        let mut groups: Vec<_> =
            batch.iter().map(|&(load, blocks)| Group::new(load, blocks, &arms, stages)).collect();
        let ran = run_rounds(&mut groups, order, &mut arms, stages);
        groups.into_iter().for_each(|group| group.close(&arms, stages));
        ran?;
    }
    Ok(arms.remaining().next().is_some())
}

/// Fails, before any load, if errors leave nothing to compare.
fn prepare_all(arms: &mut Arms, stages: &mut StageRunner) -> Result<()> {
    let positions = 0..arms.runs.len();
    for position in positions.clone() {
        if arms.runs[position].is_interrupted() {
            return Err(Error::Interrupted);
        }
        arms.prepare(position, stages)?;
    }
    let failed =
        positions.clone().find_map(|position| Some((arms.name(position), arms.error(position)?.clone())));
    match (arms.remaining().count(), failed) {
        (0 | 1, Some((name, mut error))) => {
            error.message_mut().into_iter().for_each(|message| *message = format!("arm {name}: {message}"));
            Err(error)
        }
        (0, None) => Err(Error::input("every arm was skipped")),
        _ => {
            positions.for_each(|position| note_failure(arms, position));
            Ok(())
        }
    }
}

fn note_failure(arms: &Arms, position: usize) {
    if let Some(error) = arms.error(position) {
        arms.runs[position].recorder.note(format_args!("{} is left out: {error}", arms.name(position)));
    }
}

fn run_rounds(
    groups: &mut [Group],
    order: ArmOrder,
    arms: &mut Arms,
    stages: &mut StageRunner,
) -> Result<()> {
    let (run, count) = (&arms.runs[0], arms.runs.len());
    let mut next_report = run.now();
    for round in 0.. {
        let mut open: Vec<_> = groups.iter_mut().filter(|group| !group.is_over()).collect();
        let remaining: Vec<_> =
            arm_order(count, round).filter(|at| arms.remaining().any(|it| it == *at)).collect();
        if open.is_empty() || remaining.is_empty() {
            break;
        }
        if round == 0 && order != ArmOrder::Restarted {
            remaining.iter().try_for_each(|&position| open[0].warm_up(position, arms, stages))?;
        }
        for turn in remaining.chunks(if order == ArmOrder::Together { count } else { 1 }) {
            if stages.is_over(run) {
                return Ok(());
            }
            let server =
                if order == ArmOrder::Restarted { Some(arms.prepare(turn[0], stages)?) } else { None };
            note_failure(arms, turn[0]);
            for group in &mut open {
                if stages.is_over(run) {
                    return Ok(());
                }
                if arms.ready(turn[0]).is_some() {
                    server.iter().try_for_each(|_| group.warm_up(turn[0], arms, stages))?;
                    group.send_block(turn, arms, stages)?;
                }
            }
        }
        open.iter_mut().for_each(|group| group.end_round());
        if run.now() >= next_report {
            next_report = run.now() + PROGRESS_INTERVAL;
            open.iter().for_each(|group| report_progress(group, round, arms));
        }
    }
    Ok(())
}

fn report_progress(group: &Group, round: u32, arms: &Arms) {
    let run = &arms.runs[0];
    let load = arms.plans[0].levels[group.load].load.in_words(LoadUnit::of(run.checked.workload.has_turns()));
    let (seconds, requests) = (run.now().secs(), group.requests_sent);
    let line = format!("{seconds:.0} s: {load}, round {}, {requests} requests over all arms", round + 1);
    run.recorder.status(Status::Progress(line));
}
