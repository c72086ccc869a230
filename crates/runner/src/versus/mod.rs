//! Runs several arms in turns, with the same sessions.

mod arms;
mod block_stage;
mod group;
mod plan;
mod rounds;
mod serve;

pub(crate) use plan::VersusPlan;
pub(crate) use rounds::measure;
