//! The search for a model. It tries each variant and limit with its own best step times, and keeps what explains the
//! loads best.

use super::guess::{self, Ceilings};
use super::minimise::minimise;
use super::parts::Part;
use crate::model::{LimitName, Limits, Model, Prefill, StepTimes, UNLIMITED};

/// How many evaluations of the loss tune the times: to judge a variant, and to settle on one.
const TRY_EVALUATIONS: usize = 90;
const SETTLE_EVALUATIONS: usize = 240;
/// How far the logarithm of each time is first moved. The two main times are known best.
const SPREAD: [f64; StepTimes::COUNT] = [-0.15, -0.2, 0.9, 0.9, 0.9, 0.6, 0.9];
/// A time stays within this distance of its first guess, in logarithms.
const MAX_LOG_DISTANCE: f64 = 9.0;
/// What the square of that distance adds to the loss, for a time above its guess.
const GROWTH_COST: f64 = 3e-4;
/// A limit must lower the loss by this share, and by `MIN_GAIN`.
const MIN_GAIN_SHARE: f64 = 0.05;
const MIN_GAIN: f64 = 0.002;
const FIRST_STEP_TOKENS: u64 = 2048;
const STEP_TOKENS: [u64; 9] = [64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384];

#[derive(Clone, Copy)]
struct Scored {
    model: Model,
    loss: f64,
}

impl Scored {
    fn clearly_beats(&self, other: &Self) -> bool {
        self.loss * (1.0 + MIN_GAIN_SHARE) + MIN_GAIN < other.loss
    }
}

pub(super) struct Search<'a> {
    parts: &'a [&'a Part<'a>],
    guess: StepTimes,
}

/// The model that explains `parts` best. A stated limit is kept unless the loads clearly show a lower one.
pub fn fit_model(parts: &[Part], stated: Limits<Option<u64>>) -> Model {
    let parts: Vec<_> = parts.iter().collect();
    let (search, most) = (Search::new(&parts), guess::ceilings(&parts));
    let unbound = Limits::from_fn(|name| stated[name].unwrap_or(UNLIMITED).max(1));

    let mut best = search.first_model(unbound, most);
    for _ in 0..2 {
        let budgets = STEP_TOKENS
            .into_iter()
            .filter(|&tokens| tokens < unbound.step_tokens)
            .chain([unbound.step_tokens]);
        best =
            search.best_of(best, budgets.map(|tokens| best.model.with_limit(LimitName::StepTokens, tokens)));
        best = search.best_of(best, search.variants(best.model));
        best = search.with_best_slots(best, most.batch, unbound.slots);
        best = search.with_best_cache(best, most.kv_tokens, unbound.kv_tokens);
        best = search.tune(best.model, SETTLE_EVALUATIONS);
    }
    for &name in LimitName::ALL {
        if best.model.limits[name] != unbound[name] {
            let without = search.tune(best.model.with_limit(name, unbound[name]), SETTLE_EVALUATIONS);
            best = if best.clearly_beats(&without) { best } else { without };
        }
    }
    search.tune(best.model, SETTLE_EVALUATIONS).model
}

impl<'a> Search<'a> {
    pub fn new(parts: &'a [&'a Part<'a>]) -> Self {
        Self { parts, guess: guess::step_times(parts, false) }
    }

    /// Fits the times of `model` anew, from a start that owes nothing to them.
    pub fn refit_times(&self, model: &Model) -> Model {
        let start = Model { step: StepTimes { overlap: model.step.overlap, ..self.guess }, ..*model };
        (0..3).fold(start, |model, _| self.tune(model, SETTLE_EVALUATIONS).model)
    }

    /// The smallest budget for a step that explains the loads about as well as `model` does.
    pub fn smallest_step_tokens(&self, model: &Model) -> Option<u64> {
        let best = self.score(*model);
        let with = |tokens| self.tune(model.with_limit(LimitName::StepTokens, tokens), TRY_EVALUATIONS);
        STEP_TOKENS.into_iter().find(|&tokens| !best.clearly_beats(&with(tokens)))
    }

    /// Each load weighs the same. A time that the loads say nothing of would drift without end, so growth has a cost.
    fn score(&self, model: Model) -> Scored {
        let misfit = self.parts.iter().map(|part| part.loss(&model)).sum::<f64>() / self.parts.len() as f64;
        let growth = |(time, guess): (f64, f64)| (time / guess).ln().max(0.0).powi(2);
        let growth: f64 = model.step.each().into_iter().zip(self.guess.each()).map(growth).sum();
        Scored { model, loss: misfit + GROWTH_COST * growth }
    }

    fn tune(&self, model: Model, evaluations: usize) -> Scored {
        let with_times = |logarithms: &[f64; StepTimes::COUNT]| {
            let mut step = model.step;
            for ((time, logarithm), guess) in
                step.each_mut().into_iter().zip(logarithms).zip(self.guess.each())
            {
                *time = logarithm.clamp(guess.ln() - MAX_LOG_DISTANCE, guess.ln() + MAX_LOG_DISTANCE).exp();
            }
            Model {
                step: StepTimes { base_ms: step.base_ms.max(self.guess.base_ms / 10.0), ..step },
                ..model
            }
        };
        let (found, loss) = minimise(model.step.each().map(f64::ln), SPREAD, evaluations, |it| {
            self.score(with_times(it)).loss
        });
        Scored { model: with_times(&found), loss }
    }

    /// The best of `so_far` and of `others`, each with its times tuned.
    fn best_of(&self, so_far: Scored, others: impl Iterator<Item = Model>) -> Scored {
        // A limit that no step reaches changes nothing, and needs no tuning of its own.
        let mut tried: Vec<Scored> = Vec::new();
        for other in others.map(|model| self.score(model)).chain([so_far]) {
            if tried.iter().all(|known| known.loss != other.loss) {
                tried.push(other);
            }
        }
        lowest(in_parallel(&tried, |other| self.tune(other.model, TRY_EVALUATIONS))).unwrap_or(so_far)
    }

    /// Which of the slots and the cache made requests wait decides all else, so each is tried from the first guess.
    fn first_model(&self, unbound: Limits<u64>, most: Ceilings) -> Scored {
        let step_tokens =
            if unbound.step_tokens == UNLIMITED { FIRST_STEP_TOKENS } else { unbound.step_tokens };
        let free = Model {
            step: self.guess,
            prefill: Prefill::Chunked,
            limits: Limits { step_tokens, ..unbound },
            prefix_cache: true,
        };
        let by_slots = |model: Model| model.with_limit(LimitName::Slots, most.batch.min(unbound.slots));
        let by_cache =
            |model: Model| model.with_limit(LimitName::KvTokens, most.kv_tokens.min(unbound.kv_tokens));
        let bound = [free, by_slots(free), by_cache(free), by_slots(by_cache(free))];
        let overlapping =
            bound.map(|model| Model { step: StepTimes { overlap: true, ..model.step }, ..model });
        let tuned =
            in_parallel(&[bound, overlapping].concat(), |&model| self.tune(model, 2 * TRY_EVALUATIONS));
        lowest(tuned).unwrap_or_else(|| self.score(free))
    }

    fn variants(&self, model: Model) -> impl Iterator<Item = Model> {
        let prefills = Prefill::ALL.iter().map(move |&prefill| Model { prefill, ..model });
        let step = StepTimes { overlap: !model.step.overlap, ..model.step };
        let shares =
            self.parts.iter().flat_map(|part| part.requests()).any(|request| request.shared_tokens > 0);
        prefills
            .chain([Model { step, ..model }])
            .chain(shares.then_some(Model { prefix_cache: !model.prefix_cache, ..model }))
    }

    /// Requests that are in prefill hold slots too, so the limit may lie above the most that were decoding.
    fn with_best_slots(&self, best: Scored, seen: u64, unbound: u64) -> Scored {
        let slots = [
            unbound,
            seen.next_power_of_two(),
            seen.next_multiple_of(8),
            seen,
            seen + 1,
            seen.saturating_sub(1),
        ];
        self.best_of(
            best,
            slots.into_iter().map(|slots| best.model.with_limit(LimitName::Slots, slots.min(unbound))),
        )
    }

    /// Preempted requests look like running ones, so the limit may also lie below the most that was seen.
    fn with_best_cache(&self, best: Scored, seen: u64, unbound: u64) -> Scored {
        let scan = |model: Model, around: u64, step: f64| {
            let tokens = |steps: i32| ((around as f64 * (1.0 + step).powi(steps)) as u64).min(unbound);
            lowest((-10..=10).map(|steps| self.score(model.with_limit(LimitName::KvTokens, tokens(steps)))))
                .unwrap_or(best)
        };
        let coarse = self.best_of(best, [scan(best.model, seen, 0.025).model].into_iter());
        match coarse.model.limits.kv_tokens {
            tokens if tokens == unbound => coarse,
            tokens => lowest([coarse, scan(coarse.model, tokens, 0.003)]).unwrap_or(coarse),
        }
    }
}

/// The first of those with the lowest loss.
fn lowest(candidates: impl IntoIterator<Item = Scored>) -> Option<Scored> {
    candidates.into_iter().min_by(|a, b| a.loss.total_cmp(&b.loss))
}

/// `work` on each item, each on a thread of its own. There are never more than a dozen.
pub(super) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
