//! The binary as users run it, against the simulator and scripted servers.

#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod agents;
mod answers;
mod apis;
mod audio;
mod capacity;
mod collect;
mod compare;
mod docs;
mod faults;
mod hosted;
mod html;
mod job;
mod keys;
mod killed;
mod kinds;
mod load_control;
mod mix;
mod probe;
mod real_engines;
mod real_servers;
mod released;
mod report;
mod run;
mod s3;
mod scenario;
mod schedules;
mod scripted;
mod server_metrics;
mod session_header;
mod sessions;
mod shards;
mod signals;
mod sim;
mod support;
mod timings;
mod tokenizer;
mod tools;
mod twin;
mod versus;
mod workload;
