//! Keys go only where they are needed, and never into an output.

mod errors;
mod everywhere;
mod withheld;
