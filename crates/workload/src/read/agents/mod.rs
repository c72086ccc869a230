//! Readers of agent traffic.
//!
//! Most logs record calls: each with its whole prompt, or its length, and its times. Their readers give a
//! [`Call`] for each. `chains` finds the graph in a session's calls, and `replay` makes turns of them. MLPerf's
//! and AIPerf's files state their structure, and give turns directly.

pub mod call;
mod chains;
pub mod claude_code;
pub mod codex;
pub mod graph;
pub mod graph_rows;
pub mod mlperf;
pub mod otel;
pub mod replay;
pub mod tracelab;
pub mod values;
pub mod weka;
