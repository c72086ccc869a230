//! The commands, one in each file.

mod benchmark;
pub mod capacity;
pub mod collect;
pub mod compare;
pub mod demo;
pub mod fit;
pub mod job;
pub mod manual;
pub mod predict;
pub mod probe;
pub mod report;
pub mod run;
pub mod selftest;
pub mod sim;
pub mod timings;
pub mod translate;
pub mod versus;
pub mod workload;
