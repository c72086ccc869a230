//! The classes of a mix that have a model, an API or targets of their own.

use analysis::{Figure, Metric, Slo};

use crate::error::{Result, require};
use crate::spec::{ClassSettings, RunSpec};

/// Checks the classes' settings. Where every class has its own of something, the run needs none: it takes the first
/// class's model and API, and has no targets.
pub(crate) fn fill_in_defaults(spec: &mut RunSpec) -> Result<()> {
    let (classes, own) = (&spec.workload.classes, &spec.workload.class_settings);
    for (name, settings) in own {
        let count = classes.iter().filter(|class| class.name.as_ref() == Some(name)).count();
        require!(
            count == 1,
            "a class with its own model, api or slo needs a name of its own; {count} are named {name}"
        );
        let mut targets = settings.slo.iter().flat_map(|slo| &slo.targets);
        require!(
            !targets.any(|target| matches!(target.figure, Figure::Latency(Metric::Itl, _))),
            "[[mix]] {name}: gaps between chunks are not kept for each class; limit tpot or longest_stall instead"
        );
    }
    let all: Vec<_> = classes.iter().map(|class| own.get(class.name.as_ref()?)).collect();
    let of_all =
        |has: fn(&ClassSettings) -> bool| all[0].filter(|_| all.iter().all(|it| it.is_some_and(has)));
    if spec.arms.models.is_empty() {
        spec.arms.models.extend(of_all(|it| it.model.is_some()).and_then(|first| first.model.clone()));
    }
    spec.arms.request.api =
        spec.arms.request.api.or(of_all(|it| it.api.is_some()).and_then(|first| first.api));
    spec.gates.slo.take_if(|_| of_all(|it| it.slo.is_some()).is_some());
    Ok(())
}

/// A run of each class alone whose model or API is not the run's. One without a model of its own is given the run's
/// once that is known.
pub(crate) fn own_specs(spec: &RunSpec) -> Vec<(String, RunSpec)> {
    let of_class = |(name, settings): (&String, &ClassSettings)| {
        let mut own = spec.clone();
        own.arms.request.api = settings.api.or(spec.arms.request.api);
        own.arms.models = settings.model.clone().map_or(own.arms.models, |model| vec![model]);
        let differs = own.arms != spec.arms;
        own.arms.models.retain(|_| settings.model.is_some());
        own.workload.classes.retain(|class| class.name.as_ref() == Some(name));
        // The run's own targets also take replies that are not streamed, if other classes' are.
        own.gates.slo = None;
        differs.then(|| (name.clone(), own))
    };
    spec.workload.class_settings.iter().filter_map(of_class).collect()
}

/// The classes that have targets of their own, by name.
pub(crate) fn own_targets(spec: &RunSpec) -> impl Iterator<Item = (&str, Slo)> {
    spec.workload
        .class_settings
        .iter()
        .filter_map(|(name, settings)| Some((name.as_str(), settings.slo.clone()?)))
}
