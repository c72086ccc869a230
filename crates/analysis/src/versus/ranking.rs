//! Finds the best arm: the one with the most throughput within the targets, or without targets the quickest.

use itertools::Itertools;

use super::judge::Rules;
use super::stage::ArmStage;
use super::stopping::Look;
use crate::summary::{Change, Ranking, RankingOutcome, Verdict};
use crate::{Figure, Metric, Slo, Statistic};

const WAIT: Figure = Figure::Latency(Metric::E2e, Statistic::Mean);

/// The stages of all arms under one load.
pub(super) struct Group<'a> {
    pub stages: Vec<ArmStage<'a>>,
    pub look: Look,
}

/// A stage, with the position of its group.
type Entrant<'a> = (usize, ArmStage<'a>);

pub(super) fn rank(groups: &[Group], rules: &Rules) -> Ranking {
    let entrants = |position: usize| groups[position].stages.iter().map(move |stage| (position, *stage));
    let measured = || (0..groups.len()).flat_map(entrants).filter(|(_, stage)| stage.was_measured());
    if measured().unique_by(|(_, stage)| stage.name()).count() < 2 {
        return Ranking::default();
    }
    if Slo::of_run(rules.info).is_some() {
        let meets_targets = |(_, stage): &Entrant| stage.summary.slo.as_ref().is_some_and(|slo| slo.met);
        return within_targets(measured().filter(meets_targets).collect(), groups, rules);
    }
    let at_load = |position| quickest(measured().filter(|it| it.0 == position).collect(), groups, rules);
    let rankings: Vec<_> = (0..groups.len()).map(at_load).filter(|ranking| ranking.stage.is_some()).collect();
    let clear = || rankings.iter().filter(|ranking| ranking.outcome == RankingOutcome::Clear);
    let leader = |ranking: &Ranking| {
        measured()
            .find(|(_, stage)| Some(stage.summary.index) == ranking.stage)
            .map(|(_, stage)| stage.name())
    };
    let unclear = rankings.iter().rfind(|ranking| ranking.outcome == RankingOutcome::Unclear);
    match clear().next_back() {
        Some(_) if !clear().map(leader).all_equal() => {
            Ranking { outcome: RankingOutcome::DependsOnLoad, ..Ranking::default() }
        }
        last => last.or(unclear).or(rankings.last()).cloned().unwrap_or_default(),
    }
}

/// Each arm takes part with the load at which it did the most.
fn within_targets(mut entrants: Vec<Entrant>, groups: &[Group], rules: &Rules) -> Ranking {
    let has_tokens = entrants.iter().all(|(_, stage)| stage.value(Figure::OutputTokensPerS).is_some());
    let throughput = if has_tokens { Figure::OutputTokensPerS } else { Figure::RequestsPerS };
    sort_best_first(&mut entrants, throughput);
    let mut entrants: Vec<_> = entrants.into_iter().unique_by(|(_, stage)| stage.name()).collect();
    let Some(&(position, leader)) = entrants.first() else {
        return Ranking { outcome: RankingOutcome::NoneWithinTargets, ..Ranking::default() };
    };
    if entrants.len() == 1 {
        let outcome = RankingOutcome::OnlyOneWithinTargets;
        return Ranking { outcome, stage: Some(leader.summary.index), ..Ranking::default() };
    }
    let ranking = lead(&entrants, throughput, groups, rules);
    // Arms that keep up with the same arrivals have the same throughput.
    let load = &leader.summary.load;
    entrants.retain(|it| it.0 == position && load.concurrency.is_none() && it.1.summary.load == *load);
    let has_rival = entrants.iter().any(|(_, stage)| Some(stage.summary.index) == ranking.rival_stage);
    if ranking.outcome != RankingOutcome::Clear && has_rival {
        quickest(entrants, groups, rules)
    } else {
        ranking
    }
}

/// Ranks the arms of one group. An arm that fails more often than another cannot be the best, however quickly.
fn quickest(mut entrants: Vec<Entrant>, groups: &[Group], rules: &Rules) -> Ranking {
    let error_rate = |(_, stage): &Entrant| stage.summary.error_rate.unwrap_or(1.0);
    entrants.sort_by(|a, b| error_rate(a).total_cmp(&error_rate(b)));
    let [most_reliable, next, ..] = entrants[..] else { return Ranking::default() };
    let errors = |rival: Entrant| {
        rules.change(rival.1, most_reliable.1, Figure::ErrorRate, Some(groups[rival.0].look))
    };
    entrants
        .retain(|&entrant| entrant.1.summary.requests.ok > 0 && !errors(entrant).is_clearly(Verdict::Better));
    sort_best_first(&mut entrants, WAIT);
    match entrants[..] {
        [] => Ranking::default(),
        [only] => ranking(RankingOutcome::Clear, only, next, errors(next)),
        _ => lead(&entrants, WAIT, groups, rules),
    }
}

fn sort_best_first(entrants: &mut [Entrant], figure: Figure) {
    let sign = if figure.more_is_worse() { 1.0 } else { -1.0 };
    let badness = |(_, stage): &Entrant| stage.value(figure).map_or(f64::INFINITY, |value| sign * value);
    entrants.sort_by(|a, b| badness(a).total_cmp(&badness(b)));
}

/// The first of two or more `entrants`, against the first that it does not clearly beat, or else against the second.
fn lead(entrants: &[Entrant], figure: Figure, groups: &[Group], rules: &Rules) -> Ranking {
    let leader = entrants[0];
    let against = |rival: Entrant| {
        let look = (rival.0 == leader.0).then_some(groups[leader.0].look);
        let change = rules.change(rival.1, leader.1, figure, look);
        let outcome = match change.is_clearly(Verdict::Better) {
            true => RankingOutcome::Clear,
            false if change.is_within_threshold() => RankingOutcome::Tied,
            false => RankingOutcome::Unclear,
        };
        ranking(outcome, leader, rival, change)
    };
    let all: Vec<_> = entrants[1..].iter().copied().map(against).collect();
    all.iter().find(|ranking| ranking.outcome != RankingOutcome::Clear).unwrap_or(&all[0]).clone()
}

fn ranking(outcome: RankingOutcome, leader: Entrant, rival: Entrant, lead: Change) -> Ranking {
    let [stage, rival_stage] = [leader, rival].map(|(_, stage)| Some(stage.summary.index));
    Ranking { outcome, stage, rival_stage, lead: Some(lead) }
}
