//! The flags of a capacity search.

use std::time::Duration;

use record::{ArrivalProcess, By};
use runner::CapacitySpec;

use super::values;
use super::workload::one_of;

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchFlags {
    /// What to vary: requests a second, or requests in flight. Both count sessions if they have several steps
    /// [default: rate]
    #[arg(long, value_name = "LOAD", ignore_case = true)]
    #[arg(value_parser = one_of::<By>(By::WORDS))]
    by: Option<By>,

    /// The longest that the search may take. It ends sooner once the answer is precise [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    budget: Option<Duration>,

    /// A load that a fleet must carry: says how many replicas that takes. 200req/s counts requests, and a bare number
    /// is in the unit of --by, which counts sessions if they have several steps
    #[arg(long, value_name = "RATE", value_parser = demand, allow_negative_numbers = true)]
    demand: Option<(f64, bool)>,

    /// Never send more than this load, in the unit of --by
    #[arg(long, value_name = "LOAD", value_parser = values::positive, allow_negative_numbers = true)]
    max_load: Option<f64>,
}

impl SearchFlags {
    pub fn spec(&self, arrival: Option<ArrivalProcess>) -> CapacitySpec {
        let Self { by, budget, demand, max_load } = *self;
        let (demand, in_requests) = demand.unzip();
        CapacitySpec { by, arrival, budget, demand, demand_in_requests: in_requests == Some(true), max_load }
    }

    pub fn is_given(&self) -> bool {
        self.spec(None) != CapacitySpec::default()
    }
}

/// The number, and whether it is in requests a second.
fn demand(text: &str) -> std::result::Result<(f64, bool), &'static str> {
    let text = text.trim().to_lowercase();
    let in_requests = ["req/s", "requests/s", "rps"].iter().find_map(|unit| text.strip_suffix(unit));
    let number = values::positive(in_requests.unwrap_or(&text));
    Ok((
        number.map_err(|_| "expected a number above zero, or a rate such as 200req/s")?,
        in_requests.is_some(),
    ))
}
