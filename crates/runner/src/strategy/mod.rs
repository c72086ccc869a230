//! The ways to choose a run's stages. Each file has one [`Strategy`].

mod capacity;
mod fit;
mod fixed;
mod interface;
mod quick;
mod sweep;

use analysis::search::SearchSettings;
use protocol::Unit;
use record::{Nanos, Search};

pub(crate) use self::interface::Strategy;
use crate::arm::Arm;
use crate::checked::CheckedSpec;
use crate::error::Result;
use crate::fittable;
use crate::level::Level;
use crate::spec::{StageLength, StrategySpec};

/// A checked [`StrategySpec`], from which each arm gets its own strategy.
pub(crate) enum LoadPlan {
    /// Never empty.
    Fixed(Vec<Level>),
    QuickLook,
    Sweep(StageLength),
    Fit {
        budget: Nanos,
    },
    Capacity {
        bounds: SearchSettings,
        demand: Option<f64>,
        demand_in_requests: bool,
    },
}

impl LoadPlan {
    /// A sharded run of several stages gets a shorter drain period in `checked`.
    pub fn new(checked: &mut CheckedSpec) -> Result<Self> {
        match checked.spec.load.strategy.clone() {
            StrategySpec::Fixed(spec) => {
                Ok(fixed::levels(checked, &spec)?.map_or(Self::QuickLook, Self::Fixed))
            }
            StrategySpec::Sweep(length) => sweep::check(checked).map(|()| Self::Sweep(length)),
            StrategySpec::Fit { budget } => Ok(Self::Fit { budget: fit::check(checked, budget)? }),
            StrategySpec::Capacity(spec) => {
                let (demand, demand_in_requests) = (spec.demand, spec.demand_in_requests);
                Ok(Self::Capacity { bounds: capacity::bounds(checked, &spec)?, demand, demand_in_requests })
            }
        }
    }

    /// Refuses an arm that its load would be wasted on.
    pub fn check_arm(&self, arm: &Arm) -> Result<()> {
        match self {
            Self::Fit { .. } => {
                let encoder = &arm.stage.encoder;
                fittable::check_server(
                    &arm.server.target,
                    encoder.options.stream && encoder.descriptor().unit == Unit::Tokens,
                )
            }
            _ => Ok(()),
        }
    }

    pub fn strategy(&self, checked: &CheckedSpec, arm: &Arm) -> Box<dyn Strategy> {
        match self {
            Self::Fixed(levels) => Box::new(fixed::Fixed::new(levels.clone())),
            Self::Fit { budget } => Box::new(fit::Fit::new(arm, *budget)),
            Self::QuickLook => Box::new(quick::QuickLook::new(checked, arm)),
            Self::Sweep(length) => Box::new(sweep::Sweep::new(checked, *length)),
            Self::Capacity { bounds, .. } => Box::new(capacity::Capacity::new(checked, *bounds)),
        }
    }

    /// The levels that are known before the server is asked; none for a search.
    pub fn known_levels(&self, checked: &CheckedSpec) -> Vec<Level> {
        match self {
            Self::Fixed(levels) => levels.clone(),
            Self::QuickLook => quick::levels(checked).collect(),
            Self::Sweep(_) | Self::Fit { .. } | Self::Capacity { .. } => Vec::new(),
        }
    }

    /// What `run.json` saves, so that the analysis can draw the search's conclusion.
    pub fn search(&self) -> Option<Search> {
        match *self {
            Self::Fixed(_) | Self::QuickLook | Self::Fit { .. } => None,
            Self::Sweep(_) => Some(Search::Sweep),
            Self::Capacity { bounds, demand, demand_in_requests } => Some(Search::Capacity {
                by: bounds.by,
                demand,
                demand_in_requests,
                session_steps: Some(bounds.session_steps),
            }),
        }
    }

    /// What a search looks for, in words.
    pub fn search_description(&self, checked: &CheckedSpec) -> Option<String> {
        match self {
            Self::Fixed(_) | Self::QuickLook | Self::Fit { .. } => None,
            Self::Sweep(_) => Some(sweep::description(checked)),
            Self::Capacity { bounds, .. } => Some(capacity::description(checked, bounds)),
        }
    }
}
