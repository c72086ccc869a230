//! `report` over many runs of one experiment.

use super::fake_run::{FakeRun, ORIGIN};
use crate::support::Scratch;

const DAY_NS: i64 = 86_400_000_000_000;

#[test]
fn the_night_of_a_shift_is_named_from_runs_and_from_their_table() {
    let scratch = Scratch::new();
    // The names run against the dates.
    for (night, ttft_ms) in (0..).zip([100, 101, 99, 100, 150, 151, 149]) {
        let mut run = FakeRun::new(&format!("id{night}")).reply(0, 0, ttft_ms).reply(1, 9000, ttft_ms);
        run.info.origin_unix_ns = ORIGIN + night * DAY_NS;
        run.save(&scratch, &format!("history/night-{}", 9 - night));
    }
    let shift = "TTFT p50 went from 100 ms to 150 ms";
    let text = scratch
        .call("report history --format markdown")
        .exits(0)
        .says(shift)
        .says("night-5, at 2025-03-05 12:00")
        .stdout;
    assert!(!text.contains("TPOT p50 went") && !text.contains("throughput went"), "{text}");
    scratch.call("collect history --out t.csv").exits(0);
    scratch.call("report t.csv --format markdown").exits(0).says(shift);
    scratch.call("report history --out t.html").exits(0);
    assert!(scratch.read("t.html").contains(r#""levels":[{"first":0,"last":3,"#));
}
