//! A simulated inference server that logs its true times.
