//! The fit finds what made the records, and says when nothing like an engine did.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use record::{TimedLoad, TimedRequest};
use tokometer_twin::{Engine, Known, Limits, Model, Prefill, StepTimes, UNLIMITED, fit};

use crate::support::{request, serve};

const NONE_STATED: Limits<Option<u64>> = Limits { slots: None, step_tokens: None, kv_tokens: None };

fn gpu(prefill: Prefill, slots: u64, kv_tokens: u64) -> Model {
    let step = StepTimes {
        base_ms: 20.0,
        token_ms: 0.1,
        overlap: true,
        decode_ms: 0.05,
        context_token_ms: 1e-4,
        attention_pair_ms: 3e-6,
        overhead_ms: 6.0,
        intake_ms: 0.2,
    };
    Model { step, prefill, limits: Limits { slots, step_tokens: 1024, kv_tokens }, prefix_cache: true }
}

/// One stream, a middling load, and overloads of short and of long prompts. Each time has a millisecond of noise.
fn measure(model: Model) -> Vec<TimedLoad> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let load = |(gap_ms, prompts): (f64, Range<u32>)| {
        let sent = |index| {
            (
                gap_ms * (f64::from(index) + random.random::<f64>()),
                request(random.random_range(prompts.clone()), random.random_range(8..60)),
            )
        };
        let requests = Vec::from_iter((0..60).map(sent));
        let served = serve(&mut Engine::new(model), requests.clone());
        let timed =
            requests.iter().zip(served.times.values()).map(|((sent_ms, request), times)| TimedRequest {
                sent_ms: *sent_ms,
                first_ms: times[0] + random.random::<f64>(),
                last_ms: times[times.len() - 1] + random.random::<f64>(),
                input_tokens: request.prompt_tokens,
                output_tokens: request.output_tokens,
                ..TimedRequest::default()
            });
        TimedLoad::default().with_requests(timed)
    };
    [(5000.0, 16..3000), (300.0, 16..1500), (5.0, 16..64), (20.0, 500..2500)].map(load).into()
}

#[test]
fn it_finds_the_slots_and_the_budget_and_claims_no_cache_that_it_never_filled() {
    let twin = fit(&measure(gpu(Prefill::Chunked, 24, UNLIMITED)), NONE_STATED).unwrap();
    let Limits { slots, step_tokens, kv_tokens } = twin.limits;
    assert_eq!(
        (slots.value, slots.known, step_tokens.value, kv_tokens.known),
        (24, Known::Seen, 1024, Known::AtLeast),
        "{twin:#?}"
    );
    let StepTimes { base_ms, token_ms, .. } = twin.step;
    assert!((base_ms / 20.0 - 1.0).abs() < 0.02 && (token_ms / 0.1 - 1.0).abs() < 0.02, "{twin:#?}");
    assert!(
        twin.describes_server() && twin.median_error(|it| Some(it.error.ttft_p50)) < Some(0.05),
        "{twin:#?}"
    );
}

#[test]
fn it_finds_the_cache_and_a_prefill_that_halts_decoding() {
    let twin = fit(&measure(gpu(Prefill::First, UNLIMITED, 15_000)), NONE_STATED).unwrap();
    assert_eq!((twin.prefill, twin.limits.slots.known), (Prefill::First, Known::AtLeast), "{twin:#?}");
    assert!(twin.limits.kv_tokens.value.abs_diff(15_000) < 750, "{twin:#?}");
}

#[test]
fn it_tells_a_disaggregated_server_and_keeps_a_stated_limit() {
    let stated = Limits { slots: Some(32), ..NONE_STATED };
    let twin = fit(&measure(gpu(Prefill::Disaggregated, 32, UNLIMITED)), stated).unwrap();
    assert_eq!((twin.prefill, twin.limits.slots.known), (Prefill::Disaggregated, Known::Stated), "{twin:#?}");
}

#[test]
fn a_server_whose_speed_depends_on_other_users_is_not_described() {
    let mut loads = measure(gpu(Prefill::Chunked, UNLIMITED, UNLIMITED));
    for (load, slowdown) in loads.iter_mut().zip([4.0, 1.0, 6.0, 1.0]) {
        load.requests
            .iter_mut()
            .for_each(|it| it.last_ms = it.first_ms + (it.last_ms - it.first_ms) * slowdown);
    }
    assert!(!fit(&loads, NONE_STATED).unwrap().describes_server());
}

#[test]
fn one_load_is_cut_into_parts_and_too_few_requests_give_no_twin() {
    let mut load = measure(gpu(Prefill::Chunked, UNLIMITED, UNLIMITED)).remove(1);
    assert_eq!(fit(std::slice::from_ref(&load), NONE_STATED).unwrap().validation.len(), 3);
    load.requests.truncate(5);
    assert_eq!(fit(&[load], NONE_STATED), None);
}
