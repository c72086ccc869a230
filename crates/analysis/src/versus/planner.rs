//! Decides how many requests each block has, and which arm goes first.
//!
//! A *round* is one block for each arm, with the same sessions. A *cycle* is two rounds, the second in reverse order. A
//! *wave* is as many sessions as are under way at once.

use std::ops::Range;

/// More rounds follow a drift more closely, and say more about the noise.
const WANTED_ROUNDS: f64 = 16.0;
/// Blocks are shortened in order to have this many rounds, and lengthened in order to have no more than that many.
const MIN_ROUNDS: f64 = 4.0;
const MAX_ROUNDS: f64 = 100.0;
/// The waves in a block: the fewest ever, and the fewest that give the figures of a plain run.
const MIN_WAVES: f64 = 2.0;
const FAIR_WAVES: f64 = 5.0;
/// Longer blocks than these gain nothing. An open loop's queue takes longer to settle.
const AMPLE_CLOSED_WAVES: f64 = 20.0;
const AMPLE_OPEN_WAVES: f64 = 200.0;
/// An open loop's wave is taken to have at least this many sessions, as they come in bursts.
const MIN_OPEN_WAVE: f64 = 4.0;
/// A block may take this many times its share of the time before it is cut off.
const MAX_OVERRUN: f64 = 2.0;

/// What one load is to send to each arm. At least one of `requests` and `seconds` is given.
#[derive(Debug, Clone, Copy)]
pub struct BlockSettings {
    pub arms: usize,
    /// The concurrency of a closed loop.
    pub streams: Option<u32>,
    pub steps_per_session: f64,
    pub requests: Option<u64>,
    pub seconds: Option<f64>,
    /// The number of rounds, if that is not the planner's to choose.
    pub rounds: Option<u32>,
}

/// One round's block.
#[derive(Debug, Clone, PartialEq)]
pub struct BlockPlan {
    pub number: u32,
    /// It has the sessions whose first request has one of these indices.
    pub requests: Range<u64>,
    /// No request comes due after this long.
    pub max_seconds: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct BlockPlanner {
    settings: BlockSettings,
    rounds_planned: u32,
    requests_planned: u64,
    /// The requests in each block of the current cycle.
    block_requests: u64,
    /// Sums over all loads of all arms so far.
    requests_sent: u64,
    seconds: f64,
    in_flight_seconds: f64,
}

/// The order of `arms` in a round. It turns around each time, so that a steady drift falls on all arms alike.
pub fn arm_order(arms: usize, round: u32) -> impl Iterator<Item = usize> {
    (0..arms).map(move |position| if round.is_multiple_of(2) { position } else { arms - 1 - position })
}

impl BlockPlanner {
    pub fn new(settings: BlockSettings) -> Self {
        let (rounds_planned, requests_planned, block_requests, requests_sent, seconds, in_flight_seconds) =
            Default::default();
        Self {
            settings,
            rounds_planned,
            requests_planned,
            block_requests,
            requests_sent,
            seconds,
            in_flight_seconds,
        }
    }

    /// How many requests, in at most how many seconds, show an arm's speed before the first block. `None` if time is
    /// no limit.
    pub fn pilot(&self) -> Option<(u64, f64)> {
        let seconds = self.settings.seconds?;
        Some(((MIN_WAVES * self.wave()).ceil() as u64, seconds / WANTED_ROUNDS))
    }

    /// Takes note of a block or a warm-up of any arm. `in_flight_seconds` is the sum of its requests' times.
    pub fn observe(&mut self, requests: u64, seconds: f64, in_flight_seconds: f64) {
        self.requests_sent += requests;
        self.seconds += seconds;
        self.in_flight_seconds += in_flight_seconds;
    }

    pub fn rounds_planned(&self) -> u32 {
        self.rounds_planned
    }

    /// Whether no further round is due. Lack of time ends a load only after a whole cycle.
    pub fn is_over(&self) -> bool {
        let BlockSettings { requests, rounds, .. } = self.settings;
        if requests.is_some_and(|requests| self.requests_planned >= requests) {
            return true;
        }
        if let Some(rounds) = rounds {
            return self.rounds_planned >= rounds;
        }
        let has_whole_cycles = self.rounds_planned > 0 && self.rounds_planned.is_multiple_of(2);
        has_whole_cycles && self.requests_in_time().is_some_and(|left| left < self.block_requests as f64)
    }

    pub fn next_block(&mut self) -> BlockPlan {
        if self.rounds_planned.is_multiple_of(2) {
            self.block_requests = self.choose_block_requests();
        }
        let (number, first) = (self.rounds_planned, self.requests_planned);
        self.rounds_planned += 1;
        self.requests_planned = first.saturating_add(self.block_requests);
        // The count of a timed open loop is an estimate, so the last block takes all that is left.
        let is_last = self.settings.requests.is_some_and(|requests| self.requests_planned >= requests);
        // An open loop's own schedule ends its blocks in time.
        let is_uncut = self.settings.streams.is_none() || (is_last && number == 0);
        let rounds = if is_uncut { 1.0 } else { self.settings.rounds.map_or(MIN_ROUNDS, f64::from) };
        BlockPlan {
            number,
            requests: first..if is_last { u64::MAX } else { self.requests_planned },
            max_seconds: self.settings.seconds.map(|seconds| seconds * (MAX_OVERRUN / rounds).min(1.0)),
        }
    }

    /// Divides what is left evenly over whole cycles.
    fn choose_block_requests(&self) -> u64 {
        let by_count =
            self.settings.requests.map(|requests| requests.saturating_sub(self.requests_planned) as f64);
        let left = by_count.into_iter().chain(self.requests_in_time()).reduce(f64::min);
        let Some(left) = left else { return (FAIR_WAVES * self.wave()).ceil() as u64 };
        let rounds_left = match self.settings.rounds {
            Some(rounds) => f64::from(rounds.saturating_sub(self.rounds_planned).max(1)),
            None => {
                let cycles = (left / self.wanted_requests(left + self.requests_planned as f64) / 2.0).floor();
                let is_tiny = self.rounds_planned == 0 && left < 2.0 * MIN_WAVES * self.wave();
                if is_tiny { 1.0 } else { 2.0 * cycles.max(1.0) }
            }
        };
        // A block of less than a wave would not be the load that was asked for.
        (left / rounds_left).max(self.wave()).ceil() as u64
    }

    /// The best size for the blocks of a load that has `total` requests.
    fn wanted_requests(&self, total: f64) -> f64 {
        let wave = self.wave();
        let ample =
            wave * if self.settings.streams.is_some() { AMPLE_CLOSED_WAVES } else { AMPLE_OPEN_WAVES };
        let wanted = (total / WANTED_ROUNDS).min(ample).max(total / MAX_ROUNDS).max(FAIR_WAVES * wave);
        wanted.min((total / MIN_ROUNDS).max(MIN_WAVES * wave))
    }

    /// The requests in a wave.
    fn wave(&self) -> f64 {
        let in_flight = if self.seconds > 0.0 { self.in_flight_seconds / self.seconds } else { 0.0 };
        self.settings.streams.map_or(in_flight.max(MIN_OPEN_WAVE), f64::from)
            * self.settings.steps_per_session
    }

    /// How many more requests each arm has time for, at the speed so far.
    fn requests_in_time(&self) -> Option<f64> {
        let left = self.settings.seconds? - self.seconds / self.settings.arms as f64;
        (self.seconds > 0.0).then(|| left.max(0.0) * self.requests_sent as f64 / self.seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOUR_STREAMS: BlockSettings = BlockSettings {
        arms: 2,
        streams: Some(4),
        steps_per_session: 1.0,
        requests: None,
        seconds: None,
        rounds: None,
    };

    /// The size of each block, on arms that finish ten requests a second.
    fn sizes(settings: BlockSettings) -> Vec<u64> {
        let (mut planner, mut sizes) = (BlockPlanner::new(settings), Vec::new());
        let send = |planner: &mut BlockPlanner, requests: u64| {
            (0..2).for_each(|_| planner.observe(requests, requests as f64 / 10.0, requests as f64 * 0.4));
        };
        planner.pilot().into_iter().for_each(|(requests, _)| send(&mut planner, requests));
        while !planner.is_over() {
            let Range { start, end } = planner.next_block().requests;
            sizes.push(end.min(settings.requests.unwrap_or(u64::MAX)) - start);
            send(&mut planner, sizes[sizes.len() - 1]);
        }
        sizes
    }

    #[test]
    fn a_count_is_divided_over_whole_cycles() {
        let of = |requests| sizes(BlockSettings { requests: Some(requests), ..FOUR_STREAMS });
        assert_eq!(of(1), [1]);
        assert_eq!(of(12), [12]);
        assert_eq!(of(16), [8; 2]);
        assert_eq!(of(40), [10; 4]);
        assert_eq!(of(160), [20; 8]);
        assert_eq!(of(800), [50; 16]);
        assert_eq!(of(3200), [80; 40]);
        assert_eq!(of(1_000_000), [10_000; 100]);
        for requests in 16..400 {
            let sizes = of(requests);
            assert!(
                sizes.iter().sum::<u64>() == requests && sizes.len().is_multiple_of(2),
                "{requests}: {sizes:?}"
            );
        }
    }

    #[test]
    fn a_time_is_filled_but_not_passed() {
        for streams in [Some(4), None] {
            let sizes = sizes(BlockSettings { seconds: Some(60.0), streams, ..FOUR_STREAMS });
            // The pilot takes eight of the 600 requests.
            assert!((585..=594).contains(&sizes.iter().sum::<u64>()), "{sizes:?}");
            assert!((14..=18).contains(&sizes.len()) && sizes.len().is_multiple_of(2), "{sizes:?}");
        }
    }

    #[test]
    fn given_rounds_are_kept() {
        assert_eq!(sizes(BlockSettings { requests: Some(300), rounds: Some(3), ..FOUR_STREAMS }), [100; 3]);
    }

    #[test]
    fn every_second_round_is_in_reverse() {
        assert_eq!(Vec::from_iter((0..3).flat_map(|round| arm_order(3, round))), [0, 1, 2, 2, 1, 0, 0, 1, 2]);
    }
}
