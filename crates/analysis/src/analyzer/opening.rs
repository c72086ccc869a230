//! The requests that open a load. They meet a server that is idle, or they all come at once, so their latencies are not
//! those of the load.

use record::Load;

use super::blocks::{Block, BlockLog};
use super::row::{Row, sort_by_due};
use crate::spool::Spool;

/// A closed loop's opening requests are left out only where it has this many requests for each stream.
const MIN_REQUESTS_PER_STREAM: usize = 3;
/// One request in this many opens a block of an open loop, whose queue forms gradually.
const OPEN_LOOP_OPENING_PARTS: usize = 5;

/// How many of a closed loop's `requests` open it; 0 for one stream, or where too few would be left.
fn burst(load: Load, requests: usize) -> usize {
    match load {
        Load::Concurrency(streams @ 2..) if requests >= MIN_REQUESTS_PER_STREAM * streams as usize => {
            streams as usize
        }
        _ => 0,
    }
}

/// Leaves out the first `count` sessions' first requests. Those that did not succeed stay, as they are misses.
fn after_first(rows: impl Iterator<Item = Row>, mut count: usize) -> impl Iterator<Item = Row> {
    rows.filter(move |row| {
        let opens = count > 0 && row.turn == 0;
        count -= usize::from(opens);
        !(opens && row.ok())
    })
}

/// `rows`, which are in order of due time, without the opening burst of a closed loop. `None` if it has none to leave
/// out.
pub(crate) fn without_burst(rows: &Spool<Row>, load: Load) -> Option<Spool<Row>> {
    let count = burst(load, rows.len());
    (count > 0).then(|| Spool::of(rows.scratch(), after_first(rows.iter(), count)))
}

/// The rows of one block without its opening.
pub(crate) fn after_opening(log: &BlockLog, block: &Block, load: Load) -> impl Iterator<Item = Row> {
    let count = match load {
        Load::Concurrency(_) => burst(load, block.rows.len()),
        _ => log.rows_of(block).filter(|row| row.turn == 0).count() / OPEN_LOOP_OPENING_PARTS,
    };
    after_first(log.rows_of(block), count)
}

/// How many of `all` requests are good, going by those that came after the opening.
pub(crate) fn good_requests(
    later: impl Iterator<Item = Row>,
    all: usize,
    is_good: impl Fn(&Row) -> bool,
) -> f64 {
    let (good, count) =
        later.fold((0usize, 0usize), |(good, count), row| (good + usize::from(is_good(&row)), count + 1));
    good as f64 * (all as f64 / count.max(1) as f64)
}

/// The rows of a stage that ran in several blocks, without the opening of each, in order of due time.
pub(super) fn without_block_openings(log: &BlockLog, load: Load) -> Option<Spool<Row>> {
    log.seconds()?;
    let rows = log.blocks.iter().flat_map(|block| after_opening(log, block, load));
    let mut rows = Spool::of(log.rows.scratch(), rows);
    sort_by_due(&mut rows);
    Some(rows)
}
