//! Fits a twin to saved runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use analysis::Summary;
use record::{Entry, Exchange, Outcome, RunInfo, Scrape, TimedLoad, TimedRequest};
use store::{RunLocation, SavedRun};
use twin::{Limits, Twin};

use super::load::load;
use crate::error::{Error, Result, require};
use crate::fittable;

/// More loads than this are thinned out.
const MAX_LOADS: usize = 10;
/// A stage is left out if more than this share of its requests failed.
const MAX_ERROR_RATE: f64 = 0.2;
/// With less between the longest and the shortest prompt, prefill cannot be told from a request's overhead.
const MIN_LENGTH_FACTOR: f64 = 1.25;
/// More than a fit replays of one stage.
const MAX_REQUESTS_READ: u64 = 10_000;

#[derive(Debug, Clone, Default)]
pub struct FitOptions {
    /// The model to fit, where the runs have several.
    pub model: Option<String>,
    /// A prefix that all prompts share, and that the records do not show.
    pub prefix_tokens: Option<u32>,
}

/// The twin may still be too far off: see [`Twin::describes_server`].
pub fn fit(locations: &[PathBuf], options: &FitOptions, notify: impl Fn(&str)) -> Result<Twin> {
    let (mut loads, mut ours, mut scraped_kv_tokens) = (Vec::new(), Vec::new(), None);
    for location in locations {
        match RunLocation::find(location).map_err(Error::input)? {
            Some(run) => {
                let (info, analysis) = load(location, &notify)?;
                fittable::check_run(&info, &analysis.summary)?;
                require!(
                    info.versus.is_none(),
                    "{}: its arms took turns; give a plain run of one",
                    location.display()
                );
                require!(
                    !analysis.summary.predicted,
                    "{}: is a prediction, and no measurement",
                    location.display()
                );
                let (own, kv_tokens) =
                    read_loads(&run, &info, &analysis.summary, &notify).map_err(Error::input)?;
                loads.extend(own);
                scraped_kv_tokens = scraped_kv_tokens.or(kv_tokens);
                ours.push(info);
            }
            None => loads.extend(of_other_tool(location)?),
        }
    }
    let model = choose_model(&mut loads, options.model.as_deref())?;
    for request in loads.iter_mut().flat_map(|load| &mut load.requests) {
        request.shared_tokens = request.shared_tokens.max(options.prefix_tokens.unwrap_or(0));
    }
    if loads.len() > MAX_LOADS {
        notify(&format!(
            "note: of {} loads, {MAX_LOADS} are used, from the lightest to the heaviest",
            loads.len()
        ));
        loads = thin_out(loads);
    }

    let lengths =
        || loads.iter().flat_map(|load| &load.requests).map(|request| f64::from(request.input_tokens));
    if lengths().fold(0.0, f64::max) < MIN_LENGTH_FACTOR * lengths().fold(f64::INFINITY, f64::min) {
        notify("warning: all prompts have about one length, so predictions for other lengths may be far off");
    }

    let info = ours.iter().find(|info| info.preflight.contains_key(&model));
    let listed = info.and_then(|info| info.target.models.iter().find(|listed| listed.id == model));
    let stated = |keys: &[&str]| {
        keys.iter().find_map(|key| listed?.meta.get(*key)?.as_u64()).filter(|&value| value > 0)
    };
    let limits = Limits {
        slots: listed.and_then(|listed| listed.max_concurrency).filter(|&slots| slots > 0),
        step_tokens: stated(&["chunked_prefill_size"]),
        kv_tokens: stated(&["kv_cache_tokens", "max_total_num_tokens"]).or(scraped_kv_tokens),
    };
    let twin =
        twin::fit(&loads, limits).ok_or_else(|| Error::input("a fit needs at least six streamed replies"))?;
    Ok(Twin {
        engine: info.map(|info| info.target.engine).unwrap_or_default(),
        simulated: ours.iter().any(|info| info.target.simulated),
        context_tokens: listed.and_then(|listed| listed.context_tokens?.try_into().ok()),
        template_tokens: info.and_then(|info| info.preflight[&model].template_tokens).unwrap_or(0),
        model,
        ..twin
    })
}

fn of_other_tool(location: &Path) -> Result<Vec<TimedLoad>> {
    let in_folder = location.join("profile_export.jsonl");
    store::timed_loads(if in_folder.is_file() { &in_folder } else { location }).map_err(Error::input)
}

/// The run's loads, and the size of the KV cache if the server's metrics state it.
fn read_loads(
    run: &RunLocation,
    info: &RunInfo,
    summary: &Summary,
    notify: impl Fn(&str),
) -> store::Result<(Vec<TimedLoad>, Option<u64>)> {
    let mut kv_tokens = None;
    let (mut saved, mut by_stage) = (SavedRun::open(run)?, BTreeMap::<u32, Vec<TimedRequest>>::new());
    while let Some(entry) = saved.next_entry()? {
        if let (Entry::Scrape(Scrape { samples: Ok(page), .. }), None) = (&entry, kv_tokens) {
            kv_tokens = inspect::metrics::stated_kv_tokens(page);
        }
        let Entry::Request(exchange) = entry else { continue };
        let plan = &exchange.request.plan;
        let template = info
            .stages
            .get(plan.stage as usize)
            .and_then(|it| info.preflight.get(&it.plan.model)?.template_tokens);
        if !plan.warmup && plan.index < MAX_REQUESTS_READ {
            by_stage.entry(plan.stage).or_default().extend(timed(&exchange, template.unwrap_or(0)));
        }
    }
    let loads = summary.stages.iter().filter_map(|stage| {
        let label = format!("{}, {}", stage.load.in_words(), stage.load.sizes())
            .trim_end_matches([',', ' '])
            .to_owned();
        if stage.error_rate.is_some_and(|rate| rate > MAX_ERROR_RATE) {
            notify(&format!("note: {label} is left out, as over a fifth of its requests failed"));
            return None;
        }
        let load = TimedLoad {
            label,
            model: stage.model.clone(),
            lacks_send_times: false,
            is_closed_loop: stage.load.concurrency.is_some(),
            requests: Vec::new(),
        };
        Some(load.with_requests(by_stage.remove(&stage.index)?))
    });
    Ok((loads.filter(|load| !load.requests.is_empty()).collect(), kv_tokens))
}

/// A reply that was cancelled counts as a shorter one. Its planned length stands in for a count that never came.
fn timed(Exchange { request, chunks }: &Exchange, template_tokens: u32) -> Option<TimedRequest> {
    let planned = request.plan.input_tokens.map(|tokens| tokens.saturating_add(template_tokens));
    let planned_shared = request
        .plan
        .shared_tokens
        .map(|tokens| tokens.saturating_add(twin::shared_template(template_tokens)));
    let shared_tokens = planned_shared.or(request.cached_tokens).unwrap_or(0);
    let timed = TimedRequest {
        sent_ms: request.sent?.ms(),
        first_ms: chunks.first()?.at.ms(),
        last_ms: chunks.last()?.at.ms(),
        input_tokens: request.input_tokens.map(|count| count.tokens).or(planned)?,
        output_tokens: request.output_tokens?.tokens,
        cached_tokens: request.cached_tokens,
        shared_tokens,
        continues: request.plan.extends.is_some(),
    };
    (!matches!(request.outcome, Outcome::Failed(_))).then_some(timed)
}

/// Keeps the loads of one model, and returns its name. A load that names none counts for any.
fn choose_model(loads: &mut Vec<TimedLoad>, wanted: Option<&str>) -> Result<String> {
    let mut models: Vec<_> =
        loads.iter().map(|load| load.model.clone()).filter(|model| !model.is_empty()).collect();
    models.sort();
    models.dedup();
    let (all, exact) = (models.join(", "), models.iter().any(|model| Some(&**model) == wanted));
    models.retain(|model| {
        wanted.is_none_or(|wanted| if exact { model == wanted } else { model.contains(wanted) })
    });
    require!(models.len() == 1 || all.is_empty(), "a twin is of one model; give --model with one of: {all}");
    let model = models.pop().or(wanted.map(str::to_owned)).unwrap_or_else(|| "model".into());
    loads.retain(|load| load.model.is_empty() || load.model == model);
    Ok(model)
}

fn thin_out(mut loads: Vec<TimedLoad>) -> Vec<TimedLoad> {
    let mean_ms = |load: &TimedLoad| {
        load.requests.iter().map(|it| it.last_ms - it.sent_ms).sum::<f64>() / load.requests.len() as f64
    };
    loads.sort_by(|a, b| mean_ms(a).total_cmp(&mean_ms(b)));
    (0..MAX_LOADS).map(|rank| loads[rank * (loads.len() - 1) / (MAX_LOADS - 1)].clone()).collect()
}
