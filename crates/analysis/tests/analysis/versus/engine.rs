//! A server that batches its requests step by step, on a clock of its own.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp, LogNormal};
use record::{Exchange, Load};

use crate::support::{reply, usage};

const STEP_MS: f64 = 10.0;
const DECODE_MS: f64 = 1.0;
const PREFILL_MS: f64 = 0.05;
/// Each step varies by this much, and one in a hundred takes three times as long.
const JITTER: f64 = 0.2;

/// One request of the workload.
#[derive(Clone, Copy)]
pub struct Job {
    pub index: u64,
    input: u32,
    output: u32,
    /// In an open loop of one request a second, the time since the one before.
    gap_ms: f64,
}

/// Requests of mixed lengths: a median of 400 tokens in and 30 out, of which a tenth are over twice as long.
pub fn jobs(seed: u64) -> impl Iterator<Item = Job> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (spread, gaps) = (LogNormal::new(0.0, 0.7).unwrap(), Exp::new(1e-3).unwrap());
    (0..).map(move |index| {
        let [input, output] =
            [400.0, 30.0].map(|median: f64| (median * spread.sample(&mut random)).max(3.0) as u32);
        Job { index, input, output, gap_ms: gaps.sample(&mut random) }
    })
}

/// The hardware that all arms share.
pub struct Machine {
    pub now_ms: f64,
    random: ChaCha8Rng,
    /// Its slowest is this much slower than its fastest.
    drift: f64,
    period_ms: f64,
    phase: f64,
}

impl Machine {
    /// Its speed swings to and fro, once in 2 to 20 minutes.
    pub fn new(seed: u64, drift: f64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(!seed);
        let (period_ms, phase) = (120e3 * 10f64.powf(random.random()), random.random::<f64>() * TAU);
        Self { now_ms: 0.0, random, drift, period_ms, phase }
    }

    fn step(&mut self, ms: f64) {
        let drift = 1.0 + self.drift * (1.0 + (self.phase + TAU * self.now_ms / self.period_ms).sin()) / 2.0;
        let stall = if self.random.random_bool(0.01) { 3.0 } else { 1.0 };
        self.now_ms += ms * drift * stall * (1.0 + self.random.random_range(-JITTER..JITTER));
    }
}

#[derive(Clone, Copy)]
pub struct Engine {
    pub slots: usize,
    /// Every step takes this many times as long.
    pub slowness: f64,
}

struct Running {
    job: Job,
    sent: f64,
    first_token: Option<f64>,
    tokens: u32,
}

impl Engine {
    pub const USUAL: Self = Self { slots: 6, slowness: 1.0 };

    /// Serves `jobs`, and returns them in the order in which they ended. Streams start after `delays_ms`.
    pub fn serve(self, machine: &mut Machine, load: Load, jobs: &[Job], delays_ms: &[f64]) -> Vec<Exchange> {
        let mut at = machine.now_ms;
        let mut send_times: VecDeque<f64> = match load {
            Load::Concurrency(streams) => {
                (0..streams as usize).map(|it| at + delays_ms.get(it).unwrap_or(&0.0)).collect()
            }
            Load::Rate { rate, .. } => jobs
                .iter()
                .map(|job| {
                    at += job.gap_ms / rate;
                    at
                })
                .collect(),
            Load::Replay => unreachable!(),
        };
        let (mut unsent, mut running, mut ended) = (jobs.iter(), Vec::new(), Vec::new());
        while ended.len() < jobs.len() {
            if running.is_empty() {
                machine.now_ms = machine.now_ms.max(send_times[0]);
            }
            let mut ms = STEP_MS;
            while running.len() < self.slots
                && let Some(sent) = send_times.pop_front_if(|sent| *sent <= machine.now_ms)
                && let Some(&job) = unsent.next()
            {
                ms += PREFILL_MS * f64::from(job.input);
                running.push(Running { job, sent, first_token: None, tokens: 0 });
            }
            machine.step(self.slowness * (ms + DECODE_MS * running.len() as f64));
            for request in &mut running {
                request.first_token.get_or_insert(machine.now_ms);
                request.tokens += 1;
            }
            for request in running.extract_if(.., |request| request.tokens == request.job.output) {
                ended.push(request.exchange(machine.now_ms));
                if matches!(load, Load::Concurrency(_)) {
                    send_times
                        .insert(send_times.partition_point(|&sent| sent <= machine.now_ms), machine.now_ms);
                }
            }
        }
        ended
    }
}

impl Running {
    /// Two chunks stand for all, to save time.
    fn exchange(&self, end: f64) -> Exchange {
        let (first, Job { index, input, output, .. }) = (self.first_token.unwrap(), self.job);
        let mut exchange = reply(self.sent, first - self.sent, 2, end - first);
        (exchange.chunks[0].tokens, exchange.chunks[1].tokens) = (Some(1), Some(output as u16 - 1));
        let request = &mut exchange.request;
        (request.plan.index, request.plan.input_tokens, request.plan.output_tokens) =
            (index, Some(input), Some(output));
        (request.input_tokens, request.output_tokens) = (usage(input), usage(output));
        exchange
    }
}
