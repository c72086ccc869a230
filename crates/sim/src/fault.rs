//! Fault injection: makes a seeded share of the requests fail.

use std::fmt;
use std::str::FromStr;

/// A way in which the simulator makes a request fail on purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The request is refused with this status.
    Http(u16),
    /// The reply ends properly, but holds no token.
    Empty,
    /// Halfway through, the connection is reset.
    Reset,
    /// Halfway through, the reply falls silent until the client hangs up.
    Stall,
    /// Halfway through comes an event that is not JSON.
    Garbage,
    /// Halfway through comes the API's error event.
    StreamError,
    /// Halfway through, the body ends without the API's closing events.
    Incomplete,
}

const NAMES: [(&str, Fault); 6] = [
    ("reset", Fault::Reset),
    ("stall", Fault::Stall),
    ("garbage", Fault::Garbage),
    ("stream_error", Fault::StreamError),
    ("incomplete", Fault::Incomplete),
    ("empty", Fault::Empty),
];

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(status) => write!(out, "http_{status}"),
            _ => {
                NAMES.iter().filter(|(_, fault)| fault == self).try_for_each(|(name, _)| out.write_str(name))
            }
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status = text.strip_prefix("http_").and_then(|status| status.parse().ok());
        let named = NAMES.iter().find(|(name, _)| *name == text).map(|(_, fault)| *fault);
        named.or(status.filter(|status| (400..600).contains(status)).map(Self::Http)).ok_or_else(|| {
            let names = NAMES.map(|(name, _)| name).join(", ");
            format!("`{text}` is not a fault; choose from {names}, or http_400 to http_599")
        })
    }
}

/// Which faults to inject, and how often.
#[derive(Debug, Clone, Default)]
pub struct Faults {
    /// Each fault with its share of the requests. The shares add up to 1 at most.
    pub shares: Vec<(Fault, f64)>,
    /// How many requests are served before the first fault may be injected.
    pub after: u64,
}

impl Faults {
    /// The fault for the request numbered `number`, counting from 1. `draw` is uniform in `0..1`.
    pub(crate) fn pick(&self, number: u64, mut draw: f64) -> Option<Fault> {
        let chosen = self.shares.iter().find(|(_, share)| {
            draw -= share;
            draw < 0.0
        });
        chosen.filter(|_| number > self.after).map(|(fault, _)| *fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_takes_its_own_share_once_faults_begin() {
        let faults = Faults { shares: vec![(Fault::Reset, 0.1), (Fault::Http(500), 0.2)], after: 3 };
        let picks = [0.05, 0.15, 0.29, 0.31].map(|draw| faults.pick(4, draw));
        assert_eq!(picks, [Some(Fault::Reset), Some(Fault::Http(500)), Some(Fault::Http(500)), None]);
        assert_eq!(faults.pick(3, 0.05), None);
    }

    #[test]
    fn names_round_trip_and_a_wrong_one_lists_the_choices() {
        for name in ["http_503", "stream_error", "stall"] {
            assert_eq!(name.parse::<Fault>().unwrap().to_string(), name);
        }
        assert!("http_200".parse::<Fault>().unwrap_err().contains("garbage"));
    }
}
