//! Seeded random numbers and hashes that are the same on every machine.
//!
//! The bits come from ChaCha, and `libm` replaces the platform's maths functions.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// What a random stream is used for. Each purpose has its own stream, so changing one setting does not change
/// the other draws. The order of the variants numbers the streams, and must not change.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Input,
    Output,
    Arrival,
    Class,
    Turns,
    Think,
    Cancel,
    Group,
    Shuffle,
    Corpus,
    Agent,
    MidSession,
}

/// One stream of random numbers.
pub struct Random(ChaCha8Rng);

impl Random {
    /// The stream for one purpose of the workload class with index `class`.
    pub fn new(seed: u64, purpose: Purpose, class: usize) -> Self {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&seed.to_le_bytes());
        let mut bits = ChaCha8Rng::from_seed(key);
        bits.set_stream((class as u64) << 8 | purpose as u64);
        Self(bits)
    }

    /// Uniform, strictly between 0 and 1.
    pub fn unit(&mut self) -> f64 {
        ((self.0.next_u64() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Uniform from 0 to `count - 1`.
    pub fn below(&mut self, count: u64) -> u64 {
        ((u128::from(self.0.next_u64()) * u128::from(count)) >> 64) as u64
    }

    /// Picks an index with a probability proportional to its weight; `None` if all weights are zero.
    pub fn weighted(&mut self, weights: impl Iterator<Item = f64> + Clone) -> Option<usize> {
        let mut remaining = self.unit() * weights.clone().sum::<f64>();
        let mut chosen = None;
        for (index, weight) in weights.enumerate().filter(|(_, weight)| *weight > 0.0) {
            chosen = Some(index);
            remaining -= weight;
            if remaining < 0.0 {
                break;
            }
        }
        chosen
    }

    /// A standard normal draw, by the Box-Muller method.
    pub fn normal(&mut self) -> f64 {
        libm::sqrt(2.0 * self.exponential()) * libm::cos(std::f64::consts::TAU * self.unit())
    }

    /// An exponential draw with mean 1.
    pub fn exponential(&mut self) -> f64 {
        -libm::log(self.unit())
    }

    /// A gamma draw with scale 1 and mean `shape`, by Marsaglia and Tsang's method.
    pub fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * libm::pow(self.unit(), 1.0 / shape);
        }
        let d = shape - 1.0 / 3.0;
        loop {
            let x = self.normal();
            let root = 1.0 + x / libm::sqrt(9.0 * d);
            let v = root * root * root;
            if v > 0.0 && libm::log(self.unit()) < x * x / 2.0 + d * (1.0 - v + libm::log(v)) {
                return d * v;
            }
        }
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }
}

/// Hashes `value` into `state` with SplitMix64's finaliser. Synthetic text is drawn with this instead of
/// [`Random`], because it costs nothing to seed.
pub fn hash_u64(state: u64, value: u64) -> u64 {
    let mut z = (state.rotate_left(23) ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Hashes `bytes` into `state`.
pub fn hash_bytes(state: u64, bytes: &[u8]) -> u64 {
    bytes.chunks(8).fold(hash_u64(state, bytes.len() as u64), |state, chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        hash_u64(state, u64::from_le_bytes(word))
    })
}
