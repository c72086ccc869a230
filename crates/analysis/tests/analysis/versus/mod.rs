//! `versus`, on a batching server that is simulated in memory.

mod engine;
mod experiment;
mod trials;
mod verdicts;
