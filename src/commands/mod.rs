//! The commands, one in each file.

mod capacity;
mod collect;
mod compare;
mod demo;
mod job;
mod probe;
mod report;
mod run;
mod selftest;
mod sim;
mod timings;
mod workload;

use clap::Parser;

use crate::exit::Result;

/// Benchmarks LLM inference servers. Give it a URL.
#[derive(Parser)]
#[command(name = "tokometer", version, max_term_width = 110)]
enum Command {
    Demo(Box<demo::Args>),
    Probe(Box<probe::Args>),
    Run(Box<run::Args>),
    Capacity(Box<capacity::Args>),
    Workload(Box<workload::Args>),
    Report(Box<report::Args>),
    Compare(Box<compare::Args>),
    Collect(Box<collect::Args>),
    Timings(Box<timings::Args>),
    Sim(Box<sim::Args>),
    Selftest(Box<selftest::Args>),
    Job(Box<job::Args>),
}

pub fn run() -> Result {
    match Command::parse() {
        Command::Demo(args) => demo::run(*args),
        Command::Probe(args) => probe::run(*args),
        Command::Run(args) => run::run(*args),
        Command::Capacity(args) => capacity::run(*args),
        Command::Workload(args) => workload::run(*args),
        Command::Report(args) => report::run(*args),
        Command::Compare(args) => compare::run(*args),
        Command::Collect(args) => collect::run(*args),
        Command::Timings(args) => timings::run(*args),
        Command::Sim(args) => sim::run(*args),
        Command::Selftest(args) => selftest::run(*args),
        Command::Job(args) => job::run(*args),
    }
}
