//! What users of version 0.1.0 rely on: its commands, flags, keys and columns, and the files that it wrote.
//!
//! `interface.toml` and `files/` were made with the released binary. Nothing regenerates them, and they are never
//! edited to make a test pass: a failure here means that a user's script or saved run has stopped working.

mod interface;
mod saved_runs;
