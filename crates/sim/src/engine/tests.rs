//! The engine against arithmetic and queueing theory, on a fake clock.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{Costs, ServiceTime};

const MS: Duration = Duration::from_millis(1);

fn config_with(costs: Costs) -> Config {
    Config { costs, ..Config::instant() }
}

fn request(id: u64, arrival: Duration, prompt_tokens: u32, output_tokens: u32) -> EngineRequest {
    EngineRequest { id, arrival, prompt_tokens, output_tokens, ..EngineRequest::default() }
}

/// Submits each request at its arrival, and returns every output.
fn run_to_end(
    engine: &mut QueueingEngine,
    requests: impl IntoIterator<Item = EngineRequest>,
) -> Vec<EngineOutput> {
    let mut outputs = Vec::new();
    for request in requests {
        outputs.extend(std::iter::from_fn(|| engine.next_output(request.arrival)));
        assert!(engine.submit(request));
    }
    outputs.extend(std::iter::from_fn(|| engine.next_output(Duration::MAX)));
    outputs
}

/// The requests' final timelines, by id.
fn timelines(config: &Config, requests: impl IntoIterator<Item = EngineRequest>) -> Vec<Timeline> {
    let outputs =
        run_to_end(&mut QueueingEngine::new(config), requests).into_iter().filter(|output| output.done);
    outputs.map(|output| (output.id, output.timeline)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn first_tokens(timelines: &[Timeline]) -> Vec<u128> {
    timelines.iter().map(|times| times.first_token.as_millis()).collect()
}

#[test]
fn a_lone_request_takes_the_sum_of_its_costs() {
    let config = config_with(Costs {
        first_token: 10 * MS,
        prefill: MS,
        decode: 5 * MS,
        batch: MS,
        ..Costs::default()
    });
    let times = timelines(&config, [request(1, 7 * MS, 100, 11)])[0];
    assert_eq!((times.first_token, times.last_token), (117 * MS, 167 * MS));
}

#[test]
fn prefills_run_one_at_a_time_and_fixed_costs_overlap() {
    let config = config_with(Costs { first_token: 10 * MS, prefill: MS, ..Costs::default() });
    let times = timelines(&config, (1..=3).map(|id| request(id, Duration::ZERO, 100, 1)));
    assert_eq!(first_tokens(&times), [110, 210, 310]);
}

#[test]
fn decoding_slows_with_the_batch() {
    let config = config_with(Costs { first_token: MS, decode: 10 * MS, batch: 2 * MS, ..Costs::default() });
    let times = timelines(&config, (1..=4).map(|id| request(id, Duration::ZERO, 1, 6)))[0];
    assert_eq!(times.last_token - times.first_token, 5 * (10 + 3 * 2) * MS);
}

#[test]
fn requests_beyond_the_slots_wait_in_order_and_a_full_queue_refuses() {
    let config = Config {
        slots: 2,
        max_queue: Some(3),
        ..config_with(Costs { first_token: 10 * MS, ..Costs::default() })
    };
    let requests = |count| (1..=count).map(|id| request(id, Duration::ZERO, 1, 1));
    assert_eq!(first_tokens(&timelines(&config, requests(5))), [10, 10, 20, 20, 30]);

    let mut engine = QueueingEngine::new(&config);
    assert_eq!(requests(7).map(|request| engine.submit(request)).filter(|taken| *taken).count(), 5);
    assert_eq!((engine.running(), engine.waiting()), (2, 3));
}

#[test]
fn a_cancelled_request_hands_its_slot_on() {
    let mut engine = QueueingEngine::new(&Config {
        slots: 1,
        ..config_with(Costs { first_token: 10 * MS, ..Costs::default() })
    });
    assert!((1..=3).all(|id| engine.submit(request(id, Duration::ZERO, 1, 1))));
    engine.cancel(2, MS);
    engine.cancel(1, 4 * MS);
    let outputs: Vec<_> =
        run_to_end(&mut engine, []).iter().map(|output| (output.id, output.timeline.first_token)).collect();
    assert_eq!((outputs, engine.stats().aborted), (vec![(3, 14 * MS)], 2));
}

#[test]
fn cached_blocks_cost_nothing_but_the_last_token_is_always_computed() {
    let config = config_with(Costs { prefill: MS, ..Costs::default() });
    let tokens: Vec<u32> = (0..100).collect();
    let requests = [(1, 64), (2, 100), (3, 64)].map(|(id, length)| EngineRequest {
        blocks: BlockHashes::new(0, &tokens[..length], 16).hashes,
        ..request(id, Duration::from_secs(id), length as u32, 1)
    });
    let seen: Vec<_> = timelines(&config, requests)
        .iter()
        .map(|it| (it.cached_tokens, it.first_token - it.arrival))
        .collect();
    assert_eq!(seen, [(0, 64 * MS), (64, 36 * MS), (48, 16 * MS)]);
}

#[test]
fn a_full_kv_cache_queues_and_preempts_but_loses_no_token() {
    let costs = Costs { prefill: MS / 10, decode: MS, jitter: 0.5, ..Costs::default() };
    let mut engine = QueueingEngine::new(&Config { kv_tokens: Some(1000), ..config_with(costs) });
    assert!((0..20).all(|id| engine.submit(request(id, Duration::ZERO, 300, 200))));
    assert_eq!((engine.running(), engine.kv_use()), (3, 0.9));

    let mut sent = [0; 20];
    while let Some(output) = engine.next_output(Duration::MAX) {
        assert_eq!(std::mem::replace(&mut sent[output.id as usize], output.tokens.end), output.tokens.start);
        assert!(engine.kv_use() <= 1.0);
    }
    assert_eq!((sent, engine.kv_use()), ([200; 20], 0.0));
    assert_eq!((engine.stats().prompt_tokens, engine.stats().output_tokens), (6000, 4000));
    assert!(engine.stats().preemptions > 0);
}

#[test]
fn chunks_after_the_first_hold_several_tokens_at_the_same_pace() {
    let config = Config { chunk_tokens: 4, ..config_with(Costs { decode: MS, ..Costs::default() }) };
    let outputs = run_to_end(&mut QueueingEngine::new(&config), [request(1, Duration::ZERO, 1, 7)]);
    let seen: Vec<_> =
        outputs.into_iter().map(|output| (output.tokens, output.timeline.last_token)).collect();
    assert_eq!(seen, [(0..1, Duration::ZERO), (1..5, 4 * MS), (5..7, 6 * MS)]);
}

#[test]
fn each_model_loads_once() {
    let config = Config {
        models: vec!["a".into(), "b".into()],
        ..config_with(Costs { load: 50 * MS, ..Costs::default() })
    };
    let requests = [(0, 0), (20, 0), (100, 0), (200, 1)]
        .map(|(at, model)| EngineRequest { model, ..request(at.into(), at * MS, 1, 1) });
    assert_eq!(first_tokens(&timelines(&config, requests)), [50, 50, 100, 250]);
}

#[test]
fn jitter_keeps_its_bounds_and_follows_the_seed() {
    let costs = Costs { first_token: 100 * MS, jitter: 0.2, ..Costs::default() };
    let run = |seed| {
        first_tokens(&timelines(
            &Config { seed, ..config_with(costs) },
            (0..500).map(|id| request(id, Duration::ZERO, 1, 1)),
        ))
    };
    assert_eq!((run(1).into_iter().min(), run(1).into_iter().max()), (Some(80), Some(119)));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

/// The sorted TTFTs, in seconds, of a textbook queue under Poisson arrivals.
fn queue_ttfts(slots: usize, service: ServiceTime, rate: f64) -> Vec<f64> {
    let mut random = ChaCha8Rng::seed_from_u64(7);
    let arrivals = (0..60_000).scan(0.0, |time, id| {
        *time -= (1.0 - random.random::<f64>()).ln() / rate;
        Some(request(id, Duration::from_secs_f64(*time), 10, 2))
    });
    let config = Config { slots, ..config_with(Costs { service: Some(service), ..Costs::default() }) };
    let mut ttfts: Vec<_> =
        timelines(&config, arrivals).iter().map(|it| (it.first_token - it.arrival).as_secs_f64()).collect();
    ttfts.sort_by(f64::total_cmp);
    ttfts
}

#[test]
fn service_times_follow_queueing_theory() {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let single = queue_ttfts(1, ServiceTime::Exponential(10 * MS), 50.0);
    let cases = [
        // M/M/1: the time in the system is exponential, with rate μ − λ.
        (mean(&single), 1.0 / 50.0),
        (single[single.len() * 9 / 10], 10_f64.ln() / 50.0),
        // M/M/2: 1 / (μ (1 − ρ²)).
        (mean(&queue_ttfts(2, ServiceTime::Exponential(10 * MS), 100.0)), 0.01 / 0.75),
        // M/D/1: S + S ρ / (2 (1 − ρ)).
        (mean(&queue_ttfts(1, ServiceTime::Constant(10 * MS), 50.0)), 0.015),
    ];
    for (seen, theory) in cases {
        assert!((seen / theory - 1.0).abs() < 0.04, "{seen} against {theory}");
    }
}
