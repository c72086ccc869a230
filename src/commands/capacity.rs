//! The `capacity` command: trials at loads that a search chooses, within a budget of time.

use std::time::Duration;

use analysis::search::{Bounds, Order, Seeker, Watch};
use anyhow::{anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use driver::Control;
use humantime::format_duration;
use inspect::discovery::select_models;
use record::{Arrival, By, Entry, Load, Nanos, Search, Stop};

use crate::bench::{Config, Judge, Level, Session, Subject, dry_run_of_search};
use crate::exit::Result;
use crate::flags::bench::BenchFlags;
use crate::flags::load::{MAX_STREAMS, RATES};
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::flags::values;

const BUDGET: Duration = Duration::from_secs(600);
const LEAST_BUDGET: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  tokometer capacity localhost:8000 --slo 'ttft.p99<500ms'
  tokometer capacity localhost:8000 --slo 'ttft.p99<1s,tpot.p50<30ms' --preset chat --demand 200
  tokometer capacity localhost:8000 --slo 'tpot.p90<25ms' --by concurrency --budget 3m";

/// Find the highest load that meets latency targets
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten, next_help_heading = None)]
    bench: BenchFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
struct SearchFlags {
    /// What to vary: requests a second, or requests in flight [default: rate]
    #[arg(long, value_name = "LOAD", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(By::WORDS).try_map(|word| word.to_lowercase().parse::<By>()))]
    by: Option<By>,

    /// The longest that the search may take. It ends sooner once the answer is precise [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    budget: Option<Duration>,

    /// A load that a fleet must carry, in the unit of --by: says how many replicas that takes
    #[arg(long, value_name = "RATE", value_parser = values::positive, allow_negative_numbers = true)]
    demand: Option<f64>,

    /// Never send more than this load, in the unit of --by
    #[arg(long, value_name = "LOAD", value_parser = values::positive, allow_negative_numbers = true)]
    max_load: Option<f64>,
}

pub fn run(Args { search, bench }: Args, settings: &Settings) -> Result {
    let config = Config::new("capacity", bench, &ShardFlags::default(), settings)?;
    let bounds = bounds(&config, &search)?;
    let plan = format!(
        "the highest {} that meets {}, in at most {}",
        bounds.by,
        config.flags.gates.slo.as_ref().map(ToString::to_string).unwrap_or_default(),
        format_duration(bounds.budget.duration())
    );
    if config.flags.dry_run {
        return dry_run_of_search(&config, &plan, Some(bounds.budget));
    }
    crate::output::note(format_args!("Looking for {plan} (--budget)."));
    let session = Session::open(&config, Some(Search::Capacity { by: bounds.by, demand: search.demand }))?;
    let models = select_models(&session.info.target, &config.flags.request.model)?;
    if models.len() > 1 {
        return Err(anyhow!("`capacity` takes one model, but --model means {}", models.join(", ")).into());
    }
    session.each_model(&Level::new(Load::Concurrency(1)), |session, subject| seek(session, subject, bounds))
}

fn bounds(config: &Config, search: &SearchFlags) -> anyhow::Result<Bounds> {
    let (flags, by, budget) = (&config.flags, search.by.unwrap_or(By::Rate), search.budget.unwrap_or(BUDGET));
    ensure!(flags.gates.slo.is_some(), "`capacity` needs targets, such as --slo 'ttft.p99<500ms'");
    ensure!(budget >= LEAST_BUDGET, "--budget is at least {}", format_duration(LEAST_BUDGET));
    ensure!(flags.request.model.len() <= 1, "`capacity` takes one model; run it once for each");
    ensure!(
        config.workload.grid().len() == 1,
        "`capacity` takes one input and one output length; `run --sweep` takes lists"
    );
    ensure!(flags.workload.speed.is_none(), "--speed replays the file's own times, which a search replaces");
    ensure!(flags.pacing.arrival.is_none() || by == By::Rate, "--arrival needs --by rate");
    let (least, most) = match by {
        By::Rate => (*RATES.start(), *RATES.end()),
        By::Concurrency => (1.0, MAX_STREAMS as f64),
    };
    let most =
        search.max_load.map_or(most, |load| if by == By::Rate { load } else { load.floor() }.min(most));
    ensure!(most >= least, "--max-load is at least {least}");
    Ok(Bounds { by, arrival: flags.pacing.arrival.unwrap_or(Arrival::Poisson), budget: budget.into(), most })
}

fn seek(session: &mut Session<'_>, subject: &Subject, bounds: Bounds) -> Result<()> {
    let cell = session.config.workload.grid().into_iter().next().unwrap_or_default();
    let first = Level { cell, ..Level::new(Load::Concurrency(1)) };
    session.fit(subject, &first)?;
    // Waiting for the server and loading its model come before the budget.
    let deadline = session.now() + bounds.budget;
    let (mut seeker, mut trial) = (Seeker::new(bounds, &session.info), 0);
    while let Some(plan) = seeker.next(deadline - session.now()) {
        let start = session.now() + plan.pause;
        while session.now() < start && !session.is_over() {
            std::thread::sleep((start - session.now()).duration().min(Duration::from_millis(20)));
        }
        if session.is_over() {
            break;
        }
        let level = Level {
            load: plan.load,
            requests: plan.requests,
            duration: plan.duration,
            trial,
            ..first.clone()
        };
        let mut watch = seeker.watch(plan, deadline);
        session.stage(subject, &level, &mut watch)?;
        seeker.learn(watch);
        if let Some(progress) = seeker.progress().filter(|_| !session.is_over()) {
            let left = (deadline - session.now()).duration().as_secs();
            session.notice(format_args!("{progress} ({} left)", format_duration(Duration::from_secs(left))));
        }
        trial += 1;
    }
    Ok(())
}

impl Judge for Watch {
    fn observe(&mut self, entry: &Entry) {
        Watch::observe(self, entry);
    }

    fn tick(&mut self, now: Nanos, control: &Control) {
        match self.order(now) {
            Order::Go => {}
            Order::Drain => control.drain(Stop::Decided),
            Order::Cancel => control.cancel(Stop::Decided),
        }
    }
}
