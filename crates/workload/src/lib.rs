//! Lengths, arrivals, prompts, tokenizers and workload files.
