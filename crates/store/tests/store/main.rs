//! Tests of the store through its public interface.

#![allow(clippy::unwrap_used, reason = "helpers of tests may panic, as the tests do")]

mod damage;
mod fixtures;
mod folder;
mod other_tools;
mod parquet_columns;
mod segments;
mod support;
