//! What a run would send and cost, worked out without the server.

use record::{Load, LoadUnit, Nanos};

use crate::checked::CheckedSpec;
use crate::disk::DiskNeed;
use crate::level::Level;
use crate::strategy::LoadPlan;

/// The figures leave out the chat template, the preflight requests and any warm-up.
#[derive(Debug, Clone, PartialEq)]
pub struct Estimate {
    /// The name of the arm that it is for, in a `versus` run.
    pub arm: Option<String>,
    pub urls: Vec<String>,
    /// The models as they were asked for. Empty means the server's only one.
    pub models: Vec<String>,
    /// The workload in one line.
    pub workload: String,
    /// What a search looks for. Its stages depend on the server, so there are none here.
    pub search: Option<String>,
    /// The stages that each model gets.
    pub stages: Vec<StageEstimate>,
    /// Over all stages and models; `None` if that depends on the server's speed.
    pub tokens: Option<Tokens>,
    pub token_budget: Option<u64>,
    /// Replies end by themselves, so their tokens are an upper bound.
    pub answers_freely: bool,
    /// From the prices, where they are given. For a search, the cost of the time is an upper bound.
    pub token_cost: Option<f64>,
    pub time_cost: Option<f64>,
    pub disk: DiskNeed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StageEstimate {
    /// In words.
    pub load: String,
    pub duration: Option<Nanos>,
    /// Its requests and their tokens; `None` if it sends as many as the server finishes.
    pub work: Option<(u64, Tokens)>,
    /// Its duration may end it before all of that work is done.
    pub may_end_sooner: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl Estimate {
    pub(crate) fn new(checked: &CheckedSpec, plan: &LoadPlan) -> Self {
        let (arms, search) = (&checked.spec.arms, plan.search_description(checked));
        let stages: Vec<_> =
            plan.known_levels(checked).iter().map(|level| StageEstimate::new(checked, level)).collect();

        let models = arms.models.len().max(1) as u64;
        let total = |count: fn(Tokens) -> u64| {
            let of_one_model =
                stages.iter().try_fold(0, |sum: u64, stage| Some(sum.saturating_add(count(stage.work?.1))));
            of_one_model.filter(|_| search.is_none()).map(|sum| sum.saturating_mul(models))
        };
        let tokens = total(|tokens| tokens.input).zip(total(|tokens| tokens.output));
        let tokens = tokens.map(|(input, output)| Tokens { input, output });
        let seconds = match plan {
            LoadPlan::Capacity { bounds, .. } => Some(bounds.budget.secs()),
            LoadPlan::Sweep(_) => None,
            LoadPlan::Fit { budget } => Some(budget.secs()),
            LoadPlan::Fixed(_) | LoadPlan::QuickLook => {
                stages.iter().map(|stage| Some(stage.duration?.secs())).sum()
            }
        };
        let token_cost = tokens.and_then(|Tokens { input, output }| {
            let priced = [
                (arms.prices.per_million_input_tokens, input),
                (arms.prices.per_million_output_tokens, output),
            ];
            priced
                .iter()
                .filter_map(|&(price, tokens)| Some(price? * tokens as f64 / 1e6))
                .reduce(|a, b| a + b)
        });
        Self {
            arm: checked.arm_name.clone(),
            urls: checked.urls(),
            models: arms.models.clone(),
            workload: checked.workload.description(),
            search,
            stages,
            tokens,
            token_budget: checked.spec.gates.token_budget,
            answers_freely: checked.has_free_output(),
            disk: DiskNeed::new(checked, plan),
            token_cost,
            time_cost: arms
                .prices
                .per_hour
                .zip(seconds)
                .map(|(price, seconds)| price * seconds * models as f64 / 3600.0),
        }
    }
}

impl StageEstimate {
    fn new(checked: &CheckedSpec, level: &Level) -> Self {
        let totals = checked.totals(level);
        let is_closed = matches!(level.load, Load::Concurrency(_));
        let work = totals.map(|totals| {
            (totals.requests, Tokens { input: totals.input_tokens, output: totals.output_tokens })
        });
        let duration = level.duration.filter(|_| is_closed || level.requests.is_none());
        Self {
            load: level
                .load
                .in_words_with(level.schedule.as_ref(), LoadUnit::of(checked.workload.has_turns())),
            duration: duration.or(totals.and_then(|totals| totals.span)),
            work,
            may_end_sooner: is_closed && level.duration.is_some(),
        }
    }
}
