//! Token times that can be worked out by hand.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokometer_twin::{Block, Engine, Limits, Model, Prefill, Request, StepTimes};

use crate::support::{plain_model, request, serve};

fn times(model: Model, requests: &[(f64, u32, u32)]) -> Vec<Vec<f64>> {
    let requests = requests.iter().map(|&(at_ms, prompt, output)| (at_ms, request(prompt, output)));
    serve(&mut Engine::new(model), requests).times.into_values().collect()
}

fn limited(limit: impl Fn(&mut Limits<u64>)) -> Model {
    let mut model = plain_model();
    limit(&mut model.limits);
    model
}

#[test]
fn a_long_prompt_stalls_a_reply_as_each_kind_of_prefill_says() {
    let with = |prefill| {
        times(Model { prefill, ..limited(|it| it.step_tokens = 51) }, &[(0.0, 10, 4), (25.0, 100, 1)])
    };
    assert_eq!(with(Prefill::Chunked), [vec![20.0, 31.0, 92.0, 153.0], vec![153.0]]);
    assert_eq!(with(Prefill::First), [vec![20.0, 31.0, 162.0, 173.0], vec![151.0]]);
    assert_eq!(with(Prefill::Disaggregated), [vec![20.0, 31.0, 42.0, 53.0], vec![145.0]]);
}

#[test]
fn a_request_waits_for_a_slot_or_for_room_in_the_cache() {
    for model in [limited(|it| it.slots = 1), limited(|it| it.kv_tokens = 200)] {
        assert_eq!(times(model, &[(0.0, 100, 2), (0.0, 100, 1)]), [vec![110.0, 121.0], vec![231.0]]);
    }
}

#[test]
fn a_full_cache_preempts_the_newest_request_which_is_then_computed_again() {
    let mut engine = Engine::new(limited(|it| it.kv_tokens = 60));
    let served = serve(&mut engine, [(0.0, request(20, 5)), (0.0, request(20, 5))]);
    // Each holds 28 tokens at first, so there is room for two more steps of both.
    assert_eq!((&served.times[&0], engine.preemptions), (&vec![50.0, 62.0, 74.0, 85.0, 96.0], 1));
    assert_eq!(served.times[&1], [50.0, 62.0, 74.0, 96.0 + 10.0 + 23.0, 140.0]);
}

#[test]
fn a_prefix_is_cached_until_other_prompts_push_out_its_end() {
    let prompt = |first: u64| Request {
        blocks: Vec::from_iter((first..first + 4).map(|key| Block { key, tokens: 25 })),
        ..request(101, 1)
    };
    let cached = |kv_tokens: u64| {
        let requests = [(0.0, prompt(0)), (1000.0, prompt(10)), (2000.0, prompt(0))];
        serve(&mut Engine::new(limited(|it| it.kv_tokens = kv_tokens)), requests).cached[&2]
    };
    assert_eq!([1000, 160, 110].map(cached), [100, 50, 0]);
}

#[test]
fn every_request_gets_its_tokens_at_the_same_times_whether_steps_are_taken_together_or_not() {
    for seed in 0..60 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let limits = Limits {
            slots: random.random_range(1..12),
            step_tokens: random.random_range(8..200),
            kv_tokens: random.random_range(100..900),
        };
        let step = StepTimes { context_token_ms: 0.01, overhead_ms: 1.5, ..plain_model().step };
        let model = Model { step, limits, prefill: Prefill::ALL[seed as usize % 3], prefix_cache: true };
        let mut at_ms = 0.0;
        let requests = Vec::from_iter((0..40).map(|_| {
            at_ms += random.random_range(0.0..300.0);
            let blocks = vec![Block { key: random.random_range(0..4), tokens: 20 }];
            (at_ms, Request { blocks, ..request(random.random_range(20..150), random.random_range(1..90)) })
        }));
        let mut engine = Engine::new(model);
        let (together, singly) = (
            serve(&mut engine, requests.clone()),
            serve(&mut Engine::new(model).step_by_step(), requests.clone()),
        );
        assert_eq!((together.finished, engine.kv_tokens()), (40, 0), "seed {seed}");
        for ((_, request), (own, other)) in
            requests.iter().zip(together.times.values().zip(singly.times.values()))
        {
            assert!(own.len() == request.output_tokens as usize && own.is_sorted(), "seed {seed}");
            assert!(own.iter().zip(other).all(|(a, b)| (a - b).abs() < 1e-6), "seed {seed}");
        }
    }
}
