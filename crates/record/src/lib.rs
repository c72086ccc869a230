//! The shared vocabulary: plans, records and outcomes.
