//! Loads as plain numbers, for the arithmetic of a search.

use record::Load;

/// A load as one number.
pub(super) fn level(load: Load) -> f64 {
    match load {
        Load::Concurrency(streams) => streams.into(),
        Load::Rate { rate, .. } => rate,
        Load::Replay => 0.0,
    }
}

/// Three significant digits, as a person would type a load.
pub(super) fn rounded(load: f64) -> f64 {
    format!("{load:.2e}").parse().unwrap_or(load)
}
