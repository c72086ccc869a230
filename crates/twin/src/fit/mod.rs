//! Finds the model that explains some measured loads best, and how well it predicts each one without having seen it.

mod guess;
mod minimise;
mod parts;
mod replay;
mod search;
mod validation;

pub use parts::Part;
use record::TimedLoad;
use search::Search;
pub use search::fit_model;
pub use validation::validate;

use crate::file::{FORMAT, Known, Limit, Twin};
use crate::model::{Limits, UNLIMITED};
use crate::peaks::Peaks;

/// A twin without its description of the server. `stated` has the limits that the server gave.
///
/// `None` if there are too few requests to leave any out.
pub fn fit(loads: &[TimedLoad], stated: Limits<Option<u64>>) -> Option<Twin> {
    let parts = Part::split(loads)?;
    let model = fit_model(&parts, stated);
    let seen = parts.iter().map(|part| part.replay(&model).peaks).fold(Peaks::default(), Peaks::max);
    // The model's steps may be larger than the server's, where their size makes little difference.
    let step_tokens = Search::new(&Vec::from_iter(&parts))
        .smallest_step_tokens(&model)
        .unwrap_or(UNLIMITED)
        .min(seen.step_tokens);
    let used = Limits { slots: seen.batch, step_tokens, kv_tokens: seen.kv_tokens };
    let limits = Limits::from_fn(|name| match model.limits[name] {
        UNLIMITED => Limit { value: used[name], known: Known::AtLeast },
        value => {
            Limit { value, known: if stated[name] == Some(value) { Known::Stated } else { Known::Seen } }
        }
    });
    Some(Twin {
        format: FORMAT,
        step: model.step,
        prefill: model.prefill,
        prefix_cache: model.prefix_cache,
        limits,
        seen,
        validation: validation::leave_each_out(&parts, &model),
        ..Twin::default()
    })
}
