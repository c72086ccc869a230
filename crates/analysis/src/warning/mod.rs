//! The checks by which a run says whether its own figures can be trusted.

mod audio;
mod blocks;
mod client;
mod evidence;
mod load;
mod opening;
mod replies;
mod sessions;
mod tokens;
mod types;

pub(crate) use evidence::Evidence;
use record::RunInfo;
pub(crate) use tokens::unplanned_cache_hits;
pub use types::{Level, Warning, WarningCode};

/// Every check that needs no server metrics, the most serious first.
const CHECKS: &[fn(&Evidence) -> Option<Warning>] = &[
    client::overloaded,
    load::profiled,
    client::slow_upload,
    client::buffered_stream,
    client::unstreamed,
    audio::assumed_sample_rate,
    audio::wrong_transcripts,
    tokens::tools_not_in_prompt,
    tokens::prompt_truncated,
    sessions::shortened_requests,
    load::rate_limited,
    load::quota_paced,
    opening::opening_burst,
    load::rate_not_reached,
    load::stopped_early,
    sessions::too_few_sessions,
    load::model_reloaded,
    tokens::cached_beyond_plan,
    tokens::repeated_prompts,
    tokens::short_outputs,
    tokens::long_outputs,
    replies::thinking_unchanged,
    replies::unusual_finishes,
    replies::unstreamed_tokens,
    replies::several_choices,
    replies::failed_past_eos,
    tokens::estimated_tokens,
    sessions::held_tool_calls,
    sessions::sessions_cut_off,
    blocks::short_blocks,
    load::not_steady,
    load::too_few_samples,
];

/// The warnings for one stage.
pub(crate) fn of_stage(evidence: &Evidence) -> Vec<Warning> {
    CHECKS.iter().filter_map(|check| check(evidence)).collect()
}

/// The warnings from the preflight requests, which hold for every stage.
pub(crate) fn of_run(info: &RunInfo) -> Vec<Warning> {
    client::delayed_ack_stall(info).into_iter().collect()
}
