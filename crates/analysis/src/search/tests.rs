//! Whole searches against queues that are simulated in memory.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp1};
use record::*;

use super::findings::Findings;
use super::load::level;
use super::*;
use crate::{Analyzer, Scratch, Summary, percentile, stat};

/// A first-come queue. A request's service passes before its first token, and its reply after it.
#[derive(Clone, Copy)]
struct Server {
    slots: usize,
    service_s: f64,
    exponential: bool,
    reply_s: f64,
    /// What each other running request adds to a reply.
    crowding_s: f64,
    dies_at_s: f64,
    /// The most requests a second that the client can send.
    client_rate: f64,
}

const MM1: Server = Server {
    slots: 1,
    service_s: 0.02,
    exponential: true,
    reply_s: 0.0,
    crowding_s: 0.0,
    dies_at_s: f64::INFINITY,
    client_rate: f64::INFINITY,
};
const BATCH: Server =
    Server { slots: 64, service_s: 0.04, exponential: false, reply_s: 1.0, crowding_s: 0.015, ..MM1 };

/// The times of one request, in seconds.
#[derive(Clone, Copy)]
struct Times {
    due: f64,
    sent: f64,
    first: f64,
    end: f64,
}

impl Server {
    fn serve(self, load: Load, start: f64, seed: u64) -> impl Iterator<Item = Times> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut draw = move || -> f64 { Exp1.sample(&mut random) };
        let earliest =
            |times: &[f64]| (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap();
        let (mut slots, mut next, mut sent) = (vec![start; self.slots], start, f64::MIN);
        let mut streams =
            if let Load::Concurrency(streams) = load { vec![start; streams as usize] } else { vec![] };
        std::iter::repeat_with(move || {
            let stream = (!streams.is_empty()).then(|| earliest(&streams));
            let due = stream.map_or(next, |stream| streams[stream]);
            next += draw() / level(load);
            sent = due.max(sent + 1.0 / self.client_rate);
            let slot = earliest(&slots);
            let begun = sent.max(slots[slot]);
            let first = begun + self.service_s * if self.exponential { draw() } else { 1.0 };
            let others = slots.iter().filter(|&&free| free > begun).count() as f64;
            slots[slot] = first + self.reply_s + self.crowding_s * others;
            stream.into_iter().for_each(|stream| streams[stream] = slots[slot]);
            Times { due, sent, first, end: slots[slot] }
        })
    }

    fn entry(self, plan: Planned, times: Times, cancelled_at: f64) -> Entry {
        let (at, ended) = (Nanos::from_secs_f64, times.end.min(cancelled_at));
        let outcome = match () {
            () if ended > self.dies_at_s => Outcome::Failed(Failure::new(ErrorKind::Connect, "refused")),
            () if times.end > cancelled_at => Outcome::Cancelled,
            () => Outcome::Ok,
        };
        let chunk = |time| Chunk {
            at: at(time),
            read_lag_us: Some(0),
            tokens: None,
            kind: ChunkKind::Answer,
            shared_read: false,
        };
        let chunks = [times.first, times.end]
            .into_iter()
            .filter(|&time| time <= ended.min(self.dies_at_s))
            .map(chunk)
            .collect();
        let request = RequestRecord {
            sent: Some(at(times.sent)),
            ended: at(ended),
            ..RequestRecord::new(plan, at(times.due), outcome)
        };
        Entry::Request(Exchange { request, chunks })
    }

    /// Plays one trial in steps of time, as the driver would. Returns when it ended.
    fn play(
        self,
        plan: TrialPlan,
        mut record: StageRecord,
        monitor: &mut TrialMonitor,
        seed: u64,
        save: &mut dyn FnMut(&Entry),
    ) -> f64 {
        let start = record.started.secs();
        let until = start + plan.duration.unwrap_or(Nanos::MAX).secs();
        let requests =
            self.serve(plan.load, start, seed).take(plan.requests.map_or(usize::MAX, |count| count as usize));
        let mut requests = (0..).zip(requests.take_while(|times| times.due < until)).peekable();
        let (mut now, mut control, mut in_flight) =
            (start, TrialControl::Continue, Vec::<(Planned, Times)>::new());
        monitor.observe(&Entry::Stage(record.clone()));
        while !in_flight.is_empty() || control == TrialControl::Continue && requests.peek().is_some() {
            now += 0.025;
            while let Some((index, times)) =
                requests.next_if(|(_, times)| control == TrialControl::Continue && times.due <= now)
            {
                let plan = Planned { stage: record.plan.index, index, turns: 1, ..Planned::default() };
                let due = Nanos::from_secs_f64(times.due);
                monitor.observe(&Entry::Sent { plan: plan.clone(), due, at: due });
                in_flight.push((plan, times));
            }
            for (plan, times) in
                in_flight.extract_if(.., |(_, times)| times.end <= now || control == TrialControl::Cancel)
            {
                let entry = self.entry(plan, times, now);
                monitor.observe(&entry);
                save(&entry);
            }
            control = monitor.control(Nanos::from_secs_f64(now));
        }
        let stop = if control == TrialControl::Continue { Stop::Done } else { Stop::Decided };
        record.end = Some(StageEnd { at: Nanos::from_secs_f64(now), stop, client: ClientHealth::default() });
        monitor.observe(&Entry::Stage(record.clone()));
        save(&Entry::Stage(record));
        now
    }

    fn search(self, slo: &str, by: By, budget_s: f64, seed: u64, save: &mut dyn FnMut(&Entry)) -> Findings {
        let budget = Nanos::from_secs_f64(budget_s);
        let mut search = CapacitySearch::new(
            SearchSettings {
                by,
                arrival: ArrivalProcess::Poisson,
                budget,
                max_load: 1e6,
                session_steps: 1.0,
            },
            &info(slo, by),
        );
        let (mut now, mut index) = (Nanos::ZERO, 0);
        while let Some(plan) = search.next(budget - now) {
            let (TrialPlan { load, requests, duration, .. }, mut monitor) =
                (plan, search.monitor(plan, budget, &Scratch::default()));
            let stage = StagePlan { requests, duration, ..StagePlan::new(index, "", Api::Chat, load) };
            let record = StageRecord { plan: stage, started: now + plan.pause, end: None, error: None };
            now = Nanos::from_secs_f64(self.play(
                plan,
                record,
                &mut monitor,
                seed * 1000 + u64::from(index),
                save,
            ));
            search.record_trial(monitor);
            println!("{:.1} s: {}", now.secs(), search.progress().unwrap_or_default());
            index += 1;
        }
        assert!(now.secs() <= budget_s + 0.1, "it took {} s", now.secs());
        search.findings
    }

    /// A search, answered from its records as `report` would.
    fn summary(self, slo: &str, by: By, budget_s: f64) -> Summary {
        let mut analyzer = Analyzer::new(&info(slo, by), &Scratch::default());
        self.search(slo, by, budget_s, 1, &mut |entry| analyzer.push(entry));
        analyzer.finish(&info(slo, by)).summary
    }

    /// The true limit by brute force. It tries 40 levels of 2,000 requests up to `top`, and counts those that pass.
    fn sweep(self, by: By, top: f64, passes: impl Fn(&[Times]) -> bool) -> f64 {
        let step = if by == By::Rate { top / 160.0 } else { 1.0 };
        let passing = (0..40).filter(|&index| {
            let rate = top - step * f64::from(index);
            let load = match by {
                By::Rate => Load::Rate { rate, arrival: ArrivalProcess::Poisson, ramp_to: None },
                By::Concurrency => Load::Concurrency(rate as u32),
            };
            passes(&self.serve(load, 0.0, index as u64).take(2000).collect::<Vec<_>>())
        });
        top - step * (40.0 - passing.count() as f64) + if by == By::Rate { step / 2.0 } else { 0.0 }
    }

    /// Searches with each seed, and expects nine answers in ten within 5% of `truth` for a third of a sweep's requests.
    fn assert_finds(self, slo: &str, by: By, truth: f64) {
        let seeds = std::env::var("SEARCH_SEEDS").map_or(5, |seeds| seeds.parse().unwrap());
        let (mut errors, mut covered, mut max_requests) = (Vec::new(), 0, 0);
        for seed in 1..=seeds {
            let (findings, mut summary) =
                (self.search(slo, by, 3600.0, seed, &mut |_| ()), Summary::default());
            answer::conclude(&mut summary, &findings, &info(slo, by));
            let capacity = summary.capacity.unwrap();
            errors.push((capacity.value.unwrap() / truth - 1.0) * 100.0);
            covered += u64::from((capacity.low.unwrap()..=capacity.high.unwrap()).contains(&truth));
            max_requests = max_requests.max(findings.trials.iter().map(|trial| trial.requests).sum());
        }
        let within = errors.iter().filter(|error| error.abs() <= 5.0).count() as u64;
        let errors = crate::Stat::of(errors).unwrap();
        let (min, mean, max) = (errors.min, errors.mean, errors.max);
        println!(
            "=> {slo}: truth {truth:.1}, {within} of {seeds} within 5% ({min:.1}%, {mean:.1}%, {max:.1}%), {covered} in the interval, {max_requests} requests"
        );
        assert!(within * 100 >= seeds * 90 && covered * 10 >= seeds * 6 && max_requests <= 80_000 / 3);
    }
}

fn info(slo: &str, by: By) -> RunInfo {
    RunInfo {
        slo: Some(slo.into()),
        search: Some(Search::Capacity {
            by,
            demand: Some(100.0),
            demand_in_requests: false,
            session_steps: None,
        }),
        ..RunInfo::default()
    }
}

fn below(percent: f64, limit_s: f64, wait: fn(&Times) -> f64) -> impl Fn(&[Times]) -> bool {
    move |all| percentile(&stat::sorted(all.iter().map(wait)), percent).unwrap() < limit_s
}

fn ttft(times: &Times) -> f64 {
    times.first - times.due
}

/// The time in an M/M/1 queue is exponential with rate μ − λ.
#[test]
fn it_finds_the_limit_that_queueing_theory_gives() {
    MM1.assert_finds("ttft.p90<200ms", By::Rate, 50.0 - 10f64.ln() / 0.2);
}

#[test]
fn it_matches_a_sweep_of_a_queue_with_several_servers() {
    let server = Server { slots: 8, service_s: 0.1, ..MM1 };
    server.assert_finds("ttft.p95<500ms", By::Rate, server.sweep(By::Rate, 83.0, below(95.0, 0.5, ttft)));
}

#[test]
fn it_matches_a_sweep_of_a_tail_that_rises_suddenly() {
    let server = Server { slots: 16, crowding_s: 0.0, reply_s: 0.3, ..BATCH };
    server.assert_finds("ttft.p99<300ms", By::Rate, server.sweep(By::Rate, 46.0, below(99.0, 0.3, ttft)));
}

#[test]
fn it_matches_a_sweep_where_a_second_target_binds() {
    let server = Server { slots: 32, reply_s: 0.3, crowding_s: 0.01, ..BATCH };
    let truth = server.sweep(By::Rate, 37.0, below(50.0, 0.5, |times| times.end - times.due));
    server.assert_finds("ttft.p99<2s,e2e.p50<500ms", By::Rate, truth);
}

#[test]
fn it_matches_a_sweep_of_concurrency() {
    let server = Server { slots: 4, ..MM1 };
    server.assert_finds(
        "ttft.p90<250ms",
        By::Concurrency,
        server.sweep(By::Concurrency, 60.0, below(90.0, 0.25, ttft)),
    );
}

#[test]
fn a_loose_target_is_bound_by_what_the_server_can_serve() {
    let capacity = MM1.summary("ttft.p50<10m", By::Rate, 120.0).capacity.unwrap();
    assert!((45.0..=52.0).contains(&capacity.value.unwrap()), "{capacity:?}");
    assert!(capacity.binding.is_none() && capacity.evidence[0].contains("without bound"), "{capacity:?}");
    assert_eq!(capacity.replicas, Some(3));
}

#[test]
fn slow_and_fast_servers_get_an_answer_within_the_budget() {
    let fixed = |service_s| Server { service_s, exponential: false, ..MM1 };
    // An M/D/1 queue's mean time is three services at 80% of the most that it serves.
    for (server, slo, budget_s, truth, tolerance) in [
        (fixed(4.0), "ttft.mean<12s", 600.0, 0.2, 0.3),
        (fixed(0.1), "ttft.mean<300ms", 30.0, 8.0, 0.2),
        (fixed(0.0002), "ttft.mean<600us", 30.0, 4000.0, 0.05),
        (BATCH, "ttft.p90<1s", 30.0, 64.0 / (1.04 + 63.0 * 0.015), 0.25),
    ] {
        let summary = server.summary(slo, By::Rate, budget_s);
        let value = summary.capacity.as_ref().unwrap().value.unwrap();
        assert!(summary.passed() && (value / truth - 1.0).abs() < tolerance, "{slo}: {:?}", summary.capacity);
    }
}

#[test]
fn a_target_that_fails_on_the_idle_server_is_reported_as_such() {
    for by in [By::Rate, By::Concurrency] {
        let summary = BATCH.summary("ttft.p99<1s,e2e.p50<900ms", by, 600.0);
        let capacity = summary.capacity.as_ref().unwrap();
        assert_eq!((capacity.value, capacity.binding.as_deref()), (None, Some("e2e.p50<900ms")));
        assert!(summary.failures[0].message.contains("lowest load") && summary.stages.len() == 2);
    }
}

#[test]
fn a_server_that_dies_leaves_the_findings_so_far() {
    let summary = Server { dies_at_s: 60.0, ..MM1 }.summary("ttft.p90<200ms", By::Rate, 600.0);
    assert!(summary.failures[0].message.contains("stopped answering"), "{:?}", summary.failures);
    assert!((28.0..48.0).contains(&summary.capacity.unwrap().value.unwrap()));
}

#[test]
fn a_client_that_gives_out_is_not_the_capacity_of_the_server() {
    let server = Server { slots: 64, exponential: false, client_rate: 300.0, ..MM1 };
    let capacity = server.summary("ttft.p90<100ms", By::Rate, 600.0).capacity.unwrap();
    assert!(capacity.high.is_none() && capacity.binding.is_none(), "{capacity:?}");
    assert!(capacity.note.unwrap().contains("client is the limit") && capacity.value.unwrap() > 150.0);
}

#[test]
fn a_sweep_stops_past_saturation_and_looks_on_both_sides_of_the_knee() {
    let mut summary = Summary::default();
    while let Some(streams) = next_level(&summary.stages, 4096) {
        let mut stage =
            crate::StageSummary { requests_per_s: Some(streams.min(12).into()), ..Default::default() };
        (stage.load.concurrency, stage.requests.ok) = (Some(streams), 100);
        summary.stages.push(stage);
    }
    let levels: Vec<_> = summary.stages.iter().filter_map(|stage| stage.load.concurrency).collect();
    assert_eq!(levels, [1, 2, 4, 8, 16, 32, 64, 12, 24]);
    sweep::conclude(&mut summary, None);
    assert_eq!(summary.knee.unwrap().value, 12.0);
}
