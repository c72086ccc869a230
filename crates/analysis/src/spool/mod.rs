//! Lists of any length in bounded memory. Whatever the analysis keeps for each request or scrape is in one.
//!
//! A [`Spool`] is a list in blocks. All spools of one [`Scratch`] share a budget of memory, and the blocks beyond it
//! go to a file. [`Sorted`] gives exact statistics of a spool of numbers.

mod list;
mod scratch;
mod sorted;
#[cfg(test)]
mod tests;

pub(crate) use list::Spool;
pub use scratch::{Scratch, ScratchFile};
pub(crate) use sorted::Sorted;
